"""A classifier's id records as store format 1 had them: without a label's time or a role."""

import numpy as np

from fourfold_server.rows.records import WORD, Records
from fourfold_server.tally.table import Array

_INSERTED_AT = 16  # After `decided_by` come eight bytes of `label_time` and one of `role`.
_ACTUAL = slice(4, 6)


def upgraded(lengths: Array, data: Array) -> Records:
    """From records of these lengths in bytes, end to end."""
    old = np.zeros((len(lengths), max(lengths.max(), _INSERTED_AT) // 8 * 8 + 15), np.uint8)
    old[np.arange(old.shape[1]) < lengths[:, None]] = data
    inserted = np.zeros((len(lengths), 9), np.uint8)
    # The earliest time there is: any label sent on its own replaces these, and a replay does not.
    inserted[:, 0] = old[:, _ACTUAL].any(axis=1)
    new = np.hstack([old[:, :_INSERTED_AT], inserted, old[:, _INSERTED_AT:]])
    return Records.of_matrix(new.view(WORD))
