"""A multi-label monitor's settings, rows and headline."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import unknown_class
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import findings
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batch import Batch, check_label_fields
from fourfold_server.rows.batches import Batches
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import GIVEN
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.classes import (
    chosen_class,
    pass_on_classes,
    with_classes,
    with_scored_classes,
)
from fourfold_server.tasks.classifier.columns import (
    class_numbers,
    of_every_class,
    read_class_scores,
)
from fourfold_server.tasks.classifier.task import complete_bins
from fourfold_server.tasks.labels import changing_labels
from fourfold_server.tasks.multilabel.columns import columns_for, packed, read_sets, unpacked
from fourfold_server.tasks.multilabel.counts import counts_of
from fourfold_server.tasks.multilabel.metrics import SECTIONS
from fourfold_server.tasks.multilabel.records import SetRecords, rows_of_pairs
from fourfold_server.tasks.records import cells_and_sums
from fourfold_server.tasks.task import Predictions
from fourfold_server.tasks.truths import TruthTask

_DEFAULT_THRESHOLD = 0.5


class Multilabel(TruthTask):
    name = "multi-label"
    prediction_name, label_name, label_column = "score", "set of classes", "label_counts"
    record_class = SetRecords
    own_settings = frozenset(
        {
            "classes",
            "max_bins",
            "threshold",
            "class_thresholds",
            "costs",
            "class_costs",
            "unobserved",
        }
    )
    own_options = frozenset({"costs"})
    sections = SECTIONS
    usual_metrics = (
        "precision_micro recall_micro f1_samples accuracy hamming_loss roc_auc_macro psi"
    )
    panels = "classes trend segments class_choice explorer curves status all"
    checks = (
        findings.auc_below_half,
        findings.weak_segment,
        findings.weak_classes,
        findings.partly_scored,
        findings.low_coverage,
        findings.few_positives,
    )

    def __init__(self, settings: pb.Monitor) -> None:
        super().__init__(settings)
        self.scored_classes = range(len(settings.classes))
        self.columns = columns_for(len(settings.classes))

    def complete_own(self) -> None:
        settings = self.settings
        if len(settings.classes) == 1:
            raise Invalid(
                f"a multi-label monitor needs two or more classes, not {listed(settings.classes)};"
                " for one, use a binary monitor"
            )
        if settings.unobserved not in (pb.UNOBSERVED_UNSPECIFIED, pb.UNOBSERVED_NONE):
            raise Invalid(
                "a multi-label monitor cannot estimate hidden outcomes, so `unobserved` can only be"
                " none; tag a random audit sample as a segment, and select that"
            )
        complete_bins(settings, len(settings.classes))
        if not all(map(math.isfinite, [settings.threshold, *settings.class_thresholds.values()])):
            raise Invalid("each threshold must be a finite number")
        for setting in ("class_thresholds", "class_costs"):
            self._by_number(setting, getattr(settings, setting))

    def _by_number[T](self, setting: str, by_name: Mapping[str, T]) -> dict[int, T]:
        """A setting's values by the numbers of their classes. Raises for a name that is unknown."""
        if not (by_name and self.settings.classes):
            return {}
        find, by_number = self.class_finder(), {}
        for name in sorted(by_name):
            if (number := find(name)) is None:
                raise Invalid(f"{setting}: {unknown_class(name, self.settings.classes)}")
            if number in by_number:
                raise Invalid(f"{setting} names the class {quoted(name)} twice")
            by_number[number] = by_name[name]
        return by_number

    def is_bound(self, state: State) -> bool:
        """A label that waits for its prediction is kept by the numbers of its classes."""
        return super().is_bound(state) or state.ids.unmatched_labels > 0

    def pass_on(self, new: pb.Monitor) -> None:
        pass_on_classes(self.settings, new)

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        return {"max_bins": (with_classes(self.settings, new.classes).max_bins, new.max_bins)}

    def adopt(self, monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
        """A score column adds its class."""
        if (grown := with_scored_classes(self.settings, batch)) is not self.settings:
            Multilabel(grown).complete()
        return grown

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        name = quoted(self.settings.name)
        if batch.content == "labels":
            check_label_fields(batch, {"ids"}, "labels")
            if not self.settings.classes:
                raise Conflict(
                    f"{name} has no classes yet; declare them, or send predictions first"
                )
            return
        if not batch.scored_classes or "scores" in batch.numbers or "predicted" in batch.texts:
            raise Conflict(
                f"{name} is a multi-label monitor, so it takes a score for each class"
                " (`class_scores`), and no single score or predicted class; if the model only"
                " gives classes, score those 1 and the others 0"
            )
        if "groups" in batch.texts:
            raise Conflict("groups are for binary monitors only")
        if batch.declaration and not math.isfinite(batch.declaration.threshold):
            raise Invalid("the threshold must be a finite number")
        class_numbers(self, batch)

    def read_predictions(self, monitor: StoredMonitor, batches: Batches) -> Predictions:
        """A class that the rows leave out has the score NaN, and is not flagged."""
        scores = of_every_class(*read_class_scores(self, batches), len(self.settings.classes))
        flagged, in_force = np.empty(scores.shape, bool, order="F"), self._thresholds(self.settings)
        undecidable, deciders = np.zeros(scores.shape, bool, order="F"), []
        for receipt, own in batches.each_receipt():
            given = receipt.batch.declaration
            declared = (
                self._thresholds(given) if given and given.HasField("threshold") else in_force
            )
            np.greater_equal(
                scores[own], np.nan_to_num(declared, nan=_DEFAULT_THRESHOLD), out=flagged[own]
            )
            leaving = ~((scores[own].min(axis=0) >= 0) & (scores[own].max(axis=0) <= 1))
            for number in np.flatnonzero(np.isnan(declared) & leaving).tolist():
                undecidable[own, number] = (scores[own, number] < 0) | (scores[own, number] > 1)
            is_usual = np.array_equal(declared, in_force, equal_nan=True)
            deciders.append(np.int16(monitor.threshold_number if is_usual else GIVEN))

        def problem(row: int) -> str:
            return (
                f"the score of {quoted(self.class_names[undecidable[row].argmax()])} leaves [0, 1],"
                " so the default threshold of 0.5 means nothing; declare `threshold` or"
                " `class_thresholds`"
            )

        batches.reject(np.asarray(undecidable.any(axis=1)), problem)
        rows = self.read_truths(monitor, batches)
        truth = unpacked(rows["truth"], len(self.class_names))
        rows = rows.replace(truth=truth, score=scores, flagged=flagged)
        return Predictions(
            rows.replace(decided=np.int16(0), decided_by=batches.each_batch(deciders))
        )

    def _thresholds(self, source: pb.Monitor | pb.Declaration) -> Floats:
        """Each class's declared threshold, or NaN. A batch's own replaces only the common one."""
        common = source.threshold if source.HasField("threshold") else np.nan
        thresholds = np.full(len(self.settings.classes), common)
        own = self._by_number("class_thresholds", self.settings.class_thresholds)
        thresholds[list(own)] = list(own.values())
        return thresholds

    def read_truths(self, monitor: StoredMonitor, batches: Batches) -> Table:
        return read_sets(self, monitor, batches)

    def inline_labels(self, predictions: Predictions) -> Table:
        labels = super().inline_labels(predictions)
        return labels.replace(truth=packed(labels["truth"])) if labels else labels

    def classes_needed(self, rows: Table) -> Array:
        truth, classes = rows["truth"], len(self.class_names)
        truth = truth if "score" in rows else unpacked(truth, classes)
        return np.asarray((classes - truth[:, ::-1].argmax(axis=1)) * truth.any(axis=1))

    def count(self, monitor: StoredMonitor, predictions: Predictions) -> Iterator[Counts]:
        """Where the column `rows` is -1, the row is taken back."""
        rows = predictions.rows
        yield total([*counts_of(rows, cells_and_sums(self, monitor, rows), self.settings.max_bins)])

    def count_pairs(self, entries: Table) -> Counts:
        base = Table(len(entries), **{name: entries[name] for name in entries.measures})
        rows = rows_of_pairs(entries, len(self.class_names))
        return total([*counts_of(rows, base, self.settings.max_bins)])

    def paired_scores(self, entries: Table, of_class: int | None) -> tuple[Array, Array]:
        rows = rows_of_pairs(entries, len(self.class_names))
        return rows["truth"][:, of_class], rows["score"][:, of_class]

    def class_against_rest(self, class_name: str, what: str) -> int:
        if not self.settings.classes:
            raise Conflict(f"{quoted(self.settings.name)} has no classes yet, so it has no {what}")
        return chosen_class(self, class_name)

    def class_monitors(self) -> list[pb.Monitor]:
        settings, costs = self.settings, self._by_number("class_costs", self.settings.class_costs)
        thresholds = np.nan_to_num(self._thresholds(settings), nan=_DEFAULT_THRESHOLD).tolist()
        return [
            pb.Monitor(
                name=settings.name,
                kind=pb.KIND_BINARY,
                classes=[f"not {name}", name],
                positive=name,
                threshold=thresholds[number],
                costs=costs.get(number, settings.costs),
                label_delay=settings.label_delay,
                unobserved=pb.UNOBSERVED_NONE,
            )
            for number, name in enumerate(settings.classes)
        ]

    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        costs = ["expected_cost"] if any(evaluation.sample.options.class_costs) else []
        return [*costs, "f1_macro", "f1_micro", "average_precision_macro"]

    def status_findings(self, status: pb.MonitorStatus) -> Iterable[findings.Finding]:
        return changing_labels(status, "Send all of a row's classes as one set, not one by one.")
