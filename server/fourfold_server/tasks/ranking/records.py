"""A ranking monitor's id record: a list as it was served, and the judgements of its items.

A record is a run of 64-bit words: the stored `LIST_COLUMNS`, the hash of each served item in order,
and three words for each judgement that can still matter: its item, its grade and its time.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, cast

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.rows.batches import hash_texts
from fourfold_server.rows.records import WORD, Records
from fourfold_server.rows.schema import is_shadow, record_type
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import ITEM_BITS, NO_CLASS, OVERRULED
from fourfold_server.tally.arrays import (
    Array,
    mixed,
    running_max,
    spans,
    starts_of_runs,
    take_ragged,
)
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table, concatenate
from fourfold_server.tasks.ranking.columns import EVERY_ITEM, LIST_COLUMNS, NOT_RELEVANT
from fourfold_server.tasks.ranking.statistics import (
    ADDED,
    JUDGED,
    MAYBE_JUDGED,
    JudgedLists,
    entry_for_each,
    list_entries,
    ranks_within,
)
from fourfold_server.tasks.task import IdRecords, Labelling, Predictions

# A list's place among so many makes one 63-bit key with the hash of an item.
LISTS_AT_A_TIME = 1 << 63 - ITEM_BITS

_HEAD = record_type(LIST_COLUMNS)
_HEAD_WORDS = _HEAD.itemsize // WORD.itemsize
_JUDGEMENT = np.dtype([("item", "<i8"), ("grade", "<f8"), ("time", "<i8")])  # Grade 0 retracts.
_JUDGEMENT_WORDS = _JUDGEMENT.itemsize // WORD.itemsize


def _keys(counts: Array, items: Array) -> Array:
    return np.repeat(np.arange(len(counts)) << ITEM_BITS, counts) | items


class ListRecords(IdRecords):
    def __init__(
        self, monitor: StoredMonitor, head: Array, served: Array, judgements: Array
    ) -> None:
        """Items come by list and rank. Judgements come by list, item and time."""
        self._monitor, self._head, self._served, self._judgements = (
            monitor,
            head,
            served,
            judgements,
        )
        self.received, self.time = head["received"], head["time"]
        self.segment, self.role = head["segment"], head["role"]

    @property
    def predicted(self) -> Array:
        return self._head["generation"] > 0

    @property
    def labelled(self) -> Array:
        owner = np.arange(len(self._head)).repeat(self._head["judged"])
        return np.bincount(owner[self._judgements["grade"] > 0], minlength=len(self._head)) > 0

    @property
    def label_time(self) -> Array:
        latest = np.zeros(len(self._head), np.int64)
        np.maximum.at(
            latest, np.arange(len(latest)).repeat(self._head["judged"]), self._judgements["time"]
        )
        return latest

    @classmethod
    def decoded(cls, monitor: StoredMonitor, stored: Records) -> Self:
        starts, words = stored.end_to_end()
        head = words[starts[:, None] + np.arange(_HEAD_WORDS)].view(_HEAD).ravel()
        served, judged = head["served"], head["judged"] * _JUDGEMENT_WORDS
        judgements = words[spans(starts + _HEAD_WORDS + served, judged)].view(_JUDGEMENT)
        items = words[spans(starts + _HEAD_WORDS, served)].view("<i8")
        return cls(monitor, head, items, judgements)._with_each_zero()

    def _with_each_zero(self) -> Self:
        """Puts a judgement of each served item in the place of one of `EVERY_ITEM`."""
        if not (stands_for_all := self._judgements["item"] == EVERY_ITEM).any():
            return self
        head = self._head
        owner = np.arange(len(head)).repeat(head["judged"])
        lists = owner[stands_for_all]
        zeros = self._judgements[stands_for_all].repeat(head["served"][lists])
        zeros["item"] = take_ragged(self._served, head["served"], lists)
        both = np.concatenate([zeros, self._judgements[~stands_for_all]])
        owner = np.concatenate([lists.repeat(head["served"][lists]), owner[~stands_for_all]])
        self._judgements = both.take(np.lexsort((both["time"], both["item"], owner)))
        head["judged"] = np.bincount(owner, minlength=len(head))
        return self

    @classmethod
    def of_rows(cls, monitor: StoredMonitor, predictions: Predictions) -> Self:
        lists, served = predictions.rows, np.empty(0, np.int64)
        head = np.zeros(len(lists), _HEAD)
        if lists:
            head["generation"], head["keeps_zeros"] = 1 + len(ADDED), 1
            for name in ("time", "segment", "role", "served"):
                head[name] = lists[name]
            served = predictions.details[0]["item"][spans(lists["start"], lists["served"])]
        return cls(monitor, head, served, np.empty(0, _JUDGEMENT))

    def respelt(self, spellings: Mapping[str, str]) -> Self:
        """Gives the items that have one of these spellings the hash of the one that it maps to."""
        if spellings:
            old, new = (hash_texts(side, ITEM_BITS) for side in (spellings, spellings.values()))
            order = np.argsort(old)
            for items in (self._served, self._judgements["item"]):
                place = order.take(np.searchsorted(old, items, sorter=order), mode="clip")
                items[:] = np.where(old[place] == items, new[place], items)
            in_order = np.lexsort((self._judgements["time"], self._judgement_keys()))
            self._judgements = self._judgements[in_order]
        return self

    def encoded(self) -> Records:
        served, judged = self._head["served"], self._head["judged"] * _JUDGEMENT_WORDS
        lengths = _HEAD_WORDS + served.astype(np.int64) + judged
        starts, words = np.cumsum(lengths) - lengths, np.empty(lengths.sum(), WORD)
        words[starts[:, None] + np.arange(_HEAD_WORDS)] = self._head.view(WORD).reshape(
            -1, _HEAD_WORDS
        )
        words[spans(starts + _HEAD_WORDS, served)] = self._served.view(WORD)
        words[spans(starts + _HEAD_WORDS + served, judged)] = self._judgements.view(WORD)
        return Records.of_lengths(lengths, words)

    def take(self, index: Array) -> Self:
        served = take_ragged(self._served, self._head["served"], index)
        judgements = take_ragged(self._judgements, self._head["judged"], index)
        return type(self)(self._monitor, _joined_heads([self._head], index), served, judgements)

    def plus(self, *others: Self) -> Self:
        parts = (self, *others)
        served = np.concatenate([part._served for part in parts])
        judgements = np.concatenate([part._judgements for part in parts])
        return type(self)(
            self._monitor, _joined_heads([p._head for p in parts]), served, judgements
        )

    def fingerprints(self) -> Array:
        """Of the served items in their order."""
        counts = self._head["served"]
        ranks = ranks_within(np.arange(len(counts)).repeat(counts))
        running = np.cumsum(np.pad(mixed(self._served.view(WORD), ranks), (1, 0)))
        return np.diff(running[np.r_[0, np.cumsum(counts)]])  # type: ignore[no-any-return]

    def labelled_by(self, labels: Table, predicted: Array) -> Labelling:
        """An item's grade is its highest since it was last retracted.

        A judgement is kept for as long as some retraction could make it the highest.
        """
        count, held = len(self._head), len(self._judgements)
        if not labels:
            return Labelling(self, np.zeros(count, bool), np.zeros(count, bool), np.zeros(0, bool))
        new, retract = np.empty(len(labels), _JUDGEMENT), labels["retract"]
        new["item"], new["grade"] = labels["item"], np.where(retract, 0, labels["grade"])
        new["time"] = labels["label_time"] | retract  # It follows the grades of its own time.
        both, old_keys = np.concatenate([self._judgements, new]), self._judgement_keys()
        keys = np.concatenate([old_keys, labels["owner"] << ITEM_BITS | new["item"]])
        # Latest first within each item, so that what outdoes a judgement comes before it.
        order = np.lexsort((both["time"], keys))[::-1]
        is_first, grade = starts_of_runs(keys[order]), both["grade"][order]
        so_far = running_max(np.where(grade > 0, grade, np.inf), is_first)
        order = order[is_first | (so_far > np.roll(so_far, 1))][::-1]
        order = self._within_limit(order, keys[order], old_keys)
        owner, head = keys[order] >> ITEM_BITS, _joined_heads([self._head])
        head["judged"] = np.bincount(owner, minlength=count)
        records = type(self)(self._monitor, head, self._served, both.take(order))
        touched = np.bincount(owner[order >= held], minlength=count) > 0
        changing = np.zeros(len(labels), bool)
        if held:
            was, now = (each._grade_of(keys[held:]) for each in (self, records))
            changing[order[order >= held] - held] = True
            changing &= (was > 0) & (was != now)
        return Labelling(records, touched, touched, changing)

    def _within_limit(self, order: Array, keys: Array, old_keys: Array) -> Array:
        if (too_many := np.bincount(keys >> ITEM_BITS) > limits.GRADED_ITEMS).any():
            excess = too_many[keys >> ITEM_BITS] & ~np.isin(keys, old_keys)
            reason = f"a list has over {limits.GRADED_ITEMS:,} items with grades"
            self._monitor.state.reject_accepted(int(excess.sum()), [reason])
            return order[~excess]
        return order

    def _judgement_keys(self) -> Array:
        return _keys(self._head["judged"], self._judgements["item"])

    def _grades(self) -> tuple[Array, Array]:
        """The ascending keys of the items that have a grade above zero, and their grades."""
        graded = self._judgements["grade"] > NOT_RELEVANT
        keys, grades = self._judgement_keys()[graded], self._judgements["grade"][graded]
        is_highest = starts_of_runs(keys)  # A later one is kept only if it is lower.
        return keys[is_highest], grades[is_highest]

    def _grade_of(self, keys: Array) -> Array:
        graded, grades = self._grades()
        place = np.searchsorted(graded, keys)
        found: Array = np.where(
            np.append(graded, -1)[place] == keys, np.append(grades, 0)[place], 0
        )
        return found

    def with_labels(self, source: Self, index: Array) -> Self:
        self._judgements = take_ragged(source._judgements, source._head["judged"], index)
        self._head["judged"] = source._head["judged"][index]
        return self

    def without_inline_labels(self) -> Self:
        dated = self._judgements["time"] > 0
        owner = np.arange(len(self._head)).repeat(self._head["judged"])
        self._head["judged"] = np.bincount(owner[dated], minlength=len(self._head))
        self._judgements = self._judgements[dated]
        return self

    def _inline_labels(self) -> Table:
        """The judgements that came with lists, as labels whose `owner` is their record."""
        owner, judgements = (
            np.arange(len(self._head)).repeat(self._head["judged"]),
            self._judgements,
        )
        labels = Table(len(owner), owner=owner, item=judgements["item"], grade=judgements["grade"])
        return labels.take(judgements["time"] == 0).replace(retract=False, label_time=0)

    def _labels_of_ids(self, owner: Array, source: Array) -> tuple[Self, Array]:
        """An id has the judgements that came with any of its lists."""
        place, labels = np.cumsum(is_first := starts_of_runs(owner)) - 1, self._inline_labels()
        ids, labels = (
            self.take(np.flatnonzero(is_first)),
            labels.replace(owner=place[labels["owner"]]),
        )
        return cast(Self, ids.labelled_by(labels, ids.predicted).records), place

    def keep_own_labels(self, own: Self, inline: Table) -> None:
        if not (shared := self._inline_labels()):
            return
        labels = concatenate([own._inline_labels(), inline.replace(place=None, label_time=0)])
        parts = []
        for start in range(0, len(self._head), LISTS_AT_A_TIME):
            stop = min(start + LISTS_AT_A_TIME, len(self._head))
            some, owner = self.take(np.arange(start, stop)), labels.full("owner").astype(np.int64)
            chosen = (owner >= start) & (owner < stop)
            # Not those that the id has rejected for their number.
            keys = (owner - start) << ITEM_BITS | labels.full("item").astype(np.int64)
            chosen &= np.isin(keys, some._judgement_keys())
            its_own = labels.replace(owner=owner - start).take(chosen)
            labelling = some.without_inline_labels().labelled_by(its_own, some.predicted)
            parts.append(cast(Self, labelling.records))
        self.with_labels(parts[0].plus(*parts[1:]), np.arange(len(self._head)))
        self.role[shared["owner"]] |= OVERRULED

    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        one = self.take(np.array([place]))
        out.relevance.extend(one._grade_of(one._served).tolist())

    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        _, grades = self.take(np.array([place]))._grades()
        out.grades.extend(sorted(grades.tolist(), reverse=True))

    def change_from(self, old: Self, taken_back: Array, counted: Array) -> Counts:
        terms = [entries.negated() for entries in old._entries(taken_back)] + [
            *self._entries(counted)
        ]
        return Counts(lists=concatenate(terms).netted())

    def _entries(self, chosen: Array) -> Iterator[Table]:
        """The counts of the chosen lists."""
        for cells, lists in self._judged_in_parts(chosen):
            yield list_entries(cells, lists, self._monitor.settings.ranking.cutoffs)

    def pair_entries(self) -> Table:
        cutoffs = self._monitor.settings.ranking.cutoffs
        parts = self._judged_in_parts(self.predicted)
        return concatenate([entry_for_each(cells, lists, cutoffs) for cells, lists in parts])

    def _judged_in_parts(self, chosen: Array) -> Iterator[tuple[Table, JudgedLists]]:
        """The chosen lists, some at a time, with each one's cell, `generation` and `actual`."""
        places = np.flatnonzero(chosen)
        for start in range(0, len(places), LISTS_AT_A_TIME):
            whole = len(places) == len(chosen) <= LISTS_AT_A_TIME
            some = self if whole else self.take(places[start : start + LISTS_AT_A_TIME])
            head = some._head
            cells = Table(
                len(head), bucket=self._monitor.bucket(head["time"]), segment=head["segment"]
            )
            cells = cells.replace(shadow=is_shadow(head["role"]), generation=head["generation"])
            actual = np.where(some.labelled, JUDGED, NO_CLASS).astype(np.int8)
            yield (
                cells.replace(actual=np.where(head["keeps_zeros"], actual, np.int8(MAYBE_JUDGED))),
                some.judged(),
            )

    def judged(self) -> JudgedLists:
        """What the statistics are taken of. There may be at most `LISTS_AT_A_TIME` lists."""
        graded, grades = self._grades()
        rank = np.zeros(len(graded), np.int64)
        if len(rank):
            keys = _keys(self._head["served"], self._served)
            place = np.searchsorted(graded, keys)
            # Backwards, so that an item that is served twice keeps its first rank.
            hits = np.flatnonzero(graded.take(place, mode="clip") == keys)[::-1]
            rank[place[hits]] = ranks_within(keys >> ITEM_BITS)[hits]
        owner, served = graded >> ITEM_BITS, self._head["served"].astype(np.intp)
        order = np.argsort(owner << 32 | rank, kind="stable")
        ranking = self._monitor.settings.ranking
        return JudgedLists(ranking, served, owner[order], rank[order], grades[order])


def _joined_heads(heads: Sequence[Array], index: Array | None = None) -> Array:
    """Copied as words, since NumPy would drop the padding at the end of each."""
    words = np.concatenate([head.view(WORD).reshape(-1, _HEAD_WORDS) for head in heads])
    return (words if index is None else words.take(index, axis=0)).view(_HEAD).ravel()
