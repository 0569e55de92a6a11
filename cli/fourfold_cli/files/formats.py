"""CSV, JSON Lines and Parquet, each as named columns that can be read again and again."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

Reject = Callable[[int, str], None]

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 100  # Exports may put a title and notes above the header.
BLOCK_BYTES = 2 << 20  # Read at a time, and so also the most that one row of CSV may have.
CHUNK_CELLS = 1 << 19  # Read from Parquet at a time: about 4 MB of numbers.

_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def plain(name: str) -> str:
    """A column's name without case, spaces, hyphens and underscores.

    >>> plain("Event_Time") == plain("event time")
    True
    """
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


@dataclass(frozen=True)
class Chunk:
    """Some rows of the columns that were asked for, and each row's number in the file."""

    columns: list[pa.Array]
    rows: NDArray[np.int64]


@dataclass(frozen=True)
class TextFile:
    """A file of text, compressed or not."""

    path: Path
    compression: str | None
    encoding: str

    def raw(self) -> pa.NativeFile:
        return pa.input_stream(str(self.path), compression=self.compression)

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.raw(), self.encoding) as lines:
            yield from lines

    def blocks(self) -> Iterator[list[str]]:
        """The lines, about a megabyte at a time."""
        with io.TextIOWrapper(self.raw(), self.encoding) as lines:
            while block := lines.readlines(1 << 20):
                yield block


class Format(ABC):
    names: list[str]
    delimiter = ""
    title_rows = 0

    @abstractmethod
    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        """Reads the columns at these positions of `names`. The same call gives the same chunks."""


