"""Bulk sending, which waits for room rather than drop a row."""

import functools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fourfold import column_sets, label_sets, wire
from fourfold.connection import Connection
from fourfold.errors import AccessDenied, Error, NotFound, Refused, Unavailable
from fourfold.producer import LARGE, PROXY_BYTES, SMALL, TOO_LARGE, ChainedProducer, Producer, cut
from fourfold.stream import FRAME_BYTES, PROXY_REFUSAL, IngestStream
from fourfold.v1 import metrics_pb2 as pb

# These keep the server busy while it commits earlier batches. It takes more class scores at once.
_MAX_UNACKNOWLEDGED_BYTES, _MAX_WITH_CLASS_SCORES = 32 << 20, 48 << 20
_MAX_ERRORS = 100  # Enough to see a pattern, where every row of a large call may be bad.
# More large batches than can be unacknowledged at once, and fewer than the server has digests of.
_RESERVED_NUMBERS = 64
_NUMBER_IS_USED = "already used sequence"  # In the server's refusal.

logger = logging.getLogger("fourfold")


class RowError(NamedTuple):
    """Why a row was rejected. Rows count from 0 over the whole call or upload."""

    row: int
    reason: str


@dataclass
class SendResult:
    """What became of the rows that were sent."""

    accepted: int = 0
    """Valid rows, `duplicates` and `resent` included."""
    rejected: int = 0
    duplicates: int = 0
    """Predictions or lists that had been counted before, under the same id and version."""
    resent: int = 0
    """Rows in batches that the server already had, and did not count again."""
    errors: list[RowError] = field(default_factory=list)
    """The first few rejected rows."""
    conflicts: int = 0
    """Those of `rejected` whose id and version had been counted with other scores or items."""
    labels_changed: int = 0
    """Rows that changed or took back a label or a grade."""
    restored: int = 0
    """Rows of resent batches that did count: they had been removed, or name a class added since."""

    def __str__(self) -> str:
        counts = {
            "rejected": self.rejected,
            "of them conflicts": self.conflicts,
            "duplicates": self.duplicates,
            "resent": self.resent,
            "restored": self.restored,
            "labels changed": self.labels_changed,
        }
        text = f"{self.accepted:,} accepted"
        text += "".join(f", {count:,} {name}" for name, count in counts.items() if count)
        return text + "".join(f"; row {row}: {reason}" for row, reason in self.errors[:3])


class BulkMethods[Outcome](ABC):
    """Takes columns: lists, NumPy arrays, pandas columns or Arrow arrays, of any length."""

    _connection: Connection
    _declaration: pb.Declaration

    @abstractmethod
    def _send(self, column_set: column_sets.ColumnSet) -> Outcome: ...

    def _check_label_columns(self, column_set: column_sets.ColumnSet, monitor: str) -> None:
        """Raises if a table of labels lacks a class that the call scores, or else of the monitor.

        Labels travel as the names of true classes, so the server cannot see what a table lacks.
        """
        declared = [] if self._declaration.more_classes else self._declaration.classes
        classes = column_set.scored_classes or declared or _classes_of(self._connection, monitor)
        label_sets.require_columns(column_set.label_columns, classes)

    def send(
        self,
        scores: Any = None,
        labels: Any = None,
        *,
        predicted: Any = None,
        class_scores: Any = None,
        ids: Any = None,
        times: Any = None,
        segments: Any = None,
        weights: Any = None,
        amounts: Any = None,
        groups: Any = None,
        replace: bool = False,
    ) -> Outcome:
        """Sends predictions. `segments` maps each key to a column, or to one value for all.

        With `replace`, a row takes the place of the one held for its id and version.
        """
        given = _arguments(locals())
        return self._send(column_sets.predictions(self._declaration.classes, **given))

    def send_labels(self, ids: Any, labels: Any, *, times: Any = None) -> Outcome:
        """Labels predictions by id, whether or not they have been sent yet.

        An id's latest label counts, by `times` or else by the time of receipt.
        """
        return self._send(
            column_sets.labels(
                ids=ids, labels=labels, times=times, classes=self._declaration.classes
            )
        )

    def retract_labels(self, ids: Any, *, times: Any = None) -> Outcome:
        """Takes labels back, as of `times` or else of the time of receipt."""
        return self._send(column_sets.labels(ids=ids, times=times, retract=True))

    def send_lists(
        self,
        items: Any = None,
        relevance: Any = None,
        *,
        scores: Any = None,
        unserved: Any = None,
        ids: Any = None,
        times: Any = None,
        segments: Any = None,
        lengths: Any = None,
        replace: bool = False,
    ) -> Outcome:
        """Sends ranked lists: nested lists or 2-D arrays, or flat columns with `lengths`."""
        return self._send(column_sets.lists(**_arguments(locals())))

    def send_judgements(
        self,
        ids: Any,
        items: Any,
        relevance: Any = None,
        *,
        events: Any = None,
        times: Any = None,
        retract: bool = False,
    ) -> Outcome:
        """Grades items by list id and item id, or takes their grades back."""
        return self._send(column_sets.judgements(**_arguments(locals())))


