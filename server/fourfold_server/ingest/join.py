"""Predictions and labels meet in the records of their id, whichever comes first.

An id has a record for each version that scored it, or until then one for its label alone. Each of
them carries the label. Whatever a commit does to a record, the counts change the same way: the row
as it was is taken back, and the row as it is now is counted. What a record holds is its task's
business.
"""

from typing import NamedTuple

import numpy as np

from fourfold_server.ingest.conflicts import note_conflicts
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.pairs import Held, change_of_pairs
from fourfold_server.ingest.sweeping import sweep_keys
from fourfold_server.rows.records import Keys, Records
from fourfold_server.rows.schema import REPLACING_IN_TIME
from fourfold_server.store.ids import index
from fourfold_server.store.ids.runs import Entries
from fourfold_server.store_format import BY_RECEIPT, OVERRULED
from fourfold_server.tally.arrays import Array, running_max, stable_order, starts_of_runs
from fourfold_server.tally.counts import total
from fourfold_server.tally.table import Table, concatenate
from fourfold_server.tasks.task import IdRecords, Labelling, Predictions, Task, owned_by

_VERSION_BITS = 15  # As many as a segment's number has.
_USUAL_VERSIONS = 4  # However many a monitor has had, an id seldom has records of more.


class Joined(NamedTuple):
    """The `place` of each row that its sender is told about."""

    duplicates: Array
    conflicts: Array
    changing_labels: Array
    changing_predictions: Array  # Those whose own label changed an earlier one.


