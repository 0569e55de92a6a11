"""Answers "which tallies are these rows?", from a cache that catches up instead of going stale."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.query.cells import Cells
from fourfold_server.query.plan import FOREVER, Plan, make_plan
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.query.status import status
from fourfold_server.query.sums import RunningSum
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, segments
from fourfold_server.store.counts import leads_on_from
from fourfold_server.store.database import Database, Transaction
from fourfold_server.tally.buckets import Buckets, aged_before
from fourfold_server.tally.tally import Tally

_CACHE_BYTES = 384 << 20


@dataclass(frozen=True)
class _Summed:
    plan: Plan
    position: int  # In the journal.
    sums: RunningSum


class Queries:
    """Reads monitors, and sums the rows that a selection means. Safe to call from many threads."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock
        self._cache = LRUCache[Hashable, _Summed](_CACHE_BYTES, lambda summed: summed.sums.size)
        self._cache_lock = threading.Lock()

    def monitor(self, name: str) -> pb.Monitor:
        with self._database.read() as transaction:
            return monitors.load(transaction, name).settings

    def names(self) -> list[str]:
        with self._database.read() as transaction:
            return monitors.names(transaction)

    def monitors(self) -> tuple[list[pb.MonitorSummary], list[str]]:
        """Every monitor that can be read, and the names of those that are too damaged."""
        with self._database.read() as transaction:
            names, whole = monitors.names(transaction), monitors.load_all(transaction)
        summaries = [pb.MonitorSummary(monitor=m.settings, status=status(m.state)) for m in whole]
        return summaries, sorted(set(names) - {monitor.settings.name for monitor in whole})

    def describe(self, name: str) -> pb.GetMonitorResponse:
        values = defaultdict(set)
        with self._database.read() as transaction:
            monitor = monitors.load(transaction, name)
            for pairs in segments.load(transaction, monitor.id):
                for key, value in set(pairs) - {segments.OVERFLOW_MARK}:
                    values[key].add(value)
        return pb.GetMonitorResponse(
            monitor=monitor.settings,
            status=status(monitor.state),
            segments=[pb.SegmentValues(name=k, values=sorted(values[k])) for k in sorted(values)],
        )

    def revision(self, name: str) -> Hashable:
        """Stays the same for as long as the monitor's answers do."""
        with self._database.read() as transaction:
            monitor = monitors.load(transaction, name)
        return monitor.id, monitor.version, self._clock() // 60

    def select(
        self,
        selection: pb.Selection,
        by: Sequence[str] = (),
        every: int | None = None,
        served_only: bool = False,
    ) -> Result:
        """The selected rows in total and, if asked, by segment keys and by periods of seconds."""
        rows = selection.SerializeToString(deterministic=True)
        total_key, sliced_key = (
            (rows, (), None, False),
            (rows, tuple(by), every, served_only and bool(by)),
        )
        # Taken before the store is read, so that neither can be ahead of what is read.
        with self._cache_lock:
            cached_total, cached = self._cache.get(total_key), self._cache.get(sliced_key)
        with self._database.read() as transaction:
            monitor, now = monitors.load(transaction, selection.monitor), self._clock()
            plan = make_plan(monitor, selection, by, every, now, served_only)
            slicer = _Slicer(monitor, plan, now)
            slices = []
            if sliced_key != total_key:
                sums, combinations = self._sum(transaction, monitor, plan, sliced_key, cached)
                slices = [
                    slicer.slice(tally, combinations[combination], period)
                    for (period, combination), tally in sums.tallies.items()
                ]
            whole = make_plan(monitor, selection, (), None, now)
            sums, _ = self._sum(transaction, monitor, whole, total_key, cached_total)
            keys = {
                key for pairs in segments.load(transaction, monitor.id) for key, _ in pairs if key
            }
            versions = segments.versions(transaction, monitor).names[1:]
        return Result(
            monitor=monitor.settings,
            status=status(monitor.state),
            segment_keys=tuple(sorted(keys)),
            threshold_number=monitor.threshold_number,
            versions=versions,
            total=slicer.slice(sums.tallies.get((0, 0)) or sums.empty_tally(), (), None),
            slices=sorted(slices, key=lambda each: (each.start, *each.segments.values())),
        )

    def _sum(
        self,
        transaction: Transaction,
        monitor: StoredMonitor,
        plan: Plan,
        key: Hashable,
        cached: _Summed | None,
    ) -> tuple[RunningSum, list[tuple[str, ...]]]:
        """The plan's sum, caught up from a cached one if possible, and its segment values."""
        cells = Cells(transaction, monitor, plan)
        if (
            cached
            and _only_edges_moved(cached.plan, plan, monitor)
            and leads_on_from(transaction, monitor, cached.position)
        ):
            sums, terms = cached.sums, cells.since(cached.position, cached.plan)
        else:
            sums, terms = RunningSum(plan.shape), cells.everything()
        for counts in terms:
            stop_if_abandoned()
            sums = sums.plus(counts)
        if sums.size < _CACHE_BYTES:
            with self._cache_lock:
                self._cache[key] = _Summed(plan, monitor.state.journaled, sums)
        return sums, cells.combinations


def _only_edges_moved(earlier: Plan, plan: Plan, monitor: StoredMonitor) -> bool:
    """Whether the plan has at most moved its edges forward, from where buckets still have edges."""
    buckets = Buckets.at(monitor.state.clock)
    edges = [(earlier.silent_before, plan.silent_before), (earlier.end, plan.end)]
    return replace(earlier, silent_before=plan.silent_before, end=plan.end) == plan and all(
        old == new or buckets.start(old) == old < new for old, new in edges
    )


class _Slicer:
    """Gives each tally the range that it covers."""

    def __init__(self, monitor: StoredMonitor, plan: Plan, now: float) -> None:
        state, delay = monitor.state, monitor.settings.label_delay.seconds
        buckets = state.buckets(now)
        self._plan = plan
        self._mature_before = aged_before(now, delay) if delay else FOREVER
        self._start, self._end = plan.start or None, plan.end if plan.end < FOREVER else None
        if state.first_bucket is not None and state.last_bucket is not None:
            self._start = self._start or min(int(buckets.start(state.first_bucket)), plan.end)
            if self._end is None:
                self._end = max(int(buckets.end(state.last_bucket)), plan.start)

    def slice(self, tally: Tally, values: tuple[str, ...], period: int | None) -> SlicedTally:
        start, end, plan = self._start, self._end, self._plan
        if plan.periods and period is not None:
            start, end = max(period, plan.start), min(plan.periods.end(period), plan.end)
        return SlicedTally(
            tally,
            segments=dict(zip(plan.by, values, strict=False)),
            start=None if start is None else 60 * start,
            end=None if end is None else 60 * end,
            mature=(FOREVER if end is None else end) <= self._mature_before,
        )
