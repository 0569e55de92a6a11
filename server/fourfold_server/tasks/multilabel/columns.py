"""A multi-label monitor's columns, and reading sets of classes by their names."""

from functools import cache

import numpy as np

from fourfold_server.classes import truth, unknown_class
from fourfold_server.names import name_problem, quoted
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import Column
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.columns import DECISION_COLUMNS, MEASURE_COLUMNS, read_classes
from fourfold_server.tasks.task import Task

_UNKNOWN = -1
_NOT_NAMES = "; a list names a row's classes, so give zeros and ones as a mapping by class"


@cache
def columns_for(classes: int) -> tuple[Column, ...]:
    """`actual` and `decided` are 0 in a row that has a label and a prediction."""
    return (
        *DECISION_COLUMNS,
        *MEASURE_COLUMNS,
        Column("score", "<f8", np.nan, classes=classes),
        Column("flagged", "?", classes=classes),
        Column("truth", "?", classes=classes),
    )


def packed(truth: Array) -> Array:
    """Sets as a bit for each class, which is how labels travel. They may be many, and wide."""
    return np.packbits(truth, axis=1, bitorder="little")


def unpacked(sets: Array, classes: int) -> Array:
    """Sets as a boolean column for each class.

    >>> unpacked(packed(np.array([[True, False, True]])), 3).tolist()
    [[True, False, True]]
    """
    lines = sets.T[:, None] >> np.arange(8, dtype=np.uint8)[:, None] & np.uint8(1)
    return lines.reshape(-1, len(sets))[:classes].view(bool).T


def _mark(sets: Array, rows: Array, classes: Array) -> None:
    places = (classes >> 3).astype(np.intp) * len(sets) + rows
    np.bitwise_or.at(sets.T.reshape(-1), places, np.uint8(1) << (classes & 7).astype(np.uint8))


def read_sets(task: Task, monitor: StoredMonitor, batches: Batches) -> Table:
    """The rows' `actual`, and `truth` as `packed`. One name is a set. Rejects unknown classes."""
    sets = np.zeros((batches.size, -(-len(task.class_names) // 8)), np.uint8, order="F")
    labelled = np.zeros(batches.size, bool)
    if (single := read_classes(monitor, batches, "labels", task.class_finder())) is not None:
        labelled = single >= 0
        _mark(sets, np.flatnonzero(labelled), single[labelled])
    if (counts := batches.numbers("label_counts", -1)) is not None:
        labelled |= counts >= 0
        _fill(sets, np.arange(batches.size).repeat(np.maximum(counts, 0)), task, batches)
    monitor.state.classes_used |= bool(labelled.any())
    return Table(batches.size, actual=np.where(labelled, 0, np.int16(NO_CLASS)), truth=sets)


def _fill(sets: Array, owner: Array, task: Task, batches: Batches) -> None:
    """Mark the classes of `label_classes`, each in the row that is its `owner`."""
    items, find = Batches(batches.receipts, per_item=True), task.class_finder()
    numbers = items.converted(
        "label_classes", lambda name: _UNKNOWN if (n := find(name)) is None else n, np.int16
    )
    if numbers is None:
        return

    def reject(bad: Array, is_repeated: bool) -> None:
        places = np.flatnonzero(bad)

        def problem(row: int) -> str:
            name = items.text_at("label_classes", int(places[owner[places].searchsorted(row)]))
            hint = _NOT_NAMES if truth(name) is not None else ""
            if is_repeated:
                return f"the label has the class {quoted(name)} twice{hint}"
            return name_problem("the class", name) or unknown_class(name, task.class_names) + hint

        batches.reject(
            np.bincount(owner[places], minlength=batches.size) > 0, problem, for_label=True
        )

    if not (known := numbers != _UNKNOWN).all():
        reject(~known, is_repeated=False)
    _mark(sets, owner[known], numbers[known])
    # Where 0 and 1 are classes, only a repeat shows that a list is one of indicators.
    for number, name in enumerate(task.class_names):
        if truth(name) is not None:
            repeats = np.bincount(owner[numbers == number], minlength=batches.size) > 1
            reject((numbers == number) & repeats[owner], is_repeated=True)
