"""The bounded buffer behind `log()`, and the thread that empties it."""

import contextlib
import functools
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from fourfold import children, hosts, process
from fourfold.connection import Connection
from fourfold.errors import Error
from fourfold.label_clock import LABEL_CLOCK
from fourfold.producer import TOO_LARGE, Producer, cut
from fourfold.rows import Row, to_column_sets
from fourfold.stream import IngestStream
from fourfold.v1 import metrics_pb2 as pb
from fourfold.wire import Parts

_LINGER_SECONDS = 0.1  # Long enough to fill batches, and short enough that a kill loses little.
_IDLE_SECONDS = 60.0  # Then the stream closes, because a server takes only so many.
_ROWS_AT_A_TIME = 20_000  # Keeps each hold on the interpreter lock to a few milliseconds.
_MAX_BYTES = 128 << 20  # Bounds wide rows, which a count of rows does not.
_BYTES_PER_BATCH = 512  # The Python objects around a batch, which outweigh one of a few rows.
_MAX_DROPS_PER_BATCH = 2**32 - 1  # Batch.dropped is a uint32.
_QUIET_SECONDS = 10.0  # Between warnings of one kind, so that a fault cannot flood a log.
_OUTAGE_SECONDS = 5.0  # A server's restart takes less, and needs no warning.
_TIME_IS_AHEAD = "in the future"  # In the server's reason for rejecting a row.

logger = logging.getLogger("fourfold")


@dataclass(frozen=True)
class Delivery:
    """What has become of all the rows that this process logged. True if all were accepted."""

    accepted: int
    rejected: int
    """Rows that the server found invalid, or in conflict with one that it holds."""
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


@dataclass
class _Account:
    """One monitor's batches: how many were made and acknowledged, and what the rest hold."""

    producer: Producer
    batches: int = 0
    acks: int = 0
    rows: int = 0
    size: int = 0
    is_reporting_drops: bool = False
    """One of the rest has no rows, and only reports drops."""


