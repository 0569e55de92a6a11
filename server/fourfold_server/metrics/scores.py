"""Metrics of how well scores put one class above the rest."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics import estimate
from fourfold_server.metrics.estimate import ROUNDING, Z95, Estimate, Number, Span, dot, wilson
from fourfold_server.store_format import NEGATIVE, POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums

NO_POSITIVES = "no row with a score is labelled positive"
ONE_CLASS = "it needs both positive and negative labels among the rows with scores"

# One-against-the-rest curves share their rows, and a histogram does not say how. A pair of rows
# of two classes enters two of the curves, so an average over classes has at most about twice the
# variance that independent curves would have. For two classes that is exact.
SHARED_ROWS = 2.0

# A maximum is biased upward. Resamples show about half of that on average, and least where the
# sample's peak was luckiest. In simulations, this multiple gives the interval its 95%.
KS_BIAS = 3.0

_GREATEST_VARIANCE = 0.25  # Of anything that lies between 0 and 1.
_RARE = 0.25  # Joining bins pays for itself when a smaller share of them has positives.
_TINY = np.finfo(float).tiny
_WEIGHTS = ("rows", "weight", "weight_squared")
# NumPy adds up products this many at a time at most. So whole runs of so many empty bins do not
# change even the rounding of a result, and it does not depend on what it was computed beside.
_PADDED_TO = 32


class Scores:
    """Histograms by falling score, with the running sums that their metrics share.

    Between outcomes and bins, the sums may have axes of resamples or slices, and then of classes.
    """

    def __init__(self, sums: Sums, exact: Number) -> None:
        self.sums, self.exact = sums, exact
        self.positives = self.sums.weight[POSITIVE, ..., ::-1].copy()
        self.negatives = self.sums.weight[NEGATIVE, ..., ::-1].copy()
        # The weight above each bin, and at the end the total. Without the first entry, the
        # weight that each bin's lower edge flags.
        self.tp, self.fp = running_sum(self.positives), running_sum(self.negatives)
        self.positive_weight, self.negative_weight = self.tp[..., -1], self.fp[..., -1]

    @classmethod
    def of(cls, histogram: Histogram) -> Scores:
        return cls.of_each([histogram], shape=())

    @classmethod
    def of_each(cls, histograms: Sequence[Histogram], shape: tuple[int, ...]) -> Scores:
        """Several histograms, along axes of this shape. Empty bins make them equally long."""
        each = [_in_fewest_bins(histogram.sums) for histogram in histograms]
        width = (max(sums.rows.shape[-1] for sums in each) // _PADDED_TO + 1) * _PADDED_TO
        leading, arrays = each[0].rows.shape[:-1], {}
        for name in {name for sums in each for name in sums.arrays}:
            array = np.zeros((*leading, len(each), width))
            for place, sums in enumerate(each):
                array[..., place, width - sums.rows.shape[-1] :] = sums[name]
            arrays[name] = array.reshape(*leading, *shape, width)
        exact = np.array([histogram.coarseness == 0 for histogram in histograms])
        return cls(Sums(arrays), exact.reshape(shape))

    @cached_property
    def recall(self) -> Floats:
        return self.tp / self.tp[..., -1:]

    @cached_property
    def false_positive_rate(self) -> Floats:
        return self.fp / self.fp[..., -1:]

    @cached_property
    def auc(self) -> Number:
        # Scaling by a power of two keeps whole counts exact, and tiny weights from vanishing.
        tp = np.ldexp(self.tp, -np.frexp(self.tp[..., -1:])[1])
        wins = dot(self.negatives, tp[..., 1:] + tp[..., :-1])
        return wins / (2 * tp[..., -1] * self.negative_weight)

    @cached_property
    def auc_variances(self) -> tuple[Number, Number]:
        """DeLong's two terms: the variance that the positives bring, and the negatives."""
        # For a row in each bin, the share of each class that outscores it. A tie counts half.
        rates, auc = (self.false_positive_rate, self.recall), self.auc[..., None]
        negatives_above, positives_above = ((r[..., 1:] + r[..., :-1]) * 0.5 for r in rates)
        return (
            self._variance_of_mean(POSITIVE, negatives_above - (1 - auc)),
            self._variance_of_mean(NEGATIVE, positives_above - auc),
        )

    @cached_property
    def auc_interval(self) -> Span:
        return auc_interval(self.auc, sum(self.auc_variances), self.effective_rows.min(axis=0))

    @cached_property
    def auc_bounds(self) -> Span:
        """The least and greatest AUC: pairs that share a bin could all have gone either way."""

        def ends() -> Span:
            tied = dot(self.positives, self.negatives) / self.positive_weight / self.negative_weight
            return self.auc - tied / 2, self.auc + tied / 2

        return bounds_unless(self.exact, self.auc, ends)

    @cached_property
    def average_precision(self) -> Number:
        return self.mean_precision(self.tp[..., 1:], self.fp[..., 1:])

    @cached_property
    def average_precision_bounds(self) -> Span:
        def ends() -> Span:
            worst = self.mean_precision(self.tp[..., :-1], self.fp[..., 1:])
            return worst, self.mean_precision(self.tp[..., 1:], self.fp[..., :-1])

        return bounds_unless(self.exact, self.average_precision, ends)

    def mean_precision(self, tp: Floats, fp: Floats) -> Number:
        """The mean over the positives, if these were flagged together with each bin."""
        flagged = tp + fp
        flagged += _TINY  # Where nothing is flagged, there is no positive to count.
        return dot(self.positives, np.divide(tp, flagged, out=flagged)) / self.positive_weight

    @property
    def rows(self) -> Floats:
        """Of negatives and of positives."""
        return self.sums.rows[:2].sum(axis=-1)

    @cached_property
    def effective_rows(self) -> Floats:
        """By outcome, the number of equal rows that would carry as much information."""
        totals = np.array([self.negative_weight, self.positive_weight])
        return totals**2 / self.sums.weight_squared[:2].sum(axis=-1)

    def _variance_of_mean(self, outcome: int, deviations: Floats) -> Number:
        rows = self.effective_rows[outcome]
        total = self.positive_weight if outcome == POSITIVE else self.negative_weight
        squares = dot(self.sums.weight_squared[outcome, ..., ::-1], deviations * deviations)
        return squares / total**2 * rows / np.where(rows > 1 + 1e-9, rows - 1, np.nan)


