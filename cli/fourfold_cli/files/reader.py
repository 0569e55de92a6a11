"""Reads the columns that play a role, each as what its role needs, and rejects unreadable rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.formats import Chunk
from fourfold_cli.files.numbers import as_numbers, decimal_marks
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.files.source import Source
from fourfold_cli.files.text import MISSING, as_names, as_text
from fourfold_cli.files.times import as_times, date_order
from fourfold_cli.files.vectors import element

# A role is an option's name, such as "score". "segment:KEY" and "class-score:CLASS" come in many.
NUMBERS = {"score", "class-score", "confidence", "weight", "amount", "rank", "relevance"}
CLASSES = {"label", "predicted"}
NAMES = {"segment", "event"}


@dataclass(frozen=True)
class Spelling:
    """What the user has said about how the file is written."""

    decimal: Literal["point", "comma"] | None = None
    date_order: str | None = None
    timezone: str = "UTC"


@dataclass(frozen=True)
class ParsedRows:
    """A column for each role, with each row's number in the file and whether it is readable."""

    columns: pa.RecordBatch
    numbers: NDArray[np.int64]
    readable: NDArray[np.bool_]

    def only(self, keep: NDArray[np.bool_]) -> "ParsedRows":
        if keep.all():
            return self
        return ParsedRows(self.columns.filter(keep), self.numbers[keep], self.readable[keep])


def family(role: str) -> str:
    return role.partition(":")[0]


def _is_pending(columns: Mapping[str, Any]) -> Any:
    """Which rows of a label file have no label or grade yet, and so need no time."""
    if "label" in columns:
        return np.asarray(pc.equal(columns["label"], ""))
    return np.isnan(columns.get("relevance", 0.0))


@dataclass(frozen=True)
class Converter:
    """Turns the raw columns of files or messages into what their roles need."""

    names: Mapping[str, str]
    """Each role's column, in the order in which chunks have them."""
    elements: Mapping[str, int]
    """For a role whose column holds vectors, the element that is meant."""
    marks: Mapping[str, str]
    """The decimal mark of each role that is a number."""
    date_order: str | None
    timezone: str
    labels_only: bool

    def convert(
        self, chunk: Chunk, rejections: Rejections, rename_class: Callable[[str], str]
    ) -> ParsedRows:
        columns = {}
        readable = np.ones(len(chunk.rows), bool)
        for (role, name), raw in zip(self.names.items(), chunk.columns, strict=True):
            if family(role) in CLASSES | NAMES:
                columns[role] = as_names(raw, rename_class if role in CLASSES else None)
                continue
            if role == "time":
                values, noun = as_times(raw, self.date_order, self.timezone), "a time"
            elif role in self.marks:
                values, noun = self._numbers(role, raw), "a finite number"
            else:
                columns[role] = as_text(raw)
                continue
            bad = ~np.isfinite(values)
            if role == "confidence":
                bad, noun = bad | (values < 0) | (values > 1), "a probability"
            if role == "relevance" and bad.any():
                unjudged = pc.is_in(as_text(raw), pa.array(["", *MISSING]))
                bad &= ~np.asarray(unjudged)
            if role == "time" and self.labels_only and bad.any():
                bad &= ~_is_pending(columns)
            if (bad := np.flatnonzero(bad & readable)).size:
                readable[bad] = False
                reasons = (
                    f"{name} {text[:40]!r} is not {noun}" if text else f"{name} is empty"
                    for text in as_text(raw.take(bad[: rejections.named])).to_pylist()
                )
                rejections.add_many(chunk.rows[bad], reasons)
            columns[role] = values
        return ParsedRows(pa.record_batch(columns), chunk.rows, readable)

    def _numbers(self, role: str, raw: pa.Array) -> NDArray[np.float64]:
        if role in self.elements:
            return element(raw, self.elements[role])
        values = as_numbers(raw, self.marks[role])
        if role == "score" and (others := np.isnan(values)).any():
            # Of a classifier's two probabilities, the second is that of class 1.
            values = values.copy()
            values[others] = element(raw.filter(others), 1, size=2)
        return values


class Reader:
    """Settles what is ambiguous about the file when it is made, so before any row is sent."""

    def __init__(
        self,
        source: Source,
        positions: Mapping[str, int],
        elements: Mapping[str, int],
        spelling: Spelling,
        labels_only: bool = False,
    ) -> None:
        self.source = source
        self.positions = dict(positions)
        numeric = [role for role in positions if family(role) in NUMBERS]
        if spelling.decimal or not numeric:
            marks = ["," if spelling.decimal == "comma" else "."] * len(numeric)
        else:
            usual = None if source.format.delimiter == ";" else "."
            marks = decimal_marks(self.scan(numeric), len(numeric), usual)
        order = spelling.date_order
        if "time" in positions and not order:
            order = date_order(columns[0] for columns in self.scan(["time"]))
        self.converter = Converter(
            {role: source.names[at] for role, at in positions.items()},
            elements,
            dict(zip(numeric, marks, strict=True)),
            order,
            spelling.timezone,
            labels_only,
        )

    def scan(self, roles: Sequence[str]) -> Iterator[list[pa.Array]]:
        """These roles' columns, as the file has them."""
        positions = [self.positions[role] for role in roles]
        return (chunk.columns for chunk in self.source.chunks(positions, lambda row, reason: None))

    def read(
        self, rejections: Rejections, rename_class: Callable[[str], str], after: int = 0
    ) -> Iterator[ParsedRows]:
        """The rows whose numbers are above `after`."""

        def reject(row: int, reason: str) -> None:
            if row > after:
                rejections.add(row, reason)

        for chunk in self.source.chunks(list(self.positions.values()), reject):
            if (first := int(np.searchsorted(chunk.rows, after, "right"))) < len(chunk.rows):
                rest = Chunk([column[first:] for column in chunk.columns], chunk.rows[first:])
                yield self.converter.convert(rest, rejections, rename_class)