def _classes_of(connection: Connection, monitor: str) -> Iterable[str]:
    """A monitor's classes, as the server has them."""
    try:
        found: pb.GetMonitorResponse = connection.call(
            "GetMonitor", pb.GetMonitorRequest(name=monitor)
        )
    except NotFound:
        return ()
    except AccessDenied as error:
        raise AccessDenied(
            f"a table of labels is checked against the monitor's classes, but {error}; name them"
            " in client.monitor(name, classes=[...])"
        ) from None
    return found.monitor.classes


def _arguments(names: dict[str, Any]) -> dict[str, Any]:
    """A method's arguments by name, from `locals()` on its first line."""
    return {name: value for name, value in names.items() if name != "self"}


class Upload(BulkMethods[None]):
    """Bulk calls that return before their rows are durable. See `Monitor.upload`."""

    def __init__(
        self,
        connection: Connection,
        producer: Producer,
        declaration: pb.Declaration,
        flush_logged: Callable[[], None],
        is_keyed: bool,
    ) -> None:
        self.result = SendResult()
        """The rows acknowledged so far; after the block, all of them."""
        self._declaration = declaration
        self._producer = producer
        self._flush_logged = flush_logged
        self._timeout = connection.timeout
        self._stream = IngestStream(connection)
        self._connection = connection
        self._is_keyed = is_keyed
        # Large batches are faster. Where they may not get through, the first is sent as a trial.
        is_proxied = not is_keyed and time.monotonic() < connection.short_streams_until
        self._batch_size = SMALL if is_proxied else LARGE
        self._needs_trial = is_keyed or not (is_proxied or connection.passes_large_batches)
        self._rows = 0
        self._too_large: list[int] = []
        self._failure: Error | None = None

    def finish(self) -> None:
        """Waits until every row is durable."""
        self._wait_until_at_most(0)
        self.result.rejected += len(self._too_large)
        errors = self.result.errors + [RowError(row, TOO_LARGE) for row in self._too_large]
        self.result.errors = sorted(errors)[:_MAX_ERRORS]
        if self.result.rejected:
            logger.warning("fourfold monitor %r: %s", self._producer.monitor, self.result)

    def close(self) -> None:
        """Ends the stream. Batches without an ack are not sent again."""
        self._failure = self._failure or Error("the upload has ended")
        self._stream.close()

    def _send(self, column_set: column_sets.ColumnSet) -> None:
        if column_set.has_ids:
            self._flush_logged()  # What was logged earlier for these ids must arrive first.
        if column_set.label_columns:
            if not column_set.scored_classes:
                self._wait_until_at_most(0)  # Earlier batches may add classes.
            self._check_label_columns(column_set, self._producer.monitor)
        self._rows += column_set.rows
        self._send_rows(column_set, self._rows - column_set.rows, 0)

    def _send_rows(self, column_set: column_sets.ColumnSet, first_row: int, first: int) -> None:
        """Sends the rows from `first` on. `first_row` is the number of row 0 in the upload."""
        most = _MAX_WITH_CLASS_SCORES if column_set.scored_classes else _MAX_UNACKNOWLEDGED_BYTES
        for start, rows, parts in cut(column_set, self._declaration, self._batch_size, first):
            if parts is None:
                self._too_large.append(first_row + start)
                continue
            self._wait_until_at_most(most)
            on_ack = functools.partial(self._count, first_row + start, rows)
            request = self._producer.request(parts)
            if self._needs_trial and FRAME_BYTES + len(request) > PROXY_BYTES:
                self._needs_trial = False
                (ack,) = self._exchange([request])
                if self._change_to_small_batches(ack.refused):
                    self._send_rows(column_set, first_row, start)
                    return
                self._connection.passes_large_batches = not ack.refused
                on_ack(ack)
            else:
                self._stream.put(self._producer.monitor, request, on_ack)
            time.sleep(0)  # Under gevent, lets the host's requests run.

    def _change_to_small_batches(self, refusal: str) -> bool:
        """Does so if a proxy refused the trial, or if an earlier run under this key did so."""
        if not self._is_keyed and refusal == PROXY_REFUSAL:
            self._producer.sequence -= 1  # The server never saw that number.
        elif (refusal == PROXY_REFUSAL or _NUMBER_IS_USED in refusal) and self._reserve_numbers():
            self._producer = ChainedProducer(self._producer.monitor, self._producer.id)
        else:
            return False
        self._batch_size = SMALL
        return True

    def _reserve_numbers(self) -> bool:
        """Takes the trial's number and the next ones with empty batches. False if rows have it.

        A key's rows count once only if all go in large batches or all in small ones. These empty
        batches record the choice on the server, which then refuses large ones under this key.
        """
        numbered, first = self._producer.numbered, self._producer.sequence
        (ack,) = self._exchange([numbered(first, [])])
        if ack.refused:
            return False
        if ack.resent:
            # The server says so of any content once it has forgotten a large batch's digest.
            other_content = wire.field(pb.Batch.DECLARATION_FIELD_NUMBER, [])
            (ack,) = self._exchange([numbered(first, other_content)])
            if _NUMBER_IS_USED not in ack.refused:
                return False
        acks = self._exchange(numbered(first + n, []) for n in range(1, _RESERVED_NUMBERS))
        return not any(ack.refused for ack in acks)

    def _exchange(self, requests: Iterable[bytes]) -> list[pb.Ack]:
        """Sends requests, waits for everything sent so far, and returns these requests' acks."""
        acks: list[pb.Ack] = []
        for request in requests:
            self._stream.put(self._producer.monitor, request, acks.append)
        self._wait_until_at_most(0)
        return acks

    def _count(self, first_row: int, rows: int, ack: pb.Ack) -> None:
        """Adds a batch's ack to the result."""
        result = self.result
        if ack.refused:
            self._failure = self._failure or Refused(ack.refused)
            result.rejected += rows
            return
        result.accepted += ack.accepted
        result.rejected += ack.rejected
        result.duplicates += ack.duplicates
        result.conflicts += ack.conflicts
        result.labels_changed += ack.labels_changed
        result.resent += rows - ack.restored if ack.resent else 0
        result.restored += ack.restored
        room = _MAX_ERRORS - len(result.errors)
        result.errors += [RowError(first_row + e.row, e.reason) for e in ack.errors[:room]]

    def _wait_until_at_most(self, size: int) -> None:
        """Waits until no more than `size` bytes lack an ack. Raises if the upload has failed."""
        stream, monitor = self._stream, self._producer.monitor
        started = time.monotonic()

        def error() -> Error | None:
            why = stream.failure(monitor)
            return self._failure or (why.error if why and why.needs_a_person else None)

        def seconds_left() -> float:
            return max(started, stream.progress_time) + self._timeout - time.monotonic()

        while not stream.wait(lambda: stream.size <= size or error(), seconds_left()):
            if seconds_left() <= 0:
                why = stream.failure(monitor)
                self._failure = Unavailable(
                    f"{why.error if why else 'the server does not answer'}; gave up after "
                    f"{self._timeout:g} s, with {self.result.accepted:,} of {self._rows:,} rows "
                    "known to be counted"
                )
        if failure := error():
            raise failure
