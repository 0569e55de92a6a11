"""Sparse counts: a table whose key columns say what was counted, and whose measures say how much.

Two tables add by being laid end to end, so a raw row is already a count of one, and a negative
count takes a row back. `collapse` makes a table smaller without changing what it says.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from fourfold_server.store_format import PARTS, SUMS
from fourfold_server.tally.arrays import FEW_SLOTS, Array, Floats, added_up, looked_up, widened
from fourfold_server.tally.numbering import Numbering

# Counts may leave out any of these, which is then 0. A query adds the last two.
_ZERO_IF_ABSENT = {*SUMS, *chain(*PARTS.values()), "period", "combination"}
# The columns that hold vectors, each with what stands for the end of one that is shorter.
_PADDING = {"totals": 0.0, "values": np.nan}


def _column(columns: Mapping[str, Array], name: str) -> Array:
    if name in columns:
        return columns[name]
    if name not in _ZERO_IF_ABSENT:
        raise KeyError(f"there is no column {name!r}")
    return columns["rows"] if name in ("weight", "weight_squared") else np.zeros((), np.int8)


@dataclass(frozen=True)
class Sums:
    """The measures of some rows, as arrays of one shape. Only those that were sent take room."""

    arrays: Mapping[str, Floats]

    @classmethod
    def of(cls, entries: Table) -> Sums:
        """A table's measures, entry by entry and settled."""
        return cls({name: entries.full(name).astype(float) for name in entries.measures}).settled()

    @property
    def rows(self) -> Floats:
        return self.arrays["rows"]

    @property
    def weight(self) -> Floats:
        return _column(self.arrays, "weight")

    @property
    def weight_squared(self) -> Floats:
        return _column(self.arrays, "weight_squared")

    @property
    def amount(self) -> Floats:
        """The sum of weight times amount."""
        return self["amount"]

    def __getitem__(self, name: str) -> Floats:
        measure = _column(self.arrays, name)
        return measure if measure.ndim else np.broadcast_to(0.0, self.rows.shape)

    def map(self, change: Callable[[Floats], Floats]) -> Sums:
        return Sums({name: change(array) for name, array in self.arrays.items()})

    def nonzero(self) -> Array:
        """The places, along the first axis, where any measure is not 0."""
        each = [a != 0 if a.ndim == 1 else a.any(axis=1) for a in self.arrays.values()]
        return np.flatnonzero(reduce(np.logical_or, each))

    def settled(self) -> Sums:
        """Clear the rounding residue that weights leave behind when their rows are taken back."""
        if len(self.arrays) == 1:
            return self
        occupied = self.rows > 0
        arrays = {name: np.maximum(array, 0) * occupied for name, array in self.arrays.items()}
        if "weight_squared" in arrays:
            most = arrays["weight"] ** 2
            least = most / np.maximum(self.rows, 1)
            arrays["weight_squared"] = np.clip(arrays["weight_squared"], least, most)
        return Sums(arrays)


