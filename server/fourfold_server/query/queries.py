"""Answers "which tallies are these rows?", from a cache that catches up instead of going stale."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import OverLimit
from fourfold_server.metrics.scales import clash
from fourfold_server.query.cells import Cells, Combinations
from fourfold_server.query.lost import LostRows, lost_rows_plan
from fourfold_server.query.plan import (
    Every,
    Plan,
    make_plan,
    mature_part,
    may_hide_outcomes,
    selected_version,
    without_segments,
)
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.query.segment_scores import SegmentScores
from fourfold_server.query.serving import Served, serving_plan
from fourfold_server.query.shared_ids import SharedIds, read_shared_ids
from fourfold_server.query.slicing import WHOLE, Place, Slicer, with_mature_rows
from fourfold_server.query.small_sums import sums_of
from fourfold_server.query.snapshot import Snapshot
from fourfold_server.query.status import status
from fourfold_server.query.sums import RunningSum
from fourfold_server.query.versioned import Versioned
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, segments
from fourfold_server.store.counts import leads_on_from
from fourfold_server.store.database import Database, Transaction
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.tally import Tally
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.settings import version_key

_CACHE_BYTES = 384 << 20
_UNCHECKED = (
    "the rows have too many versions to check that they share a scale; select one version or a "
    "shorter range, or set `version_key` to a key that has few values"
)


@dataclass(frozen=True)
class _Summed[S: (RunningSum, Served, LostRows, SegmentScores)]:
    plan: Plan
    position: int  # In the journal.
    sums: S
    combinations: Combinations

    @cached_property
    def size(self) -> int:
        return self.sums.size + self.combinations.size


class _Entry(NamedTuple):
    """A place in the cache, and what it held before the store was read, so not ahead of that."""

    key: Hashable
    cached: _Summed[Any] | None


type _Entries = dict[tuple[str, str], _Entry]  # By which rows are summed, and whether by version.


class _Cached(NamedTuple):
    """The entries that the answer for one selection may need."""

    of_total: _Entries
    of_served: _Entries
    of_slices: _Entries


@dataclass(frozen=True)
class _Read:
    """What all the sums of one monitor share, in one transaction."""

    snapshot: Snapshot
    now: float
    has_many_versions: bool
    lagged: bool
    result: Callable[..., Result]  # It lacks only the tallies.


class _Query(NamedTuple):
    read: _Read
    selection: pb.Selection
    plans: tuple[Plan, Plan | None]  # Of all its rows, and of the mature ones if those differ.
    entries: _Entries


class Queries:
    """Reads monitors, and sums the rows that a selection means. Safe to call from many threads."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock
        self._cache = LRUCache[Hashable, _Summed[Any]](_CACHE_BYTES, lambda kept: kept.size)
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
            label_column=task_of(monitor.settings).label_column or "",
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
        every: Every | None = None,
        served_only: bool = False,
        lagged: bool = False,
    ) -> Result:
        """The selected rows in total and, if asked, by segment keys and by periods.

        Slices by the version key hold shadow predictions too, unless `served_only` is set. With
        `lagged`, the mature rows are not part of the range, but a range as long that ends earlier.
        """
        return self.select_each([selection], by, every, served_only, lagged)[0]

    def select_each(
        self,
        selections: Sequence[pb.Selection],
        by: Sequence[str] = (),
        every: Every | None = None,
        served_only: bool = False,
        lagged: bool = False,
    ) -> list[Result]:
        """As `select`, for several selections, from one reading of the store."""
        slicing = (tuple(by), every, served_only and bool(by)) if by or every else None
        cached = [self._cached(selection, lagged, slicing) for selection in selections]
        with self._database.read() as transaction:
            names = dict.fromkeys(selection.monitor for selection in selections)
            reads = {name: self._read(transaction, name, lagged) for name in names}
            totals = [
                _Query(read, selection, _plans(read, selection), entries.of_total)
                for selection, entries in zip(selections, cached, strict=True)
                for read in [reads[selection.monitor]]
            ]
            if len(totals) > 1:
                self._sum_together(totals)
            return [
                self._result(total, entries, by, every, served_only)
                for total, entries in zip(totals, cached, strict=True)
            ]

    def _read(self, transaction: Transaction, name: str, lagged: bool) -> _Read:
        monitor = monitors.load(transaction, name)
        has_many = self._versioned.has_many(transaction, monitor)
        result = partial(
            Result,
            monitor=monitor.settings,
            status=status(monitor.state),
            segment_keys=segments.keys(transaction, monitor),
            threshold_number=monitor.threshold_number,
            versions=segments.versions(transaction, monitor).names[1:],
            has_many_versions=has_many,
        )
        return _Read(Snapshot(transaction, monitor), self._clock(), has_many, lagged, result)

    def _sum_together(self, totals: Sequence[_Query]) -> None:
        """Give their sums to those of the queries that have none to catch up from."""
        lacking = [
            (query, place, Cells(query.read.snapshot, plan))
            for query in totals
            for rows, plan in zip(("all", "mature"), query.plans, strict=True)
            for place in [(rows, "total")]
            if plan and not _can_catch_up(query.entries[place].cached, plan, query.read.snapshot)
        ]
        sums = sums_of((cells.plan.shape, cells.everything()) for *_, cells in lacking)
        for (query, place, cells), each in zip(lacking, sums, strict=True):
            position = query.read.snapshot.monitor.state.journaled
            summed = _Summed(cells.plan, position, each, cells.combinations)
            query.entries[place] = _Entry(key := query.entries[place].key, summed)
            self._keep(key, summed)

    def _result(
        self,
        of_total: _Query,
        entries: _Cached,
        by: Sequence[str],
        every: Every | None,
        served_only: bool,
    ) -> Result:
        read, selection, _, _ = of_total
        settings, slices = read.snapshot.monitor.settings, {}
        served = total = self._slices(of_total)[WHOLE]
        if by or every:
            plans = _plans(read, selection, by, every, served_only)
            slices = self._slices(_Query(read, selection, plans, entries.of_slices), total)
        is_part = read.has_many_versions and selected_version(settings, selection) is not None
        if is_part and may_hide_outcomes(task_of(settings)):
            wider = without_segments(selection, lambda key: key != version_key(settings))
            of_served = _Query(read, wider, _plans(read, wider), entries.of_served)
            served = self._slices(of_served)[WHOLE]
        ordered = sorted(slices.values(), key=lambda each: (each.start, *each.segments.values()))
        return read.result(total=total, served=served, slices=ordered)

    def _slices(self, query: _Query, total: SlicedTally | None = None) -> dict[Place, SlicedTally]:
        """The query's slices of a total. Without one, it is the total that is wanted."""
        read, selection, (plan, older), entries = query
        monitor, now = read.snapshot.monitor, read.now
        may_mix = read.has_many_versions and selected_version(monitor.settings, selection) is None

        def sliced(plan: Plan, rows: str, whole: SlicedTally | None) -> dict[Place, SlicedTally]:
            slicer = Slicer(monitor, plan, now)
            tallies = self._tallies(read.snapshot, plan, entries[rows, "total"])
            # A slice's rows may all have been taken back.
            slices = {
                at: slicer.slice(at, each) for at, each in tallies.items() if each.predictions
            }
            if whole is None:
                slices = slices or {WHOLE: slicer.slice(WHOLE)}
            elif version_key(monitor.settings) in plan.by or not (
                len(whole.by_version) > 1 or whole.clash
            ):
                return slices
            if not (may_mix and slices):
                return slices
            if_too_many = whole.clash if whole else _UNCHECKED
            entry = entries[rows, "versions"]
            return self._with_scales(read.snapshot, plan, entry, slices, if_too_many)

        everything = sliced(plan, "all", total)
        if older is None:
            return everything
        mature = sliced(older, "mature", total and total.for_labels)
        slicers = Slicer(monitor, plan, now), Slicer(monitor, older, now)
        return with_mature_rows(everything, mature, slicers, are_part=older.start == plan.start)

    def lost_rows(self, name: str) -> LostRows:
        """The rows that a monitor has rejected, or that its producers have dropped."""
        entry = self._entry(selection := pb.Selection(monitor=name), "lost")
        with self._database.read() as transaction:
            monitor = monitors.load(transaction, name)
            plan = lost_rows_plan(make_plan(monitor, selection, (), None, self._clock()))
            return self._sum(Snapshot(transaction, monitor), plan, entry, LostRows())[0]

    def segment_scores(
        self, selection: pb.Selection, keys: Sequence[str], coarseness: int
    ) -> tuple[SegmentScores, list[tuple[str, ...]]]:
        """The scores that metrics of labels use, and each `combination`'s values of the keys."""
        entry = self._entry(selection, "segment scores", coarseness)
        with self._database.read() as transaction:
            monitor, now = monitors.load(transaction, selection.monitor), self._clock()
            plan = replace(make_plan(monitor, selection, (), None, now), by=tuple(keys), decay=None)
            plan = (not selection.early and mature_part(plan, monitor, now)) or plan
            empty = SegmentScores(coarseness=coarseness)
            return self._sum(Snapshot(transaction, monitor), plan, entry, empty, only="scores")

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
            served, combinations = self._sum(Snapshot(transaction, monitor), plan, entry, Served())
            seen = {name: i for i, name in enumerate(segments.versions(transaction, monitor).names)}
        leaders = [combinations[number][0] for number in served.leaders(monitor.state.buckets(now))]
        return max(leaders, key=lambda name: seen.get(name, -1), default=None)

    def _with_scales(
        self,
        snapshot: Snapshot,
        plan: Plan,
        entry: _Entry,
        slices: dict[Place, SlicedTally],
        if_too_many: str,
    ) -> dict[Place, SlicedTally]:
        """The plan's slices, each with its versions' scores and any clash among them."""
        monitor, scored = snapshot.monitor, plan.shape.scored_classes
        if not (classes := monitor.settings.classes[scored.start : scored.stop]):
            return slices
        finer = replace(plan, by=(*plan.by, version_key(monitor.settings)))
        try:
            tallies = self._tallies(snapshot, finer, entry, only="scores")
        except OverLimit:
            return {place: replace(rows, clash=if_too_many) for place, rows in slices.items()}
        parts: defaultdict[Place, dict[str, Tally]] = defaultdict(dict)
        for (period, values), tally in sorted(tallies.items(), key=lambda pair: pair[0]):
            parts[period, values[:-1]][values[-1]] = tally
        return {
            at: replace(rows, by_version=parts[at], clash=clash(rows.tally, parts[at], classes))
            for at, rows in slices.items()
        }

    def _cached(self, selection: pb.Selection, lagged: bool, slicing: Hashable) -> _Cached:
        of_served: _Entries = {}
        if selection.where or selection.HasField("version"):
            # Without a filter, these are the sums of the same query for no version in particular.
            unversioned = without_segments(selection, lambda _: True)
            of_served = self._entries(unversioned, lagged, *["served"] * bool(selection.where))
        of_slices = self._entries(selection, lagged, slicing) if slicing else {}
        return _Cached(self._entries(selection, lagged), of_served, of_slices)

    def _entries(self, selection: pb.Selection, lagged: bool, *purpose: Hashable) -> _Entries:
        written = selection.SerializeToString(deterministic=True)
        keys = {
            (rows, sums): (written, rows, lagged and rows == "mature", sums, *purpose)
            for rows in ("all", "mature")
            for sums in ("total", "versions")
        }
        with self._cache_lock:
            return {place: _Entry(key, self._cache.get(key)) for place, key in keys.items()}

    def _entry(self, selection: pb.Selection, *purpose: Hashable) -> _Entry:
        key = selection.SerializeToString(deterministic=True), *purpose
        with self._cache_lock:
            return _Entry(key, self._cache.get(key))

    def _tallies(
        self,
        snapshot: Snapshot,
        plan: Plan,
        entry: _Entry,
        only: str | None = None,
    ) -> Mapping[Place, Tally]:
        empty = RunningSum(plan.shape)
        sums, combinations = self._sum(snapshot, plan, entry, empty, only)
        return {(period, combinations[i]): tally for (period, i), tally in sums.tallies.items()}

    def shared_ids(
        self, baseline: pb.Selection, candidate: pb.Selection, mature: bool
    ) -> SharedIds | None:
        """The ids that two versions both scored. None unless the selections are of two such."""
        with self._database.read() as transaction:
            return read_shared_ids(transaction, baseline, candidate, self._clock(), mature)

    def _sum[S: (RunningSum, Served, LostRows, SegmentScores)](
        self,
        snapshot: Snapshot,
        plan: Plan,
        entry: _Entry,
        empty: S,
        only: str | None = None,  # The one part of the counts that is wanted.
    ) -> tuple[S, list[tuple[str, ...]]]:
        """The plan's sum, caught up from a cached one if possible, and its segment values."""
        monitor, cached = snapshot.monitor, entry.cached
        sums: S
        if cached and _can_catch_up(cached, plan, snapshot):
            cells = Cells(snapshot, plan, cached.combinations)
            sums, terms = cached.sums, cells.since(cached.position, cached.plan)
        else:
            cells = Cells(snapshot, plan)
            sums, terms = empty, cells.everything()
        sums = sums.plus_all((counts.only({only}) for counts in terms) if only else terms)
        position = monitor.state.journaled
        if not (
            cached and cached.sums is sums and (cached.plan, cached.position) == (plan, position)
        ):
            self._keep(entry.key, _Summed(plan, position, sums, cells.combinations))
        return sums, cells.combinations.values

    def _keep(self, key: Hashable, summed: _Summed[Any]) -> None:
        if summed.size < _CACHE_BYTES:
            with self._cache_lock:
                self._cache[key] = summed


