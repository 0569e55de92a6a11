"""A classifier's id record: its task's columns, packed in their order.

A record is stored as its XOR with the columns' defaults, less the zeros at the end. So a column
that is not used takes no room, and one can be added at the end without a migration.
"""

import math
from functools import cache
from typing import Any, Self

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import unknown_class
from fourfold_server.rows.records import WORD, Records
from fourfold_server.rows.schema import Column, is_shadow, record_type
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import BY_RECEIPT, NO_CLASS
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import (
    Array,
    Table,
    mixed,
    running_max,
    stable_order,
    starts_of_runs,
)
from fourfold_server.tasks.task import IdRecords, Labelling, Predictions, Task

_FIRST_EARLY = -2  # Labels sent before any prediction are kept by name, and count down from here.


def early_label(state: State, name: str) -> int | None:
    """A stand-in for a class's number, while the monitor's classes are still open."""
    if name not in state.early_labels:
        if len(state.early_labels) >= 2 * limits.CLASSES:
            return None
        state.early_labels[name] = len(state.early_labels)
    return _FIRST_EARLY - state.early_labels[name]


def _turns(times: Array, ranks: Array) -> Array:
    """The order of labels. Of those given the very same time, arrival must not decide."""
    return np.where(times > 0, times | np.minimum(ranks, BY_RECEIPT - 1), 0)


def cells_and_sums(task: Task, monitor: StoredMonitor, rows: Table) -> Table:
    """Each row's cell, and what it adds to the sums. Where `rows` is -1, it is taken back."""
    sign, unsigned = rows["rows"], rows.replace(rows=None)
    base = Table(len(rows), rows=sign, bucket=monitor.bucket(rows["time"]))
    base = base.replace(segment=rows["segment"], shadow=is_shadow(rows["role"]))
    for column in task.columns:
        if column.sums and column.name in rows:
            sums = column.sums(unsigned).items()
            base = base.replace(**{n: each * sign if sign.ndim else each for n, each in sums})
    return base


@cache
def _blank(columns: tuple[Column, ...]) -> tuple[Array, np.dtype[np.void]]:
    """The words of the record of an id about which nothing is known, and their type."""
    layout = record_type(columns)
    record = np.zeros(1, layout)
    record[0] = tuple(column.default for column in columns if column.dtype)
    return record.view(WORD), layout


