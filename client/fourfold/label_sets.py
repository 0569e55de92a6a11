"""Reads labels that are sets of classes: as each row's names, or as a 0/1 column for each class."""

import itertools
import reprlib
from array import array
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from fourfold import columns
from fourfold.classes import plain
from fourfold.errors import InvalidInput
from fourfold.values import is_missing, to_name

NO_LABEL = -1  # As a row's count of classes.

type Encodable = tuple[memoryview, columns.Texts | columns.CodedTexts]
"""How many classes each of some rows has, and all those classes end to end."""


def is_set(label: Any) -> bool:
    """Whether one row's label is a set. An array of one number is that number."""
    if isinstance(label, list | tuple | Set | Mapping):
        return True
    if getattr(label, "ndim", 0) != 1:
        return False
    return len(label) != 1 or getattr(label.dtype, "kind", "") in ("O", "U")


def has_sets(labels: Any) -> bool:
    """Whether a column of labels has a set in some row."""
    if hasattr(getattr(labels, "type", None), "value_field"):  # Arrow's lists.
        return True
    dtype = getattr(labels, "dtype", None)
    may_have = isinstance(labels, list | tuple) or str(dtype).startswith(
        ("object", "list<", "large_list<")
    )
    if not may_have or getattr(labels, "ndim", 1) != 1:
        return False
    rows = columns.to_list(labels)
    kinds = {kind for kind in set(map(type, rows)) if hasattr(kind, "__len__")} - {str, bytes}
    return bool(kinds) and any(map(is_set, rows))


def is_frame(labels: Any) -> bool:
    """Whether the labels are columns under the names of classes."""
    return isinstance(labels, Mapping) or hasattr(labels, "columns")


def by_class(labels: Any, classes: Sequence[str]) -> Any:
    """Names the columns of labels that are a matrix, and leaves any others as they are."""
    if getattr(labels, "ndim", None) != 2 or is_frame(labels) or labels.shape[1] == 1:
        return labels
    if labels.shape[1] != len(classes):
        raise InvalidInput(
            f"labels: a matrix with {labels.shape[1]} columns needs as many classes;"
            " name them, in column order, in class_scores or in client.monitor(name, classes=[...])"
        )
    return dict(zip(classes, labels.T, strict=True))


def require_columns(given: Sequence[str], classes: Iterable[str]) -> None:
    """Raises if a table of labels lacks one of the classes, which would be 0 in all its rows."""
    present = set(map(plain, given))
    if missing := [name for name in classes if plain(name) not in present]:
        raise InvalidInput(
            f"labels: there is no column for {reprlib.repr(missing)[1:-1]}; a label is a row's"
            " whole set, so give a column for every class, with zeros where it does not apply"
        )


def marks(values: Any) -> Any:
    """One class's column as an array of 1, 0, or `NO_LABEL` where it is missing."""
    if getattr(getattr(values, "dtype", None), "char", "") == "?" and not hasattr(values, "filled"):
        import numpy as np

        return np.asarray(values).view(np.int8)
    if not columns.library(values):
        return array("b", map(_mark, values))
    import numpy as np

    numbers = np.asarray(columns.doubles(values))
    found = (numbers == 1).view(np.int8) - np.isnan(numbers).view(np.int8)
    if np.count_nonzero(numbers) != np.count_nonzero(found):
        _mark(numbers[(numbers != 0) & (found == 0)][0].item())  # Raises.
    return found


def _mark(value: Any) -> int:
    if is_missing(value):
        return NO_LABEL
    if value not in (0, 1):
        raise InvalidInput(f"expected 0 or 1, not {reprlib.repr(value)}")
    return int(value)


class Indicators:
    """Sets as the `marks` of each class. A row that lacks a mark has no label."""

    def __init__(self, by_name: Mapping[str, Any]) -> None:
        if not by_name:
            raise InvalidInput("expected a column for each class")
        self._names, self._columns = list(by_name), list(by_name.values())

    def __len__(self) -> int:
        return len(self._columns[0])

    def between(self, start: int, stop: int) -> Encodable:
        pieces = [column[start:stop] for column in self._columns]
        if all(isinstance(piece, array) for piece in pieces):
            rows = [dict(zip(self._names, row, strict=True)) for row in zip(*pieces, strict=True)]
            return Named([None if NO_LABEL in r.values() else r for r in rows]).between(
                0, len(rows)
            )
        import numpy as np

        matrix = np.array(pieces)
        labelled = matrix.min(axis=0) != NO_LABEL
        matrix = (matrix == 1) & labelled
        counts = matrix.sum(axis=0, dtype=np.int32) - ~labelled
        classes = np.flatnonzero(matrix.T) % len(pieces)
        return counts.data, columns.CodedTexts(classes, self._names.__getitem__)


class Named:
    """Sets as each row's names, or its mapping of names to 0 or 1. One name is a set of one."""

    def __init__(self, labels: Any) -> None:
        rows = [row if type(row) is list else _names(row) for row in columns.to_list(labels)]
        self._counts = array("i", [NO_LABEL if row is None else len(row) for row in rows])
        self._starts = [0, *itertools.accumulate(max(count, 0) for count in self._counts)]
        self._names = columns.names(list(itertools.chain.from_iterable(filter(None, rows))))

    def __len__(self) -> int:
        return len(self._counts)

    def between(self, start: int, stop: int) -> Encodable:
        names = self._names[self._starts[start] : self._starts[stop]]
        return memoryview(self._counts)[start:stop], columns.Texts(names)


def _names(label: Any) -> list[Any] | None:
    if isinstance(label, Mapping):
        found = [_mark(value) for value in label.values()]
        return None if NO_LABEL in found else list(itertools.compress(label, found))
    if isinstance(label, Set):
        return sorted(map(to_name, label))  # A batch that is sent again must be the same.
    if columns.is_column(label):
        return columns.to_list(label)
    return [name] if (name := to_name(label)) else None
