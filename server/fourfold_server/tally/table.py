"""Sparse counts: a table whose key columns say what was counted, and whose measures say how much.

Two tables add by being laid end to end, so a raw row is already a count of one, and a negative
count takes a row back. `collapse` makes a table smaller without changing what it says.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fourfold_server.store_format import PARTS, SUMS

Array = NDArray[Any]
Floats = NDArray[np.float64]

# Counts may leave out any of these, which is then 0. A query adds the last two.
_ZERO_IF_ABSENT = {*SUMS, *chain(*PARTS.values()), "period", "combination"}
# The columns that hold vectors, each with what stands for the end of one that is shorter.
_PADDING = {"totals": 0.0, "values": np.nan}

CACHE_ROWS = 1 << 15  # So few that the arrays of several steps stay in the processor's cache.
DIRECT_RANGE = 1 << 17  # Numbers this close together serve as their own indices.
_FEW_SLOTS = 8  # Up to this many, a pass for each slot is faster than one pass that scatters.
_INDEX_TYPES = ((1 << 8, np.uint8), (1 << 15, np.int16), (1 << 31, np.int32), (1 << 63, np.int64))
_ONE = np.ones((), np.int32)  # Rows are counted in these, which take half the cache of floats.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over it, for Knuth's Fibonacci hashing.
_FEW_TO_SORT = 4096  # Below this many numbers, sorting them is faster than hashing.
_MOST_HASH_BITS = 18  # A table of 2 MB, which stays in the processor's cache.
_HEAD_ROWS = 32  # For each slot. So many rows nearly always meet every slot that is common.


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
    def of(cls, entries: "Table") -> "Sums":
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

    def map(self, change: Callable[[Floats], Floats]) -> "Sums":
        return Sums({name: change(array) for name, array in self.arrays.items()})

    def nonzero(self) -> Array:
        """The places, along the first axis, where any measure is not 0."""
        each = [a != 0 if a.ndim == 1 else a.any(axis=1) for a in self.arrays.values()]
        return np.flatnonzero(reduce(np.logical_or, each))

    def settled(self) -> "Sums":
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

    def replace(self, **columns: ArrayLike | None) -> "Table":
        """The table with these columns set, or dropped where None."""
        return Table(self.size, **{**self.columns, **columns})

    def take(self, index: Array) -> "Table":
        """The rows at some positions, or where a mask is true. The mask may be a scalar."""
        if index.dtype == bool:
            if index.all():
                return self
            index = np.flatnonzero(index)
        taken = {name: c.take(index, axis=0) if c.ndim else c for name, c in self.columns.items()}
        return Table(len(index), **taken)

    def negated(self) -> "Table":
        """The table that takes this one back."""
        return self.replace(**{name: -self[name] for name in self.measures})

    def split(self, *keys: str) -> Iterator[tuple[tuple[int, ...], "Table"]]:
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

    def numbered(self, keys: Sequence[str]) -> "Numbering":
        """A number for each row that stands for its keys' values."""
        index, slots, steps = np.zeros((), np.uint8), 1, list[tuple[str | None, Array]]()
        for key in keys:
            values = column = self[key]
            if column.ndim:
                values, digits = _distinct(column)
            steps.append((key, values))
            if values.ndim and len(values) > 1:
                slots *= len(values)
                dtype = next(t for most, t in _INDEX_TYPES if slots < most)
                digits = digits.astype(dtype, copy=False)
                if index.ndim:
                    digits += index.astype(dtype, copy=False) * len(values)
                index = digits
            if slots > max(self.size, DIRECT_RANGE):
                values, index = factorize(index)
                steps.append((None, values))
                slots = len(values)
        return Numbering(index if index.ndim else np.broadcast_to(index, self.size), slots, steps)

    def collapse(self) -> "Table":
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

    def netted(self) -> "Table":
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
            if column.ndim == 0 and slots <= _FEW_SLOTS:
                counts = [np.count_nonzero(index == slot) for slot in range(slots)]
                sums[name] = np.array(counts) * float(column)
                continue
            if column.ndim == 0:
                sums[name] = _added_up(index, _ONE, slots) * float(column)
            elif column.ndim == 1:
                sums[name] = _added_up(index, column, slots)
            else:
                index = index.astype(np.intp, copy=False)
                width = column.shape[1]
                cells = (index[:, None] * width + np.arange(width)).ravel()
                sums[name] = np.bincount(cells, column.ravel(), slots * width).reshape(slots, width)
        return Sums(sums)


