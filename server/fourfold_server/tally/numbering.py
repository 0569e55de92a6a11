"""Numbers rows by the values of some key columns, without sorting them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fourfold_server.tally.arrays import (
    CACHE_ROWS,
    DIRECT_RANGE,
    Array,
    added_up,
    factorize,
    first_rows,
    mixed,
)

_INDEX_TYPES = ((1 << 8, np.uint8), (1 << 15, np.int16), (1 << 31, np.int32), (1 << 63, np.int64))


@dataclass(frozen=True)
class Numbering:
    """For each row of a table, a slot that stands for the values of some keys.

    >>> numbering = Numbering.of({"bucket": np.array([7, 9, 7]), "segment": np.array(4)}, 3)
    >>> numbering.keys(numbering.index)["bucket"].tolist()
    [7, 9, 7]
    """

    index: Array
    slots: int  # Some may have no row.
    # Each key with its distinct values, which make one digit of a slot. Where there is no key,
    # the slots so far were numbered anew, and the values are their old numbers.
    _steps: Sequence[tuple[str | None, Array]]

    @classmethod
    def of(cls, keys: Mapping[str, Array], size: int) -> Numbering:
        """For columns of this size, any of which may be a scalar."""
        index, slots, steps = np.zeros((), np.uint8), 1, list[tuple[str | None, Array]]()
        for key, column in keys.items():
            values = column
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
            if slots > max(size, DIRECT_RANGE):
                values, index = factorize(index)
                steps.append((None, values))
                slots = len(values)
        return cls(index if index.ndim else np.broadcast_to(index, size), slots, steps)

    @cached_property
    def sizes(self) -> Array:
        """The rows in each slot."""
        if self.slots == 1:
            return np.array([len(self.index)])
        if len(index := self.index) > CACHE_ROWS and (index[1:] >= index[:-1]).all():
            starts = index.searchsorted(np.arange(self.slots, dtype=index.dtype))
            return np.diff(starts, append=len(index))
        return added_up(index, self.slots)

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
