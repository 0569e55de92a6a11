"""Metrics of how well scores put one class above the rest."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics import estimate
from fourfold_server.metrics.estimate import ROUNDING, Z95, Estimate, Number, Span, dot, wilson
from fourfold_server.store_format import NEGATIVE, POSITIVE
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Array, Floats, Sums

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


class Scores:
    """A histogram by falling score, with the running sums that its metrics share."""

    def __init__(self, sums: Sums, exact: bool) -> None:
        self.sums, self.exact = sums, exact
        self.positives = self.sums.weight[POSITIVE, ..., ::-1].copy()
        self.negatives = self.sums.weight[NEGATIVE, ..., ::-1].copy()
        # The weight above each bin, and at the end the total. Without the first entry, the
        # weight that each bin's lower edge flags.
        self.tp, self.fp = running_sum(self.positives), running_sum(self.negatives)
        self.positive_weight, self.negative_weight = self.tp[..., -1], self.fp[..., -1]

    @classmethod
    def of(cls, histogram: Histogram) -> "Scores":
        """A histogram's scores. Where positives are rare, the bins between two are joined.

        That saves time, and changes no metric.
        """
        sums = histogram.sums
        starts = sums.rows[POSITIVE] > 0
        if starts.ndim == 1 and np.count_nonzero(starts) < _RARE * len(starts):
            starts[1:] |= starts[:-1]  # A run also starts just after each bin with positives.
            starts[0] = True
            sums = joined(sums, np.flatnonzero(starts))
        return cls(sums, histogram.coarseness == 0)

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
        rates = self.false_positive_rate, self.recall
        negatives_above, positives_above = ((rate[1:] + rate[:-1]) * 0.5 for rate in rates)
        return (
            self._variance_of_mean(POSITIVE, negatives_above - (1 - self.auc)),
            self._variance_of_mean(NEGATIVE, positives_above - self.auc),
        )

    @property
    def rows(self) -> Floats:
        """Of negatives and of positives."""
        return self.sums.rows[:2].sum(axis=1)  # type: ignore[no-any-return]

    @cached_property
    def effective_rows(self) -> Floats:
        """By outcome, the number of equal rows that would carry as much information."""
        totals = np.array([self.negative_weight, self.positive_weight])
        return totals**2 / self.sums.weight_squared[:2].sum(axis=1)  # type: ignore[no-any-return]

    def _variance_of_mean(self, outcome: int, deviations: Floats) -> Number:
        rows = self.effective_rows[outcome]
        total = self.positive_weight if outcome == POSITIVE else self.negative_weight
        squares = dot(self.sums.weight_squared[outcome, ::-1], deviations * deviations)
        return squares / total**2 * rows / (rows - 1) if rows > 1 + 1e-9 else np.nan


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

    def interval() -> Span:
        return auc_interval(s.auc, sum(s.auc_variances), s.effective_rows.min())

    return Estimate(s.auc, ONE_CLASS, interval, lambda: _auc_bounds(s), lambda: s.rows.min())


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
    if outward < ROUNDING and lean > 0.5:  # A perfect split shows no variance at all.
        return wilson(np.round(auc), rarer_rows)
    return (auc - inward, auc + outward) if auc > 0.5 else (auc - outward, auc + inward)


def _auc_bounds(s: Scores) -> Span:
    """The least and greatest AUC: pairs that share a bin could all have gone either way."""
    if s.exact:
        return s.auc, s.auc
    tied = dot(s.positives, s.negatives) / s.positive_weight / s.negative_weight
    return padded(s.auc - tied / 2, s.auc + tied / 2)


def gini(s: Scores) -> Estimate:
    return roc_auc(s).mapped(lambda auc: 2 * auc - 1)


def average_precision(s: Scores) -> Estimate:
    """The mean, over the positives, of the precision at each one's score, not interpolated."""

    def mean_precision(tp: Floats, fp: Floats) -> Number:
        flagged = tp + fp
        flagged += _TINY  # Where nothing is flagged, there is no positive to count.
        return dot(s.positives, np.divide(tp, flagged, out=flagged)) / s.positive_weight

    def bounds() -> Span:
        if s.exact:
            return value, value
        return padded(mean_precision(s.tp[:-1], s.fp[1:]), mean_precision(s.tp[1:], s.fp[:-1]))

    def interval() -> Span:
        """By the delta method. A row moves the precision of every positive from its bin down."""
        flagged = s.tp[1:] + s.fp[1:] + _TINY
        precision, share = s.tp[1:] / flagged, s.positives / flagged
        down, up = np.cumsum([(share * precision)[::-1], (share * (1 - precision))[::-1]], axis=1)
        up += precision[::-1] - value
        squares = s.sums.weight_squared
        variance = dot(squares[NEGATIVE], down**2) + dot(squares[POSITIVE], up**2)
        low, high = estimate.matched_wilson(value, variance / s.positive_weight**2)
        # No variance shows what a negative at the very top would do, least of all a heavy one.
        extra = s.negative_weight / s.effective_rows[NEGATIVE]
        drop = value - mean_precision(s.tp[1:], s.fp[1:] + extra)
        # Each positive also counts towards its own precision, which flatters a few of them.
        low -= dot(share, 1 - precision) / s.effective_rows[POSITIVE]
        # And a handful of positives that all lead the ranking does not prove much.
        (if_all, _), (_, if_none) = wilson(np.array([1.0, 0.0]), s.effective_rows[POSITIVE])
        return np.fmin(value - np.hypot(value - low, drop), if_all), np.fmax(high, if_none)

    value = mean_precision(s.tp[..., 1:], s.fp[..., 1:])
    return Estimate(value, NO_POSITIVES, interval, bounds, lambda: s.rows[POSITIVE])


