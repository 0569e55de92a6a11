"""The bounded buffer behind `log()`, and the thread that empties it."""

import functools
import logging
import math
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass

from fourfold.connection import Connection
from fourfold.errors import Error
from fourfold.pipe import Pipe
from fourfold.producer import TOO_LARGE, Producer, cut
from fourfold.rows import Row, to_tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold.wire import Parts

_LINGER_SECONDS = 0.1
_ROWS_AT_A_TIME = 20_000  # Keeps each hold on the interpreter lock to a few milliseconds.
_MAX_BYTES = 128 << 20
_QUIET_SECONDS = 10.0
_OUTAGE_SECONDS = 5.0

logger = logging.getLogger("fourfold")


@dataclass(frozen=True)
class Delivery:
    """What has become of all the rows that this process logged. True if all were accepted."""

    accepted: int
    rejected: int
    """Rows that the server found invalid."""
    dropped: int
    """Rows that were never sent: the buffer was full, or they could not be encoded."""
    pending: int
    """Rows with no acknowledgement yet."""
    error: Error | None
    """Why rows are pending, if known."""

    def __bool__(self) -> bool:
        return not (self.rejected or self.dropped or self.pending)

    def __str__(self) -> str:
        counts = {"rejected": self.rejected, "dropped": self.dropped, "not delivered": self.pending}
        text = f"{self.accepted:,} accepted"
        text += "".join(f", {count:,} {name}" for name, count in counts.items() if count)
        return f"{text}: {self.error}" if self.error else text


class Buffer:
    """A caller appends to `rows` while it is shorter than `room`, and else calls `overflow`.

    `room` is zero until the thread runs, so that this one comparison also starts it.
    """

    def __init__(self, connection: Connection, capacity: int) -> None:
        self.rows: deque[Row] = deque()
        self._connection = connection
        self._capacity = capacity
        self._closed = False
        self.reset()

    def reset(self) -> None:
        """Starts afresh, as a forked child must: what is buffered is the parent's to send."""
        self.rows.clear()
        self.room = 0
        self._lock = threading.RLock()  # A signal handler may log while its thread holds this.
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        self._flushes: deque[threading.Event] = deque()
        self._pipe = Pipe(self._connection)
        self._producers: dict[str, Producer] = {}
        self.idle_producers: dict[str, list[Producer]] = {}  # For bulk calls.
        self._in_hand = self._accepted = self._rejected = self._dropped = 0
        self._unreported_drops: Counter[str] = Counter()
        self._warned: dict[tuple[str, str], float] = {}

    def overflow(self, row: Row) -> None:
        if self._closed:
            self.drop(row[0].monitor, "the client is closed")
            return
        self._start()
        if len(self.rows) < self.room:
            self.rows.append(row)
        else:
            self.drop(row[0].monitor, "the buffer is full")

    def drop(self, monitor: str, reason: object) -> None:
        with self._lock:
            self._dropped += 1
            self._unreported_drops[monitor] += 1
        self._start()
        kind = reason if isinstance(reason, str) else "bad row"
        self._warn(monitor, kind, "dropped rows", reason)

    def flush(self, timeout: float) -> Delivery:
        """Waits for the rows logged before this call, however many follow."""
        if self._thread is not None and self._thread.is_alive():
            deadline = time.monotonic() + timeout
            pipe, handed_over = self._pipe, threading.Event()
            self._flushes.append(handed_over)
            self._wake.set()
            if handed_over.wait(timeout):
                batches = pipe.batches
                pipe.wait(
                    lambda: pipe.acks >= batches or pipe.hopeless, deadline - time.monotonic()
                )
                if pipe.acks >= batches:
                    return Delivery(self._accepted, self._rejected, self._dropped, 0, None)
        pending = len(self.rows) + self._in_hand + self._pipe.rows
        error = self._pipe.error if pending else None
        return Delivery(self._accepted, self._rejected, self._dropped, pending, error)

    def close(self, timeout: float) -> Delivery:
        with self._lock:
            self.room, self._capacity = 0, 0
        delivery = self.flush(timeout)
        self._closed = True
        self._wake.set()
        self._pipe.close()
        return delivery

    def retire(self) -> None:
        """Lets the thread end once everything is delivered. Nobody can log any more."""
        self._capacity = 0

    def _start(self) -> None:
        if self._thread is None and not self._closed:
            with self._lock:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="fourfold", daemon=True)
                    self.room = self._capacity
                    self._thread.start()

    def _run(self) -> None:
        pipe = self._pipe
        while not self._closed:
            self._wake.wait(_LINGER_SECONDS)
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            self._hand_over()
            for flush in flushes:
                flush.set()
            pipe.wait(lambda: True, 0)
            stalled = time.monotonic() - pipe.progress_time > _OUTAGE_SECONDS
            if pipe.error and pipe.size and (pipe.hopeless or stalled):
                self._warn("", "outage", "cannot deliver logged rows", pipe.error)

    def _hand_over(self) -> None:
        """Moves the rows that are waiting now into the pipe, and then the count of drops."""
        waiting = len(self.rows)
        while waiting and not self._closed:
            self._in_hand = min(waiting, _ROWS_AT_A_TIME)
            waiting -= self._in_hand
            self._measure_room()
            rows = [self.rows.popleft() for _ in range(self._in_hand)]
            for route, table in to_tables(rows, lambda row, why: self.drop(row[0].monitor, why)):
                for _, count, parts in cut(table, route.declaration):
                    if parts is None:
                        self.drop(route.monitor, TOO_LARGE)
                    else:
                        self._put(route.monitor, parts, count)
                        self._in_hand -= count
            self._in_hand = 0
        for monitor in list(self._unreported_drops):
            self._put(monitor, [], 0)
        self._measure_room()

    def _measure_room(self) -> None:
        pipe = self._pipe
        with self._lock:
            self.room = self._capacity - pipe.rows - self._in_hand if pipe.size < _MAX_BYTES else 0

    def _put(self, monitor: str, parts: Parts, rows: int) -> None:
        with self._lock:
            dropped = self._unreported_drops.pop(monitor, 0)
        producer = self._producers.get(monitor)
        if producer is None:
            producer = self._producers[monitor] = Producer(monitor)
        on_ack = functools.partial(self._count, monitor, rows)
        self._pipe.put(producer.request(parts, dropped), rows, on_ack)

    def _count(self, monitor: str, rows: int, ack: pb.Ack) -> None:
        self._accepted += ack.accepted
        self._rejected += rows if ack.refused else ack.rejected
        if ack.refused:
            # Its number stays unused, and the server keeps only so many gaps for one producer.
            self._producers.pop(monitor, None)
            self._warn(monitor, "refused", f"the server refused {rows:,} rows", ack.refused)
        elif ack.rejected:
            reason = ack.errors[0].reason if ack.errors else "no reason given"
            self._warn(monitor, "rejected", f"the server rejected {ack.rejected:,} rows", reason)

    def _warn(self, monitor: str, kind: str, what: str, why: object) -> None:
        now = time.monotonic()
        if now - self._warned.get((monitor, kind), -math.inf) > _QUIET_SECONDS:
            self._warned[monitor, kind] = now
            logger.warning("fourfold%s: %s: %s", monitor and f" monitor {monitor!r}", what, why)
