"""What makes a threshold the best, and finding the best among points.

Points may have a leading axis of resamples, and a choice is then made in each.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.confusion import f_score
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.estimate import ROUNDING, Number, Undefined
from fourfold_server.metrics.points import Points
from fourfold_server.tally.arrays import Array, Floats

_OVERRULING = 1e6  # Far more than an observed row ever stands for.


class Rule(Enum):
    COST = auto()
    YOUDEN = auto()
    F_BETA = auto()
    BAYES = auto()
    PREVALENCE = auto()
    MOST_RECALL = auto()
    FEWEST_FALSE_POSITIVES = auto()
    COST_WITH_REVIEW = auto()  # Of two thresholds: one that flags, and a lower one that reviews.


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
    max_review_rate: float = 1.0
    slack: float = 0.0  # The difference in the cost of the observed rows that could be chance.


class Choice(NamedTuple):
    """Positions among points."""

    flag: Array
    review: Array | None = None
    wanted: Number | None = None  # A formula's threshold, which may lie between two points.

    def cost(self, points: Points, costs: Costs) -> Floats:
        def at(values: Floats, position: Array) -> Floats:
            if values.ndim > 1 and position.ndim:  # Each resample has its own.
                return _at(values, position[..., None])[..., 0]
            return values[..., position]

        if self.review is None:
            return at(points.cost(costs), self.flag)
        of_flag, of_review = costs.of_two_thresholds()
        return at(points.cost(of_flag), self.flag) + at(points.cost(of_review), self.review)


def _at(values: Floats, positions: Array) -> Floats:
    return np.take_along_axis(values, positions, axis=-1)


def shortfall_of(points: Points, goal: Goal) -> Floats:
    return sum(goal.constraints.shortfalls(points).values(), np.zeros(points.tp.shape))


def choose(points: Points, goal: Goal) -> Choice:
    """The best of the candidates nearest to the constraints. Of equals, the highest threshold."""
    if goal.rule is Rule.COST_WITH_REVIEW:
        return _with_review(points, goal)
    shortfall = shortfall_of(points, goal)
    allowed = shortfall == shortfall.min(axis=-1, keepdims=True)
    if goal.rule in (Rule.BAYES, Rule.PREVALENCE):
        wanted = _by_formula(points, goal)
        target = np.maximum((points.threshold >= wanted[..., None]).sum(axis=-1) - 1, 0)
        distance = np.abs(np.arange(len(points.threshold)) - target[..., None])
        position = np.where(allowed, distance, np.inf).argmin(axis=-1)
        return Choice(
            position, None, np.where(position == target, wanted, points.threshold[position])
        )
    if goal.rule is Rule.FEWEST_FALSE_POSITIVES:
        allowed &= points.fp == np.where(allowed, points.fp, np.inf).min(axis=-1, keepdims=True)
    return Choice(np.where(allowed, _loss(points, goal), np.inf).argmin(axis=-1))


def _with_review(points: Points, goal: Goal) -> Choice:
    """The cheapest two thresholds between which few enough rows lie. Of equals, the highest."""
    if goal.max_review_rate < 1:  # Then what pays depends on how many rows there are.
        points = replace(points, observed=None)
    parts = _costs(goal).of_two_thresholds()
    of_flag, of_review = (_cost(points, part, goal.slack) for part in parts)
    rate = points.flag_rate.reshape(-1, len(points.threshold)).mean(axis=0)
    flag = _least_so_far(of_flag, np.searchsorted(rate, rate - goal.max_review_rate - ROUNDING))
    review = (_at(of_flag, flag) + of_review).argmin(axis=-1)
    return Choice(_at(flag, review[..., None])[..., 0], review)


def _least_so_far(values: Floats, starts: Array) -> Array:
    """For each position, that of the least value from its start up to it. Of equals, the last.

    Each window is covered by pieces whose lengths are powers of two, so this takes n log n.

    >>> _least_so_far(np.array([1.0, 3.0, 2.0, 4.0]), starts=np.array([0, 0, 1, 1])).tolist()
    [0, 0, 2, 2]
    """

    def lesser(later: Array, earlier: Array) -> Array:
        return np.where(_at(values, earlier) < _at(values, later), earlier, later)

    places = np.arange(len(starts))
    least = in_piece = np.broadcast_to(places, values.shape)
    lengths, ends, width = places - starts + 1, places, 1
    while width <= lengths.max():
        uses = lengths & width > 0
        least = np.where(uses, lesser(least, in_piece[..., np.maximum(ends, 0)]), least)
        in_piece = lesser(in_piece, in_piece[..., np.maximum(places - width, 0)])
        ends, width = ends - width * uses, 2 * width
    return least


def _loss(points: Points, goal: Goal) -> Floats:
    """What the rule minimises: the cost, or minus Youden's J (1950), F-beta or true positives."""
    if goal.rule is Rule.COST:
        return _cost(points, _costs(goal), goal.slack)
    if goal.rule is Rule.YOUDEN:
        return points.false_positive_rate - points.recall
    if goal.rule is Rule.F_BETA:
        return -f_score(points.tp, points.fp, points.fn, goal.beta)
    return -points.tp


def _cost(points: Points, costs: Costs, slack: float) -> Floats:
    """The points' cost, but far more where the observed rows alone clearly speak against a point.

    Flagging stops paying at the same score in a sample as in all rows. So a fluke among a few rows
    that each stand for many must not outweigh what many rows show.
    """
    cost = points.cost(costs)
    if points.observed is None:
        return cost
    observed = points.observed.cost(costs)
    excess = observed - observed.min(axis=-1, keepdims=True) - slack
    return cost + _OVERRULING * np.maximum(excess, 0)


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
