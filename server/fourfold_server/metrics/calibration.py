"""Metrics of scores as probabilities. A binned row is taken to lie in the middle of its bin."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from fourfold_server.metrics.estimate import Estimate, Number, Span, Undefined
from fourfold_server.metrics.scores import bounds_unless
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.histogram import Histogram

TENTHS = np.arange(1, 10) / 10

_TENTHS_FROM = np.append(-np.inf, TENTHS)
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


def _sums_between(values: Floats, limits: Array) -> Floats:
    """The sums along the last axis between limits that ascend from its start to its end.

    >>> _sums_between(np.array([1.0, 2.0, 4.0]), np.array([0, 2, 2, 3])).tolist()
    [3.0, 0.0, 4.0]
    """
    is_filled = limits[1:] > limits[:-1]
    sums = np.zeros((*values.shape[:-1], len(is_filled)))
    sums[..., is_filled] = np.add.reduceat(values, limits[:-1][is_filled], axis=-1)
    return sums


class Probabilities:
    """Histograms of probabilities, end to end. They stand in a shape that ends with the classes."""

    def __init__(self, histograms: Sequence[Histogram], shape: tuple[int, ...]) -> None:
        for histogram in histograms:
            require_probabilities(histogram)
        self.histograms, self.shape = histograms, shape
        self.limits = np.array([0, *accumulate(len(h.edges) for h in histograms)])
        self.exact = np.array([h.coarseness == 0 for h in histograms]).reshape(shape).all(axis=-1)
        weight = np.concatenate([h.sums.weight[:UNLABELLED] for h in histograms], axis=-1)
        self.negatives, self.positives = weight
        self.negative_weight, self.positive_weight = self.summed(weight)
        self.total = self.positive_weight + self.negative_weight
        self.low = self.middle = self.high = np.concatenate([h.edges for h in histograms])
        if not self.exact.all():
            self.high = np.concatenate([h.upper_limits for h in histograms])
            self.middle = self.low * 0.5 + self.high * 0.5
        # The bins that have positives, which are often few.
        self.held = (self.positives > 0).nonzero()[0] if weight.ndim == 2 else slice(None)

    def summed(self, values: Floats, of_held: bool = False) -> Floats:
        """For each histogram, the sum of values that are by bin, or by held bin."""
        limits = self.limits
        if of_held and not isinstance(self.held, slice):
            limits = self.held.searchsorted(limits)
        return _sums_between(values, limits).reshape(*values.shape[:-1], *self.shape)


# The loss of a row that gave this chance to what came true.
type _Loss = Callable[[Floats], Floats]


def _mean_loss(p: Probabilities, loss: _Loss, of_negatives: bool, is_even: bool = True) -> Estimate:
    """The mean loss of a labelled row, with bounds from the best and worst ends of each bin."""
    positive_total = negative_total = p.total[..., 0]
    if (classes := p.shape[-1]) > 1:
        # Both equal any one class's total, but unlike it they stay in step in a resample.
        positive_total = p.positive_weight.sum(axis=-1)
        negative_total = p.negative_weight.sum(axis=-1) / (classes - 1)
        negative_total = negative_total if is_even else positive_total

    def mean(for_positives: Floats, for_negatives: Floats) -> Number:
        losses = p.positives[..., p.held] * loss(for_positives[p.held])
        result = p.summed(losses, of_held=True).sum(axis=-1) / positive_total
        if of_negatives:
            result += p.summed(p.negatives * loss(1 - for_negatives)).sum(axis=-1) / negative_total
        return result

    def bounds() -> Span:
        return bounds_unless(p.exact, value, lambda: (mean(p.high, p.low), mean(p.low, p.high)))

    value = mean(p.middle, p.middle)
    return Estimate(value, bounds=bounds)


def log_loss(p: Probabilities) -> Estimate:
    """The mean negative log of the probability that was given to the true class."""

    def surprise(chances: Floats) -> Floats:
        clipped: Floats = chances.clip(_CLIP, 1 - _CLIP)
        np.log(clipped, out=clipped)
        return -clipped

    # With a histogram for every class, each row is some histogram's positive.
    return _mean_loss(p, surprise, of_negatives=p.shape[-1] == 1)


def brier(p: Probabilities, is_even: bool = True) -> Estimate:
    """The mean squared error of the probabilities, summed over classes (Brier, 1950).

    Unless `is_even`, some rows leave out classes, and so give them a probability of 0.
    """
    return _mean_loss(p, lambda chances: (1 - chances) ** 2, of_negatives=True, is_even=is_even)


def ece(p: Probabilities) -> Estimate:
    """Expected calibration error (Naeini et al., 2015), averaged over the classes.

    In each tenth of [0, 1], the share of positives is set against the mean score. The gaps are
    averaged by weight.
    """
    firsts = np.array([h.edges.searchsorted(_TENTHS_FROM) for h in p.histograms])
    firsts += p.limits[:-1, None]
    has_labels = p.total.reshape(-1, *p.shape).any(axis=0)  # In any resample.
    weight = p.positives + p.negatives

    def mean_over_classes(errors: Floats) -> Number:
        return np.where(has_labels, errors / p.total, 0).sum(axis=-1) / has_labels.sum(axis=-1)

    def bounds() -> Span:
        """Each row may be half a bin from the middle, and in a bin on a border, in either tenth."""
        if p.exact.all():
            return value, value
        below = np.maximum(firsts[:, 1:] - 1, firsts[:, :1]).clip(max=len(weight) - 1)
        on_border = weight[below] * ((p.low[below] < TENTHS) & (p.high[below] > TENTHS))
        crossing = on_border.sum(axis=-1).reshape(p.shape)
        reach = mean_over_classes(p.summed(weight * (p.high - p.middle)) + 2 * crossing)
        return bounds_unless(reach == 0, value, lambda: (value - reach, value + reach))

    limits = np.concatenate([firsts.ravel(), p.limits[-1:]])
    by_tenth = _sums_between(p.positives - weight * p.middle, limits)
    value = mean_over_classes(np.abs(by_tenth).reshape(*p.total.shape, -1).sum(axis=-1))
    return Estimate(value, bounds=bounds)
