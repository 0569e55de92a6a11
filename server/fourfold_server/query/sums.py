"""A running sum of counts, slice by slice. Adding gives a new one, so threads can share it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fourfold_server import limits
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import OverLimit
from fourfold_server.query.plan import Shape
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample, thinned
from fourfold_server.tally.histogram import Histogram, Mirrored
from fourfold_server.tally.table import EMPTY, Table
from fourfold_server.tally.tally import Tally

SLICE = ("period", "combination")  # The key columns that say which slice an entry is in.
SliceKey = tuple[int, ...]

_NO_SCORES = Histogram.empty()
_NO_GROUPS = GroupSample.of(EMPTY, halvings=0)
_FEWEST_BINS = 64  # However many slices share the budget of bins, each keeps a usable curve.
_ARRAY_BYTES, _SUM_BYTES = 500, 2_000  # Roughly what the Python objects around the numbers take.


@dataclass(frozen=True)
class _Slice:
    shape: Shape
    tables: Counts = field(default_factory=Counts)  # Every part but scores and groups.
    histograms: dict[int, Histogram] = field(default_factory=dict)

    def plus(self, tables: Counts, added: Mapping[int, Histogram], max_bins: int) -> "_Slice":
        """Add collapsed tables, and a histogram for some of the classes."""
        summed = {k: self.histograms.get(k, _NO_SCORES).plus(h, max_bins) for k, h in added.items()}
        if self.tables:
            tables = total([self.tables, tables]).map(Table.collapse)
        return _Slice(self.shape, tables, self.histograms | summed)

    def fitted(self, max_bins: int) -> "_Slice":
        return replace(self, histograms={k: h.fitted(max_bins) for k, h in self.histograms.items()})

    @cached_property
    def tally(self) -> Tally:
        shape = self.shape
        histograms = (self.histograms.get(k, _NO_SCORES).settled() for k in shape.scored_classes)
        return Tally(
            decisions=Decisions.of(self.tables["decisions"], shape.classes),
            histograms=tuple(
                map(Mirrored.of_sent, histograms) if shape.is_mirrored else histograms
            ),
            cheapest=Decisions.of(self.tables["cheapest"], shape.classes),
            groups=_NO_GROUPS,
            parts=self.tables,
            shadows=float(self.tables["shadows"].full("rows").sum()),
        )

    @cached_property
    def size(self) -> int:
        """Bytes of memory, roughly."""
        arrays = [c for table in self.tables.parts.values() for c in table.columns.values()]
        for histogram in self.histograms.values():
            sums = list(histogram.sums.arrays.values())
            # The tally has the bins' upper limits too, and a settled copy of any weights.
            arrays += [histogram.edges, histogram.edges, *sums, *sums[1:]]
        return sum(array.nbytes + _ARRAY_BYTES for array in arrays)


class _Scores:
    """Entries of scores, to be counted for all their slices and classes at once."""

    def __init__(self, entries: Table) -> None:
        self.places: dict[int, tuple[SliceKey, int]] = {}  # For each cell: its slice and class.
        if entries:
            self._entries = entries.replace(outcome=np.minimum(entries["outcome"], UNLABELLED))
            self._cells = entries.numbered((*SLICE, "of_class"))
            self.places = {
                cell: (values[:-1], values[-1]) for cell, values in self._cells.used().items()
            }

    def histograms(
        self, slices: Mapping[SliceKey, _Slice], max_bins: int
    ) -> Mapping[SliceKey, dict[int, Histogram]]:
        """For each slice, by class. None has finer bins than the one that it will be added to."""
        by_slice = defaultdict[SliceKey, dict[int, Histogram]](dict)
        if not self.places:
            return by_slice
        coarseness = np.zeros(self._cells.slots, np.int8)
        for cell, (key, of_class) in self.places.items():
            if key in slices:
                coarseness[cell] = slices[key].histograms.get(of_class, _NO_SCORES).coarseness
        for cell, histogram in Histogram.of_cells(self._entries, self._cells, max_bins, coarseness):
            stop_if_abandoned()
            key, of_class = self.places[cell]
            by_slice[key][of_class] = histogram
        return by_slice


@dataclass(frozen=True)
class RunningSum:
    shape: Shape
    slices: dict[SliceKey, _Slice] = field(default_factory=dict)
    # One sample for all the slices, so that its size does not grow with their number.
    grouped: Table = EMPTY

    def plus(self, counts: Counts) -> "RunningSum":
        """Add counts that have the `SLICE` columns in place of a bucket and a segment."""
        if not counts:
            return self
        tables = counts.without(("scores", "groups")).map(Table.collapse).split(*SLICE)
        scores = _Scores(counts["scores"])
        changed = dict.fromkeys([*tables, *(key for key, _ in scores.places.values())])
        max_bins = self._max_bins(len(changed.keys() | self.slices.keys()))
        slices = dict(self.slices)
        if max_bins < self._max_bins(len(slices)):
            slices = {key: value.fitted(max_bins) for key, value in slices.items()}
        histograms = scores.histograms(slices, max_bins)
        for key in changed:
            stop_if_abandoned()
            so_far = slices.get(key) or _Slice(self.shape)
            slices[key] = so_far.plus(tables.get(key) or Counts(), histograms[key], max_bins)
        grouped = self.grouped
        if counts["groups"]:
            grouped = thinned(grouped, counts["groups"])
        return replace(self, slices=slices, grouped=grouped)

    def _max_bins(self, slices: int) -> int:
        """The bins that each histogram may have: its share of the budget, as a power of two."""
        histograms = max(slices * len(self.shape.scored_classes), 1)
        if slices > limits.SLICES or histograms > limits.SLICES_TIMES_CLASSES:
            most = min(limits.SLICES, limits.SLICES_TIMES_CLASSES * slices // histograms)
            raise OverLimit(
                f"the answer would have more than {most:,} slices;"
                " narrow the range, group by less, or take longer periods"
            )
        share = 1 << (limits.QUERY_BINS // histograms).bit_length() - 1
        return min(self.shape.max_bins, max(share, _FEWEST_BINS))

    @property
    def size(self) -> int:
        samples = 3 * sum(column.nbytes for column in self.grouped.columns.values())
        return _SUM_BYTES + samples + sum(value.size for value in self.slices.values())

    @cached_property
    def tallies(self) -> dict[SliceKey, Tally]:
        """A slice that has not changed gives the very same tally, so its answers can be kept."""
        if not self.grouped:
            return {key: sums.tally for key, sums in self.slices.items()}
        samples = dict(self.grouped.netted().split(*SLICE))
        halvings, sign = int(self.grouped["halvings"].max()), -1 if self.shape.is_mirrored else 1
        return {
            key: replace(sums.tally, groups=GroupSample.of(samples.get(key, EMPTY), halvings, sign))
            for key, sums in self.slices.items()
        }

    def empty_tally(self) -> Tally:
        return _Slice(self.shape).tally
