"""A batch taken off the wire: its columns as arrays, checked for shape but not yet for content."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.errors import Invalid, OverLimit, RequestError
from fourfold_server.ids import canonical_ids
from fourfold_server.names import check_name, quoted
from fourfold_server.rows.records import hash_ids
from fourfold_server.tally.arrays import Array

_PER_ITEM = frozenset({"items", "scores", "relevance", "unserved"})
# Measured against a row of one score. They need only keep a commit's memory and time in bounds.
_EFFORT_OF_BATCH, _EFFORT_OF_TEXT, _EFFORT_OF_ID = 200, 3, 6


class TextColumn(NamedTuple):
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
class Batch:
    """One batch on its way to a commit."""

    monitor: str = ""  # Empty if the batch does not name a valid one.
    producer: str = ""
    sequence: int = 0
    digest: int = 0
    dropped: int = 0
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)  # By source: start and end.
    declaration: pb.Declaration | None = None
    content: str | None = None  # Which of `Batch.rows` it holds.
    rows: int = 0
    items: int = 0  # In all its lists, or in all its sets of classes.
    retract: bool = False
    replace: bool = False
    numbers: dict[str, Array] = field(default_factory=dict)
    texts: dict[str, TextColumn] = field(default_factory=dict)
    segments: dict[str, TextColumn] = field(default_factory=dict)
    scored_classes: tuple[str, ...] = ()
    class_scores: Array = field(default_factory=lambda: np.empty(0))  # Indexed [class, row].
    # Where `canonical_id` changed any: the ids' hashes as spelt, and the items' spellings.
    spelt_ids: Array | None = None
    respelt_items: dict[str, str] = field(default_factory=dict)
    malformed: RequestError | None = None
    fault: Exception | None = None  # Why the server, by a fault of its own, could not read it.

    @property
    def effort(self) -> int:
        """Roughly the memory and time that it takes to count, in rows of one score each."""
        texts = sum(len(text.values) for text in (*self.texts.values(), *self.segments.values()))
        columns = len(self.numbers) + (len(self.scored_classes) + len(self.segments)) // 2
        extra = _EFFORT_OF_TEXT * texts + _EFFORT_OF_ID * len(self.numbers.get("ids", ()))
        entries = self.rows if "label_counts" in self.numbers else self.rows + self.items
        return _EFFORT_OF_BATCH + entries * max(columns, 1) + extra


def unpack(request: bytes) -> Batch:
    """Read an IngestRequest or a SendRequest, which are the same on the wire."""
    batch = Batch(digest=xxh3_64_intdigest(request) & 0xFFFFFFFF)
    try:
        message = pb.IngestRequest.FromString(request).batch
        _unpack(message, len(request), batch)
    except RequestError as error:
        batch.malformed, batch.rows = error.copy(), _apparent_rows(message)
    except Exception as error:
        # protobuf reports a lack of memory as a DecodeError too.
        if isinstance(error, DecodeError) and "alloc" not in str(error):
            batch.malformed = Invalid("the message is not a valid batch, or its text is not UTF-8")
        else:
            batch.fault = error
    return batch


def _apparent_rows(message: pb.Batch) -> int:
    """How many rows a malformed batch was meant to have."""
    rows, predicted = message.predictions, message.predictions.predicted
    decided = predicted.indices or predicted.byte_indices or predicted.values
    columns = [rows.scores, decided, message.lists.lengths, message.labels.ids]
    columns += [message.judgements.ids, *(column.scores for column in rows.class_scores[:1])]
    return max(map(len, columns))


def _unpack(message: pb.Batch, size: int, batch: Batch) -> None:
    batch.sequence = message.sequence
    check_name("the monitor's name", message.monitor)
    batch.monitor = message.monitor
    if size > limits.BATCH_BYTES:
        raise OverLimit(f"the batch is too large: {size:,} bytes, and the limit is 4 MiB; split it")
    batch.producer, batch.dropped = message.producer, message.dropped
    if batch.producer or batch.sequence:
        check_name("the producer's name", batch.producer)
        if not batch.sequence:
            raise Invalid("a batch that has a producer needs a sequence number, from 1")
    if message.positions:
        if batch.producer:
            raise Invalid("a batch has either a producer or positions, to make it count once")
        batch.spans = _spans(message.positions)
    if message.HasField("declaration"):
        batch.declaration = pb.Declaration()
        batch.declaration.CopyFrom(message.declaration)
    if content := message.WhichOneof("rows"):
        _read_columns(getattr(message, content), batch)
        _check_lengths(content, batch)
        batch.content = content if batch.rows else None


def _spans(spans: Sequence[pb.Span]) -> dict[str, tuple[int, int]]:
    if len(spans) > limits.SPANS:
        raise OverLimit(f"the batch has {len(spans):,} sources, and the limit is {limits.SPANS:,}")
    found = {}
    for span in spans:
        check_name("the source's name", span.source)
        if span.source in found:
            raise Invalid(f"the source {quoted(span.source)} has two spans")
        if not span.start < span.end < 2**63:
            raise Invalid(f"the span of {quoted(span.source)} must end above its start, below 2^63")
        found[span.source] = span.start, span.end
    return found


def _read_columns(rows: Any, batch: Batch) -> None:
    for descriptor, value in rows.ListFields():
        name = descriptor.name
        if name in ("retract", "replace"):
            setattr(batch, name, True)
        elif name == "ids":
            ids = canonical_ids(spelt := value[:])
            batch.numbers[name] = hash_ids(ids)
            batch.spelt_ids = None if ids is spelt else hash_ids(spelt)
        elif name == "segments":
            _check_names("segment key", tuple(s.name for s in value), limits.SEGMENT_KEYS)
            batch.segments = {s.name: _text(f"segment {s.name}", s.column) for s in value}
        elif name == "class_scores":
            _read_class_scores(value[:], batch)
        elif descriptor.message_type is None:
            batch.numbers[name] = np.asarray(value)
        elif (text := _text(name, value)).size:
            batch.texts[name] = text
    if items := batch.texts.get("items"):
        if (values := canonical_ids(items.values)) is not items.values:
            batch.respelt_items = {
                a: b for a, b in zip(items.values, values, strict=True) if a != b
            }
        batch.texts["items"] = items._replace(values=values)


def _read_class_scores(columns: Sequence[pb.ClassScores], batch: Batch) -> None:
    batch.scored_classes = tuple([column.name for column in columns])
    _check_names("class", batch.scored_classes, limits.CLASSES)
    # Merged first, since making an array costs as much as merging a thousand scores.
    merged, rows = pb.ClassScores(), len(columns[0].scores)
    scores = merged.scores
    for count, column in enumerate(columns, 1):
        merged.MergeFrom(column)
        if len(scores) != count * rows:
            first, other = (f"class {c.name} has {len(c.scores)}" for c in (columns[0], column))
            raise Invalid(f"columns differ in length: {first}, {other}")
    batch.class_scores = np.asarray(scores).reshape(len(columns), rows)


def _text(name: str, column: pb.TextColumn) -> TextColumn:
    packed = column.byte_indices
    if packed and column.indices:
        raise Invalid(f"{name} has both indices and byte_indices")
    if not packed and not column.indices:
        return TextColumn(column.values[:])
    indices = np.frombuffer(packed, np.uint8) if packed else np.asarray(column.indices)
    text = TextColumn(column.values[:], indices)
    if (highest := indices.max()) >= len(text.values):
        raise Invalid(f"{name} has the index {highest}, but only {len(text.values)} values")
    return text


@lru_cache(maxsize=16)  # Batch after batch names the same classes, and there may be a thousand.
def _check_names(what: str, names: tuple[str, ...], limit: int) -> None:
    if len(names) > limit:
        raise OverLimit(f"the batch has {len(names):,} {what} names, and the limit is {limit:,}")
    seen = set()
    for name in names:
        check_name(f"the {what}", name)
        if name in seen:
            raise Invalid(f"the {what} {quoted(name)} has two columns")
        seen.add(name)


def _check_lengths(content: str, batch: Batch) -> None:
    sizes = {name: len(column) for name, column in batch.numbers.items()}
    sizes |= {name: text.size for name, text in batch.texts.items()}
    sizes |= {f"segment {key}": text.size for key, text in batch.segments.items() if text.size}
    sizes |= {f"class {name}": batch.class_scores.shape[1] for name in batch.scored_classes[:1]}
    if content == "lists":
        batch.items = int(np.sum(batch.numbers.get("lengths", 0), dtype=np.int64))
        for name in _PER_ITEM & sizes.keys():
            if (size := sizes.pop(name)) != batch.items:
                raise Invalid(f"{name} has {size} entries, but lengths add up to {batch.items}")
    elif {"label_counts", "label_classes"} & sizes.keys():
        batch.items = int(np.maximum(batch.numbers.get("label_counts", 0), 0).sum(dtype=np.int64))
        if (size := sizes.pop("label_classes", 0)) != batch.items:
            raise Invalid(
                f"label_classes has {size} entries, but label_counts add up to {batch.items}"
            )
    if not sizes:
        return
    longest = max(sizes, key=sizes.__getitem__)
    batch.rows = sizes[longest]
    for name, size in sizes.items():
        if size != batch.rows:
            raise Invalid(
                f"columns differ in length: {longest} has {batch.rows}, {name} has {size}"
            )
    if max(batch.rows, batch.items) > limits.BATCH_ROWS:
        raise OverLimit(f"the batch has more than {limits.BATCH_ROWS:,} rows or items; split it")


def check_label_fields(batch: Batch, needed: set[str], values: str) -> None:
    """Raises unless a batch of labels has the needed fields, and either one more or `retract`."""
    given = (batch.numbers.keys() | batch.texts.keys()) - {"times", "label_classes"}
    if not needed <= given:
        raise Invalid(f"{batch.content} need {' and '.join(sorted(needed))}")
    if len(given - needed) + batch.retract != 1:
        raise Invalid(f"{batch.content} need exactly one of {values} and retract")
