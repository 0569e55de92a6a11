"""Counts a rejected label at the time of its prediction, whose metrics are what lack it."""

import numpy as np

from fourfold_server.ingest.context import Context
from fourfold_server.rows.records import Keys
from fourfold_server.store.ids import index
from fourfold_server.store_format import LOST_LABEL
from fourfold_server.tally.arrays import Array
from fourfold_server.tasks.task import Task


def lose_labels(context: Context, task: Task, hashes: Array) -> None:
    """Note a lost label for each of these salted ids. One with no prediction is of the present."""
    keys, owners = Keys.distinct(hashes)
    times = np.full(len(keys.high), int(context.now))
    for start in range(0, len(times), task.ids_at_a_time):
        some = keys.take(slice(start, start + task.ids_at_a_time))
        stored, owner = index.get(context.transaction, context.monitor, some)
        held = task.records(context.monitor, stored)
        times[start + owner[held.predicted]] = held.time[held.predicted]
    context.lose(times, np.bincount(owners), LOST_LABEL)
