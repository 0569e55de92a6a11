"""The records of some ids as their task reads them, and what a removal makes of those."""

from typing import NamedTuple

import numpy as np

from fourfold_server.rows.records import Keys, Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store.cutting import covers
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids import index
from fourfold_server.tally.arrays import Array, stable_order, starts_of_runs
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.task import IdRecords


class HeldIds(NamedTuple):
    records: IdRecords
    owner: Array  # The place of each one's key.
    removed: Array  # Which have left the counts, and have yet to be swept out of the ids.

    def swept(self, monitor: StoredMonitor) -> tuple[IdRecords, Array]:
        """The records that are left, and their owners.

        Another version is served in place of one that was removed. An id that has lost all its
        predictions keeps a record for its label, unless that came with them.
        """
        records, owner, removed = self
        if not removed.any():
            return records, owner
        left = np.flatnonzero(~removed)
        emptied = np.flatnonzero(starts_of_runs(owner) & ~np.isin(owner, owner[left]))
        blank = task_of(monitor.settings).records(monitor, Records.absent(len(emptied)))
        blank = blank.with_labels(records, emptied).without_inline_labels()
        blank.received[:] = records.received[emptied]
        order = stable_order(owner := owner[np.concatenate([left, emptied])])
        new = records.take(left).plus(blank).take(order)
        new.mark_served(owner[order])
        return new, owner[order]


def read(
    transaction: Transaction, monitor: StoredMonitor, keys: Keys, locked: bool = True
) -> HeldIds:
    """The records of distinct, sorted keys. `locked` says that the caller holds the lock."""
    stored, owner, unswept = index.find(transaction, monitor, keys, locked)
    records = task_of(monitor.settings).records(monitor, stored)
    removed = unswept & is_removed(transaction, monitor, records) if unswept.any() else unswept
    return HeldIds(records, owner, removed)


def is_removed(transaction: Transaction, monitor: StoredMonitor, records: IdRecords) -> Array:
    """Which of some records that are older than the latest removal by range it has taken."""
    removal = monitor.state.removals[-1]
    taken = covers(transaction, monitor, removal, records.time, records.segment)
    return np.asarray(records.predicted & taken)
