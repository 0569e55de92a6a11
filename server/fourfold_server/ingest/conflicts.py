"""Counts rows in conflict as lost, until the prediction that they differ from is gone."""

import numpy as np

from fourfold_server.ingest.context import Context
from fourfold_server.store_format import LOST_IN_CONFLICT, MOST_CONFLICTS, ONE_CONFLICT
from fourfold_server.tally.arrays import Array
from fourfold_server.tasks.task import IdRecords


def note_conflicts(
    context: Context, records: IdRecords, conflicts: Array, opposed: Array, keeper: Array
) -> None:
    """Count the records at `conflicts` against those at `opposed`, and settle the replaced ones.

    `keeper` is, for each record, the place of the one that is kept for its id and version.
    """
    role = records.role
    if len(conflicts):
        context.lose(records.time[conflicts], loss=LOST_IN_CONFLICT)
        counts = role // ONE_CONFLICT + np.bincount(opposed, minlength=len(role))
        role[:] = role % ONE_CONFLICT + np.minimum(counts, MOST_CONFLICTS) * ONE_CONFLICT
    contested = np.flatnonzero(role >= ONE_CONFLICT)
    replaced = contested[keeper[contested] != contested]
    # At the time of the row that replaces, since a conflict was lost at the time of its own.
    settle_conflicts(context, role[replaced], records.time[keeper[replaced]])


def settle_conflicts(context: Context, role: Array, times: Array) -> None:
    """Take back the losses of the conflicts with records that are going, at these times."""
    context.lose(times, -(role // ONE_CONFLICT).astype(np.int64), LOST_IN_CONFLICT)
