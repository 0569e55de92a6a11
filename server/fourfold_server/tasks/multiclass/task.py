"""A multi-class monitor's rows, counts and headline."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import cost_table
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import findings
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import Column
from fourfold_server.state import StoredMonitor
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

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if "scores" in batch.numbers:
            raise Conflict(
                f"{quoted(self.settings.name)} is a multi-class monitor, so it needs a score for"
                " each class; for one score, declare which class is `positive`"
            )
        if "groups" in batch.texts:
            raise Conflict("groups are for binary monitors only")
        super().check_batch(monitor, batch)

    def read_scores(self, monitor: StoredMonitor, batches: Batches) -> Table:
        # Batches that are read together either all have class scores, or none does.
        if not batches.batches[0].class_scores:
            return super().read_scores(monitor, batches)
        settings, classes = self.settings, self.settings.classes
        scores = np.empty((batches.size, len(classes)), order="F")
        by_class = zip(*(class_columns(self, batch) for batch in batches.batches), strict=True)
        for column, pieces in zip(scores.T, by_class, strict=True):
            np.concatenate(pieces, out=column)
        low, high = scores.min(axis=1), scores.max(axis=1)

        def problem(row: int) -> str:
            number = int(np.argmin(np.isfinite(scores[row])))
            return f"the score of {quoted(classes[number])} is {not_finite(scores[row, number])}"

        batches.reject(~(np.isfinite(low) & np.isfinite(high)), problem)
        # This is argmax, which itself would first copy the scores into another order.
        from_last = (scores == high[:, None]) * np.arange(len(classes), 0, -1, dtype=np.int16)
        decided = len(classes) - from_last.max(axis=1)
        rows = Table(batches.size, score=scores, unscored=False, decided=decided)
        if not settings.HasField("cost_matrix"):
            return rows
        probabilities = (low >= 0) & (high <= 1)
        cheapest = np.full(batches.size, NO_CLASS, np.int16)
        expected = scores[probabilities] @ cost_table(settings.cost_matrix, classes)
        cheapest[probabilities] = expected.argmin(axis=1)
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
    """Each row's entry in each class's histogram, made for a few classes at a time."""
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
        yield Counts(scores=entries).compacted(max_bins)
