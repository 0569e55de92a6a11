"""A list and its judgements meet in the record of the list's id, whichever comes first.

As with predictions, the list as it was is taken back and the list as it is now is counted.

A record is a run of 64-bit words, and part of the store's format: two for `_HEAD`, the hash of
each served item in order, and a hash and a grade for each item that has a grade.
"""

from dataclasses import dataclass

import numpy as np

from fourfold_server import limits
from fourfold_server.ingest.context import Context
from fourfold_server.monitors import list_scoring
from fourfold_server.store import ids
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.lists import Graded, list_entries, ranks_within
from fourfold_server.tally.table import EMPTY, Array, Table, concatenate

# An item's hash need only differ within its list. With the list's place in a chunk, it makes one
# 63-bit key.
ITEM_BITS = 49
_CHUNK_BYTES = 16 << 20
_BYTES_PER_LIST = _CHUNK_BYTES >> (63 - ITEM_BITS)  # Charged on top of its record.

_HEAD = np.dtype(
    [
        ("received", "<u4"),
        ("time", "<u4"),
        ("segment", "<i2"),
        ("is_served", "<i2"),
        ("served", "<i4"),
    ]
)


@dataclass(frozen=True)
class Arrivals:
    # Lists: their `row`, `time` and `segment`, and the `start` and count (`served`) of their items.
    anonymous: Table
    identified: Table  # The same, with `hash` and `turn`.
    served: Array
    grades: Table  # `row` of the list, `item` and `grade`.
    judgements: Table  # `hash` of the list, `turn`, `item`, `grade` and `retract`.


@dataclass(frozen=True)
class _Lists:
    """The records of a chunk of lists."""

    head: Array
    served: Array  # Item hashes, by list and rank.
    graded: Array  # The keys of the items that have grades, ascending.
    grades: Array

    @property
    def graded_counts(self) -> Array:
        return np.bincount(self.graded >> ITEM_BITS, minlength=len(self.head))


