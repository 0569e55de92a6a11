"""Finds the ids that format 1 stored, which it hashed as they were spelt."""

from collections.abc import Sequence

import numpy as np

from fourfold_server.ids import canonical_ids
from fourfold_server.rows.records import Keys, hash_ids, salted
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids import held
from fourfold_server.tally.arrays import Array

_NOTHING, _LABEL, _PREDICTION = range(3)


def keys_of(transaction: Transaction, monitor: StoredMonitor, ids: Sequence[str]) -> Keys:
    """The distinct keys under which these ids are held, if they are. It needs no lock."""
    hashes = hash_ids(canonical_ids(list(ids)))
    if monitor.state.holds_spelt_ids:
        hashes = stored_hashes(transaction, monitor, hashes, hash_ids(ids), locked=False)
    return Keys.distinct(salted(hashes, monitor.id))[0]


def stored_hashes(
    transaction: Transaction,
    monitor: StoredMonitor,
    canonical: Array,
    spelt: Array,
    locked: bool = True,
) -> Array:
    """For each id, the hash of its own spelling if that is the one held, and else the canonical."""
    if not len(rows := np.flatnonzero(canonical != spelt)):
        return canonical
    keys, places = Keys.distinct(salted(np.r_[spelt[rows], canonical[rows]], monitor.id))
    records, owner, _ = held.read(transaction, monitor, keys, locked=locked)
    holds = np.full(len(keys.high), _NOTHING)
    holds[owner], holds[owner[records.predicted]] = _LABEL, _PREDICTION
    as_spelt, as_canonical = holds[places].reshape(2, -1)
    rows, hashes = rows[(as_spelt == _PREDICTION) | (as_spelt > as_canonical)], canonical.copy()
    hashes[rows] = spelt[rows]
    return hashes
