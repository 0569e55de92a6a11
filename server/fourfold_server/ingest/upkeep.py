"""Background work: fold the journal into blocks, merge and roll up blocks, and expire ids.

None of it changes any total. Each step does its sums outside the monitor's lock, and then commits
only if no other replica has done the same step meanwhile.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.clock import Clock
from fourfold_server.errors import NotFound
from fourfold_server.fault_log import FaultLog
from fourfold_server.ingest import join, list_join
from fourfold_server.ingest.context import Context
from fourfold_server.store import counts as stored
from fourfold_server.store import deleted, ids, monitors, producers
from fourfold_server.store.counts import Block
from fourfold_server.store.database import Database, Raced
from fourfold_server.store.monitors import StoredMonitor
from fourfold_server.store.segments import UNSEGMENTED
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts, total

_PERIOD_SECONDS = 5
# The journal is folded once it has this many commits, or a chunk's entries, or is this old.
_FOLD_COMMITS = 1_000
_FOLD_SECONDS = 600
# This much of the folded journal stays, so that cached sums can catch up from it.
_KEPT_COMMITS = 5_000
_KEPT_ENTRIES = 2 * CHUNK_ENTRIES
_BACKLOG_LIMIT = 24 * CHUNK_ENTRIES
_MERGE_ENTRIES = 2 * CHUNK_ENTRIES
_SMALL_BLOCK = 2_048
_IDS_AT_A_TIME = 20_000


class Upkeep:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._faults = FaultLog(__name__)
        self._rolled_up: dict[int, Buckets] = {}
        self._working = threading.Lock()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._loop, name="fourfold-upkeep", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    def keep_pace(self, monitor: StoredMonitor) -> None:
        """After a commit: start folding early if much is waiting, and help if far too much is."""
        if monitor.state.backlog > _BACKLOG_LIMIT // 2:
            self._wake.set()
        if (excess := monitor.state.backlog - _BACKLOG_LIMIT) > 0:
            for step in (self._fold, self._merge):
                self._repeat(step, monitor.settings.name, excess // CHUNK_ENTRIES + 1)

    def run(self) -> None:
        """Do all that is due."""
        with self._database.read() as transaction:
            everyone = monitors.load_all(transaction)
            gone = deleted.listed(transaction)
        for monitor in everyone:
            self._tend(monitor)
        self._rolled_up = {m.id: self._rolled_up[m.id] for m in everyone if m.id in self._rolled_up}
        for monitor_id in gone:
            for _ in deleted.clear(self._database, monitor_id):
                if self._closing:
                    return
        self._database.tidy()

    def _loop(self) -> None:
        while True:
            self._wake.wait(_PERIOD_SECONDS)
            self._wake.clear()
            if self._closing:
                return
            with self._logged("the store"):
                self.run()

    def _tend(self, monitor: StoredMonitor) -> None:
        name, buckets = monitor.settings.name, self._buckets(monitor)
        self._repeat(self._expire, name)
        folded = self._repeat(self._fold, name, _BACKLOG_LIMIT // CHUNK_ENTRIES)
        new_hour = self._rolled_up.get(monitor.id) != buckets
        if folded or new_hour:
            self._repeat(self._merge, name)
        if new_hour:
            self._repeat(self._forget_producers, name)
            self._rolled_up[monitor.id] = buckets

    def _repeat(self, step: Callable[[str], bool], name: str, at_most: int = 1_000) -> bool:
        """Take a step for as long as it finds work, and return whether it found any."""
        for done in range(at_most):
            with self._working, self._logged(repr(name)), suppress(Raced, NotFound):
                if not self._closing and step(name):
                    continue
            return done > 0
        return True

    @contextmanager
    def _logged(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._faults.report(f"upkeep of {subject} failed, and will be tried again", error)

    def _buckets(self, monitor: StoredMonitor) -> Buckets:
        """The buckets that the monitor's counts may be rolled up into."""
        monitor.state.advance_clock(self._clock.read())
        return Buckets.at(monitor.state.clock)

    def _forget_producers(self, name: str) -> bool:
        """This also records the time in a monitor that is idle, for the next start to go by."""
        with self._database.read() as transaction:
            seen = monitors.load(transaction, name)
        with self._locked(seen) as context:
            idle_since = int(context.time.earliest) - limits.PRODUCER_MEMORY_SECONDS
            producers.forget(context.transaction, seen.id, idle_since)
        return False

    @contextmanager
    def _locked(self, seen: StoredMonitor) -> Iterator[Context]:
        with self._database.write() as transaction:
            monitor = monitors.lock(transaction, seen.settings.name)
            if monitor.id != seen.id:
                raise Raced("the monitor has been deleted")
            time = self._clock.read()
            monitor.state.advance_clock(time)
            yield Context(transaction, monitor, time)
            monitors.save(transaction, monitor)

    def _fold(self, name: str) -> bool:
        """Fold and trim some of the journal, if that is due. Returns whether any was folded."""
        stale = self._clock.now() - _FOLD_SECONDS
        with self._database.read() as transaction:
            monitor = monitors.load(transaction, name)
            journal = stored.list_journal(transaction, monitor.id)
            fresh = [row for row in journal if row.position > monitor.state.folded]
            due = len(fresh) >= _FOLD_COMMITS or monitor.state.backlog >= CHUNK_ENTRIES
            if not (due or (fresh and fresh[0].received < stale)):
                fresh = []
            sizes = np.cumsum([row.entries for row in fresh])
            fresh = fresh[: np.searchsorted(sizes, CHUNK_ENTRIES) + 1]
            folded = fresh[-1].position if fresh else monitor.state.folded
            trimmed = _trimmable([row for row in journal if row.position <= folded], stale)
            if not fresh and not trimmed:
                return False
            counts = total(
                [*stored.read_journal(transaction, monitor.id, monitor.state.folded, folded)]
            )
        blocks = list(_as_blocks(monitor, counts, self._buckets(monitor)))
        with self._locked(monitor) as context:
            state = context.monitor.state
            if state.folded != monitor.state.folded:
                raise Raced("another replica has folded the journal")
            stored.replace_blocks(context.transaction, monitor.id, [], blocks)
            stored.trim_journal(context.transaction, monitor.id, trimmed)
            state.folded, state.trimmed = folded, max(state.trimmed, trimmed)
            state.backlog -= sum(row.entries for row in fresh)
        return bool(fresh)

    def _merge(self, name: str) -> bool:
        """Merge some blocks. Returns whether there were any to merge."""
        merges = []
        with self._database.read() as transaction:
            monitor = monitors.load(transaction, name)
            listed = stored.list_blocks(transaction, monitor.id)
            for bucket, blocks in _merges(listed, self._buckets(monitor)):
                counts = total([stored.read_block(transaction, monitor.id, b) for b in blocks])
                merges.append((bucket, blocks, counts))
        if not merges:
            return False
        old, new = [], []
        while merges:
            bucket, blocks, counts = merges.pop()
            merged = counts.compacted(monitor.settings.max_bins, thorough=True)
            shard = blocks[0].shard
            by_shard = stored.spread(monitor, merged) if shard == stored.MIXED else {shard: merged}
            old += blocks
            new += [stored.new_block(s, bucket, part, lasting=True) for s, part in by_shard.items()]
        with self._locked(monitor) as context:
            stored.replace_blocks(context.transaction, monitor.id, old, new)
        return True

    def _expire(self, name: str) -> bool:
        """Forget some ids that are past their time. Returns whether there were any."""
        with self._database.read() as transaction:
            seen = monitors.load(transaction, name)
            before = int(self._clock.read().earliest) - seen.settings.id_retention.seconds
            if not ids.has_arrivals(transaction, seen.id, before):
                return False
        with self._locked(seen) as context:
            transaction, monitor = context.transaction, context.monitor
            before = int(context.time.earliest) - monitor.settings.id_retention.seconds
            keys = ids.take_arrivals(transaction, monitor.id, before, _IDS_AT_A_TIME)
            held = list_join.held if monitor.settings.kind == pb.KIND_RANKING else join.held
            for start in range(0, len(keys), _IDS_AT_A_TIME):
                some = keys[start : start + _IDS_AT_A_TIME]
                received, predicted, labelled = held(ids.get(transaction, some))
                # An id whose prediction followed its label has a later arrival too.
                expired = (received > 0) & (received < before)
                ids.delete(transaction, some[expired])
                context.note_held(predicted & expired, labelled & expired, -1)
                monitor.state.expired_labels += int((expired & labelled & ~predicted).sum())
        return len(keys) > 0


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
    for (bucket,), whole in counts.split("bucket").items():
        segmented = whole.where(lambda table: table["segment"] != UNSEGMENTED)
        by_shard = {
            stored.NO_SEGMENTS: whole.where(lambda table: table["segment"] == UNSEGMENTED),
            stored.POOLED: segmented.map(lambda table: table.replace(segment=None)),
            **stored.spread(monitor, segmented),
        }
        for shard, piece in by_shard.items():
            if piece:
                yield stored.new_block(shard, bucket, piece.compacted(max_bins), lasting=False)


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
