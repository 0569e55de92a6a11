"""The dashboard's static files. The page asks the public API for everything that it shows."""

import asyncio
import gzip
import hashlib
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from aiohttp import hdrs, web

STATIC = Path(__file__).with_name("static")
CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

# Plotly adds an empty <style> element, and fills it by script.
EMPTY_STYLE = f"'sha256-{b64encode(hashlib.sha256().digest()).decode()}'"
HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_STYLE}; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


def routes() -> list[web.AbstractRouteDef]:
    """The page at /, and its files under /static/. They hold no data, so they need no token."""
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    files = {
        f"/static/{path.relative_to(STATIC).as_posix()}": path
        for path in STATIC.rglob("*")
        if path.suffix in CONTENT_TYPES
    }
    files["/static/plotly.js"] = Path(str(plotly))
    files["/"] = files.pop("/static/index.html")
    return [_route(url, path) for url, path in files.items()]


@dataclass(frozen=True)
class _File:
    plain: bytes
    compressed: bytes
    etag: str


@cache
def _read(path: Path) -> _File:
    plain = path.read_bytes()
    return _File(plain, gzip.compress(plain, 6), f'W/"{hashlib.sha256(plain).hexdigest()}"')


def _route(url: str, path: Path) -> web.RouteDef:
    async def serve(request: web.Request) -> web.Response:
        file = await asyncio.to_thread(_read, path)
        headers = {**HEADERS, "ETag": file.etag}
        if request.headers.get(hdrs.IF_NONE_MATCH) == file.etag:
            return web.Response(status=304, headers=headers)
        body = file.plain
        if "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            body, headers["Content-Encoding"] = file.compressed, "gzip"
        return web.Response(
            body=body, headers=headers, content_type=CONTENT_TYPES[path.suffix], charset="utf-8"
        )

    return web.get(url, serve)
