"""A multi-class monitor's rows, counts and headline."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import cost_table, names_classes
from fourfold_server.errors import Conflict
from fourfold_server.metrics import findings
from fourfold_server.metrics.findings import Finding
from fourfold_server.metrics.metric import Metric
from fourfold_server.names import check_range, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import Column
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.counts import Counts, outcomes
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.classes import (
    chosen_class,
    pass_on_classes,
    with_classes,
    with_scored_classes,
)
from fourfold_server.tasks.classifier.columns import (
    DECISION_COLUMNS,
    MEASURE_COLUMNS,
    class_numbers,
    of_every_class,
    read_class_scores,
)
from fourfold_server.tasks.classifier.counts import class_histograms
from fourfold_server.tasks.classifier.task import Classifier
from fourfold_server.tasks.labels import changing_labels
from fourfold_server.tasks.multiclass.metrics import SECTIONS, metrics_at
from fourfold_server.tasks.multiclass.ranks import ranks_of_labels
from fourfold_server.tasks.multiclass.settings import named_by_rows


class Multiclass(Classifier):
    name = "multi-class"
    own_settings = Classifier.own_settings | {"cost_matrix", "top_k"}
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
        top_k = self.settings.top_k
        top_k[:] = sorted(set(top_k))
        check_range("the number of values in `top_k`", len(top_k), 0, limits.CUTOFFS)
        for k in top_k:
            check_range("a value in `top_k`", k, 1, limits.CLASSES)

    def pass_on(self, new: pb.Monitor) -> None:
        pass_on_classes(self.settings, new)

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        return {"max_bins": (with_classes(self.settings, new.classes).max_bins, new.max_bins)}

    def adopt(self, monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
        """A score column adds its class, and so does any prediction until the classes are named."""
        if batch.content != "predictions":
            return self.settings
        grown = with_scored_classes(self.settings, batch)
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
        class_numbers(self, batch)

    def read_scores(self, monitor: StoredMonitor, batches: Batches) -> Table:
        """The score of a class that the rows leave out is NaN."""
        # Batches that are read together all have scores for the same classes, or none.
        if not batches.batches[0].scored_classes:
            return super().read_scores(monitor, batches)
        settings, classes = self.settings, self.settings.classes
        scored, given = read_class_scores(self, batches)
        high = given.max(axis=1)
        # This is argmax, which itself would first copy the scores into another order.
        from_last = (given == high[:, None]) * np.arange(len(scored), 0, -1, dtype=np.int16)
        decided = len(scored) - from_last.max(axis=1)
        if len(scored) < len(classes):
            decided = scored.take(decided, mode="clip")
        scores = of_every_class(scored, given, len(classes))
        rows = Table(batches.size, score=scores, unscored=False, decided=decided)
        if not settings.HasField("cost_matrix"):
            return rows
        probabilities = (given.min(axis=1) >= 0) & (high <= 1)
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
            scored = base.replace(score=rows["score"]).take(~rows["unscored"])
            actual, labelled = scored.full("actual"), scored.take(scored["actual"] != NO_CLASS)
            terms += class_histograms(
                scored.replace(actual=None), lambda some: outcomes(actual, some[:, None]), max_bins
            )
            if labelled:
                rank = ranks_of_labels(labelled["score"], labelled.full("actual"), self.class_names)
                terms.append(
                    Counts(ranks=labelled.replace(score=None, actual=None, rank=rank).collapse())
                )
        return terms

    @property
    def metrics(self) -> Sequence[Metric]:
        return metrics_at(tuple(self.settings.top_k))

    def status_findings(self, status: pb.MonitorStatus) -> Iterable[Finding]:
        return changing_labels(
            status,
            "If a row can have several classes at once, these metrics are wrong: declare a new "
            "monitor with `kind: multilabel`, and send each row's classes as one set.",
        )

    def class_against_rest(self, class_name: str, what: str) -> int:
        return chosen_class(self, class_name)


@cache
def _columns(classes: int) -> tuple[Column, ...]:
    return (
        *DECISION_COLUMNS,
        Column("cheapest", "<i2", NO_CLASS, optional=True),  # The class of least expected cost.
        *MEASURE_COLUMNS,
        Column("score", f"({classes},)<f8", np.nan),
    )
