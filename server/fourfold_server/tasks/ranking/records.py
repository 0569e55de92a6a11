"""A ranking monitor's id record: a list as it was served, and the grades of its items.

A record is a run of 64-bit words: two for the stored `LIST_COLUMNS`, the hash of each served item
in order, and a hash and a grade for each item that has a grade.
"""

from typing import Self

import numpy as np

from fourfold_server import limits
from fourfold_server.rows.records import Records
from fourfold_server.rows.schema import record_type
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import ITEM_BITS
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Array, Table, concatenate, spans
from fourfold_server.tasks.ranking.columns import LIST_COLUMNS
from fourfold_server.tasks.ranking.statistics import ADDED, JudgedLists, list_entries, ranks_within
from fourfold_server.tasks.task import IdRecords, Predictions

# A list's place among so many makes one 63-bit key with the hash of an item.
LISTS_AT_A_TIME = 1 << 63 - ITEM_BITS

_HEAD = record_type(LIST_COLUMNS)
_HEAD_WORDS = _HEAD.itemsize // 8


def _keys(counts: Array, items: Array) -> Array:
    return np.repeat(np.arange(len(counts)) << ITEM_BITS, counts) | items


class ListRecords(IdRecords):
    def __init__(
        self, monitor: StoredMonitor, head: Array, served: Array, graded: Array, grades: Array
    ) -> None:
        """`served` has item hashes by list and rank. `graded` has the sorted keys of `grades`."""
        self._monitor, self._head, self._served = monitor, head, served
        self._graded, self._grades = graded, grades
        self._graded_counts = np.bincount(graded >> ITEM_BITS, minlength=len(head))
        self.received, self.time = head["received"], head["time"]
        self.predicted, self.labelled = head["generation"] > 0, self._graded_counts > 0

    @classmethod
    def decoded(cls, monitor: StoredMonitor, stored: Records) -> Self:
        head = stored.padded(_HEAD.itemsize).view(_HEAD).ravel()
        # A class label that was retracted before the monitor had a kind leaves only `received`.
        if (short := stored.lengths % 8 > 0).any():
            stored = Records(stored.lengths * ~short, stored.data[~short.repeat(stored.lengths)])
        words, served = stored.data.view("<i8"), head["served"]
        starts = stored.starts // 8 + _HEAD_WORDS
        graded = np.maximum(stored.lengths // 8 - _HEAD_WORDS - served, 0) // 2
        items, grades = words[spans(starts + served, 2 * graded)].reshape(-1, 2).T
        return cls(
            monitor, head, words[spans(starts, served)], _keys(graded, items), grades.view("<f8")
        )

    def encoded(self, chosen: Array) -> Records:
        served, graded = self._head["served"], self._graded_counts
        lengths = _HEAD_WORDS + served + 2 * graded
        starts = np.cumsum(lengths) - lengths
        words = np.empty(lengths.sum(), "<i8")
        words[spans(starts, np.full(len(starts), _HEAD_WORDS))] = self._head.view("<i8")
        words[spans(starts + _HEAD_WORDS, served)] = self._served
        pairs = np.column_stack([self._graded % (1 << ITEM_BITS), self._grades.view("<i8")])
        words[spans(starts + _HEAD_WORDS + served, 2 * graded)] = pairs.ravel()
        return Records(8 * lengths[chosen], words[chosen.repeat(lengths)].view(np.uint8))

    def joined(self, predictions: Predictions, labels: Table) -> tuple[Self, Array]:
        head, served = self._head.copy(), self._served
        if lists := predictions.rows:
            head["generation"][lists["owner"]] = 1 + len(ADDED)
            for name in ("time", "segment", "served"):
                head[name][lists["owner"]] = lists[name]
            is_new = (head["generation"] != self._head["generation"]).repeat(head["served"])
            served = np.empty(len(is_new), np.int64)
            served[~is_new] = self._served
            served[is_new] = predictions.details[0]["item"][spans(lists["start"], lists["served"])]
        judged = np.bincount(labels.full("owner"), minlength=len(head)) > 0
        return type(self)(self._monitor, head, served, *self._with_grades(labels)), judged

    def _with_grades(self, judgements: Table) -> tuple[Array, Array]:
        """For each item, its highest grade since it was last retracted."""
        if not judgements:
            return self._graded, self._grades
        keys = np.concatenate([self._graded, judgements["owner"] << ITEM_BITS | judgements["item"]])
        order = np.argsort(keys, kind="stable")
        keys, grades = keys[order], np.concatenate([self._grades, judgements["grade"]])[order]
        retracts = np.pad(judgements.full("retract"), (len(self._graded), 0))[order]
        # A run of one item's grades ends with the item, or at a retraction. Only the last counts.
        runs = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]] | retracts)
        keys, grades = keys[runs], np.maximum.reduceat(grades, runs)
        kept = np.r_[keys[1:] != keys[:-1], True] & (grades > 0)
        keys, grades = keys[kept], grades[kept]
        if (too_many := np.bincount(keys >> ITEM_BITS) > limits.GRADED_ITEMS).any():
            excess = too_many[keys >> ITEM_BITS] & ~np.isin(keys, self._graded)
            reason = f"a list has over {limits.GRADED_ITEMS:,} items with grades"
            self._monitor.state.reject_accepted(int(excess.sum()), [reason])
            return keys[~excess], grades[~excess]
        return keys, grades

    def change_from(self, old: Self, changed: Array) -> Counts:
        return Counts(
            lists=concatenate([old._entries(changed).negated(), self._entries(changed)]).netted()
        )

    def _entries(self, chosen: Array) -> Table:
        """The counts of those of the chosen lists that have been served."""
        if not (chosen := chosen & self.predicted).any():
            return EMPTY
        rank = np.zeros(len(self._graded), np.int64)
        if len(rank):
            keys = _keys(self._head["served"], self._served)
            place = np.searchsorted(self._graded, keys)
            # Backwards, so that an item that is served twice keeps its first rank.
            hits = np.flatnonzero(self._graded.take(place, mode="clip") == keys)[::-1]
            rank[place[hits]] = ranks_within(keys >> ITEM_BITS)[hits]
        owner = self._graded >> ITEM_BITS
        order = np.argsort(owner << 32 | rank, kind="stable")
        order = order[chosen[owner[order]]]
        head, ranking = self._head[chosen], self._monitor.settings.ranking
        owner, served = (np.cumsum(chosen) - 1)[owner[order]], head["served"].astype(np.intp)
        cells = Table(len(head), segment=head["segment"], generation=head["generation"])
        cells = cells.replace(bucket=self._monitor.bucket(head["time"]))
        lists = JudgedLists(ranking, served, owner, rank[order], self._grades[order])
        return list_entries(cells, lists, ranking.cutoffs)
