"""Getting and putting the records of ids. The caller usually holds the monitor's lock."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fourfold_server.errors import DamagedData
from fourfold_server.id_state import ALL_HASHES, IdIndex, Run
from fourfold_server.rows.records import WORD, Keys, Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids.filters import FILTERS
from fourfold_server.store.ids.pages import RUN_BITS, Pages, Part, claim_space
from fourfold_server.store.ids.runs import (
    Entries,
    Stretch,
    as_matrix,
    filter_bits,
    layout_of,
    places,
    plan_run,
    tops,
    with_tails,
)
from fourfold_server.tally.arrays import Array, spans, stable_order, starts_of_runs

_KEYS_AT_A_TIME = 8_192  # Their pages then fit in the processor's cache.
_PART_BYTES = 16 << 20


class Found(NamedTuple):
    """The records of some keys, in the order of those."""

    records: Records
    owner: Array  # The place of each one's key.
    unswept: Array  # Whether it is older than the removal that is being swept out of the ids.


def get(transaction: Transaction, monitor: StoredMonitor, keys: Keys) -> tuple[Records, Array]:
    """The records of distinct, sorted keys that have not expired, and each one's key's place."""
    return find(transaction, monitor, keys)[:2]


def find(
    transaction: Transaction, monitor: StoredMonitor, keys: Keys, locked: bool = True
) -> Found:
    """The records of distinct, sorted keys that have not expired.

    The filters in memory follow the newest runs, so a reader that is not `locked` goes without.
    """
    index = monitor.state.ids
    if locked:
        FILTERS.keep_only(monitor.id, index.runs)
    parts, owners, unswept = [Records.absent(0)], [np.empty(0, np.int64)], [False]
    place, bits = np.arange(len(keys.high)), filter_bits(keys)
    for run in reversed(index.runs):
        assert index.space is not None
        pages, found = partial(Pages, transaction, index.space, run.number), []
        if locked:
            likely = likely_in(transaction, monitor, run, keys, bits)
        else:
            likely = np.arange(len(place))[_served_by(run, keys)]
        # A page's tails may be far larger than its heads.
        step = min(max(_PART_BYTES * run.pages // max(run.tail_bytes, 1), 1), _KEYS_AT_A_TIME)
        for start in range(0, len(likely), step):
            asked = likely[start : start + step]
            entries, positions = _look_up(pages, run, keys.take(asked))
            if len(positions):
                found.append(asked[positions])
                live = np.flatnonzero(entries.received > index.expired_until)
                parts.append(entries.records.take(live))
                owners.append(place[found[-1][live]])
                unswept.append(run.unswept)
        if found:  # Older runs can only have older records of these.
            missing = np.ones(len(place), bool)
            missing[np.concatenate(found)] = False
            keys, place, bits = keys.take(missing), place[missing], bits[missing]
    order = stable_order(owner := np.concatenate(owners))
    of_records = np.repeat(unswept, [len(part) for part in parts])
    return Found(Records.joined(parts).take(order), owner[order], of_records[order])


def _served_by(run: Run, keys: Keys) -> slice:
    """Those of sorted keys that a run answers for."""
    if run.start == 0 and run.stop == ALL_HASHES:
        return slice(None)
    return slice(*np.searchsorted(tops(keys), [run.start, run.stop]))


def likely_in(
    transaction: Transaction, monitor: StoredMonitor, run: Run, keys: Keys, bits: Array
) -> Array:
    """The places of the sorted keys, with these `filter_bits`, that a run's filter lets through."""
    served, space = _served_by(run, keys), monitor.state.ids.space
    assert space is not None
    if not len((some := keys.take(served)).high):
        return np.empty(0, np.intp)
    pages = Pages(transaction, space, run.number, Part.FILTER)
    words = FILTERS.words_of(monitor.id, run, pages, some)
    return np.flatnonzero(words & bits[served] == bits[served]) + (served.start or 0)


def _look_up(pages: Callable[[Part], Pages], run: Run, keys: Keys) -> tuple[Entries, Array]:
    """The run's entries for these keys, and each one's key's place."""
    layout, numbers = layout_of(run.template, run.varying), places(keys, run.pages)
    packed = layout.packed(pages(Part.HEADS).read(numbers[starts_of_runs(numbers)]))
    held = layout.keys(packed)
    if (held.high[1:] < held.high[:-1]).any():
        raise DamagedData("a page of ids is damaged")
    starts, stops = (np.searchsorted(held.high, keys.high, side) for side in ("left", "right"))
    positions, owners = spans(starts, stops - starts), np.arange(len(starts)).repeat(stops - starts)
    same = held.low[positions] == keys.low[owners]
    positions, owners = positions[same], owners[same]
    if not (run.tail_bytes and len(positions)):
        return layout.unpack(packed.take(positions)), owners
    page = places(held, run.pages)
    needed = np.unique(page[positions])
    on_needed = np.flatnonzero(np.isin(page, needed))
    whole = with_tails(layout.unpack(packed.take(on_needed)), pages(Part.TAILS).read(needed))
    return whole.take(np.searchsorted(on_needed, positions)), owners


def parts_for(monitor: StoredMonitor, count: int) -> int:
    """Into how many parts to cut so many keys, for the records of each to fit in memory."""
    longest = max((run.longest for run in monitor.state.ids.runs), default=0)
    held = sum(run.tail_bytes for run in monitor.state.ids.runs)
    return min(longest * count, held) // _PART_BYTES + 1


def put(transaction: Transaction, monitor: StoredMonitor, entries: Entries, now: int) -> None:
    """Append a run, of ids that are spread over all hashes, each with all its records."""
    if not (count := len(entries.records)):
        return
    index, tails = monitor.state.ids, entries.records.tail_lengths * WORD.itemsize
    if index.space is None:
        index.space = claim_space(transaction, monitor.id)
    matrix, received = as_matrix(entries, entries.records.heads.shape[1]), entries.received
    run = plan_run(count, matrix)._replace(
        number=next_number(index),
        records=count,
        tail_bytes=int(tails.sum()),
        longest=int(tails.max()),
        written=now,
        newest=int(received.max()),
    )
    stretch = Stretch.of(run, 0, run.pages, entries, matrix)
    stretch.store(transaction, index.space, run.number)
    index.runs.append(run)
    FILTERS.offer(monitor.id, run, stretch.filter)


def next_number(index: IdIndex) -> int:
    """Numbers go round, past those that are still in use."""
    in_use = {run.number for run in index.runs}
    while (number := (index.last_number + 1) % (1 << RUN_BITS)) in in_use:
        index.last_number = number
    index.last_number = number
    return number
