"""A row's columns. Each is declared once; its check, its id record and its counts follow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fourfold_server import limits
from fourfold_server.rows.batches import Batches
from fourfold_server.store_format import MARKED_SHADOW, NOT_SERVED
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    dtype: str | None  # In the id record. None if it serves only on the way there.
    default: float = 0
    # Reads and checks it, or gives None if no batch has it. Absent if the task works it out.
    read: Callable[[Batches], Array | None] | None = None
    # What a row adds to the counts for it, by names in `store_format.SUMS`.
    sums: Callable[[Table], dict[str, Array]] | None = None
    optional: bool = False  # Left out of a table in which every row has the default.
    classes: int | None = None  # For one that has a value for each class, how many there are.


# Every task's rows have these, and ingest fills them in.
RECEIVED = Column("received", "<u4")
TIME = Column("time", "<u4")
SEGMENT = Column("segment", "<i2")


def _read_role(batches: Batches) -> Array:
    shadows = [bool(batch.declaration and batch.declaration.shadow) for batch in batches.batches]
    return batches.each_batch(shadows) * np.uint8(MARKED_SHADOW | NOT_SERVED)


def is_shadow(role: Array) -> Array | None:
    """The `shadow` key of the counts of rows with these roles. None if they are all served."""
    return (role & NOT_SERVED != 0).view(np.int8) if role.any() else None


def _read_replace(batches: Batches) -> Array:
    replacing = batches.each_batch([batch.replace for batch in batches.batches]).view(np.int8)
    if not replacing.any():
        return replacing
    times = batches.numbers("times", np.nan)
    modes: Array = np.where(np.isnan(np.nan if times is None else times), REPLACING_IN_TIME, 1)
    return modes * replacing


REPLACING_IN_TIME = (
    2  # As `replace`, beside 0 and 1: the row keeps the time of the one it replaces.
)
ROLE = Column("role", "u1", read=_read_role)
REPLACE = Column("replace", None, read=_read_replace)


def amount_column(
    name: str, field: str, default: float, sums: Callable[[Table], dict[str, Array]]
) -> Column:
    """An optional number from 0 to 1e15. A row with any other is rejected."""

    def read(batches: Batches) -> Array | None:
        def problem(row: int) -> str:
            value = values[row]  # type: ignore[index]
            fault = "NaN" if math.isnan(value) else "negative" if value < 0 else "above 1e15"
            return f"the {name} is {fault}"

        if (values := batches.numbers(field, default)) is not None:
            batches.reject(~((values >= 0) & (values <= limits.WEIGHT)), problem)
        return values

    return Column(name, "<f8", default, read, sums, optional=True)


def record_type(columns: Iterable[Column]) -> np.dtype[np.void]:
    """The stored columns, packed in their order and padded to whole 64-bit words.

    Those that have a value for each class come last, under `classes` and class by class, so that
    adding a class only makes the record longer.
    """
    stored = [column for column in columns if column.dtype]
    fields: list[Any] = [(c.name, c.dtype) for c in stored if c.classes is None]
    if of_class := [column for column in stored if column.classes is not None]:
        fields.append(("classes", [(c.name, c.dtype) for c in of_class], (of_class[0].classes,)))
    packed = np.dtype(fields)
    names = packed.names or ()
    formats, size = [packed[name] for name in names], -(-packed.itemsize // 8) * 8
    return np.dtype({"names": names, "formats": formats, "itemsize": size})


def check_declared(rows: Table, columns: Iterable[Column]) -> None:
    """Raises for a column that would otherwise be lost on its way to the id record."""
    if undeclared := rows.columns.keys() - {"rows", *(column.name for column in columns)}:
        raise KeyError(f"the task does not declare the columns {sorted(undeclared)}")
