"""The scores of one class against the rest, in at most `max_bins` bins.

Up to `max_bins` distinct scores nothing is lost. Beyond that, the finest bins that fit are used,
and every lower edge is still a threshold whose counts are exact. The result depends only on
which rows were counted, not on their order or batching. A bin takes 32 bytes, or up to 128 with
weights and amounts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally import bins
from fourfold_server.tally.table import DIRECT_RANGE, Array, Floats, Sums, Table, factorize

_CACHE_ROWS = 1 << 15  # So few that the steps' arrays stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class Histogram:
    """The sums of negative, positive and unlabelled rows in each occupied bin of scores."""

    edges: Floats  # The least score of each occupied bin, ascending.
    sums: Sums  # Indexed [outcome, bin]. On its way to the store, it may have more outcomes.
    coarseness: int = 0  # At 0, each edge is the score of every row in its bin.
    sign: ClassVar[int] = 1  # A score or a threshold here, times this, is as its sender has it.

    @classmethod
    def empty(cls) -> "Histogram":
        return cls(np.empty(0), Sums({"rows": np.empty((3, 0))}))

    @classmethod
    def of(cls, entries: Table, max_bins: int, coarseness: int = 0) -> "Histogram":
        """Count a table with the keys `score`, `outcome` and, if already binned, `coarseness`.

        >>> rows = Table(3, score=[0.3, 0.3, 0.8], outcome=[0, 1, 1])
        >>> histogram = Histogram.of(rows, max_bins=8)
        >>> histogram.edges.tolist(), histogram.sums.rows.tolist()
        ([0.3, 0.8], [[1.0, 0.0], [1.0, 1.0], [0.0, 0.0]])
        """
        if not entries:
            return cls.empty()
        scores = entries.full("score")
        coarseness = max(coarseness, int(entries["coarseness"].max()))
        # Counting in bins that are nearly right saves sorting the scores. Only when too many are
        # occupied is it certain that finer bins would not have fitted.
        guess, step = bins.too_fine_guess(scores, max_bins), 1
        while guess > coarseness:
            if len((counted := cls._counted(entries, scores, guess)).edges) > max_bins:
                return counted.fitted(max_bins)
            guess, step = guess - step, step * 4
        return cls._counted(entries, scores, coarseness).fitted(max_bins)

    @classmethod
    def _counted(cls, entries: Table, scores: Floats, coarseness: int) -> "Histogram":
        lines = max(int(entries["outcome"].max()), UNLABELLED) + 1
        numbers, sums = _binned(entries, scores, lines, coarseness)
        nonzero = np.logical_or.reduce([array != 0 for array in sums.values()])
        kept = np.flatnonzero(np.logical_or.reduce([nonzero[i::lines] for i in range(lines)]))
        kept = kept[np.argsort(numbers[kept], kind="stable")]
        slots = lines * kept + np.arange(lines)[:, None]
        by_outcome = Sums({name: array.take(slots) for name, array in sums.items()})
        return cls(bins.lower_edges(numbers[kept], coarseness), by_outcome, coarseness)

    def entries(self) -> Table:
        """The table that `of` turns back into this histogram."""
        arrays, lines = self.sums.arrays, len(self.sums.rows)
        occupied = np.flatnonzero(np.logical_or.reduce([a != 0 for a in arrays.values()]))
        return Table(
            len(occupied),
            score=np.tile(self.edges, lines).take(occupied),
            outcome=np.arange(lines, dtype=np.int8).repeat(len(self.edges)).take(occupied),
            coarseness=np.int8(self.coarseness),
            **{name: array.take(occupied) for name, array in arrays.items()},
        )

    def plus(self, other: "Histogram", max_bins: int) -> "Histogram":
        """The histogram of both sets of rows, in the finest bins that fit."""
        if not len(self.edges) or not len(other.edges):
            return (self if len(self.edges) else other).fitted(max_bins)
        coarseness = max(self.coarseness, other.coarseness)
        ours, theirs = self._coarsened(coarseness), other._coarsened(coarseness)
        place = np.searchsorted(ours.edges, theirs.edges)
        new = ours.edges.take(place, mode="clip") != theirs.edges
        their_bins = place + np.cumsum(new) - new
        our_bins = np.insert(np.arange(len(ours.edges)), place[new], 0)
        edges = ours.edges.take(our_bins)
        edges[their_bins] = theirs.edges
        sums = {}
        for name in {**ours.sums.arrays, **theirs.sums.arrays}:
            sums[name] = ours.sums[name].take(our_bins, axis=1)
            sums[name][:, their_bins] = sums[name][:, their_bins] * ~new + theirs.sums[name]
        return Histogram(edges, Sums(sums), coarseness).fitted(max_bins)

    def settled(self) -> "Histogram":
        """Without what is left behind when rows are taken back: residues, and empty bins."""
        sums = self.sums.settled()
        if (occupied := sums.rows.any(axis=0)).all():
            return Histogram(self.edges, sums, self.coarseness)
        return Histogram(self.edges[occupied], sums.map(lambda a: a[:, occupied]), self.coarseness)

    def fitted(self, max_bins: int) -> "Histogram":
        """The same rows in at most `max_bins` bins."""
        return self._coarsened(bins.fitting_coarseness(self.edges, self.coarseness, max_bins))

    def _coarsened(self, coarseness: int) -> "Histogram":
        if coarseness == self.coarseness:
            return self
        numbers = bins.bin_numbers(self.edges, coarseness)
        is_first = np.r_[True, numbers[1:] != numbers[:-1]]
        merged = np.cumsum(is_first) - 1
        sums = self.sums.map(lambda a: np.array([np.bincount(merged, row) for row in a], float))
        return Histogram(bins.lower_edges(numbers[is_first], coarseness), sums, coarseness)

    @cached_property
    def upper_limits(self) -> Floats:
        """For each bin, a value that none of its scores exceeds."""
        return bins.upper_limits(self.edges, self.coarseness)

    @property
    def holds_probabilities(self) -> bool:
        return not len(self.edges) or bool(self.edges[0] >= 0 and self.edges[-1] <= 1)

    @property
    def as_sent(self) -> "Histogram":
        return self

    def snapped(self, cuts: Floats, coarseness: int) -> Floats:
        """Thresholds near these that split no bin of this coarseness, or of a finer one."""
        return bins.lower_edges(bins.bin_numbers(cuts, coarseness), coarseness)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mirrored(Histogram):
    """A histogram with its scores negated, for models whose lower scores mean positive."""

    sign: ClassVar[int] = -1
    sent_edges: Floats

    @classmethod
    def of_sent(cls, sent: Histogram) -> "Mirrored":
        """The same rows, with each score negated.

        >>> rows = Table(2, score=[400.0, 700.0], outcome=[1, 0])
        >>> Mirrored.of_sent(Histogram.of(rows, max_bins=8)).edges.tolist()
        [-700.0, -400.0]
        """
        highest = np.maximum(np.nextafter(sent.upper_limits, -np.inf), sent.edges)
        sums = sent.sums.map(lambda array: array[:, ::-1])
        return cls(0 - highest[::-1], sums, sent.coarseness, sent_edges=sent.edges)

    @property
    def as_sent(self) -> Histogram:
        return Histogram(self.sent_edges, self.sums.map(lambda a: a[:, ::-1]), self.coarseness)

    def plus(self, other: Histogram, max_bins: int) -> Histogram:
        return Mirrored.of_sent(self.as_sent.plus(other.as_sent, max_bins))

    @cached_property
    def upper_limits(self) -> Floats:
        return np.nextafter(-self.sent_edges[::-1], np.inf) if self.coarseness else self.edges

    @property
    def holds_probabilities(self) -> bool:
        return False

    def snapped(self, cuts: Floats, coarseness: int) -> Floats:
        return -np.nextafter(super().snapped(np.nextafter(-cuts, np.inf), coarseness), -np.inf)


def _binned(
    entries: Table, scores: Floats, lines: int, coarseness: int
) -> tuple[Array, Mapping[str, Floats]]:
    """Bin numbers, and each measure's sums, at `lines` times a bin's place plus the outcome."""
    (ends, are_small), outcomes = bins.extent(scores), entries["outcome"]
    low, high = bins.bin_numbers(ends, coarseness).tolist()
    if high - low >= min(DIRECT_RANGE, 4 * len(scores)):
        numbers, places = factorize(bins.bin_numbers(scores, coarseness))
        return numbers, entries.sums(lines * places + outcomes, lines * len(numbers)).arrays
    sums = {name: np.zeros(lines * (high - low + 1)) for name in entries.measures}
    # Each part is added up while its slots are still in the cache.
    for start in range(0, len(scores), _CACHE_ROWS):
        part = slice(start, start + _CACHE_ROWS)
        if are_small:
            slots = scores[part].view(np.int64) >> coarseness
            slots -= low
        else:
            slots = bins.bin_numbers(scores[part], coarseness) - low
        if outcomes.ndim:
            slots *= lines
            slots += outcomes[part]
        for name, summed in sums.items():
            column = entries[name]
            values = column[part].astype(float, copy=False) if column.ndim else 1.0
            np.add.at(summed if outcomes.ndim else summed[int(outcomes) :: lines], slots, values)
    for name, summed in sums.items():
        if not entries[name].ndim:
            summed *= float(entries[name])
    return np.arange(low, high + 1), sums
