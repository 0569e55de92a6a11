"""Keeps the counts' pairs in step with the records of ids that have several predictions."""

from typing import NamedTuple

import numpy as np

from fourfold_server.rows.records import Keys
from fourfold_server.store_format import PAIR_BITS
from fourfold_server.tally.arrays import Array, mixed
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table, concatenate
from fourfold_server.tasks.task import IdRecords


class Held(NamedTuple):
    """All the records of some ids, before a commit or after it."""

    records: IdRecords
    owner: Array  # The place of each one's id among the keys.
    changed: Array  # Which are taken back, or counted.


def change_of_pairs(keys: Keys, old: Held, new: Held) -> Counts:
    """What a commit changes. An id's first prediction has no entry until a second one comes."""
    is_paired = np.bincount(new.owner, minlength=len(keys.high)) > 1
    was_paired = np.bincount(old.owner, minlength=len(keys.high)) > 1
    if not (is_paired.any() or was_paired.any()):
        return Counts()
    taken_back = _entries(keys, old, was_paired[old.owner] & old.changed)
    counted = _entries(keys, new, is_paired[new.owner] & (new.changed | ~was_paired[new.owner]))
    return Counts(pairs=concatenate([taken_back.negated(), counted]))


def _entries(keys: Keys, held: Held, chosen: Array) -> Table:
    if not len(places := np.flatnonzero(chosen)):
        return EMPTY
    records = held.records.take(places)
    # With the start of its retention, since an id that comes again after expiry is another id.
    hashes = mixed(keys.high[held.owner[places]], records.received)
    return records.pair_entries().replace(id=(hashes >> np.uint64(64 - PAIR_BITS)).view(np.int64))
