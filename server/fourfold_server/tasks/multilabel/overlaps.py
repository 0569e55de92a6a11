"""Metrics of whole rows, from how many true and false positives and misses each row has.

A row's classes are not independent, so every interval here takes the row as its unit.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fourfold_server.metrics.confusion import WEIGHT
from fourfold_server.metrics.estimate import (
    Estimate,
    Span,
    dot,
    matched_wilson,
    proportion,
    wilson,
)
from fourfold_server.metrics.sample import Sample
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.table import Sums

_NO_VARIANCE = 1e-18
# The variance is itself estimated, and runs low with few rows. In simulations, these give 95%.
_MARGIN, _FEW_ROWS = 1.05, 6


class Overlaps(NamedTuple):
    """Parallel arrays, with an entry for each combination of the three counts."""

    tp: Floats
    fp: Floats
    fn: Floats
    sums: Sums

    @classmethod
    def of(cls, sample: Sample) -> Self:
        entries = sample.tally.parts["overlaps"]
        tp, fp, fn = (entries.full(key).astype(float) for key in ("tp", "fp", "fn"))
        return cls(tp, fp, fn, Sums.of(entries))

    @property
    def design_effect(self) -> float:
        """About how many times the variance of independent classes a mean over classes can have.

        A row moves only the classes that it has or was flagged for. With m of them, its squared
        pull on their sum is at most m times the sum of its squared pulls (Cauchy-Schwarz).
        """
        involved = (self.tp + self.fp + self.fn) * self.sums.weight_squared
        return float(np.fmax(dot(involved, self.tp + self.fp + self.fn) / involved.sum(), 1))


class Rate(NamedTuple):
    """Precision, recall or F1, as a ratio of a row's counts."""

    part: Callable[[Overlaps], Floats]
    whole: Callable[[Overlaps], Floats]
    undefined: str


RATES = {
    "precision": Rate(lambda o: o.tp, lambda o: o.tp + o.fp, "no labelled row was flagged"),
    "recall": Rate(lambda o: o.tp, lambda o: o.tp + o.fn, "no labelled row has a class"),
    "f1": Rate(
        lambda o: 2 * o.tp,
        lambda o: 2 * o.tp + o.fp + o.fn,
        "no labelled row has a class or was flagged",
    ),
}


def _ratio(sums: Sums, part: Floats, whole: Floats, undefined: str) -> Estimate:
    """The sum of a number that each row has, as a share of the sum of another."""
    total = dot(sums.weight, whole)
    share = dot(sums.weight, part) / total

    def interval() -> Span:
        # Few mistakes, or none, say little of how they cluster. They may take up whole rows.
        rows = total**2 / dot(sums.weight_squared, whole**2)
        least, most = wilson(np.array([1.0, 0.0]), rows)
        variance = dot(sums.weight_squared, (part - share * whole) ** 2) / total**2
        if variance < _NO_VARIANCE:
            return wilson(share, rows)
        low, high = matched_wilson(share, variance * (_MARGIN + _FEW_ROWS / rows))
        return min(low, least[0]), max(high, most[1])

    return Estimate(share, undefined, interval, rows=lambda: sums.rows[whole > 0].sum())


def micro(rate: Rate, s: Sample) -> Estimate:
    o = Overlaps.of(s)
    return _ratio(o.sums, rate.part(o), rate.whole(o), rate.undefined)


def by_row(rate: Rate, s: Sample) -> Estimate:
    """The mean of each row's own rate, over the rows that have one."""
    o = Overlaps.of(s)
    whole = rate.whole(o)
    return _ratio(o.sums, rate.part(o) / np.maximum(whole, 1), np.sign(whole), rate.undefined)


def exact_match(s: Sample) -> Estimate:
    o = Overlaps.of(s)
    measures, right = (
        np.array([o.sums.weight, o.sums.weight_squared, o.sums.rows]),
        o.fp + o.fn == 0,
    )
    return proportion(measures[:, right].sum(axis=1), measures[:, ~right].sum(axis=1))


def hamming_loss(s: Sample) -> Estimate:
    """The share of wrong decisions. A row has one for each class that it scored or has."""
    o, c = Overlaps.of(s), s.confusion
    decisions = (c.tp + c.fp + c.fn + c.tn)[WEIGHT].sum()
    classes = np.full(len(o.tp), decisions / o.sums.weight.sum())
    return _ratio(o.sums, o.fp + o.fn, classes, "no rows have labels")
