"""Reads JSON messages as rows. Each is judged alone, so that no result depends on the polls."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.consuming.topic import Polled
from fourfold_cli.files import lists
from fourfold_cli.files.formats import Chunk
from fourfold_cli.files.reader import IDS, NUMBERS, Converter, ParsedRows, family
from fourfold_cli.files.records import (
    Record,
    as_column,
    decode,
    decode_all,
    field_values,
    why_no_record,
)
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.files.vectors import split_index
from fourfold_cli.sending import calls
from fourfold_cli.sending.job import SendJob
from fourfold_server.classes import truth

logger = logging.getLogger("fourfold.consume")

_OF_ITEMS = ("item", "score", "rank", "relevance")
_REGISTRY_PREFIX = 5  # A zero byte and a schema's number, which a schema registry's clients add.


class Parsed(NamedTuple):
    """Messages, the call that sends their rows, and the bad ones by their places."""

    polled: Polled
    call: calls.Call | None
    bad: dict[int, str]
    left_out: int = 0
    """How many lie outside the period that is replayed."""


class Period(NamedTuple):
    """In Unix seconds, without its end."""

    since: float
    until: float

    def holds(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (self.since <= times) & (times < self.until)


class MessageReader:
    """With a `period`, it leaves out the messages of other times, even bad ones."""

    def __init__(self, job: SendJob, existing: pb.Monitor, period: Period | None = None) -> None:
        self._job, self._existing, self._period = job, existing, period
        self._spelling = job.spelling(existing)
        self._has_lists = job.ranked and not job.labels_only
        self._required, self._optional = _roles(job)
        fields = {role: role for role in self._optional} | self._required | dict(job.columns)
        elements = {}
        for role, name in fields.items():
            vector, index = split_index(name)
            if index is not None and family(role) in NUMBERS:
                fields[role], elements[role] = vector, index
        positive = job.positive or existing.positive
        self._takes_pairs = not positive or bool(truth(positive))
        self._fields, self._elements = dict(sorted(fields.items())), elements
        self._unseen = {fields[role] for role in job.columns}

    def read(self, polled: Polled) -> Parsed:
        rejections = Rejections(named=1 << 30)
        numbers, records = _objects(polled.values, rejections)
        values = {role: field_values(records, name) for role, name in self._fields.items()}
        if records and self._unseen:
            self._warn_of_unseen(values)
        for role in self._optional:  # A column that is empty throughout says as much as none.
            if values[role].count(None) == len(records):
                del values[role]
        if self._has_lists:
            numbers, values = _as_lines(numbers, values, self._fields, rejections)
        rows = self._rows(polled, numbers, values, rejections) if len(numbers) else None
        wanted = np.ones(len(polled.values), bool)
        if self._period:
            wanted = self._period.holds(_times(polled, rows))
            rows = rows and rows.only(wanted[rows.numbers])
        call = self._call(rows, rejections) if rows and len(rows.numbers) else None
        bad = {place: reason for place, reason in reversed(rejections.first) if wanted[place]}
        left_out = int(np.count_nonzero(~wanted))
        return Parsed(polled, call if call and len(call.numbers) else None, bad, left_out)

    def _rows(
        self, polled: Polled, numbers: Any, values: dict[str, list[Any]], rejections: Rejections
    ) -> ParsedRows:
        job, spelling = self._job, self._spelling
        mark = "," if job.decimal == "comma" else "."
        converter = Converter(
            {role: self._fields[role] for role in values},
            self._elements,
            {r: mark for r in values if spelling.is_number(r)},
            spelling,
            job.labels_only,
            dict.fromkeys(IDS, mark if job.id_type == "number" else None),
            self._takes_pairs,
        )
        chunk = Chunk(list(map(as_column, values.values())), numbers)
        columns, _, readable = converter.convert(chunk, rejections, str)
        for role in self._required.keys() - NUMBERS:
            missing = np.asarray(chunk.columns[list(values).index(role)].is_null()) & readable
            rejections.add_many(
                numbers[missing], itertools.repeat(f"it has no {self._fields[role]}")
            )
            readable &= ~missing
        if "time" not in values:
            columns = columns.append_column("time", pa.array(polled.times[numbers]))
        return ParsedRows(columns, numbers, readable)

    def _call(self, rows: ParsedRows, rejections: Rejections) -> calls.Call:
        if not self._has_lists:
            return calls.of_rows(self._job, self._existing, rows, rejections)
        lines = pa.table(lists.lines_of(rows, rows.numbers))
        return calls.of_lists(self._job, lists.group(lines, rejections))

    def _warn_of_unseen(self, values: dict[str, list[Any]]) -> None:
        for role, name in self._fields.items():
            if name in self._unseen and values[role].count(None) == len(values[role]):
                logger.warning("None of the first messages has a field %r.", name)
        self._unseen = set()


def _times(polled: Polled, rows: ParsedRows | None) -> NDArray[np.float64]:
    """The time of each message's row, or its timestamp if that cannot be read."""
    times = polled.times.copy()
    if rows:
        own = rows.columns["time"].to_numpy(zero_copy_only=False)
        times[rows.numbers] = np.where(np.isnan(own), times[rows.numbers], own)
    return times


