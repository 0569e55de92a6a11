"""The columns that every classifier's rows have, and reading classes by their names."""

import math
from collections.abc import Callable

import numpy as np

from fourfold.classes import plain
from fourfold_server.classes import unknown_class
from fourfold_server.errors import Invalid
from fourfold_server.names import listed, name_problem, quoted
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
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table
from fourfold_server.tasks.labels import kind_hint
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
WEIGHT_COLUMN = amount_column("weight", "weights", 1.0, _weight_sums)
MEASURE_COLUMNS = (
    WEIGHT_COLUMN,
    amount_column("amount", "amounts", 0.0, _amount_sums),
)


def read_classes(
    monitor: StoredMonitor, batches: Batches, field: str, find: Callable[[str], int | None]
) -> Array | None:
    """A column of class names as their numbers. Rejects the rows whose class is not found."""

    def number(text: str) -> int:
        if (found := find(text) if text.strip() else NO_CLASS) is None:
            return _UNKNOWN
        # -1 spells no only while nobody has said that the classes are 0 and 1, and the reverse.
        if monitor.state.classes_named and found >= 0 and _mixes_negatives(monitor, text, found):
            return _UNKNOWN
        monitor.state.classes_used |= found >= 0
        return found

    def problem(row: int) -> str:
        text, classes = batches.text_at(field, row), monitor.settings.classes
        otherwise = unknown_class(text, classes) if classes else _TOO_MANY_NAMES
        return name_problem("the class", text) or otherwise + kind_hint(text, classes)

    if (numbers := batches.converted(field, number, np.int16)) is not None:
        batches.reject(numbers == _UNKNOWN, problem, for_label=field == "labels")
    return numbers


def _mixes_negatives(monitor: StoredMonitor, text: str, found: int) -> bool:
    classes = monitor.settings.classes
    return found < len(classes) and {plain(text), plain(classes[found])} == {"0", "-1"}


def class_numbers(task: Task, batch: Batch) -> Array:
    """The number of each class that a batch scores. Raises for a class that is unknown."""
    classes, names = task.settings.classes, batch.scored_classes
    if not names or list(names) == classes[:]:
        return np.arange(len(names), dtype=np.int16)
    numbers = list(map(task.class_finder(), names))
    if None in numbers:
        raise Invalid(f"class_scores: {unknown_class(names[numbers.index(None)], classes)}")
    if len(set(numbers)) < len(names):
        raise Invalid(f"class_scores names a class twice: {listed(names)}")
    return np.array(numbers, np.int16)


def read_class_scores(task: Task, batches: Batches) -> tuple[Array, Array]:
    """The numbers of the classes that batches score, and a column of scores for each.

    Batches that are read together all score the same classes. Rejects scores that are not finite.
    """
    each = []
    for batch in batches.batches:
        numbers = class_numbers(task, batch)
        is_in_order = (numbers[1:] > numbers[:-1]).all()
        each.append(batch.class_scores if is_in_order else batch.class_scores[np.argsort(numbers)])
    scored, given = np.sort(numbers), np.concatenate(each, axis=1).T

    def problem(row: int) -> str:
        place = int(np.argmin(np.isfinite(given[row])))
        name = quoted(task.settings.classes[scored[place]])
        return f"the score of {name} is {not_finite(given[row, place])}"

    batches.reject(~np.asarray(np.isfinite(given).all(axis=1)), problem)
    return scored, given


def of_every_class(scored: Array, given: Array, classes: int) -> Array:
    """What `read_class_scores` gave as a column for each class, with NaN for those left out."""
    if len(scored) == classes:
        return given
    scores = np.full((len(given), classes), np.nan, order="F")
    scores[:, scored] = given
    return scores


def not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"
