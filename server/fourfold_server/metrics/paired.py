"""Tests of the difference between two models that scored the same rows.

Each gives the candidate's value minus the baseline's, with a 95% interval that excludes 0 exactly
when the two-sided p-value is under 0.05.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.estimate import ROUNDING, Z95, dot
from fourfold_server.tally.arrays import Array, Floats

_BISECTIONS = 60  # As many as a float has bits, and a few more.


class Tested(NamedTuple):
    """A difference. Where the rows show no spread it has no interval, and a p-value only if 0."""

    test: str
    difference: float
    interval: tuple[float, float] | None
    p_value: float | None

    def times(self, factor: float) -> Tested:
        """The same test of a positive multiple of the metric."""
        interval = self.interval and (self.interval[0] * factor, self.interval[1] * factor)
        return self._replace(difference=self.difference * factor, interval=interval)


def delong(positive: Array, scores: Floats, weights: Floats) -> Tested:
    """The test of two correlated AUCs of DeLong, DeLong and Clarke-Pearson (1988).

    `scores` and `weights` have a line for the baseline and one for the candidate.

    >>> scores = np.array([[0.1, 0.4, 0.35, 0.8], [0.1, 0.2, 0.6, 0.8]])
    >>> tested = delong(np.array([0, 0, 1, 1]) == 1, scores, np.ones((2, 4)))
    >>> tested.difference, round(tested.p_value, 4)
    (0.25, 0.4795)
    """
    before, pull_before = _auc_and_influence(positive, scores[0], weights[0])
    after, pull_after = _auc_and_influence(positive, scores[1], weights[1])
    variance = 0.0
    for of_class in (positive, ~positive):
        pull, weight = (pull_after - pull_before)[of_class], weights.sum(axis=0)[of_class]
        rows = weight.sum() ** 2 / dot(weight, weight)
        variance += dot(pull, pull) * rows / (rows - 1) if rows > 1 + 1e-9 else math.nan
    return _symmetric("delong", after - before, math.sqrt(variance), ROUNDING, Z95, _normal_tails)


def _auc_and_influence(positive: Array, scores: Floats, weights: Floats) -> tuple[float, Floats]:
    """The AUC, and how far each row pulls it: by its share of its class, to its own placement."""
    _, rank = np.unique(scores, return_inverse=True)
    share = weights / np.where(positive, weights[positive].sum(), weights[~positive].sum())
    positives, negatives = (
        np.bincount(rank, share * of).astype(float) for of in (positive, ~positive)
    )
    negatives_below = np.cumsum(negatives) - negatives / 2
    positives_above = 1 - np.cumsum(positives) + positives / 2
    auc = float(dot(positives, negatives_below))
    return auc, share * (np.where(positive, negatives_below[rank], positives_above[rank]) - auc)


def mcnemar(before: Array, after: Array, weights: Floats) -> Tested:
    """McNemar's (1947) test of two shares of the same rows, with Tango's (1998) score interval.

    It has no continuity correction. Unequal weights count as so many equal rows as vary as much.

    >>> before, after = np.repeat([[1, 0, 1], [0, 1, 1]], [5, 15, 80], axis=1) == 1
    >>> tested = mcnemar(before, after, np.ones(100))
    >>> tested.difference, round(tested.p_value, 4)
    (0.1, 0.0253)
    """
    telling = weights[before != after] if weights[before != after].any() else weights
    unit = dot(telling, telling) / telling.sum()
    lost, gained = (float(weights[m].sum() / unit) for m in (before & ~after, after & ~before))
    rows = float(weights.sum() / unit)

    def is_plausible(shift: float) -> bool:
        # The likeliest chance of a loss, given the shift, is the root of a quadratic.
        linear = (2 * rows - gained + lost) * shift - lost - gained
        root = math.sqrt(max(linear**2 + 8 * rows * lost * shift * (1 - shift), 0))
        variance = rows * ((root - linear) / (2 * rows) + shift * (1 - shift))
        return (gained - lost - rows * shift) ** 2 <= Z95**2 * variance

    difference = (gained - lost) / rows
    low, high = (_last_that_holds(is_plausible, difference, end) for end in (-1, 1))
    p_value = _normal_tails(abs(gained - lost) / math.sqrt(gained + lost)) if difference else 1.0
    return Tested("mcnemar", difference, (low, high), p_value)


def jackknife(before: float, after: float, replicates: Floats) -> Tested:
    """The delete-a-group jackknife (Kott, 2001), with Student's t.

    `replicates` is the difference again without each of some random groups of the rows in turn.
    """
    freedom, residue = len(replicates) - 1, ROUNDING * max(abs(before), abs(after))
    if freedom < 1:
        return Tested("jackknife", after - before, None, None)
    error, reach = math.sqrt(freedom * replicates.var()), _student_95(freedom)
    return _symmetric(
        "jackknife", after - before, error, residue, reach, lambda t: student_tails(t, freedom)
    )


def _symmetric(
    test: str,
    difference: float,
    error: float,
    residue: float,  # No more than rounding leaves where there is no difference.
    reach: float,
    tails: Callable[[float], float],
) -> Tested:
    difference = difference if abs(difference) > residue else 0.0
    if not error > residue:
        return Tested(test, difference, None, None if difference else 1.0)
    interval = difference - reach * error, difference + reach * error
    return Tested(test, difference, interval, tails(abs(difference) / error))


def _normal_tails(z: float) -> float:
    return math.erfc(z / math.sqrt(2))


def student_tails(t: float, freedom: int) -> float:
    """The chance that Student's t is further from 0 than this.

    >>> round(student_tails(2.228, freedom=10), 3)
    0.05
    """
    # With t = sqrt(freedom) / tan(angle), the density is a power of the angle's sine.
    nodes, weights = _quadrature()
    angle = math.atan2(math.sqrt(freedom), t)
    area = angle / 2 * dot(weights, np.sin(angle / 2 * (nodes + 1)) ** (freedom - 1))
    whole = math.sqrt(math.pi) / 2 * math.gamma(freedom / 2) / math.gamma((freedom + 1) / 2)
    return min(float(area / whole), 1.0)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights, enough for ten digits at 100 degrees of freedom."""
    return np.polynomial.legendre.leggauss(64)


@cache
def _student_95(freedom: int) -> float:
    return _last_that_holds(lambda t: student_tails(t, freedom) >= 0.05, 0, 100)


def _last_that_holds(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The point between these two at which a condition stops holding, by bisection."""
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
