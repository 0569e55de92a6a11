"""Erases ids: their rows leave the counts, and their records the store."""

from typing import NamedTuple

import numpy as np

from fourfold_server.ingest.conflicts import settle_conflicts
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.pairs import Held, change_of_pairs
from fourfold_server.ingest.sweeping import sweep_keys
from fourfold_server.removals import EVERY_BUCKET
from fourfold_server.rows.records import Keys
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids import erasing, held, index
from fourfold_server.store_format import NOT_SERVED
from fourfold_server.tally.arrays import Array, starts_of_runs
from fourfold_server.tally.counts import total
from fourfold_server.tasks.task import IdRecords


class Holding(NamedTuple):
    """How much is held for some ids."""

    predictions: int
    shadows: int
    ids: int
    labels: int


def survey_ids(transaction: Transaction, monitor: StoredMonitor, keys: Keys) -> Holding:
    """What erasing distinct, sorted keys would take. It needs no lock."""
    parts = []
    for some in _in_parts(monitor, keys):
        found = held.read(transaction, monitor, some, locked=False)
        parts.append(_holding(*found.swept(monitor)))
    return Holding(*map(sum, zip(*parts, strict=True)))


def erase_ids(context: Context, keys: Keys) -> Holding:
    """Erase distinct, sorted keys, and say what was held for them."""
    transaction, monitor, state = context.transaction, context.monitor, context.monitor.state
    parts, paired_buckets = [], set[int]()
    for some in _in_parts(monitor, keys):
        sweep_keys(context, some)
        stored, owner, _ = held.read(transaction, monitor, some)
        settle_conflicts(context, stored.role, stored.time)
        old = stored.as_counted(owner)
        parts.append(_holding(old, owner))
        first = old.take(np.flatnonzero(starts_of_runs(owner)))
        state.ids.note_held(first.received, first.predicted, first.labelled, -1)
        nothing = Held(old.take(owner[:0]), owner[:0], np.zeros(0, bool))
        pairs = change_of_pairs(some, Held(old, owner, old.predicted), nothing)
        context.add(
            total([nothing.records.change_from(old, old.predicted, nothing.changed), pairs])
        )
        # Whether paired now or once: a version may have been removed or moved since.
        if pairs or len(context.versions.names) > 1:
            paired_buckets.add(EVERY_BUCKET)
            paired_buckets.update(monitor.bucket(old.time[old.predicted]).tolist())
        erasing.erase(transaction, monitor, some)
    context.count_losses()
    others = [mark for mark in state.erased_pairs if mark[0] not in paired_buckets]
    state.erased_pairs = others + [[bucket, state.journaled] for bucket in paired_buckets]
    return Holding(*map(sum, zip(*parts, strict=True)))


def _in_parts(monitor: StoredMonitor, keys: Keys) -> list[Keys]:
    parts = index.parts_for(monitor, len(keys.high))
    return [keys.take(slice(part, None, parts)) for part in range(parts)]


def _holding(records: IdRecords, owner: Array) -> Holding:
    shadows = int(np.count_nonzero(records.predicted & (records.role & NOT_SERVED != 0)))
    return Holding(
        predictions=int(np.count_nonzero(records.predicted)) - shadows,
        shadows=shadows,
        ids=len(np.unique(owner[records.predicted | records.labelled])),
        labels=len(np.unique(owner[records.labelled])),
    )
