"""Reads lists, NumPy arrays, pandas columns and Arrow arrays as numbers or as text.

Those libraries are imported only once a caller has handed over one of their objects.
"""

import functools
import itertools
import math
import numbers
import reprlib
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from types import NoneType
from typing import Any

from fourfold import wire
from fourfold.errors import InvalidInput
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import is_missing, to_name, to_unix_seconds

_MOST_CLASSES = 2_000  # Of a monitor.
_HEAD_ROWS = 4_096  # So many nearly always hold every value of a column that has few.


def is_column(values: Any) -> bool:
    is_one_value = isinstance(values, str | bytes) or getattr(values, "ndim", None) == 0
    return isinstance(values, Iterable) and not is_one_value


def flat(values: Any) -> Any:
    """The one column of an array, tensor or DataFrame that is shaped (n, 1). Others stay."""
    if getattr(values, "ndim", None) != 2 or values.shape[1] != 1:
        return values
    return values.iloc[:, 0] if hasattr(values, "iloc") else values[:, 0]


def library(values: Any) -> str:
    """The library to read a column with: "pandas", "pyarrow", "numpy", or "" for plain Python."""
    if not is_column(values) or isinstance(values, Mapping | Set):
        raise InvalidInput(f"expected a list or an array, not {reprlib.repr(values)}")
    if not hasattr(values, "__array__"):
        return ""
    if (dimensions := getattr(values, "ndim", 1)) != 1:
        raise InvalidInput(f"expected one dimension, not {dimensions}")
    name = type(values).__module__.partition(".")[0]
    return name if name in ("pandas", "pyarrow") else "numpy"


