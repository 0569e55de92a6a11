"""Exit codes, and output that needs no tables."""

import csv
import io
import re
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING

import click
from google.protobuf.message import Message

if TYPE_CHECKING:
    from fourfold.tables import Cell, Table

# Where a spreadsheet would see a formula begin. Some split a line at semicolons, quoted or not.
FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@])')


class Exit(IntEnum):
    """A failed gate and an unreachable server must not look alike to a release script."""

    OK = 0
    FAILED = 1
    ERROR = 2
    TOO_LITTLE_DATA = 3
    INTERRUPTED = 130


def printable(content: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or reverse a line."""
    if content.isprintable():
        return content
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in content)


def print_csv(table: Table) -> None:
    """Prints UTF-8 with numbers in full. An undefined number is an empty cell."""
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_csv_cell, table.columns))
    writer.writerows([_csv_cell(row.get(name)) for name in table.columns] for row in table.rows)
    click.echo(out.getvalue().encode(), nl=False)


def _csv_cell(cell: Cell) -> Cell:
    """Text that a spreadsheet would run gets an apostrophe.

    >>> [_csv_cell(cell) for cell in ("=1+1", "a;-b", -0.5, 3.0)]
    ["'=1+1", "a;'-b", -0.5, 3]
    """
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(cell, str):
        return FORMULA_START.sub("'", printable(cell))
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def print_json(message: Message, one_line: bool = False) -> None:
    from google.protobuf.json_format import MessageToJson

    click.echo(
        MessageToJson(
            message,
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
            indent=None if one_line else 2,
            sort_keys=True,
        )
    )
