"""Every sort of column, decoded again by protobuf's own parser."""

import gc
import inspect
import math
import weakref
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fourfold import InvalidInput, Monitor, column_sets
from fourfold.producer import Producer, cut
from fourfold.rows import to_column_sets
from fourfold.v1 import metrics_pb2 as pb


def requests(table):
    producer = Producer("m")
    return [producer.request(piece.parts) for piece in cut(table, pb.Declaration())]


def batches(table):
    return [pb.IngestRequest.FromString(request).batch for request in requests(table)]


def predictions(classes=(), **columns):
    (batch,) = batches(column_sets.predictions(classes, **columns))
    return batch.predictions


def texts(column):
    indices = column.indices or column.byte_indices
    assert set(indices) == set(range(len(column.values))), "a value is unused"
    return [column.values[index] for index in indices]


TEXT_COLUMNS = [
    ([1.0, None, 0, math.nan, True, "é"], ["1", "", "0", "", "true", "é"]),
    ((np.int8(1), np.float32("nan"), np.True_, np.str_("a"), pd.NA), ["1", "", "true", "a", ""]),
    (range(2), ["0", "1"]),
    (np.array([True, False]), ["true", "false"]),
    (np.array([True, True]), ["true", "true"]),
    (np.array([-1, 1], np.int8), ["-1", "1"]),
    (np.array([1.0, 0.0], np.float32), ["1", "0"]),
    (np.array([1.0, np.nan, 2.5, 1e6]), ["1", "", "2.5", "1000000"]),
    (np.array(["b", "007"]), ["b", "007"]),
    (np.ma.array([1, 0], mask=[True, False]), ["", "0"]),
    (pd.Series([1, 0], index=[1, 0]), ["1", "0"]),
    (pd.Series([1, None]), ["1", ""]),
    (pd.Series([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1), ""]),
    (pd.Series([True, None], dtype="boolean"), ["true", ""]),
    (pd.Series(["a", None]), ["a", ""]),
    (pd.Series(["a", None, 1], dtype=object), ["a", "", "1"]),
    (pd.Series(pd.Categorical(["b", None], categories=["a", "b"])), ["b", ""]),
    (pd.Categorical([2.0, 1.0]), ["2", "1"]),
    (pd.Series([1, None], dtype="int64[pyarrow]"), ["1", ""]),
    (pa.array([1, 0]), ["1", "0"]),
    (pa.array([2**60 + 1, None]), [str(2**60 + 1), ""]),
    (pa.array([True, None]), ["true", ""]),
    (pa.array([1.0, math.nan, None]), ["1", "", ""]),
    (pa.array([None, None]), ["", ""]),
    (pa.array(["x", "a", None], pa.large_string()).slice(1), ["a", ""]),
    (pa.chunked_array([["a"], [], ["b", None, "a"]]), ["a", "b", "", "a"]),
    (
        pa.chunked_array([pa.array(v).dictionary_encode() for v in (["a"], ["b", None])]),
        [*"ab", ""],
    ),
]


@pytest.mark.parametrize(("column", "expected"), TEXT_COLUMNS)
def test_text(column, expected):
    rows = predictions(scores=[0.5] * len(expected), labels=column, ids=column)
    assert texts(rows.labels) == expected
    assert rows.ids == expected


@given(
    arrays.arrays(arrays.integer_dtypes() | arrays.unsigned_integer_dtypes(), st.integers(1, 40))
)
def test_integers_of_any_type(column):
    assert texts(predictions(predicted=column).predicted) == [str(n) for n in column.tolist()]


@pytest.mark.parametrize("distinct", [128, 129, 16_384, 16_385])
@pytest.mark.parametrize("form", [np.array, list])
def test_indices_of_every_width(distinct, form):
    groups = np.random.default_rng(0).permutation(distinct) * 3
    rows = predictions(scores=np.zeros(distinct), groups=form(groups))
    assert texts(rows.groups) == [str(group) for group in groups]


@pytest.mark.parametrize(
    "column",
    [
        [0.25, None],
        [Decimal("0.25"), pd.NA],
        (value for value in [0.25, math.nan]),
        np.array([0.25, np.nan], np.float32),
        np.array([0.25, 9, np.nan], ">f8")[::2],
        np.ma.array([0.25, 9], mask=[False, True]),
        pd.Series([0.25, None], dtype="Float64"),
        pd.Series([0.25, None], dtype="category"),
        pa.chunked_array([[0.25], [None]], pa.float32()),
    ],
)
def test_numbers(column):
    np.testing.assert_array_equal(list(predictions(scores=column).scores), [0.25, np.nan])


NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "column",
    [
        [NOON, None],
        [int(NOON.timestamp()), math.nan],
        ["2026-03-01 12:00", None],
        [np.datetime64("2026-03-01T12"), pd.NaT],
        np.array(["2026-03-01T12", "NaT"], "datetime64[ns]"),
        pd.Series([NOON.replace(tzinfo=None), None]),
        pd.Series([NOON, None]).dt.tz_convert("Asia/Tokyo"),
        pd.DatetimeIndex([NOON, None]),
        pa.array([NOON, None], pa.timestamp("ms", "Asia/Tokyo")),
    ],
)
def test_times(column):
    times = predictions(scores=[0, 1], times=column).times
    np.testing.assert_array_equal(list(times), [NOON.timestamp(), np.nan])


