"""Predictions, labels, lists and judgements, as columns that are encoded a range at a time."""

import functools
import itertools
import operator
import sys
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

from google.protobuf.message import Message

from fourfold import columns, label_sets, wire
from fourfold.classes import infer_classes
from fourfold.errors import InvalidInput
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import to_name

type Encoder = Callable[[int, int], wire.Parts]


class ColumnSet:
    """Columns of one length, each bound to a field of one message."""

    def __init__(self, message: type[Message], batch_field: int = 0) -> None:
        self.rows = 0
        self.batch_field = batch_field
        self.has_ids = False
        self.classes: list[str] = []  # For a monitor that could not tell them otherwise.
        self.scored_classes: list[str] = []
        self.label_columns: list[str] = []  # If the labels are a table, its classes.
        self.texts: dict[str, columns.Texts | columns.CodedTexts] = {}
        self.encoders: list[Encoder] = []
        self._message: Any = message
        self._first_column = ""

    def encode(self, start: int, stop: int) -> wire.Parts:
        """Serializes the rows from `start` up to `stop` as the fields of one message."""
        return [part for encoder in self.encoders for part in encoder(start, stop)]

    def read[Values: Sized](
        self, name: str, reader: Callable[[Any], Values], values: Any
    ) -> Values:
        """Converts a caller's column, and checks that it is as long as the first one."""
        try:
            column = reader(values)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(f"{name}: {error}") from None
        if not self._first_column:
            self._first_column, self.rows = name, len(column)
        if len(column) != self.rows:
            raise InvalidInput(
                f"{name} has {len(column):,} entries, but {self._first_column} has {self.rows:,}"
            )
        return column

    def add(self, name: str, encoder: Encoder) -> None:
        """Binds a field to the function that encodes a range of its rows."""
        number = self._message.DESCRIPTOR.fields_by_name[name].number
        self.encoders.append(lambda start, stop: wire.field(number, encoder(start, stop)))

    def add_numbers(
        self, name: str, values: Any, reader: Callable[[Any], memoryview] = columns.doubles
    ) -> None:
        if values is not None:
            self.add(name, _packed(self.read(name, reader, values)))

    def add_times(self, name: str, values: Any) -> None:
        self.add_numbers(name, values, columns.unix_seconds)

    def add_texts(self, name: str, values: Any) -> None:
        if values is not None:
            self.texts[name] = self.read(name, columns.texts, values)
            self.add(name, self.texts[name].encode)

    def add_labels(self, name: str, values: Any) -> None:
        """Binds labels as sets, as numbers if they cannot be classes, or else as text."""
        if values is None:
            return
        if label_sets.is_frame(values):
            named = _named_columns(name, values)
            marks = {
                key: self.read(f"{name}[{key!r}]", label_sets.marks, each) for key, each in named
            }
            self._add_sets(self.read(name, label_sets.Indicators, marks))
            self.label_columns = list(marks)
            return
        values = values if hasattr(values, "__len__") else self.read(name, columns.to_list, values)
        if label_sets.has_sets(values):
            self._add_sets(self.read(name, label_sets.Named, values))
        elif columns.are_amounts(values):
            self.add("label_values", _packed(self.read(name, columns.doubles, values)))
        else:
            self.add_texts(name, values)

    def _add_sets(self, sets: label_sets.Indicators | label_sets.Named) -> None:
        fields = self._message.DESCRIPTOR.fields_by_name

        def encode(start: int, stop: int) -> wire.Parts:
            counts, classes = sets.between(start, stop)
            return [
                *wire.field(fields["label_counts"].number, _packed(counts)(0, len(counts))),
                *wire.field(fields["label_classes"].number, classes.encode(0, len(classes))),
            ]

        self.encoders.append(encode)

    def add_repeated(self, name: str, values: Any, reader: Callable[[Any], list[Any]]) -> None:
        """Binds a repeated field that protobuf's generated code encodes."""
        if values is not None:
            column, message = self.read(name, reader, values), self._message
            self.encoders.append(
                lambda start, stop: [message(**{name: column[start:stop]}).SerializeToString()]
            )

    def add_ids(self, name: str, ids: Any) -> None:
        self.has_ids = ids is not None
        self.add_repeated(name, ids, columns.names)

    def add_flag(self, name: str, is_set: bool) -> None:
        if is_set:
            flag = self._message(**{name: True}).SerializeToString()
            self.encoders.append(lambda start, stop: [flag])

    def add_class_scores(self, name: str, by_class: Any) -> None:
        if by_class is None:
            return
        # The closures must not hold `self`: that cycle would keep the caller's arrays in memory.
        encoders, keys = [], self.scored_classes
        number = self._message.DESCRIPTOR.fields_by_name[name].number
        for key, values in _named_columns(name, by_class):
            encoders.append(_packed(self.read(f"{name}[{key!r}]", columns.doubles, values)))
            keys.append(key)

        @functools.lru_cache(maxsize=1)  # Nearly every batch has as many rows as the one before.
        def headers(rows: int) -> list[bytes]:
            """For each class, what stands before its scores."""
            scores: wire.Parts = [bytes(8 * rows)]
            each = (_named(key, lambda *_: scores)(0, rows) for key in keys)
            return [b"".join(wire.field(number, parts)[:-1]) for parts in each]

        def encode(start: int, stop: int) -> wire.Parts:
            each = zip(headers(stop - start), encoders, strict=True)
            return [part for header, encoder in each for part in (header, *encoder(start, stop))]

        if encoders:
            self.encoders.append(encode)

    def add_segments(self, name: str, segments: Any) -> None:
        """Binds each key to its column, or to one value for all rows."""
        for key, values in () if segments is None else _named_columns(name, segments):
            if columns.is_column(values):
                encoder: Encoder = self.read(f"{name}[{key!r}]", columns.texts, values).encode
            else:
                encoder = _constant(columns.names([values]))
            self.add(name, _named(key, encoder))


