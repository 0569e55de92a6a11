"""The tallies of many cells at once, in the form in which they are added up and stored.

A cell is one time bucket of one segment. Working on all cells in one table keeps the cost of a
batch the same whether its rows fall in one cell or each in its own.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np

from fourfold_server.store_format import CELL, NO_CLASS, SUMS, UNLABELLED, UNLABELLED_PASSED
from fourfold_server.tally import exact, groups, pairs
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.binning import binned
from fourfold_server.tally.numbering import Numbering
from fourfold_server.tally.table import EMPTY, Table, concatenate

# Past about this many entries, counts are worked on a part at a time.
CHUNK_ENTRIES = 1_000_000
# Parts are larger where there are many cells, since scores are binned fastest when each cell has
# several times as many as bins.
_MOST_CHUNK_ENTRIES, MOST_CHUNK_BYTES = 12 * CHUNK_ENTRIES, 128 << 20
ENTRIES_PER_BIN = 3  # One for each outcome. So binning a cell that has fewer may save nothing.


class Counts:
    """One table for each part of a tally. `store_format.PARTS` lists the parts and their keys."""

    __slots__ = ("parts",)

    def __init__(self, **parts: Table) -> None:
        self.parts = {name: table for name, table in parts.items() if table}

    def __len__(self) -> int:
        """The number of entries, in which one with a vector counts for the room it takes."""
        entries = sum(len(table) + table["totals"].size // 2 for table in self.parts.values())
        return entries + self["pairs"]["values"].size // pairs.NUMBERS_PER_ENTRY

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for table in self.parts.values() for each in table.columns.values())

    def __getitem__(self, name: str) -> Table:
        return self.parts.get(name, EMPTY)

    def only(self, names: Container[str]) -> Counts:
        return Counts(**{name: table for name, table in self.parts.items() if name in names})

    def without(self, names: Iterable[str]) -> Counts:
        return self.only(self.parts.keys() - names)

    def map(self, change: Callable[[Table], Table]) -> Counts:
        return Counts(**{name: change(table) for name, table in self.parts.items()})

    def where(self, keep: Callable[[Table], Array]) -> Counts:
        return self.map(lambda table: table.take(keep(table)))

    def split(self, *keys: str) -> dict[tuple[int, ...], Counts]:
        """The counts for each combination of the keys' values."""
        pieces: dict[tuple[int, ...], Counts] = {}
        for name, table in self.parts.items():
            for values, piece in table.split(*keys):
                pieces.setdefault(values, Counts()).parts[name] = piece
        return pieces

    def compacted(self, max_bins: int, thorough: bool = False) -> Counts:
        """The same counts in less room. Cells with few entries are left alone unless thorough."""
        bulky = ("scores", "groups", "exact", *pairs.PARTS)
        parts = {name: t.collapse() for name, t in self.parts.items() if name not in bulky}
        parts["exact"] = exact.carried(self["exact"])
        parts["scores"] = _shrunk(
            self["scores"],
            (*CELL, "of_class"),
            max_bins if thorough else ENTRIES_PER_BIN * max_bins,
            lambda entries, cells: (
                each.entries(cells.keys(each.cells)) for each in binned(entries, cells, max_bins)
            ),
            thorough,
        )
        parts["groups"] = _shrunk(self["groups"], CELL, groups.MAX_ROWS, _sampled, thorough)
        by_bucket = self.only(pairs.PARTS).split("bucket").items()
        return total([Counts(**parts), *(_sampled_pairs(c, bucket) for (bucket,), c in by_bucket)])

    def with_silence(
        self, label: int, silent: Callable[[Table], Array], but_for: int | None = None
    ) -> Counts:
        """The counts with `label` given to the unlabelled rows of the cells that are `silent`.

        Served rows that were decided as `but_for` stay unlabelled, as do those that may have been.
        """
        parts = {}
        for name, table in self.parts.items():
            if "actual" in table:
                change = silent(table) & (table["actual"] == NO_CLASS)
                if but_for is not None:
                    change = change & ((table["decided"] != but_for) | (table["shadow"] != 0))
                table = table.replace(actual=np.where(change, np.int16(label), table["actual"]))
            elif "outcome" in table:
                change = silent(table) & ((was := table["outcome"]) >= UNLABELLED)
                if but_for is not None:
                    hidden = (was == UNLABELLED) | (was == UNLABELLED_PASSED + but_for)
                    change = change & (~hidden | (table["shadow"] != 0))
                outcome = outcomes(np.array(label), table["of_class"] if name == "scores" else 1)
                table = table.replace(outcome=np.where(change, outcome, was))
            parts[name] = table
        return Counts(**parts)

    def scaled(self, factor: Callable[[Table], Array]) -> Counts:
        """The counts with each cell's weights multiplied by its factor."""

        def scale(table: Table) -> Table:
            if "digit" in table:
                return exact.scaled(table, factor(table))
            by, names = factor(table), {*table.measures, "weight", "weight_squared"} - {"rows"}
            return table.replace(**{name: (table[name].T * by ** SUMS[name]).T for name in names})

        return self.map(scale)


