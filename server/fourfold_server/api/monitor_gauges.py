"""Computes every monitor's gauges for a scrape, so that a slow or broken one costs only itself.

Quick monitors are computed for each scrape, and small ones several at a time. One that has proved
slow is computed afterwards, on a thread apart, and a scrape that cannot wait for it takes its
previous gauges and says their age.
"""

import asyncio
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby, zip_longest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.gauges import Series, Windows, gauges, status, windows_of
from fourfold_server.api.exposition import Lines, lines_of
from fourfold_server.cancellation import Abandoned, caller_gone
from fourfold_server.errors import NotFound
from fourfold_server.fault_log import FaultLog
from fourfold_server.names import quoted
from fourfold_server.query.queries import Queries

# Of processor time, so that a busy machine does not make every monitor seem slow.
_SLOW_SECONDS = 0.5
_OLDEST_SECONDS = 300  # Prometheus itself takes a sample as current for this long.
_QUICK_THREADS = 4  # One works at a time. The others take over from one that turns out slow.
_QUICK_SECONDS = 1.0  # The longest that one monitor may hold up the others.
# A monitor that has no more than these takes only milliseconds.
_SMALL_ROWS, _SMALL_CLASSES, _SMALL_SEGMENTS = 20_000, 10, 10
_SMALL_AT_ONCE = 64
_SLOW_GRACE_SECONDS = 0.1  # Enough for a slow monitor whose answers are still cached.


class _Stage(Enum):
    IDLE = auto()
    BEHIND_OTHERS = auto()  # In a turn that it shares.
    ON_ITS_OWN = auto()


@dataclass
class _Monitor:
    """What the scrapes so far have left of one monitor. Times are those of `time.monotonic`."""

    settings: pb.Monitor
    lines: Lines | None = None  # None if they could not be computed.
    as_of: float = -math.inf
    is_slow: bool = False
    stage: _Stage = _Stage.IDLE
    turn: object = None  # The latest that it was given. An earlier one that was held up skips it.
    computing: asyncio.Future[None] | None = None  # That turn's work, which may go on for others.


type _Asked = tuple[_Monitor, pb.MonitorSummary]


