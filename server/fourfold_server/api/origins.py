"""Keeps pages from other origins out of a server that the user's browser can reach."""

import ipaddress
from collections.abc import Collection

from aiohttp import web

from fourfold_server.errors import PermissionDenied


def check_origin(request: web.Request) -> None:
    """Only browsers send these headers, and a page cannot forge them."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    if site is not None:  # It stays right behind a proxy that rewrites Host.
        same = site in ("same-origin", "none")
    else:
        same = origin is None or origin.partition("://")[2].lower() == request.host.lower()
    if not same:
        raise PermissionDenied("a page from another origin may not call this server")


def check_host(request: web.Request, names: Collection[str]) -> None:
    """A page can point its own name at this server, and is then of the same origin."""
    host = host_name(request.headers.get("Host", "localhost"))
    if not (host in names or host.rpartition(".")[2] == "localhost" or _is_address(host)):
        raise PermissionDenied(f"to be reached as {host!r}, the server needs it in --http-hosts")


def host_name(authority: str) -> str:
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0].lower().removesuffix(".")


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
