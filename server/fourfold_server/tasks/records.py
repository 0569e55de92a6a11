"""Id records of a fixed size: a task's columns, packed in their order.

A record is stored as its XOR with the columns' defaults, less the zeros at the end. So a column
that is not used takes no room, and one can be added at the end without a migration.
"""

import math
from abc import abstractmethod
from functools import cache
from typing import ClassVar, Self, cast

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.rows.records import WORD, Records
from fourfold_server.rows.schema import Column, is_shadow, record_type
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import BY_RECEIPT, NO_CLASS, OVERRULED
from fourfold_server.tally.arrays import Array, mixed, running_max, stable_order, starts_of_runs
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Table
from fourfold_server.tasks.task import IdRecords, Labelling, Predictions, Task

_CHUNK_BYTES = 16 << 20  # Of id records in memory at once.
_NO_LABEL = np.iinfo(np.uint64).max  # As a label's key. So among ties, a retraction comes last.


def records_at_a_time(columns: tuple[Column, ...]) -> int:
    return _CHUNK_BYTES // record_type(columns).itemsize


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


def _view(records: Array, name: str) -> Array:
    return records[name] if name in (records.dtype.names or ()) else records["classes"][name]


@cache
def _blank(columns: tuple[Column, ...]) -> tuple[Array, np.dtype[np.void]]:
    """The words of the record of an id about which nothing is known, and their type."""
    layout = record_type(columns)
    record = np.zeros(1, layout)
    for column in (column for column in columns if column.dtype):
        _view(record, column.name)[:] = column.default
    return record.view(WORD), layout


class PackedRecords(IdRecords):
    """`decided` is `NO_CLASS` in a record with no prediction, and `actual` in one with no label."""

    label_columns: ClassVar[tuple[str, ...]] = ("actual",)

    def __init__(self, task: Task, monitor: StoredMonitor, words: Array) -> None:
        """`words` has a row for each record."""
        self._task, self._monitor, self._words = task, monitor, words
        self._records = records = words.view(_blank(task.columns)[1]).ravel()
        self.received, self.time = records["received"], records["time"]
        self.segment, self.role = records["segment"], records["role"]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, name: str) -> Array:
        """A column, which can be written to."""
        return _view(self._records, name)

    @property
    def predicted(self) -> Array:
        return self["decided"] != NO_CLASS

    @property
    def labelled(self) -> Array:
        return self["actual"] != NO_CLASS

    @property
    def label_time(self) -> Array:
        return self["label_time"]

    @classmethod
    def decoded(cls, task: Task, monitor: StoredMonitor, stored: Records) -> Self:
        blank, _ = _blank(task.columns)
        words = stored.matrix(len(blank))
        return cls(task, monitor, np.bitwise_xor(words, blank, out=words))

    @classmethod
    def of_rows(cls, task: Task, monitor: StoredMonitor, rows: Table) -> Self:
        new = cls(task, monitor, np.tile(_blank(task.columns)[0], (len(rows), 1)))
        stored = {column.name for column in task.columns if column.dtype}
        for name in rows.columns.keys() & stored - set(cls.label_columns):
            new[name][:] = rows[name]
        return new

    def encoded(self) -> Records:
        return Records.of_matrix(self._words ^ _blank(self._task.columns)[0])

    def take(self, index: Array) -> Self:
        return type(self)(self._task, self._monitor, self._words.take(index, axis=0))

    def plus(self, *others: Self) -> Self:
        words = np.concatenate([each._words for each in (self, *others)])
        return type(self)(self._task, self._monitor, words)

    def fingerprints(self) -> Array:
        scores = self["score"].reshape(len(self), -1) + 0.0  # Makes -0 into 0.
        return mixed(scores.view(WORD), np.arange(scores.shape[1])).sum(axis=1)

    def with_labels(self, source: Self, index: Array) -> Self:
        for name in (*self.label_columns, "label_time"):
            self[name][:] = source[name][index]
        return self

    def without_inline_labels(self) -> Self:
        inline = self["label_time"] == 0
        for column in self._task.columns:
            if column.name in self.label_columns:
                self[column.name][inline] = column.default
        return self

    def keep_own_labels(self, own: Self, inline: Table) -> None:
        labelled = own.labelled_by(inline.replace(label_time=0), own.predicted).records
        own = cast(Self, labelled)
        before, is_inline = self._words.copy(), self.labelled & (self.label_time == 0)
        for name in self.label_columns:
            self[name][is_inline] = own[name][is_inline]
        self.role[(self._words != before).any(axis=1)] |= OVERRULED

    def take_stakes_from(self, source: Array) -> Array:
        before = self._words.copy()
        for name in (column.name for column in self._task.columns if column.sums):
            self[name][:] = self[name][source]
        return (self._words != before).any(axis=1)

    def change_from(self, old: Self, taken_back: Array, counted: Array) -> Counts:
        both = old.take(np.flatnonzero(taken_back)), self.take(np.flatnonzero(counted))
        signs = np.repeat(np.array([-1, 1], np.int8), [len(each) for each in both])
        if not len(signs):
            return Counts()
        records = both[0].plus(both[1])
        if self["score"].ndim > 1:  # Each class has an entry, and those are split faster in runs.
            order = stable_order(self._monitor.bucket(records.time))
            records, signs = records.take(order), signs[order]
        rows = records.rows().replace(rows=signs)
        return total([*self._task.count(self._monitor, Predictions(rows))])

    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        if (score := self["score"][place]).ndim:
            scores = zip(self._task.class_names, score.tolist(), strict=True)
            out.class_scores.update({name: s for name, s in scores if not math.isnan(s)})
        elif not math.isnan(score):
            out.score = score
        for name in (column.name for column in self._task.columns if column.sums):
            if name in out.DESCRIPTOR.fields_by_name:
                setattr(out, name, self[name][place])

    def rows(self) -> Table:
        """The records as a table of their task's columns."""
        columns = {}
        for column in (column for column in self._task.columns if column.dtype):
            values = np.ascontiguousarray(self[column.name])
            if not (column.optional and (values == column.default).all()):
                columns[column.name] = values
        return Table(len(self), **columns)


