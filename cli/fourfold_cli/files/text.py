"""Ids, class names and segment values, which stay text."""

import json
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from fourfold.values import to_name

# How R, pandas, spreadsheets and databases write a missing value.
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"}


BYTES = (pa.binary(), pa.large_binary(), pa.binary(16), pa.uuid())


def is_text(column: pa.Array) -> bool:
    return bool(column.type == pa.string())


def as_text(column: pa.Array) -> pa.Array:
    """Strings without outer spaces. A missing value is the empty string."""
    if pa.types.is_floating(column.type):
        column = _floats_as_text(column)
    elif column.type in BYTES:
        column = pa.array(list(map(to_name, column.to_pylist())), pa.string())
    elif pa.types.is_nested(column.type):
        cells = column.to_pylist()
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in cells]
        column = pa.array(texts, pa.string())
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return text.fill_null("") if text.null_count else text


def _floats_as_text(column: pa.Array) -> pa.Array:
    """pandas turns whole numbers into floats as soon as one of them is missing."""
    exact_below = 2.0**24 if column.type == pa.float32() else 2.0**53
    sizes = pc.abs(column.cast(pa.float64())).fill_null(0)
    is_large = pc.greater_equal(sizes, exact_below)
    is_whole = pc.and_not(pc.equal(pc.floor(sizes), sizes), is_large)
    text = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
    if text.null_count:
        text = pc.coalesce(text, pc.if_else(pc.is_nan(column), None, column).cast(pa.string()))
    # These may have been rounded. Written so, the server sees that an id has lost digits.
    large = [f"{number:.6E}" for number in column.filter(is_large).to_pylist()]
    return pc.replace_with_mask(text, is_large, pa.array(large, pa.string())) if large else text


def as_names(column: pa.Array, rename: Callable[[str], str] | None = None) -> pa.DictionaryArray:
    """As `as_text`, for a column with few distinct values: each is cleaned once."""
    if column.type != pa.string() and not pa.types.is_integer(column.type):
        column = as_text(column)
    coded = column.dictionary_encode(null_encoding="encode")
    names = as_text(coded.dictionary)
    if rename:
        names = pa.array([rename(name) for name in names.to_pylist()], pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, names, safe=False)
