"""Recognises a file that has grown since it was sent, so that only its new rows count.

Each text file without ids is a source on the server, named by its size, its digest and the row that
its upload started after. Its position is `BEGUN` from the start of that upload, and from the end,
`DONE` plus the number of its last row.
"""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import xxhash

from fourfold import Monitor, PositionMoved
from fourfold_cli.files.formats import BLOCK_BYTES, TextFile

BEGUN, DONE = 1, 2


class Earlier(NamedTuple):
    """A file that was sent, and with which the present one begins."""

    size: int
    last_row: int | None
    """None if its upload was cut short."""


class History:
    """The files that were sent to a monitor in one way, and have the same first two lines."""

    def __init__(self, monitor: Monitor, text: TextFile, digest: str, how: object) -> None:
        self._monitor, self._text = monitor, text
        head = [line.rstrip() for line in islice(text.lines(), 2)]
        family = xxhash.xxh3_64_hexdigest(json.dumps([how, head], sort_keys=True).encode())
        self._prefix = f"file/{family}/"
        self._source = f"{self._prefix}{text.size}/{digest}/"
        self._positions = monitor.positions(self._prefix)

    def own_start(self) -> int | None:
        """If this very file has been sent, the row after which that began."""
        own = [source for source in self._positions if source.startswith(self._source)]
        return int(own[0].removeprefix(self._source)) if own else None

    def earlier(self) -> Earlier | None:
        """The longest of the files with which this one begins."""
        sent = {tuple(source.split("/")[2:4]): at for source, at in self._positions.items()}
        found, digest, done = None, xxhash.xxh3_128(), 0
        with self._text.raw() as stream:
            for size in sorted({int(size) for size, _ in sent}):
                while done < size and (block := stream.read(min(BLOCK_BYTES, size - done))):
                    digest.update(block)
                    done += len(block)
                if position := sent.get((str(size), digest.hexdigest())):
                    found = Earlier(size, position - DONE if position >= DONE else None)
        return found

    def begin(self, after: int) -> None:
        self._move(f"{self._source}{after}", 0, BEGUN)

    def end(self, after: int, last_row: int) -> None:
        self._move(f"{self._source}{after}", BEGUN, DONE + last_row)

    def _move(self, source: str, start: int, end: int) -> None:
        with suppress(PositionMoved):  # An earlier run has done so.
            self._monitor.commit({source: (start, end)}).skip()


def shortened(text: TextFile, size: int, scratch: Path) -> TextFile:
    """The first so many bytes of text, as a file of their own."""
    if text.compression:
        with text.raw() as stream, NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        text = replace(text, path=Path(copy.name), compression=None)
    return replace(text, size=size)
