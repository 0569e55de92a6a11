"""Counts the scores of many cells at once, each cell in the finest bins that fit.

A row's cell, bin and outcome are packed into one integer, and equal integers are added up. That is
done in bins which are guessed to be a little too fine, and neighbours are then merged. A cell that
turns out to fit the guessed bins might have fitted finer ones, and is counted again.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally import bins
from fourfold_server.tally.arrays import (
    CACHE_ROWS,
    Array,
    Floats,
    ranked,
    stable_order,
    starts_of_runs,
)
from fourfold_server.tally.numbering import Numbering
from fourfold_server.tally.table import Sums, Table

# With a slot for every packed integer, adding up beats sorting until the slots are this many.
_SLOTS_PER_ROW, _MOST_SLOTS = 4, 1 << 20
_SECOND_GUESS = 3  # So much finer. After that, the finest bins that the entries have are taken.


class BinnedCells(NamedTuple):
    """The histograms of some cells, end to end."""

    cells: Array
    lengths: Array  # For each cell, the number of its occupied bins.
    coarseness: Array  # For each cell.
    edges: Floats
    sums: Sums  # Indexed [outcome, bin].

    def entries(self, keys: Mapping[str, Array]) -> Table:
        """An entry for each occupied outcome of each bin. `keys` has a value for each cell."""
        arrays = self.sums.arrays
        occupied = np.logical_or.reduce([array != 0 for array in arrays.values()])
        places, slots = [np.flatnonzero(line) for line in occupied], np.flatnonzero(occupied)
        ends = np.array([np.searchsorted(line, self.lengths.cumsum()) for line in places])
        counts = np.diff(ends, prepend=0).ravel()
        of_cells = {**keys, "coarseness": self.coarseness.astype(np.int8)}
        return Table(
            len(slots),
            score=self.edges.take(np.concatenate(places)),
            outcome=np.arange(len(places), dtype=np.int8).repeat(ends[:, -1]),
            **{name: _repeated(values, len(places), counts) for name, values in of_cells.items()},
            **{name: array.take(slots) for name, array in arrays.items()},
        )


def _repeated(values: Array, times: int, counts: Array) -> Array:
    if not values.ndim or (values == values[0]).all():
        return np.asarray(values.flat[0])
    return np.tile(values, times).repeat(counts)


def binned(
    entries: Table, cells: Numbering, max_bins: int, at_least: Array | int = 0
) -> Iterator[BinnedCells]:
    """Count a table with the keys `score`, `outcome` and, if already binned, `coarseness`.

    No cell gets finer bins than its entries have, or than the coarseness `at_least`.

    >>> rows = Table(5, segment=[0, 0, 0, 1, 1], score=[0.13, 0.14, 0.3, 0.13, 0.14], outcome=0)
    >>> [each.edges.tolist() for each in binned(rows, rows.numbered(["segment"]), max_bins=2)]
    [[0.13, 0.14], [0.125, 0.28125]]
    """
    least = np.zeros(cells.slots, np.int8)
    if entries["coarseness"].ndim and cells.slots > 1:
        np.maximum.at(least, cells.index, entries["coarseness"].astype(np.int8, copy=False))
    else:
        least[:] = entries["coarseness"].max()
    least = np.maximum(least, at_least).astype(np.int64)
    is_exact, is_small = least == 0, cells.sizes <= max_bins
    for alike in (is_exact & is_small, is_exact & ~is_small, ~is_exact):
        if (chosen := alike & (cells.sizes > 0)).any():
            yield from _binned_alike(entries, cells, chosen, least, max_bins)


def _binned_alike(
    entries: Table, cells: Numbering, waiting: Array, least: Array, max_bins: int
) -> Iterator[BinnedCells]:
    """Count the cells that are `waiting`, of which all or none have a `least` coarseness."""
    for finer in (0, _SECOND_GUESS, bins.COARSEST):
        entries, cells = entries.in_slots(cells, waiting)
        scores, finest = entries.full("score"), int(least[waiting].min())
        # An entry that takes a row back has the score of one that adds it.
        rows = np.count_nonzero(entries["rows"] > 0) if entries["rows"].ndim else len(scores)
        guess = bins.too_fine_guess(scores, int(rows // waiting.sum()), max_bins)
        coarseness = max(guess - finer, finest)
        for sums in _summed(entries, cells, coarseness, least):
            is_over = sums.lengths > max_bins
            if not coarseness and is_over.any():
                exact = sums.of_cells(is_over).fitted(0, least, len(scores))
                merged = exact.entries({"cell": exact.cells})
                for each in binned(merged, again := merged.numbered(["cell"]), max_bins, 1):
                    own = again.keys(each.cells)["cell"]
                    yield each._replace(cells=np.broadcast_to(own, len(each.cells)))
            is_done = is_over | (least[sums.cells] >= coarseness) if coarseness else ~is_over
            if is_done.any():
                yield sums.of_cells(is_done).fitted(coarseness, least, max_bins)
            waiting[sums.cells[is_done]] = False
        if coarseness == finest or not waiting.any():
            return


class _SummedBins(NamedTuple):
    """An entry for each occupied cell, bin and outcome, in that order."""

    cells: Array
    sizes: Array  # For each cell, the number of its entries.
    lengths: Array  # For each cell, the number of its bins.
    is_first: Array  # Of its bin.
    numbers: Array
    outcomes: Array
    sums: Sums

    def of_cells(self, chosen: Array) -> _SummedBins:
        if chosen.all():
            return self
        kept = np.flatnonzero(chosen.repeat(self.sizes))
        return _SummedBins(
            *(self.cells[chosen], self.sizes[chosen], self.lengths[chosen]),
            *(self.is_first[kept], self.numbers[kept], self.outcomes[kept]),
            self.sums.map(lambda array: array[kept]),
        )

    def fitted(self, counted_at: int, least: Array, max_bins: int) -> BinnedCells:
        """Merge neighbours until each cell fits. `numbers` are at the coarseness `counted_at`."""
        coarseness, numbers = np.maximum(least[self.cells], counted_at), self.numbers
        is_first, lengths = self.is_first, self.lengths
        while (is_over := (lengths > max_bins) & (coarseness < bins.COARSEST)).any():
            coarseness += is_over
            numbers = numbers & (-1 << coarseness - counted_at).repeat(self.sizes)
            is_first, lengths = _bins_of(numbers, self.sizes)
        firsts = np.flatnonzero(is_first)
        slots = np.cumsum(is_first) + (self.outcomes * len(firsts) - 1)
        lines = max(int(self.outcomes.max()), UNLABELLED) + 1
        sums = Table(len(slots), **self.sums.arrays).sums(slots, lines * len(firsts))
        sums = sums.map(lambda array: array.reshape(lines, -1))
        edges = bins.lower_edges(numbers.take(firsts), counted_at)
        return BinnedCells(self.cells, lengths, coarseness, edges, sums)


def _bins_of(numbers: Array, sizes: Array) -> tuple[Array, Array]:
    """Which entries are the first of their bins, and the number of bins in each cell."""
    is_first, starts = starts_of_runs(numbers), sizes.cumsum() - sizes
    is_first[starts] = True
    return is_first, np.add.reduceat(is_first.view(np.uint8), starts, dtype=np.int32)


def _summed(
    entries: Table, cells: Numbering, coarseness: int, least: Array
) -> Iterator[_SummedBins]:
    """Add up the entries at a coarseness, or at their cell's `least`. A few cells at a time."""
    scores, outcomes = entries.full("score"), entries["outcome"]
    first_outcome = int(outcomes.min())
    lines = int(outcomes.max()) - first_outcome + 1
    masks = -1 << np.maximum(least - coarseness, 0)
    coarsest = int(masks[cells.sizes > 0].min())
    low, high = bins.bin_numbers(np.array([scores.min(), scores.max()]), coarseness).tolist()
    low &= coarsest

    def numbers_of(part: slice) -> Array:
        numbers = bins.bin_numbers(scores[part], coarseness)
        return numbers if coarsest == -1 else numbers & masks.take(cells.index[part])

    # Where the numbers are too far apart to pack, their ranks stand in for them.
    distinct, ranks, width = None, None, high - low + 1
    if not coarseness or width * lines * cells.slots >= 1 << 62:
        distinct, ranks = ranked(numbers_of(slice(None)))
        low, width = 0, len(distinct)
    slots = width * lines * cells.slots
    packed: Array = np.empty(len(scores), np.int32 if slots < 1 << 31 else np.int64)
    for start in range(0, len(scores), CACHE_ROWS):
        part = slice(start, start + CACHE_ROWS)
        own, numbers = packed[part], numbers_of(part) if ranks is None else ranks[part]
        own[:] = np.subtract(numbers, low, out=numbers)
        if cells.slots > 1:
            own += cells.index[part].astype(own.dtype) * width
        if lines > 1:
            own *= lines
            own += outcomes[part] - first_outcome if first_outcome else outcomes[part]

    for keys, sums in _sums_by_key(entries, packed, slots, width * lines):
        places = keys // lines
        first, last = int(places[0]) // width, int(places[-1]) // width
        sizes = np.diff(places.searchsorted(np.arange(first, last + 2, dtype=places.dtype) * width))
        occupied, sizes = first + np.flatnonzero(sizes), sizes[sizes > 0]
        numbers = places + (low - occupied * width).repeat(sizes)
        numbers = numbers if distinct is None else distinct.take(numbers)
        is_first, lengths = _bins_of(numbers, sizes)
        own_outcomes = keys - places * lines + first_outcome
        yield _SummedBins(occupied, sizes, lengths, is_first, numbers, own_outcomes, sums)