def _in_fewest_bins(whole: Sums) -> Sums:
    """The labelled rows' weights. Where positives are rare, the bins between two are joined.

    That saves time, and changes no metric.
    """
    sums = Sums({name: a[:UNLABELLED] for name, a in whole.arrays.items() if name in _WEIGHTS})
    starts = sums.rows[POSITIVE] > 0
    if starts.ndim > 1 or np.count_nonzero(starts) >= _RARE * len(starts):
        return sums
    starts[1:] |= starts[:-1].copy()  # A run also starts just after each bin with positives.
    starts[0] = True
    return joined(sums, starts.nonzero()[0])


def bounds_unless(exact: Number, value: Number, ends: Callable[[], Span]) -> Span:
    """A value's bounds: itself where it is exact, and elsewhere these ends."""
    if np.all(exact):
        return value, value
    low, high = np.where(exact, value, np.array(padded(*ends())))
    return low, high


def padded(low: Number, high: Number) -> Span:
    """Bounds that also allow for rounding."""
    return low - ROUNDING, high + ROUNDING


def joined(sums: Sums, starts: Array) -> Sums:
    """A histogram's sums over the runs of bins that start at these positions."""
    return sums.map(lambda array: np.add.reduceat(array, starts, axis=1))


def running_sum(values: Floats) -> Floats:
    """The cumulative sum along the last axis, after a leading zero.

    >>> running_sum(np.array([1.0, 2.0])).tolist()
    [0.0, 1.0, 3.0]
    """
    sums = np.empty((*values.shape[:-1], values.shape[-1] + 1))
    sums[..., 0] = 0
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


def roc_auc(s: Scores) -> Estimate:
    """The chance that a positive outscores a negative, where a tie counts half.

    The interval is `auc_interval`, from the variance of DeLong, DeLong and Clarke-Pearson (1988).

    >>> from fourfold_server.tally.table import Table
    >>> rows = Table(4, score=[0.1, 0.4, 0.35, 0.8], outcome=[0, 0, 1, 1])
    >>> float(roc_auc(Scores.of(Histogram.of(rows, max_bins=8))).value)
    0.75
    """
    return Estimate(
        s.auc, ONE_CLASS, lambda: s.auc_interval, lambda: s.auc_bounds, lambda: s.rows.min(axis=0)
    )


def auc_interval(auc: Number, variance: Number, rarer_rows: Number) -> Span:
    """A score interval with this variance at the estimate, and more of it towards a half.

    A good model's AUC is lowered by a few badly scored rows, which a small sample often lacks, and
    then its variance is too small as well. So on that side the variance grows as Hanley and McNeil
    (1982) have it for good models. In large samples this becomes the normal interval.

    >>> np.round(auc_interval(0.98, variance=1e-4, rarer_rows=30), 3).tolist()
    [0.917, 1.0]
    """
    growth, lean = Z95**2 / 2 / rarer_rows, abs(2 * auc - 1)
    outward = Z95 * np.sqrt(variance)
    root = np.sqrt((growth * lean) ** 2 + 4 * (1 + growth) * outward**2)
    inward = np.maximum((growth * lean + root) / (2 + 2 * growth), outward)
    low = auc - np.where(auc > 0.5, inward, outward)
    high = auc + np.where(auc > 0.5, outward, inward)
    if (is_perfect := (outward < ROUNDING) & (lean > 0.5)).any():  # It shows no variance at all.
        low, high = np.where(is_perfect, wilson(np.round(auc), rarer_rows), (low, high))
    return low, high


def gini(s: Scores) -> Estimate:
    return roc_auc(s).mapped(lambda auc: 2 * auc - 1)


