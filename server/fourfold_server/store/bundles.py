"""Copies of many blocks in one row, so that a query without a cached sum has little to read.

They hold what a query reads if it names no segment. Old blocks are summed, some weeks to a bundle.
The latest ones are only laid end to end, since windows begin among them.

A bundle is read only while its range has the very blocks that it was made of. So none can be out
of date, whatever happens to the blocks, and any may be deleted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fourfold_server.clock import Time
from fourfold_server.errors import DamagedData
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts as stored
from fourfold_server.store import monitors
from fourfold_server.store.counts import Block
from fourfold_server.store.database import Database, Raced, Transaction
from fourfold_server.store_format import DAY, HOUR, POOLED_SHARD, UNSEGMENTED_SHARD
from fourfold_server.tally import codec
from fourfold_server.tally.counts import Counts, in_chunks, total

_SHARDS = (POOLED_SHARD, UNSEGMENTED_SHARD)
_SUMMED_SPAN = 32 * DAY  # A late label has this much summed anew.
_FEWEST_BLOCKS = 4  # Fewer are as quickly read one by one.
_MOST_UNSUMMED = 250_000  # Entries. Blocks that have more are large enough as they are.
_DROPPED_BITS = 17  # Of each block's random id, so that their sum fits in 63 bits.


class Bundle(NamedTuple):
    start: int
    stop: int  # The minute after its last bucket's first.
    is_summed: bool  # So all its entries are in the bucket `start`.
    fingerprint: int  # The sum of its blocks' ids.

    @classmethod
    def of(cls, blocks: Sequence[Block], is_summed: bool) -> Bundle:
        buckets = [block.bucket for block in blocks]
        fingerprint = sum(block.id >> _DROPPED_BITS for block in blocks)
        return cls(min(buckets), max(buckets) + 1, is_summed, fingerprint)

    def is_sum_within(self, start: int, end: int) -> bool:
        return self.is_summed and start <= self.start and self.stop <= end


_LISTED = "SELECT start, stop, summed = 1, fingerprint FROM bundles WHERE monitor = ?"
_ONE = "bundles WHERE monitor = ? AND start = ?"


def current(transaction: Transaction, monitor: int) -> list[Bundle]:
    """The bundles that still match their blocks, in order of time."""
    sql = f"""{_LISTED} AND fingerprint = (
        SELECT sum(id >> {_DROPPED_BITS}) FROM blocks WHERE blocks.monitor = bundles.monitor
        AND shard IN {_SHARDS} AND bucket >= start AND bucket < stop) ORDER BY start"""
    return [Bundle(*row) for row in transaction.all(sql, monitor)]


def read(transaction: Transaction, monitor: int, bundle: Bundle) -> Iterator[Counts]:
    """The bundle's counts, or if those are damaged, its blocks'."""
    with suppress(DamagedData):
        (data,) = transaction.one(f"SELECT counts FROM {_ONE}", monitor, bundle.start)
        return iter([codec.decode(data)])
    return read_blocks(transaction, monitor, bundle.start, bundle.stop)


def read_blocks(transaction: Transaction, monitor: int, start: int, end: int) -> Iterator[Counts]:
    """The blocks that a bundle of this range would be made of."""
    for shard in _SHARDS if start < end else ():
        yield from stored.read_shard(transaction, monitor, shard, start, end)


def delete_within(transaction: Transaction, monitor: int, start: int, end: int) -> None:
    """Delete the bundles that reach into a range."""
    sql = "DELETE FROM bundles WHERE monitor = ? AND stop > ? AND start < ?"
    transaction.run(sql, monitor, start, end)


def renew(database: Database, name: str, time: Time) -> bool:
    """Make one bundle that is lacking, or delete those that are not wanted. Says if it did."""
    with database.read() as transaction:
        monitor = monitors.load(transaction, name)
        wanted = _wanted(stored.list_blocks(transaction, monitor.id), time)
        held = {Bundle(*row) for row in transaction.all(_LISTED, monitor.id)}
        if held == set(wanted):
            return False
        new = next((bundle for bundle in wanted if bundle not in held), None)
        data = new and codec.encode(_counts_of(transaction, monitor, new), lasting=True)
    with monitors.changing(database, monitor, time) as (transaction, locked):
        if locked.state.rewritten != monitor.state.rewritten:
            raise Raced("the bundle may hold rows that have been removed meanwhile")
        for bundle in [new] if new else held - set(wanted):
            delete_within(transaction, monitor.id, bundle.start, bundle.stop)
        if new:
            row = monitor.id, new.start, new.stop, int(new.is_summed), new.fingerprint, data
            transaction.run("INSERT INTO bundles VALUES (?, ?, ?, ?, ?, ?)", *row)
    return True


def _wanted(blocks: Sequence[Block], time: Time) -> list[Bundle]:
    summed_before = (int(time.earliest // 60) - DAY) // HOUR * HOUR  # Where the last 24h begin.
    spans, latest = defaultdict[int, list[Block]](list), list[Block]()
    for block in blocks:
        if block.shard in _SHARDS:
            is_old = block.bucket < summed_before
            (spans[block.bucket // _SUMMED_SPAN] if is_old else latest).append(block)
    groups = [(members, True) for members in spans.values()]
    if sum(block.entries for block in latest) <= _MOST_UNSUMMED:
        groups.append((latest, False))
    return [Bundle.of(*group) for group in groups if len(group[0]) >= _FEWEST_BLOCKS]


def _counts_of(transaction: Transaction, monitor: StoredMonitor, bundle: Bundle) -> Counts:
    if not bundle.is_summed:
        return total([*read_blocks(transaction, monitor.id, bundle.start, bundle.stop)])
    # Each hour a sum gains a block or two, and need not be made anew for that.
    terms, rest = list[Counts](), bundle.start
    for earlier in current(transaction, monitor.id):
        if earlier.start == rest and earlier.is_sum_within(rest, bundle.stop):
            terms, rest = [*terms, *read(transaction, monitor.id, earlier)], earlier.stop
    summed = total(terms)
    for chunk in in_chunks(read_blocks(transaction, monitor.id, rest, bundle.stop)):
        summed = _in_one_bucket(total([summed, chunk]), bundle.start)
        summed = summed.compacted(monitor.settings.max_bins, thorough=True)
    return summed


def _in_one_bucket(counts: Counts, bucket: int) -> Counts:
    return counts.map(lambda table: table.replace(bucket=np.int32(bucket)))
