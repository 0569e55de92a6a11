"""Choosing a threshold. Every candidate is the edge of a bin, so its counts are exact."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from fourfold_server.metrics import resampling
from fourfold_server.metrics.calibration import NOT_PROBABILITIES
from fourfold_server.metrics.confusion import f_score
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.decided import NO_SCORES, exact_threshold
from fourfold_server.metrics.estimate import Number, Undefined
from fourfold_server.metrics.points import Points, sweep
from fourfold_server.metrics.scores import ONE_CLASS, joined
from fourfold_server.store_format import NEGATIVE, POSITIVE
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Array, Floats

NEAR = 0.01  # The share of the best cost that counts as no difference.
# Distances in bins, each 15% more than the last, up to about 15,000.
_WIDENING_STEPS = np.round(1.15 ** np.arange(70)).astype(np.intp)


class Rule(Enum):
    COST = auto()
    YOUDEN = auto()
    F_BETA = auto()
    BAYES = auto()
    PREVALENCE = auto()
    MOST_RECALL = auto()
    FEWEST_FALSE_POSITIVES = auto()


@dataclass(frozen=True)
class Constraints:
    min_recall: float | None = None
    min_precision: float | None = None
    max_false_positive_rate: float | None = None
    max_flag_rate: float | None = None

    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if limit is not None}

    def shortfalls(self, points: Points) -> dict[str, Floats]:
        """By how much each point misses each constraint. Flagging nothing has no precision."""
        missed = {}
        for name, limit in self.given().items():
            side, _, rate = name.partition("_")
            excess = np.nan_to_num(getattr(points, rate)) - limit
            missed[name] = np.maximum(excess if side == "max" else -excess, 0)
        return missed


@dataclass(frozen=True)
class Goal:
    """What makes a threshold the best: a rule, what the rule needs, and constraints to keep."""

    rule: Rule
    costs: Costs | None
    beta: float
    constraints: Constraints
    prevalence: float | None


class Candidates:
    """Every threshold whose counts are known, from one that flags nothing downward."""

    def __init__(
        self, histogram: Histogram, prevalence: float | None, current: Points | None = None
    ) -> None:
        sums = histogram.sums
        if not len(histogram.edges):
            raise Undefined(NO_SCORES)
        if not (sums.weight[POSITIVE].any() and sums.weight[NEGATIVE].any()):
            raise Undefined(ONE_CLASS)
        self.histogram = histogram
        points = sweep(histogram)
        if current and np.isfinite(cut := current.threshold[0]) and _splits_a_bin(histogram, cut):
            points = points.including(current)  # No edge may do better than it does.
        self.points = points.at_prevalence(prevalence)

    def best(self, goal: Goal) -> tuple[int, Points]:
        """The position of the best candidate, and its point."""
        if goal.rule in (Rule.BAYES, Rule.PREVALENCE) and not self.histogram.holds_probabilities:
            raise Undefined(NOT_PROBABILITIES)
        position, wanted = _choose(self.points, goal)
        if not np.isfinite(wanted):
            raise Undefined("the rule gives no finite threshold for these costs")
        point = self.points.take([int(position)])
        if wanted != point.threshold[0]:
            exact = exact_threshold(self.histogram, float(wanted))
            threshold = min(exact, point.threshold[0]) if wanted < point.threshold[0] else wanted
            point = replace(point, threshold=np.array([threshold]))
        return int(position), point

    def near(self, position: int, best: Points, goal: Goal) -> tuple[float, float]:
        """The run of allowed thresholds around one, that cost within `NEAR` of it."""
        assert goal.costs
        cost, shortfall = self.points.cost(goal.costs), _shortfall(self.points, goal)
        far = np.abs(cost - cost[position]) > NEAR * abs(cost[position])
        breaks = np.flatnonzero(far | (shortfall > shortfall[position]))
        first = breaks[breaks < position].max(initial=-1) + 1
        last = breaks[breaks > position].min(initial=len(cost)) - 1
        ends = [*self.points.threshold[[first, last]], best.threshold[0]]
        return float(min(ends)), float(max(ends))

    def interval(
        self, best: Points, goal: Goal, bootstrap: resampling.Bootstrap
    ) -> tuple[float, float] | None:
        """The middle 95% of the thresholds that the goal picks in resamples."""
        histogram, threshold = self.histogram, float(best.threshold[0])
        # Bins are merged far from the best threshold, and kept ever finer near it.
        offsets = np.r_[-_WIDENING_STEPS, 0, _WIDENING_STEPS]
        nearby = np.searchsorted(histogram.edges, threshold) + offsets
        starts = np.union1d(
            resampling.merge_starts(histogram), nearby.clip(0, len(histogram.edges) - 1)
        )
        sums = joined(histogram.sums, starts)
        chosen = []
        for draw in bootstrap.draws(3 * len(starts)):
            small = Histogram(histogram.edges[starts], draw.of(sums))
            points = sweep(small, top=histogram.upper_limits[-1])
            both_classes = np.isfinite(points.recall + points.false_positive_rate)[:, 0]
            picked = _choose(points.at_prevalence(goal.prevalence), goal)[1]
            chosen.append(np.where(both_classes, picked, np.nan))
        low, _, high = resampling.percentiles(np.concatenate(chosen))
        if not np.isfinite([low, high]).all():
            return None
        return min(float(low), threshold), max(float(high), threshold)


def _splits_a_bin(histogram: Histogram, threshold: float) -> bool:
    return exact_threshold(histogram, threshold) != threshold


def _shortfall(points: Points, goal: Goal) -> Floats:
    return sum(goal.constraints.shortfalls(points).values(), np.zeros(points.tp.shape))


def _choose(points: Points, goal: Goal) -> tuple[Array, Number]:
    """The best of the candidates nearest to the constraints. Of equals, the highest threshold."""
    shortfall = _shortfall(points, goal)
    allowed = shortfall == shortfall.min(axis=-1, keepdims=True)
    if goal.rule in (Rule.BAYES, Rule.PREVALENCE):
        wanted = _by_formula(points, goal)
        target = np.maximum((points.threshold >= wanted[..., None]).sum(axis=-1) - 1, 0)
        distance = np.abs(np.arange(len(points.threshold)) - target[..., None])
        position = np.where(allowed, distance, np.inf).argmin(axis=-1)
        return position, np.where(position == target, wanted, points.threshold[position])
    if goal.rule is Rule.FEWEST_FALSE_POSITIVES:
        allowed &= points.fp == np.where(allowed, points.fp, np.inf).min(axis=-1, keepdims=True)
    position = np.where(allowed, _loss(points, goal), np.inf).argmin(axis=-1)
    return position, points.threshold[position]


def _loss(points: Points, goal: Goal) -> Floats:
    """What the rule minimises: the cost, or minus Youden's J (1950), F-beta or true positives."""
    if goal.rule is Rule.COST:
        return points.cost(_costs(goal))
    if goal.rule is Rule.YOUDEN:
        return points.false_positive_rate - points.recall
    if goal.rule is Rule.F_BETA:
        return -f_score(points.tp, points.fp, points.fn, goal.beta)
    return -points.tp


def _costs(goal: Goal) -> Costs:
    if goal.costs is None:
        raise Undefined("the rule needs costs; pass them, or declare them on the monitor")
    return goal.costs


def _by_formula(points: Points, goal: Goal) -> Floats:
    """The threshold that follows from the costs, if scores are probabilities.

    Bayes' rule flags a row wherever that has the lower expected cost (Elkan, 2001). The prevalence
    rule takes the ratio of the two mistakes' costs, times the odds of a positive.
    """
    costs = _costs(goal)
    if costs.share is not None:
        raise Undefined("the rule takes only fixed costs, and these depend on the amount")
    (tn, fp), (fn, tp) = costs.fixed
    positives = (points.tp + points.fn)[..., 0]
    if goal.rule is Rule.BAYES:
        if fp < tn or fn < tp or fp - tn + fn - tp == 0:
            raise Undefined("the rule needs mistakes to cost more than right decisions")
        return np.full(positives.shape, (fp - tn) / (fp - tn + fn - tp))
    if fn <= 0 or fp < 0:
        raise Undefined(
            "the rule needs a cost for false negatives, and no gain from false positives"
        )
    return np.asarray(fp * positives / (fn * (points.fp + points.tn)[..., 0]))
