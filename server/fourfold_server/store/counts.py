"""A monitor's counts: the blocks, plus the journal since it was last folded into them.

A commit only appends to the journal, however many cells it touches. A query that has a sum from
an earlier position only needs the journal since then.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fourfold_server.state import State, StoredMonitor, new_id
from fourfold_server.store.database import Raced, Transaction
from fourfold_server.store_format import MIXED_SHARD, shard_width
from fourfold_server.tally import codec
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import Counts
from fourfold_server.tasks.registry import task_of

# A bucket is spread over shards once they would each get about this many entries, or it is huge.
_ENTRIES_PER_SHARD = 4_096
_MOST_MIXED_ENTRIES = 500_000


class Block(NamedTuple):
    shard: int
    bucket: int
    id: int
    entries: int


class JournalRow(NamedTuple):
    position: int
    received: int
    entries: int


def shards(monitor: StoredMonitor, segments: Array) -> Array:
    """The shard of each of these segments."""
    width = width_of_shards(monitor)
    return (segments.astype(np.int16, copy=False) + (width - 1)) // width


def width_of_shards(monitor: StoredMonitor) -> int:
    """The segments in one shard. It stays what it was when classes are added."""
    bins = len(task_of(monitor.settings).scored_classes) * monitor.settings.max_bins
    return monitor.state.shard_width or shard_width(bins)


def pooled(segmented: Counts) -> Counts:
    """What counts that have segments add to the pooled shard."""
    served = segmented.where(lambda table: table["shadow"] == 0)
    return served.map(lambda table: table.replace(segment=None, shadow=None))


def spread(monitor: StoredMonitor, segmented: Counts) -> dict[int, Counts]:
    """One bucket's counts, by the shard that they belong in."""
    last_shard = int(shards(monitor, np.array(monitor.state.segment_combinations + 1)))
    if len(segmented) < min(last_shard * _ENTRIES_PER_SHARD, _MOST_MIXED_ENTRIES):
        return {MIXED_SHARD: segmented}
    sharded = segmented.map(lambda table: table.replace(shard=shards(monitor, table["segment"])))
    pieces = sharded.split("shard").items()
    return {shard: piece.map(lambda table: table.replace(shard=None)) for (shard,), piece in pieces}


def append(transaction: Transaction, monitor: StoredMonitor, counts: Counts, now: float) -> None:
    state = monitor.state
    if state.history_from:  # An id may outlive its counts, and then has none to correct.
        counts = counts.where(lambda table: table["bucket"] >= state.history_from)
    if entries := len(counts):
        _step_on(state)
        row = (monitor.id, state.journaled, int(now), entries, codec.encode(counts))
        transaction.run("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", *row)
        state.backlog += entries


def _step_on(state: State) -> None:
    # By a random step: a store that is put back to an earlier moment will not come to the same
    # positions again, so no replica can take its own cached sums for part of the new history.
    state.journaled += 1 + secrets.randbits(24)


def note_rewrite(state: State) -> None:
    """Note that counts have changed other than by the journal, so that no earlier sum is used."""
    _step_on(state)
    state.rewritten = state.journaled


def rewrite_commit(
    transaction: Transaction, monitor: StoredMonitor, row: JournalRow, entries: int, data: bytes
) -> None:
    sql = "UPDATE journal SET entries = ?, counts = ? WHERE monitor = ? AND position = ?"
    transaction.run(sql, entries, data, monitor.id, row.position)
    monitor.state.backlog += entries - row.entries


def leads_on_from(transaction: Transaction, monitor: StoredMonitor, position: int) -> bool:
    """Whether the journal has been at this position, and still has all that came after."""
    state, sql = monitor.state, "SELECT 1 FROM journal WHERE monitor = ? AND position = ?"
    if position < state.rewritten:
        return False
    known = (
        position in (state.journaled, state.trimmed) or state.trimmed < position == state.rewritten
    )
    return known or transaction.one(sql, monitor.id, position) is not None


def list_journal(transaction: Transaction, monitor: int) -> list[JournalRow]:
    sql = "SELECT position, received, entries FROM journal WHERE monitor = ? ORDER BY position"
    return [JournalRow(*row) for row in transaction.all(sql, monitor)]


def read_journal(transaction: Transaction, monitor: int, after: int, to: int) -> Iterator[Counts]:
    if after < to:
        sql = "SELECT counts FROM journal WHERE monitor = ? AND position > ? AND position <= ?"
        for (data,) in transaction.each(sql, monitor, after, to):
            yield codec.decode(data)


def trim_journal(transaction: Transaction, monitor: int, to: int) -> None:
    transaction.run("DELETE FROM journal WHERE monitor = ? AND position <= ?", monitor, to)


def list_blocks(
    transaction: Transaction, monitor: int, start: int = 0, end: int = 1 << 31
) -> list[Block]:
    sql = """SELECT shard, bucket, id, entries FROM blocks
        WHERE monitor = ? AND bucket >= ? AND bucket < ?"""
    return [Block(*row) for row in transaction.all(sql, monitor, start, end)]


def read_shard(
    transaction: Transaction, monitor: int, shard: int, start: int, end: int
) -> Iterator[Counts]:
    sql = """SELECT bucket, counts FROM blocks
        WHERE monitor = ? AND shard = ? AND bucket >= ? AND bucket < ? ORDER BY bucket"""
    for bucket, data in transaction.each(sql, monitor, shard, start, end):
        counts = codec.decode(data)
        for table in counts.parts.values():
            table.columns["bucket"] = np.array(bucket, np.int32)
        yield counts


_ONE_BLOCK = "blocks WHERE monitor = ? AND shard = ? AND bucket = ? AND id = ?"


def read_block(transaction: Transaction, monitor: int, block: Block) -> Counts:
    row = transaction.one(f"SELECT counts FROM {_ONE_BLOCK}", monitor, *block[:3])
    if row is None:
        raise Raced("another replica has merged the block")
    return codec.decode(row[0])


def new_block(shard: int, bucket: int, counts: Counts, lasting: bool) -> tuple[Block, bytes]:
    data = codec.encode(counts.map(lambda table: table.replace(bucket=None)), lasting)
    return Block(shard, bucket, new_id(), len(counts)), data


def replace_blocks(
    transaction: Transaction, monitor: int, old: Sequence[Block], new: Sequence[tuple[Block, bytes]]
) -> None:
    for block in old:
        if not transaction.run(f"DELETE FROM {_ONE_BLOCK}", monitor, *block[:3]):
            raise Raced("another replica has merged the block")
    rows = [(monitor, *block, data) for block, data in new if block.entries]
    transaction.run_many("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)", rows)
