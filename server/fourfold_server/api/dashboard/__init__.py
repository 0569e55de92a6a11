"""The dashboard's static files. The page asks the public API for everything that it shows."""

import asyncio
import gzip
import hashlib
import json
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from pathlib import Path

from aiohttp import hdrs, web

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.api.listening import Listening
from fourfold_server.tasks.registry import TASKS, all_metrics, lookup

STATIC = Path(__file__).with_name("static")
CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
LISTENING = web.AppKey("listening", Listening)

# Plotly adds an empty <style> element, and fills it by script.
EMPTY_STYLE = f"'sha256-{b64encode(hashlib.sha256().digest()).decode()}'"
HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_STYLE}; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


def routes() -> list[web.AbstractRouteDef]:
    """The page at /, and its files under /static/. They hold no data, so they need no token."""
    return [
        _route("/", "text/html", (STATIC / "index.html").read_bytes),
        _route("/static/catalogue.js", "text/javascript", _catalogue),
        web.get("/static/server.json", _server),
        *(
            _route(f"/static/{path.relative_to(STATIC).as_posix()}", kind, path.read_bytes)
            for path in STATIC.rglob("*")
            if (kind := CONTENT_TYPES.get(path.suffix))
        ),
    ]


async def _server(request: web.Request) -> web.Response:
    """How to reach the gRPC port, for the examples that an empty server shows."""
    listening = request.app[LISTENING]
    return web.json_response({"grpc_port": listening.grpc.number, "tls": listening.tls is not None})


def _catalogue() -> bytes:
    """What metrics mean and what kinds are called, so that the page need not repeat it."""
    entries = {
        name: {
            "description": metric.description,
            "direction": metric.direction.value,
            "is_count": metric.is_count,
            "needs_labels": metric.needs_labels,
            "of_segments": metric.of_segments,
        }
        for name in dict.fromkeys(metric.name for metric in all_metrics())
        if (metric := lookup(name))
    }
    kinds = {pb.Kind.Name(kind): [task.name, task.row_name] for kind, task in TASKS.items() if kind}
    return f"export default {json.dumps({'metrics': entries, 'kinds': kinds})};\n".encode()


def _route(url: str, content_type: str, read: Callable[[], bytes]) -> web.RouteDef:
    @cache
    def prepare() -> tuple[bytes, bytes, str]:
        plain = read()
        return plain, gzip.compress(plain, 6), f'W/"{hashlib.sha256(plain).hexdigest()}"'

    async def serve(request: web.Request) -> web.Response:
        body, compressed, etag = await asyncio.to_thread(prepare)
        headers = {**HEADERS, "ETag": etag}
        if request.headers.get(hdrs.IF_NONE_MATCH) == etag:
            return web.Response(status=304, headers=headers)
        if "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            body, headers["Content-Encoding"] = compressed, "gzip"
        return web.Response(body=body, headers=headers, content_type=content_type, charset="utf-8")

    return web.get(url, serve)