class RowRecords(IdRecords):
    def __init__(self, task: Task, monitor: StoredMonitor, words: Array) -> None:
        """`words` has a row for each record."""
        self._task, self._monitor, self._words = task, monitor, words
        self._records = records = words.view(_blank(task.columns)[1]).ravel()
        self.received, self.time = records["received"], records["time"]
        self.segment, self.role = records["segment"], records["role"]

    @property
    def predicted(self) -> Array:
        return self._records["decided"] != NO_CLASS  # type: ignore[no-any-return]

    @property
    def labelled(self) -> Array:
        return self._records["actual"] != NO_CLASS  # type: ignore[no-any-return]

    @property
    def label_time(self) -> Array:
        return self._records["label_time"]

    @classmethod
    def decoded(cls, task: Task, monitor: StoredMonitor, stored: Records) -> Self:
        blank, _ = _blank(task.columns)
        words = stored.matrix(len(blank))
        return cls(task, monitor, np.bitwise_xor(words, blank, out=words))

    @classmethod
    def of_rows(cls, task: Task, monitor: StoredMonitor, rows: Table) -> Self:
        new = cls(task, monitor, np.tile(_blank(task.columns)[0], (len(rows), 1)))
        for name in rows.columns.keys() & set(new._records.dtype.names or ()) - {"actual"}:
            new._records[name] = rows[name]
        return new

    def encoded(self) -> Records:
        return Records.of_matrix(self._words ^ _blank(self._task.columns)[0])

    def take(self, index: Array) -> Self:
        return type(self)(self._task, self._monitor, self._words.take(index, axis=0))

    def plus(self, *others: Self) -> Self:
        words = np.concatenate([each._words for each in (self, *others)])
        return type(self)(self._task, self._monitor, words)

    def fingerprints(self) -> Array:
        """Of the scores, or where there are none, of the predicted class."""
        scores = self._records["score"].reshape(len(self._records), -1) + 0.0  # Makes -0 into 0.
        of_scores = mixed(scores.view(WORD), np.arange(scores.shape[1])).sum(axis=1)
        unscored = np.isnan(scores).all(axis=1)
        return np.where(unscored, self._records["decided"].astype(WORD), of_scores)

    def labelled_by(self, labels: Table, predicted: Array) -> Labelling:
        old, new = self._records, self.take(np.arange(len(self._records)))
        changing = np.zeros(len(labels), bool)
        if labels:
            order = stable_order(labels["owner"])
            owner, actual = labels["owner"][order], labels.full("actual")[order]
            times, is_first = labels.full("label_time")[order], starts_of_runs(owner)
            rank = self._ranks_by_name()
            turns = _turns(times, rank[actual])
            held = _turns(old["label_time"][owner], rank[old["actual"][owner]])
            wins = turns >= np.maximum(running_max(turns, is_first), held)
            order, owner, actual = order[wins], owner[wins], actual[wins]
            replaced = np.where(starts_of_runs(owner), old["actual"][owner], np.roll(actual, 1))
            changing[order] = (replaced != NO_CLASS) & (rank[replaced] != rank[actual])
            new._records["actual"][owner] = actual  # The last assignment wins.
            new._records["label_time"][owner] = times[wins]
        new._name_early_labels(predicted)
        relabelled = new._records["actual"] != old["actual"]
        touched = relabelled | (new._records["label_time"] != old["label_time"])
        return Labelling(new, touched, relabelled, changing)

    def _ranks_by_name(self) -> Array:
        """For each value of `actual`, its name's place in sorted order. A retraction comes last.

        Numbers would not do: a label that waits by name has another number than its class.
        """
        classes, find = self._monitor.settings.classes, self._task.class_finder()
        early = [
            name if (number := find(name)) is None else classes[number]
            for name in reversed(self._monitor.state.early_labels)
        ]
        names, ranks = np.unique([*classes, *early], return_inverse=True)
        return np.append(ranks, len(names))

    def _name_early_labels(self, predicted: Array) -> None:
        """Give the early labels that now have a prediction their classes' numbers."""
        actual = self._records["actual"]
        if not len(early := np.flatnonzero((actual <= _FIRST_EARLY) & predicted)):
            return
        state, classes = self._monitor.state, self._monitor.settings.classes
        found = map(self._task.class_finder(), state.early_labels)
        numbers = np.array([NO_CLASS if number is None else number for number in found])
        names = _FIRST_EARLY - actual[early]
        actual[early] = numbers[names]
        unknown = names[numbers[names] == NO_CLASS]
        self._records["label_time"][early[numbers[names] == NO_CLASS]] = 0
        state.classes_used |= len(unknown) < len(early)
        reasons = [unknown_class(list(state.early_labels)[name], classes) for name in unknown[:1]]
        state.reject_accepted(len(unknown), reasons)

    def with_labels(self, source: Self, index: Array) -> Self:
        for name in ("actual", "label_time"):
            self._records[name] = source._records[name][index]
        return self

    def without_inline_labels(self) -> Self:
        self._records["actual"][self._records["label_time"] == 0] = NO_CLASS
        return self

    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        record, names = self._records[place], self._task.class_names
        if record["score"].ndim:
            scores = zip(names, record["score"].tolist(), strict=True)
            out.class_scores.update({name: s for name, s in scores if not math.isnan(s)})
        elif not math.isnan(record["score"]):
            out.score = record["score"]
        out.predicted = names[record["decided"]] if record["decided"] >= 0 else ""
        out.weight, out.amount = record["weight"], record["amount"]

    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        if (actual := int(self._records["actual"][place])) > _FIRST_EARLY:
            out.classes.append(self._task.class_names[actual])
        else:
            out.classes.append(list(self._monitor.state.early_labels)[_FIRST_EARLY - actual])

    def take_stakes_from(self, source: Array) -> Array:
        before = self._words.copy()
        for name in ("weight", "amount"):
            self._records[name] = self._records[name][source]
        return (self._words != before).any(axis=1)  # type: ignore[no-any-return]

    def change_from(self, old: Self, taken_back: Array, counted: Array) -> Counts:
        both = old.take(np.flatnonzero(taken_back)), self.take(np.flatnonzero(counted))
        signs = np.repeat(np.array([-1, 1], np.int8), [len(each._records) for each in both])
        if not len(signs):
            return Counts()
        rows = both[0].plus(both[1]).rows().replace(rows=signs)
        return total([*self._task.count(self._monitor, Predictions(rows))])

    def pair_entries(self) -> Table:
        """The values are the scores. Each class is a stratum, and so are the unlabelled."""
        rows = self.rows()
        scores = rows["score"].reshape(len(rows), -1)
        return cells_and_sums(self._task, self._monitor, rows).replace(
            **{key: rows[key] for key in ("actual", "decided", "decided_by")},
            cheapest=rows.columns.get("cheapest", np.int16(NO_CLASS)),
            stratum=rows["actual"] - NO_CLASS,
            values=scores[:, :1] if rows["unscored"].all() else scores,
        )

    def rows(self) -> Table:
        """The records as a table of their task's columns."""
        columns: dict[str, Any] = {}
        for column in (column for column in self._task.columns if column.dtype):
            values = np.ascontiguousarray(self._records[column.name])
            if not (column.optional and (values == column.default).all()):
                columns[column.name] = values
        unscored = np.isnan(columns["score"].reshape(len(self._records), -1)).all(axis=1)
        return Table(len(self._records), unscored=unscored, **columns)
