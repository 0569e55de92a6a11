"""The combinations of segment values that a monitor has seen. A cell names one by its number."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from fourfold_server.store.database import Transaction

Combination = tuple[tuple[str, str], ...]  # Keys and values, sorted by key.

UNSEGMENTED, OVERFLOW = 0, 1
FIRST = 2  # The number of the first real combination.
OVERFLOW_VALUE = "(overflow)"  # What the overflow segment has for every key.


def load(transaction: Transaction, monitor: int) -> Mapping[Combination, int]:
    """Each combination's number, in the order of those numbers."""
    row = transaction.one("SELECT combinations FROM segments WHERE monitor = ?", monitor)
    return _parse(row[0] if row else "[]")


@lru_cache(maxsize=256)
def _parse(text: str) -> Mapping[Combination, int]:
    combinations = (tuple(pairs.items()) for pairs in json.loads(text))
    return MappingProxyType({pairs: number for number, pairs in enumerate(combinations, FIRST)})


def save(transaction: Transaction, monitor: int, combinations: Sequence[Combination]) -> None:
    transaction.run(
        """INSERT INTO segments VALUES (?, ?)
        ON CONFLICT (monitor) DO UPDATE SET combinations = excluded.combinations""",
        monitor,
        json.dumps([dict(pairs) for pairs in combinations], separators=(",", ":")),
    )
