"""Metrics of scores as probabilities. A binned row is taken to lie in the middle of its bin."""

from collections.abc import Callable, Sequence

import numpy as np

from fourfold_server.metrics.estimate import Estimate, Number, Span, Undefined, dot
from fourfold_server.metrics.scores import Scores, padded
from fourfold_server.tally.histogram import NEGATIVE, POSITIVE, Histogram
from fourfold_server.tally.table import Array, Floats

TENTHS = np.arange(1, 10) / 10
NOT_PROBABILITIES = "scores leave [0, 1], so they are not probabilities"

_CLIP = np.finfo(float).eps  # As in scikit-learn: a certain mistake costs 36, not infinity.


def middles(histogram: Histogram) -> Floats:
    if not histogram.coarseness:
        return histogram.edges
    return histogram.edges * 0.5 + histogram.upper_limits * 0.5


def band_starts(edges: Floats, cuts: Floats) -> Array:
    """The first bin of each occupied band between ascending cuts."""
    starts = np.unique(np.append(np.searchsorted(edges, cuts), 0))
    return starts[starts < len(edges)]


class Probabilities:
    """A histogram of probabilities, by rising score."""

    def __init__(self, scores: Scores) -> None:
        histogram = scores.histogram
        if not histogram.holds_probabilities:
            raise Undefined(NOT_PROBABILITIES)
        self.exact = scores.exact
        self.positives, self.negatives = scores.sums.weight[POSITIVE], scores.sums.weight[NEGATIVE]
        self.total = scores.positive_weight + scores.negative_weight
        self.low, self.middle, self.high = (
            histogram.edges,
            middles(histogram),
            histogram.upper_limits,
        )


# The summed loss, if positives had the first scores and negatives the second.
_Loss = Callable[[Probabilities, Floats, Floats], Number]


def _mean_loss(classes: Sequence[Probabilities], loss: _Loss) -> Estimate:
    def bounds() -> Span:
        if all(p.exact for p in classes):
            return value, value
        return padded(
            sum(loss(p, p.high, p.low) / p.total for p in classes),
            sum(loss(p, p.low, p.high) / p.total for p in classes),
        )

    value = sum(loss(p, p.middle, p.middle) / p.total for p in classes)
    return Estimate(value, bounds=bounds)


def log_loss(classes: Sequence[Probabilities]) -> Estimate:
    def surprise(weights: Floats, chances: Floats) -> Number:
        clipped = chances.clip(_CLIP, 1 - _CLIP)
        return -dot(weights, np.log(clipped, out=clipped))

    def loss(p: Probabilities, positive: Floats, negative: Floats) -> Number:
        # With a histogram for every class, each row is some histogram's positive.
        of_negatives = surprise(p.negatives, 1 - negative) if len(classes) == 1 else 0
        return surprise(p.positives, positive) + of_negatives

    return _mean_loss(classes, loss)


def brier(classes: Sequence[Probabilities]) -> Estimate:
    def loss(p: Probabilities, positive: Floats, negative: Floats) -> Number:
        return dot(p.positives, (1 - positive) ** 2) + dot(p.negatives, negative**2)

    return _mean_loss(classes, loss)


def ece(classes: Sequence[Probabilities]) -> Estimate:
    def error(p: Probabilities) -> Number:
        excess = p.positives - (p.positives + p.negatives) * p.middle
        by_tenth = np.add.reduceat(excess, band_starts(p.low, TENTHS), axis=-1)
        return np.abs(by_tenth).sum(axis=-1) / p.total

    def doubt(p: Probabilities) -> Number:
        """Each row may be half a bin from the middle, and in a bin on a border, in either tenth."""
        if p.exact:
            return 0.0
        weight = p.positives + p.negatives
        below = np.maximum(np.searchsorted(p.low, TENTHS) - 1, 0)
        on_border = below[(p.low[below] < TENTHS) & (p.high[below] > TENTHS)]
        return (dot(weight, p.high - p.middle) + 2 * weight[on_border].sum()) / p.total

    def bounds() -> Span:
        reach = sum(map(doubt, classes)) / len(classes)
        return padded(value - reach, value + reach) if reach else (value, value)

    value = sum(map(error, classes)) / len(classes)
    return Estimate(value, bounds=bounds)
