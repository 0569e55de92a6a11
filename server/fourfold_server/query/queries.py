"""Answers "which tallies are these rows?", from a cache that catches up instead of going stale."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import OverLimit
from fourfold_server.metrics.scales import clash
from fourfold_server.query.cells import Cells
from fourfold_server.query.plan import FOREVER, Plan, make_plan, selected_version
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.query.serving import Served, serving_plan
from fourfold_server.query.shared_ids import SharedIds, read_shared_ids
from fourfold_server.query.status import status
from fourfold_server.query.sums import RunningSum
from fourfold_server.query.versioned import Versioned
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, segments
from fourfold_server.store.counts import leads_on_from
from fourfold_server.store.database import Database, Transaction
from fourfold_server.tally.buckets import Buckets, aged_before
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.tally import Tally
from fourfold_server.tasks.settings import version_key

S = TypeVar("S", RunningSum, Served)
_Place = tuple[int, tuple[str, ...]]  # Of a slice: its period, and its segment values.

_CACHE_BYTES = 384 << 20
_UNCHECKED = (
    "the rows have too many versions to check that they share a scale; select one version or a "
    "shorter range, or set `version_key` to a key that has few values"
)


@dataclass(frozen=True)
class _Summed(Generic[S]):
    plan: Plan
    position: int  # In the journal.
    sums: S


@dataclass(frozen=True)
class _Entry:
    """A place in the cache, and what it held before the store was read, so not ahead of that."""

    key: Hashable
    cached: _Summed[Any] | None


class Queries:
    """Reads monitors, and sums the rows that a selection means. Safe to call from many threads."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock
        self._cache = LRUCache[Hashable, _Summed[Any]](_CACHE_BYTES, lambda kept: kept.sums.size)
        self._cache_lock = threading.Lock()
        self._versioned = Versioned()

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
        """The selected rows in total and, if asked, by segment keys and by periods of seconds.

        Slices by the version key hold shadow predictions too, unless `served_only` is set.
        """
        slicing = tuple(by), every, served_only and bool(by)
        of_total, of_total_versions = (self._entry(selection, p) for p in ("total", "versions"))
        of_slices, of_versions = (self._entry(selection, p, slicing) for p in ("total", "versions"))
        with self._database.read() as transaction:
            monitor, now = monitors.load(transaction, selection.monitor), self._clock()
            plan = make_plan(monitor, selection, by, every, now, served_only)
            whole = make_plan(monitor, selection, (), None, now)
            slicer, slices = _Slicer(monitor, plan, now), {}
            if by or every:
                tallies = self._tallies(transaction, monitor, plan, of_slices)
                slices = {place: slicer.slice(tally, *place) for place, tally in tallies.items()}
            tallies = self._tallies(transaction, monitor, whole, of_total)
            tally = tallies.get((0, ())) or RunningSum(whole.shape).empty_tally()
            total = slicer.slice(tally, None, ())

            many = self._versioned.has_many(transaction, monitor)
            if many and selected_version(monitor.settings, selection) is None:
                total = self._with_scales(
                    transaction, monitor, whole, of_total_versions, {(0, ()): total}, _UNCHECKED
                )[0, ()]
                may_mix = len(total.by_version) > 1 or total.clash
                if slices and may_mix and version_key(monitor.settings) not in by:
                    slices = self._with_scales(
                        transaction, monitor, plan, of_versions, slices, total.clash
                    )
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
            has_many_versions=many,
            total=total,
            slices=sorted(slices.values(), key=lambda each: (each.start, *each.segments.values())),
        )

    def version_in_service(self, selection: pb.Selection) -> str | None:
        """The version that served most of the selection's latest rows; on a tie, the later seen.

        It is "" for the rows that have no version, and None where there is nothing to choose.
        """
        entry = self._entry(selection, "served")
        with self._database.read() as transaction:
            monitor, now = monitors.load(transaction, selection.monitor), self._clock()
            is_selected = selected_version(monitor.settings, selection) is not None
            if is_selected or not self._versioned.has_many(transaction, monitor):
                return None
            whole = make_plan(monitor, selection, (), None, now)
            plan = serving_plan(whole, version_key(monitor.settings))
            served, combinations = self._sum(transaction, monitor, plan, entry, Served())
            seen = {name: i for i, name in enumerate(segments.versions(transaction, monitor).names)}
        leaders = [combinations[number][0] for number in served.leaders(monitor.state.buckets(now))]
        return max(leaders, key=lambda name: seen.get(name, -1), default=None)

    def _with_scales(
        self,
        transaction: Transaction,
        monitor: StoredMonitor,
        plan: Plan,
        entry: _Entry,
        slices: dict[_Place, SlicedTally],
        if_too_many: str,
    ) -> dict[_Place, SlicedTally]:
        """The plan's slices, each with its versions' scores and any clash among them."""
        classes = [monitor.settings.classes[number] for number in plan.shape.scored_classes]
        if not classes:
            return slices
        finer = replace(plan, by=(*plan.by, version_key(monitor.settings)))
        try:
            tallies = self._tallies(transaction, monitor, finer, entry, only="scores")
        except OverLimit:
            return {place: replace(rows, clash=if_too_many) for place, rows in slices.items()}
        parts: defaultdict[_Place, dict[str, Tally]] = defaultdict(dict)
        for (period, values), tally in sorted(tallies.items(), key=lambda pair: pair[0]):
            parts[period, values[:-1]][values[-1]] = tally
        return {
            at: replace(rows, by_version=parts[at], clash=clash(rows.tally, parts[at], classes))
            for at, rows in slices.items()
        }

    def _entry(self, selection: pb.Selection, *purpose: Hashable) -> _Entry:
        key = selection.SerializeToString(deterministic=True), *purpose
        with self._cache_lock:
            return _Entry(key, self._cache.get(key))

    def _tallies(
        self,
        transaction: Transaction,
        monitor: StoredMonitor,
        plan: Plan,
        entry: _Entry,
        only: str | None = None,
    ) -> Mapping[_Place, Tally]:
        empty = RunningSum(plan.shape)
        sums, combinations = self._sum(transaction, monitor, plan, entry, empty, only)
        return {(period, combinations[i]): tally for (period, i), tally in sums.tallies.items()}

    def shared_ids(self, baseline: pb.Selection, candidate: pb.Selection) -> SharedIds | None:
        """The ids that two versions both scored. None unless the selections are of two such."""
        with self._database.read() as transaction:
            return read_shared_ids(transaction, baseline, candidate, self._clock())

    def _sum(
        self,
        transaction: Transaction,
        monitor: StoredMonitor,
        plan: Plan,
        entry: _Entry,
        empty: S,
        only: str | None = None,  # The one part of the counts that is wanted.
    ) -> tuple[S, list[tuple[str, ...]]]:
        """The plan's sum, caught up from a cached one if possible, and its segment values."""
        cells, cached = Cells(transaction, monitor, plan), entry.cached
        sums: S
        if (
            cached
            and _only_edges_moved(cached.plan, plan, monitor)
            and leads_on_from(transaction, monitor, cached.position)
        ):
            sums, terms = cached.sums, cells.since(cached.position, cached.plan)
        else:
            sums, terms = empty, cells.everything()
        for counts in terms:
            stop_if_abandoned()
            sums = sums.plus(Counts(**{only: counts[only]}) if only else counts)
        if sums.size < _CACHE_BYTES:
            with self._cache_lock:
                self._cache[entry.key] = _Summed(plan, monitor.state.journaled, sums)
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

    def slice(self, tally: Tally, period: int | None, values: tuple[str, ...]) -> SlicedTally:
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
