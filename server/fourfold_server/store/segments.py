"""The combinations of segment values that a monitor has seen. A cell names one by its number."""

import json
from collections.abc import Mapping, Sequence
from threading import Lock
from types import MappingProxyType

from cachetools import LRUCache, cached

from fourfold_server.store.database import Transaction
from fourfold_server.store_format import FIRST_SEGMENT

Combination = tuple[tuple[str, str], ...]  # Keys and values, sorted by key.

OVERFLOW_VALUE = "(overflow)"  # What the overflow segment has for every key.

_CACHE_BYTES = 96 << 20


def load(transaction: Transaction, monitor: int) -> Mapping[Combination, int]:
    """Each combination's number, in the order of those numbers."""
    row = transaction.one("SELECT combinations FROM segments WHERE monitor = ?", monitor)
    return _parse(row[0] if row else "[]")[0]


# Bounded in bytes, because each new combination leaves an outdated text behind.
@cached(LRUCache(_CACHE_BYTES, lambda parsed: parsed[1]), lock=Lock())
def _parse(text: str) -> tuple[Mapping[Combination, int], int]:
    """The combinations, and roughly the memory that they and the text take."""
    combinations = (tuple(pairs.items()) for pairs in json.loads(text))
    numbers = {pairs: number for number, pairs in enumerate(combinations, FIRST_SEGMENT)}
    return MappingProxyType(numbers), 2 * len(text) + 200 * text.count(":")


def save(transaction: Transaction, monitor: int, combinations: Sequence[Combination]) -> None:
    transaction.run(
        """INSERT INTO segments VALUES (?, ?)
        ON CONFLICT (monitor) DO UPDATE SET combinations = excluded.combinations""",
        monitor,
        json.dumps([dict(pairs) for pairs in combinations], separators=(",", ":")),
    )
