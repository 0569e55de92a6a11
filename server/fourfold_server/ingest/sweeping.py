"""Sweeps the records of a removal by range out of the ids, a little at a time.

The removal itself only cuts the counts, and marks the runs that there are as unswept. A sweep then
searches those with no lock held, and writes the ids that it finds again. A commit that meets such
an id sweeps it first. So nothing records a sweep's progress, and after a kill it just starts over.
"""

import math
from collections.abc import Iterator

import numpy as np

from fourfold_server import limits
from fourfold_server.clock import Clock, Time
from fourfold_server.id_state import ALL_HASHES
from fourfold_server.ingest.conflicts import settle_conflicts
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.pairs import Held, change_of_pairs
from fourfold_server.removals import REMEMBERED, Removal
from fourfold_server.rows.records import HASH, Keys
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Raced, Transaction
from fourfold_server.store.ids import held, index, merging
from fourfold_server.store.ids.runs import Entries
from fourfold_server.tally.arrays import Array, starts_of_runs
from fourfold_server.tally.counts import total
from fourfold_server.tasks.registry import task_of

_SEARCHED_BYTES = 4 << 20  # In one step.
_SWEPT_IDS = 8_192  # In one transaction.
_MOST_FOUND = 2_000_000  # Past this many ids in memory, the runs are searched more than once.


def begin_sweep(state: State, removal: Removal, time: Time) -> None:
    """Record a removal whose counts have just been cut. No other sweep may be under way."""
    state.removals_made += 1
    made = removal._replace(number=state.removals_made, made=int(time.latest))
    since = time.earliest - limits.PRODUCER_MEMORY_SECONDS
    state.removals = [*(each for each in state.removals if each.made > since), made]
    if len(state.removals) > REMEMBERED:
        first, second = state.removals[:2]
        start, end = min(first.start, second.start), max(first.end, second.end)
        state.removals[:2] = [Removal(start, end, (), (), second.number, second.made, True)]
    state.sweeping = bool(state.ids.runs)
    state.ids.mark_unswept(True)


def sweep_keys(context: Context, keys: Keys) -> None:
    """Sweep these distinct, sorted keys, if a sweep is under way and has yet to reach them."""
    transaction, monitor, state = context.transaction, context.monitor, context.monitor.state
    if not state.sweeping:
        return
    found = held.read(transaction, monitor, keys)
    if not len(chosen := np.flatnonzero(np.isin(found.owner, found.owner[found.removed]))):
        return
    found = held.HeldIds(found.records.take(chosen), found.owner[chosen], found.removed[chosen])
    (stored, old_owner, removed), (to_store, new_owner) = found, found.swept(monitor)
    old, new = stored.as_counted(old_owner), to_store.as_counted(new_owner)
    if not state.removals[-1].has_every_segment:  # Otherwise, the losses have gone with the counts.
        settle_conflicts(context, stored.role[removed], stored.time[removed])
        context.count_losses()
    for records, owner, sign in ((old, old_owner, -1), (new, new_owner, 1)):
        first = records.take(np.flatnonzero(starts_of_runs(owner)))
        state.ids.note_held(first.received, first.predicted, first.labelled, sign)
    entries = Entries(keys.take(new_owner), to_store.encoded())
    index.put(transaction, monitor, entries, int(context.now))
    # The removed records' counts are gone already. The others may be served now, or unpaired.
    before, after = Held(old, old_owner, ~removed), Held(new, new_owner, new.predicted)
    recount = new.change_from(old, before.changed, after.changed)
    context.add(total([recount, change_of_pairs(keys, before, after)]))


def sweep(database: Database, seen: StoredMonitor, clock: Clock) -> Iterator[None]:
    """Do the whole of a monitor's sweep, yielding between steps."""
    # Each search takes a share of the ids by the low halves of their hashes, since what is
    # written as one run must be spread evenly over the high halves.
    shares = [(0, 1)]
    while shares:
        (share, of), found, start = shares.pop(), [np.empty(0, HASH)], 0
        while start < ALL_HASHES and sum(map(len, found)) <= _MOST_FOUND:
            with database.read() as transaction:
                monitor = _still_sweeping(monitors.load(transaction, seen.settings.name), seen)
                keys, start = _search(transaction, monitor, start)
            found.append(keys.take(keys.low % of == share).as_bytes())
            yield
        if start < ALL_HASHES:
            finer = math.ceil(2 * ALL_HASHES / start)
            shares += [(share + of * each, of * finer) for each in range(finer)]
            continue
        keys, _ = Keys.distinct(np.concatenate(found))
        for part in range(parts := _parts(monitor, len(keys.high))):
            time = clock.read()
            with monitors.changing(database, seen, time) as (transaction, monitor):
                context = Context(transaction, _still_sweeping(monitor, seen), time)
                sweep_keys(context, keys.take(slice(part, None, parts)))
            yield
    with monitors.changing(database, seen, clock.read()) as (_, monitor):
        _still_sweeping(monitor, seen).state.sweeping = False
        monitor.state.ids.mark_unswept(False)


def _still_sweeping(monitor: StoredMonitor, seen: StoredMonitor) -> StoredMonitor:
    state = monitor.state
    if monitor.id != seen.id or not state.sweeping or state.removals != seen.state.removals:
        raise Raced("another replica has finished the sweep")
    return monitor


def _parts(monitor: StoredMonitor, count: int) -> int:
    at_a_time = min(_SWEPT_IDS, task_of(monitor.settings).ids_at_a_time)
    return min(max(-(-count // at_a_time), index.parts_for(monitor, count)), count)


def _search(transaction: Transaction, monitor: StoredMonitor, start: int) -> tuple[Keys, int]:
    """The keys of removed records in the next range of hashes, and where that range stops."""
    ids, task = monitor.state.ids, task_of(monitor.settings)
    runs = [run for run in ids.runs if run.unswept and run.newest > ids.expired_until]
    size = sum(map(merging.whole_size, runs))
    stop = min(start + max(ALL_HASHES * _SEARCHED_BYTES // max(size, 1), 1), ALL_HASHES)
    found: list[Array] = [np.empty(0, HASH)]
    for run in runs:
        assert ids.space is not None
        if (low := max(start, run.start)) < (high := min(stop, run.stop)):
            entries = merging.read(transaction, ids.space, run, low, high)
            # The records of a task that the monitor once had have all expired.
            entries = entries.take(np.flatnonzero(entries.received > ids.expired_until))
            removed = held.is_removed(transaction, monitor, task.records(monitor, entries.records))
            found.append(entries.keys.take(removed).as_bytes())
    return Keys.distinct(np.concatenate(found))[0], stop
