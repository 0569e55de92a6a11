"""Ranked lists and judgements: check each row, put items in order, and pass them on."""

from collections.abc import Callable, Sequence

import numpy as np

from fourfold_server import limits
from fourfold_server.classes import listed, plain, quoted
from fourfold_server.ingest.cells import event_times, segment_numbers
from fourfold_server.ingest.columns import Columns, Receipt, split_by_id
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.list_join import ITEM_BITS, Arrivals, join_lists
from fourfold_server.monitors import highest_grade
from fourfold_server.tally.table import EMPTY, Array, Table


def count_lists(context: Context, lists: Sequence[Receipt], judgements: Sequence[Receipt]) -> Array:
    """Returns the turn of the batch of each duplicate."""
    anonymous = identified = EMPTY
    served, grades = np.empty(0, np.int64), EMPTY
    if lists:
        columns = Columns(lists)
        rows, served, grades = _lists(context, columns)
        anonymous, identified = split_by_id(columns, rows, context.monitor.id)
    events = _judgements(context, Columns(judgements)) if judgements else EMPTY
    return join_lists(context, Arrivals(anonymous, identified, served, grades, events))


def _lists(context: Context, columns: Columns) -> tuple[Table, Array, Table]:
    """The lists, their served items end to end in order, and the grades that came with them."""
    lengths = np.concatenate([p.numbers["lengths"] for p in columns.parcels]).astype(np.intp)
    columns.reject(
        lengths > limits.LIST_ITEMS, lambda _: f"the list has over {limits.LIST_ITEMS:,} items"
    )
    items = Columns(columns.receipts, per_item=True)
    owner = np.repeat(np.arange(columns.size), lengths)

    def reject(bad_items: Array, reason: Callable[[int], str]) -> None:
        if bad_items.any():
            columns.reject(np.bincount(owner[bad_items], minlength=columns.size) > 0, reason)

    # Items without ids are told apart by their places.
    names = items.hashed("items", ITEM_BITS)
    if names is None or not items.has("items").all():
        names = np.where(
            items.has("items"), 0 if names is None else names, np.arange(items.size) + 1
        )
    reject(names == 0, lambda _: "an item's id is empty")
    grades = EMPTY
    if (relevance := items.numbers("relevance", 0)) is not None:
        reject(_bad_grades(context, relevance), lambda _: _grade_problem(context))
        grades = Table(items.size, row=owner, item=names, grade=relevance).take(relevance > 0)

    unserved = items.numbers("unserved", False)
    order = np.arange(items.size) if unserved is None else np.flatnonzero(~unserved)
    if (scores := items.numbers("scores", 0)) is not None:
        finite = np.isfinite(scores)
        reject(
            ~finite if unserved is None else ~(finite | unserved), lambda _: "a score is not finite"
        )
        if not (scored := items.has("scores")).all():
            scores = np.where(scored, scores, -np.arange(items.size))
        order = _by_score(order, owner[order], np.where(finite, scores, 0)[order], items)
    counts = np.bincount(owner[order], minlength=columns.size)
    rows = Table(
        columns.size,
        row=np.arange(columns.size),
        start=np.cumsum(counts) - counts,
        served=counts,
        time=event_times(columns, context.time),
    )
    rows = rows.replace(segment=segment_numbers(columns, context.transaction, context.monitor))
    return rows, names[order], grades


def _by_score(order: Array, owner: Array, scores: Array, items: Columns) -> Array:
    """Sort each list by descending score, and ties by descending item id."""
    same_list = owner[1:] == owner[:-1]
    if (same_list & (scores[1:] > scores[:-1])).any():
        sizes = np.bincount(owner)
        if sizes.min() == sizes.max():
            within = np.argsort(-scores.reshape(len(sizes), -1), kind="stable")
            ranking = (within + np.arange(0, len(order), sizes[0])[:, None]).ravel()
        else:
            # Complex numbers sort by their real parts first, and faster than np.lexsort does.
            ranking = np.argsort(owner - 1j * scores, kind="stable")
        order, scores = order[ranking], scores[ranking]
    follows_equal = np.r_[False, same_list & (scores[1:] == scores[:-1])]
    tied = np.flatnonzero(follows_equal | np.roll(follows_equal, -1))
    if len(tied):
        names = items.texts_at("items", order[tied])
        descending = {name: n for n, name in enumerate(sorted(set(names), reverse=True))}
        tie = np.cumsum(~follows_equal[tied])
        place = tie * len(descending) + np.fromiter(map(descending.get, names), np.int64)
        order[tied] = order[tied][np.argsort(place, kind="stable")]
    return order


def _bad_grades(context: Context, grades: Array) -> Array:
    return ~(grades <= highest_grade(context.monitor.settings.ranking))


def _grade_problem(context: Context) -> str:
    return f"a relevance is NaN or above {highest_grade(context.monitor.settings.ranking):g}"


def _judgements(context: Context, columns: Columns) -> Table:
    gains = context.monitor.settings.ranking.gains
    loose = {plain(event): gain for event, gain in gains.items()}

    def gain(event: str) -> float:
        return gains[event] if event in gains else loose.get(plain(event), np.nan)

    def unknown_event(row: int) -> str:
        known = f"its events are {listed(sorted(gains))}" if gains else "declare `ranking.gains`"
        return f"the monitor has no gain for {quoted(columns.text_at('events', row))}; {known}"

    grade = columns.numbers("relevance", 0)
    grade = np.zeros(columns.size) if grade is None else grade
    columns.reject(_bad_grades(context, grade), lambda _: _grade_problem(context))
    if (from_events := columns.converted("events", gain, float)) is not None:
        grade = np.where(columns.has("events"), from_events, grade)
        columns.reject(np.isnan(grade), unknown_event)
    retract = columns.each_batch([parcel.retract for parcel in columns.parcels])
    events = Table(
        columns.size, item=columns.hashed("items", ITEM_BITS), grade=grade, retract=retract
    )
    columns.reject(events["item"] == 0, lambda _: "the item's id is empty")
    _, events = split_by_id(columns, events, context.monitor.id, required=True)
    return events.take((events.full("grade") > 0) | (events["retract"] != 0))
