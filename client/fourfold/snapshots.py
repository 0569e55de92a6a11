"""Copies of a caller's values, which stay as they are when the caller reuses its own."""

import reprlib
import sys
from collections.abc import Mapping, Set
from datetime import date
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

from fourfold.columns import to_list
from fourfold.errors import InvalidInput
from fourfold.label_sets import is_set
from fourfold.values import is_missing

IMMUTABLE: set[type] = {NoneType, bool, int, float, str}
"""Types whose values need no copy. `snapshot` adds the others that it meets."""


def snapshot(value: Any) -> Any:
    """One value as it is now. An array or tensor of one element gives that element."""
    if type(value) in IMMUTABLE:
        return value
    numpy = sys.modules.get("numpy")
    if isinstance(value, str | bytes | int | float | Decimal | date | UUID | Enum) or (
        numpy and isinstance(value, numpy.number | numpy.bool_ | numpy.datetime64)
    ):
        IMMUTABLE.add(type(value))
        return value
    if is_missing(value):
        return value
    if numpy and isinstance(value, numpy.ndarray) and value.size == 1:
        # Not `item()`, which ignores a mask and turns a time in nanoseconds into an integer.
        element = value.reshape(())[()]
        return None if element is numpy.ma.masked else snapshot(element)
    if hasattr(value, "item"):
        return snapshot(value.item())
    if hasattr(value, "__float__"):
        return float(value)
    raise InvalidInput(f"{reprlib.repr(value)} is not text, a number or a boolean")


def snapshot_label(label: Any) -> Any:
    """One label as it is now. A set of classes becomes a list of them, or stays a mapping."""
    if type(label) in IMMUTABLE:
        return label
    if not is_set(label):
        return snapshot(label)
    return snapshot_all(list(label) if isinstance(label, Set) else label)


def snapshot_mapping(mapping: Any) -> dict[Any, Any] | None:
    """Copies a mapping, with its keys and values as they are now. None stays None."""
    if mapping is None:
        return None
    copy = {**mapping}
    for key in copy:
        if type(key) not in IMMUTABLE or type(copy[key]) not in IMMUTABLE:
            return {snapshot(key): snapshot(value) for key, value in copy.items()}
    return copy


def snapshot_all(values: Any) -> Any:
    """Copies a mapping or a column, with each value as it is now. None stays None.

    >>> scores = [0.2, 0.8]
    >>> copy, scores[0] = snapshot_all(scores), 1.0
    >>> copy
    [0.2, 0.8]
    """
    if values is None:
        return None
    if isinstance(values, Mapping):
        return snapshot_mapping(values)
    copy = list(to_list(values))
    return copy if IMMUTABLE.issuperset(map(type, copy)) else list(map(snapshot, copy))
