"""Ids, class names and segment values, which stay text."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

# How R, pandas, spreadsheets and databases write a missing value.
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"}


def is_text(column: pa.Array) -> bool:
    return bool(column.type == pa.string())


def as_text(column: pa.Array) -> pa.Array:
    """Strings without outer spaces. A missing value is the empty string."""
    if pa.types.is_floating(column.type):
        # pandas turns whole numbers into floats as soon as one of them is missing.
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    elif column.type == pa.uuid():
        column = pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return text.fill_null("") if text.null_count else text


def as_names(column: pa.Array, rename: Callable[[str], str] | None = None) -> pa.DictionaryArray:
    """As `as_text`, for a column with few distinct values: each is cleaned once."""
    if column.type != pa.string() and not pa.types.is_integer(column.type):
        column = as_text(column)
    coded = column.dictionary_encode(null_encoding="encode")
    names = as_text(coded.dictionary)
    if rename:
        names = pa.array([rename(name) for name in names.to_pylist()], pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, names, safe=False)