EMPTY = Table(0)


@dataclass(frozen=True)
class Numbering:
    """For each row of a table, a slot that stands for the values of some keys.

    >>> numbering = Table(3, bucket=[7, 9, 7], segment=4).numbered(["bucket", "segment"])
    >>> numbering.keys(numbering.index)["bucket"].tolist()
    [7, 9, 7]
    """

    index: Array
    slots: int  # Some may have no row.
    # Each key with its distinct values, which make one digit of a slot. Where there is no key,
    # the slots so far were numbered anew, and the values are their old numbers.
    _steps: Sequence[tuple[str | None, Array]]

    @cached_property
    def sizes(self) -> Array:
        """The rows in each slot."""
        if self.slots == 1:
            return np.array([len(self.index)])
        return _added_up(self.index, _ONE, self.slots)

    def keys(self, slots: Array) -> dict[str, Array]:
        """Each key's values in these slots. A key that is a scalar in the table stays one."""
        columns = {}
        for key, values in reversed(self._steps):
            if key is None:
                slots = values.take(slots)
            elif values.ndim:
                slots, digits = np.divmod(slots, len(values))
                columns[key] = values.take(digits, axis=0)
            else:
                columns[key] = values
        return dict(reversed(columns.items()))

    def used(self) -> dict[int, tuple[int, ...]]:
        """The slots that have rows, each with its values of the keys, which must be integers."""
        slots = np.flatnonzero(self.sizes)
        columns = [
            each.tolist() if each.ndim else [int(each)] * len(slots)
            for each in self.keys(slots).values()
        ]
        return dict(zip(slots.tolist(), zip(*columns, strict=True), strict=True))

    def only(self, chosen: Array, table: Table) -> tuple[Table, "Numbering"]:
        """The table's rows whose slots are chosen by a mask, and their numbering."""
        if not (self.sizes * ~chosen).any():
            return table, self
        rows = np.flatnonzero(looked_up(chosen, self.index))
        return table.take(rows), replace(self, index=self.index.take(rows))


def _distinct(column: Array) -> tuple[Array, Array]:
    """As `factorize`, for a column of any type."""
    if column.ndim == 2:  # A vector is known by its hash.
        hashes = mixed(column.view(np.uint64), np.arange(column.shape[1])).sum(axis=1)
        values, index = factorize(hashes.view(np.int64))
        return column.take(first_rows(index, len(values)), axis=0), index
    if column.itemsize == 8:
        values, index = factorize(column.view(np.int64))
        return values.view(column.dtype), index
    values, index = factorize(column)
    return values.astype(column.dtype), index


def _added_up(index: Array, values: Array, slots: int) -> Array:
    """As `np.bincount`, but in parts that stay in the cache, and with no search for the range."""
    sums = np.zeros(slots, float if values.ndim else np.int32)
    for start in range(0, len(index), CACHE_ROWS):
        part = slice(start, start + CACHE_ROWS)
        added = values[part].astype(float, copy=False) if values.ndim else values
        np.add.at(sums, index[part].astype(np.intp, copy=False), added)
    return sums


def looked_up(values: Array, index: Array) -> Array:
    """As `values[index]`, but with no copy of a long index in wider integers."""
    if index.size <= CACHE_ROWS:
        return np.asarray(values.take(index))
    found = np.empty(len(index), values.dtype)
    for start in range(0, len(index), CACHE_ROWS):
        found[start : start + CACHE_ROWS] = values.take(index[start : start + CACHE_ROWS])
    return found


def widened(vectors: Floats, width: int, padding: float) -> Floats:
    """A matrix with columns of `padding` added, up to this width."""
    missing = width - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing)), constant_values=padding) if missing else vectors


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


