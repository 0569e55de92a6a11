"""Computes every monitor's gauges for a scrape, so that a slow or broken one costs only itself.

Quick monitors are computed for each scrape. One that has proved slow is computed afterwards, on a
thread apart, and a scrape that cannot wait for it takes its previous gauges and says their age.
"""

import asyncio
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.gauges import Series, gauges, status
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
_SLOW_GRACE_SECONDS = 0.1  # Enough for a slow monitor whose answers are still cached.


@dataclass
class _Monitor:
    """What the scrapes so far have left of one monitor. Times are those of `time.monotonic`."""

    settings: pb.Monitor
    series: list[Series] | None = None  # None if they could not be computed.
    as_of: float = -math.inf
    is_slow: bool = False
    computing: asyncio.Future[None] | None = None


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

    async def collect(
        self, summaries: Sequence[pb.MonitorSummary], deadline: float
    ) -> list[Series]:
        """The monitors' series, by a time of `time.monotonic`."""
        asked = time.monotonic()
        monitors = [(self._monitor(summary.monitor), summary) for summary in summaries]
        slow = [(m, summary) for m, summary in monitors if m.is_slow]
        quick = [(m, summary) for m, summary in monitors if not m.is_slow]
        # The stalest first, so that a scrape that runs out of time does not always miss the same.
        quick.sort(key=lambda pair: (pair[0].as_of, len(pair[0].settings.classes)))
        for monitor, summary in quick:
            # Another scrape may be computing it, from a moment too early or in time for this one.
            while monitor.as_of < asked and (left := deadline - time.monotonic()) > 0:
                computing = self._compute(monitor, summary, self._quick)
                await asyncio.wait([computing], timeout=min(_QUICK_SECONDS, left))
                if not computing.done():
                    monitor.is_slow = True
                    break
        if started := [self._compute(monitor, summary, self._slow) for monitor, summary in slow]:
            await asyncio.wait(started, timeout=_SLOW_GRACE_SECONDS)
        needed = quick + [(m, summary) for m, summary in slow if m.as_of < asked - _OLDEST_SECONDS]
        if awaited := [monitor.computing for monitor, _ in needed if monitor.computing]:
            await asyncio.wait(awaited, timeout=max(deadline - time.monotonic(), 0))
        return [each for pair in monitors for each in _series(*pair, asked)]

    def _monitor(self, settings: pb.Monitor) -> _Monitor:
        known = self._monitors.get(settings.name)
        if known is None or known.settings != settings:
            known = self._monitors[settings.name] = _Monitor(settings)
        return known

    def _compute(
        self, monitor: _Monitor, summary: pb.MonitorSummary, threads: ThreadPoolExecutor
    ) -> asyncio.Future[None]:
        def compute() -> None:
            caller_gone.set(self._closed)
            as_of, started, series = time.monotonic(), time.thread_time(), None
            try:
                series = gauges(self._queries, summary)
            except (NotFound, Abandoned):
                series = []  # Deleted a moment ago, or the server is stopping.
            except Exception as error:
                name = quoted(summary.monitor.name)
                self._faults.report(f"could not compute the gauges of {name}", error)
            monitor.series, monitor.as_of = series, as_of
            monitor.is_slow = time.thread_time() - started > _SLOW_SECONDS

        if monitor.computing is None or monitor.computing.done():
            monitor.computing = asyncio.wrap_future(threads.submit(compute))
        return monitor.computing


def _series(monitor: _Monitor, summary: pb.MonitorSummary, asked: float) -> list[Series]:
    """A monitor's latest series, with their age if they were computed before this scrape."""
    labels, age = {"monitor": summary.monitor.name}, asked - monitor.as_of
    if monitor.series is None or age > _OLDEST_SECONDS:
        return [Series("monitor_up", labels, 0), *status(summary)]
    if age <= 0 or not monitor.series:
        return monitor.series
    # Its counters are cheap, and alerts take them for current.
    current = {each.name: each for each in status(summary)}
    kept = [each for each in monitor.series if each.name not in current]
    return [*kept, *current.values(), Series("gauges_age_seconds", labels, age)]
