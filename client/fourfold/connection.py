"""The channel to a server: its options, its credentials, and what its statuses mean."""

import ipaddress
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.message import Message

from fourfold import hosts, process
from fourfold.errors import (
    AccessDenied,
    Error,
    InvalidInput,
    NotFound,
    PositionMoved,
    Refused,
    Unavailable,
)
from fourfold.retries import Retries
from fourfold.v1 import metrics_pb2 as pb

type FilePath = str | os.PathLike[str]

_SERVICE = pb.DESCRIPTOR.services_by_name["MetricsService"]
_RECONNECT_SECONDS = 1.0  # gRPC's default of two minutes would prolong every outage.
_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    # A shared pool would hand this channel another's backoff, or a parent process's sockets.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", int(_RECONNECT_SECONDS * 1000)),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, the time allowed to connect.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 15_000),  # The server allows a ping every 5 s.
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", 64 << 20),  # A report can have thousands of slices.
]
_ERRORS: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidInput,
    grpc.StatusCode.OUT_OF_RANGE: InvalidInput,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.ABORTED: PositionMoved,
    grpc.StatusCode.FAILED_PRECONDITION: Refused,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Refused,
    grpc.StatusCode.UNAUTHENTICATED: AccessDenied,
    grpc.StatusCode.PERMISSION_DENIED: AccessDenied,
}