def ks(s: Scores) -> Estimate:
    """The Kolmogorov-Smirnov statistic: the greatest gap between the two classes' scores."""

    def bounds() -> Span:
        if s.exact:
            return value, value
        gaps = s.recall[1:] - s.false_positive_rate[:-1], s.false_positive_rate[1:] - s.recall[:-1]
        return padded(value, np.max(gaps))

    value = np.abs(s.recall - s.false_positive_rate).max(axis=-1)
    return Estimate(value, ONE_CLASS, bounds=bounds, rows=lambda: s.rows.min())


def mean(parts: Sequence[Estimate], weights: Sequence[Number], undefined: str) -> Estimate:
    """The weighted mean of those parts that are defined."""
    values = np.stack([part.value for part in parts], axis=-1)
    shares = _shares(values, weights)

    def bounds() -> Span:
        ends = np.array([part.bounds() for part in parts if part.bounds])
        return tuple(dot(np.nan_to_num(ends.T), shares))

    return Estimate(dot(np.nan_to_num(values), shares), undefined, bounds=bounds)


class Stratum(NamedTuple):
    """An AUC that is part of a mean, and can be kept without keeping the sums behind it."""

    auc: Estimate
    variances: tuple[Number, Number]
    rarer_rows: Number
    weight: Number

    @classmethod
    def of(cls, s: Scores) -> "Stratum":
        bounds = _auc_bounds(s)
        auc, weight = Estimate(s.auc, bounds=lambda: bounds), s.positive_weight + s.negative_weight
        return cls(auc, s.auc_variances, s.effective_rows.min(), weight)


def mean_class_auc(classes: Sequence[Scores], weights: Sequence[Number]) -> Estimate:
    """The weighted mean of each class's AUC against the rest."""

    def interval() -> Span:
        # A row that is scored badly for its own class tends to be so for the others too. With two
        # classes it always is; with more, simulations put the correlation near the Gini.
        others = max(sum(bool(one.positive_weight) for one in classes) - 1, 1)
        correlation = 1 / others + (1 - 1 / others) * abs(2 * average.value - 1)
        return _mean_interval(average, [Stratum.of(one) for one in classes], weights, correlation)

    average = mean([roc_auc(one) for one in classes], weights, ONE_CLASS)
    return average._replace(interval=interval)


def stratified_auc(strata: Sequence[Stratum]) -> Estimate:
    """The mean of the segments' AUCs, weighted by their labelled rows."""
    aucs, _, _, weights = zip(*strata, strict=True)
    average = mean(aucs, weights, "no segment has both positive and negative labels")
    return average._replace(interval=lambda: _mean_interval(average, strata, weights, 0))


def _mean_interval(
    average: Estimate, parts: Sequence[Stratum], weights: Sequence[Number], correlation: float
) -> Span:
    """`correlation` is that of the error which the positives bring with that of the negatives."""
    squares = _shares(np.array([part.auc.value for part in parts]), weights) ** 2
    # A part with a single positive has no variance of its own, so it is given the most.
    variances = np.nan_to_num([part.variances for part in parts], nan=_GREATEST_VARIANCE)
    positives, negatives = squares @ variances
    variance = positives + negatives + 2 * correlation * np.sqrt(positives * negatives)
    rarer_rows = 1 / np.nansum(squares / [part.rarer_rows for part in parts])
    return auc_interval(average.value, variance, rarer_rows)


def _shares(values: Floats, weights: Sequence[Number]) -> Floats:
    kept = np.stack(weights, axis=-1) * ~np.isnan(values)
    return kept / kept.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]
