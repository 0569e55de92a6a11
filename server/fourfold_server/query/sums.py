"""A running sum of counts, slice by slice. Adding gives a new one, so threads can share it."""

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

_NO_SCORES = Histogram.empty()
_NO_GROUPS = GroupSample.of(EMPTY, halvings=0)
_FEWEST_BINS = 64  # However many slices share the budget of bins, each keeps a usable curve.
_ARRAY_BYTES, _SUM_BYTES = 500, 2_000  # Roughly what the Python objects around the numbers take.


@dataclass(frozen=True)
class _Slice:
    shape: Shape
    tables: Counts = field(default_factory=Counts)  # Every part but scores and groups.
    histograms: dict[int, Histogram] = field(default_factory=dict)

    def plus(self, counts: Counts, max_bins: int) -> "_Slice":
        histograms = dict(self.histograms)
        for (of_class,), entries in counts["scores"].split("of_class"):
            entries = entries.replace(outcome=np.minimum(entries["outcome"], UNLABELLED))
            so_far = histograms.get(of_class, _NO_SCORES)
            added = Histogram.of(entries, max_bins, so_far.coarseness)
            histograms[of_class] = so_far.plus(added, max_bins)
        others = Counts(**{**counts.parts, "scores": EMPTY})
        return _Slice(self.shape, total([self.tables, others]).map(Table.collapse), histograms)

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


@dataclass(frozen=True)
class RunningSum:
    shape: Shape
    slices: dict[tuple[int, ...], _Slice] = field(default_factory=dict)
    # One sample for all the slices, so that its size does not grow with their number.
    grouped: Table = EMPTY

    def plus(self, counts: Counts) -> "RunningSum":
        """Add counts that have the `SLICE` columns in place of a bucket and a segment."""
        if not counts:
            return self
        pieces = Counts(**{**counts.parts, "groups": EMPTY}).split(*SLICE)
        max_bins = self._max_bins(len(pieces.keys() | self.slices.keys()))
        slices = dict(self.slices)
        if max_bins < self._max_bins(len(slices)):
            slices = {key: value.fitted(max_bins) for key, value in slices.items()}
        for key, piece in pieces.items():
            stop_if_abandoned()
            slices[key] = (slices.get(key) or _Slice(self.shape)).plus(piece, max_bins)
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
    def tallies(self) -> dict[tuple[int, ...], Tally]:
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
