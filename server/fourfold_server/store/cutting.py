"""Cuts the cells of a removal out of a monitor's blocks and journal.

The new blocks are worked out with no lock held. Under the lock, only what has changed meanwhile is
worked out again, so that other writers hardly wait.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fourfold_server import limits
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import OverLimit
from fourfold_server.removals import Removal
from fourfold_server.state import StoredMonitor
from fourfold_server.store import bundles, segments
from fourfold_server.store import counts as stored
from fourfold_server.store.counts import Block
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import LOST_SHARD, PAIRS_SHARD, POOLED_SHARD, UNSEGMENTED_SHARD
from fourfold_server.tally import codec
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts, total
from fourfold_server.tally.table import Table

_WITHOUT_SEGMENTS = ("lost", "pair_rates")  # These go only where every segment does.
_ONE_FOR_EACH_ROW = ("decisions", "lists")  # Each prediction is counted once, in one of these.


class Taken(NamedTuple):
    """How many predictions a removal takes."""

    predictions: int = 0  # That were served.
    shadows: int = 0

    def plus(self, other: Taken) -> Taken:
        return Taken(self.predictions + other.predictions, self.shadows + other.shadows)


def covers(
    transaction: Transaction, monitor: StoredMonitor, removal: Removal, times: Array, segment: Array
) -> Array:
    """Which rows, of these Unix times and segments, a removal took if they had come before it."""
    taken = (times >= 60 * removal.start) & (times < 60 * removal.end)
    taken[taken] = segments.matching(
        transaction, monitor.id, segment[taken], removal.where, removal.where_not
    )
    return np.asarray(taken)


class _BucketCut(NamedTuple):
    old: list[Block]
    new: list[tuple[Block, bytes]]
    taken: Taken


class _CommitCut(NamedTuple):
    row: stored.JournalRow
    entries: int  # That are left.
    left: bytes | None  # None if the commit has nothing to cut.
    taken: Taken


class Cut:
    """One removal from one monitor's counts. Its range must begin and end at edges of buckets."""

    def __init__(self, removal: Removal) -> None:
        self._removal = removal
        self._buckets: dict[frozenset[Block], _BucketCut] = {}
        self._commits: dict[stored.JournalRow, _CommitCut] = {}
        self._rewritten = self._bytes = 0

    def work_out(self, transaction: Transaction, monitor: StoredMonitor) -> Taken:
        """Prepare for the store as this transaction sees it, keeping what still holds."""
        if self._rewritten != monitor.state.rewritten:
            self._rewritten, self._commits = monitor.state.rewritten, {}
        together, buckets = defaultdict(list), Buckets.at(monitor.state.clock)
        blocks = stored.list_blocks(transaction, monitor.id, *self._removal[:2])
        starts = buckets.start(np.array([block.bucket for block in blocks], np.int64)).tolist()
        for block, start in zip(blocks, starts, strict=True):
            together[start].append(block)
        self._buckets = {
            (key := frozenset(members)): self._buckets.get(key)
            or self._cut_bucket(transaction, monitor, start, members)
            for start, members in together.items()
        }
        self._commits = {
            row: self._commits.get(row) or self._cut_commit(transaction, monitor, row)
            for row in stored.list_journal(transaction, monitor.id)
            if row.position > monitor.state.folded
        }
        cuts: list[_BucketCut | _CommitCut] = [*self._buckets.values(), *self._commits.values()]
        return reduce(Taken.plus, (cut.taken for cut in cuts), Taken())

    def apply(self, transaction: Transaction, monitor: StoredMonitor) -> None:
        """Store what was last worked out, in this transaction and under the monitor's lock."""
        for cut in self._buckets.values():
            stored.replace_blocks(transaction, monitor.id, cut.old, cut.new)
        for row, entries, left, _ in self._commits.values():
            if left is not None:
                stored.rewrite_commit(transaction, monitor, row, entries, left)
        bundles.delete_within(transaction, monitor.id, *self._removal[:2])
        stored.note_rewrite(monitor.state)
        if self._removal.has_every_segment:
            monitor.state.leave_out_of_span(*self._removal[:2])

    def _cut_bucket(
        self, transaction: Transaction, monitor: StoredMonitor, bucket: int, blocks: Sequence[Block]
    ) -> _BucketCut:
        old, new, taken, pooled, pool_changes = [], [], Taken(), Counts(), False
        whole, max_bins = self._removal.has_every_segment, monitor.settings.max_bins
        for block in blocks:
            stop_if_abandoned()
            if block.shard == POOLED_SHARD:
                continue
            counts = stored.read_block(transaction, monitor.id, block)
            left, its_share = self._divide(transaction, monitor, counts)
            taken = taken.plus(its_share)
            is_pooled = block.shard not in (UNSEGMENTED_SHARD, PAIRS_SHARD, LOST_SHARD)
            if is_pooled and left:
                pooled = total([pooled, stored.pooled(left)])
                pooled = pooled.compacted(max_bins) if len(pooled) > CHUNK_ENTRIES else pooled
            if len(left) < len(counts):
                old.append(block)
                new.append(stored.new_block(block.shard, bucket, left, lasting=True))
                pool_changes |= is_pooled
        # Summed anew rather than subtracted from, so that its bins are as fine as if the rows had
        # never come.
        if pool_changes or whole:
            old += [block for block in blocks if block.shard == POOLED_SHARD]
            pooled = pooled.compacted(max_bins, thorough=True)
            new.append(stored.new_block(POOLED_SHARD, bucket, pooled, lasting=True))
        self._bytes += sum(len(data) for _, data in new)
        if self._bytes > limits.REWRITTEN_BYTES:
            raise OverLimit(
                f"the removal would rewrite over {limits.REWRITTEN_BYTES // limits.MIB} MiB of"
                " other segments' counts at once; remove a shorter range at a time"
            )
        return _BucketCut(old, new, taken)

    def _cut_commit(
        self, transaction: Transaction, monitor: StoredMonitor, row: stored.JournalRow
    ) -> _CommitCut:
        commits = stored.read_journal(transaction, monitor.id, row.position - 1, row.position)
        counts, (start, end) = total([*commits]), self._removal[:2]

        def in_range(table: Table) -> Array:
            return (table["bucket"] >= start) & (table["bucket"] < end)

        inside = counts.where(in_range)
        left, taken = self._divide(transaction, monitor, inside)
        if len(left) == len(inside):
            return _CommitCut(row, row.entries, None, taken)
        left = total([left, counts.where(lambda table: ~in_range(table))])
        return _CommitCut(row, len(left), codec.encode(left), taken)

    def _divide(
        self, transaction: Transaction, monitor: StoredMonitor, counts: Counts
    ) -> tuple[Counts, Taken]:
        """Of counts within the range, those that stay, and how many predictions go."""
        removal, left, taken = self._removal, {}, Taken()
        for name, table in counts.parts.items():
            goes = np.asarray(removal.has_every_segment)
            if not goes and name not in _WITHOUT_SEGMENTS:
                goes = segments.matching(
                    transaction, monitor.id, table["segment"], removal.where, removal.where_not
                )
            left[name] = table.take(~goes)
            if name in _ONE_FOR_EACH_ROW:
                rows = table.full("rows").astype(np.int64) * goes
                shadows = int((rows * (table["shadow"] != 0)).sum())
                taken = taken.plus(Taken(int(rows.sum()) - shadows, shadows))
        return Counts(**left), taken