def _plans(
    read: _Read,
    selection: pb.Selection,
    by: Sequence[str] = (),
    every: Every | None = None,
    served_only: bool = False,
) -> tuple[Plan, Plan | None]:
    monitor, now = read.snapshot.monitor, read.now
    plan = make_plan(monitor, selection, by, every, now, served_only)
    if read.lagged and monitor.settings.label_delay.seconds:
        earlier = pb.Selection(mature=True)
        earlier.MergeFrom(selection)
        return plan, make_plan(monitor, earlier, by, every, now, served_only)
    return plan, None if selection.early else mature_part(plan, monitor, now)


def _can_catch_up(cached: _Summed[Any] | None, plan: Plan, snapshot: Snapshot) -> bool:
    return (
        cached is not None
        and _only_edges_moved(cached.plan, plan, snapshot.monitor)
        and leads_on_from(snapshot.transaction, snapshot.monitor, cached.position)
    )


def _only_edges_moved(earlier: Plan, plan: Plan, monitor: StoredMonitor) -> bool:
    """Whether the plan has at most moved its edges forward, from where buckets still have edges."""
    if earlier == plan:
        return True
    buckets = Buckets.at(monitor.state.clock)
    edges = [(earlier.silent_before, plan.silent_before), (earlier.end, plan.end)]
    return replace(earlier, silent_before=plan.silent_before, end=plan.end) == plan and all(
        old == new or buckets.start(old) == old < new for old, new in edges
    )