def to_list(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    if library(values := flat(values)) == "pyarrow":
        return list(values.to_pylist())
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _to_numpy(values: Any) -> Any:
    import numpy as np

    if hasattr(values, "filled"):  # A masked array; its list has None where it is masked.
        return np.array(values.tolist(), object)
    return np.asarray(values)


def doubles(values: Any) -> memoryview:
    """Reads numbers as float64s, with no copy where they already are. Missing values are NaN.

    >>> doubles([1, None]).tolist()
    [1.0, nan]
    """
    if library(values := flat(values)):
        import numpy as np

        values = _to_numpy(values)
        if values.dtype.kind in "fiub":
            return np.asarray(values, np.float64).data
        if values.dtype.kind in "mM":
            raise InvalidInput(f"expected numbers, not {values.dtype}")
    values = to_list(values)
    try:
        return memoryview(array("d", values))
    except TypeError:
        return memoryview(array("d", map(_to_double, values)))


def are_amounts(values: Any) -> bool:
    """Whether a column has only numbers, and more different ones than there can be classes."""
    if not is_column(values) or len(values) <= _MOST_CLASSES:
        return False
    if library(values):
        values = _to_numpy(values)
        is_numeric = values.dtype.kind in "fiu"
    else:
        is_numeric = set(map(type, values := to_list(values))) <= {float, int, NoneType}
    sample = to_list(values[:: len(values) // (4 * _MOST_CLASSES) + 1]) if is_numeric else ()
    return len({value for value in sample if value == value}) > _MOST_CLASSES


def _to_double(value: Any) -> float:
    if is_missing(value):
        return math.nan
    if is_column(value) and not isinstance(value, Mapping | Set) and len(value) == 1:
        return _to_double(*value)  # A row of scores that were shaped (n, 1).
    if not hasattr(value, "__float__") or isinstance(value, str):
        raise InvalidInput(f"{reprlib.repr(value)} is not a number")
    return float(value)


def unix_seconds(values: Any) -> memoryview:
    """Reads a column of times as Unix seconds. Missing times are NaN."""
    if library(values := flat(values)):
        import numpy as np

        if getattr(getattr(values, "dtype", None), "tz", None):
            values = values.to_numpy("datetime64[us]")  # In UTC.
        values = _to_numpy(values)
        if values.dtype.kind == "M":
            return doubles((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if values.dtype.kind in "fiu":
            return doubles(values)
    values = to_list(values)
    return doubles(values if set(map(type, values)) == {float} else map(to_unix_seconds, values))


def names(values: Any) -> list[str]:
    """Each value's text, certain to be encodable."""
    texts = to_list(values)
    kinds = set(map(type, texts))
    if kinds == {int}:
        return list(map(str, texts))
    if kinds != {str}:
        texts = list(map(to_name, texts))
    if not all(map(str.isascii, texts)):
        "".join(texts).encode()
    return texts


def _repeating_names(values: Any) -> list[str]:
    """As `names`, but quicker where there are few distinct values."""
    texts = to_list(values)
    kinds = set(map(type, texts))
    if kinds == {str}:
        names(list(set(texts)))  # Raises for text that cannot be encoded.
        return texts
    # Only where equal values of a type have one name: a tensor is hashed by its identity.
    if all(issubclass(kind, numbers.Real | NoneType) for kind in kinds):
        return list(map(functools.lru_cache(maxsize=None, typed=True)(to_name), texts))
    return names(texts)


class Texts:
    """A text column held as Python strings."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def distinct(self) -> set[str]:
        return set(self._texts)

    def encode(self, start: int, stop: int) -> wire.Parts:
        position: dict[str, int] = defaultdict(itertools.count().__next__)
        indices = list(map(position.__getitem__, self._texts[start:stop]))
        if len(position) <= 256:
            return wire.text_column(position, bytes(indices))
        return [pb.TextColumn(values=position, indices=indices).SerializeToString()]


class CodedTexts:
    """A text column held as a NumPy array of integers, and a way to name each."""

    def __init__(self, codes: Any, name: Callable[[int], str]) -> None:
        self._codes = codes
        self._name = name

    def __len__(self) -> int:
        return len(self._codes)

    def distinct(self) -> set[str]:
        return set(map(self._name, _factorize(self._codes)[0])) if len(self) else set()

    def encode(self, start: int, stop: int) -> wire.Parts:
        if start == stop:
            return []
        used, indices = _factorize(self._codes[start:stop])
        return wire.text_column(list(map(self._name, used)), indices)


def _factorize(codes: Any) -> tuple[list[int], Any]:
    """The integers that occur, and each row's position among them. Sorts only sparse ones."""
    import numpy as np

    codes = codes.view(np.uint8) if codes.dtype.kind == "b" else codes
    low, high = int(codes.min()), int(codes.max())
    if high - low <= 1:
        return list(range(low, high + 1)), (codes != low).view(np.uint8)
    if high - low < 256:
        offsets = codes.astype(np.uint8) - np.uint8(low % 256)
        if np.bincount(offsets[:_HEAD_ROWS], minlength=high - low + 1).all():
            return list(range(low, high + 1)), offsets
    # A lookup over the whole range is quicker than sorting, until it is many times the rows.
    if high - low > 16 * len(codes) or high >= 1 << 63:
        used, indices = np.unique(codes, return_inverse=True)
        return used.tolist(), indices
    offsets = codes.astype(np.intp, copy=False) - low
    occurs = np.zeros(high - low + 1, bool)
    occurs[offsets] = True
    used = np.flatnonzero(occurs)
    if len(used) < len(occurs):
        position = np.empty(len(occurs), np.uint32)
        position[used] = np.arange(len(used))
        offsets = position.take(offsets)
    return (used + low).tolist(), offsets


def texts(values: Any) -> Texts | CodedTexts:
    """Reads a column of classes or segment values, as codes wherever its library has them.

    >>> sorted(texts([1, 1.0, "a"]).distinct())
    ['1', 'a']
    """
    source = library(values := flat(values))
    if source == "pyarrow":
        return _arrow_texts(values)
    if source == "pandas" and not hasattr(values.dtype, "char"):  # Not one of NumPy's dtypes.
        codes, dictionary = sys.modules["pandas"].factorize(values)
        return _dictionary_texts(codes, dictionary)
    return _numpy_texts(_to_numpy(values)) if source else Texts(_repeating_names(values))


def _dictionary_texts(codes: Any, dictionary: Any) -> CodedTexts:
    """The code -1 means missing."""
    return CodedTexts(codes, [*names(dictionary), ""].__getitem__)


def _numpy_texts(values: Any) -> Texts | CodedTexts:
    import numpy as np

    if values.dtype.kind == "b":
        return CodedTexts(values, lambda code: to_name(bool(code)))
    if values.dtype.kind in "iu":
        return CodedTexts(values, str)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            small = values.astype(np.int16)
        if (small == values).all():
            return CodedTexts(small, str)
        dictionary, codes = np.unique(values, return_inverse=True)
        return _dictionary_texts(codes, dictionary)
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")  # Finer units would list as integers.
    return Texts(_repeating_names(values))


def _arrow_texts(values: Any) -> Texts | CodedTexts:
    import numpy as np

    arrow = sys.modules["pyarrow"]
    is_number = arrow.types.is_integer(values.type) or arrow.types.is_boolean(values.type)
    if is_number and not values.null_count:
        return _numpy_texts(np.asarray(values))
    if not len(values) or arrow.types.is_null(values.type):
        return Texts([""] * len(values))
    coded = values.dictionary_encode()
    if isinstance(coded, arrow.ChunkedArray):
        coded = coded.combine_chunks()
    codes = coded.indices.cast("int32").fill_null(-1) if coded.null_count else coded.indices
    return _dictionary_texts(np.asarray(codes), coded.dictionary)
