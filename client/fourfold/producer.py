"""Cuts tables into batches that fit a message, and numbers them."""

import uuid
from collections.abc import Iterator
from typing import NamedTuple

from fourfold import wire
from fourfold.errors import InvalidInput
from fourfold.tables import Table
from fourfold.v1 import metrics_pb2 as pb

# A keyed upload resumes only if it is cut the same way again, so these must not change lightly.
_TARGET_BYTES = 2 << 20
_MAX_BYTES = (4 << 20) - 4096  # Leaves room for the names and numbers of a batch.
_MAX_ROWS = 250_000
_SAMPLE_ROWS = 256

TOO_LARGE = "the row is larger than the 4 MiB that a batch can hold"


class Piece(NamedTuple):
    """Some rows of a table. `parts` is None for a single row that fits no batch."""

    start: int
    rows: int
    parts: wire.Parts | None


def cut(table: Table, declaration: pb.Declaration) -> Iterator[Piece]:
    """Depends on nothing but its arguments."""
    declared = pb.Batch(declaration=declaration if declaration.ListFields() else None)
    if table.classes and not declaration.positive:
        declared.declaration.classes.extend(table.classes)
    header = declared.SerializeToString()
    if len(header) > _TARGET_BYTES:
        raise InvalidInput(f"{len(declared.declaration.classes):,} classes are too many")

    def piece(start: int, rows: int) -> wire.Parts:
        return wire.field(table.batch_field, table.encode(start, start + rows))

    def rows_to_fill(rows: int, parts: wire.Parts) -> int:
        return max(1, min(_MAX_ROWS, rows * _TARGET_BYTES // wire.size(parts)))

    start, rows = 0, _SAMPLE_ROWS
    if table.rows > rows:
        rows = rows_to_fill(rows, piece(0, rows))
    while start < table.rows:
        rows = min(rows, table.rows - start)
        parts = piece(start, rows)
        fits = len(header) + wire.size(parts) <= _MAX_BYTES
        if fits or rows == 1:
            yield Piece(start, rows, [header, *parts] if fits else None)
            start += rows
        rows = rows_to_fill(rows, parts) if fits else max(1, rows // 2)


class Producer:
    """Numbers the batches to one monitor, so that the server can tell a resend."""

    def __init__(self, monitor: str, key: str | None = None) -> None:
        self.monitor = monitor
        self._id = key or uuid.uuid4().hex
        self._sequence = 0

    def request(self, parts: wire.Parts, dropped: int = 0) -> bytes:
        """The next IngestRequest."""
        self._sequence += 1
        header = pb.Batch(
            monitor=self.monitor, producer=self._id, sequence=self._sequence, dropped=dropped
        )
        batch = [header.SerializeToString(), *parts]
        return b"".join(wire.field(pb.IngestRequest.BATCH_FIELD_NUMBER, batch))
