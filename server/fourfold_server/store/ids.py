"""One record for each id, where a prediction and its label wait for each other.

Each statement takes a whole column as one parameter and cuts it up in SQL. A statement for each
id would cost more in Python than in the database, and would queue for the GIL every time.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_digest

from fourfold_server.store.database import Transaction
from fourfold_server.store.monitors import new_id
from fourfold_server.tally.table import Array

# 96 bits: among ten billion ids, the odds that any two collide are under one in a billion.
HASH = np.dtype("S12")
_NTH_HASH = "substr(?, CAST(n.key * 12 + 1 AS INTEGER), 12)"
_LOW_BITS = 24


def hashes(ids: Iterable[str]) -> Array:
    digests = b"".join(map(xxh3_128_digest, map(str.encode, ids)))
    return np.frombuffer(digests, "S16").astype(HASH)


def of_monitor(keys: Array, monitor: int) -> Array:
    """The hashes as they are stored, which differ from one monitor to the next."""
    mixed: Array = keys.view((np.uint32, 3)) ^ hashes([str(monitor)]).view(np.uint32)
    return mixed.view(HASH).ravel()


(NO_ID,) = hashes([""])


@dataclass(frozen=True)
class Records:
    """Byte strings end to end. An id that has no record has length 0."""

    lengths: Array
    data: Array

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths  # type: ignore[no-any-return]

    def padded(self, width: int) -> Array:
        """A row for each record, cut or padded with zeros."""
        rows = np.zeros((len(self.lengths), width), np.uint8)
        starts = self.starts
        for length in np.unique(self.lengths[self.lengths > 0]):
            chosen, kept = np.flatnonzero(self.lengths == length), min(length, width)
            windows = np.lib.stride_tricks.sliding_window_view(self.data, kept)
            rows[chosen, :kept] = windows[starts[chosen]]
        return rows


def _zeros(count: int) -> str:
    return f"[{'0,' * (count - 1)}0]"


def get(transaction: Transaction, wanted: Array) -> Records:
    """The records of these hashes, which are best sorted."""
    return _look_up(transaction, wanted, "{joined_records}")


def sizes(transaction: Transaction, wanted: Array) -> Array:
    return _look_up(transaction, wanted, "NULL").lengths


def _look_up(transaction: Transaction, wanted: Array, content: str) -> Records:
    if not len(wanted):
        return Records(np.empty(0, np.int64), np.empty(0, np.uint8))
    data, spans = transaction.one(
        f"""SELECT {content}, CAST({{listed}}((n.key << {_LOW_BITS}) + length(record)) AS TEXT)
        FROM {{numbers}} AS n CROSS JOIN ids WHERE hash = {_NTH_HASH}""",
        _zeros(len(wanted)),
        wanted.tobytes(),
    )
    found, length = np.divmod(np.array(json.loads(spans or "[]"), np.int64), 1 << _LOW_BITS)
    lengths = np.zeros(len(wanted), np.int64)
    lengths[found] = length
    joined = np.frombuffer(bytes.fromhex(data or ""), np.uint8)
    if data and (np.diff(found) < 0).any():  # SQL promises no order, though both databases keep it.
        joined = joined[np.argsort(found.repeat(length), kind="stable")]
    return Records(lengths, joined)


def put(transaction: Transaction, keys: Array, records: Records, all_new: bool) -> None:
    """Store records. It is faster if none of the keys has one yet."""
    conflict = "" if all_new else "ON CONFLICT (hash) DO UPDATE SET record = excluded.record"
    starts = records.starts
    for part in _statements(len(keys)):
        offsets, lengths = starts[part] - starts[part.start], records.lengths[part]
        transaction.run(
            f"""INSERT INTO ids SELECT {_NTH_HASH}, substr(?,
                CAST((n.value >> {_LOW_BITS}) + 1 AS INTEGER),
                CAST(n.value & {(1 << _LOW_BITS) - 1} AS INTEGER))
            FROM {{numbers}} AS n WHERE true {conflict}""",
            keys[part].tobytes(),
            records.data[starts[part.start] :][: lengths.sum()].tobytes(),
            json.dumps(((offsets << _LOW_BITS) + lengths).tolist()),
        )


def delete(transaction: Transaction, keys: Array) -> None:
    for part in _statements(len(keys)):
        transaction.run(
            f"DELETE FROM ids WHERE hash IN (SELECT {_NTH_HASH} FROM {{numbers}} AS n)",
            keys[part].tobytes(),
            _zeros(len(keys[part])),
        )


def _statements(count: int) -> list[slice]:
    """SQLite keeps a copy of every page that a statement changes, so each changes only so many."""
    return [slice(start, start + 2_000) for start in range(0, count, 2_000)]


def note_arrivals(transaction: Transaction, monitor: int, keys: Array, now: float) -> None:
    if len(keys):
        row = (monitor, int(now), new_id(), keys.tobytes())
        transaction.run("INSERT INTO arrivals VALUES (?, ?, ?, ?)", *row)


def has_arrivals(transaction: Transaction, monitor: int, before: int) -> bool:
    sql = "SELECT 1 FROM arrivals WHERE monitor = ? AND received < ? LIMIT 1"
    return transaction.one(sql, monitor, before) is not None


def take_arrivals(transaction: Transaction, monitor: int, before: int, about: int) -> Array:
    """Remove the oldest arrivals, of about so many ids, and return their hashes in order."""
    oldest = transaction.all(
        """SELECT received, id, length(hashes) FROM arrivals
        WHERE monitor = ? AND received < ? ORDER BY received, id LIMIT 2000""",
        monitor,
        before,
    )
    if not oldest:
        return np.empty(0, HASH)
    enough = np.searchsorted(np.cumsum([size for *_, size in oldest]), about * HASH.itemsize)
    received, id_, _ = oldest[min(int(enough), len(oldest) - 1)]
    chosen = "FROM arrivals WHERE monitor = ? AND (received, id) <= (?, ?)"
    taken = transaction.all(f"SELECT hashes {chosen}", monitor, received, id_)
    transaction.run(f"DELETE {chosen}", monitor, received, id_)
    return np.unique(np.frombuffer(b"".join(data for (data,) in taken), HASH))
