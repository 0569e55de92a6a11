"""Text and tables for people. Nothing printed through here is read as markup or escape codes."""

import io
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.output import printable

type Cell = str | Text
ABSENT = "-"


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[Cell]], left: Sequence[int] = (0,)
) -> Table:
    """Columns at the `left` positions hold words and may wrap. Figures are never cut short."""
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for position, header in enumerate(headers):
        if position in left:
            grid.add_column(text(header), overflow="fold")
        else:
            grid.add_column(text(header), justify="right", no_wrap=True, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def fitted(headers: Sequence[str], rows: Sequence[Sequence[Cell]], width: int) -> Table:
    """A table of a name and figures, less the columns on the right that the width cannot hold."""
    widths = [
        max(len(line) for cell in column for line in str(cell).split("\n")) + 2
        for column in zip(headers, *rows, strict=True)
    ]
    widths[0] = min(widths[0], width // 3)
    while len(widths) > 2 and sum(widths) - 2 > width:
        widths.pop()
    return table(headers[: len(widths)], (row[: len(widths)] for row in rows))


def bullets(lines: Iterable[str], style: str = "") -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style=style)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row("*", text(line))
    return grid


def count(value: float) -> str:
    """A number of rows, a sum of weights or a cost."""
    if value == 0 or ((abs(value) >= 1000 or value.is_integer()) and abs(value) < 1e15):
        return f"{value:,.0f}"
    return f"{value:.2f}" if 0.1 <= abs(value) < 1000 else f"{value:.3g}"


def rate(value: float) -> str:
    if abs(value) >= 100 or not math.isfinite(value):
        return count(value)
    return f"{value:.2e}" if 0 < abs(value) < 1e-4 else f"{value:.4f}"


def score(value: float) -> str:
    """A score to six digits, marked if rounded: it could then decide some rows the other way.

    >>> score(0.25), score(1 / 3)
    ('0.25', '~0.333333')
    """
    short = f"{value:.6g}"
    return short if float(short) == value else f"~{short}"


def percent(part: float, whole: float) -> str:
    if not whole:
        return ABSENT
    # One missing row in a million must not read as 100%.
    return "100%" if part == whole else f"{min(part / whole, 0.999):.1%}"


def plural(number: float, noun: str, nouns: str = "") -> str:
    return f"{count(float(number))} {noun if number == 1 else nouns or noun + 's'}"


def figure(value: pb.Value | None) -> str:
    return rate(value.value) if value is not None and value.HasField("value") else ABSENT


def optional(message: Message, field: str, spell: Callable[[float], str] = rate) -> str:
    """A numeric field that may be absent, which is not the same as zero."""
    may_be_absent = message.DESCRIPTOR.fields_by_name[field].has_presence
    if may_be_absent and not message.HasField(field):
        return ABSENT
    return spell(getattr(message, field))


def interval(value: pb.Value) -> str:
    return f"{rate(value.ci_low)} to {rate(value.ci_high)}" if value.HasField("ci_low") else ""


def moment(time: Timestamp) -> str:
    return f"{time.ToDatetime(UTC):%Y-%m-%d %H:%M}" if time.seconds else ABSENT


def period(start: Timestamp, end: Timestamp) -> str:
    return f"{moment(start)} to {moment(end)} UTC" if start.seconds and end.seconds else ""


def segment_name(segments: Mapping[str, str], keys: Sequence[str]) -> str:
    return ", ".join(segments.get(key) or "(none)" for key in keys)


def word(enum_name: str) -> str:
    """VERDICT_TOO_LITTLE_DATA is "too little data"."""
    return enum_name.partition("_")[2].lower().replace("_", " ")
