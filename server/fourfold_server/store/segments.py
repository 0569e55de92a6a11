"""The combinations of segment values that a monitor has seen. A cell names one by its number.

They are stored as a log that commits only append to, and each process keeps what it has read of it.
So adding a combination costs the same however many there are.
"""

import json
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from fourfold.classes import plain
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import FIRST_SEGMENT, OVERFLOW
from fourfold_server.tally.arrays import Array
from fourfold_server.tasks.settings import version_key

type Combination = tuple[tuple[str, str], ...]  # Keys and values, sorted by key.

OVERFLOW_VALUE = "(overflow)"  # What the overflow segment has for every key.

# Past the cap, each version has its own overflow segment: its value and this, which no key is.
OVERFLOW_MARK = ("", OVERFLOW_VALUE)

_CACHE_BYTES = 96 << 20
_OBJECT_BYTES = 200  # Roughly what Python takes for a key with its value, or a row of the log.


class Versions(NamedTuple):
    """What a monitor's segments say of its versions."""

    names: tuple[str, ...]  # In the order first seen, after "" for the rows that have none.
    rank: Array  # For each segment's number, its version's place in `names`.
    overflowed: Array  # For each segment's number, whether it is an overflow segment.


class _Log:
    """One monitor's log, as far as this process has read it. Its lists are by segment number."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.position = self.size = 0
        self.combinations: list[Combination] = [(), (OVERFLOW_MARK,)]
        self.numbers: dict[Combination, int] = {}
        self.values: set[tuple[str, str]] = set()  # Each with its key.
        self.first_with: dict[str, int] = {}  # By key, the first number that has it.
        self.spellings: dict[tuple[str, str], str] = {}  # The first, by key and `plain` value.
        self.length_at = {0: FIRST_SEGMENT}  # Of `combinations`, at each position.
        self.last_used: dict[int, int] = {}  # The period of each number's latest row.
        self.last_used_in = Counter[int]()  # How many numbers have each period there.
        self._key: str | None = None
        self._ranks: dict[str, int] = {}
        self._rank: Array = np.zeros(0, np.int64)
        self._overflowed: Array = np.zeros(0, bool)

    def extend(self, position: int, added: str, used: str) -> None:
        for pairs in json.loads(added):
            self.numbers[combination := tuple(pairs.items())] = len(self.combinations)
            self.combinations.append(combination)
            for key, value in set(combination) - self.values:
                self.values.add((key, value))
                self.first_with.setdefault(key, self.numbers[combination])
                self.spellings.setdefault((key, plain(value)), value)
        for number, period in json.loads(used):
            if number in self.last_used:
                self.last_used_in[self.last_used[number]] -= 1
            self.last_used[number] = period
            self.last_used_in[period] += 1
        self.position, self.length_at[position] = position, len(self.combinations)
        self.size += len(added) + _OBJECT_BYTES * (1 + added.count(":"))

    def versions(self, key: str, length: int) -> Versions:
        """Those of the first so many segments."""
        with self.lock:
            if key != self._key:
                self._key, self._ranks = key, {"": 0}
                self._rank, self._overflowed = np.zeros(0, np.int64), np.zeros(0, bool)
            if new := self.combinations[len(self._rank) : length]:
                names = [dict(pairs).get(key, "") if key else "" for pairs in new]
                rank = [self._ranks.setdefault(name, len(self._ranks)) for name in names]
                self._rank = np.append(self._rank, rank)
                self._overflowed = np.append(self._overflowed, [OVERFLOW_MARK in p for p in new])
            seen = tuple(self._ranks)[: self._rank[:length].max() + 1]
            return Versions(seen, self._rank[:length], self._overflowed[:length])


_NO_VERSIONS = _Log().versions("", FIRST_SEGMENT)
_LOGS = LRUCache[int, _Log](_CACHE_BYTES, lambda log: min(log.size + 1, _CACHE_BYTES))
_LOGS_LOCK = Lock()


def _last_position(transaction: Transaction, monitor: int) -> int:
    sql = "SELECT position FROM segment_log WHERE monitor = ? ORDER BY position DESC LIMIT 1"
    return int((transaction.one(sql, monitor) or [0])[0])


def _read(transaction: Transaction, monitor: int, exactly: bool = False) -> tuple[_Log, int]:
    """The log, and how many segments this transaction sees. Unless `exactly`, it may go further."""
    last = _last_position(transaction, monitor)
    with _LOGS_LOCK:
        log = _LOGS.get(monitor) or _Log()
    with log.lock:
        if last == log.position or (last in log.length_at and not exactly):
            return log, log.length_at[last]
        sql = """SELECT position, added, used FROM segment_log
            WHERE monitor = ? AND position >= ? ORDER BY position"""
        rows = transaction.all(sql, monitor, log.position)
        if log.position and not (rows and rows.pop(0)[0] == log.position):
            # What was read has been undone, by a commit that failed or a store that was put back.
            log, rows = _Log(), transaction.all(sql, monitor, 0)
        for row in rows:
            log.extend(*row)
    with _LOGS_LOCK:
        _LOGS[monitor] = log
    return log, log.length_at[last]


def load(transaction: Transaction, monitor: int) -> Sequence[Combination]:
    """The combinations in the order of their numbers, which begin at `FIRST_SEGMENT`."""
    log, length = _read(transaction, monitor)
    return log.combinations[FIRST_SEGMENT:length]


def combination(transaction: Transaction, monitor: int, number: int) -> Combination:
    return _read(transaction, monitor)[0].combinations[number]


def speller(transaction: Transaction, monitor: StoredMonitor) -> Callable[[str, str], str]:
    """Gives a key's value as the monitor spells it: `GERMANY` is `Germany`, if that came first.

    The caller's earlier values count as well. Versions are told apart exactly.
    """
    log, exact = _read(transaction, monitor.id)[0], version_key(monitor.settings)
    new: dict[tuple[str, str], str] = {}

    def spell(key: str, value: str) -> str:
        if key == exact or value in ("", OVERFLOW_VALUE) or (key, value) in log.values:
            return value
        loose = key, plain(value)
        return log.spellings.get(loose) or new.setdefault(loose, value.strip())

    return spell


def versions(transaction: Transaction, monitor: StoredMonitor) -> Versions:
    if not monitor.state.segment_combinations:
        return _NO_VERSIONS
    log, length = _read(transaction, monitor.id)
    return log.versions(version_key(monitor.settings), length)


def keys(transaction: Transaction, monitor: StoredMonitor) -> tuple[str, ...]:
    """The keys of the monitor's segments, sorted."""
    if not monitor.state.segment_combinations:
        return ()
    log, length = _read(transaction, monitor.id)
    with log.lock:
        return tuple(sorted(key for key, first in log.first_with.items() if key and first < length))


