"""A batch taken off the wire: its columns as arrays, checked for shape but not yet for content."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import quoted
from fourfold_server.errors import Invalid, OverLimit, RequestError
from fourfold_server.monitors import check_name
from fourfold_server.store import ids
from fourfold_server.tally.table import Array

_PER_ITEM = frozenset({"items", "scores", "relevance", "unserved"})


class Text(NamedTuple):
    values: list[str]
    indices: Array | None = None

    @property
    def size(self) -> int:
        return len(self.values if self.indices is None else self.indices)

    def used(self) -> list[str]:
        if self.indices is None:
            return self.values
        return [self.values[index] for index in np.unique(self.indices)]

    def at(self, row: int) -> str:
        return self.values[row if self.indices is None else self.indices[row]]


@dataclass(slots=True)
class Parcel:
    """One batch on its way to a commit."""

    monitor: str = ""  # Empty if the batch does not name a valid one.
    producer: str = ""
    sequence: int = 0
    digest: int = 0
    dropped: int = 0
    declaration: pb.Declaration | None = None
    sort: str | None = None  # Which of `Batch.rows` it holds.
    rows: int = 0
    items: int = 0  # In all its lists.
    retract: bool = False
    numbers: dict[str, Array] = field(default_factory=dict)
    texts: dict[str, Text] = field(default_factory=dict)
    segments: dict[str, Text] = field(default_factory=dict)
    class_scores: dict[str, Array] = field(default_factory=dict)
    malformed: RequestError | None = None
    fault: Exception | None = None  # Why the server, by a fault of its own, could not read it.

    @property
    def effort(self) -> int:
        """Roughly the memory and time that it takes to count, in plain rows."""
        texts = sum(len(text.values) for text in (*self.texts.values(), *self.segments.values()))
        columns = len(self.numbers) + len(self.class_scores) + len(self.segments) // 2
        stored = 6 * len(self.numbers.get("ids", ()))
        return 200 + (self.rows + self.items) * max(columns, 1) + 3 * texts + stored


def unpack(request: bytes) -> Parcel:
    """Read an IngestRequest or a SendRequest, which are the same on the wire."""
    parcel = Parcel(digest=xxh3_64_intdigest(request) & 0xFFFFFFFF)
    try:
        batch = pb.IngestRequest.FromString(request).batch
        _unpack(batch, len(request), parcel)
    except RequestError as error:
        parcel.malformed, parcel.rows = error.copy(), _apparent_rows(batch)
    except Exception as error:
        # protobuf reports a lack of memory as a DecodeError too.
        if isinstance(error, DecodeError) and "alloc" not in str(error):
            parcel.malformed = Invalid("the message is not a valid batch, or its text is not UTF-8")
        else:
            parcel.fault = error
    return parcel


def _apparent_rows(batch: pb.Batch) -> int:
    """How many rows a malformed batch was meant to have."""
    rows, predicted = batch.predictions, batch.predictions.predicted
    decided = predicted.indices or predicted.byte_indices or predicted.values
    columns = [rows.scores, decided, batch.lists.lengths]
    columns += [batch.labels.ids, batch.judgements.ids, *(c.scores for c in rows.class_scores[:1])]
    return max(map(len, columns))


def _unpack(batch: pb.Batch, size: int, parcel: Parcel) -> None:
    parcel.sequence = batch.sequence
    check_name("the monitor's name", batch.monitor)
    parcel.monitor = batch.monitor
    if size > limits.BATCH_BYTES:
        raise OverLimit(f"the batch is too large: {size:,} bytes, and the limit is 4 MiB; split it")
    parcel.producer, parcel.dropped = batch.producer, batch.dropped
    if parcel.producer or parcel.sequence:
        check_name("the producer's name", parcel.producer)
        if not parcel.sequence:
            raise Invalid("a batch that has a producer needs a sequence number, from 1")
    if batch.HasField("declaration"):
        parcel.declaration = pb.Declaration()
        parcel.declaration.CopyFrom(batch.declaration)
    if sort := batch.WhichOneof("rows"):
        _read_columns(getattr(batch, sort), parcel)
        _check_lengths(sort, parcel)
        if parcel.rows:
            _check_needed_columns(sort, parcel)
            parcel.sort = sort


def _read_columns(rows: Any, parcel: Parcel) -> None:
    for descriptor, value in rows.ListFields():
        name = descriptor.name
        if name == "retract":
            parcel.retract = True
        elif name == "ids":
            parcel.numbers[name] = ids.hashes(value[:])
        elif name == "segments":
            _check_names("segment key", value, limits.SEGMENT_KEYS)
            parcel.segments = {s.name: _text(f"segment {s.name}", s.column) for s in value}
        elif name == "class_scores":
            _check_names("class", value, limits.CLASSES)
            parcel.class_scores = {column.name: np.asarray(column.scores) for column in value}
        elif descriptor.message_type is None:
            parcel.numbers[name] = np.asarray(value)
        elif (text := _text(name, value)).size:
            parcel.texts[name] = text


def _text(name: str, column: pb.TextColumn) -> Text:
    packed = column.byte_indices
    if packed and column.indices:
        raise Invalid(f"{name} has both indices and byte_indices")
    if not packed and not column.indices:
        return Text(column.values[:])
    indices = np.frombuffer(packed, np.uint8) if packed else np.asarray(column.indices)
    text = Text(column.values[:], indices)
    if (highest := indices.max()) >= len(text.values):
        raise Invalid(f"{name} has the index {highest}, but only {len(text.values)} values")
    return text


def _check_names(what: str, columns: Any, limit: int) -> None:
    if len(columns) > limit:
        raise OverLimit(f"the batch has {len(columns):,} {what} names, and the limit is {limit:,}")
    seen = set()
    for column in columns:
        check_name(f"the {what}", column.name)
        if column.name in seen:
            raise Invalid(f"the {what} {quoted(column.name)} has two columns")
        seen.add(column.name)


def _check_lengths(sort: str, parcel: Parcel) -> None:
    sizes = {name: len(column) for name, column in parcel.numbers.items()}
    sizes |= {name: text.size for name, text in parcel.texts.items()}
    sizes |= {f"segment {key}": text.size for key, text in parcel.segments.items() if text.size}
    sizes |= {f"class {name}": len(column) for name, column in parcel.class_scores.items()}
    if sort == "lists":
        parcel.items = int(np.sum(parcel.numbers.get("lengths", 0), dtype=np.int64))
        for name in _PER_ITEM & sizes.keys():
            if (size := sizes.pop(name)) != parcel.items:
                raise Invalid(f"{name} has {size} entries, but lengths add up to {parcel.items}")
    if not sizes:
        return
    longest = max(sizes, key=sizes.__getitem__)
    parcel.rows = sizes[longest]
    for name, size in sizes.items():
        if size != parcel.rows:
            raise Invalid(
                f"columns differ in length: {longest} has {parcel.rows}, {name} has {size}"
            )
    if max(parcel.rows, parcel.items) > limits.BATCH_ROWS:
        raise OverLimit(f"the batch has more than {limits.BATCH_ROWS:,} rows or items; split it")


def _check_needed_columns(sort: str, parcel: Parcel) -> None:
    given = parcel.numbers.keys() | parcel.texts.keys()
    if sort == "predictions":
        if not parcel.class_scores and not given & {"scores", "predicted"}:
            raise Invalid("predictions need scores, class_scores or predicted classes")
    elif sort == "lists":
        if "lengths" not in given:
            raise Invalid("lists need lengths")
        if parcel.items and "items" not in given and "ids" in given:
            raise Invalid("lists that have ids need items, for judgements to refer to")
    else:
        needed = {"ids", "items"} if sort == "judgements" else {"ids"}
        if not needed <= given:
            raise Invalid(f"{sort} need {' and '.join(sorted(needed))}")
        if len(given - needed) + parcel.retract != 1:
            values = "relevance, events" if sort == "judgements" else "labels"
            raise Invalid(f"{sort} need exactly one of {values} and retract")