def _sums_by_key(
    entries: Table, keys: Array, slots: int, per_cell: int
) -> Iterator[tuple[Array, Sums]]:
    """The keys that add up to something, ascending, with their sums. No piece divides a cell."""
    if slots <= min(_SLOTS_PER_ROW * len(keys), _MOST_SLOTS):
        sums = entries.sums(keys, slots)
        if len(used := sums.nonzero()):
            yield used, sums.map(lambda array: array.take(used))
        return
    order = None
    if any(entries[name].ndim for name in entries.measures):
        order = stable_order(keys, slots)
        keys = keys.take(order)
    else:
        keys.sort()
    cuts = np.searchsorted(keys, keys[:: 2 * CACHE_ROWS] // per_cell * per_cell)
    for start, end in pairwise([*np.unique(cuts).tolist(), len(keys)]):
        firsts = np.flatnonzero(is_first := starts_of_runs(piece := keys[start:end]))
        if order is None:
            counts = np.diff(firsts, append=len(piece))
            sums = Sums({name: counts * float(entries[name]) for name in entries.measures})
        else:
            measures = Table(len(entries), **{name: entries[name] for name in entries.measures})
            sums = measures.take(order[start:end]).sums(np.cumsum(is_first) - 1, len(firsts))
        if len(used := sums.nonzero()) == len(firsts):
            yield piece.take(firsts), sums
        elif len(used):
            yield piece.take(firsts.take(used)), sums.map(lambda array: array.take(used))
