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

# A role is an option's name, such as "score". "segment:KEY" and "class-score:CLASS" come in many.
NUMBERS = {"score", "class-score", "weight", "amount", "rank", "relevance"}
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


class Reader:
    """Settles what is ambiguous about the file when it is made, so before any row is sent."""

    def __init__(
        self,
        source: Source,
        positions: Mapping[str, int],
        spelling: Spelling,
        labels_only: bool = False,
    ) -> None:
        self.labels_only = labels_only
        self.source = source
        self.positions = dict(positions)
        self.timezone = spelling.timezone
        numeric = [role for role in positions if family(role) in NUMBERS]
        if spelling.decimal or not numeric:
            marks = ["," if spelling.decimal == "comma" else "."] * len(numeric)
        else:
            usual = None if source.format.delimiter == ";" else "."
            marks = decimal_marks(self.scan(numeric), len(numeric), usual)
        self.marks = dict(zip(numeric, marks, strict=True))
        self.date_order = spelling.date_order
        if "time" in positions and not self.date_order:
            self.date_order = date_order(columns[0] for columns in self.scan(["time"]))

    def scan(self, roles: Sequence[str]) -> Iterator[list[pa.Array]]:
        """These roles' columns, as the file has them."""
        positions = [self.positions[role] for role in roles]
        for chunk in self.source.format.chunks(positions, lambda row, reason: None):
            if len(chunk.rows):
                yield chunk.columns

    def read(
        self, rejections: Rejections, rename_class: Callable[[str], str]
    ) -> Iterator[ParsedRows]:
        for chunk in self.source.format.chunks(list(self.positions.values()), rejections.add):
            if len(chunk.rows):
                yield self._convert(chunk, rejections, rename_class)

    def _convert(
        self, chunk: Chunk, rejections: Rejections, rename_class: Callable[[str], str]
    ) -> ParsedRows:
        columns = {}
        readable = np.ones(len(chunk.rows), bool)
        for (role, position), raw in zip(self.positions.items(), chunk.columns, strict=True):
            if role in CLASSES or family(role) in NAMES:
                columns[role] = as_names(raw, rename_class if role in CLASSES else None)
                continue
            if role == "time":
                values, noun = as_times(raw, self.date_order, self.timezone), "a time"
            elif role in self.marks:
                values, noun = as_numbers(raw, self.marks[role]), "a finite number"
            else:
                columns[role] = as_text(raw)
                continue
            bad = ~np.isfinite(values)
            if role == "relevance" and bad.any():
                unjudged = pc.is_in(as_text(raw), pa.array(["", *MISSING]))
                bad &= ~np.asarray(unjudged)
            if role == "time" and self.labels_only and bad.any():
                bad &= ~_is_pending(columns)
            if (bad := np.flatnonzero(bad & readable)).size:
                readable[bad] = False
                name = self.source.format.names[position]
                reasons = (
                    f"{name} {text[:40]!r} is not {noun}" if text else f"{name} is empty"
                    for text in as_text(raw.take(bad[: Rejections.NAMED])).to_pylist()
                )
                rejections.add_many(chunk.rows[bad], reasons)
            columns[role] = values
        return ParsedRows(pa.record_batch(columns), chunk.rows, readable)
