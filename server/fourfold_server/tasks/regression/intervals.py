"""Intervals from a histogram of errors. Errors have long tails, which a normal interval misses."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from fourfold_server.metrics.calibration import middles
from fourfold_server.metrics.estimate import ROUNDING, Z95, Estimate, Number, Span, dot, wilson
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.bins import COARSEST
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tasks.regression.counts import SCALE

# A sample that lacks its rare large rows shows too little skew as well as too low a mean. In
# simulations with lognormal and Student's errors, this multiple of what it shows gives 95%.
_UNSEEN_TAIL = 3.0
# A value is wild if it is so many times a quantile of the values' sizes. The first quantile sets
# aside even many wild rows; the others keep a long tail that has only a few beyond it.
_WILD, _QUANTILES = 5, np.array([0.75, 0.95, 0.99, 0.999])


class Spread(NamedTuple):
    """A number that each labelled row has, as parallel arrays over a histogram's occupied cells."""

    values: Floats
    weight: Floats
    weight_squared: Floats
    rounding: float  # More than binning has moved a value or its square, as a share of it.

    @classmethod
    def of(cls, histogram: Histogram, under: float = 1, over: float = 1) -> Self:
        """The histogram's own numbers, times a factor for each side."""
        weight, squared = (
            a[:UNLABELLED] for a in (histogram.sums.weight, histogram.sums.weight_squared)
        )
        values, used = np.outer([under, over], middles(histogram) / SCALE), weight > 0
        rounding = 2 * 2.0 ** (histogram.coarseness - COARSEST)
        return cls(values[used], weight[used], squared[used], rounding)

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

    def fences(self) -> Floats:
        """Sizes that only wild values exceed, in ascending order. Often there are none."""
        sizes = np.abs(self.values)
        order = np.argsort(sizes, kind="stable")
        sizes, running = sizes[order], np.cumsum(self.weight[order])
        usual = sizes[np.searchsorted(running, running[-1] * _QUANTILES * (1 - ROUNDING))]
        counts = {*np.searchsorted(sizes, _WILD * usual, "right").tolist()} - {len(sizes)}
        return sizes.take([inside - 1 for inside in sorted(counts)])

    def winsorised(self) -> Spread:
        """With the wild values on both sides moved in to the nearest fence."""
        fence = self.fences().min(initial=np.inf)
        return self._replace(values=self.values.clip(-fence, fence))


class End(NamedTuple):
    """One end of an interval, and the point from which it was measured."""

    limit: Number
    anchor: Number

    def negated(self) -> End:
        return End(-self.limit, -self.anchor)


def _floored(end: End, spread: Spread) -> End:
    """The lower end of a mean, or that of its winsorised values if it is higher.

    One huge value adds more to the variance than to the mean, and would drag this end below every
    row. Capping values can only lower their mean, so a bound on the capped mean holds for both.
    """
    value = end.anchor
    for fence in spread.fences():
        if spread.values.max() > fence:
            capped = spread._replace(values=np.minimum(spread.values, fence))
            size = capped.mean(np.abs(capped.values))
            mean = min(capped.mean(capped.values) - spread.rounding * size, value)
            # Rows that are all alike have no variance, yet some unseen ones may differ.
            limit = mean - np.fmax(capped.reach()[0], size * wilson(0, spread.rows)[1])
            end = End(limit, mean) if limit > end.limit else end
    return end


def with_ends(value: Number, ends: Callable[[], tuple[End, End]]) -> Estimate:
    """An estimate whose interval has these ends, which are worked out at most once."""
    once = cache(ends)
    return Estimate(
        value,
        interval=lambda: (once()[0].limit, once()[1].limit),
        anchors=lambda: (once()[0].anchor, once()[1].anchor),
    )


def mean_of(value: Number, spread_of: Callable[[], Spread]) -> Estimate:
    """The exact mean of a spread's values, with its interval."""

    def ends() -> tuple[End, End]:
        down, up = (spread := spread_of()).reach()
        low, high = End(value - down, value), End(value + up, value)
        if spread.values.min() < 0:
            high = _floored(high.negated(), spread._replace(values=-spread.values)).negated()
        return _floored(low, spread), high

    return with_ends(value, ends)


def quantile(histogram: Histogram, share: float) -> Estimate:
    """The least error that this share of the rows does not exceed.

    If exactly that share lies at or below one error, it is halfway to the next, as a median is.
    In bins, it is the lower bound: an error that many rows share, such as a whole number, must not
    be reported as more than it is. Gates go by both bounds.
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
        above = squared.sum() - below
        variance = ((1 - share) ** 2 * below + share**2 * above) / running[-1] ** 2
        least, most = wilson(share, min(rows, share * (1 - share) / variance))
        return lows[bins_at(least - 0.5 / rows)[0]], highs[bins_at(most + 0.5 / rows)[1]]

    low, high = lows[bins_at(share)].mean(), highs[bins_at(share)].mean()
    return Estimate(low, interval=interval, bounds=lambda: (low, high))
