"""A binary monitor's rows, counts and headline."""

import math
from collections.abc import Callable

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import class_finder
from fourfold_server.errors import Invalid
from fourfold_server.metrics import findings
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import Column
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import GIVEN, GROUP_BITS, NO_CLASS, UNLABELLED_PASSED
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import Counts, outcomes
from fourfold_server.tally.groups import NO_GROUP
from fourfold_server.tally.table import Table
from fourfold_server.tasks.binary.metrics import SECTIONS
from fourfold_server.tasks.binary.settings import negative_and_positive, overlaid, with_negative
from fourfold_server.tasks.classifier.columns import (
    DECISION_COLUMNS,
    MEASURE_COLUMNS,
    class_numbers,
    not_finite,
)
from fourfold_server.tasks.classifier.counts import with_missing_amounts
from fourfold_server.tasks.classifier.task import Classifier
from fourfold_server.tasks.task import Task


def _read_groups(batches: Batches) -> Array | None:
    return batches.hashed("groups", GROUP_BITS)


class Binary(Classifier):
    name = "binary"
    own_settings = Classifier.own_settings | {"positive", "threshold", "costs"}
    own_settings |= {"unobserved", "lower_is_positive"}
    own_options = frozenset({"threshold", "costs"})
    positive_class = 1
    scored_classes = range(1, 2)
    columns = (
        *DECISION_COLUMNS,
        Column("score", "<f8", np.nan),
        *MEASURE_COLUMNS,
        Column("group", "<i8", NO_GROUP, _read_groups, optional=True),
    )
    sections = SECTIONS
    usual_metrics = "roc_auc roc_auc_stratified gauc average_precision precision recall f1 psi"
    usual_metrics += " flag_rate_shift estimated_roc_auc estimated_precision estimated_recall"
    usual_metrics += " abstain_rate flag_rate_ratio recall_ratio false_positive_rate_ratio"
    panels = "explorer trend segments curves confusion classes status all"
    checks = (
        findings.auc_below_half,
        findings.no_better_than_baseline,
        findings.precision_not_monotone,
        findings.weak_segment,
        findings.weak_classes,
        findings.poor_precision_recall,
        findings.unstable_auc,
        findings.low_coverage,
        findings.few_positives,
    )

    def complete_own(self) -> None:
        self.settings.classes[:] = negative_and_positive(self.settings)
        self.settings.positive = self.settings.classes[1]
        super().complete_own()
        if not math.isfinite(self.settings.threshold):
            raise Invalid("the threshold must be a finite number")
        if self.settings.unobserved not in pb.Unobserved.values():
            raise Invalid("`unobserved` must be flagged, passed or none")

    def pass_on(self, new: pb.Monitor) -> None:
        old = self.settings
        new.max_bins = new.max_bins or old.max_bins
        if new.positive in ("", old.positive) and set(new.classes) <= set(old.classes):
            if len(new.classes) in (0, len(old.classes)):
                new.classes[:], new.positive = old.classes, old.positive
        elif new.classes and old.positive in new.classes:
            new.positive = new.positive or old.positive

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        old = self.settings
        fixed: dict[str, tuple[object, object]] = {"max_bins": (old.max_bins, new.max_bins)}
        # Classes can change until a row has had one, and naming the negative one is no change.
        if state.classes_used and list(old.classes) != ["", new.positive]:
            fixed["classes"] = old.classes, new.classes
        return fixed

    def class_finder(self) -> Callable[[str], int | None]:
        return class_finder(self.settings.classes, any_yes_or_no=True)

    def adopt(self, monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
        settings, declaration = self.settings, batch.declaration
        taught = (
            overlaid(monitor, declaration) if declaration and monitor.state.predictions else None
        )
        if taught and taught != settings:
            Binary(settings := taught).complete()
        if settings.classes[0]:
            return settings
        return with_negative(settings, batch, list(monitor.state.early_labels))

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if batch.scored_classes and "scores" in batch.numbers:
            raise Invalid("give scores or class_scores, not both")
        super().check_batch(monitor, batch)
        if len(numbers := class_numbers(self, batch)) == 1:
            missing = self.class_names[1 - numbers[0]]
            raise Invalid(
                f"class_scores needs a column for every class, and lacks {quoted(missing)}"
            )
        if "groups" in batch.texts and "scores" not in batch.numbers and not batch.scored_classes:
            raise Invalid("rows that have groups need scores")

    def read_scores(self, monitor: StoredMonitor, batches: Batches) -> Table:
        each = [
            batch.class_scores[class_numbers(self, batch).argmax()]
            if batch.scored_classes
            else batch.numbers.get("scores")
            for batch in batches.batches
        ]
        if (scores := batches.joined(each, np.nan)) is None:
            return super().read_scores(monitor, batches)
        scored = batches.each_batch([array is not None for array in each])
        if not (finite := np.isfinite(scores)).all():
            batches.reject(scored & ~finite, lambda row: f"the score is {not_finite(scores[row])}")
        in_force = _threshold(self.settings, 0.5)
        threshold = batches.each_batch(
            [_threshold(b.declaration, in_force) for b in batches.batches]
        )
        flagged = scores <= threshold if self.settings.lower_is_positive else scores >= threshold
        decided = flagged.view(np.int8)
        return Table(
            batches.size,
            score=scores,
            unscored=~scored,
            decided=decided if scored.all() else np.where(scored, decided, NO_CLASS),
            decided_by=np.where(threshold == in_force, monitor.threshold_number, np.int16(GIVEN)),
        )

    def count_decisions(self, entries: Table) -> Counts:
        return Counts(decisions=with_missing_amounts(entries))

    def count_scores(self, rows: Table, base: Table) -> list[Counts]:
        if "score" not in rows:
            return []
        has_score = ~rows["unscored"]
        scored = base.replace(score=rows["score"], outcome=outcomes(rows["actual"], 1))
        entries = scored.replace(of_class=np.int16(1))
        if (unlabelled := rows["actual"] == NO_CLASS).any():
            by_decision = (rows["decided"] + UNLABELLED_PASSED).astype(np.int8, copy=False)
            entries = entries.replace(outcome=np.where(unlabelled, by_decision, scored["outcome"]))
        counts = Counts(scores=entries.take(has_score))
        if "group" in rows:
            grouped = scored.replace(group=rows["group"], amount=None, amount_squared=None)
            counts.parts["groups"] = grouped.take(has_score & (rows["group"] != NO_GROUP))
        return [counts.compacted(self.settings.max_bins)]

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(name or f"not {self.settings.positive}" for name in self.settings.classes)

    def class_against_rest(self, class_name: str, what: str) -> None:
        if class_name and self.class_number(class_name) != self.positive_class:
            name, positive = quoted(self.settings.name), quoted(self.settings.positive)
            raise Invalid(f"the scores of {name} are for {positive}; name no other class")

    def class_order_in(self, other: Task) -> list[int] | None:
        return [0, 1] if isinstance(other, Binary) else None


def _threshold(source: pb.Monitor | pb.Declaration | None, otherwise: float) -> float:
    return source.threshold if source and source.HasField("threshold") else otherwise
