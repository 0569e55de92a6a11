"""The service over gRPC, with health checks and reflection."""

import logging
from contextlib import aclosing
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from fourfold_server import limits
from fourfold_server.api.methods import METHODS, SERVICE, Method
from fourfold_server.api.service import Service
from fourfold_server.errors import RequestError, StartupError
from fourfold_server.settings import Settings

_log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[bytes, Any]

_GRACE_SECONDS = 20


class GrpcServer:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._server = grpc.aio.server(options=_options(settings))
        self._health = health.aio.HealthServicer()
        handlers = {method.name: _handler(method, service) for method in METHODS}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)
        try:
            self.port = self._server.add_insecure_port(settings.listen)
        except RuntimeError as error:
            raise StartupError(f"cannot listen on {settings.listen}: is it in use?") from error

    async def start(self) -> None:
        await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def stop(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(_GRACE_SECONDS)


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", 0),
        # Above the limit on a batch, so that a batch just past it is refused and its stream lives.
        ("grpc.max_receive_message_length", 2 * limits.BATCH_BYTES),
        # A fixed window: left to grow, each stream would buffer 16 MiB behind a slow store.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", limits.MIB),
        ("grpc.http2.max_frame_size", limits.MIB),
        ("grpc.keepalive_time_ms", 60_000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Producers reconnect now and then, and so spread over replicas that have been added.
        ("grpc.max_connection_age_ms", int(settings.max_connection_age * 1000)),
        ("grpc.max_connection_age_grace_ms", int(min(settings.max_connection_age, 120) * 1000)),
    ]


def _handler(method: Method, service: Service) -> grpc.RpcMethodHandler[bytes, Any]:
    handle, descriptor = method.handler(service), method.descriptor

    async def respond(request: Any, context: Context) -> Any:
        if descriptor.client_streaming:

            async def read() -> bytes | None:
                message = await context.read()
                return message if isinstance(message, bytes) else None

            return await handle(read, context.write)
        if not descriptor.server_streaming:
            return await handle(method.argument(request))
        async with aclosing(handle(method.argument(request))) as responses:
            async for response in responses:
                await context.write(response)
        return None

    async def guarded(request: Any, context: Context) -> Any:
        try:
            return await respond(request, context)
        except RequestError as error:
            code, message = grpc.StatusCode[error.code], str(error)[:2000]
        except grpc.aio.BaseError:
            return None  # The caller has gone.
        except Exception:
            _log.exception("%s failed", method.name)
            code, message = grpc.StatusCode.INTERNAL, "the server failed; its log says why"
        await context.abort(code, message)

    make = {
        (False, False): grpc.unary_unary_rpc_method_handler,
        (False, True): grpc.unary_stream_rpc_method_handler,
        (True, True): grpc.stream_stream_rpc_method_handler,
    }[descriptor.client_streaming, descriptor.server_streaming]
    return make(guarded, response_serializer=lambda response: response.SerializeToString())
