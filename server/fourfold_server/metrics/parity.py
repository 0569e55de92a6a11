"""How unequally a rate falls on segments: the lowest segment's over the highest one's."""

import numpy as np

from fourfold_server.metrics.estimate import Estimate, Number, Span, widening
from fourfold_server.tally.arrays import Array, Floats

_FEWEST_ROWS = 30  # A smaller segment would be the lowest or the highest by chance alone.
_EXTREMES = 50  # At each end. Only so many segments can decide the interval.


def lowest_over_highest(rates: Floats) -> Estimate:
    """From a line for each segment: its rate or NaN, the ends of its interval, and its rows.

    The interval's lower end is the least of any pair of segments. So is its upper end, after
    allowing for the number of pairs (Bonferroni), since among many segments some differ by chance.

    >>> float(lowest_over_highest(np.array([[0.2, 0.1, 0.3, 90], [0.5, 0.4, 0.6, 80]])).value)
    0.4
    """
    rates = rates[~np.isnan(rates[:, 0])]
    is_large = rates[:, 3] >= _FEWEST_ROWS
    value, low, high, rows = (rates[is_large] if is_large.sum() > 1 else rates).T
    undefined = "it needs two segments that have the rate, and one in which it is above zero"
    if len(value) < 2:
        return Estimate(np.float64("nan"), undefined, lambda: (np.nan, np.nan), rows=lambda: 0.0)

    def least_ratios(tops: Array, low: Floats, bottoms: Array, high: Floats) -> Floats:
        first, second = tops[:_EXTREMES, None], bottoms[:_EXTREMES]
        ends = _ratio_at_least(value[first], low[first], value[second], high[second])
        return ends[first != second]  # type: ignore[no-any-return]

    def interval() -> Span:
        wider = widening(len(value) * (len(value) - 1) / 2)
        wide_low = np.maximum(value - wider * (value - low), 0)
        wide_high = value + wider * (high - value)
        # The most that one rate can be of another is one over the least that the other is of it.
        inverse = least_ratios(np.argsort(-wide_low), wide_low, np.argsort(wide_high), wide_high)
        least = least_ratios(np.argsort(low), low, np.argsort(-high), high).min()
        return least, 1 / max(inverse.max(), 1)

    fewest = min(rows[value.argmin()], rows[value.argmax()])
    return Estimate(value.min() / value.max(), undefined, interval, rows=lambda: fewest)


def _ratio_at_least(top: Floats, top_low: Floats, bottom: Floats, bottom_high: Floats) -> Number:
    """The lower end of a ratio, from the intervals of its two parts (Donner and Zou, 2012)."""
    product, room = top * bottom, top_low * (2 * top - top_low)
    root = np.sqrt(product**2 - room * bottom_high * (2 * bottom - bottom_high))
    return np.nan_to_num(room / (product + root))