class Column(NamedTuple):
    """How one field of a message is filled."""

    add: Callable[[ColumnSet, str, Any], None]
    may_have_gaps: bool = False
    """The server reads an empty entry as no value, so rows with and without one share a batch."""


# By field of pb.Predictions. `Monitor.log` lists its values in this order, and it is the order on
# the wire too, which a keyed upload needs unchanged: add a new column at the end.
PREDICTION_COLUMNS = {
    "scores": Column(ColumnSet.add_numbers),
    "class_scores": Column(ColumnSet.add_class_scores),
    "predicted": Column(ColumnSet.add_texts),
    "labels": Column(ColumnSet.add_labels, may_have_gaps=True),
    "weights": Column(ColumnSet.add_numbers),
    "amounts": Column(ColumnSet.add_numbers),
    "groups": Column(ColumnSet.add_texts),
    "ids": Column(ColumnSet.add_ids, may_have_gaps=True),
    "times": Column(ColumnSet.add_times, may_have_gaps=True),
    "segments": Column(ColumnSet.add_segments),
}


def _packed(numbers: memoryview) -> Encoder:
    if sys.byteorder == "big":
        swapped = array(numbers.format, numbers)
        swapped.byteswap()
        numbers = memoryview(swapped)

    if numbers.contiguous:
        return lambda start, stop: [numbers[start:stop].cast("B")] if start < stop else []
    # A matrix's column. Each piece is copied in its turn, while earlier ones travel.
    column = sys.modules["numpy"].asarray(numbers)
    return lambda start, stop: [column[start:stop].copy().tobytes()]


def _constant(value: list[str]) -> Encoder:
    return lambda start, stop: wire.text_column(value, bytes(stop - start))


def _named(name: str, encoder: Encoder) -> Encoder:
    """SegmentColumn and ClassScores are each a name and then a column."""
    prefix = pb.SegmentColumn(name=name).SerializeToString()
    number = pb.SegmentColumn.COLUMN_FIELD_NUMBER
    return lambda start, stop: [prefix, *wire.field(number, encoder(start, stop))]


def _named_columns(what: str, frame: Any) -> Iterable[tuple[str, Any]]:
    if hasattr(frame, "column_names"):
        return zip(frame.column_names, frame.columns, strict=True)
    if not hasattr(frame, "items"):
        raise InvalidInput(f"{what}: expected a mapping or a DataFrame")
    return [(to_name(name), values) for name, values in frame.items()]


def _by_class(class_scores: Any, classes: Sequence[str]) -> Any:
    """Names the columns of class scores that are a matrix."""
    if class_scores is None or any(hasattr(class_scores, a) for a in ("items", "column_names")):
        return class_scores
    if not classes:
        raise InvalidInput(
            "class_scores without names need client.monitor(name, classes=[...]), in column order"
        )
    try:
        is_array = getattr(class_scores, "ndim", None) == 2
        by_class = class_scores.T if is_array else zip(*class_scores, strict=True)
        return dict(zip(classes, by_class, strict=True)) if len(class_scores) else {}
    except TypeError, ValueError:
        raise InvalidInput(f"class_scores: each row needs {len(classes)} scores") from None


def predictions(classes: Sequence[str], *, replace: bool = False, **given: Any) -> ColumnSet:
    """Checks and binds any of `PREDICTION_COLUMNS`. `classes` are those that were declared.

    >>> column_set = predictions([], predicted=["cat", "dog"], labels=["cat", "fox"])
    >>> column_set.rows, column_set.classes
    (2, ['cat', 'dog', 'fox'])
    """
    if unknown := given.keys() - PREDICTION_COLUMNS.keys():
        raise InvalidInput(f"a prediction has no column {min(unknown)!r}")
    has_scores = given.get("scores") is not None or given.get("class_scores") is not None
    if not has_scores and given.get("predicted") is None:
        raise InvalidInput("a prediction needs a score, class scores or a predicted class")
    given["class_scores"] = _by_class(given.get("class_scores"), classes)
    if getattr(given.get("labels"), "ndim", None) == 2:
        scored = given["class_scores"] is not None and _named_columns(
            "class_scores", given["class_scores"]
        )
        given["labels"] = label_sets.by_class(
            given["labels"], [n for n, _ in scored or ()] or classes
        )
    column_set = ColumnSet(pb.Predictions, pb.Batch.PREDICTIONS_FIELD_NUMBER)
    for name, column in PREDICTION_COLUMNS.items():
        column.add(column_set, name, given.get(name))
    column_set.add_flag("replace", replace)
    if not (has_scores or classes):
        named = [
            column_set.texts[name] for name in ("predicted", "labels") if name in column_set.texts
        ]
        column_set.classes = infer_classes(name for texts in named for name in texts.distinct())
    return column_set


