"""The bounded buffer behind `log()`, and the thread that empties it."""

import functools
import logging
import math
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass

from fourfold import children
from fourfold.connection import Connection
from fourfold.errors import Error
from fourfold.pipe import Pipe
from fourfold.producer import TOO_LARGE, Producer, cut
from fourfold.rows import Row, to_tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold.wire import Parts

EXIT_SECONDS = 3.0
_LINGER_SECONDS = 0.1
_IDLE_SECONDS = 60.0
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
        self.connection = connection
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
        self._pipe = Pipe(self.connection)
        self._producers: dict[str, Producer] = {}
        self.idle_producers: dict[str, list[Producer]] = {}  # For bulk calls.
        self._held = 0  # Rows that have left `rows` and have no ack.
        self._accepted = self._rejected = self._dropped = 0
        self._unreported_drops: Counter[str] = Counter()
        self._drop_reasons: dict[str, str] = {}
        self._warned: dict[tuple[str, str], float] = {}

    def overflow(self, row: Row) -> None:
        self._start()
        if len(self.rows) < self.room:
            self.rows.append(row)
        else:
            self.drop(row, "the buffer is full" if self._capacity else "the client is closed")

    def drop(self, row: Row, reason: object) -> None:
        """Counts a row. The thread does the logging, because a log handler may block."""
        monitor = row[0].monitor
        with self._lock:
            self._dropped += 1
            self._unreported_drops[monitor] += 1
            self._drop_reasons[monitor] = str(reason)
        if self._closed:
            self._warn(monitor, "closed", "dropped a row", reason)
        self._start()

    def flush(self, timeout: float) -> Delivery:
        """Waits for the rows logged before this call, however many follow."""
        pending = 0 if self._wait(timeout) else len(self.rows) + self._held
        error = self._pipe.error if pending else None
        delivery = Delivery(self._accepted, self._rejected, self._dropped, pending, error)
        if pending and not self._closed:
            logger.warning("fourfold: %s", delivery)
        return delivery

    def close(self, timeout: float) -> Delivery:
        with self._lock:
            self.room = self._capacity = 0
        try:
            return self.flush(timeout)
        finally:
            self._closed = True
            self._wake.set()
            self._pipe.close()
            self.connection.close()

    def _wait(self, timeout: float) -> bool:
        if self._closed or not (self.rows or self._thread):
            return False
        deadline = time.monotonic() + timeout
        handed_over = threading.Event()
        with self._lock:
            self._flushes.append(handed_over)
            self._start()
            pipe = self._pipe
        self._wake.set()
        if not handed_over.wait(min(timeout, threading.TIMEOUT_MAX)):
            return False
        batches = pipe.batches
        pipe.wait(lambda: pipe.acks >= batches or pipe.hopeless, deadline - time.monotonic())
        return pipe.acks >= batches

    def _start(self) -> None:
        if self._thread or self._closed:
            return
        with self._lock:
            if self._thread:
                return
            self._thread = threading.Thread(target=self._run, name="fourfold", daemon=True)
            self._hold(0)
            children.at_exit(self.close, EXIT_SECONDS)
            try:
                self._thread.start()
            except RuntimeError:  # Out of threads, or the interpreter is ending. Flush tries again.
                self._thread = None

    def _run(self) -> None:
        pipe, started = self._pipe, time.monotonic()
        while not self._closed:
            self._wake.wait(_LINGER_SECONDS)
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            self._hand_over()
            for flush in flushes:
                flush.set()
            pipe.abandon_silent_stream()
            quiet = time.monotonic() - max(started, pipe.progress_time)
            if pipe.size and pipe.error and (pipe.hopeless or quiet > _OUTAGE_SECONDS):
                self._warn("", "outage", "cannot deliver logged rows", pipe.error)
            if quiet > _IDLE_SECONDS and self._stop_if_idle():
                time.sleep(_LINGER_SECONDS)
                if self.rows:  # From a caller who saw room just before it went.
                    self._start()
                return

    def _stop_if_idle(self) -> bool:
        """Gives the stream back to the server, and lets a forgotten client be collected."""
        with self._lock:
            if self.rows or self._pipe.size or self._flushes or self._unreported_drops:
                return False
            idle, self._pipe = self._pipe, Pipe(self.connection)
            self._thread, self.room = None, 0
        idle.close()
        return True

    def _hand_over(self) -> None:
        """Moves the rows that are waiting now into the pipe, and then the count of drops."""
        waiting = len(self.rows)
        while waiting and not self._closed:
            rows = [self.rows.popleft() for _ in range(min(waiting, _ROWS_AT_A_TIME))]
            waiting -= len(rows)
            self._hold(len(rows))
            for route, table in to_tables(rows, self._drop_held):
                for _, count, parts in cut(table, route.declaration):
                    if parts is None:
                        self._drop_held((route,), TOO_LARGE)
                    else:
                        self._put(route.monitor, parts, count)
        for monitor in list(self._unreported_drops):
            self._put(monitor, [], 0)
        self._hold(0)

    def _hold(self, rows: int) -> None:
        with self._lock:
            self._held += rows
            self.room = self._capacity - self._held if self._pipe.size < _MAX_BYTES else 0

    def _drop_held(self, row: Row, reason: object) -> None:
        self.drop(row, reason)
        self._hold(-1)

    def _put(self, monitor: str, parts: Parts, rows: int) -> None:
        with self._lock:
            dropped = self._unreported_drops.pop(monitor, 0)
        if dropped:
            self._warn(monitor, "dropped", f"dropped {dropped:,} rows", self._drop_reasons[monitor])
        producer = self._producers.get(monitor)
        if producer is None:
            producer = self._producers[monitor] = Producer(monitor)
        on_ack = functools.partial(self._count, monitor, rows, dropped)
        self._pipe.put(producer.request(parts, dropped), on_ack)

    def _count(self, monitor: str, rows: int, dropped: int, ack: pb.Ack) -> None:
        self._accepted += ack.accepted
        self._rejected += rows if ack.refused else ack.rejected
        self._hold(-rows)
        if ack.refused:
            # Its number stays unused, and the server keeps only so many gaps for one producer.
            self._producers.pop(monitor, None)
            # What the server did not count goes into the next batch, unless this had no rows:
            # one that only reports drops would be refused for ever.
            if rows and (uncounted := dropped + rows - ack.rejected):
                with self._lock:
                    self._unreported_drops[monitor] += uncounted
                    self._drop_reasons[monitor] = ack.refused
            self._warn(monitor, "refused", f"the server refused {rows:,} rows", ack.refused)
        elif ack.rejected:
            reason = ack.errors[0].reason if ack.errors else "no reason given"
            self._warn(monitor, "rejected", f"the server rejected {ack.rejected:,} rows", reason)

    def _warn(self, monitor: str, kind: str, what: str, why: object) -> None:
        now = time.monotonic()
        if now - self._warned.get((monitor, kind), -math.inf) > _QUIET_SECONDS:
            self._warned[monitor, kind] = now
            logger.warning("fourfold%s: %s: %s", monitor and f" monitor {monitor!r}", what, why)