def average_precision(s: Scores) -> Estimate:
    """The mean, over the positives, of the precision at each one's score, not interpolated."""

    value = s.average_precision

    def interval() -> Span:
        """By the delta method. A row moves the precision of every positive from its bin down."""
        tp, fp = s.tp[..., 1:], s.fp[..., 1:]
        flagged = tp + fp + _TINY
        precision, share = tp / flagged, s.positives / flagged
        down = np.cumsum((share * precision)[..., ::-1], axis=-1)
        up = np.cumsum((share * (1 - precision))[..., ::-1], axis=-1)
        up += precision[..., ::-1] - value[..., None]
        squares = s.sums.weight_squared
        variance = dot(squares[NEGATIVE], down**2) + dot(squares[POSITIVE], up**2)
        low, high = estimate.matched_wilson(value, variance / s.positive_weight**2)
        # No variance shows what a negative at the very top would do, least of all a heavy one.
        negatives, positives = s.effective_rows
        drop = value - s.mean_precision(tp, fp + (s.negative_weight / negatives)[..., None])
        # Each positive also counts towards its own precision, which flatters a few of them.
        low = low - dot(share, 1 - precision) / positives
        # And a handful of positives that all lead the ranking does not prove much.
        if_all, if_none = wilson(1.0, positives)[0], wilson(0.0, positives)[1]
        return np.fmin(value - np.hypot(value - low, drop), if_all), np.fmax(high, if_none)

    return Estimate(
        value, NO_POSITIVES, interval, lambda: s.average_precision_bounds, lambda: s.rows[POSITIVE]
    )


def ks(s: Scores) -> Estimate:
    """The Kolmogorov-Smirnov statistic: the greatest gap between the two classes' scores."""
    recall, false = s.recall, s.false_positive_rate
    value = np.abs(recall - false).max(axis=-1)

    def ends() -> Span:
        gaps = np.maximum(recall[..., 1:] - false[..., :-1], false[..., 1:] - recall[..., :-1])
        return value, gaps.max(axis=-1)

    return Estimate(
        value, ONE_CLASS, None, lambda: bounds_unless(s.exact, value, ends), lambda: s.rows.min(0)
    )


def mean(parts: Estimate, weights: Floats, undefined: str) -> Estimate:
    """The weighted mean, along the last axis, of those parts that are defined."""
    shares = _shares(parts.value, weights)

    def bounds() -> Span:
        assert parts.bounds
        return tuple(dot(np.nan_to_num(parts.bounds()), shares))

    return Estimate(dot(np.nan_to_num(parts.value), shares), undefined, bounds=bounds)


class Strata(NamedTuple):
    """AUCs that are parts of a mean, and can be kept without keeping the sums behind them."""

    auc: Number
    low: Number  # Its bounds.
    high: Number
    variance_of_positives: Number
    variance_of_negatives: Number
    rarer_rows: Number
    weight: Number

    @classmethod
    def of(cls, s: Scores) -> Strata:
        rarer_rows, weight = s.effective_rows.min(axis=0), s.positive_weight + s.negative_weight
        return cls(s.auc, *s.auc_bounds, *s.auc_variances, rarer_rows, weight)


def mean_class_auc(classes: Scores, weights: Floats) -> Estimate:
    """The weighted mean of each class's AUC against the rest."""

    def interval() -> Span:
        # A row that is scored badly for its own class tends to be so for the others too. With two
        # classes it always is; with more, simulations put the correlation near the Gini.
        others = np.maximum(np.count_nonzero(classes.positive_weight, axis=-1) - 1, 1)
        correlation = 1 / others + (1 - 1 / others) * abs(2 * average.value - 1)
        return _mean_interval(average, Strata.of(classes), weights, correlation)

    average = mean(roc_auc(classes), weights, ONE_CLASS)
    return average._replace(interval=interval)


def stratified_auc(strata: Strata) -> Estimate:
    """The mean of the segments' AUCs, weighted by their labelled rows."""
    aucs = Estimate(strata.auc, bounds=lambda: (strata.low, strata.high))
    average = mean(aucs, strata.weight, "no segment has both positive and negative labels")
    return average._replace(interval=lambda: _mean_interval(average, strata, strata.weight, 0))


def _mean_interval(average: Estimate, parts: Strata, weights: Floats, correlation: Number) -> Span:
    """`correlation` is that of the error which the positives bring with that of the negatives."""
    squares = _shares(parts.auc, weights) ** 2
    # A part with a single positive has no variance of its own, so it is given the most.
    variances = [parts.variance_of_positives, parts.variance_of_negatives]
    positives, negatives = dot(squares, np.nan_to_num(variances, nan=_GREATEST_VARIANCE))
    variance = positives + negatives + 2 * correlation * np.sqrt(positives * negatives)
    rarer_rows = 1 / np.nansum(squares / parts.rarer_rows, axis=-1)
    return auc_interval(average.value, variance, rarer_rows)


def _shares(values: Floats, weights: Floats) -> Floats:
    kept = weights * ~np.isnan(values)
    return kept / kept.sum(axis=-1, keepdims=True)
