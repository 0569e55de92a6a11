"""Runs' filters in memory, under one budget for the process.

A run never changes, so any replica may keep its filter. For a run that is not kept, a look-up reads
one small page of the filter instead. Small runs are kept first: each saves as much for less room.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fourfold_server.errors import DamagedData
from fourfold_server.id_state import Run
from fourfold_server.rows.records import WORD, Keys
from fourfold_server.store.ids.pages import Pages
from fourfold_server.store.ids.runs import FILTER_PAGE, FILTER_WORDS, places
from fourfold_server.tally.arrays import Array, starts_of_runs

_IDLE_SECONDS = 600  # After which a monitor's filters give way to any other's.
_MUCH_LARGER = 4  # A filter gives way only to one so much smaller, so that two do not take turns.
_PAGE_WORDS = FILTER_PAGE * FILTER_WORDS
_PAGES_AT_A_TIME = 8_192  # 4 MiB.


@dataclass
class _Filter:
    monitor: int
    words: Array
    loaded: int  # In pages of the filter. A run that a merge is still writing goes on growing.
    used: float = 0.0
    first: int = 0  # A merge had taken the pages before this one when loading began.


class FilterCache:
    def __init__(self) -> None:
        self.budget = self._size = 0  # In bytes. The server sets the budget as it starts.
        self._filters: dict[int, _Filter] = {}  # By the run's token.
        self._tokens: dict[int, set[int]] = defaultdict(set)  # By monitor.
        self._lock = threading.Lock()

    def keep_only(self, monitor: int, runs: Sequence[Run]) -> None:
        with self._lock:
            for token in self._tokens[monitor] - {run.token for run in runs}:
                self._drop(token)

    def offer(self, monitor: int, run: Run, words: Array) -> None:
        """The filter of a run that has just been written."""
        with self._lock:
            if self._make_room(words.nbytes):
                self._add(run.token, _Filter(monitor, words, run.pages, time.monotonic()))

    def words_of(self, monitor: int, run: Run, pages: Pages, keys: Keys) -> Array:
        """For each of some sorted keys, the word of the run's filter that it would be in."""
        count = run.pages * FILTER_WORDS
        wanted, first = places(keys, count), (run.start * count >> 32) // _PAGE_WORDS
        with self._lock:
            if run.token in self._filters and first < self._filters[run.token].first:
                self._drop(run.token)  # The store has been put back, and its merge with it.
            if run.token not in self._filters and self._make_room(count * WORD.itemsize):
                self._add(run.token, _Filter(monitor, np.zeros(count, WORD), first, first=first))
            kept = self._filters.get(run.token)
        if kept is None:
            is_new = starts_of_runs(page := wanted // _PAGE_WORDS)
            words = _words(pages.read(page[is_new]), int(is_new.sum()))
            return words.take((np.cumsum(is_new) - 1) * _PAGE_WORDS + wanted % _PAGE_WORDS)  # type: ignore[no-any-return]
        stop = ((run.stop - 1) * count >> 32) // _PAGE_WORDS + 1
        while (start := max(kept.loaded, first)) < stop:
            end = min(start + _PAGES_AT_A_TIME, stop)
            words = _words(pages.read_range(start, end), end - start)
            kept.words[start * _PAGE_WORDS :][: len(words)] = words
            kept.loaded = end
        kept.used = time.monotonic()
        return kept.words.take(wanted)

    def _make_room(self, size: int) -> bool:
        if (lacking := self._size + size - self.budget) <= 0:
            return True
        idle_since = time.monotonic() - _IDLE_SECONDS
        spare = {
            token: kept.words.nbytes
            for token, kept in self._filters.items()
            if kept.used < idle_since or kept.words.nbytes >= _MUCH_LARGER * size
        }
        if sum(spare.values()) < lacking:
            return False
        while self._size + size > self.budget:
            spare.pop(largest := max(spare, key=spare.__getitem__))
            self._drop(largest)
        return True

    def _add(self, token: int, kept: _Filter) -> None:
        self._filters[token] = kept
        self._tokens[kept.monitor].add(token)
        self._size += kept.words.nbytes

    def _drop(self, token: int) -> None:
        kept = self._filters.pop(token)
        self._tokens[kept.monitor].remove(token)
        self._size -= kept.words.nbytes


def _words(data: bytes, pages: int) -> Array:
    """Only a filter's last page may be short. A missing one would make ids seem new."""
    if -(-len(data) // (_PAGE_WORDS * WORD.itemsize)) != pages or len(data) % WORD.itemsize:
        raise DamagedData("a page of the ids' filters is damaged")
    return np.frombuffer(data, WORD)


FILTERS = FilterCache()
