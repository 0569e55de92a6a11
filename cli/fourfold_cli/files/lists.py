"""Gathers a file's lines, one for each item and in any order, into ranked lists."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.reader import ParsedRows
from fourfold_cli.files.rejections import Rejections
from fourfold_server.ids import ROUNDED, canonical_ids

# Lines are sorted in memory about this many at a time.
PART_LINES = 400_000
MOST_PARTS = 200  # Each is an open file, and macOS allows a process 256 by default.


@dataclass(frozen=True)
class Lists:
    """`items` has every list's lines end to end, and `heads` has a line for each list."""

    lengths: NDArray[np.int64]
    items: pa.RecordBatch
    heads: pa.RecordBatch
    numbers: NDArray[np.int64]


def gather(
    chunks: Iterator[ParsedRows], lines: int, rejections: Rejections, advance: Callable[[int], None]
) -> Iterator[Lists]:
    """Whole lists, some at a time. Lines are first dealt into files by list id, to save memory."""
    count = min(lines // PART_LINES + 1, MOST_PARTS)
    with TemporaryDirectory(prefix="fourfold-") as folder:
        paths = [str(Path(folder, str(part))) for part in range(count)]
        with ExitStack() as stack:
            writers: list[pa.RecordBatchStreamWriter] = []
            for rows in chunks:
                batch = _as_lines(rows, rejections)
                writers = writers or [
                    stack.enter_context(pa.ipc.new_stream(path, batch.schema)) for path in paths
                ]
                ids = batch["key"].dictionary_encode()
                hashes = [zlib.crc32(name.encode()) for name in ids.dictionary.to_pylist()]
                parts = np.array(hashes, np.int64)[ids.indices.to_numpy()] % count
                for part, writer in enumerate(writers):
                    writer.write_batch(batch.filter(parts == part))
        for path in paths[: len(writers)]:
            with pa.OSFile(path) as file:
                table = pa.ipc.open_stream(file).read_all()
            if table.num_rows and len((lists := group(table, rejections)).lengths):
                yield lists
            advance(table.num_rows)


def _as_lines(rows: ParsedRows, rejections: Rejections) -> pa.RecordBatch:
    nameless = np.asarray(pc.equal(rows.columns["list"], ""))
    reasons = itertools.repeat("the list id is empty")
    rejections.add_many(rows.numbers[nameless & rows.readable], reasons)
    rows = rows.only(~nameless)
    return lines_of(rows, _canonical(rows.columns["list"]))


def _canonical(ids: pa.Array) -> pa.Array:
    """The ids as the server compares them. One that it will refuse stays as it is."""
    coded = ids.dictionary_encode()
    spelt = coded.dictionary.to_pylist()
    if (canonical := canonical_ids(spelt)) is spelt:
        return ids
    names = [old if new == ROUNDED else new for old, new in zip(spelt, canonical, strict=True)]
    return pa.array(names, pa.string()).take(coded.indices)


def lines_of(rows: ParsedRows, keys: Any) -> pa.RecordBatch:
    """The rows as `group` takes them. Those with equal keys are one list."""
    columns = {
        role: column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        for role, column in zip(rows.columns.column_names, rows.columns.columns, strict=True)
    }
    return pa.record_batch(columns | {"key": keys, "row": rows.numbers, "readable": rows.readable})


def _in_order(table: pa.Table, codes: NDArray[np.int32]) -> NDArray[np.intp]:
    """Sorts by list and rank, and equal ranks by descending item id, as the server does scores."""
    if "rank" not in table.column_names:
        return np.lexsort([codes])
    order = np.lexsort([ranks := table["rank"].to_numpy(), codes])
    if not ((np.diff(ranks[order]) == 0) & (np.diff(codes[order]) == 0)).any():
        return order
    items = pc.rank(_canonical(table["item"].combine_chunks()), "descending").to_numpy()
    return np.lexsort([items, ranks, codes])


def group(table: pa.Table, rejections: Rejections) -> Lists:
    """Whole lists, from all their lines."""
    codes = table["key"].combine_chunks().dictionary_encode().indices.to_numpy()
    items = table.take(_in_order(table, codes)).combine_chunks().to_batches()[0]
    lengths = np.bincount(codes)
    starts = np.cumsum(lengths) - lengths
    heads = items.take(starts)
    numbers = np.minimum.reduceat(items["row"].to_numpy(), starts)
    if "time" in items.column_names:
        earliest = np.minimum.reduceat(items["time"].to_numpy(), starts)
        heads = heads.set_column(heads.column_names.index("time"), "time", pa.array(earliest))

    # Without one of its lines a list would be another ranking, so it goes whole or not at all.
    readable = np.asarray(items["readable"])
    keep = np.logical_and.reduceat(readable, starts)
    rejections.count += int((readable & np.repeat(~keep, lengths)).sum())
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for role in items.column_names:
        if role.startswith("segment:"):
            differs = np.asarray(pc.not_equal(items[role], heads[role].take(owners)))
            mixed = keep & np.logical_or.reduceat(differs, starts)
            reason = f"the lines of this list differ in {role.partition(':')[2]}"
            rejections.count += int(lengths[mixed].sum())
            rejections.explain((row, reason) for row in numbers[mixed].tolist())
            keep &= ~mixed
    return Lists(lengths[keep], items.filter(keep[owners]), heads.filter(keep), numbers[keep])
