"""What a metric function returns, and the intervals that several of them share."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fourfold_server.tally.table import Floats

Number = Any  # A NumPy scalar, or an array of them over resamples and then classes.
Span = tuple[Number, Number]

Z95 = NormalDist().inv_cdf(0.975)
NO_LABELS = "no rows have labels"


class Undefined(Exception):
    """There is no value, and the message says why."""


class NotApplicable(Undefined):
    """Nobody would expect a value, such as a cost where there are no costs. Reports omit it."""


class Estimate(NamedTuple):
    """All but the value are computed on demand, and never for resamples."""

    value: Number
    undefined: str = NO_LABELS  # Why, wherever the value is NaN.
    interval: Callable[[], Span] | None = None  # Sampling error, at 95%.
    bounds: Callable[[], Span] | None = None  # Binning error, at worst.
    rows: Callable[[], Number] | None = None  # How many it rests on, where that is not obvious.

    def mapped(self, increasing: Callable[[Number], Number]) -> "Estimate":
        def through(span: Callable[[], Span] | None) -> Callable[[], Span] | None:
            if span is None:
                return None
            return lambda: (increasing((ends := span())[0]), increasing(ends[1]))

        return self._replace(
            value=increasing(self.value),
            interval=through(self.interval),
            bounds=through(self.bounds),
        )


def stacked(estimates: list[Estimate]) -> Estimate:
    """One estimate with an axis of classes, from an estimate for each class."""

    def stack(spans: list[Callable[[], Span] | None]) -> Callable[[], Span] | None:
        given = [span for span in spans if span]
        return (lambda: tuple(np.array([span() for span in given]).T)) if given else None

    counters = [estimate.rows for estimate in estimates if estimate.rows]
    return Estimate(
        np.stack([estimate.value for estimate in estimates], axis=-1),
        estimates[0].undefined,
        stack([estimate.interval for estimate in estimates]),
        stack([estimate.bounds for estimate in estimates]),
        (lambda: np.array([rows() for rows in counters])) if counters else None,
    )


def dot(left: Floats, right: Floats) -> Number:
    """Along the last axis. BLAS would wake its threads for this, which costs more than the sum."""
    return np.einsum("...i,...i->...", left, right)


def wilson(share: Number, rows: Number, z: float = Z95) -> Span:
    pull = z * z / rows
    middle, scale = share + pull / 2, 1 + pull
    reach = np.sqrt(pull * (share * (1 - share) + pull / 4))
    return (middle - reach) / scale, (middle + reach) / scale


def matched_wilson(share: Number, variance: Number) -> Span:
    """Wilson's interval, at the number of zeros and ones whose mean would have this variance."""
    return wilson(share, share * (1 - share) / variance)


def weighted_wilson(yes: Floats, no: Floats, z: float = Z95) -> Span:
    """Wilson's interval, at the number of equal rows that would vary as much as these do.

    Each side is its weight and then its squared weight. Keeping the sides apart keeps the
    interval sound when weights depend on the outcome, as they do with down-sampled negatives.
    """
    total = yes[0] + no[0]
    share = yes[0] / total
    typical_weight = yes[1] / yes[0] * (1 - share) + no[1] / no[0] * share
    typical_weight = np.where(typical_weight > 0, typical_weight, (yes[1] + no[1]) / total)
    return wilson(share, total / typical_weight, z)


def proportion(yes: Floats, no: Floats, undefined: str = NO_LABELS) -> Estimate:
    """Each side is its weight, its squared weight and its rows."""
    share = yes[0] / (yes[0] + no[0])
    return Estimate(share, undefined, lambda: weighted_wilson(yes, no), rows=lambda: yes[2] + no[2])


def normal_interval(value: Number, variance: Number) -> Span:
    reach = Z95 * np.sqrt(variance)
    return value - reach, value + reach


def difference_interval(first: Number, first_span: Span, second: Number, second_span: Span) -> Span:
    """Newcombe's interval for `first - second`, from those of two independent samples."""
    return (
        first - second - np.hypot(first - first_span[0], second_span[1] - second),
        first - second + np.hypot(first_span[1] - first, second - second_span[0]),
    )
