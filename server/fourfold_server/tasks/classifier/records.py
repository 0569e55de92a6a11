"""A classifier's id record: its task's columns, packed in their order.

A record is stored as its XOR with the columns' defaults, less the zeros at the end. So a column
that is not used takes no room, and one can be added at the end without a migration.
"""

from typing import Any, Self

import numpy as np

from fourfold_server import limits
from fourfold_server.classes import unknown_class
from fourfold_server.rows.records import Records
from fourfold_server.rows.schema import record_type
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Array, Table
from fourfold_server.tasks.task import IdRecords, Predictions, Task

_FIRST_EARLY = -2  # Labels sent before any prediction are kept by name, and count down from here.


def early_label(state: State, name: str) -> int | None:
    """A stand-in for a class's number, while the monitor's classes are still open."""
    if name not in state.early_labels:
        if len(state.early_labels) >= 2 * limits.CLASSES:
            return None
        state.early_labels[name] = len(state.early_labels)
    return _FIRST_EARLY - state.early_labels[name]


def _blank(task: Task) -> Array:
    """The bytes of the record of an id about which nothing is known."""
    defaults = tuple(column.default for column in task.columns if column.dtype)
    return np.array([defaults], record_type(task.columns)).view(np.uint8)


class RowRecords(IdRecords):
    def __init__(self, task: Task, monitor: StoredMonitor, records: Array) -> None:
        self._task, self._monitor, self._records = task, monitor, records
        self.received, self.time = records["received"], records["time"]
        self.predicted, self.labelled = (
            records["decided"] != NO_CLASS,
            records["actual"] != NO_CLASS,
        )

    @classmethod
    def decoded(cls, task: Task, monitor: StoredMonitor, stored: Records) -> Self:
        blank = _blank(task)
        records = (stored.padded(len(blank)) ^ blank).view(record_type(task.columns))
        return cls(task, monitor, records.ravel())

    def encoded(self, chosen: Array) -> Records:
        width = self._records.itemsize
        data = self._records[chosen].view(np.uint8).reshape(-1, width) ^ _blank(self._task)
        lengths = width - (data[:, ::-1] != 0).argmax(axis=1)
        return Records(lengths, data[np.arange(width) < lengths[:, None]])

    def joined(self, predictions: Predictions, labels: Table) -> tuple[Self, Array]:
        new, rows = self._records.copy(), predictions.rows
        for name in rows.columns.keys() & set(new.dtype.names or ()) - {"actual"}:
            new[name][rows["owner"]] = rows[name]
        new["actual"][labels.full("owner")] = labels["actual"]  # The last assignment wins.
        self._name_early_labels(new)
        return type(self)(self._task, self._monitor, new), new["actual"] != self._records["actual"]

    def _name_early_labels(self, records: Array) -> None:
        """Give the early labels that now have a prediction their classes' numbers."""
        early = np.flatnonzero(
            (records["actual"] <= _FIRST_EARLY) & (records["decided"] != NO_CLASS)
        )
        if not len(early):
            return
        state, classes = self._monitor.state, self._monitor.settings.classes
        found = map(self._task.class_finder(), state.early_labels)
        numbers = np.array([NO_CLASS if number is None else number for number in found])
        names = _FIRST_EARLY - records["actual"][early]
        records["actual"][early] = numbers[names]
        unknown = names[numbers[names] == NO_CLASS]
        state.classes_used |= len(unknown) < len(early)
        reasons = [unknown_class(list(state.early_labels)[name], classes) for name in unknown[:1]]
        state.reject_accepted(len(unknown), reasons)

    def change_from(self, old: Self, changed: Array) -> Counts:
        both = [each._records[changed & each.predicted] for each in (old, self)]
        if not len(records := np.concatenate(both)):
            return Counts()
        columns: dict[str, Any] = {"rows": np.repeat(np.array([-1, 1], np.int8), [*map(len, both)])}
        for column in (column for column in self._task.columns if column.dtype):
            values = np.ascontiguousarray(records[column.name])
            if not (column.optional and (values == column.default).all()):
                columns[column.name] = values
        unscored = np.isnan(columns["score"].reshape(len(records), -1)[:, 0])
        rows = Table(len(records), unscored=unscored, **columns)
        return total([*self._task.count(self._monitor, Predictions(rows))])
