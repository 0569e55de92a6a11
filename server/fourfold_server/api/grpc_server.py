"""The service over gRPC, with health checks and reflection."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from fourfold_server import limits
from fourfold_server.api.access import Access, Scope, Tokens
from fourfold_server.api.caller import Caller
from fourfold_server.api.grpc_call import Call, Context, abort
from fourfold_server.api.listening import Listening
from fourfold_server.api.methods import METHODS, SERVICE, Method
from fourfold_server.api.service import Service
from fourfold_server.api.surge_guard import SurgeGuard
from fourfold_server.errors import RequestError, StartupError
from fourfold_server.settings import Settings

type Handler = grpc.RpcMethodHandler[Any, Any]

_GRACE_SECONDS = 20  # For calls to end, within the 30 that Kubernetes allows by default.
_FLUSH_SECONDS = 0.5  # For the last answers to leave, once our calls have ended.
_NEVER = 2**31 - 1  # As gRPC's milliseconds.


class GrpcServer:
    def __init__(self, service: Service, settings: Settings, listening: Listening) -> None:
        self._service, self._listening = service, listening
        self._calls, self._surge_guard = 0, SurgeGuard()
        guards = [_TokenGuard(listening.tokens)] if listening.tokens else []
        self._server = grpc.aio.server(options=_options(settings), interceptors=guards)
        self._health = health.aio.HealthServicer()
        handlers = {method.name: self._handler(method) for method in METHODS}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)

    async def start(self) -> None:
        port, tls = self._listening.grpc, self._listening.tls
        try:
            for address in port.release():
                if tls:
                    self._server.add_secure_port(address, tls.for_grpc())
                else:
                    self._server.add_insecure_port(address)
        except RuntimeError as error:
            cause = "the port is in use" + (", or gRPC cannot use the certificate" if tls else "")
            raise StartupError(f"cannot listen on {port}: {cause}") from error
        await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def stop(self) -> None:
        """Wait for our own calls only: health and reflection streams never end by themselves."""
        await self._health.enter_graceful_shutdown()
        stopped = asyncio.create_task(self._server.stop(_GRACE_SECONDS))
        while self._calls and not stopped.done():
            await asyncio.sleep(0.01)
        await self._server.stop(_FLUSH_SECONDS)
        await stopped

    def _handler(self, method: Method) -> Handler:
        handle, descriptor = method.handler(self._service), method.descriptor

        async def respond(request: Any, call: Call, caller: Caller) -> Any:
            with suppress(grpc.aio.BaseError):  # The caller has gone.
                if descriptor.client_streaming:
                    return await handle(call.read, call.write, caller)
                if method.takes_batches:
                    return await handle(call.read, caller)
                caller.access.check_request(request := method.parse(request))
                if method.is_unary:
                    return await handle(request, caller)
                async with aclosing(handle(request, caller)) as responses:
                    async for response in responses:
                        await call.write(response)
            return None

        async def guarded(request: Any, context: Context) -> Any:
            call = Call(context, self._surge_guard)
            self._calls += 1
            try:
                headers = dict(context.invocation_metadata() or ())
                caller = Caller.of(headers, self._listening.tokens, method.scope)
                async with self._service.call(method.name, caller, timed=method.is_unary):
                    return await respond(request, call, caller)
            except RequestError as error:
                await call.abort(error)
            finally:
                self._calls -= 1

        # Send is served as a stream of one message, which is the same on the wire, because gRPC
        # would read a unary call's batch before there is room for it.
        make = {
            (False, False): grpc.unary_unary_rpc_method_handler,
            (False, True): grpc.unary_stream_rpc_method_handler,
            (True, False): grpc.stream_unary_rpc_method_handler,
            (True, True): grpc.stream_stream_rpc_method_handler,
        }[method.takes_batches, descriptor.server_streaming]
        return make(guarded, response_serializer=lambda response: response.SerializeToString())


class _TokenGuard(grpc.aio.ServerInterceptor):
    """Stands before every service but health, and refuses a call without reading its messages."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._scopes = {method.path: method.scope for method in METHODS}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        path, metadata = handler_call_details.method, handler_call_details.invocation_metadata
        if not path.startswith(f"/{health.SERVICE_NAME}/"):
            authorization = str(dict(metadata).get("authorization", ""))
            try:
                Access(self._tokens, authorization, self._scopes.get(path, Scope.ANY))
            except RequestError as error:
                return _refusing(error)
        return await continuation(handler_call_details)


def _refusing(error: RequestError) -> Handler:
    async def refuse(_: Any, context: Any) -> Any:
        await abort(context, error)

    return grpc.stream_stream_rpc_method_handler(refuse)


def _options(settings: Settings) -> list[tuple[str, int]]:
    age = min(round(settings.max_connection_age * 1000) or _NEVER, _NEVER)
    return [
        ("grpc.so_reuseport", 0),
        ("grpc.server.max_pending_requests", limits.CALLS_WAITING),
        ("grpc.server.max_pending_requests_hard_limit", limits.CALLS_WAITING),
        # Above the limit on a batch, so that a batch just past it is refused and its stream lives.
        ("grpc.max_receive_message_length", 2 * limits.BATCH_BYTES),
        # A fixed window: left to grow, each stream would buffer 16 MiB behind a slow store.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", limits.STREAM_WINDOW_BYTES),
        ("grpc.http2.max_frame_size", limits.MIB),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Producers reconnect now and then, and so spread over replicas that have been added.
        ("grpc.max_connection_age_ms", age),
        ("grpc.max_connection_age_grace_ms", min(age, 120_000)),
    ]
