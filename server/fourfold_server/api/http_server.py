"""The HTTP port: the RPCs as JSON, the scrape, the probes and the dashboard."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from fourfold_server.api import dashboard
from fourfold_server.api.access import Scope
from fourfold_server.api.caller import Caller
from fourfold_server.api.http_json import JsonRpcs, error_response, refusal
from fourfold_server.api.listening import Listening
from fourfold_server.api.methods import METHODS
from fourfold_server.api.origins import check_host, check_origin, host_name
from fourfold_server.api.scrape import Scrapes
from fourfold_server.api.service import Service
from fourfold_server.errors import RequestError, Unauthenticated
from fourfold_server.settings import Settings

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 5
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the offending line, which may hold a token."""
    malformed = HttpProcessingError | web.RequestPayloadError | ConnectionError
    return not (record.exc_info and isinstance(record.exc_info[1], malformed))


_log.addFilter(_is_our_fault)


class HttpServer:
    def __init__(self, service: Service, settings: Settings, listening: Listening) -> None:
        self._service, self._listening = service, listening
        self._hosts = {host_name(name) for name in (settings.http, *settings.http_hosts)}
        rpcs, self._scrapes = JsonRpcs(service), Scrapes(service)
        self.application = application = web.Application(middlewares=[_errors_as_json])
        application[dashboard.LISTENING] = listening
        application.on_response_prepare.append(_add_headers)
        application.add_routes(
            [
                web.get("/metrics", self._guarded(Scope.READ, self._scrapes.answer)),
                *(
                    web.post(method.path, self._guarded(method.scope, partial(rpcs.call, method)))
                    for method in METHODS
                    if method.is_unary
                ),
                # These hold no data. The page has to load before it can ask for a token.
                web.get("/healthz", self._alive),
                web.get("/readyz", self._ready),
                *dashboard.routes(),
            ]
        )
        self._runner = web.AppRunner(
            application,
            access_log=None,
            logger=_log,
            shutdown_timeout=_GRACE_SECONDS,
            handler_cancellation=True,  # So that a query stops when its caller has gone.
        )

    async def start(self) -> None:
        await self._runner.setup()
        tls, sockets = self._listening.tls, self._listening.http.sockets
        context = tls.for_http() if tls else None
        while sockets:
            await web.SockSite(self._runner, sockets.pop(), ssl_context=context).start()

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._scrapes.close()

    def _guarded(
        self, scope: Scope, handler: Callable[[web.Request, Caller], Awaitable[web.Response]]
    ) -> Handler:
        listening = self._listening

        async def guarded(request: web.Request) -> web.StreamResponse:
            check_origin(request)
            if not listening.authenticates:
                check_host(request, self._hosts)
            if listening.needs_certificate and not request.get_extra_info("peercert"):
                raise Unauthenticated("this server needs a client certificate")
            return await handler(request, Caller.of(request.headers, listening.tokens, scope))

        return guarded

    async def _alive(self, _: web.Request) -> web.Response:
        if not self._service.intake.writer.is_alive():
            return web.Response(text="the writer has died; restart the server\n", status=503)
        return web.Response(text="ok\n")

    async def _ready(self, _: web.Request) -> web.Response:
        if self._service.draining.is_set():
            return web.Response(text="draining\n", status=503)
        if not (store := await self._service.store_health.check()).writable:
            problem = "cannot be written" if store.readable else "does not answer"
            return web.Response(text=f"the store {problem}\n", status=503)
        return web.Response(text="ok\n")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestError as error:
        return refusal(error)
    except web.HTTPNotFound:
        return error_response("NOT_FOUND", "no page or unary RPC has this path", 404)
    except web.HTTPMethodNotAllowed as error:
        response = error_response("UNIMPLEMENTED", f"use {error.headers['Allow']}", 405)
        response.headers["Allow"] = error.headers["Allow"]
        return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