def _roles(job: SendJob) -> tuple[dict[str, str], list[str]]:
    """The fields that a message must have, and those that are read without an option if it does."""
    defaults = job.defaults()
    if job.labels_only:
        needed = [*defaults, *(job.columns.keys() & {"id", "label", "list", "item", "event"})]
        return {role: role for role in needed}, []
    if job.ranked:
        return {"item": "item"}, [role for role in defaults if role == "relevance"]
    needed = ["predicted"] if "confidence" in job.columns else []
    if "score" in defaults and "predicted" not in job.columns:
        needed = ["score"]
    optional = [role for role in (*defaults, "id") if role not in (*needed, *job.columns, "score")]
    return {role: role for role in needed}, optional


def _objects(values: Sequence[bytes | None], rejections: Rejections) -> tuple[Any, list[Record]]:
    """The messages that are JSON objects, and the place of each."""
    try:
        decoded = decode_all(list(map(bytes.decode, values)))  # type: ignore[arg-type]
    except TypeError, UnicodeDecodeError:
        decoded = [None] * len(values)
    if set(map(type, decoded)) == {dict}:
        return np.arange(len(values)), decoded
    numbers, records = [], []
    for number, (value, record) in enumerate(zip(values, decoded, strict=True)):
        if type(record := record if record is not None else _decode(value)) is dict:
            numbers.append(number)
            records.append(record)
        elif value:
            rejections.add(number, f"it {why_no_record(value.decode(errors='replace'))}")
        else:
            rejections.add(number, "it is empty")
    return np.array(numbers, np.int64), records


def _decode(value: bytes | None) -> Any:
    if value and value[0] == 0:
        value = value[_REGISTRY_PREFIX:]
    try:
        return decode((value or b"").decode("utf-8-sig"))
    except UnicodeDecodeError:
        return None


def _as_lines(
    numbers: Any, values: dict[str, list[Any]], fields: dict[str, str], rejections: Rejections
) -> tuple[Any, dict[str, list[Any]]]:
    """A line for each item, as in a file, from messages that each hold a list in arrays."""
    lines: dict[str, list[Any]] = {role: [] for role in values}
    owners = []
    for place, number in enumerate(numbers.tolist()):
        cells = {role: column[place] for role, column in values.items()}
        if not (count := len(cells["item"]) if type(cells["item"]) is list else 0):
            rejections.add(number, f"{fields['item']} is not an array of items")
            continue
        for role, cell in cells.items():
            if role not in _OF_ITEMS or (cell is None and role == "relevance"):
                cells[role] = [cell] * count
        if odd := [r for r, cell in cells.items() if type(cell) is not list or len(cell) != count]:
            rejections.add(number, f"{fields[odd[0]]} is not an array of {count} numbers")
            continue
        owners += [number] * count
        for role, cell in cells.items():
            lines[role] += cell
    return np.array(owners, np.int64), lines