def _spans(starts: Array, lengths: Array) -> Array:
    """The positions in all these ranges, one range after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())  # type: ignore[no-any-return]


def _keys(counts: Array, items: Array) -> Array:
    return np.repeat(np.arange(len(counts)) << ITEM_BITS, counts) | items


def _decoded(stored: ids.Records) -> _Lists:
    head = stored.padded(_HEAD.itemsize).view(_HEAD).ravel()
    words, starts, served = stored.data.view("<i8"), stored.starts // 8 + 2, head["served"]
    graded = np.maximum(stored.lengths // 8 - 2 - served, 0) // 2
    items, grades = words[_spans(starts + served, 2 * graded)].reshape(-1, 2).T
    return _Lists(head, words[_spans(starts, served)], _keys(graded, items), grades.view("<f8"))


def _encoded(lists: _Lists, chosen: Array) -> ids.Records:
    served, graded = lists.head["served"], lists.graded_counts
    lengths = 2 + served + 2 * graded
    starts = np.cumsum(lengths) - lengths
    words = np.empty(lengths.sum(), "<i8")
    words[_spans(starts, np.full(len(starts), 2))] = lists.head.view("<i8")
    words[_spans(starts + 2, served)] = lists.served
    pairs = np.column_stack([lists.graded % (1 << ITEM_BITS), lists.grades.view("<i8")])
    words[_spans(starts + 2 + served, 2 * graded)] = pairs.ravel()
    return ids.Records(8 * lengths[chosen], words[chosen.repeat(lengths)].view(np.uint8))


def held(stored: ids.Records) -> tuple[Array, Array, Array]:
    """For each record: when it was received, and whether it has a list and any grade."""
    head = stored.padded(_HEAD.itemsize).view(_HEAD).ravel()
    return head["received"], head["is_served"] == 1, stored.lengths > 8 * (2 + head["served"])


def join_lists(context: Context, arrivals: Arrivals) -> Array:
    """Update the records and the counts. Returns each duplicate's `turn`."""
    identified, judgements = arrivals.identified, arrivals.judgements
    hashes = [table["hash"] for table in (identified, judgements) if table]
    keys, owners = np.unique(np.concatenate([np.empty(0, ids.HASH), *hashes]), return_inverse=True)
    # Lists without ids go through the same steps, as records that are never stored.
    nameless = len(keys) + np.arange(len(arrivals.anonymous))
    lists = concatenate(
        [
            identified.replace(owner=owners[: len(identified)], hash=None),
            arrivals.anonymous.replace(owner=nameless),
        ]
    )
    events = concatenate(
        [
            _inline_grades(lists, arrivals.grades),
            judgements.replace(owner=owners[len(identified) :], hash=None, late=True),
        ]
    )
    held_sizes = np.pad(ids.sizes(context.transaction, keys), (0, len(nameless)))
    sizes = held_sizes + _BYTES_PER_LIST
    chunk_of = (np.cumsum(sizes) - sizes) // _CHUNK_BYTES
    lists_of, events_of = (_by_chunk(table, chunk_of) for table in (lists, events))
    duplicates = [np.empty(0, int)]
    for chunk, start, size in zip(
        *np.unique(chunk_of, return_index=True, return_counts=True), strict=True
    ):
        stored = keys[start : start + size]
        own_sizes = held_sizes[start : start + size]
        records = ids.get(context.transaction, stored[own_sizes[: len(stored)] > 0])
        old = _decoded(ids.Records(own_sizes, records.data))
        own_lists, own_events = (
            _counted_from(start, of.get((chunk,), EMPTY)) for of in (lists_of, events_of)
        )
        head, served, repeated = _with_lists(context, old, own_lists, arrivals.served)
        new = _Lists(head, served, *_with_grades(context, old, own_events))
        duplicates.append(repeated)
        _store(context, stored, old, new, own_events)
        change = concatenate([_entries(context, old).negated(), _entries(context, new)])
        context.add(Counts(lists=change.netted()))
    return np.concatenate(duplicates)


def _inline_grades(lists: Table, grades: Table) -> Table:
    if not lists or not grades:
        return EMPTY
    place = np.full(max(lists["row"].max(), grades["row"].max()) + 1, -1)
    place[lists["row"]] = np.arange(len(lists))
    grades = grades.take(place[grades["row"]] >= 0)
    of_list = lists.take(place[grades["row"]])
    return grades.replace(row=None, owner=of_list["owner"], turn=of_list["turn"])


def _by_chunk(table: Table, chunk_of: Array) -> dict[tuple[int, ...], Table]:
    return dict(table.replace(chunk=chunk_of[table.full("owner")]).split("chunk"))


def _counted_from(start: int, table: Table) -> Table:
    return table.replace(owner=table.full("owner").astype(np.int64) - start)


def _with_lists(
    context: Context, old: _Lists, lists: Table, items: Array
) -> tuple[Array, Array, Array]:
    """The heads and served items once these lists have arrived, and the duplicates' turns."""
    owners, firsts = np.unique(lists["owner"], return_index=True)
    unseen = old.head["is_served"][owners] == 0
    fresh, owners = lists.take(firsts[unseen]), owners[unseen]
    context.note_new(fresh)
    head = old.head.copy()
    head["is_served"][owners] = 1
    for name in ("time", "segment", "served"):
        head[name][owners] = fresh[name]
    is_fresh = (head["is_served"] != old.head["is_served"]).repeat(head["served"])
    served = np.empty(len(is_fresh), np.int64)
    served[~is_fresh] = old.served
    if fresh:
        served[is_fresh] = items[_spans(fresh["start"], fresh["served"])]
    return head, served, np.delete(lists.full("turn"), firsts[unseen])


