"""Cuts column sets into batches that fit a message, and numbers them."""

import hashlib
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from fourfold import wire
from fourfold.column_sets import ColumnSet
from fourfold.errors import InvalidInput
from fourfold.v1 import metrics_pb2 as pb

PROXY_BYTES = 1 << 20  # nginx's default limit on a request's body, which is a whole stream.
_HEADER_BYTES = 4096  # Room for the names and numbers of a batch.
_DIGESTS_KEPT = 128  # The server knows the content of this many of a producer's last batches.


class BatchSize(NamedTuple):
    """The bytes to aim for, and the most that a batch of several rows may have."""

    target: int
    most: int


# A keyed upload resumes only if it is cut the same way again, so these must not change.
LARGE = BatchSize(2 << 20, (4 << 20) - _HEADER_BYTES)
SMALL = BatchSize(960 << 10, PROXY_BYTES - _HEADER_BYTES)
_MAX_ROWS = 250_000  # A quarter of the server's limit, so that no batch makes a long commit.
_SAMPLE_ROWS = 256  # Encoded first, to estimate the bytes in a row.

TOO_LARGE = "the row is larger than the 4 MiB that a batch can hold"


class Piece(NamedTuple):
    """Some encoded rows. `parts` is None for a single row that fits no batch."""

    start: int
    rows: int
    parts: wire.Parts | None


def cut(
    column_set: ColumnSet, declaration: pb.Declaration, size: BatchSize = SMALL, start: int = 0
) -> Iterator[Piece]:
    """Encodes the rows from `start` on, in pieces that depend on nothing but the arguments.

    >>> from fourfold.column_sets import predictions
    >>> [piece.rows for piece in cut(predictions([], scores=[0.5] * 200_000), pb.Declaration())]
    [122521, 77479]
    """
    declared = pb.Batch(declaration=declaration if declaration.ListFields() else None)
    if column_set.classes and not declaration.positive:
        declared.declaration.classes.extend(column_set.classes)
        declared.declaration.more_classes = True
    header = declared.SerializeToString()
    if len(header) > LARGE.target:
        raise InvalidInput(f"{len(declared.declaration.classes):,} classes are too many")

    def piece(start: int, rows: int) -> wire.Parts:
        return wire.field(column_set.batch_field, column_set.encode(start, start + rows))

    def rows_to_fill(rows: int, parts: wire.Parts) -> int:
        return max(1, min(_MAX_ROWS, rows * size.target // wire.size(parts)))

    rows = _SAMPLE_ROWS
    if column_set.rows - start > rows:
        rows = rows_to_fill(rows, piece(start, rows))
    while start < column_set.rows:
        rows = min(rows, column_set.rows - start)
        parts = piece(start, rows)
        fits = len(header) + wire.size(parts) <= (LARGE if rows == 1 else size).most
        if fits or rows == 1:
            yield Piece(start, rows, [header, *parts] if fits else None)
            start += rows
        rows = rows_to_fill(rows, parts) if fits else max(1, rows // 2)


class Producer:
    """Numbers the batches to one monitor, so that the server can tell a resend."""

    def __init__(self, monitor: str, key: str | None = None) -> None:
        self.monitor = monitor
        self.id = key or uuid.uuid4().hex
        self.sequence = 0

    def request(self, parts: wire.Parts, dropped: int = 0) -> bytes:
        """Serializes an IngestRequest with the producer's next number."""
        self.sequence += 1
        return self.numbered(self.sequence, parts, dropped)

    def numbered(self, sequence: int, parts: wire.Parts, dropped: int = 0) -> bytes:
        """Serializes an IngestRequest with the given number."""
        header = pb.Batch(
            monitor=self.monitor, producer=self.id, sequence=sequence, dropped=dropped
        )
        batch = [header.SerializeToString(), *parts]
        return b"".join(wire.field(pb.IngestRequest.BATCH_FIELD_NUMBER, batch))


class ChainedProducer(Producer):
    """Derives a new id from its key so often that the server knows the content of every batch."""

    def request(self, parts: wire.Parts, dropped: int = 0) -> bytes:
        if self.sequence % _DIGESTS_KEPT == 0:
            self.id, self.sequence = hashlib.sha256(self.id.encode()).hexdigest(), 0
        return super().request(parts, dropped)