def spans(starts: Array, lengths: Array) -> Array:
    """The positions in all these ranges, one range after another.

    >>> spans(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())  # type: ignore[no-any-return]


def take_ragged(values: Array, lengths: Array, index: Array) -> Array:
    """Of groups of values that lie end to end and have these lengths, the chosen ones."""
    return values[spans((np.cumsum(lengths) - lengths)[index], lengths[index])]


def starts_of_runs(values: Array) -> Array:
    """Which values differ from the one before."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def running_max(values: Array, starts: Array) -> Array:
    """The greatest value so far, beginning anew at each of `starts`.

    >>> running_max(np.array([2, 1, 3, 1, 0]), np.array([1, 0, 0, 1, 0]) == 1).tolist()
    [2, 2, 3, 1, 1]
    """
    run, greatest, reach = np.cumsum(starts), values.copy(), 1
    while (same := run[reach:] == run[:-reach]).any():  # Each pass doubles how far back it sees.
        greatest[reach:] = np.where(
            same, np.maximum(greatest[reach:], greatest[:-reach]), greatest[reach:]
        )
        reach *= 2
    return greatest


def stable_order(numbers: Array, limit: int = 1 << 39) -> Array:
    """A stable argsort of integers from 0 to `limit`. Sorting values is several times faster."""
    bits = len(numbers).bit_length()
    if limit << bits > 1 << 63:
        return np.argsort(numbers, kind="stable")
    packed = numbers.astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(numbers))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def ranked(numbers: Array) -> tuple[Array, Array]:
    """As `factorize`, with the values in ascending order."""
    values, index = factorize(numbers)
    if (values[1:] > values[:-1]).all():
        return values, index
    order, ranks = np.argsort(values), np.empty(len(values), np.intp)
    ranks[order] = np.arange(len(values))
    return values.take(order), ranks.take(index)


def mixed(words: Array, places: Array) -> Array:
    """A hash of each 64-bit word with its place. Their sum is a hash of the sequence."""
    words = (words ^ words >> np.uint64(32)) + (places + 1).astype(np.uint64) * _GOLDEN_RATIO
    for _ in range(2):
        words *= _GOLDEN_RATIO
        words ^= words >> np.uint64(29)
    return words  # type: ignore[no-any-return]


def first_rows(index: Array, slots: int) -> Array:
    """For each slot, the first row that is in it; -1 if there is none."""
    if slots == 1 and len(index):
        return np.zeros(1, np.intp)
    if slots <= _FEW_SLOTS and len(index):
        first = np.array([np.argmax(index == slot) for slot in range(slots)])
        return np.where(index[first] == np.arange(slots), first, -1)
    first = np.full(slots, -1)
    head = min(len(index), _HEAD_ROWS * slots)
    first[index[:head][::-1]] = np.arange(head - 1, -1, -1)  # The last assignment wins.
    if head < len(index) and (first < 0).any():
        later = np.flatnonzero(looked_up(first < 0, index))[::-1]
        first[index[later]] = later
    return first


def factorize(numbers: Array) -> tuple[Array, Array]:
    """Distinct `values` and an `index` such that `values[index]` is `numbers`, without sorting.

    Some values may be unused, and they come in no particular order.

    >>> values, index = factorize(np.array([70, 5, 70]))
    >>> values[index].tolist()
    [70, 5, 70]
    """
    low, high = int(numbers.min()), int(numbers.max())
    if high - low < min(DIRECT_RANGE, 4 * len(numbers) + 16):
        narrow = numbers.dtype.kind == "i" and high - low > np.iinfo(numbers.dtype).max
        offsets = numbers.astype(np.int64) if narrow else numbers
        return low + np.arange(high - low + 1), offsets - low
    numbers = numbers.astype(np.int64, copy=False)
    if len(numbers) < _FEW_TO_SORT:
        return np.unique(numbers, return_inverse=True)
    # A hash table in whole-array steps, in linear time: the last number to land in a slot owns
    # it. The few that are displaced by another are sorted, and numbered after the owners.
    bits = min(len(numbers).bit_length(), _MOST_HASH_BITS)
    slot = numbers.view(np.uint64) * _GOLDEN_RATIO
    slot >>= np.uint64(64 - bits)
    slot = slot.view(np.int64)
    owners = np.full(1 << bits, low)
    owners[slot] = numbers
    displaced = np.flatnonzero(owners[slot] != numbers)
    owned = owners != low  # `low` marks an empty slot, so its own slot is added by hand.
    owned[(low * int(_GOLDEN_RATIO) % 2**64) >> (64 - bits)] = True
    index = (np.cumsum(owned) - 1)[slot]
    others, other_index = np.unique(numbers[displaced], return_inverse=True)
    index[displaced] = other_index + np.count_nonzero(owned)
    return np.concatenate([owners[owned], others]), index
