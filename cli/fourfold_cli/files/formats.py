"""CSV, JSON Lines, TREC and Parquet, each as named columns that can be read again and again."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fourfold_cli.files.records import (
    as_column,
    decode_all,
    field_names,
    field_values,
    why_no_record,
)

type Reject = Callable[[int, str], None]

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 100  # Exports may put a title and notes above the header.
BLOCK_BYTES = 2 << 20  # Read at a time, and so also the most that one row of CSV may have.
CHUNK_CELLS = 1 << 19  # Read from Parquet at a time: about 4 MB of numbers.

TOTAL = re.compile(r"((grand|overall) )?(totals?|sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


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
    size: int | None = None
    """How many bytes of text to read. A log may be growing all the while."""

    def raw(self) -> pa.NativeFile:
        if self.size is None or self.compression:
            return pa.input_stream(str(self.path), compression=self.compression)
        return pa.OSFile(str(self.path)).get_stream(0, self.size)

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
    is_headless = False
    total_row: int | None = None
    """The number of a last row of sums, once `chunks` has left it out."""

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

    def take_as_headless(self, name: str) -> None:
        """Gives a file's only column this name, and takes what seemed its header for a value."""
        self.names, self.data_start, self.is_empty = [name], self.data_start - 1, False
        self.is_headless = True

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        last = None
        for batch, rows in () if self.is_empty else self._batches(positions[0], reject):
            if last and len(rows):
                yield Chunk([last[0].column(position) for position in positions], last[1])
            last = (batch, rows) if len(rows) else last
        if last:
            batch, rows = last
            if _ends_in_total(batch):
                batch, rows, self.total_row = batch[:-1], rows[:-1], int(rows[-1])
            yield Chunk([batch.column(position) for position in positions], rows)

    def _batches(
        self, first: int, reject: Reject
    ) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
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
                if (filler := self._filler(batch, first)) is not None:
                    batch, rows = batch.filter(~filler), rows[~filler]
                if self.odd_quotes:
                    # Arrow lets a quote that is never closed take in the rest of the file.
                    runs_on = np.asarray(pc.match_substring_regex(batch.columns[-1], "[\r\n]"))
                    for row in rows[runs_on].tolist():
                        reject(row, "a quote is left open, and takes in the lines after it")
                    batch, rows = batch.filter(~runs_on), rows[~runs_on]
                yield batch, rows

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


def _ends_in_total(batch: pa.RecordBatch) -> bool:
    """Whether the last row's first word is such as "Total", and is no usual value of its column."""
    for column in batch.columns:
        if cell := column[-1].as_py().strip():
            return bool(TOTAL.fullmatch(cell)) and pc.equal(column, column[-1]).true_count == 1
    return False


class Trec(Format):
    """A run or its judgements as trec_eval reads them: fields between spaces, and no header."""

    RUN = ("list", "Q0", "item", "position", "score", "run")
    JUDGEMENTS = ("list", "iteration", "item", "relevance")
    LINE = re.compile(r"\S+\s+(Q0|\d+)\s+\S+\s+-?\d+(\s+\S+\s+\S+)?\s*")

    def __init__(self, text: TextFile, names: Sequence[str]) -> None:
        self.text, self.names = text, list(names)

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        next_row, expected = 1, len(self.names)
        for block in self.text.blocks():
            lines = pc.ascii_trim_whitespace(pa.array(block))
            fields = pc.ascii_split_whitespace(lines)
            counts = pc.list_value_length(fields).to_numpy() * np.asarray(pc.not_equal(lines, ""))
            for at in np.flatnonzero((counts != expected) & (counts > 0)).tolist():
                reject(next_row + at, f"the line has {counts[at]} fields, and needs {expected}")
            rows = np.flatnonzero(counts == expected)
            whole = fields.take(rows)
            yield Chunk([pc.list_element(whole, at) for at in positions], rows + next_row)
            next_row += len(block)


class JsonLines(Format):
    """A JSON object on each line."""

    def __init__(self, text: TextFile, wanted: Sequence[str]) -> None:
        self.text = text
        names: dict[str, None] = {}
        # A key such as "label" may first appear on the last line. Searching beats parsing.
        for lines in text.blocks():
            missing = set(map(plain, wanted)) - set(map(plain, names))
            if names and not missing:
                break
            content, keys = plain("".join(lines)), [n.rpartition(".")[2] for n in missing]
            if not names or any(f'{key}":' in content or not key.isascii() for key in keys):
                for record in decode_all(lines):
                    names.update(dict.fromkeys(field_names(record) if type(record) is dict else ()))
        self.names = list(names)

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        next_row = 1
        for lines in self.text.blocks():
            rows, records = [], []
            for row, record in enumerate(decode_all(lines), next_row):
                if type(record) is dict:
                    rows.append(row)
                    records.append(record)
                elif line := lines[row - next_row].strip():
                    reject(row, f"the line {why_no_record(line)}")
            next_row += len(lines)
            columns = [as_column(field_values(records, self.names[at])) for at in positions]
            yield Chunk(columns, np.array(rows, np.int64))


class Parquet(Format):
    """The fields of a struct are columns too, named as `model.score`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self.paths = list(_field_paths(file.schema_arrow))
            self.row_count = file.metadata.num_rows
        self.names = [".".join(path) for path in self.paths]

    def _open(self) -> pa.parquet.ParquetFile:
        import pyarrow.parquet

        # With a buffer, a row group of any size is read a page at a time.
        return pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False)

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        outermost = list(dict.fromkeys(self.paths[position][0] for position in positions))
        next_row = 1
        with self._open() as file:
            for batch in file.iter_batches(CHUNK_CELLS // len(positions) + 1, columns=outermost):
                rows = np.arange(next_row, next_row + batch.num_rows)
                next_row += batch.num_rows
                yield Chunk([self._column(batch, position) for position in positions], rows)

    def _column(self, batch: pa.RecordBatch, position: int) -> pa.Array:
        outermost, *inner = self.paths[position]
        return _simple(pc.struct_field(batch[outermost], inner) if inner else batch[outermost])


def _field_paths(fields: pa.Schema | pa.StructType) -> Iterator[tuple[str, ...]]:
    for field in fields:
        yield (field.name,)
        if pa.types.is_struct(field.type):
            yield from ((field.name, *path) for path in _field_paths(field.type))


def _simple(column: pa.Array) -> pa.Array:
    """The column with its text as plain strings, of Arrow's many ways to hold text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = column.type in (pa.large_string(), pa.string_view())
    return column.cast(pa.string()) if is_text else column
