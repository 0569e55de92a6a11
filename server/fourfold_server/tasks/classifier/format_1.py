"""A classifier's id records as store format 1 had them: without a label's time or a role."""

import numpy as np

from fourfold_server.rows.records import WORD, Records
from fourfold_server.store_format import label_time
from fourfold_server.tally.arrays import Array

_INSERTED_AT = 16  # After `decided_by` come eight bytes of `label_time` and one of `role`.
_RECEIVED, _ACTUAL = slice(0, 4), slice(4, 6)


def upgraded(lengths: Array, data: Array) -> Records:
    """From records of these lengths in bytes, end to end."""
    old = np.zeros((len(lengths), max(lengths.max(), _INSERTED_AT) // 8 * 8 + 15), np.uint8)
    old[np.arange(old.shape[1]) < lengths[:, None]] = data
    inserted = np.zeros((len(lengths), 9), np.uint8)
    # A label is dated by its id's arrival, so that a replay of older ones does not replace it.
    received = old[:, _RECEIVED].copy().view("<u4").astype("<i8")
    labelled = old[:, _ACTUAL].any(axis=1, keepdims=True)
    inserted[:, :8] = (label_time(received * 1_000_000) * labelled).view(np.uint8)
    new = np.hstack([old[:, :_INSERTED_AT], inserted, old[:, _INSERTED_AT:]])
    return Records.of_matrix(new.view(WORD))