BY_CLASS = {"a": [0.1, 0.2, 0.3], "b": [0.9, 0.8, 0.7]}
MATRIX = pd.DataFrame(BY_CLASS).to_numpy()


@pytest.mark.parametrize(
    "scores", [BY_CLASS, pd.DataFrame(BY_CLASS), pa.table(BY_CLASS), MATRIX, MATRIX.tolist()]
)
def test_class_scores(scores):
    rows = predictions(["a", "b"], class_scores=scores)
    assert {column.name: column.scores for column in rows.class_scores} == BY_CLASS


def test_a_segment_is_a_column_or_one_value():
    rows = predictions(scores=[0, 1], segments={"country": ["DE", None], "v": 2, "app": "ios"})
    segments = {segment.name: texts(segment.column) for segment in rows.segments}
    assert segments == {"country": ["DE", ""], "v": ["2", "2"], "app": ["ios", "ios"]}


@pytest.mark.parametrize(
    "columns",
    [
        {"items": [[7, 8], [9, 7]], "relevance": [[1, 0], [0, 2]]},
        {"items": np.array([[7, 8], [9, 7]]), "relevance": np.asfortranarray([[1, 0], [0, 2]])},
        {"items": pa.array([[7, 8], [9, 7]]), "relevance": pd.Series([[1, 0], np.array([0, 2])])},
        {"items": np.array([7, 8, 9, 7]), "relevance": [1, 0, 0, 2], "lengths": np.array([2, 2])},
    ],
)
def test_lists(columns):
    (batch,) = batches(column_sets.lists(**columns))
    lists = batch.lists
    assert (lists.lengths, texts(lists.items), lists.relevance) == ([2, 2], [*"7897"], [1, 0, 0, 2])


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({"scores": [0.1, 0.2], "labels": [1]}, "labels has 1 entries, but scores has 2"),
        ({"scores": ["high"]}, "scores: 'high' is not a number"),
        ({"scores": 0.5}, "scores: expected a list"),
        ({"scores": np.zeros((3, 2))}, "scores: expected one dimension"),
        ({"scores": [1], "ids": ["\ud800"]}, "ids: .* surrogates"),
        ({"scores": [1], "labels": [object()]}, "labels: .* is not text"),
        ({"labels": [1]}, "needs a score"),
        ({"scores": [1], "wieghts": [2]}, "no column 'wieghts'"),
        ({"class_scores": np.zeros((3, 2))}, "classes="),
    ],
)
def test_bad_columns(columns, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        predictions(**columns)


@pytest.mark.parametrize(
    ("columns", "declared"),
    [
        ({"predicted": ["b", "a"], "labels": ["c", None]}, ["a", "b", "c"]),
        ({"predicted": np.array([-1, 0, 1])}, ["-1", "0", "1"]),
        ({"predicted": ["Yes", "no"], "labels": [1, 0]}, []),
        ({"scores": [0.1, 0.2], "labels": ["a", "b"]}, []),
    ],
)
def test_classes_are_declared_only_when_nothing_else_tells_them(columns, declared):
    assert batches(column_sets.predictions((), **columns))[0].declaration.classes == declared


def test_the_message_and_both_methods_have_exactly_the_declared_columns():
    declared = set(column_sets.PREDICTION_COLUMNS)
    of_labels = {"label_values", "label_counts", "label_classes"}  # Other forms of `labels`.
    assert set(pb.Predictions.DESCRIPTOR.fields_by_name) == {*declared, *of_labels, "replace"}
    assert set(inspect.signature(Monitor.send).parameters) == {"self", *declared, "replace"}

    _, *keywords, _ = inspect.signature(Monitor.log).parameters
    names = {keyword: keyword if keyword in declared else f"{keyword}s" for keyword in keywords}
    assert set(names.values()) == declared
    logged, sent = {}, {}
    for number, (keyword, name) in enumerate(names.items()):
        has_keys = name in ("class_scores", "segments")
        logged[keyword] = {"key": number} if has_keys else number
        sent[name] = {"key": [number]} if has_keys else [number]
    buffer = SimpleNamespace(connection=None, rows=[], room=1)
    Monitor("m", pb.Declaration(), buffer).log(**logged, replace=True)
    ((_, table),) = to_column_sets(buffer.rows, on_bad_row=None)
    assert batches(table)[0].predictions == predictions(**sent, replace=True)


def test_rows_that_grow_are_still_cut_to_fit():
    ids = [str(n) for n in range(1000)] + [f"{n:020000}" for n in range(500)]
    table = column_sets.predictions((), scores=range(1500), ids=ids)
    assert max(map(len, requests(table))) <= 4 << 20
    assert [id for batch in batches(table) for id in batch.predictions.ids] == ids


def test_class_scores_are_let_go_without_waiting_for_the_garbage_collector():
    matrix = np.full((3, 2), 0.5)
    held = weakref.ref(matrix)
    gc.disable()
    try:
        requests(column_sets.predictions(["a", "b"], class_scores=matrix))
        del matrix
        assert held() is None
    finally:
        gc.enable()
