"""Reads the columns that play a role, each as what its role needs, and rejects unreadable rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.formats import Chunk
from fourfold_cli.files.ids import IdType, as_ids, number_mark
from fourfold_cli.files.numbers import as_numbers, decimal_marks
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.files.sets import as_sets
from fourfold_cli.files.source import Source
from fourfold_cli.files.text import MISSING, as_names, as_text
from fourfold_cli.files.times import as_times, date_order
from fourfold_cli.files.vectors import element
from fourfold_server.classes import truth

# A role is an option's name, such as "score". "segment:KEY" and "class-score:CLASS" come in many.
NUMBERS = {"score", "class-score", "confidence", "weight", "amount", "rank", "relevance"}
CLASSES = {"label", "predicted"}
NAMES = {"segment", "event"}
IDS = {"id", "list", "item"}
_PARTLY_LABELLED = "only some classes have a label; add --empty-label none or --empty-label unknown"

type LabelType = Literal["class", "number", "list"]


@dataclass(frozen=True)
class Spelling:
    """What the user has said about how the values are written."""

    decimal: Literal["point", "comma"] | None = None
    date_order: str | None = None
    timezone: str = "UTC"
    label_type: LabelType | None = None
    empty_label: Literal["none", "unknown"] | None = None
    """What an empty cell means, where a row can have any number of classes."""
    classes: tuple[str, ...] = ()
    id_type: IdType | None = None

    def is_number(self, role: str) -> bool:
        return family(role) in NUMBERS or (role == "label" and self.label_type == "number")


class ParsedRows(NamedTuple):
    """A column for each role, with each row's number in the file and whether it is readable."""

    columns: pa.RecordBatch
    numbers: NDArray[np.int64]
    readable: NDArray[np.bool_]

    def only(self, keep: NDArray[np.bool_]) -> ParsedRows:
        if keep.all():
            return self
        return ParsedRows(self.columns.filter(keep), self.numbers[keep], self.readable[keep])


def family(role: str) -> str:
    return role.partition(":")[0]


def _is_pending(columns: Mapping[str, Any]) -> Any:
    """Which rows of a label file have no label or grade yet, and so need no time."""
    role = next((r for r in columns if family(r) in ("label", "class-label", "relevance")), None)
    if role is None or isinstance(column := columns[role], np.ndarray):
        return np.isnan(columns[role] if role else 0.0)
    return np.asarray(column.is_null() if pa.types.is_list(column.type) else pc.equal(column, ""))


def _is_empty(raw: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(as_text(raw), pa.array(["", *MISSING])))


def _as_marks(raw: pa.Array) -> NDArray[np.float64]:
    """1 for each way to write yes, 0 for no, and NaN for anything else."""
    coded = as_names(raw)
    meanings = np.array([truth(name) for name in coded.dictionary.to_pylist()], np.float64)
    # -1 often marks a class as uncertain, and so is not taken for no.
    meanings[np.asarray(pc.starts_with(coded.dictionary, "-"))] = np.nan
    return np.asarray(meanings[coded.indices.to_numpy()])