def total(terms: Sequence[Counts]) -> Counts:
    """The sum of several counts."""
    names = dict.fromkeys(name for term in terms for name in term.parts)
    return Counts(**{name: concatenate([term[name] for term in terms]) for name in names})


def chunk_entries(bins: int) -> int:
    """The entries to work on at once, if they are to fill so many bins over all their cells."""
    return min(max(2 * ENTRIES_PER_BIN * bins, CHUNK_ENTRIES), _MOST_CHUNK_ENTRIES)


def in_chunks(terms: Iterable[Counts]) -> Iterator[Counts]:
    """The same sum as fewer, larger terms, holding only one in memory at a time."""
    chunk: list[Counts] = []
    entries = 0
    for term in terms:
        chunk.append(term)
        entries += len(term)
        if entries >= CHUNK_ENTRIES:
            chunk, entries = [total(chunk)], 0  # Lets go of the terms before their sum is used.
            yield chunk.pop()
    if entries:
        yield total(chunk)


def outcomes(actual: Array, of_class: Array | int) -> Array:
    """How rows of these actual classes count in one class's histogram.

    >>> outcomes(np.array([2, 0, NO_CLASS]), of_class=2).tolist() == [1, 0, UNLABELLED]
    True
    """
    outcome = np.asarray(actual == of_class).view(np.int8)  # NEGATIVE is 0 and POSITIVE is 1.
    if actual.min(initial=0) == NO_CLASS:
        return outcome + np.asarray(actual == NO_CLASS).view(np.int8) * np.int8(UNLABELLED)
    return outcome


def _sampled(entries: Table, _: Numbering) -> Iterator[Table]:
    for _values, cell in entries.split(*CELL):
        sample = groups.thinned(cell).replace(**dict.fromkeys(CELL)).netted()
        yield sample.replace(**{key: cell[key] for key in CELL})


def _sampled_pairs(counts: Counts, bucket: int) -> Counts:
    sample = pairs.PairSample().plus(counts["pairs"], counts["pair_rates"])
    return Counts(pairs=sample.entries, pair_rates=sample.rates.replace(bucket=np.int32(bucket)))


def _shrunk(
    table: Table,
    keys: Sequence[str],
    large: int,
    shrink: Callable[[Table, Numbering], Iterable[Table]],
    thorough: bool,
) -> Table:
    """The table with `shrink` applied to the cells that have more than `large` entries."""
    shrunk = []
    if len(table) > large and (is_large := (cells := table.numbered(keys)).sizes > large).any():
        shrunk = [*shrink(*table.in_slots(cells, is_large))]
        table = table.in_slots(cells, ~is_large)[0] if cells.sizes[~is_large].any() else EMPTY
    return concatenate([*shrunk, table.netted() if thorough else table])
