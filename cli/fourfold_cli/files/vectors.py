"""Cells that hold several numbers: lists, and Spark's dense and sparse vectors."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.records import decode

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK_SPARSE = re.compile(r"\((\d+), ?(\[.*\]), ?(\[.*\])\)")


def split_index(name: str) -> tuple[str, int | None]:
    """A column's name, and the element of its cells that is meant.

    >>> split_index("probability[1]"), split_index("score")
    (('probability', 1), ('score', None))
    """
    match = re.fullmatch(r"(.+)\[(\d{1,9})\]", name)
    return (match[1], int(match[2])) if match else (name, None)


def element(column: pa.Array, index: int, size: int | None = None) -> NDArray[np.float64]:
    """One number of each cell, or NaN. With `size`, only cells of that many numbers have one.

    >>> element(pa.array(["[0.2, 0.8]", "(2,[0],[1.0])", "[0.5]"]), 1).tolist()
    [0.8, 0.0, nan]
    """
    is_spark = pa.types.is_struct(column.type) and column.type.names == _SPARK_FIELDS
    if is_spark and pc.struct_field(column, "size").null_count == len(column):
        column = pc.struct_field(column, "values")
    if not (pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type)):
        return np.array([_element(cell, index, size) for cell in column.to_pylist()], float)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    has, numbers = (lengths == size if size else lengths > index), np.full(len(column), np.nan)
    numbers[has] = pc.list_element(column.filter(has), index).to_numpy(False)
    return numbers


def holds_pairs(column: pa.Array) -> bool:
    """Whether any of the first cells has two numbers."""
    return not np.isnan(element(column[:100], 1, size=2)).all()


def _element(cell: Any, index: int, size: int | None) -> float:
    if isinstance(cell, str):
        sparse = _SPARK_SPARSE.fullmatch(cell.strip())
        parts = sparse and [0, *map(decode, sparse.groups())]
        cell = dict(zip(_SPARK_FIELDS, parts, strict=True)) if parts else decode(cell)
    try:
        if isinstance(cell, dict) and cell.get("size") is not None:
            length = int(cell["size"])
            value = dict(zip(map(int, cell["indices"]), cell["values"], strict=True)).get(index, 0)
        else:
            values = cell["values"] if isinstance(cell, dict) else cell
            length, value = len(values) * isinstance(values, list), values[index]
        return float(value) if index < length and size in (None, length) else np.nan
    except LookupError, TypeError, ValueError:
        return np.nan