@dataclass(frozen=True)
class Converter:
    """Turns the raw columns of files or messages into what their roles need."""

    names: Mapping[str, str]
    """Each role's column, in the order in which chunks have them."""
    elements: Mapping[str, int]
    """For a role whose column holds vectors, the element that is meant."""
    marks: Mapping[str, str]
    """The decimal mark of each role that is a number."""
    spelling: Spelling
    labels_only: bool
    id_marks: Mapping[str, str | None]
    """The decimal mark of each role whose ids are formatted numbers."""
    takes_pairs: bool = True
    """Whether a score of two numbers means the second."""

    def convert(
        self, chunk: Chunk, rejections: Rejections, rename_class: Callable[[str], str]
    ) -> ParsedRows:
        columns, spelling = {}, self.spelling
        readable = np.ones(len(chunk.rows), bool)
        for (role, name), raw in zip(self.names.items(), chunk.columns, strict=True):
            if role == "label" and spelling.label_type == "list":
                columns[role] = as_sets(raw, spelling.classes, spelling.empty_label == "none")
                continue
            if role in self.marks:
                values, noun = self._numbers(role, raw), "a finite number"
            elif role == "time":
                values, noun = as_times(raw, spelling.date_order, spelling.timezone), "a time"
            elif family(role) == "class-label":
                values, noun = _as_marks(raw), "0 or 1"
            elif family(role) in CLASSES | NAMES:
                columns[role] = as_names(raw, rename_class if role in CLASSES else None)
                continue
            else:
                columns[role] = self._ids(role, as_ids(raw, self.id_marks.get(role)))
                continue
            bad = ~np.isfinite(values)
            if role == "confidence":
                bad, noun = bad | (values < 0) | (values > 1), "a probability"
            if family(role) in ("relevance", "label", "class-label") and bad.any():
                bad &= ~(empty := _is_empty(raw))
                if family(role) == "class-label" and spelling.empty_label == "none":
                    values[empty] = 0
            if role == "time" and self.labels_only and bad.any():
                bad &= ~_is_pending(columns)
            if (places := np.flatnonzero(bad & readable)).size:
                readable[places] = False
                reasons = (
                    f"{name} {text[:40]!r} is not {noun}" if text else f"{name} is empty"
                    for text in as_text(raw.take(places[: rejections.named])).to_pylist()
                )
                rejections.add_many(chunk.rows[places], reasons)
            columns[role] = values
        marks = [column for role, column in columns.items() if family(role) == "class-label"]
        if marks and not spelling.empty_label:
            gaps = np.isnan(marks)
            partial = gaps.any(axis=0) & ~gaps.all(axis=0) & readable
            rejections.add_many(chunk.rows[partial], itertools.repeat(_PARTLY_LABELLED))
            readable &= ~partial
        return ParsedRows(pa.record_batch(columns), chunk.rows, readable)

    def _ids(self, role: str, ids: pa.Array) -> pa.Array:
        # Rows whose id is NULL are not one row. An item may well be called NA.
        if role in ("id", "list") and (missing := pc.is_in(ids, pa.array(MISSING))).true_count:
            return pc.if_else(missing, "", ids)
        return ids

    def _numbers(self, role: str, raw: pa.Array) -> NDArray[np.float64]:
        if role in self.elements:
            return element(raw, self.elements[role])
        values = as_numbers(raw, self.marks[role])
        is_class_score = role == "score" and self.spelling.label_type != "number"
        if is_class_score and self.takes_pairs and (others := np.isnan(values)).any():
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
        numeric = list(filter(spelling.is_number, positions))
        if spelling.decimal or not numeric:
            marks = ["," if spelling.decimal == "comma" else "."] * len(numeric)
        else:
            usual = None if source.format.delimiter == ";" else "."
            marks = decimal_marks(self.scan(numeric), len(numeric), usual)
        order = spelling.date_order
        if "time" in positions and not order:
            order = date_order(columns[0] for columns in self.scan(["time"]))
        self.has_decimal_commas = is_comma = (
            spelling.decimal == "comma" if spelling.decimal else source.format.delimiter == ";"
        )
        id_marks = {
            role: number_mark(
                (column for (column,) in self.scan([role])),
                spelling.id_type,
                "," if is_comma else ".",
            )
            for role in positions
            if role in IDS
        }
        self.converter = Converter(
            {role: source.names[at] for role, at in positions.items()},
            elements,
            dict(zip(numeric, marks, strict=True)),
            replace(spelling, date_order=order),
            labels_only,
            id_marks,
        )

    def scan(self, roles: Sequence[str]) -> Iterator[list[pa.Array]]:
        """These roles' columns, as the file has them."""
        positions = [self.positions[role] for role in roles]
        return (chunk.columns for chunk in self.source.chunks(positions, lambda row, reason: None))

    def read(
        self, rejections: Rejections, rename_class: Callable[[str], str], base: int, after: int = 0
    ) -> Iterator[ParsedRows]:
        """The rows that follow row `after`, with `base` added to their numbers."""

        def reject(row: int, reason: str) -> None:
            if row > after:
                rejections.add(base + row, reason)

        for chunk in self.source.chunks(list(self.positions.values()), reject):
            if (first := int(np.searchsorted(chunk.rows, after, "right"))) < len(chunk.rows):
                rest = Chunk([c[first:] for c in chunk.columns], base + chunk.rows[first:])
                yield self.converter.convert(rest, rejections, rename_class)
