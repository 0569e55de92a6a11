"""A running sum of counts, slice by slice. Adding gives a new one, so threads can share it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fourfold_server import limits
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import OverLimit
from fourfold_server.query.plan import Shape
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.arrays import looked_up
from fourfold_server.tally.counts import MOST_CHUNK_BYTES, Counts, chunk_entries, total
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample, thinned
from fourfold_server.tally.histogram import Histogram, Mirrored
from fourfold_server.tally.table import EMPTY, Table, concatenate
from fourfold_server.tally.tally import Tally

SLICE = ("period", "combination")  # The key columns that say which slice an entry is in.
type SliceKey = tuple[int, ...]
type _Place = tuple[SliceKey, int]  # Of a histogram: its slice and its class.

_NO_SCORES = Histogram.empty()
_NO_GROUPS = GroupSample.of(EMPTY, halvings=0)
_FEWEST_BINS = 64  # However many slices share the budget of bins, each keeps a usable curve.
_MOSTLY_NEW = 0.5  # Of its histograms. A term with fewer of its own is shared out among the others.
_ARRAY_BYTES, _SUM_BYTES = 500, 2_000  # Roughly what the Python objects around the numbers take.


@dataclass(frozen=True)
class _Slice:
    shape: Shape
    tables: Counts = field(default_factory=Counts)  # Every part but scores and groups.
    histograms: dict[int, Histogram] = field(default_factory=dict)

    def plus_tables(self, tables: Counts) -> _Slice:
        """Add tables that are collapsed."""
        if self.tables:
            tables = total([self.tables, tables]).map(Table.collapse)
        return _Slice(self.shape, tables, self.histograms)

    def plus_histograms(self, added: Mapping[int, Histogram], max_bins: int) -> _Slice:
        summed = {k: self.histograms.get(k, _NO_SCORES).plus(h, max_bins) for k, h in added.items()}
        return _Slice(self.shape, self.tables, self.histograms | summed)

    def fitted(self, max_bins: int) -> _Slice:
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
        self.entries = entries.replace(outcome=np.minimum(entries["outcome"], UNLABELLED))
        self._cells = entries.numbered((*SLICE, "of_class"))
        self.places = {cell: (key[:-1], key[-1]) for cell, key in self._cells.used().items()}

    def __len__(self) -> int:
        return len(self.entries)

    def histograms(
        self, slices: Mapping[SliceKey, _Slice], max_bins: int
    ) -> Mapping[SliceKey, dict[int, Histogram]]:
        """For each slice, by class. None has finer bins than the one that it will be added to."""
        by_slice = defaultdict[SliceKey, dict[int, Histogram]](dict)
        coarseness = np.zeros(self._cells.slots, np.int8)
        for cell, (key, of_class) in self.places.items():
            coarseness[cell] = slices[key].histograms.get(of_class, _NO_SCORES).coarseness
        for cell, histogram in Histogram.of_cells(self.entries, self._cells, max_bins, coarseness):
            stop_if_abandoned()
            key, of_class = self.places[cell]
            by_slice[key][of_class] = histogram
        return by_slice

    def divided(self, group_of: Mapping[_Place, int]) -> Iterator[tuple[int, Table]]:
        """The entries of each group of histograms."""
        groups = np.zeros(self._cells.slots, np.int16)
        groups[list(self.places)] = used = [group_of[place] for place in self.places.values()]
        column = looked_up(groups, self._cells.index) if len(set(used)) > 1 else used[0]
        for (group,), entries in self.entries.replace(group=column).split("group"):
            yield group, entries.replace(group=None)


def _regrouped(terms: list[_Scores]) -> Iterator[_Scores]:
    """The same scores, with most histograms in one term only. Empties the list as it goes.

    Counting a histogram once is much faster than adding up several. A term of many slices, such as
    the journal, is shared out among those of few, such as shards, so that each stays small.
    """
    group_of, groups = dict[_Place, int](), list[tuple[_Scores, list[Table]]]()
    terms.sort(key=lambda term: -len(term.places))
    while terms:
        term = terms.pop()
        new = [place for place in term.places.values() if place not in group_of]
        if len(new) > _MOSTLY_NEW * len(term.places):
            group_of |= dict.fromkeys(new, len(groups))
            groups.append((term, []))
            continue
        group_of |= dict.fromkeys(new, len(groups) - 1)
        for group, entries in term.divided(group_of):
            groups[group][1].append(entries)
    while groups:
        term, more = groups.pop()
        if more:
            term, more = _Scores(concatenate([term.entries, *more])), []
        yield term


@dataclass(frozen=True)
class RunningSum:
    shape: Shape
    slices: dict[SliceKey, _Slice] = field(default_factory=dict)
    # One sample for all the slices, so that its size does not grow with their number.
    grouped: Table = EMPTY

    def plus(self, counts: Counts) -> RunningSum:
        return self.plus_all([counts])

    def plus_all(self, terms: Iterable[Counts]) -> RunningSum:
        """Add counts that have the `SLICE` columns in place of a bucket and a segment.

        Scores wait until there are enough to fill their slices' bins. By then it is known among
        how many slices the bins are shared, and few histograms have to be made twice.
        """
        summed, waiting, size = self, list[_Scores](), 0
        for counts in terms:
            stop_if_abandoned()
            summed = summed._plus_tables(counts)
            if counts["scores"]:
                waiting.append(_Scores(counts["scores"]))
                size += counts.nbytes
            bins = len(summed.slices) * len(self.shape.scored_classes) * self.shape.max_bins
            if sum(map(len, waiting)) >= chunk_entries(bins) or size >= MOST_CHUNK_BYTES:
                summed, size = summed._plus_scores(waiting), 0
        return summed._plus_scores(waiting) if waiting else summed

    def _plus_tables(self, counts: Counts) -> RunningSum:
        if not counts:
            return self
        tables = counts.without(("scores", "groups")).map(Table.collapse).split(*SLICE)
        slices = self._with_room_for(tables)
        for key, own in tables.items():
            slices[key] = slices[key].plus_tables(own)
        grouped = thinned(self.grouped, counts["groups"]) if counts["groups"] else self.grouped
        return replace(self, slices=slices, grouped=grouped)

    def _plus_scores(self, waiting: list[_Scores]) -> RunningSum:
        """Empties the list as it goes, so that the histograms can take the scores' memory."""
        slices = self._with_room_for(key for term in waiting for key, _ in term.places.values())
        max_bins = self._max_bins(len(slices))
        for scores in _regrouped(waiting):
            for key, histograms in scores.histograms(slices, max_bins).items():
                slices[key] = slices[key].plus_histograms(histograms, max_bins)
        return replace(self, slices=slices)

    def _with_room_for(self, keys: Iterable[SliceKey]) -> dict[SliceKey, _Slice]:
        """A copy of the slices with these among them, all fitted to their share of the bins."""
        slices = self.slices | {key: _Slice(self.shape) for key in keys if key not in self.slices}
        if (max_bins := self._max_bins(len(slices))) < self._max_bins(len(self.slices)):
            return {key: each.fitted(max_bins) for key, each in slices.items()}
        return slices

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