def _with_grades(context: Context, old: _Lists, events: Table) -> tuple[Array, Array]:
    """For each item, its highest grade since it was last retracted."""
    if not events:
        return old.graded, old.grades
    events = events.take(np.argsort(events.full("turn"), kind="stable"))
    keys = np.concatenate([old.graded, events["owner"] << ITEM_BITS | events["item"]])
    order = np.argsort(keys, kind="stable")
    keys, grades = keys[order], np.concatenate([old.grades, events["grade"]])[order]
    retracts = np.concatenate([np.zeros(len(old.graded), bool), events.full("retract") != 0])[order]
    # A run of one item's grades ends with the item, or at a retraction. Only the last run counts.
    runs = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]] | retracts)
    keys, grades = keys[runs], np.maximum.reduceat(grades, runs)
    kept = np.r_[keys[1:] != keys[:-1], True] & (grades > 0)
    keys, grades = keys[kept], grades[kept]
    if len(keys) <= limits.GRADED_ITEMS:
        return keys, grades
    too_many = np.bincount(keys >> ITEM_BITS) > limits.GRADED_ITEMS
    excess = too_many[keys >> ITEM_BITS] & ~np.isin(keys, old.graded) if too_many.any() else False
    if refused := int(np.count_nonzero(excess)):
        reason = f"a list has over {limits.GRADED_ITEMS:,} items with grades"
        context.monitor.state.accepted -= refused
        context.monitor.state.reject(refused, [reason])
        return keys[~excess], grades[~excess]
    return keys, grades


def _store(context: Context, keys: Array, old: _Lists, new: _Lists, events: Table) -> None:
    if not len(keys):
        return
    named = np.arange(len(new.head)) < len(keys)
    was_served, served = (named & (lists.head["is_served"] == 1) for lists in (old, new))
    was_graded, graded = (named & (lists.graded_counts > 0) for lists in (old, new))
    context.note_held(was_served, was_graded, -1)
    context.note_held(served, graded, 1)
    judged = np.zeros(len(named), bool)
    judged[events["owner"][events.full("late") != 0]] = True
    met = served & graded & ~(was_served & was_graded) & (judged | was_graded)
    judged_at = np.where(was_graded[met], old.head["received"][met], context.now)
    context.note_lags(judged_at - new.head["time"][met])

    arrivals = (served & ~was_served) | (graded & (old.head["received"] == 0))
    new.head["received"][arrivals] = context.time.latest
    changed = arrivals | (named & (np.bincount(events["owner"], minlength=len(named)) > 0))
    changed &= new.head["received"] > 0
    records = _encoded(new, changed)
    all_new = not old.head["received"].any()
    ids.put(context.transaction, keys[changed[: len(keys)]], records, all_new)
    arrived = keys[arrivals[: len(keys)]]
    ids.note_arrivals(context.transaction, context.monitor.id, arrived, context.time.latest)


def _entries(context: Context, lists: _Lists) -> Table:
    """The counts of those lists that have been served."""
    is_served = lists.head["is_served"] == 1
    if not is_served.any():
        return EMPTY
    rank = np.zeros(len(lists.graded), np.int64)
    if len(rank):
        keys = _keys(lists.head["served"], lists.served)
        place = np.searchsorted(lists.graded, keys)
        # Backwards, so that an item that is served twice keeps its first rank.
        hits = np.flatnonzero(lists.graded.take(place, mode="clip") == keys)[::-1]
        rank[place[hits]] = ranks_within(keys >> ITEM_BITS)[hits]
    owner = lists.graded >> ITEM_BITS
    order = np.argsort(owner << 32 | rank, kind="stable")
    order = order[is_served[owner[order]]]
    graded = Graded((np.cumsum(is_served) - 1)[owner[order]], rank[order], lists.grades[order])
    head = lists.head[is_served]
    table = Table(
        len(head),
        bucket=context.bucket(head["time"]),
        segment=head["segment"],
        served=head["served"],
    )
    return list_entries(table, graded, list_scoring(context.monitor.settings))
