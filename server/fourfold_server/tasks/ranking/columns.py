"""Reading lists and judgements: checking each row, and putting items in order."""

from collections.abc import Callable

import numpy as np

from fourfold.classes import plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.ids import ROUNDED, ROUNDED_PROBLEM
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batches import Batches, hash_texts
from fourfold_server.rows.schema import RECEIVED, REPLACE, ROLE, SEGMENT, TIME, Column
from fourfold_server.store_format import ITEM_BITS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import EMPTY, Table, concatenate
from fourfold_server.tasks.task import Predictions

(_ROUNDED_ITEM,) = hash_texts([ROUNDED], ITEM_BITS)

LIST_COLUMNS = (
    RECEIVED,
    TIME,
    SEGMENT,
    # 0 until the list is served, then one more than the `ADDED` statistics that it has.
    Column("generation", "u1"),
    ROLE,
    Column("served", "<i4"),  # How many items.
    Column("judged", "<i4"),  # How many judgements.
    Column("keeps_zeros", "u1"),  # 0 in a list of format 1, which kept no grade of zero.
    REPLACE,
    Column("start", None),  # Where they begin among those of its batches.
    Column("row", None),
)


# A judgement that an item is not relevant is kept as this grade, since 0 stands for a retraction.
NOT_RELEVANT = float(np.finfo(float).tiny)
# No item has this hash. One judgement of it stands for a zero on every item that its list serves,
# until anything else arrives for the list's id. That halves the work and the room of most lists.
EVERY_ITEM = 0


def highest_grade(ranking: pb.Ranking) -> float:
    return limits.EXPONENTIAL_GRADE if ranking.exponential_gain else limits.GRADE


def read_lists(ranking: pb.Ranking, batches: Batches) -> Predictions:
    """The lists. Their details are their served items in order, and the grades that they bring."""
    lengths = np.concatenate([p.numbers["lengths"] for p in batches.batches]).astype(np.intp)
    batches.reject(
        lengths > limits.LIST_ITEMS, lambda _: f"the list has over {limits.LIST_ITEMS:,} items"
    )
    items = Batches(batches.receipts, per_item=True)
    owner = np.repeat(np.arange(batches.size), lengths)

    def reject(bad_items: Array, reason: Callable[[int], str]) -> None:
        if bad_items.any():
            batches.reject(np.bincount(owner[bad_items], minlength=batches.size) > 0, reason)

    # Items without ids are told apart by their places.
    names = items.hashed("items", ITEM_BITS)
    if names is None or not items.has("items").all():
        names = np.where(
            items.has("items"), 0 if names is None else names, np.arange(items.size) + 1
        )
    reject(names == 0, lambda _: "an item's id is empty")
    reject(names == _ROUNDED_ITEM, lambda _: f"an item's id {ROUNDED_PROBLEM}")
    grades, unserved = EMPTY, items.numbers("unserved", False)
    if (relevance := items.numbers("relevance", 0)) is not None:
        # NaN is an item that is not judged: no comparison below holds for it.
        highest = highest_grade(ranking)
        reject(relevance > highest, lambda _: f"a relevance is above {highest:g}")
        is_zero = (relevance <= 0) & items.has("relevance")
        # An id's zeros can be retracted, so they are kept one by one unless all are alike.
        is_odd = (np.isnan(relevance) | (unserved is not None and unserved)) & items.has("ids")
        one_by_one = (np.bincount(owner[is_odd], minlength=batches.size) > 0)[owner]
        grades = Table(items.size, row=owner, item=names, grade=relevance, retract=False)
        grades = grades.take((relevance > 0) | is_zero & one_by_one)
        grades = grades.replace(grade=np.maximum(grades["grade"], NOT_RELEVANT))
        has_zeros = np.flatnonzero(np.bincount(owner[is_zero & ~one_by_one]))
        zeros = Table(
            len(has_zeros), row=has_zeros, item=EVERY_ITEM, grade=NOT_RELEVANT, retract=False
        )
        grades = concatenate([grades, zeros])

    order = np.arange(items.size) if unserved is None else np.flatnonzero(~unserved)
    if (scores := items.numbers("scores", 0)) is not None:
        finite = np.isfinite(scores)
        reject(
            ~finite if unserved is None else ~(finite | unserved), lambda _: "a score is not finite"
        )
        if not (scored := items.has("scores")).all():
            scores = np.where(scored, scores, -np.arange(items.size))
        order = _by_score(order, owner[order], np.where(finite, scores, 0)[order], items)
    counts = np.bincount(owner[order], minlength=batches.size)
    rows = Table(
        batches.size, row=np.arange(batches.size), start=np.cumsum(counts) - counts, served=counts
    )
    return Predictions(rows, (Table(len(order), item=names[order]), grades))


def _by_score(order: Array, owner: Array, scores: Array, items: Batches) -> Array:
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


def read_judgements(ranking: pb.Ranking, batches: Batches) -> Table:
    gains = ranking.gains
    loose = {plain(event): gain for event, gain in gains.items()}

    def gain(event: str) -> float:
        return gains[event] if event in gains else loose.get(plain(event), np.nan)

    def unknown_event(row: int) -> str:
        known = f"its events are {listed(sorted(gains))}" if gains else "declare `ranking.gains`"
        return f"the monitor has no gain for {quoted(batches.text_at('events', row))}; {known}"

    grade = batches.numbers("relevance", 0)
    grade = np.zeros(batches.size) if grade is None else grade
    highest = highest_grade(ranking)
    batches.reject(~(grade <= highest), lambda _: f"a relevance is NaN or above {highest:g}")
    if (from_events := batches.converted("events", gain, float)) is not None:
        grade = np.where(batches.has("events"), from_events, grade)
        batches.reject(np.isnan(grade), unknown_event)
    retract = batches.each_batch([batch.retract for batch in batches.batches])
    items = batches.hashed("items", ITEM_BITS)
    batches.reject(np.asarray(items == 0), lambda _: "the item's id is empty")
    batches.reject(np.asarray(items == _ROUNDED_ITEM), lambda _: f"the item's id {ROUNDED_PROBLEM}")
    return Table(
        batches.size,
        item=items,
        grade=np.maximum(grade, NOT_RELEVANT),
        retract=retract,
        effective=True,
    )