class Buffer:
    """A caller appends to `rows` while it is shorter than `room`, and else calls `admit`.

    `room` is zero whenever a row needs more care than that: before the thread runs, while a
    monitor is in quarantine, and where a fork could go unnoticed.
    """

    def __init__(self, connection: Connection, capacity: int) -> None:
        self.rows: deque[Row] = deque()
        self.connection = connection
        self._capacity = capacity
        self._closed = False
        # uWSGI's master has no thread to send rows. They go to the first process that can.
        self._ticket: hosts.Ticket | None = None
        self._open_stream()
        self.reset()

    def reset(self) -> None:
        """Starts afresh, as a forked child must: what is buffered is the parent's to send."""
        if not self._ticket:
            self.rows.clear()
        self.room = 0
        self._idle_producers: dict[str, list[Producer]] = {}
        self._lock = threading.RLock()  # A signal handler may log while its thread holds this.
        self._has_thread = self._may_fork_unnoticed = False
        self._wake = threading.Event()
        self._flushes: deque[threading.Event] = deque()
        self._stream.disown()
        self._open_stream()
        self._accounts: dict[str, _Account] = {}
        self._held = 0  # Rows that have left `rows` and have no ack.
        self._shared_room = self._capacity  # How many of `rows` may be for healthy monitors.
        self._quarantined_rows: Counter[str] = Counter()  # Those of `rows` that are not.
        self._accepted = self._rejected = self._dropped = 0
        self._unreported_drops: Counter[str] = Counter()
        self._drop_reasons: dict[str, str] = {}
        self._warned: dict[tuple[str, str], float] = {}

    @property
    def has_started(self) -> bool:
        """Whether this process has begun to send logged rows."""
        return self._has_thread or bool(self._accounts)

    def admit(self, row: Row) -> None:
        """Adds a row if its monitor has room, and else drops it."""
        self._start()
        monitor = row[0].monitor
        with self._lock:
            if in_quarantine := monitor in self._quarantine.backlog:
                # Failing monitors divide a second buffer, so that they cannot crowd out the rest.
                account, shares = self._accounts[monitor], len(self._quarantine.backlog) or 1
                rows = account.rows + self._quarantined_rows[monitor]
                fits = rows * shares < self._capacity and account.size * shares < _MAX_BYTES
            else:
                fits = len(self.rows) - self._quarantined_rows.total() < self._shared_room
            if fits:
                self.rows.append(row)
            if fits and in_quarantine:
                self._quarantined_rows[monitor] += 1
            if self._may_fork_unnoticed and not (self._has_thread or self._ticket):
                self._ticket = hosts.Ticket()
        if not fits:
            self._count_drop(
                row, "the buffer is full" if self._capacity else "the client is closed"
            )

    def drop(self, row: Row, reason: object) -> None:
        """Counts a row that cannot be buffered."""
        process.notice_changes()
        self._count_drop(row, reason)
        if not self._ticket:
            self._start()

    def flush(self, timeout: float, monitor: str | None = None) -> Delivery:
        """Waits for the rows logged before this call, however many follow, or for one monitor's."""
        late = self._wait(timeout, monitor)
        pending = len(self.rows) + self._held if late else 0
        failure = next(filter(None, map(self._stream.failure, late)), None)
        error = failure.error if failure and pending else None
        delivery = Delivery(self._accepted, self._rejected, self._dropped, pending, error)
        if pending and not self._closed:
            logger.warning("fourfold: %s", delivery)
        return delivery

    def close(self, timeout: float) -> Delivery:
        """Flushes and disconnects. Later rows are dropped."""
        process.notice_changes()
        with self._lock:
            self.room = self._shared_room = self._capacity = 0
        try:
            return self.flush(timeout)
        finally:
            self._closed = True
            self._wake.set()
            self._stream.close()
            self.connection.close()

    @contextlib.contextmanager
    def borrow_producer(self, monitor: str) -> Iterator[Producer]:
        """Lends a producer for a bulk call. They are reused, since the server remembers each."""
        process.notice_changes()
        idle = self._idle_producers.setdefault(monitor, [])
        try:
            producer = idle.pop()
        except IndexError:
            producer = Producer(monitor)
        yield producer
        idle.append(producer)  # Not after a failure, which may have left a gap in its numbers.

    def _open_stream(self) -> None:
        self._quarantine = IngestStream(self.connection)
        self._stream = IngestStream(self.connection, self._quarantine)

    def _wait(self, timeout: float, monitor: str | None, again: bool = True) -> list[str]:
        """Returns the monitors whose rows were not acknowledged in time.

        It waits `again` for drops that could not be reported until an earlier report had its ack.
        """
        process.notice_changes()
        if self._closed or not (self.rows or self._held or self._has_thread):
            return [monitor or ""]
        deadline = time.monotonic() + timeout
        encoded = threading.Event()
        with self._lock:
            self._start()
            stream = self._stream
            if self._has_thread:
                self._flushes.append(encoded)
            else:
                self._encode_rows(stream)
                encoded.set()
        self._wake.set()
        if not encoded.wait(min(timeout, threading.TIMEOUT_MAX)):
            return [monitor or ""]
        accounts = self._accounts.copy()
        goals = {name: one.batches for name, one in accounts.items() if monitor in (None, name)}
        held_back = again and goals.keys() & self._unreported_drops.copy()

        def late() -> list[str]:
            return [name for name, goal in goals.items() if accounts[name].acks < goal]

        def is_settled() -> bool:
            return all(why and why.needs_a_person for why in map(stream.failure, late()))

        stream.wait(is_settled, deadline - time.monotonic())
        if held_back and not late():
            return self._wait(deadline - time.monotonic(), monitor, again=False)
        return late()

    def _start(self) -> None:
        """Starts the sending thread, if none runs and the host allows one."""
        process.notice_changes()
        if self._has_thread or self._closed:
            return
        with self._lock:
            if self._has_thread:
                return
            self._has_thread = True
            ticket, self._ticket = self._ticket, None
            if ticket and not ticket.take():
                self.rows.clear()
            self._may_fork_unnoticed = hosts.in_uwsgi_master()
            children.at_exit(self.close, process.EXIT_SECONDS)
            run = functools.partial(self._run, self._stream)
            self._has_thread = hosts.start_thread(run, "fourfold")
            self._update_room(0)

    def _run(self, stream: IngestStream) -> None:
        """Encodes the logged rows at intervals, and warns of outages, until idle or closed."""
        started = time.monotonic()
        while not self._closed:
            self._wake.wait(_LINGER_SECONDS)
            if stream is not self._stream:  # A greenlet of gevent's, which has outlived a fork.
                return
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            self._encode_rows(stream)
            for flush in flushes:
                flush.set()
            stream.cancel_if_silent()
            quiet = time.monotonic() - max(started, stream.progress_time)
            failure = stream.failure("")
            if stream.size and failure and (failure.needs_a_person or quiet > _OUTAGE_SECONDS):
                self._warn("", "outage", "cannot deliver logged rows", failure.error)
            for monitor in list(self._quarantine.backlog):
                if failure := stream.failure(monitor):
                    self._warn(monitor, "outage", "cannot deliver logged rows", failure.error)
            if quiet > _IDLE_SECONDS and self._stop_if_idle():
                time.sleep(_LINGER_SECONDS)
                if self.rows:  # From a caller who saw room just before it went.
                    self._start()
                return

    def _stop_if_idle(self) -> bool:
        """Gives the stream back to the server, and lets a forgotten client be collected."""
        with self._lock:
            idle = self._stream
            unsent = self.rows or self._flushes or self._unreported_drops
            if unsent or idle.size or self._quarantine.size:
                return False
            self._open_stream()
            self._has_thread, self.room = False, 0
        idle.close()
        return True

    def _encode_rows(self, stream: IngestStream) -> None:
        """Moves the rows that are waiting now into the stream, and then the count of drops."""
        with self._lock:
            waiting, quarantined = len(self.rows), self._quarantined_rows.copy()
        while waiting and not self._closed:
            rows = [self.rows.popleft() for _ in range(min(waiting, _ROWS_AT_A_TIME))]
            waiting -= len(rows)
            self._update_room(len(rows))
            for route, column_set in to_column_sets(rows, self._drop_held):
                for _, count, parts in cut(column_set, route.declaration):
                    if parts is None:
                        self._drop_held((route,), TOO_LARGE)
                    else:
                        self._put(route.monitor, parts, count)
            time.sleep(0)  # Under gevent, lets the host's requests run.
            if stream is not self._stream:
                return
        for monitor, dropped in list(self._unreported_drops.items()):
            self._warn(monitor, "dropped", f"dropped {dropped:,} rows", self._drop_reasons[monitor])
            # One report at a time, or they would pile up for as long as an outage lasts.
            if not (monitor in self._accounts and self._accounts[monitor].is_reporting_drops):
                self._put(monitor, [], 0)
        with self._lock:
            self._quarantined_rows -= quarantined
            self._update_room(0)

    def _update_room(self, rows: int) -> None:
        """Counts rows that have left `rows`, or have got their ack, and works out the room."""
        with self._lock:
            self._held += rows
            failing = list(self._quarantine.backlog)
            held = self._held - sum(self._accounts[monitor].rows for monitor in failing)
            size = self._stream.size + _BYTES_PER_BATCH * sum(list(self._stream.backlog.values()))
            self._shared_room = self._capacity - held if size < _MAX_BYTES else 0
            is_plain = self._has_thread and not (failing or self._may_fork_unnoticed)
            self.room = self._shared_room if is_plain else 0

    def _count_drop(self, row: Row, reason: object) -> None:
        """Counts a dropped row. The thread logs it, because a log handler may block."""
        monitor = row[0].monitor
        with self._lock:
            self._dropped += 1
            self._unreported_drops[monitor] += 1
            self._drop_reasons[monitor] = str(reason)
        if self._closed:
            self._warn(monitor, "closed", "dropped a row", reason)

    def _drop_held(self, row: Row, reason: object) -> None:
        self._count_drop(row, reason)
        self._update_room(-1)

    def _put(self, monitor: str, parts: Parts, rows: int) -> None:
        """Numbers a batch, adds the monitor's unreported drops to it, and queues it."""
        with self._lock:
            dropped = self._unreported_drops.pop(monitor, 0)
            if dropped > _MAX_DROPS_PER_BATCH:
                self._unreported_drops[monitor] = dropped - _MAX_DROPS_PER_BATCH
                dropped = _MAX_DROPS_PER_BATCH
            if monitor not in self._accounts:
                self._accounts[monitor] = _Account(Producer(monitor))
            account = self._accounts[monitor]
            request = account.producer.request(parts, dropped)
            size = len(request) + _BYTES_PER_BATCH
            account.batches += 1
            account.rows += rows
            account.size += size
            account.is_reporting_drops |= not rows
        if dropped:
            self._warn(monitor, "dropped", f"dropped {dropped:,} rows", self._drop_reasons[monitor])
        self._stream.put(
            monitor, request, functools.partial(self._count, monitor, rows, size, dropped)
        )

    def _count(self, monitor: str, rows: int, size: int, dropped: int, ack: pb.Ack) -> None:
        """Adds a batch's ack to the totals, and frees its room."""
        account = self._accounts[monitor]
        with self._lock:
            self._accepted += ack.accepted
            self._rejected += rows if ack.refused else ack.rejected
            account.rows -= rows
            account.size -= size
            account.is_reporting_drops &= rows > 0
            self._update_room(-rows)
            if ack.refused:
                # Its number stays unused, and the server keeps only so many gaps for one producer.
                account.producer = Producer(monitor)
                # What the server did not count goes into the next batch, unless this had no rows:
                # one that only reports drops would be refused for ever.
                if rows and (uncounted := dropped + rows - ack.rejected):
                    self._unreported_drops[monitor] += uncounted
                    self._drop_reasons[monitor] = ack.refused
        if ack.refused:
            self._warn(monitor, "refused", f"the server refused {rows:,} rows", ack.refused)
        elif ack.rejected:
            if any(_TIME_IS_AHEAD in error.reason for error in ack.errors):
                LABEL_CLOCK.forget_future()
            reason = ack.errors[0].reason if ack.errors else "no reason given"
            self._warn(monitor, "rejected", f"the server rejected {ack.rejected:,} rows", reason)
        account.acks += 1

    def _warn(self, monitor: str, kind: str, what: str, why: object) -> None:
        """Logs a warning, unless the monitor has just had one of this kind."""
        now = time.monotonic()
        if now - self._warned.get((monitor, kind), -math.inf) > _QUIET_SECONDS:
            self._warned[monitor, kind] = now
            logger.warning("fourfold%s: %s: %s", monitor and f" monitor {monitor!r}", what, why)