def matching(
    transaction: Transaction,
    monitor: int,
    numbers: Array,
    where: Collection[Sequence[str]],
    where_not: Collection[Sequence[str]],
) -> Array:
    """Which of these segments have every key and value of `where`, and none of `where_not`."""
    if not (where or where_not):
        return np.ones(np.shape(numbers), bool)
    known = _read(transaction, monitor)[0].combinations

    def matches(pairs: Combination) -> bool:
        values, missing = dict(pairs), OVERFLOW_VALUE if OVERFLOW_MARK in pairs else ""
        return all(values.get(key, missing) == value for key, value in where) and not any(
            values.get(key, missing) == value for key, value in where_not
        )

    chosen = np.bincount(np.ravel(numbers)) > 0
    for number in np.flatnonzero(chosen).tolist():
        chosen[number] = matches(known[number])
    return np.asarray(chosen[numbers])


def overflow_of(transaction: Transaction, monitor: StoredMonitor, numbers: Array) -> Array:
    """Where a row of each of these segments would be, had its combination found no slot."""
    log, key = _read(transaction, monitor.id)[0], version_key(monitor.settings)
    found = np.arange(numbers.max(initial=0) + 1)
    for number in np.unique(numbers).tolist():
        pairs = log.combinations[number]
        version = tuple(pair for pair in pairs if pair[0] == key)
        if version != pairs and OVERFLOW_MARK not in pairs:
            found[number] = log.numbers.get((OVERFLOW_MARK, *version), OVERFLOW)
    return np.asarray(found[numbers])


def append(
    transaction: Transaction, monitor: int, added: Sequence[Combination], used: Mapping[int, int]
) -> None:
    # By a random step, so that a position that is undone is never taken for a later one.
    position = _last_position(transaction, monitor) + 1 + secrets.randbits(32)
    lists = [dict(pairs) for pairs in added], list(used.items())
    texts = (json.dumps(each, separators=(",", ":")) for each in lists)
    transaction.run("INSERT INTO segment_log VALUES (?, ?, ?, ?)", monitor, position, *texts)


class Slots:
    """A monitor's combinations while a commit adds to them. The caller holds the monitor's lock."""

    def __init__(self, transaction: Transaction, monitor: int) -> None:
        self._transaction, self._monitor = transaction, monitor
        self._log, self._length = _read(transaction, monitor, exactly=True)
        self._added: dict[Combination, int] = {}
        self._used: dict[int, int] = {}
        self._last_used_in = self._log.last_used_in.copy()

    def __len__(self) -> int:
        return self._length - FIRST_SEGMENT + len(self._added)

    def __contains__(self, pairs: Combination) -> bool:
        return pairs in self._log.numbers or pairs in self._added

    def used_since(self, period: int) -> int:
        """How many combinations have had a row in this period or a later one."""
        return sum(count for last, count in self._last_used_in.items() if last >= period)

    def use(self, pairs: Combination, period: int) -> int:
        """Note that a combination has a row in this period, and return its number."""
        if (number := self._log.numbers.get(pairs)) is None:
            number = self._added.setdefault(pairs, self._length + len(self._added))
        last = self._used.get(number, self._log.last_used.get(number))
        if last is None or last < period:
            self._used[number] = period
            self._last_used_in[period] += 1
            if last is not None:
                self._last_used_in[last] -= 1
        return number

    def save(self) -> None:
        if self._used:
            append(self._transaction, self._monitor, list(self._added), self._used)
