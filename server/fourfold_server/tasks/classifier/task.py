"""The base of the tasks that decide one class for each row."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import abstains
from fourfold_server.errors import Invalid
from fourfold_server.metrics import confusion
from fourfold_server.metrics.confusion import WEIGHT
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.metrics.sample import Sample
from fourfold_server.names import check_name, check_range, name_problem, quoted
from fourfold_server.rows.batch import Batch, check_label_fields
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.records import Records
from fourfold_server.rows.schema import record_type
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import ABSTAINED, GIVEN, NO_CLASS
from fourfold_server.tally.arrays import Array, widened
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier import format_1
from fourfold_server.tasks.classifier.columns import read_classes
from fourfold_server.tasks.classifier.records import RowRecords, early_label
from fourfold_server.tasks.records import cells_and_sums, records_at_a_time
from fourfold_server.tasks.task import IdRecords, Predictions, Task

DEFAULT_BINS = 16_384
_SHARED_BINS, _FEWEST_BINS = 1 << 18, 256  # Past 16 classes, the default is a share of this.
_UNEVEN = 10  # With the commonest class this many times the rarest, the rarest's recall leads.
_DENSE_CLASSES = 256  # The most for which the whole confusion matrix is given.
_MISTAKES_SHOWN = 10


def default_bins(histograms: int) -> int:
    return max(min(DEFAULT_BINS, _SHARED_BINS // max(histograms, 1)), _FEWEST_BINS)


def complete_bins(settings: pb.Monitor, histograms: int) -> None:
    """Fill in and check `max_bins`, for a monitor that has so many histograms."""
    if histograms:
        settings.max_bins = settings.max_bins or default_bins(histograms)
        most = min(limits.BINS // histograms, _SHARED_BINS)
        check_range("max_bins", settings.max_bins, 16, most)


class Classifier(Task):
    contents = ("predictions", "labels")
    prediction_name, label_name = "score or predicted class", "class"
    own_settings = frozenset({"classes", "silence", "max_bins", "abstain"})

    def complete_own(self) -> None:
        complete_bins(self.settings, len(self.scored_classes))
        abstain = self.settings.abstain
        check_range("the number of names in `abstain`", len(abstain), 0, limits.ABSTENTIONS)
        for name in abstain:
            check_name("a name in `abstain`", name)
            if self.class_finder()(name) is not None:
                raise Invalid(f"`abstain` has {quoted(name)}, which is a class")

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if batch.content == "labels":
            check_label_fields(batch, {"ids"}, "labels")
            return
        if not (batch.scored_classes or "scores" in batch.numbers or "predicted" in batch.texts):
            raise Invalid("predictions need scores, class_scores or predicted classes")
        if batch.declaration and not math.isfinite(batch.declaration.threshold):
            raise Invalid("the threshold must be a finite number")

    def read_predictions(self, monitor: StoredMonitor, batches: Batches) -> Predictions:
        rows, find = self.read_scores(monitor, batches), self.class_finder()
        if (
            predicted := read_classes(monitor, batches, "predicted", self._decision_finder())
        ) is not None:
            given = predicted != NO_CLASS
            rows = rows.replace(
                decided=np.where(given, predicted, rows["decided"]),
                decided_by=np.where(given, np.int16(GIVEN), rows["decided_by"]),
            )
        batches.reject(
            rows["decided"] == NO_CLASS, lambda _: "the row has no score and no predicted class"
        )
        actual = read_classes(monitor, batches, "labels", find)
        return Predictions(rows.replace(actual=np.int16(NO_CLASS) if actual is None else actual))

    def _decision_finder(self) -> Callable[[str], int | None]:
        find = self.class_finder()
        return lambda name: ABSTAINED if abstains(self.settings, name) else find(name)

    def read_scores(self, monitor: StoredMonitor, batches: Batches) -> Table:
        """The rows' scores, and what these decide. Here there are none."""
        return Table(batches.size, decided=np.int16(NO_CLASS))

    def read_labels(self, monitor: StoredMonitor, batches: Batches) -> Table:
        find, classes = self.class_finder(), self.settings.classes

        def find_early(name: str) -> int | None:
            unknown = classes and all(classes) and find(name) is None
            return None if unknown or name_problem("", name) else early_label(monitor.state, name)

        finder = find if monitor.state.predictions else find_early
        found = read_classes(monitor, batches, "labels", finder)
        actual = np.int16(NO_CLASS) if found is None else found
        retract = batches.each_batch([batch.retract for batch in batches.batches])
        return Table(batches.size, actual=actual, effective=retract | (actual != NO_CLASS))

    def inline_labels(self, predictions: Predictions) -> Table:
        rows = predictions.rows
        labels = Table(len(rows), **{name: rows[name] for name in ("owner", "place", "actual")})
        return labels.take(rows.full("actual") != NO_CLASS)

    def classes_needed(self, rows: Table) -> Array:
        return np.asarray(np.maximum(rows["actual"], rows["decided"]) + 1)

    @property
    def ids_at_a_time(self) -> int:  # type: ignore[override]
        return records_at_a_time(self.columns)

    def records(self, monitor: StoredMonitor, stored: Records) -> IdRecords:
        return RowRecords.decoded(self, monitor, stored)

    def records_of(self, monitor: StoredMonitor, predictions: Predictions) -> IdRecords:
        return RowRecords.of_rows(self, monitor, predictions.rows)

    def upgraded(self, lengths: Array, data: Array) -> Records:
        return format_1.upgraded(lengths, data)

    def count(self, monitor: StoredMonitor, predictions: Predictions) -> Iterator[Counts]:
        """Where the column `rows` is -1, the row is taken back."""
        rows = predictions.rows
        yield self._counted(rows, cells_and_sums(self, monitor, rows))

    def count_pairs(self, entries: Table) -> Counts:
        scores = widened(entries["values"], len(self.scored_classes), np.nan)
        shape = record_type(self.columns)["score"].shape
        rows = entries.replace(
            score=scores.reshape(-1, *shape), unscored=np.isnan(scores).all(axis=1)
        )
        return self._counted(rows, Table(len(rows), **{n: rows[n] for n in rows.measures}))

    def _counted(self, rows: Table, base: Table) -> Counts:
        decided = base.replace(**{key: rows[key] for key in ("actual", "decided", "decided_by")})
        return total([self.count_decisions(decided), *self.count_scores(rows, base)])

    def count_decisions(self, entries: Table) -> Counts:
        return Counts(decisions=entries).compacted(self.settings.max_bins)

    def count_scores(self, rows: Table, base: Table) -> list[Counts]:
        """Compacted counts of all but the decisions. `base` has each row's cell and sums."""
        return []

    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        sample, known = evaluation.sample, evaluation.of_slice()
        support = sample.truth.support[WEIGHT]
        seen = np.flatnonzero(support)
        names = ["expected_cost"] if sample.options.costs else []
        if len(seen) and support.max() > _UNEVEN * support[rarest := seen[support[seen].argmin()]]:
            of_class = "" if rarest == self.positive_class else f"[{self.class_names[rarest]}]"
            names += [f"recall{of_class}", "f1_macro"]
        else:
            names.append("f1_weighted")
        others = ["gauc", "roc_auc", "roc_auc_macro", "average_precision", "precision", "recall"]
        return list(dict.fromkeys(names + [name for name in others if name in known]))

    def put_details(self, out: pb.Slice, sample: Sample) -> None:
        """The confusion matrix and its commonest mistakes."""
        if not (names := self.class_names):
            return
        actual, decided, weights = confusion.cells(sample.decisions, len(names))
        if (threshold := sample.exact_threshold) is not None:
            out.threshold = threshold
        if sample.blind or (sample.due and not sample.tally.predictions):
            return  # A cell whose outcomes are not known would read as zero.
        out.confusion.classes.extend(names)
        if len(names) <= _DENSE_CLASSES:
            matrix = np.zeros((len(names), len(names)))
            matrix[actual, decided] = weights
            for counts in matrix.tolist():
                out.confusion.rows.add(counts=counts)
        mistakes = np.flatnonzero((actual != decided) & (weights > 0))
        for cell in mistakes[np.argsort(-weights[mistakes], kind="stable")[:_MISTAKES_SHOWN]]:
            out.confusion.mistakes.add(
                actual=names[actual[cell]], predicted=names[decided[cell]], count=weights[cell]
            )
