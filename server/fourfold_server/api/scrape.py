"""GET /metrics: every monitor's gauges, computed now, and this process's own health."""

import asyncio
import gzip
import logging
from collections import defaultdict
from contextlib import suppress
from functools import cache

from aiohttp import web

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.gauge_names import MEANINGS
from fourfold_server.answers.gauges import Series, gauges, status
from fourfold_server.api.service import Service
from fourfold_server.errors import NotFound, Unavailable
from fourfold_server.query.queries import Queries

_log = logging.getLogger(__name__)

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Scrapes:
    """One at a time, on a thread that is not the queries', so that neither starves the other."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turn = asyncio.Lock()

    async def answer(self, request: web.Request) -> web.Response:
        vitals, monitors = self._service.vitals, None
        if await vitals.store_is_up():
            async with self._turn:
                if request.transport is None:
                    raise ConnectionResetError("the scraper gave up while it waited")
                with suppress(Unavailable):
                    monitors = await asyncio.to_thread(_exposition, self._service.queries)
        vitals.store_up.set(monitors is not None)
        body, headers = (monitors or b"") + vitals.exposition(), {"Content-Type": _CONTENT_TYPE}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body = await asyncio.to_thread(gzip.compress, body, 1)
            headers["Content-Encoding"] = "gzip"
        return web.Response(body=body, headers=headers)


def _exposition(queries: Queries) -> bytes:
    """Written here because prometheus_client checks every label, at five times the cost."""

    @cache
    def written(*pairs: tuple[str, str]) -> str:
        return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in pairs)

    families = defaultdict(list)
    for summary in queries.monitors():
        for name, labels, value in _series(queries, summary):
            families[name].append(f"fourfold_{name}{{{written(*labels.items())}}} {float(value)}\n")
    return "".join(_header(name) + "".join(lines) for name, lines in families.items()).encode()


def _header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP fourfold_{name} {MEANINGS[name]}\n# TYPE fourfold_{name} {kind}\n"


def _series(queries: Queries, summary: pb.MonitorSummary) -> list[Series]:
    name = summary.monitor.name
    try:
        return gauges(queries, summary)
    except NotFound:
        return []  # Deleted a moment ago.
    except Unavailable:
        raise
    except Exception:
        _log.exception("could not compute the gauges of %r", name)
        return [Series("monitor_up", {"monitor": name}, 0), *status(summary)]
