"""Bulk sending, which waits for room rather than drop a row."""

import functools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from fourfold import tables
from fourfold.connection import Connection
from fourfold.errors import Error, Refused, Unavailable
from fourfold.pipe import Pipe
from fourfold.producer import TOO_LARGE, Producer, cut
from fourfold.v1 import metrics_pb2 as pb

_MAX_UNACKNOWLEDGED_BYTES = 32 << 20
_MAX_ERRORS = 100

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
    def _send(self, table: tables.Table) -> Outcome: ...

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
        classes: Sequence[str] = self._declaration.classes
        table = tables.predictions(
            classes,
            scores=scores,
            labels=labels,
            predicted=predicted,
            class_scores=class_scores,
            ids=ids,
            times=times,
            segments=segments,
            weights=weights,
            amounts=amounts,
            groups=groups,
        )
        return self._send(table)

    def send_labels(self, ids: Any, labels: Any) -> Outcome:
        """Labels predictions by id, whether or not they have been sent yet."""
        return self._send(tables.labels(ids=ids, labels=labels))

    def retract_labels(self, ids: Any) -> Outcome:
        """Takes labels back."""
        return self._send(tables.labels(ids=ids, retract=True))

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
        table = tables.lists(
            items=items,
            relevance=relevance,
            scores=scores,
            unserved=unserved,
            ids=ids,
            times=times,
            segments=segments,
            lengths=lengths,
        )
        return self._send(table)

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
        table = tables.judgements(
            ids=ids, items=items, relevance=relevance, events=events, retract=retract
        )
        return self._send(table)


class Upload(BulkMethods[None]):
    """Bulk calls that return before their rows are durable. See `Monitor.upload`."""

    def __init__(
        self,
        connection: Connection,
        producer: Producer,
        declaration: pb.Declaration,
        flush_logged: Callable[[], None],
    ) -> None:
        self.result = SendResult()
        """The rows acknowledged so far; after the block, all of them."""
        self._declaration = declaration
        self._producer = producer
        self._flush_logged = flush_logged
        self._timeout = connection.timeout
        self._pipe = Pipe(connection)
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
        self._failure = self._failure or Error("the upload has ended")
        self._pipe.close()

    def _send(self, table: tables.Table) -> None:
        if table.has_ids:
            self._flush_logged()  # A label that was logged earlier must not replace one of these.
        first_row = self._rows
        self._rows += table.rows
        for start, rows, parts in cut(table, self._declaration):
            if parts is None:
                self._too_large.append(first_row + start)
                continue
            self._wait_until_at_most(_MAX_UNACKNOWLEDGED_BYTES)
            on_ack = functools.partial(self._count, first_row + start, rows)
            self._pipe.put(self._producer.request(parts), on_ack)

    def _count(self, first_row: int, rows: int, ack: pb.Ack) -> None:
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
        pipe = self._pipe
        started = time.monotonic()
        while not pipe.wait(lambda: pipe.size <= size or pipe.hopeless or self._failure, 0.1):
            if time.monotonic() - max(started, pipe.progress_time) > self._timeout:
                self._failure = Unavailable(
                    f"{pipe.error or 'the server does not answer'}; gave up after "
                    f"{self._timeout:g} s, with {self.result.accepted:,} of {self._rows:,} rows "
                    "known to be counted"
                )
        if failure := self._failure or (pipe.error if pipe.hopeless else None):
            raise failure
