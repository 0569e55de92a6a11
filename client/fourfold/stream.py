"""Delivers batches in order, resending each until the server acknowledges it."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc

from fourfold import hosts
from fourfold.connection import Connection
from fourfold.errors import Error, Unavailable
from fourfold.producer import PROXY_BYTES
from fourfold.retries import NEEDS_A_PERSON, Retries
from fourfold.v1 import metrics_pb2 as pb

PROXY_REFUSAL = "a proxy takes no request of over 1 MiB; raise its limit on a request's body"

_SILENCE_SECONDS = 10.0  # Over twice the longest commit that the server aims for.
_POLL_SECONDS = 0.1  # Nothing signals silence, so a caller that waits looks for it.
FRAME_BYTES = 5  # gRPC's prefix to each message.
_SHORT_STREAMS_SECONDS = 600.0  # Then a long one is tried, in case the cause was something else.
_FAILED_MONITOR = "fourfold-failed-monitor-bin"
# How gRPC reports a proxy's HTTP status 413, and its reset of a stream that has had an answer.
_CUT_BY_PROXY = {grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL}


class Failure(NamedTuple):
    """Why batches are not getting through."""

    error: Error
    needs_a_person: bool = False


class _Batch(NamedTuple):
    monitor: str
    request: bytes
    on_ack: Callable[[pb.Ack], None]


class IngestStream:
    """An Ingest stream that is reopened whenever it ends or falls silent.

    When the server ends it because of one monitor, that monitor's batches move to `quarantine`,
    if there is one, and its later batches follow them there until all are acknowledged.

    A thread sends the batches and calls each one's `on_ack`. Where the host allows no thread,
    `wait` does so. Silence is noticed only in `wait` and `cancel_if_silent`.
    """

    def __init__(self, connection: Connection, quarantine: IngestStream | None = None) -> None:
        self.size = 0  # Bytes without an ack.
        self.backlog: Counter[str] = Counter()  # Batches without an ack, by monitor.
        self.progress_time = 0.0  # Of the last ack, or the first batch after a pause.
        self._connection = connection
        self._quarantine = quarantine
        self._changed: threading.Condition = (
            quarantine._changed if quarantine else threading.Condition()
        )
        self._unsent: deque[_Batch] = deque()
        self._sent: deque[_Batch] = deque()
        self._failure: Failure | None = None  # Of the whole stream, until the next ack.
        self._monitor_failures: dict[str, Failure] = {}
        self._call: Any = None
        self._call_number = self._call_bytes = 0
        self._call_time = self._retry_time = 0.0
        self._silences = 0
        self._retries = Retries()
        self._has_sender = self._closed = False

    def put(self, monitor: str, request: bytes, on_ack: Callable[[pb.Ack], None]) -> None:
        """Queues a serialized IngestRequest behind the monitor's earlier ones."""
        with self._changed:
            self._stream_of(monitor)._append(_Batch(monitor, request, on_ack))

    def failure(self, monitor: str) -> Failure | None:
        """Why the monitor's batches have no ack, if a reason is known."""
        stream = self._stream_of(monitor)
        return stream._failure or stream._monitor_failures.get(monitor)

    def wait(self, done: Callable[[], object], timeout: float) -> bool:
        """Waits until `done()` is true, which is tested after each ack and each error."""
        deadline = time.monotonic() + timeout
        while True:
            with self._changed:
                self.cancel_if_silent()
                left = deadline - time.monotonic()
                if done() or left <= 0:
                    return bool(done())
                stream = next(
                    (p for p in (self, self._quarantine) if p and p._needs_sender()), None
                )
                if stream is None:
                    self._changed.wait(min(left, _POLL_SECONDS))
                    continue
                stream._has_sender = True
            try:
                stream._attempt(left, as_stream=False)
            finally:
                stream._has_sender = False

    def close(self) -> None:
        """Cancels the call. Batches without an ack are not sent again."""
        with self._changed:
            self._closed = True
            if self._call is not None:
                self._call.cancel()
            if self._quarantine:
                self._quarantine.close()
            self._changed.notify_all()

    def disown(self) -> None:
        """Stops this stream in a forked child, where gevent's greenlets live on. Takes no lock."""
        self._closed = True
        if self._quarantine:
            self._quarantine.disown()

    def cancel_if_silent(self) -> None:
        """Cancels a call that has owed an ack for too long, so that another is made."""
        with self._changed:
            silence = time.monotonic() - max(self.progress_time, self._call_time)
            # The limit grows, so that a server that is only slow gets to finish.
            limit = min(_SILENCE_SECONDS, self._connection.timeout / 3) * (1 + self._silences)
            if self.size and self._call is not None and silence > limit:
                address = self._connection.address
                self._failure = Failure(Unavailable(f"the server at {address} does not answer"))
                self._silences += 1
                self._call.cancel()
                self._call = None
            if self._quarantine:
                self._quarantine.cancel_if_silent()

    def _stream_of(self, monitor: str) -> IngestStream:
        quarantine = self._quarantine
        return quarantine if quarantine and monitor in quarantine.backlog else self

    def _needs_sender(self) -> bool:
        is_due = time.monotonic() >= self._retry_time
        return is_due and bool(self._unsent) and not (self._has_sender or self._closed)

    def _append(self, batch: _Batch) -> None:
        if not self.size:
            self.progress_time = time.monotonic()
        self._unsent.append(batch)
        self.size += len(batch.request)
        self.backlog[batch.monitor] += 1
        self._changed.notify_all()
        if not self._has_sender:
            self._has_sender = hosts.start_thread(self._run, "fourfold-stream")

    def _forget(self, batch: _Batch) -> None:
        self.size -= len(batch.request)
        self.backlog[batch.monitor] -= 1
        if not self.backlog[batch.monitor]:
            del self.backlog[batch.monitor]

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed, self._retry_time - time.monotonic())
                self._changed.wait_for(lambda: self._unsent or self._closed)
                if self._closed:
                    return
            self._attempt(self._connection.timeout, hosts.grpc_can_start_threads())

    def _attempt(self, timeout: float, as_stream: bool) -> None:
        """Serves one stream to its end, or sends one batch, and then queues what has no ack."""
        progress_time, failed_monitor, self._call_bytes = self.progress_time, None, 0
        try:
            if as_stream:
                with self._changed:
                    call = self._connection.ingest(self._requests(self._call_number))
                    self._call, self._call_time = call, time.monotonic()
                for response in call:
                    self._acknowledge(response.ack)
            else:  # On the wire, a stream of one request is the same as a unary call.
                self._acknowledge(self._connection.call_once("Ingest", self._take(), timeout).ack)
        except grpc.RpcError as error:
            failed_monitor = self._record_failure(error)
        except Error as error:
            self._failure = Failure(error, needs_a_person=not isinstance(error, Unavailable))
        finally:
            with self._changed:
                self._call = None
                self._call_number += 1
                self._unsent.extendleft(reversed(self._sent))
                self._sent.clear()
                failure = self._failure or self._monitor_failures.get(failed_monitor or "")
                if failed_monitor:
                    self._set_aside(failed_monitor)
                if self.progress_time != progress_time or (failed_monitor and self._quarantine):
                    self._retries, self._retry_time = Retries(), 0.0
                else:
                    pause = self._retries.next_pause(bool(failure and failure.needs_a_person))
                    self._retry_time = time.monotonic() + pause
                self._changed.notify_all()

    def _record_failure(self, error: grpc.RpcError) -> str | None:
        """Records why a stream ended. Returns the monitor that was the cause, if one was."""
        if error.code() == grpc.StatusCode.CANCELLED:
            return None
        failure = Failure(self._connection.explain(error), error.code() in NEEDS_A_PERSON)
        trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
        if (monitor := trailers.get(_FAILED_MONITOR, b"").decode(errors="replace")) in self.backlog:
            self._failure, self._monitor_failures[monitor] = None, failure
            return str(monitor)
        self._failure = failure
        if error.code() in _CUT_BY_PROXY and self._call_bytes > PROXY_BYTES:
            self._connection.short_streams_until = time.monotonic() + _SHORT_STREAMS_SECONDS
            self._connection.passes_large_batches = False
            size = len(self._sent[0].request) if self._sent else 0
            if size == self._call_bytes - FRAME_BYTES and "413" in (error.details() or ""):
                self._acknowledge(pb.Ack(refused=PROXY_REFUSAL))
        return None

    def _set_aside(self, monitor: str) -> None:
        """Moves a monitor's batches to the quarantine, or else behind those of other monitors."""
        target = self._quarantine or self
        target._monitor_failures[monitor] = self._monitor_failures.pop(monitor)
        failed = [batch for batch in self._unsent if batch.monitor == monitor]
        self._unsent = deque(batch for batch in self._unsent if batch.monitor != monitor)
        if target is self:
            self._unsent.extend(failed)
            return
        for batch in failed:
            target._append(batch)
            self._forget(batch)

    def _take(self) -> bytes:
        """Marks the next batch as sent, and returns its request."""
        with self._changed:
            batch = self._unsent.popleft()
            self._sent.append(batch)
            self._call_bytes += FRAME_BYTES + len(batch.request)
            return batch.request

    def _requests(self, call_number: int) -> Iterator[bytes]:
        """Yields one call's requests, on a thread of gRPC's that may outlive the call."""
        is_short = time.monotonic() < self._connection.short_streams_until

        def can_send() -> bool:
            # A monitor that has failed is tried with one batch, not with its whole backlog.
            on_trial = self._sent and self._sent[-1].monitor in self._monitor_failures
            return bool(self._unsent) and not on_trial

        while True:
            with self._changed:
                self._changed.wait_for(lambda: can_send() or self._call_number != call_number)
                if self._call_number != call_number:
                    return
                total = self._call_bytes + FRAME_BYTES + len(self._unsent[0].request)
                if is_short and self._call_bytes and total > PROXY_BYTES:
                    return
                request = self._take()
            yield request

    def _acknowledge(self, ack: pb.Ack) -> None:
        """Gives an ack to the oldest batch that was sent, and forgets that batch."""
        if self._closed:
            return
        batch = self._sent[0]
        batch.on_ack(ack)
        with self._changed:
            self._forget(self._sent.popleft())
            self._monitor_failures.pop(batch.monitor, None)
            self._failure, self._silences = None, 0
            self.progress_time = time.monotonic()
            self._changed.notify_all()
