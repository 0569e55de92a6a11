"""The client: one channel, one buffer, and the monitors that share them."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

from google.protobuf.message import Message

from fourfold import process
from fourfold.buffer import Buffer, Delivery
from fourfold.connection import Connection, FilePath, is_loopback, tls_credentials
from fourfold.errors import InvalidInput
from fourfold.messages import to_message
from fourfold.monitor import Monitor
from fourfold.results import Comparison
from fourfold.settings import change_request, named_paths
from fourfold.v1 import metrics_pb2 as pb


class Client:
    """A connection to a server, safe to share between threads and to use after a fork.

    `address` defaults to $FOURFOLD_SERVER, else localhost:50051, and `token` to $FOURFOLD_TOKEN.
    Any of the `tls_*` files turns TLS on. Without TLS, a token goes only to this machine, unless
    `plaintext_token` is set. `timeout` bounds a query, and a bulk call's wait for its next ack.
    `buffer_rows` bounds the logged rows that have no ack yet.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_client_cert: FilePath | None = None,
        tls_client_key: FilePath | None = None,
        plaintext_token: bool = False,
        timeout: float = 30.0,
        buffer_rows: int = 1_000_000,
    ) -> None:
        self.address = address or os.environ.get("FOURFOLD_SERVER") or "localhost:50051"
        token = (os.environ.get("FOURFOLD_TOKEN", "") if token is None else token).strip()
        if self.address.startswith(("http://", "https://")):
            raise InvalidInput("the address is HOST:PORT of the gRPC port, with no http://")
        if not (timeout > 0 and buffer_rows > 0):
            raise InvalidInput("timeout and buffer_rows must be above zero")
        credentials = None
        if tls or tls_ca or tls_client_cert or tls_client_key:
            credentials = tls_credentials(tls_ca, tls_client_cert, tls_client_key)
        elif token and not plaintext_token and not is_loopback(self.address):
            raise InvalidInput(
                f"the token would go to {self.address} unencrypted; "
                "turn TLS on, or allow it with plaintext_token"
            )
        self.timeout = timeout
        self._connection = Connection(self.address, token, credentials, timeout)
        self._buffer = Buffer(self._connection, buffer_rows)
        process.register(self._buffer)

    def __repr__(self) -> str:
        return f"<fourfold.Client at {self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def monitor(
        self,
        name: str,
        *,
        classes: Any = None,
        positive: Any = None,
        threshold: float | None = None,
        version: Any = None,
        shadow: bool = False,
        more_classes: bool = False,
    ) -> Monitor:
        """Names a monitor, with no network call.

        The settings apply if its first batch is ours. `threshold` always decides our own rows.
        `version` tags our rows, and selects them in queries. `shadow` says that they were not
        acted on, so that totals leave them out. `more_classes` lets predictions add to `classes`.
        """
        settings = {"classes": classes, "positive": positive, "threshold": threshold}
        settings |= {"version": version, "shadow": shadow, "more_classes": more_classes}
        declaration = to_message(pb.Declaration, settings)
        if declaration.shadow and not declaration.version:
            raise InvalidInput("a shadow needs a version, such as version='2'")
        return Monitor(name, declaration, self._buffer)

    def flush(self, timeout: float | None = None) -> Delivery:
        """Waits until the rows logged so far are durable, and says what became of them."""
        return self._buffer.flush(self._connection.timeout if timeout is None else timeout)

    def close(self, timeout: float | None = None) -> Delivery:
        """Flushes and disconnects. Rows that are still pending then are lost."""
        return self._buffer.close(self._connection.timeout if timeout is None else timeout)

    def apply_monitor(
        self,
        name: str,
        *,
        reset: str | Sequence[str] = (),
        dry_run: bool = False,
        confirm: bool = False,
        **settings: Any,
    ) -> pb.Monitor:
        """Creates a monitor or changes the settings that are given, and returns all now in force.

        `reset` names settings that return to their defaults. A change that would expire ids or
        counts needs `confirm`. With `dry_run`, nothing changes.
        """
        monitor = to_message(pb.Monitor, {"name": name, **settings})
        paths = [*named_paths(settings), *([reset] if isinstance(reset, str) else reset)]
        request = change_request(monitor, paths, dry_run, confirm)
        response: pb.ApplyMonitorResponse = self.call("ApplyMonitor", request)
        return response.monitor

    def get_monitor(self, name: str) -> pb.GetMonitorResponse:
        """A monitor's settings, status and segment values."""
        response: pb.GetMonitorResponse = self.call("GetMonitor", pb.GetMonitorRequest(name=name))
        return response

    def list_monitors(self) -> list[pb.MonitorSummary]:
        """Every monitor's settings and status, by name."""
        return list(self.call("ListMonitors", pb.ListMonitorsRequest()).monitors)

    def delete_monitor(self, name: str) -> None:
        """Removes a monitor with all that it has counted."""
        self.call("DeleteMonitor", pb.DeleteMonitorRequest(name=name))

    def compare(
        self,
        baseline: pb.Selection | Monitor,
        candidate: pb.Selection | Monitor,
        metrics: str | Sequence[str] | None = None,
        *,
        bootstrap: Any = None,
    ) -> Comparison:
        """How two selections differ. Each is a `monitor.select(...)`, or a whole monitor.

        Two versions that scored the same ids are compared in pairs, on those ids.
        """
        fields = {
            "baseline": baseline.select() if isinstance(baseline, Monitor) else baseline,
            "candidate": candidate.select() if isinstance(candidate, Monitor) else candidate,
            "metrics": metrics,
            "bootstrap": bootstrap,
        }
        return Comparison(self.call("Compare", to_message(pb.CompareRequest, fields)))

    def call(self, method_name: str, request: Message) -> Any:
        """Calls a unary method, such as "GetReport", and returns its response message."""
        batch = request.batch if isinstance(request, pb.SendRequest) else None
        if batch is None or batch.producer or batch.sequence or batch.positions:
            return self._connection.call(method_name, request)
        # The call may be repeated, and only a numbered batch then counts once.
        with self._buffer.borrow_producer(batch.monitor) as producer:
            numbered = pb.SendRequest.FromString(producer.request([batch.SerializeToString()]))
            response = self._connection.call(method_name, numbered)
        response.ack.ClearField("sequence")
        return response

    def watch(self, request: pb.WatchReportRequest) -> Iterator[pb.WatchReportResponse]:
        """Calls WatchReport, and calls it again when the server restarts."""
        return self._connection.watch(request)