class MonitorGauges:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._monitors: dict[str, _Monitor] = {}
        self._quick = ThreadPoolExecutor(_QUICK_THREADS, "fourfold-gauges")
        self._slow = ThreadPoolExecutor(1, "fourfold-slow-gauges")
        self._closed = threading.Event()
        self._faults = FaultLog(__name__)

    def close(self) -> None:
        self._closed.set()
        for threads in (self._quick, self._slow):
            threads.shutdown(cancel_futures=True)

    def keep_only(self, names: Sequence[str]) -> None:
        for name in self._monitors.keys() - set(names):
            del self._monitors[name]

    async def collect(self, summaries: Sequence[pb.MonitorSummary], deadline: float) -> list[Lines]:
        """The monitors' series, by a time of `time.monotonic`."""
        asked = time.monotonic()
        monitors = [(self._monitor(summary.monitor), summary) for summary in summaries]
        slow = [(m, summary) for m, summary in monitors if m.is_slow]
        quick = [(m, summary) for m, summary in monitors if not m.is_slow]
        # The stalest first, so that a scrape that runs out of time does not always miss the same.
        quick.sort(key=lambda pair: (pair[0].as_of, len(pair[0].settings.classes)))
        for turn in _turns(quick):
            for held_up in await self._take_turn(turn, asked, deadline):
                await self._take_turn([held_up], asked, deadline)
        if started := [job for pair in slow for job in self._compute([pair], self._slow)]:
            await asyncio.wait(started, timeout=_SLOW_GRACE_SECONDS)
        needed = quick + [(m, summary) for m, summary in slow if m.as_of < asked - _OLDEST_SECONDS]
        if awaited := _under_way(needed):
            await asyncio.wait(awaited, timeout=max(deadline - time.monotonic(), 0))
        return [_lines(*pair, asked) for pair in monitors]

    async def _take_turn(self, turn: list[_Asked], asked: float, deadline: float) -> list[_Asked]:
        """Wait a while for some quick monitors. Returns those that a slow one has held up."""
        # Another scrape may be computing them, from a moment too early or in time for this one.
        while due := [(monitor, summary) for monitor, summary in turn if monitor.as_of < asked]:
            if (left := deadline - time.monotonic()) <= 0:
                break
            computing = self._compute(due, self._quick)
            _, late = await asyncio.wait(computing, timeout=min(_QUICK_SECONDS, left))
            if not late:
                continue
            held_up = [pair for pair in due if pair[0].stage is _Stage.BEHIND_OTHERS]
            for monitor, _ in due:
                monitor.is_slow |= monitor.stage is _Stage.ON_ITS_OWN
            for monitor, _ in held_up:
                monitor.stage = _Stage.IDLE
            return held_up
        return []

    def _monitor(self, settings: pb.Monitor) -> _Monitor:
        known = self._monitors.get(settings.name)
        if known is None or known.settings != settings:
            known = self._monitors[settings.name] = _Monitor(settings)
        return known

    def _compute(
        self, turn: Sequence[_Asked], threads: ThreadPoolExecutor
    ) -> set[asyncio.Future[None]]:
        """Start on those monitors that are not being computed. Returns the work on them all."""
        if idle := [pair for pair in turn if pair[0].stage is _Stage.IDLE]:
            for monitor, _ in idle:
                monitor.stage = _Stage.BEHIND_OTHERS if len(idle) > 1 else _Stage.ON_ITS_OWN
                monitor.turn = idle
            computing = asyncio.wrap_future(threads.submit(self._compute_now, idle))
            for monitor, _ in idle:
                monitor.computing = computing
        # Not by their stages, which other threads may have changed since.
        return {monitor.computing for monitor, _ in turn if monitor.computing}

    def _compute_now(self, turn: Sequence[_Asked]) -> None:
        caller_gone.set(self._closed)
        as_of, together = time.monotonic(), list[Windows]()
        if len(turn) > 1:
            with suppress(Exception):  # The monitor at fault will meet it again on its own.
                together = windows_of(self._queries, [summary.monitor for _, summary in turn])
        for (monitor, summary), windows in zip_longest(turn, together):
            if monitor.turn is not turn:
                continue
            monitor.stage, started, lines = _Stage.ON_ITS_OWN, time.thread_time(), None
            try:
                lines = lines_of(gauges(self._queries, summary, windows))
            except NotFound, Abandoned:
                lines = {}  # Deleted a moment ago, or the server is stopping.
            except Exception as error:
                name = quoted(summary.monitor.name)
                self._faults.report(f"could not compute the gauges of {name}", error)
            if as_of >= monitor.as_of:  # Otherwise it was held up, and another thread took over.
                monitor.lines, monitor.as_of = lines, as_of
                monitor.is_slow = time.thread_time() - started > _SLOW_SECONDS
            monitor.stage = _Stage.IDLE


def _under_way(monitors: Sequence[_Asked]) -> set[asyncio.Future[None]]:
    return {m.computing for m, _ in monitors if m.computing and m.stage is not _Stage.IDLE}


def _turns(monitors: Sequence[_Asked]) -> Iterator[list[_Asked]]:
    """The monitors in their order. Small ones that follow each other share a turn."""
    for is_small, run in groupby(monitors, lambda pair: _is_small(pair[1])):
        members, size = list(run), _SMALL_AT_ONCE if is_small else 1
        yield from (members[start : start + size] for start in range(0, len(members), size))


def _is_small(summary: pb.MonitorSummary) -> bool:
    """Whether it is sure to be quick. Segments, a reference or a gate can make any monitor slow."""
    monitor, counted = summary.monitor, summary.status
    if monitor.gates or monitor.gauges.segments or monitor.HasField("reference"):
        return False
    has_few_rows = counted.accepted <= _SMALL_ROWS
    has_few_segments = counted.segment_combinations <= _SMALL_SEGMENTS
    return has_few_rows and has_few_segments and len(monitor.classes) <= _SMALL_CLASSES


def _lines(monitor: _Monitor, summary: pb.MonitorSummary, asked: float) -> Lines:
    """A monitor's latest series, with their age if they were computed before this scrape."""
    labels, age = {"monitor": summary.monitor.name}, asked - monitor.as_of
    if monitor.lines is None or age > _OLDEST_SECONDS:
        return lines_of([Series("monitor_up", labels, 0), *status(summary)])
    if age <= 0 or not monitor.lines:
        return monitor.lines
    # Its counters are cheap, and alerts take them for current.
    return monitor.lines | lines_of([*status(summary), Series("gauges_age_seconds", labels, age)])
