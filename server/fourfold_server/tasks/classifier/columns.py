"""The columns that every classifier's rows have, and reading classes by their names."""

import math
from collections.abc import Callable

import numpy as np

from fourfold_server.classes import unknown_class
from fourfold_server.errors import Invalid
from fourfold_server.names import listed, name_problem
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.schema import (
    RECEIVED,
    REPLACE,
    ROLE,
    SEGMENT,
    TIME,
    Column,
    amount_column,
)
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import GIVEN, NO_CLASS
from fourfold_server.tally.table import Array, Table
from fourfold_server.tasks.task import Task

_UNKNOWN = np.iinfo(np.int16).min
_TOO_MANY_NAMES = "the labels have more different names than a monitor can have classes"


def _weight_sums(rows: Table) -> dict[str, Array]:
    return {"weight": rows["weight"], "weight_squared": rows["weight"] ** 2}


def _amount_sums(rows: Table) -> dict[str, Array]:
    weighted = rows["amount"] * rows["weight"]
    return {"amount": weighted, "amount_squared": weighted**2}


DECISION_COLUMNS: tuple[Column, ...] = (
    RECEIVED,
    Column("actual", "<i2", NO_CLASS),
    Column("decided", "<i2", NO_CLASS),
    TIME,
    SEGMENT,
    Column("decided_by", "<i2", GIVEN),
    Column("label_time", "<i8"),
    ROLE,
    REPLACE,
    Column("unscored", None),
)
MEASURE_COLUMNS = (
    amount_column("weight", "weights", 1.0, _weight_sums),
    amount_column("amount", "amounts", 0.0, _amount_sums),
)


def read_classes(
    monitor: StoredMonitor, batches: Batches, field: str, find: Callable[[str], int | None]
) -> Array | None:
    """A column of class names as their numbers. Rejects the rows whose class is not found."""

    def number(text: str) -> int:
        if (found := find(text) if text.strip() else NO_CLASS) is None:
            return _UNKNOWN
        monitor.state.classes_used |= found >= 0
        return found

    def problem(row: int) -> str:
        text, classes = batches.text_at(field, row), monitor.settings.classes
        otherwise = unknown_class(text, classes) if classes else _TOO_MANY_NAMES
        return name_problem("the class", text) or otherwise

    if (numbers := batches.converted(field, number, np.int16)) is not None:
        batches.reject(numbers == _UNKNOWN, problem, for_label=field == "labels")
    return numbers


def class_columns(task: Task, batch: Batch) -> dict[int, Array]:
    """A batch's class scores, by the number of their class. Raises for a class that is unknown."""
    classes = task.settings.classes
    if not batch.class_scores or list(batch.class_scores) == classes:
        return dict(enumerate(batch.class_scores.values()))
    find, columns = task.class_finder(), {}
    for name, column in batch.class_scores.items():
        if (number := find(name)) is None:
            raise Invalid(f"class_scores: {unknown_class(name, classes)}")
        columns[number] = column
    if len(columns) < len(batch.class_scores):
        raise Invalid(f"class_scores names a class twice: {listed(batch.class_scores)}")
    return columns


def not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"
