"""Delivers batches in order, resending each until the server acknowledges it."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc

from fourfold.connection import Connection
from fourfold.errors import Error, Unavailable
from fourfold.v1 import metrics_pb2 as pb

_SILENCE_SECONDS = 10.0
_HOPELESS = {
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
}


class _Batch(NamedTuple):
    request: bytes
    on_ack: Callable[[pb.Ack], None]


class Pipe:
    """An Ingest stream that is reopened whenever it ends or falls silent.

    Its thread calls each batch's `on_ack`. Silence is noticed only while the owner is in `wait`,
    or calls `abandon_silent_stream`.
    """

    def __init__(self, connection: Connection) -> None:
        self.batches = self.acks = 0
        self.size = 0  # Bytes without an ack.
        self.error: Error | None = None  # Why the last stream ended, until the next ack.
        self.hopeless = False  # That error needs a person.
        self.progress_time = 0.0  # Of the last ack, or the first batch after a pause.
        self._connection = connection
        self._changed = threading.Condition()
        self._unsent: deque[_Batch] = deque()
        self._sent: deque[_Batch] = deque()
        self._stream: Any = None
        self._stream_number = 0
        self._stream_time = 0.0
        self._silences = 0
        self._closed = False
        self._thread: threading.Thread | None = None

    def put(self, request: bytes, on_ack: Callable[[pb.Ack], None]) -> None:
        with self._changed:
            if not self.size:
                self.progress_time = time.monotonic()
            self._unsent.append(_Batch(request, on_ack))
            self.batches += 1
            self.size += len(request)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="fourfold-pipe", daemon=True)
                self._thread.start()

    def wait(self, done: Callable[[], object], timeout: float) -> bool:
        """Waits until `done()` is true, which is tested after each ack and each error."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while True:
                self.abandon_silent_stream()
                left = deadline - time.monotonic()
                if done() or left <= 0:
                    return bool(done())
                self._changed.wait(min(left, 0.1))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            if self._stream is not None:
                self._stream.cancel()
            self._changed.notify_all()

    def abandon_silent_stream(self) -> None:
        with self._changed:
            silence = time.monotonic() - max(self.progress_time, self._stream_time)
            # The limit grows, so that a server that is only slow gets to finish.
            limit = min(_SILENCE_SECONDS, self._connection.timeout / 3) * (1 + self._silences)
            if self.size and self._stream is not None and silence > limit:
                address = self._connection.address
                self.error = Unavailable(f"the server at {address} does not answer")
                self._silences += 1
                self._stream.cancel()
                self._stream = None

    def _run(self) -> None:
        failures = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closed)
                if self._closed:
                    return
            progress_time = self.progress_time
            self._serve_one_stream()
            with self._changed:
                self._stream = None
                self._stream_number += 1
                self._unsent.extendleft(reversed(self._sent))
                self._sent.clear()
                self._changed.notify_all()
                failures = failures + 1 if self.progress_time == progress_time else 0
                pause = 5 if self.hopeless else min(0.02 * failures, 0.5)
                self._changed.wait_for(lambda: self._closed, pause * random.uniform(0.5, 1))

    def _serve_one_stream(self) -> None:
        try:
            with self._changed:
                stream = self._connection.ingest(self._requests(self._stream_number))
                self._stream, self._stream_time = stream, time.monotonic()
            for response in stream:
                self._acknowledge(response.ack)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.CANCELLED:
                self.error = self._connection.explain(error)
                self.hopeless = error.code() in _HOPELESS
        except Error as error:
            self.error, self.hopeless = error, True

    def _requests(self, stream_number: int) -> Iterator[bytes]:
        """Runs on a thread of gRPC's, which may outlive its stream."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._stream_number != stream_number)
                if self._stream_number != stream_number:
                    return
                batch = self._unsent.popleft()
                self._sent.append(batch)
            yield batch.request

    def _acknowledge(self, ack: pb.Ack) -> None:
        batch = self._sent[0]
        batch.on_ack(ack)
        with self._changed:
            self._sent.popleft()
            self.acks += 1
            self.size -= len(batch.request)
            self.error, self.hopeless, self._silences = None, False, 0
            self.progress_time = time.monotonic()
            self._changed.notify_all()
