"""One model's task: the rows that go to it, and the answers that come back."""

import contextlib
from collections.abc import Iterator, Mapping
from time import time as now
from typing import Any

from fourfold import rows
from fourfold.buffer import Buffer
from fourfold.columns import to_list
from fourfold.errors import InvalidInput, Unavailable
from fourfold.producer import Producer
from fourfold.queries import Queries
from fourfold.tables import Table
from fourfold.upload import BulkMethods, SendResult, Upload
from fourfold.v1 import metrics_pb2 as pb

_MAX_NAME_LENGTH = 128


class Monitor(BulkMethods[SendResult], Queries):
    """Made by `Client.monitor`.

    `log`, `label`, `retract`, `log_list` and `judge` only add a row to a buffer: they neither
    block nor raise. The bulk methods return once their rows are durable.
    """

    def __init__(self, name: str, declaration: pb.Declaration, buffer: Buffer) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise InvalidInput(f"a monitor's name is 1 to {_MAX_NAME_LENGTH} printable characters")
        self.name = name
        self._declaration = declaration
        self._connection = buffer.connection
        self._buffer = buffer
        self._predictions = rows.Route(name, declaration, rows.PREDICTION)
        self._lists = rows.Route(name, declaration, rows.LIST)
        self._labels = rows.Route(name, declaration, rows.LABEL)
        self._retractions = rows.Route(name, declaration, rows.RETRACTION)
        self._judgements = rows.Route(name, declaration, rows.JUDGEMENT)

    def __repr__(self) -> str:
        return f"<fourfold.Monitor {self.name!r} at {self._connection.address}>"

    def log(
        self,
        score: float | None = None,
        *,
        label: Any = None,
        predicted: Any = None,
        class_scores: Any = None,
        id: Any = None,
        time: Any = None,
        segments: Mapping[str, Any] | None = None,
        weight: float | None = None,
        amount: float | None = None,
        group: Any = None,
    ) -> None:
        """Records one prediction. With an `id`, it can be labelled later."""
        buffer = self._buffer
        try:
            row = (
                self._predictions,
                id,
                score,
                label,
                predicted,
                None if class_scores is None else _copy(class_scores),
                now() if time is None else time,
                None if segments is None else {**segments},
                weight,
                amount,
                group,
            )
        except Exception as error:
            buffer.drop((self._predictions,), error)
            return
        # This is `_add`, without the cost of calling it.
        if len(buffer.rows) < buffer.room:
            buffer.rows.append(row)
        else:
            buffer.overflow(row)

    def label(self, id: Any, label: Any) -> None:
        """Records the true class of a prediction. A later label replaces an earlier one."""
        self._add((self._labels, id, label))

    def retract(self, id: Any) -> None:
        """Takes a prediction's label back."""
        self._add((self._retractions, id))

    def log_list(
        self,
        items: Any,
        *,
        id: Any = None,
        scores: Any = None,
        relevance: Any = None,
        time: Any = None,
        segments: Mapping[str, Any] | None = None,
    ) -> None:
        """Records one served list. `relevance` has a grade for each item, or maps items to them."""
        try:
            copies = _copy(items), _copy(scores), _copy(relevance)
            segments = None if segments is None else {**segments}
        except Exception as error:
            self._buffer.drop((self._lists,), error)
            return
        self._add((self._lists, id, *copies, now() if time is None else time, segments))

    def judge(
        self, id: Any, item: Any, relevance: float | None = None, *, event: str | None = None
    ) -> None:
        """Grades an item of a list, by number or by an event that the monitor has a gain for."""
        self._add((self._judgements, id, item, relevance, event))

    @contextlib.contextmanager
    def upload(self, key: str | None = None) -> Iterator[Upload]:
        """Gives bulk methods that do not wait for each other. The block ends once all is durable.

        With a `key`, the same calls with the same data can be repeated after an interruption, and
        nothing is counted twice.
        """
        if key is not None and not key:
            raise InvalidInput("an upload's key cannot be empty")
        # Producers are reused, because the server remembers each one for a long time.
        idle = self._buffer.idle_producers.setdefault(self.name, [])
        producer = Producer(self.name, key)
        if key is None:
            with contextlib.suppress(IndexError):
                producer = idle.pop()
        upload = Upload(self._connection, producer, self._declaration, self._flush_logged)
        with contextlib.closing(upload):
            yield upload
            upload.finish()
        if key is None:
            idle.append(producer)

    def _send(self, table: Table) -> SendResult:
        with self.upload() as upload:
            upload._send(table)
        return upload.result

    def _flush_logged(self) -> None:
        delivery = self._buffer.flush(self._connection.timeout)
        if delivery.pending:
            raise delivery.error or Unavailable("the rows logged earlier are not delivered yet")

    def _add(self, row: rows.Row) -> None:
        buffer = self._buffer
        if len(buffer.rows) < buffer.room:
            buffer.rows.append(row)
        else:
            buffer.overflow(row)


def _copy(values: Any) -> Any:
    """The caller may change its own after the call."""
    if values is None:
        return None
    if isinstance(values, Mapping):
        return dict(values)
    return list(to_list(values))
