"""The combinations of segment values that a monitor has seen. A cell names one by its number."""

import json
from collections.abc import Mapping, Sequence
from threading import Lock
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import FIRST_SEGMENT
from fourfold_server.tally.table import Array
from fourfold_server.tasks.settings import version_key

Combination = tuple[tuple[str, str], ...]  # Keys and values, sorted by key.

OVERFLOW_VALUE = "(overflow)"  # What the overflow segment has for every key.

# Past the cap, each version has its own overflow segment: its value and this, which no key is.
OVERFLOW_MARK = ("", OVERFLOW_VALUE)

_CACHE_BYTES = 96 << 20


def load(transaction: Transaction, monitor: int) -> Mapping[Combination, int]:
    """Each combination's number, in the order of those numbers."""
    return _parse(_text(transaction, monitor))[0]


class Versions(NamedTuple):
    """What a monitor's segments say of its versions."""

    names: tuple[str, ...]  # In the order first seen, after "" for the rows that have none.
    rank: Array  # For each segment's number, its version's place in `names`.
    overflowed: Array  # For each segment's number, whether it is an overflow segment.


def versions(transaction: Transaction, monitor: StoredMonitor) -> Versions:
    text = _text(transaction, monitor.id) if monitor.state.segment_combinations else "[]"
    return _versions(text, version_key(monitor.settings))[0]


def _text(transaction: Transaction, monitor: int) -> str:
    row = transaction.one("SELECT combinations FROM segments WHERE monitor = ?", monitor)
    return row[0] if row else "[]"


@cached(LRUCache(_CACHE_BYTES // 8, lambda parsed: parsed[1]), lock=Lock())
def _versions(text: str, key: str) -> tuple[Versions, int]:
    combinations, ranks = [(), (OVERFLOW_MARK,), *_parse(text)[0]], {"": 0}
    rank = [ranks.setdefault(dict(c).get(key, "") if key else "", len(ranks)) for c in combinations]
    overflowed = np.array([OVERFLOW_MARK in pairs for pairs in combinations])
    return Versions(tuple(ranks), np.array(rank), overflowed), 2 * len(text) + 200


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
