"""Tallies never change, so what was worked out from one can be kept for as long as it lives."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

_kept = WeakKeyDictionary[object, dict[Hashable, tuple[object, Any]]]()


def remembered[T](source: object, purpose: Hashable, inputs: object, compute: Callable[[], T]) -> T:
    """The result of `compute`, cached for as long as `source` lives.

    One result is kept for each purpose, and reused while `inputs` are equal. Neither the result nor
    the inputs may refer to the source, or it would never be freed.
    """
    results = _kept.setdefault(source, {})
    last = results.get(purpose)
    if last is None or last[0] != inputs:
        last = results[purpose] = inputs, compute()
    return last[1]
