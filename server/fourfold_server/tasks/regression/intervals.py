"""Intervals from a histogram of errors. Errors have long tails, which a normal interval misses."""

from typing import NamedTuple, Self

import numpy as np

from fourfold_server.metrics.calibration import middles
from fourfold_server.metrics.estimate import ROUNDING, Z95, Estimate, Number, Span, dot, wilson
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Array, Floats
from fourfold_server.tasks.regression.counts import SCALE

# A sample that lacks its rare large rows shows too little skew as well as too low a mean. In
# simulations with lognormal and Student's errors, this multiple of what it shows gives 95%.
_UNSEEN_TAIL = 3.0


class Spread(NamedTuple):
    """A number that each labelled row has, as parallel arrays over a histogram's occupied cells."""

    values: Floats
    weight: Floats
    weight_squared: Floats

    @classmethod
    def of(cls, histogram: Histogram, under: float = 1, over: float = 1) -> Self:
        """The histogram's own numbers, times a factor for each side."""
        weight, squared = (
            a[:UNLABELLED] for a in (histogram.sums.weight, histogram.sums.weight_squared)
        )
        values, used = np.outer([under, over], middles(histogram) / SCALE), weight > 0
        return cls(values[used], weight[used], squared[used])

    @property
    def rows(self) -> Number:
        """The number of equal rows that would carry as much information."""
        return self.weight.sum() ** 2 / self.weight_squared.sum()

    def mean(self, values: Floats) -> Number:
        return dot(self.weight, values) / self.weight.sum()

    def reach(self) -> Span:
        """How far below and above the mean its 95% interval ends.

        As in Wilson's interval, the variance is taken to move with the mean, by the typical step
        that one row makes in that direction.
        """
        total, rows, excess = self.weight.sum(), self.rows, self.values - self.mean(self.values)
        variances = self.weight_squared * (excess / total) ** 2
        variance = variances.sum() * rows / (rows - 1)
        if not (rows > 2 and variance > 0):
            return np.nan, np.nan
        steps = self.weight_squared / self.weight * excess / total
        by_side = [
            dot(variances, np.maximum(side * steps, 0)) / variances.sum() for side in (-1, 1)
        ]
        z = Z95 + (Z95**3 + Z95) / (4 * (rows - 2))  # About Student's t.
        shift = _UNSEEN_TAIL * z**2 / 2 * np.array(by_side)
        down, up = shift + np.sqrt(z**2 * variance + shift**2)
        return down, up


def around(value: Number, spread: Spread) -> Span:
    """The interval of a mean of the spread's values."""
    down, up = spread.reach()
    return value - down, value + up


def quantile(histogram: Histogram, share: float) -> Estimate:
    """The least error that this share of the rows does not exceed.

    If exactly that share lies at or below one error, it is halfway to the next, as a median is.
    The interval runs between the quantiles at the ends of Wilson's interval (Woodruff, 1952).
    """
    weight, squared = (
        a.sum(axis=0) for a in (histogram.sums.weight, histogram.sums.weight_squared)
    )
    if not (used := weight > 0).any():
        return Estimate(np.float64("nan"))
    running = np.cumsum(weight[used])
    lows, highs = histogram.edges[used] / SCALE, histogram.upper_limits[used] / SCALE

    def bins_at(part: float) -> Array:
        wanted = running[-1] * part * np.array([1 - ROUNDING, 1 + ROUNDING])
        return np.searchsorted(running, wanted).clip(max=len(running) - 1)  # type: ignore[no-any-return]

    def interval() -> Span:
        rows = running[-1] ** 2 / squared.sum()
        if max(share, 1 - share) ** rows > 0.05:  # The quantile may well lie beyond every row.
            return np.nan, np.nan
        # Weights may depend on the error, so the variance of the share is taken on each side.
        below = np.cumsum(squared[used])[bins_at(share)[0]]
        variance = ((1 - share) ** 2 * below + share**2 * (squared.sum() - below)) / running[
            -1
        ] ** 2
        least, most = wilson(share, min(rows, share * (1 - share) / variance))
        return lows[bins_at(least - 0.5 / rows)[0]], highs[bins_at(most + 0.5 / rows)[1]]

    low, high = lows[bins_at(share)].mean(), highs[bins_at(share)].mean()
    return Estimate(low / 2 + high / 2, interval=interval, bounds=lambda: (low, high))
