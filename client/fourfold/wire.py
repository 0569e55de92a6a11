"""Protobuf's wire format, for the columns that generated code would fill a value at a time.

A message is a list of byte strings and views, joined once when the batch is whole. Messages of
one type merge when they are laid end to end, so generated code can write the other fields.
"""

from collections.abc import Collection
from typing import Any

from fourfold.v1 import metrics_pb2 as pb

type Parts = list[bytes | memoryview]


def size(parts: Parts) -> int:
    return sum(map(len, parts))


def field(number: int, parts: Parts) -> Parts:
    """Encodes a length-delimited field: a message, or packed numbers.

    >>> pb.Batch.FromString(b"".join(field(pb.Batch.MONITOR_FIELD_NUMBER, [b"fra", b"ud"]))).monitor
    'fraud'
    """
    return [_varint(number << 3 | 2) + _varint(size(parts)), *parts]


def text_column(values: Collection[str], indices: Any) -> Parts:
    """A TextColumn. The indices are a NumPy array or, for up to 256 values, may be bytes."""
    dictionary = pb.TextColumn(values=values).SerializeToString()
    if len(values) > 256:
        packed = _varints(indices, len(values) - 1)
        return [dictionary, *field(pb.TextColumn.INDICES_FIELD_NUMBER, [packed])]
    if not isinstance(indices, bytes):
        indices = indices.astype("uint8", order="C", copy=False).data
    return [dictionary, *field(pb.TextColumn.BYTE_INDICES_FIELD_NUMBER, [indices])]


def _varints(numbers: Any, largest: int) -> memoryview:
    """Packs a NumPy array of integers from 0 to `largest`."""
    import numpy as np

    # A varint may have leading zeros, so all can have one width.
    width = -(-largest.bit_length() // 7)
    packed = np.empty((len(numbers), width), np.uint8)
    for place in range(width):
        packed[:, place] = (numbers >> 7 * place).astype(np.uint8) | 0x80
    packed[:, -1] &= 0x7F
    return packed.ravel().data


def _varint(number: int) -> bytes:
    packed = bytearray()
    while number >= 0x80:
        packed.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*packed, number])
