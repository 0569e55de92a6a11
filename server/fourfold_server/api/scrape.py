"""GET /metrics: the gauges of every monitor that the caller may read, and this replica's health."""

import asyncio
import gzip
import time
from contextlib import suppress

from aiohttp import web

from fourfold_server.answers.gauges import Series
from fourfold_server.api.caller import Caller
from fourfold_server.api.exposition import Lines, exposition, lines_of
from fourfold_server.api.monitor_gauges import MonitorGauges
from fourfold_server.api.service import Service
from fourfold_server.errors import DamagedData, Unavailable
from fourfold_server.garbage import full_collections_put_off

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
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
        with full_collections_put_off():
            return await self._answer(request, caller)

    async def _answer(self, request: web.Request, caller: Caller) -> web.Response:
        service, deadline = self._service, time.monotonic() + _COMPUTING_SHARE * _timeout(request)
        store, monitors = await service.store_health.check(), None
        if store.readable:
            with suppress(Unavailable, DamagedData, TimeoutError):
                monitors = await self._of_monitors(caller, deadline)
        series = [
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
        parts = [*(monitors or ()), lines_of(series)]
        body = await asyncio.to_thread(exposition, parts) + service.telemetry.exposition()
        headers = {"Content-Type": _CONTENT_TYPE}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)

    async def _of_monitors(self, caller: Caller, deadline: float) -> list[Lines]:
        listing = asyncio.to_thread(self._service.queries.monitors)
        summaries, damaged = await asyncio.wait_for(listing, max(deadline - time.monotonic(), 1))
        self._gauges.keep_only([summary.monitor.name for summary in summaries])
        covered = [each for each in summaries if caller.access.covers(each.monitor.name)]
        down = [Series("monitor_up", {"monitor": n}, 0) for n in damaged if caller.access.covers(n)]
        return [*await self._gauges.collect(covered, deadline), lines_of(down)]


def _timeout(request: web.Request) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(request.headers.get(_TIMEOUT_HEADER, ""))) < 3_600:
            return seconds
    return _DEFAULT_TIMEOUT_SECONDS
