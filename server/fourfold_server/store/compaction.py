"""Folding the journal into blocks, and merging and rolling up blocks. None of it changes a total.

Each step does its sums outside the monitor's lock, and then commits only if no other replica has
done the same step meanwhile.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fourfold_server.clock import Time
from fourfold_server.removals import EVERY_BUCKET
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts as stored
from fourfold_server.store import monitors
from fourfold_server.store.counts import Block
from fourfold_server.store.database import Database, Raced, Transaction
from fourfold_server.store_format import (
    LOST_SHARD,
    MIXED_SHARD,
    PAIRS_SHARD,
    POOLED_SHARD,
    UNSEGMENTED,
    UNSEGMENTED_SHARD,
)
from fourfold_server.tally import pairs
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.counts import (
    CHUNK_ENTRIES,
    ENTRIES_PER_BIN,
    MOST_CHUNK_BYTES,
    Counts,
    chunk_entries,
    total,
)
from fourfold_server.tasks.registry import task_of

# The journal is folded once it has this many commits, or a chunk's entries, or is this old.
_FOLD_COMMITS = 1_000
_FOLD_SECONDS = 600
# This much of the folded journal stays, so that cached sums can catch up from it.
_KEPT_COMMITS = 5_000
_KEPT_ENTRIES = 2 * CHUNK_ENTRIES
_MERGE_ENTRIES = 2 * CHUNK_ENTRIES  # In memory at once.
_SMALL_BLOCK = 2_048  # Reading a block costs about as much as this many entries.


def fold(database: Database, name: str, time: Time) -> int:
    """Fold and trim some of the journal, if that is due. Returns the work done, in entries."""
    stale = time.now - _FOLD_SECONDS
    with database.read() as transaction:
        monitor = monitors.load(transaction, name)
        journal = stored.list_journal(transaction, monitor.id)
        fresh = [row for row in journal if row.position > monitor.state.folded]
        due = len(fresh) >= _FOLD_COMMITS or monitor.state.backlog >= CHUNK_ENTRIES
        if not (due or (fresh and fresh[0].received < stale)):
            fresh = []
        fresh, counts = _read_first(transaction, monitor, fresh)
        folded = fresh[-1].position if fresh else monitor.state.folded
        trimmed = _trimmable([row for row in journal if row.position <= folded], stale)
        if not fresh and not trimmed:
            return 0
    entries = sum(row.entries for row in fresh)
    blocks = list(_as_blocks(monitor, counts, monitor.state.rolled_up(time)))
    with monitors.changing(database, monitor, time) as (transaction, locked):
        state = locked.state
        if (state.folded, state.rewritten) != (monitor.state.folded, monitor.state.rewritten):
            raise Raced("the journal has been folded or rewritten meanwhile")
        stored.replace_blocks(transaction, monitor.id, [], blocks)
        stored.trim_journal(transaction, monitor.id, trimmed)
        state.folded, state.trimmed = folded, max(state.trimmed, trimmed)
        state.backlog -= entries
    # A small fold counts as a chunk, so that a trickle of them cannot keep upkeep to itself.
    return max(entries, CHUNK_ENTRIES) if fresh else 0


def _fold_entries(monitor: StoredMonitor) -> int:
    """The entries to fold at once: if memory allows, enough to bin the scores of every segment."""
    cells = len(task_of(monitor.settings).scored_classes) * monitor.state.segment_combinations
    entries = chunk_entries(bins := cells * monitor.settings.max_bins)
    return entries if entries > ENTRIES_PER_BIN * bins else CHUNK_ENTRIES


def _read_first(
    transaction: Transaction, monitor: StoredMonitor, commits: Sequence[stored.JournalRow]
) -> tuple[list[stored.JournalRow], Counts]:
    """As many of these commits as are folded at once, and their counts."""
    ends, most = np.cumsum([row.entries for row in commits]), _fold_entries(monitor)
    terms, taken, entries, size, after = list[Counts](), 0, 0, 0, monitor.state.folded
    while taken < len(commits) and entries < most and size < MOST_CHUNK_BYTES:
        taken = min(int(np.searchsorted(ends, entries + CHUNK_ENTRIES)) + 1, len(commits))
        read = [*stored.read_journal(transaction, monitor.id, after, commits[taken - 1].position)]
        terms, size = terms + read, size + sum(counts.nbytes for counts in read)
        entries, after = int(ends[taken - 1]), commits[taken - 1].position
        if _are_spread_over_time(terms):  # Then more of them would fill no cell's bins.
            break
    return list(commits[:taken]), total(terms)


def _are_spread_over_time(commits: Sequence[Counts]) -> bool:
    """As a backfill is. Live rows lie in a bucket or two."""
    tables, entries = [counts["scores"] for counts in commits], Counter[int]()
    for scores in tables:
        if scores and not scores["bucket"].ndim:
            entries[int(scores["bucket"])] += len(scores)
    return 3 * max(entries.values(), default=0) <= sum(map(len, tables))


def merge(database: Database, name: str, time: Time) -> bool:
    """Merge some blocks. Returns whether there were any to merge."""
    merges = []
    with database.read() as transaction:
        monitor = monitors.load(transaction, name)
        listed = stored.list_blocks(transaction, monitor.id)
        for bucket, blocks in _merges(listed, monitor.state.rolled_up(time)):
            counts = total([stored.read_block(transaction, monitor.id, b) for b in blocks])
            merges.append((bucket, blocks, counts))
    if not merges:
        return False
    old, new = [], []
    while merges:
        bucket, blocks, counts = merges.pop()
        merged = counts.compacted(monitor.settings.max_bins, thorough=True)
        shard = blocks[0].shard
        by_shard = stored.spread(monitor, merged) if shard == MIXED_SHARD else {shard: merged}
        old += blocks
        new += [stored.new_block(s, bucket, part, lasting=True) for s, part in by_shard.items()]
    with monitors.changing(database, monitor, time) as (transaction, _):
        stored.replace_blocks(transaction, monitor.id, old, new)
    return True


def net_erased_pairs(database: Database, name: str, time: Time) -> bool:
    """Merge all the pairs of one bucket that may have erased ids, so that their entries cancel.

    Returns whether there was any such work.
    """
    with database.read() as transaction:
        monitor = monitors.load(transaction, name)
        state, buckets = monitor.state, monitor.state.rolled_up(time)
        folded = (m for m in state.erased_pairs if m[1] <= state.folded or not state.backlog)
        if not (mark := next(folded, None)):
            return False
        is_everywhere = mark[0] == EVERY_BUCKET
        span = () if is_everywhere else (int(buckets.start(mark[0])), int(buckets.end(mark[0])))
        blocks = stored.list_blocks(transaction, monitor.id, *span)
        old, marks = [block for block in blocks if block.shard == PAIRS_SHARD], []
        if is_everywhere:
            # An id's record does not say where `replace` moved it from. There, its entry and the
            # one that took it back lie in different blocks.
            starts = Counter(buckets.start(np.array([b.bucket for b in old], np.int64)).tolist())
            old, marks = [], [[start, mark[1]] for start, count in starts.items() if count > 1]
        counts = total([stored.read_block(transaction, monitor.id, block) for block in old])
    netted = counts.compacted(monitor.settings.max_bins, thorough=True)
    new = [stored.new_block(PAIRS_SHARD, start, netted, lasting=True) for start in span[:1]]
    with monitors.changing(database, monitor, time) as (transaction, locked):
        stored.replace_blocks(transaction, monitor.id, old, new)
        others = [m for m in locked.state.erased_pairs if m != mark and m not in marks]
        locked.state.erased_pairs = others + marks
    return True


def _trimmable(folded: Sequence[stored.JournalRow], stale: float) -> int:
    """The latest position that need not be kept, or 0."""
    entries = 0
    for count, row in enumerate(reversed(folded)):
        entries += row.entries
        if count >= _KEPT_COMMITS or entries > _KEPT_ENTRIES or row.received < stale:
            return row.position
    return 0


def _as_blocks(
    monitor: StoredMonitor, counts: Counts, buckets: Buckets
) -> Iterator[tuple[Block, bytes]]:
    max_bins = monitor.settings.max_bins
    counts = counts.map(lambda table: table.replace(bucket=buckets.start(table["bucket"])))
    for (bucket,), parts in counts.split("bucket").items():
        whole = parts.without({*pairs.PARTS, "lost"})
        segmented = whole.where(lambda table: table["segment"] != UNSEGMENTED).compacted(max_bins)
        by_shard = {
            UNSEGMENTED_SHARD: whole.where(lambda table: table["segment"] == UNSEGMENTED),
            POOLED_SHARD: stored.pooled(segmented),
            PAIRS_SHARD: parts.only(pairs.PARTS),
            LOST_SHARD: parts.only({"lost"}),
        }
        by_shard = {shard: piece.compacted(max_bins) for shard, piece in by_shard.items() if piece}
        for shard, piece in (by_shard | stored.spread(monitor, segmented)).items():
            if piece:
                yield stored.new_block(shard, bucket, piece, lasting=False)


def _merges(blocks: Sequence[Block], buckets: Buckets) -> Iterator[tuple[int, list[Block]]]:
    """Some sets of blocks to merge, with the bucket of each, that fit in memory together.

    A block joins the smaller ones of its bucket only when they come to half its size. So a few
    late labels do not rewrite a whole day, and a bucket has only a handful of blocks.
    """
    together = defaultdict(list)
    starts = buckets.start(np.array([block.bucket for block in blocks], np.int64)).tolist()
    for block, start in zip(blocks, starts, strict=True):
        together[block.shard, start].append(block)
    room = _MERGE_ENTRIES
    for (_, start), members in together.items():
        members.sort(key=lambda block: block.entries)
        chosen = entries = 0
        for count, block in enumerate(members, 1):
            if entries + block.entries > _MERGE_ENTRIES + CHUNK_ENTRIES // 10:
                break
            if count > 1 and block.entries <= 2 * entries + _SMALL_BLOCK:
                chosen = count
            entries += block.entries
        if chosen:
            yield start, members[:chosen]
            room -= sum(block.entries + _SMALL_BLOCK for block in members[:chosen])
            if room <= _MERGE_ENTRIES // 2:
                return
