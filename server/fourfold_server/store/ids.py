"""The id index: one record for each id, behind `get`, `put` and `expire`.

Each statement takes a whole column as one parameter and cuts it up in SQL. A statement for each
id would cost more in Python than in the database, and would queue for the GIL every time.
"""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fourfold_server.rows.records import HASH, Records
from fourfold_server.state import new_id
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import ID_BYTES
from fourfold_server.tally.table import Array

_NTH_HASH = f"substr(?, CAST(n.key * {ID_BYTES} + 1 AS INTEGER), {ID_BYTES})"
_LOW_BITS = 24  # A record's length goes in these, and its position above, to make one number.
_BYTES_AT_A_TIME = 16 << 20
_EXPIRED_AT_A_TIME = 16_000  # Keeps other writers waiting for a fraction of a second.


class Written(NamedTuple):
    keys: Array
    records: Records
    renewed: Array  # Which of them begin their retention now.


def _zeros(count: int) -> str:
    return f"[{'0,' * (count - 1)}0]"


def get(
    transaction: Transaction, keys: Array, at_a_time: int, largest: int | None
) -> Iterator[tuple[slice, Records]]:
    """The records of sorted hashes, in parts that fit in memory, each with its place among them.

    `largest` is the size of a record, if known. Records may be put meanwhile.
    """
    sizes = _look_up(transaction, keys, "NULL").lengths if largest is None else None
    start = 0
    while start < len(keys):
        part = slice(start, start + at_a_time)
        if sizes is None:
            yield part, _look_up(transaction, keys[part], "{joined_records}")
        else:
            fitting = np.searchsorted(np.cumsum(sizes[part]), _BYTES_AT_A_TIME) + 1
            part = slice(start, start + min(int(fitting), at_a_time))
            found = _look_up(transaction, keys[part][sizes[part] > 0], "{joined_records}")
            yield part, Records(sizes[part], found.data)
        start = part.stop


def _look_up(transaction: Transaction, wanted: Array, content: str) -> Records:
    if not len(wanted):
        return Records.absent(0)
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


def put(transaction: Transaction, monitor: int, written: Written, now: int, all_new: bool) -> None:
    """Store records. It is faster if none of the keys has one yet."""
    keys, records, renewed = written
    if renewed.any():
        row = (monitor, now, new_id(), keys[renewed].tobytes())
        transaction.run("INSERT INTO arrivals VALUES (?, ?, ?, ?)", *row)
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


def expire(
    transaction: Transaction,
    monitor: int,
    before: int,
    choose: Callable[[Records], Array],
    largest: int | None,
) -> bool:
    """Of some records renewed before a time, delete the chosen. Returns whether there were any."""
    keys = _take_arrivals(transaction, monitor, before)
    for some, records in get(transaction, keys, _EXPIRED_AT_A_TIME, largest):
        chosen = keys[some][choose(records)]
        for part in _statements(len(chosen)):
            sql = f"DELETE FROM ids WHERE hash IN (SELECT {_NTH_HASH} FROM {{numbers}} AS n)"
            transaction.run(sql, chosen[part].tobytes(), _zeros(len(chosen[part])))
    return len(keys) > 0


def _statements(count: int) -> list[slice]:
    """SQLite keeps a copy of every page that a statement changes, so each changes only so many."""
    return [slice(start, start + 2_000) for start in range(0, count, 2_000)]


def any_expired(transaction: Transaction, monitor: int, before: int) -> bool:
    sql = "SELECT 1 FROM arrivals WHERE monitor = ? AND received < ? LIMIT 1"
    return transaction.one(sql, monitor, before) is not None


def _take_arrivals(transaction: Transaction, monitor: int, before: int) -> Array:
    """Remove the oldest arrivals, and return their hashes in order."""
    oldest = transaction.all(
        """SELECT received, id, length(hashes) FROM arrivals
        WHERE monitor = ? AND received < ? ORDER BY received, id LIMIT 2000""",
        monitor,
        before,
    )
    if not oldest:
        return np.empty(0, HASH)
    enough = np.searchsorted(
        np.cumsum([size for *_, size in oldest]), _EXPIRED_AT_A_TIME * ID_BYTES
    )
    received, id_, _ = oldest[min(int(enough), len(oldest) - 1)]
    chosen = "FROM arrivals WHERE monitor = ? AND (received, id) <= (?, ?)"
    taken = transaction.all(f"SELECT hashes {chosen}", monitor, received, id_)
    transaction.run(f"DELETE {chosen}", monitor, received, id_)
    return np.unique(np.frombuffer(b"".join(data for (data,) in taken), HASH))