class Delimited(Format):
    """CSV or the like. Its header is the line that, split somehow, has the most wanted names."""

    def __init__(self, text: TextFile, wanted: Sequence[str], odd_quotes: bool) -> None:
        self.text = text
        self.odd_quotes = odd_quotes
        lines = list(islice(text.lines(), HEADER_SEARCH_LINES))
        keys = {plain(name) for name in wanted}
        best = (-1, -1)
        for start in range(len(lines)):
            for delimiter in DELIMITERS:
                reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
                try:
                    names = next(reader)
                except csv.Error:
                    continue
                merit = (len(keys & {plain(name) for name in names}), len(names))
                if merit > best:
                    best = merit
                    self.names = [name.strip() for name in names]
                    self.delimiter = delimiter
                    self.title_rows = sum(bool(s.strip(DELIMITERS + " \n")) for s in lines[:start])
                    self.data_start = start + reader.line_num
        if best[0] < 0:
            raise csv.Error("no header was found")
        self.is_empty = self.data_start == len(lines) < HEADER_SEARCH_LINES

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        if self.is_empty:
            return
        skipped: list[int] = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            skipped.append(row.number)
            if row.text.strip(self.delimiter + " \t\x1a"):
                reject(
                    row.number,
                    f"the header has {row.expected_columns} fields, "
                    f"and this row has {row.actual_columns}",
                )
            return "skip"

        names = [str(position) for position in range(len(self.names))]
        is_utf8 = self.text.encoding == "utf-8-sig"
        reader = pyarrow.csv.open_csv(
            self.text.raw(),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # Rows have numbers only without threads.
                block_size=BLOCK_BYTES,
                skip_rows=self.data_start,
                column_names=names,
                encoding="utf8" if is_utf8 else self.text.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        next_row = self.data_start + 1
        for batch in reader:
            if batch.num_rows:
                rows = np.arange(next_row, next_row + batch.num_rows + len(skipped))
                rows = rows[~np.isin(rows, skipped)][: batch.num_rows] if skipped else rows
                next_row = int(rows[-1]) + 1
                skipped[:] = [row for row in skipped if row >= next_row]
                if (filler := self._filler(batch, positions[0])) is not None:
                    batch, rows = batch.filter(~filler), rows[~filler]
                if self.odd_quotes:
                    # Arrow lets a quote that is never closed take in the rest of the file.
                    runs_on = np.asarray(pc.match_substring_regex(batch.columns[-1], "[\r\n]"))
                    for row in rows[runs_on].tolist():
                        reject(row, "a quote is left open, and takes in the lines after it")
                    batch, rows = batch.filter(~runs_on), rows[~runs_on]
                yield Chunk([batch.column(position) for position in positions], rows)

    def _filler(self, batch: pa.RecordBatch, first: int) -> NDArray[np.bool_] | None:
        """Marks empty rows, and the header where joined files repeat it."""
        empty, header = np.ones((2, batch.num_rows), bool)
        for position in (first, *range(batch.num_columns)):
            cells = pc.ascii_trim(batch.column(position), " \t\x1a")
            empty &= np.asarray(pc.equal(cells, ""))
            header &= np.asarray(pc.equal(cells, self.names[position]))
            if not (empty.any() or header.any()):
                return None
        filler: NDArray[np.bool_] = empty | header
        return filler


class JsonLines(Format):
    """A JSON object on each line.

    Numbers keep their spelling, so a long id loses no digits and a key may change its type.
    """

    def __init__(self, text: TextFile, wanted: Sequence[str]) -> None:
        self.text = text
        keys: dict[str, Any] = {}
        # A key such as "label" may first appear on the last line. Searching beats parsing.
        for lines in text.blocks():
            missing = set(map(plain, wanted)) - set(map(plain, keys))
            if keys and not missing:
                break
            content = plain("".join(lines))
            if not keys or any(f'"{name}":' in content or not name.isascii() for name in missing):
                for record in _decode_lines(lines):
                    keys.update(record if isinstance(record, dict) else {})
        self.names = list(keys)

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        keys = [self.names[position] for position in positions]
        next_row = 1
        for lines in self.text.blocks():
            rows, records = [], []
            for row, record in enumerate(_decode_lines(lines), next_row):
                if type(record) is dict:
                    rows.append(row)
                    records.append(record)
                elif lines[row - next_row].strip():
                    reject(row, "the line is not one JSON object")
            next_row += len(lines)
            columns = [_json_texts([record.get(key) for record in records]) for key in keys]
            yield Chunk(columns, np.array(rows, np.int64))


def _decode(content: str) -> Any:
    try:
        return _JSON.decode(content)
    except (ValueError, RecursionError):
        return None


def _decode_lines(lines: list[str]) -> list[Any]:
    """A value or None for each line. One call for all of them is three times as fast."""
    values = _decode(f"[{','.join(lines)}]") or []
    return values if len(values) == len(lines) else list(map(_decode, lines))


def _json_texts(values: list[Any]) -> pa.Array:
    texts = [v if v is None or type(v) is str else json.dumps(v) for v in values]
    return pa.array(texts, pa.string())


class Parquet(Format):
    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        # With a buffer, a row group of any size is read a page at a time.
        self.file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        self.names = self.file.schema_arrow.names
        self.row_count = self.file.metadata.num_rows
        # Before version 21, Arrow reads these as plain bytes unless it wrote the file itself.
        self.uuids = {c.path for c in self.file.schema if c.logical_type.type == "UUID"}

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        names = [self.names[position] for position in positions]
        size = CHUNK_CELLS // len(names) + 1
        next_row = 1
        for batch in self.file.iter_batches(size, columns=list(dict.fromkeys(names))):
            rows = np.arange(next_row, next_row + batch.num_rows)
            next_row += batch.num_rows
            yield Chunk([self._column(batch, name) for name in names], rows)

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        column = _simple(batch.column(name))
        return column.cast(pa.uuid()) if name in self.uuids else column


def _simple(column: pa.Array) -> pa.Array:
    """The column with its text as plain strings, of Arrow's many ways to hold text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = column.type in (pa.large_string(), pa.string_view())
    return column.cast(pa.string()) if is_text else column
