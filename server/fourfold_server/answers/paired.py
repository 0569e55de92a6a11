"""Compares two versions on the ids that they share, by the best test that each metric has."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.metrics.decided import in_force
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.evaluation import Evaluation, Formula, Term, evaluate
from fourfold_server.metrics.metric import Metric
from fourfold_server.metrics.paired import Tested, delong, jackknife, mcnemar
from fourfold_server.metrics.sample import MetricOptions, Sample
from fourfold_server.query.plan import Shape
from fourfold_server.query.shared_ids import SharedIds
from fourfold_server.query.sums import RunningSum
from fourfold_server.store_format import GIVEN, NO_CLASS
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.table import Table
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.settings import copied

# Over all classes. Values are unbinned up to the first; their spread needs far fewer bins.
_BINS, _JACKKNIFE_BINS, _FEWEST_BINS = 1 << 19, 1 << 13, 256
_GROUPS, _FEWEST_GROUPS = 100, 20
_GROUPS_TIMES_CLASSES = 2_000  # The jackknife's time goes by this.

_MULTIPLES_OF_AUC = {"roc_auc": 1, "gini": 2}
# The metrics that are a share of rows which no decision chooses. From the labels, the decisions
# and the class, if it is of one, each gives the rows that it is about and those that it counts.
type Share = Callable[[Array, Array, int | None], tuple[Array, Array]]
_ACCURACIES = ("accuracy", "precision_micro", "recall_micro", "f1_micro", "recall_weighted")
_SHARES: dict[str, Share] = {
    **dict.fromkeys(
        _ACCURACIES, lambda y, d, k: (y != NO_CLASS, y == d if k is None else (y == k) == (d == k))
    ),
    "error_rate": lambda y, d, k: (y != NO_CLASS, y != d),
    "recall": lambda y, d, k: (y == k, d == k),
    "specificity": lambda y, d, k: ((y != NO_CLASS) & (y != k), d != k),
    "false_positive_rate": lambda y, d, k: ((y != NO_CLASS) & (y != k), d == k),
    "flag_rate": lambda y, d, k: (np.ones(len(y), bool), d == k),
}


class PairedComparison:
    """The metrics of two sides on their shared ids, and the tests of their differences."""

    def __init__(
        self,
        monitor: pb.Monitor,
        options: tuple[MetricOptions, MetricOptions],
        ids: SharedIds,
        metrics: Sequence[Metric],
    ) -> None:
        self._stands_for, self._actual = ids.stands_for, ids.baseline["actual"]
        self._sides = [
            _Side(monitor, options[0], ids.baseline),
            _Side(monitor, options[1], ids.candidate),
        ]
        self.evaluations = [evaluate(side.sample, metrics) for side in self._sides]

    def message(self) -> pb.Pairing:
        labelled = int(np.count_nonzero(self._actual != NO_CLASS))
        out = pb.Pairing(shared=self._stands_for.sum(), used=len(self._actual), labelled=labelled)
        if all(side.has_decisions for side in self._sides):
            before, after = (side.rows["decided"] == self._actual for side in self._sides)
            out.only_baseline_right = self._stands_for[before & ~after].sum()
            out.only_candidate_right = self._stands_for[after & ~before].sum()
        return out

    def tests(self, formulas: Mapping[str, Formula]) -> dict[str, Tested]:
        """The test of each formula, which must have a value on both sides."""
        found = {name: self._direct_test(formula) for name, formula in formulas.items()}
        tests = {name: tested for name, tested in found.items() if tested}
        if rest := {name: each for name, each in formulas.items() if name not in tests}:
            before, after = (side.replicates([*rest.values()]) for side in self._sides)
            for (name, formula), replicates in zip(rest.items(), (after - before).T, strict=True):
                old, new = (_value(formula, evaluation) for evaluation in self.evaluations)
                tests[name] = jackknife(old, new, replicates)
        return tests

    def _direct_test(self, formula: Formula) -> Tested | None:
        """DeLong's or McNemar's test, if either applies."""
        if list(formula.values()) != [1]:
            return None
        ((metric, of_class),) = formula
        weights = np.array([side.rows["weight"] for side in self._sides])
        if metric.name in _MULTIPLES_OF_AUC:
            (positive, before), (_, after) = (side.scores(of_class) for side in self._sides)
            scores = np.array([before, after])
            weights *= (self._actual != NO_CLASS) & ~np.isnan(scores)
            sign = self._sides[0].sample.histograms[0].sign
            tested = delong(positive, sign * scores, weights)
            return tested.times(_MULTIPLES_OF_AUC[metric.name])
        decided = all(
            s.has_decisions and not s.sample.decisions.abstained.any() for s in self._sides
        )
        if decided and metric.name in _SHARES and np.allclose(weights[0], weights[1], atol=0):
            (among, before), (_, after) = (
                _SHARES[metric.name](self._actual, side.rows.full("decided"), of_class)
                for side in self._sides
            )
            return mcnemar(before[among], after[among], weights[0, among])
        return None


class _Side:
    """One version's predictions for the shared ids."""

    def __init__(self, monitor: pb.Monitor, options: MetricOptions, rows: Table) -> None:
        unbinned = copied(monitor)
        unbinned.max_bins = _BINS
        self._task, self._options, self.rows = task_of(unbinned), options, rows
        self._histograms = max(len(self._task.scored_classes), 1)
        self.sample = self._sample(self._sum(_BINS))
        self.has_decisions = "decided" in rows
        try:
            if self.has_decisions and self.sample.decisions is not self.sample.tally.decisions:
                # The rows were held out, or came before the threshold that judges them.
                histogram = self.sample.histograms[0]
                threshold = in_force(histogram, options.declared_threshold)
                flagged = histogram.sign * rows["values"][:, 0] >= threshold
                self.rows = rows.replace(decided=flagged.view(np.int8), decided_by=GIVEN)
        except Undefined:
            self.has_decisions = False

    def scores(self, of_class: int | None) -> tuple[Array, Array]:
        return self._task.paired_scores(self.rows, of_class)

    def replicates(self, formulas: Sequence[Formula]) -> Floats:
        """The formulas' values without each group of ids in turn, as [group, formula]."""
        groups = max(min(_GROUPS, _GROUPS_TIMES_CLASSES // self._histograms), _FEWEST_GROUPS)
        parts = [*self.rows.replace(group=self.rows["id"] % groups).split("group")]
        whole, values = self._sum(_JACKKNIFE_BINS), []
        metrics = {term.metric for formula in formulas for term in formula}
        growth = len(parts) / max(len(parts) - 1, 1)
        for _, part in parts:
            stop_if_abandoned()
            left_out = self._task.count_pairs(part.replace(group=None)).map(Table.negated)
            evaluation = evaluate(self._sample(whole.plus(left_out)), metrics, spans=False)
            values.append([_value(formula, evaluation, growth) for formula in formulas])
        return np.array(values)

    def _sum(self, bins: int) -> RunningSum:
        each = max(bins // self._histograms, _FEWEST_BINS)
        shape = Shape(
            len(self._options.classes),
            self._task.scored_classes,
            each,
            self._task.settings.lower_is_positive,
        )
        return RunningSum(shape).plus(self._task.count_pairs(self.rows))

    def _sample(self, sums: RunningSum) -> Sample:
        return Sample(sums.tallies[0, 0], self._options)


def _value(formula: Formula, evaluation: Evaluation, growth: float = 1.0) -> float:
    """A formula's value or NaN, with its counts and total costs multiplied by `growth`."""

    def of(term: Term) -> float:
        value = evaluation[term].value
        return np.nan if value is None else value * (growth if term.metric.is_count else 1)

    return sum(weight * of(term) for term, weight in formula.items())
