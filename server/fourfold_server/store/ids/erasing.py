"""Erases ids from the pages of every run, outdated records included.

This is the one change that a run ever sees. Its filter stays as it is, and then merely has bits set
that no id needs, so the copies that replicas keep are still good.
"""

from functools import partial

import numpy as np

from fourfold_server.id_state import Run
from fourfold_server.rows.records import WORD, Keys
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids.index import likely_in
from fourfold_server.store.ids.pages import Pages, Part
from fourfold_server.store.ids.runs import (
    as_matrix,
    filter_bits,
    layout_of,
    places,
    tops,
    with_tails,
)
from fourfold_server.tally.arrays import Array

_PART_BYTES = 16 << 20  # Of tails in memory at once.


def erase(transaction: Transaction, monitor: StoredMonitor, keys: Keys) -> None:
    """Erase distinct, sorted keys. The caller holds the monitor's lock."""
    index, bits = monitor.state.ids, filter_bits(keys)
    transaction.purge_log()
    for place, run in enumerate(index.runs):
        assert index.space is not None
        page = places(keys, run.pages)
        # A merge leaves behind the page that it stopped in, with the records that it has moved.
        left_behind = (tops(keys) < run.start) & (page == run.start * run.pages >> 32)
        likely = likely_in(transaction, monitor, run, keys, bits)
        pages, erased = np.union1d(page[likely], page[left_behind]), 0
        step = max(_PART_BYTES * run.pages // max(run.tail_bytes, 1), 1)
        for start in range(0, len(pages), step):
            erased += _erase_from(transaction, index.space, run, pages[start : start + step], keys)
        # The run is now unlike the one that a merge may have just read, which will start over.
        index.runs[place] = run._replace(erased=run.erased + erased)


def _erase_from(transaction: Transaction, space: int, run: Run, numbers: Array, keys: Keys) -> int:
    """Write these pages again without the keys. Returns how many records that erased."""
    layout = layout_of(run.template, run.varying)
    pages = partial(Pages, transaction, space, run.number)
    entries = layout.unpack(layout.packed(pages(Part.HEADS).read(numbers)))
    entries = with_tails(entries, pages(Part.TAILS).read(numbers) if run.tail_bytes else b"")
    goes = np.isin(entries.keys.as_bytes(), keys.as_bytes())
    page = places(entries.keys, run.pages)
    changed = np.unique(page[goes])
    stays = np.flatnonzero(np.isin(page, changed) & ~goes)
    left, page = entries.take(stays), np.searchsorted(changed, page[stays])
    heads = np.bincount(page, minlength=len(changed)) * layout.entry_bytes
    pages(Part.HEADS).rewrite(changed, heads, layout.pack(as_matrix(left, layout.width)))
    if run.tail_bytes:
        tails = np.bincount(page, left.records.tail_lengths, len(changed)).astype(np.int64)
        pages(Part.TAILS).rewrite(changed, tails * WORD.itemsize, left.records.tails.tobytes())
    return int(goes.sum())