def labels(
    *,
    ids: Any,
    labels: Any = None,
    times: Any = None,
    retract: bool = False,
    classes: Sequence[str] = (),
) -> ColumnSet:
    """Checks and binds labels by id, or their withdrawal."""
    if ids is None or (labels is None and not retract):
        raise InvalidInput("labels need both ids and labels")
    column_set = ColumnSet(pb.Labels, pb.Batch.LABELS_FIELD_NUMBER)
    column_set.add_ids("ids", ids)
    column_set.add_labels("labels", label_sets.by_class(labels, classes))
    column_set.add_flag("retract", retract)
    column_set.add_times("times", times)
    return column_set


def judgements(
    *,
    ids: Any,
    items: Any,
    relevance: Any = None,
    events: Any = None,
    times: Any = None,
    retract: bool = False,
) -> ColumnSet:
    """Checks and binds grades by list id and item, or their withdrawal."""
    if (relevance is not None) + (events is not None) + bool(retract) != 1:
        raise InvalidInput("a judgement needs exactly one of a relevance, an event and retract")
    column_set = ColumnSet(pb.Judgements, pb.Batch.JUDGEMENTS_FIELD_NUMBER)
    column_set.add_ids("ids", ids)
    column_set.add_texts("items", items)
    column_set.add_numbers("relevance", relevance)
    column_set.add_texts("events", events)
    column_set.add_flag("retract", retract)
    column_set.add_times("times", times)
    return column_set


def lists(
    *,
    items: Any = None,
    relevance: Any = None,
    scores: Any = None,
    unserved: Any = None,
    ids: Any = None,
    times: Any = None,
    segments: Any = None,
    lengths: Any = None,
    replace: bool = False,
) -> ColumnSet:
    """Checks and binds ranked lists. A row is one list, so a batch never divides one."""
    given = {"items": items, "relevance": relevance, "scores": scores, "unserved": unserved}
    flat = {name: values for name, values in given.items() if values is not None}
    if items is None and relevance is None:
        raise InvalidInput("a list needs items or relevance")
    if lengths is None:
        lengths, flat = _flatten(flat)
    entries = ColumnSet(pb.Lists)
    entries.add_texts("items", flat.get("items"))
    entries.add_numbers("relevance", flat.get("relevance"))
    entries.add_numbers("scores", flat.get("scores"))
    entries.add_numbers("unserved", flat.get("unserved"), _flags)

    column_set = ColumnSet(pb.Lists, pb.Batch.LISTS_FIELD_NUMBER)
    lengths = column_set.read("lengths", _lengths, lengths)
    offsets = [0, *itertools.accumulate(lengths)]
    if offsets[-1] != entries.rows:
        raise InvalidInput(f"lengths add up to {offsets[-1]:,}, for {entries.rows:,} entries")
    column_set.add_repeated("lengths", lengths, list)
    column_set.encoders.append(lambda start, stop: entries.encode(offsets[start], offsets[stop]))
    column_set.add_ids("ids", ids)
    column_set.add_times("times", times)
    column_set.add_segments("segments", segments)
    column_set.add_flag("replace", replace)
    return column_set


def _flags(values: Any) -> memoryview:
    return memoryview(bytes(map(bool, columns.to_list(values))))


def _lengths(values: Any) -> list[int]:
    lengths = list(map(operator.index, columns.to_list(values)))
    if min(lengths, default=0) < 0:
        raise InvalidInput("a length cannot be negative")
    return lengths


def _flatten(nested: Mapping[str, Any]) -> tuple[list[int], dict[str, Any]]:
    """Lays each column's lists end to end."""
    shapes, flat = {}, {}
    for name, values in nested.items():
        if getattr(values, "ndim", None) == 2:
            import numpy as np

            shapes[name] = [values.shape[1]] * values.shape[0]
            flat[name] = np.asanyarray(values).ravel()
            continue
        rows = columns.to_list(values)
        if not set(map(type, rows)) <= {list, tuple}:
            if not all(map(columns.is_column, rows)):
                raise InvalidInput(f"{name}: expected a list for each row, or give lengths")
            rows = list(map(columns.to_list, rows))
        shapes[name] = list(map(len, rows))
        flat[name] = list(itertools.chain.from_iterable(rows))
    first, *others = shapes
    for name in others:
        if shapes[name] != shapes[first]:
            raise InvalidInput(f"{name} and {first} have lists of different lengths")
    return shapes[first], flat
