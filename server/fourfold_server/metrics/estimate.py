"""What a metric function returns, and the intervals that several of them share."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fourfold_server.tally.arrays import Floats

type Number = Any  # A NumPy scalar, or an array of them over resamples and then classes.
type Span = tuple[Number, Number]

Z95 = NormalDist().inv_cdf(0.975)
ROUNDING = 1e-12  # More than summing in another order can move a value, as a share of it.
NO_LABELS = "no rows have labels"
# With one to three rows on a side, Wilson's interval covers as little as 84%. Its end there is
# moved to the one-sided Poisson bound (Brown, Cai and DasGupta, 2001), which is this share of it.
_FEW_ROWS, _NEARER_ZERO = (1, 2, 3, 4), (0.29, 0.64, 0.79, 1)


class Undefined(Exception):
    """There is no value, and the message says why."""


class NotApplicable(Undefined):
    """Nobody would expect a value, such as a cost where there are no costs. Reports omit it."""


class Estimate(NamedTuple):
    """A metric's value, with the means to compute its interval, bounds and row count.

    Those are computed on demand, and never for resamples.
    """

    value: Number
    undefined: str = NO_LABELS  # Why, wherever the value is NaN.
    interval: Callable[[], Span] | None = None  # Sampling error, at 95%.
    bounds: Callable[[], Span] | None = None  # Binning error, at worst.
    rows: Callable[[], Number] | None = None  # How many it rests on, where that is not obvious.
    # The points from which the interval's two ends were measured, where those are not the value.
    anchors: Callable[[], Span] | None = None

    def mapped(self, increasing: Callable[[Number], Number]) -> Estimate:
        """The estimate of an increasing function of this one, such as Gini of an AUC."""

        def through(span: Callable[[], Span] | None) -> Callable[[], Span] | None:
            if span is None:
                return None
            return lambda: (increasing((ends := span())[0]), increasing(ends[1]))

        return self._replace(
            value=increasing(self.value),
            interval=through(self.interval),
            bounds=through(self.bounds),
            anchors=through(self.anchors),
        )


def stacked(estimates: list[Estimate]) -> Estimate:
    """One estimate with an axis of classes, from an estimate for each class."""

    def stack(spans: list[Callable[[], Span] | None]) -> Callable[[], Span] | None:
        given = [span for span in spans if span]

        def stacked() -> Span:
            low, high = np.array([span() for span in given]).T
            return low, high

        return stacked if given else None

    counters = [estimate.rows for estimate in estimates if estimate.rows]
    return Estimate(
        np.stack([estimate.value for estimate in estimates], axis=-1),
        estimates[0].undefined,
        stack([estimate.interval for estimate in estimates]),
        stack([estimate.bounds for estimate in estimates]),
        (lambda: np.array([rows() for rows in counters])) if counters else None,
    )


def dot(left: Floats, right: Floats) -> Number:
    """The dot product along the last axis. BLAS would spend longer waking its threads."""
    return np.einsum("...i,...i->...", left, right)


def wilson(share: Number, rows: Number, z: float = Z95) -> Span:
    """The score interval for a share of some rows (Wilson, 1927), at 95% by default.

    >>> np.round(wilson(0.8, 10), 3).tolist()
    [0.49, 0.943]
    """
    pull = z * z / rows
    middle, scale = share + pull / 2, 1 + pull
    reach = np.sqrt(pull * (share * (1 - share) + pull / 4))
    return (middle - reach) / scale, (middle + reach) / scale


def _modified(share: Number, rows: Number) -> Span:
    """Wilson's interval, made wider where one side has only a few rows."""
    (low, high), yes, no = wilson(share, rows), share * rows, rows - share * rows
    if (np.fmin(yes, no) < _FEW_ROWS[-1]).any():
        low = low * np.interp(yes, _FEW_ROWS, _NEARER_ZERO)
        high = high + (1 - high) * (1 - np.interp(no, _FEW_ROWS, _NEARER_ZERO))
    return low, high


def matched_wilson(share: Number, variance: Number) -> Span:
    """Wilson's interval, at the number of zeros and ones whose mean would have this variance."""
    return _modified(share, share * (1 - share) / variance)


def weighted_wilson(yes: Floats, no: Floats, z: float = Z95) -> Span:
    """Wilson's interval for the weighted share of `yes` among `yes` and `no`.

    Each side starts with its sum of weights and its sum of squared weights. The interval is that of
    as many equal rows as would vary this much. Keeping the sides apart keeps it sound when weights
    depend on the outcome, as they do with down-sampled negatives.
    """
    (yes_weight, yes_squares), (no_weight, no_squares) = yes[:2], no[:2]
    total = yes_weight + no_weight
    share = yes_weight / total
    row_weight = yes_squares / yes_weight * (1 - share) + no_squares / no_weight * share
    row_weight = np.where(row_weight > 0, row_weight, (yes_squares + no_squares) / total)
    return (
        wilson(share, total / row_weight, z) if z != Z95 else _modified(share, total / row_weight)
    )


def proportion(yes: Floats, no: Floats, undefined: str = NO_LABELS) -> Estimate:
    """The weighted share of `yes` among `yes` and `no`, with Wilson's interval.

    Each side is its sum of weights, its sum of squared weights and its number of rows.

    >>> float(proportion(yes=np.array([6.0, 12.0, 3.0]), no=np.array([2.0, 2.0, 2.0])).value)
    0.75
    """
    (yes_weight, _, yes_rows), (no_weight, _, no_rows) = yes, no
    share = yes_weight / (yes_weight + no_weight)
    return Estimate(
        share, undefined, lambda: weighted_wilson(yes, no), rows=lambda: yes_rows + no_rows
    )


def widening(comparisons: float) -> float:
    """How much wider an interval must be, to mislead no more often in so many (Bonferroni)."""
    return NormalDist().inv_cdf(1 - 0.025 / comparisons) / Z95


def normal_interval(value: Number, variance: Number) -> Span:
    reach = Z95 * np.sqrt(variance)
    return value - reach, value + reach


def difference_interval(first: Number, first_span: Span, second: Number, second_span: Span) -> Span:
    """The interval of `first - second`, from those of two independent samples (Newcombe, 1998).

    >>> np.round(difference_interval(0.8, (0.77, 0.83), 0.5, (0.46, 0.54)), 2).tolist()
    [0.25, 0.35]
    """
    (first_low, first_high), (second_low, second_high) = first_span, second_span
    down = np.hypot(first - first_low, second_high - second)
    up = np.hypot(first_high - first, second - second_low)
    return first - second - down, first - second + up
