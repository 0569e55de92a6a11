"""Recognises a file that has grown since it was sent, so that only its new rows count.

Each text file of predictions is a source on the server, named by its size, its digest, the row that
its upload started after, and hashes of its first lines and of its path. Its position is `BEGUN`
from the start of that upload, and from the end, `DONE` plus the number of its last row.
"""

import json
import os
import shutil
import zlib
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
# Rows that compress to fewer bytes than this, as a few of 0,0 and 1,1 do, can start any file.
_TELLING_BYTES = 64
_OPENING_LINES = 50  # If a file still begins with so many, it has been edited and not replaced.


class Earlier(NamedTuple):
    """A file that was sent, and with which the present one begins."""

    size: int
    last_row: int | None
    """None if its upload was cut short."""
    is_cut: bool
    """Whether it ended in the middle of what is now a line."""


class History:
    """The files that were sent to a monitor in one way, and have the same first two lines."""

    def __init__(
        self, monitor: Monitor, text: TextFile, digest: str, path: str, how: object
    ) -> None:
        self._name = xxhash.xxh32_hexdigest(os.fsencode(Path(path).resolve()))
        self._monitor, self._text = monitor, text
        lines = [line.rstrip() for line in islice(text.lines(), _OPENING_LINES)]
        family = xxhash.xxh3_64_hexdigest(json.dumps([how, lines[:2]], sort_keys=True).encode())
        self._opening = "\n".join(lines).encode()
        self._ending = f"/{xxhash.xxh32_hexdigest(self._opening)}/{self._name}"
        self._prefix = f"file/{family}/"
        self._source = f"{self._prefix}{text.size}/{digest}/"
        self._positions = monitor.positions(self._prefix)

    def own_start(self) -> int | None:
        """If this very file has been sent, the row after which that began."""
        own = [source for source in self._positions if source.startswith(self._source)]
        return int(own[0].removeprefix(self._source).partition("/")[0]) if own else None

    def earlier(self) -> Earlier | None:
        """The longest of the files with which this one begins, unless it may do so by chance."""
        sent: dict[tuple[int, str], dict[str, int]] = {}
        for source, position in self._positions.items():
            length, content, *_, name = source.removeprefix(self._prefix).split("/")
            sent.setdefault((int(length), content), {})[name] = position
        found, digest, done = None, xxhash.xxh3_128(), 0
        with self._text.raw() as stream:
            for size in sorted({size for size, _ in sent}):
                while done < size and (block := stream.read(min(BLOCK_BYTES, size - done))):
                    digest.update(block)
                    done += len(block)
                names = sent.get((size, digest.hexdigest()))
                if names and (self._name in names or _is_telling(self._start(size))):
                    found = size, max(names.values())
        if found is None:
            return None
        size, position = found
        return Earlier(size, position - DONE if position >= DONE else None, self._is_cut(size))

    def is_edited(self) -> bool:
        """Whether it begins like a file that was sent from its path, and is not that file grown."""
        sizes = [
            int(source.removeprefix(self._prefix).partition("/")[0])
            for source, position in self._positions.items()
            if source.endswith(self._ending) and position >= DONE
        ]
        if not sizes or self.own_start() is not None or not _is_telling(self._opening):
            return False
        earlier = self.earlier()
        return earlier is None or earlier.size < max(sizes)

    def _start(self, size: int) -> bytes:
        with self._text.raw() as stream:
            return bytes(stream.read(min(size, BLOCK_BYTES)))

    def _is_cut(self, size: int) -> bool:
        with self._text.raw() as stream:
            left = max(size - 2, 0)  # A line's end takes two bytes in UTF-16.
            while left and (block := stream.read(min(BLOCK_BYTES, left))):
                left -= len(block)
            before, after = stream.read(2).rstrip(b"\0"), stream.read(2).lstrip(b"\0")
        return not {before[-1:], after[:1]} & {b"\r", b"\n"}

    def begin(self, after: int) -> None:
        self._move(f"{self._source}{after}{self._ending}", 0, BEGUN)

    def end(self, after: int, last_row: int) -> None:
        self._move(f"{self._source}{after}{self._ending}", BEGUN, DONE + last_row)

    def _move(self, source: str, start: int, end: int) -> None:
        with suppress(PositionMoved):  # An earlier run has done so.
            self._monitor.commit({source: (start, end)}).skip()


def _is_telling(start: bytes) -> bool:
    """Whether the rows are too varied for another file to begin with them by chance."""
    _header, _, rows = start.partition(b"\n")
    return len(zlib.compress(rows)) >= _TELLING_BYTES


def shortened(text: TextFile, size: int, scratch: Path) -> TextFile:
    """The first so many bytes of text, as a file of their own."""
    if text.compression:
        with text.raw() as stream, NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        text = replace(text, path=Path(copy.name), compression=None)
    return replace(text, size=size)
