"""Bulk sending, which waits for room rather than drop a row."""

import functools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from fourfold import column_sets, wire
from fourfold.connection import Connection
from fourfold.errors import Error, Refused, Unavailable
from fourfold.producer import LARGE, SMALL, TOO_LARGE, ChainedProducer, Piece, Producer, cut
from fourfold.stream import IngestStream
from fourfold.v1 import metrics_pb2 as pb

_MAX_UNACKNOWLEDGED_BYTES = 32 << 20  # Keeps the server busy while it commits earlier batches.
_MAX_ERRORS = 100  # Enough to see a pattern, where every row of a large call may be bad.
# More large batches than can be unacknowledged at once, and fewer than the server has digests of.
_RESERVED_NUMBERS = 64
_NUMBER_IS_USED = "already used sequence"  # In the server's refusal.

logger = logging.getLogger("fourfold")

Outcome = TypeVar("Outcome")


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
    """Predictions or lists whose id had been counted before."""
    resent: int = 0
    """Rows in batches that the server already had, and did not count again."""
    errors: list[RowError] = field(default_factory=list)
    """The first few rejected rows."""

    def __str__(self) -> str:
        counts = {"rejected": self.rejected, "duplicates": self.duplicates, "resent": self.resent}
        text = f"{self.accepted:,} accepted"
        text += "".join(f", {count:,} {name}" for name, count in counts.items() if count)
        return text + "".join(f"; row {row}: {reason}" for row, reason in self.errors[:3])


class BulkMethods(ABC, Generic[Outcome]):
    """Takes columns: lists, NumPy arrays, pandas columns or Arrow arrays, of any length."""

    _declaration: pb.Declaration

    @abstractmethod
    def _send(self, column_set: column_sets.ColumnSet) -> Outcome: ...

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
    ) -> Outcome:
        """Sends predictions. `segments` maps each key to a column, or to one value for all."""
        given = _arguments(locals())
        return self._send(column_sets.predictions(self._declaration.classes, **given))

    def send_labels(self, ids: Any, labels: Any) -> Outcome:
        """Labels predictions by id, whether or not they have been sent yet."""
        return self._send(column_sets.labels(ids=ids, labels=labels))

    def retract_labels(self, ids: Any) -> Outcome:
        """Takes labels back."""
        return self._send(column_sets.labels(ids=ids, retract=True))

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
        retract: bool = False,
    ) -> Outcome:
        """Grades items by list id and item id, or takes their grades back."""
        return self._send(column_sets.judgements(**_arguments(locals())))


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
        self._batch_size = LARGE if is_keyed else SMALL
        self._size_is_settled = not is_keyed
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
            self._flush_logged()  # A label that was logged earlier must not replace one of these.
        first_row = self._rows
        self._rows += column_set.rows
        for start, rows, parts in self._cut(column_set):
            if parts is None:
                self._too_large.append(first_row + start)
                continue
            self._wait_until_at_most(_MAX_UNACKNOWLEDGED_BYTES)
            on_ack = functools.partial(self._count, first_row + start, rows)
            self._stream.put(self._producer.monitor, self._producer.request(parts), on_ack)
            time.sleep(0)  # Under gevent, lets the host's requests run.

    def _cut(self, column_set: column_sets.ColumnSet) -> Iterator[Piece]:
        """Cuts rows into batches that pass a proxy, unless the key was begun in larger ones."""
        for piece in cut(column_set, self._declaration, self._batch_size):
            if not self._size_is_settled and wire.size(piece.parts or []) > SMALL.most:
                self._size_is_settled = True
                if self._reserve_large_numbers():
                    self._producer = ChainedProducer(self._producer.monitor, self._producer.id)
                    self._batch_size = SMALL
                    yield from cut(column_set, self._declaration, SMALL, piece.start)
                    return
            yield piece

    def _reserve_large_numbers(self) -> bool:
        """Takes the key's next numbers with empty batches. False if rows already have them.

        Version 0.1 sends large batches under those numbers. What it began must be finished in
        the same batches, and it must be refused what was begun in small ones.
        """
        first = self._producer.sequence + 1
        (ack,) = self._send_empty([first], [])
        if ack.refused:
            return False
        if ack.resent:
            # The server says so of any content once it has forgotten a large batch's digest.
            (ack,) = self._send_empty([first], wire.field(pb.Batch.DECLARATION_FIELD_NUMBER, []))
            if _NUMBER_IS_USED not in ack.refused:
                return False
        for ack in self._send_empty(range(first + 1, first + _RESERVED_NUMBERS), []):
            if ack.refused:
                self._failure = Refused(ack.refused)
                raise self._failure
        return True

    def _send_empty(self, sequences: Sequence[int], parts: wire.Parts) -> list[pb.Ack]:
        """Sends batches without rows under these numbers, and returns their acks."""
        acks: list[pb.Ack] = []
        for sequence in sequences:
            request = self._producer.numbered(sequence, parts)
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
        result.resent += rows if ack.resent else 0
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
