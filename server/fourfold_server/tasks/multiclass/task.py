"""A multi-class monitor's rows, counts and headline."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import cost_table, names_classes
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import findings
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import Column
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts, outcomes
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.columns import (
    DECISION_COLUMNS,
    MEASURE_COLUMNS,
    class_columns,
    not_finite,
)
from fourfold_server.tasks.classifier.task import Classifier
from fourfold_server.tasks.multiclass.metrics import SECTIONS
from fourfold_server.tasks.multiclass.settings import named_by_rows, with_classes


class Multiclass(Classifier):
    name = "multi-class"
    own_settings = Classifier.own_settings | {"cost_matrix"}
    own_options = frozenset({"cost_matrix"})
    sections = SECTIONS
    usual_metrics = "accuracy f1_macro f1_weighted mcc roc_auc_macro cheapest_expected_cost psi"
    usual_metrics += " abstain_rate"
    panels = "confusion classes trend segments class_choice explorer curves status all"
    checks = (
        findings.auc_below_half,
        findings.no_better_than_baseline,
        findings.weak_segment,
        findings.weak_classes,
        findings.partly_scored,
        findings.low_coverage,
        findings.few_positives,
    )

    def __init__(self, settings: pb.Monitor) -> None:
        super().__init__(settings)
        self.is_settled = bool(settings.classes)
        self.scored_classes = range(len(settings.classes))
        self.columns = _columns(len(settings.classes))

    def complete_own(self) -> None:
        super().complete_own()
        if self.settings.classes and self.settings.HasField("cost_matrix"):
            cost_table(self.settings.cost_matrix, self.settings.classes)

    def pass_on(self, new: pb.Monitor) -> None:
        """Classes that are left out stay, since the history has rows of them."""
        old = self.settings
        if len(new.classes) > 1 and self._knows_none_of(new.classes):
            raise Conflict(
                f"monitor {quoted(old.name)} already has rows, so its classes cannot change from"
                f" {listed(old.classes)}; to add others, list them beside those"
            )
        grown = with_classes(old, new.classes)
        new.classes[:] = grown.classes
        new.max_bins = grown.max_bins if new.max_bins in (0, old.max_bins) else new.max_bins

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        return {"max_bins": (with_classes(self.settings, new.classes).max_bins, new.max_bins)}

    def _knows_none_of(self, names: Iterable[str]) -> bool:
        find = self.class_finder()
        return all(find(name) is None for name in names)

    def adopt(self, monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
        """A score column adds its class, and so does any prediction until the classes are named."""
        if batch.content != "predictions":
            return self.settings
        grown = with_classes(self.settings, batch.class_scores)
        may_be_another_model = grown is not self.settings and len(self.settings.classes) > 1
        if may_be_another_model and self._knows_none_of(batch.class_scores):
            raise Invalid(
                f"class_scores has {listed(batch.class_scores)}, and none of the classes"
                f" {listed(self.settings.classes)}; if the model is this monitor's, add its"
                " classes to the settings first"
            )
        if not monitor.state.classes_named:
            declaration = batch.declaration
            is_whole = declaration and names_classes(declaration)
            names = declaration.classes if declaration and is_whole else named_by_rows(grown, batch)
            grown = with_classes(grown, names)
        if grown is not self.settings:
            Multiclass(grown).complete()
        return grown

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if "scores" in batch.numbers:
            raise Conflict(
                f"{quoted(self.settings.name)} is a multi-class monitor, so it needs a score for"
                " each class; for one score, declare which class is `positive`"
            )
        if "groups" in batch.texts:
            raise Conflict("groups are for binary monitors only")
        super().check_batch(monitor, batch)
        class_columns(self, batch)

    def read_scores(self, monitor: StoredMonitor, batches: Batches) -> Table:
        """The score of a class that the rows leave out is NaN."""
        # Batches that are read together all have scores for the same classes, or none.
        if not batches.batches[0].class_scores:
            return super().read_scores(monitor, batches)
        settings, classes = self.settings, self.settings.classes
        columns = [class_columns(self, batch) for batch in batches.batches]
        scored = np.array(sorted(columns[0]), np.int16)
        given = np.empty((batches.size, len(scored)), order="F")
        for column, number in zip(given.T, scored.tolist(), strict=True):
            np.concatenate([each[number] for each in columns], out=column)
        low, high = given.min(axis=1), given.max(axis=1)

        def problem(row: int) -> str:
            place = int(np.argmin(np.isfinite(given[row])))
            return (
                f"the score of {quoted(classes[scored[place]])} is {not_finite(given[row, place])}"
            )

        batches.reject(~(np.isfinite(low) & np.isfinite(high)), problem)
        # This is argmax, which itself would first copy the scores into another order.
        from_last = (given == high[:, None]) * np.arange(len(scored), 0, -1, dtype=np.int16)
        decided, scores = len(scored) - from_last.max(axis=1), given
        if len(scored) < len(classes):
            decided = scored.take(decided, mode="clip")
            scores = np.full((batches.size, len(classes)), np.nan, order="F")
            scores[:, scored] = given
        rows = Table(batches.size, score=scores, unscored=False, decided=decided)
        if not settings.HasField("cost_matrix"):
            return rows
        probabilities = (low >= 0) & (high <= 1)
        cheapest = np.full(batches.size, NO_CLASS, np.int16)
        costs = cost_table(settings.cost_matrix, classes)[np.ix_(scored, scored)]
        cheapest[probabilities] = scored[(given[probabilities] @ costs).argmin(axis=1)]
        return rows.replace(cheapest=cheapest)

    def count_scores(self, rows: Table, base: Table) -> list[Counts]:
        max_bins, terms = self.settings.max_bins, []
        base = base.replace(actual=rows["actual"])
        if "cheapest" in rows:
            cheapest = base.replace(decided=rows["cheapest"]).take(rows["cheapest"] != NO_CLASS)
            terms.append(Counts(cheapest=cheapest).compacted(max_bins))
        if "score" in rows:
            terms += _by_class(base.replace(score=rows["score"]).take(~rows["unscored"]), max_bins)
        return terms

    def class_against_rest(self, class_name: str, what: str) -> int:
        if not class_name:
            raise Invalid(
                f"{quoted(self.settings.name)} is a multi-class monitor; name the class to set "
                f"against the rest (`class_name`), one of {listed(self.settings.classes)}"
            )
        return self.class_number(class_name)


@cache
def _columns(classes: int) -> tuple[Column, ...]:
    return (
        *DECISION_COLUMNS,
        Column("cheapest", "<i2", NO_CLASS, optional=True),  # The class of least expected cost.
        *MEASURE_COLUMNS,
        Column("score", f"({classes},)<f8", np.nan),
    )


def _by_class(rows: Table, max_bins: int) -> Iterator[Counts]:
    """Each row's entry in each class's histogram, where it has a score. A few classes at a time."""
    scores, actual = rows["score"], rows["actual"]
    rows = rows.replace(score=None, actual=None)
    classes = np.arange(scores.shape[1], dtype=np.int16)
    step = 1 if len(rows) > max_bins else max(CHUNK_ENTRIES // max(len(rows), 1), 1)
    for first in range(0, len(classes), step):
        some = classes[first : first + step]
        entries = rows if step == 1 else rows.take(np.tile(np.arange(len(rows)), len(some)))
        entries = entries.replace(
            of_class=some[0] if step == 1 else some.repeat(len(rows)),
            score=scores[:, first : first + step].T.ravel(),
            outcome=outcomes(np.broadcast_to(actual, len(rows)), some[:, None]).ravel(),
        )
        yield Counts(scores=entries.take(~np.isnan(entries["score"]))).compacted(max_bins)