class TruthRecords(PackedRecords):
    """Records whose label is no single class. It is in `truth`, and `actual` is then 0."""

    label_columns = ("actual", "truth")

    @abstractmethod
    def _keys_of(self, truth: Array) -> Array:
        """A 64-bit word for each label, which is the same only for labels that are the same."""

    def labelled_by(self, labels: Table, predicted: Array) -> Labelling:
        new, changing = self.take(np.arange(len(self))), np.zeros(len(labels), bool)
        held = self._keys(self["actual"], self["truth"])
        if labels:
            labels = labels.take(order := stable_order(labels["owner"]))
            owner, times = labels["owner"], labels.full("label_time")
            keys = self._keys(labels.full("actual"), labels["truth"])
            held_turns, turns = np.split(
                _turns(np.r_[self.label_time[owner], times], np.r_[held[owner], keys]), 2
            )
            wins = turns >= np.maximum(running_max(turns, starts_of_runs(owner)), held_turns)
            owner, keys = owner[wins], keys[wins]
            replaced = np.where(starts_of_runs(owner), held[owner], np.roll(keys, 1))
            changing[order[wins]] = (replaced != _NO_LABEL) & (replaced != keys)
            for name in (*self.label_columns, "label_time"):
                new[name][owner] = labels.full(name)[wins]  # The last assignment wins.
        relabelled = self._keys(new["actual"], new["truth"]) != held
        return Labelling(
            new, relabelled | (new.label_time != self.label_time), relabelled, changing
        )

    def _keys(self, actual: Array, truth: Array) -> Array:
        return np.where(actual == NO_CLASS, np.uint64(_NO_LABEL), self._keys_of(truth))


def _turns(times: Array, keys: Array) -> Array:
    """The order of labels. Of those given the very same time, the key decides, and not arrival."""
    ties = keys * ((times > 0) & (times & BY_RECEIPT != BY_RECEIPT))
    order, turns = np.lexsort((ties, times)), np.empty(len(times), np.int64)
    turns[order] = np.cumsum(starts_of_runs(times[order]) | starts_of_runs(ties[order]))
    return turns
