"""GET /metrics: the gauges of every monitor that the caller may read, and this replica's health."""

import asyncio
import gzip
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web

from fourfold_server.answers.gauge_names import MEANINGS
from fourfold_server.answers.gauges import Series
from fourfold_server.api.caller import Caller
from fourfold_server.api.monitor_gauges import MonitorGauges
from fourfold_server.api.service import Service
from fourfold_server.errors import DamagedData, Unavailable

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_TIMEOUT_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"
_DEFAULT_TIMEOUT_SECONDS = 10.0  # Prometheus's own default.
_COMPUTING_SHARE = 0.7  # Of the timeout. The rest is for writing and sending the answer.


class Scrapes:
    """Answers scrapes, on threads that are not the queries', so that neither starves the other."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._gauges = MonitorGauges(service.queries)

    async def close(self) -> None:
        await asyncio.to_thread(self._gauges.close)

    async def answer(self, request: web.Request, caller: Caller) -> web.Response:
        service, deadline = self._service, time.monotonic() + _COMPUTING_SHARE * _timeout(request)
        store, monitors = await service.store_health.check(), None
        if store.readable:
            with suppress(Unavailable, DamagedData, TimeoutError):
                monitors = await self._of_monitors(caller, deadline)
        series = [
            *(monitors or ()),
            Series("store_up", {}, store.writable and monitors is not None),
            Series("clock_jump_seconds", {}, service.clock.read().jump),
            *(
                Series("monitor_failing", {"monitor": name}, 1)
                for name in filter(caller.access.covers, service.intake.writer.failing_monitors())
            ),
            *(
                Series("monitor_unapplied", {"monitor": name}, 1)
                for name in filter(caller.access.covers, service.unapplied)
            ),
        ]
        if store.synchronous is not None:
            series.append(Series("store_synchronous", {}, store.synchronous))
        body = await asyncio.to_thread(_exposition, series) + service.telemetry.exposition()
        headers = {"Content-Type": _CONTENT_TYPE}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)

    async def _of_monitors(self, caller: Caller, deadline: float) -> list[Series]:
        listing = asyncio.to_thread(self._service.queries.monitors)
        summaries, damaged = await asyncio.wait_for(listing, max(deadline - time.monotonic(), 1))
        self._gauges.keep_only([summary.monitor.name for summary in summaries])
        covered = [each for each in summaries if caller.access.covers(each.monitor.name)]
        down = [Series("monitor_up", {"monitor": n}, 0) for n in damaged if caller.access.covers(n)]
        return [*await self._gauges.collect(covered, deadline), *down]


def _timeout(request: web.Request) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(request.headers.get(_TIMEOUT_HEADER, ""))) < 3_600:
            return seconds
    return _DEFAULT_TIMEOUT_SECONDS


def _exposition(series: Sequence[Series]) -> bytes:
    """The series in Prometheus's text format.

    prometheus_client could write it, but checks every label, at five times the cost.
    """
    written: dict[int, str] = {}  # By `id`, since many series share one object.
    families = defaultdict(list)
    for name, labels, value in series:
        if (text := written.get(id(labels))) is None:
            pairs = ",".join([f'{k}="{v.translate(_ESCAPES)}"' for k, v in labels.items()])
            text = written[id(labels)] = pairs and f"{{{pairs}}}"
        families[name].append(f"fourfold_{name}{text} {float(value)!r}\n")
    return "".join(_header(name) + "".join(lines) for name, lines in families.items()).encode()


def _header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP fourfold_{name} {MEANINGS[name]}\n# TYPE fourfold_{name} {kind}\n"
