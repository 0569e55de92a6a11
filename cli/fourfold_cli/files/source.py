"""Opens a file or standard input, whatever its name, by what its first bytes say it is."""

import codecs
import csv
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pyarrow as pa
import xxhash

from fourfold_cli.files import formats
from fourfold_cli.files.formats import BLOCK_BYTES, Format, TextFile, plain

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
LISTED_COLUMNS = 40


class Unreadable(Exception):
    """Why a file cannot be read, and what would fix it."""


@dataclass(frozen=True)
class Source:
    """An open input file: its format, a digest of its content, and its size in rows."""

    format: Format
    digest: str
    rows: int
    """For text, the number of lines: near enough for a progress bar."""

    def find(self, name: str) -> int | None:
        """The position of the column with this name, or else of one spelled nearly so."""
        for spelling in (str.strip, plain):
            names = enumerate(self.format.names)
            found = [at for at, other in names if spelling(other) == spelling(name)]
            if len(found) > 1:
                raise Unreadable(f"{len(found)} columns are named {name!r}; rename all but one")
            if found:
                return found[0]
        return None

    def lacks(self, what: str) -> Unreadable:
        names = self.format.names
        listed = ", ".join(repr(name[:60]) for name in names[:LISTED_COLUMNS]) or "none"
        more = f" and {len(names) - LISTED_COLUMNS} more" if len(names) > LISTED_COLUMNS else ""
        return Unreadable(f"{what}. Columns found: {listed}{more}")


@contextmanager
def open_source(name: str, wanted: Sequence[str], encoding: str | None) -> Iterator[Source]:
    """Open a file, or standard input for "-". `wanted` has the names that its header may hold."""
    try:
        with TemporaryDirectory(prefix="fourfold-") as folder:
            path = Path(name)
            if name == "-" or not path.is_file():
                # A pipe can be read only once, and its digest is needed before the first row.
                path = Path(folder, "input")
                with click.open_file(name, "rb") as pipe, path.open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
            yield _identify(path, wanted, encoding)
    except (Unreadable, OSError, csv.Error, pa.ArrowException, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        if "straddl" in str(reason):
            reason = f"a row is over {BLOCK_BYTES >> 20} MiB long; is a quote left open?"
        shown = "standard input" if name == "-" else name
        raise click.ClickException(f"{shown}: {reason}") from error


def _identify(path: Path, wanted: Sequence[str], encoding: str | None) -> Source:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        parquet = formats.Parquet(path)
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
        return Source(parquet, digest.hexdigest(), parquet.row_count)

    compression = next((c for start, c in COMPRESSIONS.items() if magic.startswith(start)), None)
    with pa.input_stream(str(path), compression=compression) as stream:
        head = stream.read(4096)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("this is a workbook or a zip archive; save or unpack it as CSV")
    if head.startswith(b"PAR1"):
        raise Unreadable("this is a compressed Parquet file; unpack it first")
    encoding = codecs.lookup(encoding or json.detect_encoding(head)).name
    text = TextFile(path, compression, "utf-8-sig" if encoding == "utf-8" else encoding)
    text_digest, lines, quotes = _check(text)
    start = head.decode(text.encoding, "ignore").lstrip()
    if not start:
        raise Unreadable("the file is empty")
    if re.match(r"\[\s*\{|\{\s*\n", start):
        raise Unreadable("JSON needs one object on each line; `jq -c '.[]'` converts an array")
    if start.startswith("{"):
        return Source(formats.JsonLines(text, wanted), text_digest, lines)
    return Source(formats.Delimited(text, wanted, odd_quotes=quotes % 2 == 1), text_digest, lines)


def _check(text: TextFile) -> tuple[str, int, int]:
    """Reads to the end, so that a damaged file is refused before any of it has been sent.

    Gives its digest, and how many lines and quotes it has.
    """
    digest, lines, quotes = xxhash.xxh3_128(), 0, 0
    decoder = codecs.getincrementaldecoder(text.encoding)()
    with text.raw() as stream:
        try:
            while block := stream.read(BLOCK_BYTES):
                decoder.decode(block)
                digest.update(block)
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
    return digest.hexdigest(), lines, quotes
