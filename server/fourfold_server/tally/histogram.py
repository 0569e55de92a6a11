"""The scores of one class against the rest, in at most `max_bins` bins.

Up to `max_bins` distinct scores nothing is lost. Beyond that, the finest bins that fit are used,
and every lower edge is still a threshold whose counts are exact. The result depends only on
which rows were counted, not on their order or batching. A bin takes 32 bytes, or up to 128 with
weights and amounts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fourfold_server.tally import bins
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.binning import BinnedCells, binned
from fourfold_server.tally.numbering import Numbering
from fourfold_server.tally.table import Sums, Table


@dataclass(frozen=True, eq=False)
class Histogram:
    """The sums of negative, positive and unlabelled rows in each occupied bin of scores."""

    edges: Floats  # The least score of each occupied bin, ascending.
    sums: Sums  # Indexed [outcome, bin]. On its way to the store, it may have more outcomes.
    coarseness: int = 0  # At 0, each edge is the score of every row in its bin.
    sign: ClassVar[int] = 1  # A score or a threshold here, times this, is as its sender has it.

    @classmethod
    def empty(cls) -> Histogram:
        return cls(np.empty(0), Sums({"rows": np.empty((3, 0))}))

    @classmethod
    def of(cls, entries: Table, max_bins: int) -> Histogram:
        """Count a table with the keys `score`, `outcome` and, if already binned, `coarseness`.

        >>> rows = Table(3, score=[0.3, 0.3, 0.8], outcome=[0, 1, 1])
        >>> histogram = Histogram.of(rows, max_bins=8)
        >>> histogram.edges.tolist(), histogram.sums.rows.tolist()
        ([0.3, 0.8], [[1.0, 0.0], [1.0, 1.0], [0.0, 0.0]])
        """
        each = cls.of_cells(entries, entries.numbered(()), max_bins) if entries else ()
        return dict(each).get(0) or cls.empty()

    @classmethod
    def of_cells(
        cls, entries: Table, cells: Numbering, max_bins: int, coarseness: Array | int = 0
    ) -> Iterator[tuple[int, Histogram]]:
        """As `of`, for each cell that has rows, and at least at that cell's `coarseness`."""
        for some in binned(entries, cells, max_bins, coarseness):
            bounds = pairwise([0, *some.lengths.cumsum().tolist()])
            each = zip(some.cells.tolist(), some.coarseness.tolist(), bounds, strict=True)
            for cell, fitting, (start, end) in each:
                # Copies, so that one histogram does not keep all the others in memory.
                sums = {name: a[:, start:end].copy() for name, a in some.sums.arrays.items()}
                yield cell, cls(some.edges[start:end].copy(), Sums(sums), fitting)

    def entries(self) -> Table:
        """The table that `of` turns back into this histogram."""
        cell, length, coarseness = np.array([[0], [len(self.edges)], [self.coarseness]])
        return BinnedCells(cell, length, coarseness, self.edges, self.sums).entries({})

    def plus(self, other: Histogram, max_bins: int) -> Histogram:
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

    def settled(self) -> Histogram:
        """Without what is left behind when rows are taken back: residues, and empty bins."""
        sums = self.sums.settled()
        if (occupied := sums.rows.any(axis=0)).all():
            return Histogram(self.edges, sums, self.coarseness)
        return Histogram(self.edges[occupied], sums.map(lambda a: a[:, occupied]), self.coarseness)

    def fitted(self, max_bins: int) -> Histogram:
        """The same rows in at most `max_bins` bins."""
        return self._coarsened(bins.fitting_coarseness(self.edges, self.coarseness, max_bins))

    def _coarsened(self, coarseness: int) -> Histogram:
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
    def as_sent(self) -> Histogram:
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
    def of_sent(cls, sent: Histogram) -> Mirrored:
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
