"""Counts as bytes. This is part of the store's format.

A CRC-32 of the rest, then one Zstandard frame that holds: the length of a JSON header, the header,
and the columns' little-endian bytes. The header lists each table's name and length, and each
column's name, type and shape. The header and each column are padded to eight bytes.
"""

import json
import struct
import zlib

import numpy as np
import zstandard  # It reads large frames up to twice as fast as compression.zstd.

from fourfold_server.errors import DamagedData
from fourfold_server.store_format import PARTS, SUMS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table

_INTEGERS = (("i1", 7), ("<i2", 15), ("<i4", 31), ("<i8", 64))  # With the bits of magnitude.
# Of Zstandard. Level 1 would save up to a third more, and take twice as long to read. The light
# level is little more than a copy.
_LASTING_LEVEL, _LIGHT_LEVEL = -1, -50
_HEAD_ENTRIES = 64  # Enough to see that scores have all their digits, without a pass over them.


def encode(counts: Counts, lasting: bool = False) -> bytes:
    """The counts as bytes. Unless `lasting`, they are compressed lightly, to be merged again.

    >>> decode(encode(Counts(scores=Table(2, score=[0.25, 0.5]))))["scores"]["score"].tolist()
    [0.25, 0.5]
    """
    header, pieces = [], list[bytes | memoryview]()
    for part, table in counts.parts.items():
        if undeclared := table.columns.keys() - {*PARTS[part], *SUMS}:
            raise KeyError(f"the counts of {part} have undeclared columns: {sorted(undeclared)}")
        columns = {name: _narrowed(name, column) for name, column in table.columns.items()}
        header.append([part, len(table), [[n, c.dtype.str, c.shape] for n, c in columns.items()]])
        for column in columns.values():
            pieces += [np.ascontiguousarray(column).data, bytes(-column.nbytes % 8)]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    plain = b"".join([struct.pack("<Q", len(text)), text, *pieces])
    frame = zstandard.compress(plain, _LASTING_LEVEL if lasting else _LIGHT_LEVEL)
    return struct.pack("<I", zlib.crc32(frame)) + frame


def verify(data: bytes) -> None:
    """Raise `DamagedData` unless the bytes match their checksum."""
    frame = memoryview(data)[4:]
    if not frame or struct.pack("<I", zlib.crc32(frame)) != data[:4]:
        raise DamagedData("stored counts fail their checksum; restore the store from a backup")


def decode(data: bytes) -> Counts:
    verify(data)
    plain = zstandard.decompress(memoryview(data)[4:])
    offset = 8 + int.from_bytes(plain[:8], "little")
    parts = {}
    for part, size, layout in json.loads(plain[8:offset]):
        columns = {}
        for name, dtype, shape in layout:
            columns[name] = np.ndarray(shape, dtype, plain, offset)
            offset += columns[name].nbytes + -columns[name].nbytes % 8
            if dtype == "<f4":
                columns[name] = columns[name].astype(float)
        parts[part] = Table(size, **columns)
    return Counts(**parts)


def _narrowed(name: str, column: Array) -> Array:
    """The column in a narrow type that holds it, or as a scalar if it is constant."""
    if name == "score":  # The edges of bins need few digits, and many models score in float32.
        with np.errstate(over="ignore"):
            head = column.ravel()[:_HEAD_ENTRIES]
            if (head.astype("<f4") == head).all() and (
                (short := column.astype("<f4")) == column
            ).all():
                return short
    if column.dtype.kind == "f" and name != "rows":
        return column.astype("<f8", copy=False)
    low, high = column.min(), column.max()
    reach = max(int(high), -int(low))
    dtype = next(t for t, bits in _INTEGERS if reach < 1 << bits)
    return np.asarray(low, dtype) if low == high else column.astype(dtype, copy=False)