class Table:
    """Named columns of one length. A column that is the same in every row may be a scalar."""

    __slots__ = ("columns", "size")

    def __init__(self, size: int, /, **columns: ArrayLike | None) -> None:
        self.size = size
        self.columns = {name: np.asarray(v) for name, v in columns.items() if v is not None}
        if "rows" not in self.columns:
            self.columns["rows"] = np.ones((), np.int8)

    def __len__(self) -> int:
        return self.size

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        """A column, perhaps as a scalar. An empty table has every column.

        Of the columns of counts, absent weights equal the rows, and others that are absent are 0.
        """
        return _column(self.columns, name) if self.size or name in self else np.zeros(0, np.int64)

    def full(self, name: str) -> Array:
        """A column with a value for every row, even if it is kept as a scalar."""
        column = self[name]
        return column if column.ndim else np.full(self.size, column)

    @property
    def measures(self) -> list[str]:
        return [name for name in SUMS if name in self.columns]

    def replace(self, **columns: ArrayLike | None) -> Table:
        """The table with these columns set, or dropped where None."""
        return Table(self.size, **{**self.columns, **columns})

    def take(self, index: Array) -> Table:
        """The rows at some positions, or where a mask is true. The mask may be a scalar."""
        if index.dtype == bool:
            if index.all():
                return self
            index = np.flatnonzero(index)
        taken = {name: c.take(index, axis=0) if c.ndim else c for name, c in self.columns.items()}
        return Table(len(index), **taken)

    def negated(self) -> Table:
        """The table that takes this one back."""
        return self.replace(**{name: -self[name] for name in self.measures})

    def split(self, *keys: str) -> Iterator[tuple[tuple[int, ...], Table]]:
        """Each combination of the keys' values, with its rows."""
        if not self.size:
            return
        numbering = self.numbered(keys)
        rest, used = self.replace(**dict.fromkeys(keys)), numbering.used()
        if len(used) > 1:
            # NumPy sorts numbers of up to 16 bits by radix, many times faster than wider ones.
            index = numbering.index.astype(np.min_scalar_type(numbering.slots), copy=False)
            order, ends = np.argsort(index, kind="stable"), numbering.sizes.cumsum()
        for slot, values in used.items():
            rows = rest
            if len(used) > 1:
                rows = rest.take(order[ends[slot] - numbering.sizes[slot] : ends[slot]])
            own = {k: self[k].dtype.type(value) for k, value in zip(keys, values, strict=True)}
            yield values, rows.replace(**own)

    def numbered(self, keys: Sequence[str]) -> Numbering:
        """A number for each row that stands for its keys' values."""
        return Numbering.of({key: self[key] for key in keys}, self.size)

    def in_slots(self, numbering: Numbering, chosen: Array) -> tuple[Table, Numbering]:
        """The rows whose slots are chosen by a mask, and their numbering."""
        if not (numbering.sizes * ~chosen).any():
            return self, numbering
        rows = np.flatnonzero(looked_up(chosen, numbering.index))
        return self.take(rows), replace(numbering, index=numbering.index.take(rows))

    def collapse(self) -> Table:
        """One row for each combination of keys, without those that add up to nothing.

        >>> table = Table(4, actual=[0, 0, 1, 1], rows=[1, 1, 1, -1]).collapse()
        >>> table["actual"].tolist(), table["rows"].tolist()
        ([0], [2.0])
        """
        if not self.size:
            return self
        numbering = self.numbered([name for name in self.columns if name not in SUMS])
        index, slots, used = numbering.index, numbering.slots, None
        if "totals" in self:  # Too wide to spare room for slots that are not used.
            used, index = np.unique(index, return_inverse=True)
            slots = len(used)
        sums = self.sums(index, slots)
        kept = sums.nonzero()
        columns = numbering.keys(kept if used is None else used[kept])
        columns |= {name: array[kept] for name, array in sums.arrays.items()}
        return Table(len(kept), **{name: columns[name] for name in self.columns})

    def netted(self) -> Table:
        """Collapsed, if any row takes another back."""
        return self.collapse() if self.size and self["rows"].min() <= 0 else self

    def sums(self, index: Array, slots: int) -> Sums:
        """The measures, added up by each row's slot."""
        sums: dict[str, Array] = {}
        for name in self.measures:
            column = self[name]
            if column.ndim == 0 and slots == 1:
                sums[name] = np.array([self.size * float(column)])
                continue
            if column.ndim == 0 and slots <= FEW_SLOTS:
                counts = [np.count_nonzero(index == slot) for slot in range(slots)]
                sums[name] = np.array(counts) * float(column)
                continue
            if column.ndim == 0:
                sums[name] = added_up(index, slots) * float(column)
            elif column.ndim == 1:
                sums[name] = added_up(index, slots, column)
            else:
                index = index.astype(np.intp, copy=False)
                width = column.shape[1]
                cells = (index[:, None] * width + np.arange(width)).ravel()
                sums[name] = np.bincount(cells, column.ravel(), slots * width).reshape(slots, width)
        return Sums(sums)


EMPTY = Table(0)


def concatenate(tables: Sequence[Table]) -> Table:
    """The sum of the tables."""
    tables = [table for table in tables if table.size]
    if len(tables) < 2:
        return tables[0] if tables else EMPTY
    sizes = [table.size for table in tables]
    columns = {}
    for name in dict.fromkeys(name for table in tables for name in table.columns):
        parts = [table[name] for table in tables]
        if name in _PADDING:
            width = max(part.shape[1] for part in parts)
            columns[name] = np.vstack([widened(part, width, _PADDING[name]) for part in parts])
        elif any(part.ndim for part in parts):
            columns[name] = np.concatenate([table.full(name) for table in tables])
        else:
            values = np.array(parts)
            columns[name] = values[0] if (values == values[0]).all() else values.repeat(sizes)
    return Table(sum(sizes), **columns)
