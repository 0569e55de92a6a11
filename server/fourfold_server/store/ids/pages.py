"""The table of pages. Each statement moves many pages as one value, and cuts or joins them in SQL.

A row for each page would cost more in Python than in the database, and would queue for the GIL.
"""

import json
from enum import IntEnum

import numpy as np

from fourfold_server.errors import Unavailable
from fourfold_server.store.database import Raced, Transaction
from fourfold_server.tally.arrays import Array

_PAGE_BITS, _PART_BITS = 26, 2
RUN_BITS = 24
_LENGTH_BITS = 31  # A page's length goes in these, and its offset above, to make one number.
_SPACES = 1 << 63 - RUN_BITS - _PART_BITS - _PAGE_BITS


class Part(IntEnum):
    HEADS = 0
    TAILS = 1
    FILTER = 2


def claim_space(transaction: Transaction, monitor: int) -> int:
    """A number that no other monitor has. All of this one's keys begin with it."""
    taken = {space for (space,) in transaction.all("SELECT space FROM id_spaces")}
    space = min(set(range(_SPACES)) - taken, default=None)
    sql = "INSERT INTO id_spaces VALUES (?, ?) ON CONFLICT DO NOTHING"
    if space is None:
        raise Unavailable("the ids of too many deleted monitors are still being cleared away")
    if not transaction.run(sql, space, monitor):
        raise Raced("another replica took the same space for its ids")
    return space


def keys_of_space(space: int) -> tuple[int, int]:
    """The first key and the last."""
    bits = RUN_BITS + _PART_BITS + _PAGE_BITS
    return space << bits, (space + 1 << bits) - 1


class Pages:
    """One part of one run. A page that would be empty is not stored."""

    def __init__(self, transaction: Transaction, space: int, run: int, part: Part) -> None:
        self._transaction = transaction
        self._first_key = ((space << RUN_BITS | run) << _PART_BITS | part) << _PAGE_BITS

    def read(self, pages: Array) -> bytes:
        """These pages, end to end."""
        rows = "{numbers} AS n CROSS JOIN id_pages AS p WHERE p.key = ? + n.value"
        return self._transaction.joined(rows, json.dumps(pages.tolist()), self._first_key)

    def read_range(self, start: int, stop: int) -> bytes:
        rows = "(SELECT data FROM id_pages WHERE key >= ? AND key < ? ORDER BY key) AS p"
        return self._transaction.joined(rows, self._first_key + start, self._first_key + stop)

    def write(self, start: int, sizes: Array, data: bytes) -> None:
        """Store pages from `start` on, which lie end to end in `data` and have these sizes."""
        if data:
            self._transaction.run(
                f"""INSERT INTO id_pages SELECT ? + n.key, substr(?,
                    CAST((n.value >> {_LENGTH_BITS}) + 1 AS INTEGER),
                    CAST(n.value & {(1 << _LENGTH_BITS) - 1} AS INTEGER))
                FROM {{numbers}} AS n WHERE n.value & {(1 << _LENGTH_BITS) - 1} > 0""",
                self._first_key + start,
                data,
                json.dumps((np.cumsum(sizes) - sizes << _LENGTH_BITS | sizes).tolist()),
            )

    def rewrite(self, pages: Array, sizes: Array, data: bytes) -> None:
        """Replace these pages with others, which lie end to end in `data` and have these sizes."""
        keys, stops = (self._first_key + pages).tolist(), np.cumsum(sizes).tolist()
        self._transaction.shred(
            "DELETE FROM id_pages WHERE key IN (SELECT n.value FROM {numbers} AS n)",
            json.dumps(keys),
        )
        rows = zip(keys, sizes.tolist(), stops, strict=True)
        self._transaction.run_many(
            "INSERT INTO id_pages VALUES (?, ?)",
            [(key, data[stop - size : stop]) for key, size, stop in rows if size],
        )

    def delete(self, stop: int) -> None:
        """Delete the pages before this one, and overwrite them: no erasure could reach them."""
        sql = "DELETE FROM id_pages WHERE key >= ? AND key < ?"
        self._transaction.shred(sql, self._first_key, self._first_key + stop)
