"""Opens a file or standard input, whatever its name, by what its first bytes say it is."""

import codecs
import csv
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

import click
import numpy as np
import pyarrow as pa
import xxhash

from fourfold_cli.files import formats
from fourfold_cli.files.formats import BLOCK_BYTES, Chunk, Format, Reject, TextFile, plain
from fourfold_cli.files.paths import Part

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
LISTED_COLUMNS = 40


class Unreadable(Exception):
    """Why a file cannot be read, and what would fix it."""


@dataclass(frozen=True)
class Source:
    """An open input file: its format, a digest of its content, and its size in rows."""

    part: Part
    format: Format
    digest: str
    rows: int
    """For text, the number of lines: near enough for a progress bar."""
    text: TextFile | None = None

    @property
    def names(self) -> list[str]:
        """The file's own columns, and then those that its folders give it."""
        own = self.format.names
        return [*own, *(name for name in self.part.constants if name not in own)]

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        """Reads the columns at these positions of `names`, in chunks that are not empty."""
        names, own = self.names, [at for at in positions if at < len(self.format.names)]
        for chunk in self.format.chunks(own or [0], reject):
            if count := len(chunk.rows):
                read = dict(zip(own, chunk.columns, strict=False))
                for at in set(positions) - set(own):
                    read[at] = pa.repeat(self.part.constants[names[at]], count)
                yield Chunk([read[at] for at in positions], chunk.rows)

    def find(self, name: str) -> int | None:
        """The position of the column with this name, or else of one spelled nearly so."""
        for spelling in (str.strip, plain):
            names = enumerate(self.names)
            found = [at for at, other in names if spelling(other) == spelling(name)]
            if len(found) > 1:
                raise Unreadable(f"{len(found)} columns are named {name!r}; rename all but one")
            if found:
                return found[0]
        return None

    def lacks(self, what: str) -> Unreadable:
        names, first = self.names, next(self.text.lines(), "") if self.text else ""
        if formats.Trec.LINE.fullmatch(first):
            return Unreadable(f"{what}. It looks like a TREC file; if so, add --format trec")
        listed = ", ".join(repr(name[:60]) for name in names[:LISTED_COLUMNS]) or "none"
        more = f" and {len(names) - LISTED_COLUMNS} more" if len(names) > LISTED_COLUMNS else ""
        return Unreadable(f"{what}. Columns found: {listed}{more}")


@contextmanager
def naming(part: Part) -> Iterator[None]:
    """Turns a failure to read into a message that names the file."""
    try:
        yield
    except (Unreadable, OSError, csv.Error, pa.ArrowException, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        if "straddl" in str(reason):
            reason = f"a row is over {BLOCK_BYTES >> 20} MiB long; is a quote left open?"
        raise click.ClickException(f"{part}: {reason}") from error


def open_source(
    part: Part, scratch: Path, wanted: Sequence[str], encoding: str | None, trec: Sequence[str] = ()
) -> Source:
    """Open a file, or standard input for "-", which is then copied into the folder `scratch`.

    `wanted` has the names that its header may hold, and `trec` the columns of a TREC file.
    """
    path = Path(part.path)
    if part.path == "-" or not path.is_file():
        # A pipe can be read only once, and its digest is needed before the first row.
        with (
            click.open_file(part.path, "rb") as pipe,
            NamedTemporaryFile(dir=scratch, delete=False) as copy,
        ):
            shutil.copyfileobj(pipe, copy)
        path = Path(copy.name)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        parquet = formats.Parquet(path)
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
        return Source(part, parquet, digest.hexdigest(), parquet.row_count)

    compression = next((c for start, c in COMPRESSIONS.items() if magic.startswith(start)), None)
    with pa.input_stream(str(path), compression=compression) as stream:
        head = stream.read(4096)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("this is a workbook or a zip archive; save or unpack it as CSV")
    if head.startswith(b"PAR1"):
        raise Unreadable("this is a compressed Parquet file; unpack it first")
    encoding = codecs.lookup(encoding or json.detect_encoding(head)).name
    text = TextFile(path, compression, "utf-8-sig" if encoding == "utf-8" else encoding)
    return open_text(part, text, wanted, trec)


def open_text(part: Part, text: TextFile, wanted: Sequence[str], trec: Sequence[str]) -> Source:
    """As `open_source`, for a file that is known to be text."""
    digest, size, lines, quotes = _check(text)
    text = replace(text, size=size)
    with text.raw() as stream:
        start = stream.read(4096).decode(text.encoding, "ignore").lstrip()
    if not start:
        raise Unreadable("the file is empty")
    if re.match(r"\[\s*\{|\{\s*\n", start):
        raise Unreadable("JSON needs one object on each line; `jq -c '.[]'` converts an array")
    if trec:
        format_: Format = formats.Trec(text, trec)
    elif start.startswith("{"):
        format_ = formats.JsonLines(text, wanted)
    else:
        format_ = formats.Delimited(text, wanted, odd_quotes=quotes % 2 == 1)
    return Source(part, format_, digest, lines, text)


def _check(text: TextFile) -> tuple[str, int, int, int]:
    """Reads to the end, so that a damaged file is refused before any of it has been sent.

    Gives its digest, and how many bytes, lines and quotes it has.
    """
    digest, size, lines, quotes = xxhash.xxh3_128(), 0, 0, 0
    decoder = codecs.getincrementaldecoder(text.encoding)()
    with text.raw() as stream:
        try:
            while block := stream.read(BLOCK_BYTES):
                decoder.decode(block)
                digest.update(block)
                size += len(block)
                octets = np.frombuffer(block, np.uint8)
                lines += int(np.count_nonzero(octets == ord("\n")))
                quotes += int(np.count_nonzero(octets == ord('"')))
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = lines + error.object.count(b"\n", 0, error.start) + 1
            raise Unreadable(
                f"line {line} is not {error.encoding.upper()} text; "
                "name the file's encoding, as in --encoding cp1252"
            ) from error
    return digest.hexdigest(), size, lines, quotes