def is_loopback(address: str) -> bool:
    """Whether an address is on this machine.

    >>> is_loopback("[::1]:50051"), is_loopback("metrics.example:50051")
    (True, False)
    """
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    host = address.removeprefix("dns:///").rsplit(":", 1)[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def tls_credentials(
    ca: FilePath | None, cert: FilePath | None, key: FilePath | None
) -> grpc.ChannelCredentials:
    if (cert is None) != (key is None):
        raise InvalidInput("tls_client_cert and tls_client_key go together")
    try:
        pems = [None if path is None else Path(path).read_bytes() for path in (ca, key, cert)]
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None
    return grpc.ssl_channel_credentials(*pems)


class Connection:
    """Makes calls to one server, on a channel that opens on first use."""

    def __init__(
        self,
        address: str,
        token: str | None,
        credentials: grpc.ChannelCredentials | None,
        timeout: float,
    ) -> None:
        # gRPC would print a token that it cannot put in a header.
        if token and not (token.isascii() and token.isprintable()):
            raise InvalidInput("the token has characters other than printable ASCII")
        self.address = address
        self.timeout = timeout
        self.short_streams_until = 0.0
        """Until this monotonic time, streams stay within a proxy's limit on a request's body."""
        self.passes_large_batches = False
        """Whether one has reached the server since a proxy last cut a stream short."""
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = credentials
        self._closed = False
        self.reset()

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    def reset(self) -> None:
        """Forgets the channel without closing it, as a forked child must."""
        self._lock = threading.RLock()
        self._channel: grpc.Channel | None = None

    def suspend(self) -> None:
        """Closes the channel until `resume`. Calls that this cuts short are made again."""
        self._lock.acquire()
        self._close_channel()

    def resume(self) -> None:
        self._lock.release()

    def call(self, method: str, request: Message | bytes) -> Any:
        """Calls a unary method. It may be repeated, so a batch needs a producer or positions."""
        if method not in _SERVICE.methods_by_name:
            raise InvalidInput(f"the service has no method {method!r}")
        # A channel in use may have lost one replica, or be waiting to redial a restarted server.
        retries = Retries(min(1.5 * _RECONNECT_SECONDS, self.timeout) if self.is_open else 0)
        deadline = time.monotonic() + self.timeout
        message = request if isinstance(request, bytes) else request.SerializeToString()
        while True:
            try:
                return self.call_once(method, message, deadline - time.monotonic())
            except grpc.RpcError as error:
                self._pause_or_raise(retries, error)

    def call_once(self, method: str, request: bytes, timeout: float) -> Any:
        """Sends one request and returns the answer, with no new thread if none can start."""
        answer = message_factory.GetMessageClass(_SERVICE.methods_by_name[method].output_type)

        def rpc(channel: grpc.Channel) -> Any:
            return channel.unary_unary(_path(method), None, answer.FromString)

        if hosts.grpc_can_start_threads():
            future = self._start(lambda channel: rpc(channel).future, request, timeout)
            try:
                return future.result()
            finally:
                future.cancel()
        try:
            return rpc(self._open_channel())(request, timeout, self._call_metadata())
        except ValueError as error:  # Another thread has just closed the channel.
            raise Unavailable(f"the call to {self.address} was cut short: {error}") from None
        finally:
            if hosts.in_uwsgi_master():  # No hook will close it before a fork.
                with self._lock:
                    self._close_channel()

    def watch(self, request: pb.WatchReportRequest) -> Iterator[pb.WatchReportResponse]:
        """Follows a report, across restarts of the server that last less than the timeout."""
        parse = pb.WatchReportResponse.FromString
        retries = Retries(patience=0)
        while True:
            stream = self._start(
                lambda channel: channel.unary_stream(_path("WatchReport"), None, parse),
                request.SerializeToString(),
            )
            heard = False
            try:
                for response in stream:
                    heard = True
                    yield response
                time.sleep(retries.next_pause())  # A proxy may end the stream without an error.
            except grpc.RpcError as error:
                if self._closed:
                    return
                retries = Retries(self.timeout) if heard else retries
                self._pause_or_raise(retries, error)
            finally:
                stream.cancel()

    def ingest(self, requests: Iterator[bytes]) -> Any:
        """Opens a stream that takes serialized IngestRequests."""
        parse = pb.IngestResponse.FromString
        return self._start(
            lambda channel: channel.stream_stream(_path("Ingest"), None, parse), requests
        )

    def explain(self, error: grpc.RpcError) -> Error:
        """Turns a gRPC status into the client's error for it."""
        code, details = error.code(), " ".join((error.details() or "").split())
        if code == grpc.StatusCode.UNAVAILABLE:
            cause = details.rpartition("last error: ")[2].removeprefix("UNKNOWN: ")
            return Unavailable(f"the server at {self.address} is unavailable: {cause}")
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unavailable(f"no answer from {self.address} in {self.timeout:g} s")
        if code in _ERRORS:
            return _ERRORS[code](details)
        return Error(f"the server at {self.address} answered {code.name}: {details}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._close_channel()

    def _close_channel(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def _pause_or_raise(self, retries: Retries, error: grpc.RpcError) -> None:
        if not retries.allows(error.code()):
            raise self.explain(error) from None
        time.sleep(retries.next_pause())

    def _start(self, rpc: Callable[[Any], Any], request: Any, timeout: float | None = None) -> Any:
        """Begins a call, which never blocks, on a channel that cannot close meanwhile."""
        process.notice_changes()
        with self._lock:
            try:
                return rpc(self._open_channel())(request, timeout, self._call_metadata())
            except RuntimeError as error:
                # gRPC could not start the thread that ends a call, so closing would wait for ever.
                self._channel = None
                raise Unavailable(f"cannot call {self.address}: {error}") from None

    def _open_channel(self) -> grpc.Channel:
        process.notice_changes()
        with self._lock:
            if self._closed:
                raise Error("the client is closed")
            process.keep_grpc_running()
            hosts.prepare_grpc()
            if self._channel is None:
                options = [*_OPTIONS, ("grpc.enable_http_proxy", not is_loopback(self.address))]
                if self._credentials is None:
                    self._channel = grpc.insecure_channel(self.address, options)
                else:
                    self._channel = grpc.secure_channel(self.address, self._credentials, options)
            return self._channel

    def _call_metadata(self) -> tuple[tuple[str, str], ...]:
        """With our clock's reading, the server can tell a wrong clock from a wrong event time."""
        return (*self._metadata, ("fourfold-clock", f"{time.time():.3f}"))


def _path(method: str) -> str:
    return f"/{_SERVICE.full_name}/{method}"
