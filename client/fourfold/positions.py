"""Rows that are counted together with the positions of the sources that they were read from."""

from collections.abc import Mapping

from fourfold import wire
from fourfold.column_sets import ColumnSet
from fourfold.connection import Connection
from fourfold.errors import InvalidInput, TooLarge
from fourfold.producer import SMALL
from fourfold.upload import BulkMethods
from fourfold.v1 import metrics_pb2 as pb


class Commit(BulkMethods[pb.Ack]):
    """Made by `Monitor.commit`. One bulk call on it is one batch, and returns the batch's ack."""

    def __init__(
        self,
        connection: Connection,
        monitor: str,
        declaration: pb.Declaration,
        spans: Mapping[str, tuple[int, int]],
        dropped: int,
    ) -> None:
        if not spans:
            raise InvalidInput("a commit needs a source, as in {'orders/0': (start, end)}")
        self._connection = connection
        self._declaration = declaration
        try:
            positions = [pb.Span(source=name, start=a, end=b) for name, (a, b) in spans.items()]
            self._header = pb.Batch(monitor=monitor, positions=positions, dropped=dropped)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"each source needs a start and an end, from 0: {error}") from None

    def skip(self) -> pb.Ack:
        """Moves the positions on with no rows."""
        return self._call([])

    def _send(self, column_set: ColumnSet) -> pb.Ack:
        if column_set.label_columns:
            self._check_label_columns(column_set, self._header.monitor)
        column_set.classes = []  # Declared, one bad name would have the whole batch refused.
        declared = pb.Batch(declaration=self._declaration).SerializeToString()
        rows = wire.field(column_set.batch_field, column_set.encode(0, column_set.rows))
        return self._call([declared, *rows] if self._declaration.ListFields() else rows)

    def _call(self, parts: wire.Parts) -> pb.Ack:
        batch = [self._header.SerializeToString(), *parts]
        request = b"".join(wire.field(pb.SendRequest.BATCH_FIELD_NUMBER, batch))
        if len(request) > SMALL.most:
            raise TooLarge("the rows of one commit must fit in 1 MiB; commit fewer at a time")
        ack: pb.Ack = self._connection.call("Send", request).ack
        return ack
