"""A classifier's id record, whose label is the number of a class."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import unknown_class
from fourfold_server.rows.records import WORD
from fourfold_server.state import State
from fourfold_server.store_format import BY_RECEIPT, NO_CLASS
from fourfold_server.tally.arrays import Array, running_max, stable_order, starts_of_runs
from fourfold_server.tally.table import Table
from fourfold_server.tasks.records import PackedRecords, cells_and_sums
from fourfold_server.tasks.task import Labelling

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


class RowRecords(PackedRecords):
    def fingerprints(self) -> Array:
        """Of the scores, or where there are none, of the predicted class."""
        return np.where(self._unscored(), self["decided"].astype(WORD), super().fingerprints())

    def _unscored(self) -> Array:
        return np.asarray(np.isnan(self["score"].reshape(len(self), -1)).all(axis=1))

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

    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        super().put_prediction(out, place)
        decided = self["decided"][place]
        out.predicted = self._task.class_names[decided] if decided >= 0 else ""

    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        if (actual := int(self._records["actual"][place])) > _FIRST_EARLY:
            out.classes.append(self._task.class_names[actual])
        else:
            out.classes.append(list(self._monitor.state.early_labels)[_FIRST_EARLY - actual])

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
        return super().rows().replace(unscored=self._unscored())
