"""One model's task: the rows that go to it, and the answers that come back."""

import contextlib
from collections.abc import Iterator, Mapping
from operator import call
from time import time as now
from typing import Any

from fourfold import columns, rows
from fourfold.buffer import Buffer
from fourfold.column_sets import ColumnSet
from fourfold.errors import InvalidInput, Unavailable
from fourfold.label_clock import LABEL_CLOCK
from fourfold.messages import to_message
from fourfold.positions import Commit
from fourfold.producer import Producer
from fourfold.queries import Queries
from fourfold.removal import Removal
from fourfold.snapshots import IMMUTABLE, snapshot, snapshot_all, snapshot_label, snapshot_mapping
from fourfold.upload import BulkMethods, SendResult, Upload
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import is_missing, to_name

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
        self.version = declaration.version or None
        self._declaration = declaration
        self._connection = buffer.connection
        self._buffer = buffer
        self._predictions = rows.Route(name, declaration, rows.PREDICTION)
        self._lists = rows.Route(name, declaration, rows.LIST)
        self._replacing_predictions = rows.Route(name, declaration, rows.PREDICTION, replace=True)
        self._replacing_lists = rows.Route(name, declaration, rows.LIST, replace=True)
        self._labels = rows.Route(name, declaration, rows.LABEL)
        self._retractions = rows.Route(name, declaration, rows.RETRACTION)
        self._judgements = rows.Route(name, declaration, rows.JUDGEMENT)

    def __repr__(self) -> str:
        version = f" version {self.version!r}" if self.version else ""
        return f"<fourfold.Monitor {self.name!r}{version} at {self._connection.address}>"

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
        replace: bool = False,
    ) -> None:
        """Records one prediction. With an `id`, it can be labelled later, or replaced.

        A replacement that has no `time` keeps that of the row that it replaces.
        """
        buffer = self._buffer
        try:
            # In the order of PREDICTION_COLUMNS. A loop over them would double the call's cost.
            row = (
                self._replacing_predictions if replace else self._predictions,
                score if type(score) in IMMUTABLE else snapshot(score),
                None if class_scores is None else snapshot_all(class_scores),
                None if predicted is None else snapshot(predicted),
                label if type(label) in IMMUTABLE else snapshot_label(label),
                None if weight is None else snapshot(weight),
                None if amount is None else snapshot(amount),
                None if group is None else snapshot(group),
                id if id is None or type(id) in IMMUTABLE else snapshot(id),
                (None if replace else now()) if time is None else snapshot(time),
                None if segments is None else snapshot_mapping(segments),
            )
        except Exception as error:
            buffer.drop((self._predictions,), error)
            return
        # This is `_add`, without the cost of calling it.
        if len(buffer.rows) < buffer.room:
            buffer.rows.append(row)
        else:
            buffer.admit(row)

    def label(self, id: Any, label: Any, *, time: Any = None) -> None:
        """Records a true class, set or value, as of `time` or now. An id's latest label counts."""
        values, copiers = (id, label, _label_time(time)), (snapshot, snapshot_label, snapshot)
        self._add(self._labels, map(call, copiers, values, strict=True))

    def retract(self, id: Any, *, time: Any = None) -> None:
        """Takes a prediction's label back, as of `time` or now."""
        self._add(self._retractions, map(snapshot, (id, _label_time(time))))

    def log_list(
        self,
        items: Any,
        *,
        id: Any = None,
        scores: Any = None,
        relevance: Any = None,
        time: Any = None,
        segments: Mapping[str, Any] | None = None,
        replace: bool = False,
    ) -> None:
        """Records one served list. `relevance` has a grade for each item, or maps items to them."""
        values = (
            id,
            items,
            scores,
            relevance,
            now() if time is None and not replace else time,
            segments,
        )
        copiers = snapshot, snapshot_all, snapshot_all, snapshot_all, snapshot, snapshot_mapping
        route = self._replacing_lists if replace else self._lists
        self._add(route, (copy(value) for copy, value in zip(copiers, values, strict=True)))

    def judge(
        self,
        id: Any,
        item: Any,
        relevance: float | None = None,
        *,
        event: str | None = None,
        time: Any = None,
    ) -> None:
        """Grades an item of a list, by number or by an event that the monitor has a gain for."""
        self._add(self._judgements, map(snapshot, (id, item, relevance, event, _label_time(time))))

    def lookup(self, id: Any) -> pb.LookupResponse:
        """What is held for an id: each version's prediction and the label, or why nothing is."""
        request = pb.LookupRequest(monitor=self.name, id=to_name(id))
        response: pb.LookupResponse = self._connection.call("Lookup", request)
        return response

    def remove(
        self,
        *,
        since: Any = None,
        until: Any = None,
        where: Mapping[str, Any] | None = None,
        where_not: Mapping[str, Any] | None = None,
        ids: Any = None,
        confirm: bool = False,
        despite_expiry: bool = False,
    ) -> Removal:
        """Shows what removing some rows would take. They go once that is confirmed.

        Give a range and segment values as for a report, or else `ids`. By range, a monitor that
        was named with a `version` removes only that version's rows. A range whose ids have expired
        needs `despite_expiry`, if its labels or other versions could not be joined to it again.
        """
        chosen = {"since": since, "until": until, "where": where, "where_not": where_not}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        if bool(chosen) == (ids is not None):
            raise InvalidInput("give either `ids`, or any of since, until, where and where_not")
        if ids is None:
            selection, names = self.select(**chosen), []
        else:
            selection = to_message(pb.Selection, self.name)
            names = columns.names(ids if columns.is_column(ids) else [ids])
            if not (names := list(dict.fromkeys(filter(None, names)))):
                raise InvalidInput("`ids` is empty")
        self._flush_logged()
        removal = Removal(self._connection.call, selection, names, despite_expiry)
        return removal.confirm() if confirm else removal

    @contextlib.contextmanager
    def upload(self, key: str | None = None) -> Iterator[Upload]:
        """Gives bulk methods that do not wait for each other. The block ends once all is durable.

        With a `key`, the same calls with the same data can be repeated after an interruption, and
        nothing is counted twice.
        """
        if key is not None and not key:
            raise InvalidInput("an upload's key cannot be empty")
        with contextlib.ExitStack() as stack:
            if key is None:
                producer = stack.enter_context(self._buffer.borrow_producer(self.name))
            else:
                producer = Producer(self.name, key)
            upload = Upload(
                self._connection, producer, self._declaration, self._flush_logged, bool(key)
            )
            stack.callback(upload.close)
            yield upload
            upload.finish()

    def positions(self, prefix: str = "") -> dict[str, int]:
        """How far each source whose name begins so has been counted. One that is absent is at 0."""
        request = pb.GetPositionsRequest(monitor=self.name, prefix=prefix)
        return dict(self._connection.call("GetPositions", request).positions)

    def commit(self, spans: Mapping[str, tuple[int, int]], *, dropped: int = 0) -> Commit:
        """Gives bulk methods for rows that were read from a start up to an end of each source.

        The rows count only if each start is its source's position, which then moves to the end.
        Otherwise the call raises PositionMoved. `dropped` counts what could not be read.
        """
        return Commit(self._connection, self.name, self._declaration, spans, dropped)

    def _send(self, column_set: ColumnSet) -> SendResult:
        with self.upload() as upload:
            upload._send(column_set)
        return upload.result

    def _flush_logged(self) -> None:
        delivery = self._buffer.flush(self._connection.timeout, self.name)
        if delivery.pending:
            raise delivery.error or Unavailable("the rows logged earlier are not delivered yet")

    def _add(self, route: rows.Route, copies: Iterator[Any]) -> None:
        """Buffers a row. Its values are copied as they are read here, where a failure is caught."""
        buffer = self._buffer
        try:
            row = (route, *copies)
        except Exception as error:
            buffer.drop((route,), error)
            return
        if len(buffer.rows) < buffer.room:
            buffer.rows.append(row)
        else:
            buffer.admit(row)


def _label_time(given: Any) -> Any:
    return LABEL_CLOCK.read() if is_missing(given) else given
