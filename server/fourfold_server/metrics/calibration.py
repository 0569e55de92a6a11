"""Metrics of scores as probabilities. A binned row is taken to lie in the middle of its bin."""

from collections.abc import Callable, Sequence

import numpy as np

from fourfold_server.metrics.estimate import Estimate, Number, Span, Undefined, dot
from fourfold_server.metrics.scores import padded
from fourfold_server.store_format import NEGATIVE, POSITIVE
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Array, Floats

TENTHS = np.arange(1, 10) / 10

_CLIP = np.finfo(float).eps  # As in scikit-learn: a certain mistake costs 36, not infinity.


def require_probabilities(histogram: Histogram) -> None:
    if histogram.sign < 0:
        raise Undefined("lower scores mean positive, so they are not its probabilities")
    if not histogram.holds_probabilities:
        raise Undefined("scores leave [0, 1], so they are not probabilities")


def middles(histogram: Histogram) -> Floats:
    """The middle score of each bin."""
    if not histogram.coarseness:
        return histogram.edges
    return histogram.edges * 0.5 + histogram.upper_limits * 0.5


def _band_starts(edges: Floats, cuts: Floats) -> Array:
    """The first bin of each occupied band between ascending cuts."""
    starts = np.unique(np.append(np.searchsorted(edges, cuts), 0))
    return starts[starts < len(edges)]


class Probabilities:
    """A histogram of probabilities, by rising score."""

    def __init__(self, histogram: Histogram) -> None:
        require_probabilities(histogram)
        weight = histogram.sums.weight
        self.exact = histogram.coarseness == 0
        self.positives, self.negatives = weight[POSITIVE], weight[NEGATIVE]
        self.negative_weight, self.positive_weight = weight[:2].sum(axis=-1)
        self.total = self.positive_weight + self.negative_weight
        self.low, self.high = histogram.edges, histogram.upper_limits
        self.middle = middles(histogram)
        # The bins that have positives, which are often few.
        self.held = np.flatnonzero(self.positives > 0) if weight.ndim == 2 else slice(None)


# The summed loss of rows with these weights, which gave these chances to what came true.
_Loss = Callable[[Floats, Floats], Number]


def _mean_loss(
    classes: Sequence[Probabilities], loss: _Loss, of_negatives: bool, is_even: bool = True
) -> Estimate:
    """The mean loss of a labelled row, with bounds from the best and worst ends of each bin."""
    positive_total: Number = classes[0].total
    negative_total: Number = classes[0].total
    if len(classes) > 1:
        # Both equal any one class's total, but unlike it they stay in step in a resample.
        positive_total = sum(p.positive_weight for p in classes)
        negative_total = sum(p.negative_weight for p in classes) / (len(classes) - 1)
        negative_total = negative_total if is_even else positive_total

    def mean(scores: Callable[[Probabilities], tuple[Floats, Floats]]) -> Number:
        """If positives had the first of the scores, and negatives the second."""
        result = sum(loss(p.positives[..., p.held], scores(p)[0][p.held]) for p in classes)
        result = result / positive_total
        if of_negatives:
            result += sum(loss(p.negatives, 1 - scores(p)[1]) for p in classes) / negative_total
        return result

    def bounds() -> Span:
        if all(p.exact for p in classes):
            return value, value
        return padded(mean(lambda p: (p.high, p.low)), mean(lambda p: (p.low, p.high)))

    value = mean(lambda p: (p.middle, p.middle))
    return Estimate(value, bounds=bounds)


def log_loss(classes: Sequence[Probabilities]) -> Estimate:
    """The mean negative log of the probability that was given to the true class."""

    def surprise(weights: Floats, chances: Floats) -> Number:
        clipped = chances.clip(_CLIP, 1 - _CLIP)
        return -dot(weights, np.log(clipped, out=clipped))

    # With a histogram for every class, each row is some histogram's positive.
    return _mean_loss(classes, surprise, of_negatives=len(classes) == 1)


def brier(classes: Sequence[Probabilities], is_even: bool = True) -> Estimate:
    """The mean squared error of the probabilities, summed over classes (Brier, 1950).

    Unless `is_even`, some rows leave out classes, and so give them a probability of 0.
    """

    def squared_error(weights: Floats, chances: Floats) -> Number:
        return dot(weights, (1 - chances) ** 2)

    return _mean_loss(classes, squared_error, of_negatives=True, is_even=is_even)


def ece(classes: Sequence[Probabilities]) -> Estimate:
    """Expected calibration error (Naeini et al., 2015), averaged over the classes.

    In each tenth of [0, 1], the share of positives is set against the mean score. The gaps are
    averaged by weight.
    """
    classes = [p for p in classes if np.any(p.total)] or [max(classes, key=lambda p: len(p.low))]

    def error(p: Probabilities) -> Number:
        excess = p.positives - (p.positives + p.negatives) * p.middle
        by_tenth = np.add.reduceat(excess, _band_starts(p.low, TENTHS), axis=-1)
        return np.abs(by_tenth).sum(axis=-1) / p.total

    def binning_error(p: Probabilities) -> Number:
        """Each row may be half a bin from the middle, and in a bin on a border, in either tenth."""
        if p.exact:
            return 0.0
        weight = p.positives + p.negatives
        below = np.maximum(np.searchsorted(p.low, TENTHS) - 1, 0)
        on_border = below[(p.low[below] < TENTHS) & (p.high[below] > TENTHS)]
        return (dot(weight, p.high - p.middle) + 2 * weight[on_border].sum()) / p.total

    def bounds() -> Span:
        reach = sum(map(binning_error, classes)) / len(classes)
        return padded(value - reach, value + reach) if reach else (value, value)

    value = sum(map(error, classes)) / len(classes)
    return Estimate(value, bounds=bounds)