def join(context: Context, task: Task, predictions: Predictions, labels: Table) -> Joined:
    """Apply rows that have a `hash` and a `place`, in order of arrival, to records and counts."""
    rows = predictions.rows
    keys, owners = Keys.distinct(
        np.concatenate([table["hash"] for table in (rows, labels) if table])
    )
    rows = rows.replace(hash=None, owner=owners[: len(rows)])
    labels = labels.replace(hash=None, owner=owners[len(rows) :])
    count, results = len(keys.high), []
    records = count * min(max(len(context.versions.names) - 1, 1), _USUAL_VERSIONS)
    for_memory = -(-records // task.ids_at_a_time)
    parts = min(max(for_memory, index.parts_for(context.monitor, count)), count)
    # Each part takes every so many keys, so that its run is spread evenly over all hashes.
    for part in range(parts):
        own_rows, own_labels = (owned_by(table, part, parts) for table in (rows, labels))
        own_keys = keys.take(slice(part, None, parts))
        results.append(
            _join_part(context, task, own_keys, predictions._replace(rows=own_rows), own_labels)
        )
    return Joined(*map(np.concatenate, zip(*results, strict=True)))


def _join_part(
    context: Context, task: Task, keys: Keys, predictions: Predictions, labels: Table
) -> Joined:
    monitor, rows, ids = context.monitor, predictions.rows, len(keys.high)
    sweep_keys(context, keys)
    stored, old_owner = index.get(context.transaction, monitor, keys)
    as_stored, blank = (task.records(monitor, each) for each in (stored, Records.absent(1)))
    old = as_stored.as_counted(old_owner)
    # Every record that an id may end up with: those held, those that have arrived, and a blank one.
    pool = as_stored.plus(task.records_of(monitor, predictions), blank)
    owner = np.concatenate([old_owner, rows.full("owner")])
    first_held = np.full(ids, len(owner))
    first_held[old_owner[::-1]] = np.arange(len(stored))[::-1]  # The last assignment wins.

    records_and_labels = np.bincount(np.concatenate([owner, labels.full("owner")]))
    rows = rows.replace(is_alone=records_and_labels[rows.full("owner")] == 1)
    replacing = np.pad(rows.full("replace"), (len(stored), 0))
    choice = _choose(pool, owner, context.versions.rank[pool.segment[:-1]], replacing)
    note_conflicts(context, pool, choice.conflicts, choice.opposed, choice.keeper)
    pool.time[choice.kept] = pool.time[choice.timed_by]
    is_conflict = np.zeros(len(rows), bool)
    is_conflict[choice.conflicts - len(stored)] = True
    predicted = np.zeros(ids, bool)
    predicted[owner[choice.kept]] = True
    inline = task.inline_labels(predictions._replace(rows=rows.take(~is_conflict)))
    before = pool.take(first_held)
    if old is not as_stored:
        before = old.plus(blank).take(np.minimum(first_held, len(stored)))
    events = concatenate([inline.replace(label_time=0), _dated(labels, before)])
    labelling = before.labelled_by(events, predicted)

    # Only the ids that have changed are written again, each with all its records.
    changed = labelling.touched.copy()
    changed[owner[choice.kept[choice.kept >= len(stored)]]] = True
    changed[owner[choice.conflicts]] = True
    has_versions = np.bincount(owner[choice.kept], minlength=ids) > 1
    changed[inline.full("owner")] |= has_versions[inline.full("owner")]
    kept, waiting = choice.kept[changed[owner[choice.kept]]], np.flatnonzero(changed & ~predicted)
    order = stable_order(new_owner := np.concatenate([owner[kept], waiting]))
    source, new_owner = np.concatenate([kept, first_held[waiting]])[order], new_owner[order]
    to_store = pool.take(source).with_labels(labelling.records, new_owner)
    to_store.role[:] &= ~np.uint8(OVERRULED)
    to_store.mark_served(new_owner)
    if (has_versions & changed).any():
        record_of = np.full(len(owner) + 1, -1)
        record_of[source] = np.arange(len(source))
        own_rows = rows.replace(owner=record_of[choice.keeper[len(stored) : -1]])
        own_rows = own_rows.take(~is_conflict & (own_rows["owner"] >= 0))
        own_labels = task.inline_labels(predictions._replace(rows=own_rows))
        to_store.keep_own_labels(pool.take(choice.first[source]), own_labels)
    to_store.received[:] = _renew(context, before, labelling, predicted)[new_owner]
    entries = Entries(keys.take(new_owner), to_store.encoded())
    index.put(context.transaction, monitor, entries, int(context.now))
    new = to_store.as_counted(new_owner)
    _note_lags(context, before, new, new_owner, labels)

    as_it_was = _are_alike(new, old, source) & ~labelling.relabelled[new_owner]
    taken_back = changed[old_owner] & old.predicted
    taken_back[source[as_it_was]] = False
    counted = new.predicted & ~as_it_was
    pairs = change_of_pairs(keys, Held(old, old_owner, taken_back), Held(new, new_owner, counted))
    context.add(total([new.change_from(old, taken_back, counted), pairs]))
    arrived = kept[kept >= len(stored)]
    context.note_rows(pool.time[arrived], pool.segment[arrived], new=choice.new)
    places = rows.full("place")
    changing, of_events = np.flatnonzero(labelling.changing), events.full("place")
    return Joined(
        places[choice.duplicates - len(stored)],
        places[is_conflict],
        of_events[changing[changing >= len(inline)]],
        np.unique(of_events[changing[changing < len(inline)]]),
    )


class _Choice(NamedTuple):
    """What became of predictions, each named by its place in the pool."""

    kept: Array  # By id, and then in the order in which the monitor first saw their versions.
    timed_by: Array  # For each that is kept, the one whose time it has.
    duplicates: Array
    conflicts: Array
    opposed: Array  # For each conflict, the one that it differs from.
    # For each in the pool, of its id and version: the first, and the one that is kept.
    first: Array
    keeper: Array
    new: int  # How many are the first of their id and version.


def _choose(pool: IdRecords, owner: Array, version: Array, replacing: Array) -> _Choice:
    """For each id and version, keep the first prediction or else the last that says `replace`."""
    candidates = np.flatnonzero(pool.predicted)
    order = stable_order(slot := owner[candidates] << _VERSION_BITS | version[candidates])
    candidates, is_first = candidates[order], starts_of_runs(slot[order])
    is_held = pool.received[candidates] > 0
    is_first |= is_held  # Held versions look alike once the monitor's `version_key` has changed.
    new = int(np.count_nonzero(is_first & ~is_held))
    first, keeper, none = np.arange(len(owner) + 1), np.arange(len(owner) + 1), candidates[:0]
    if is_first.all():
        return _Choice(candidates, candidates, none, none, none, first, keeper, new)
    takes_over = is_first | (replacing[candidates] != 0)
    sets_time = is_first | (takes_over & (replacing[candidates] != REPLACING_IN_TIME))
    holder, timed_by = (
        candidates[np.maximum.accumulate(np.arange(len(candidates)) * each)]
        for each in (takes_over, sets_time)
    )
    repeats, fingerprints = candidates[~takes_over], pool.fingerprints()
    same = fingerprints[repeats] == fingerprints[holder[~takes_over]]
    is_last, slot = np.roll(is_first, -1), np.cumsum(is_first) - 1
    kept, opposed = holder[is_last], holder[~takes_over][~same]
    first[candidates], keeper[candidates] = candidates[is_first][slot], kept[slot]
    conflicts = repeats[~same]
    return _Choice(kept, timed_by[is_last], repeats[same], conflicts, opposed, first, keeper, new)


def _dated(labels: Table, held: IdRecords) -> Table:
    """A label that is dated by its receipt follows all before it, whichever clock dated those."""
    times = labels.full("label_time")
    if not (by_receipt := times & BY_RECEIPT == BY_RECEIPT).any():
        return labels
    order, latest = stable_order(owner := labels["owner"]), np.empty_like(times)
    latest[order] = running_max(times[order], starts_of_runs(owner[order]))
    latest = np.maximum(latest, held.label_time[owner]) | BY_RECEIPT
    return labels.replace(label_time=np.where(by_receipt, latest, times))


def _are_alike(new: IdRecords, old: IdRecords, source: Array) -> Array:
    """Which new records are the old one at `source`, with the same role and stakes."""
    was_held = source < len(old.role)
    if not (new.role.any() or old.role.any()):
        return was_held
    both, places = new.plus(old), np.arange(len(source) + len(old.role))
    places[np.flatnonzero(was_held)] = len(source) + source[was_held]
    differs = (both.role != both.role[places]) | both.take_stakes_from(places)
    return np.asarray(was_held & ~differs[: len(source)])


def _renew(context: Context, before: IdRecords, labelling: Labelling, predicted: Array) -> Array:
    """Bring the ledger up to date. Returns when each id's retention began."""
    state, after = context.monitor.state, labelling.records
    # An id is kept from its first prediction's arrival, and until there is one, from its label's.
    renewed = ~before.predicted & (predicted | (labelling.touched & ~before.labelled))
    received = before.received.copy()
    if renewed.any():
        retention = context.monitor.settings.id_retention.seconds
        # Never earlier than before, or an outdated record would outlive the one that hides it.
        now = state.ids.admit(context.time.latest, retention)
        received[renewed] = np.maximum(received[renewed], now)
    state.ids.note_held(before.received, before.predicted, before.labelled, -1)
    state.ids.note_held(received, predicted, after.labelled, 1)
    return received


def _note_lags(
    context: Context, before: IdRecords, new: IdRecords, owner: Array, labels: Table
) -> None:
    """Count the time from event to label, where the two have just met after coming apart."""
    apart = before.labelled.copy()
    apart[labels.full("owner")] = True
    apart &= ~(before.predicted & before.labelled)
    met = np.flatnonzero(starts_of_runs(owner) & apart[owner] & new.predicted & new.labelled)
    labelled_at = np.where(
        before.labelled[owner[met]], before.received[owner[met]], float(context.now)
    )
    context.monitor.state.note_lags(labelled_at - new.time[met])
