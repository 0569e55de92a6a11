"""Predictions and labels meet in the record of their id, whichever comes first.

Whatever a commit does to a record, the counts change the same way: the row as it was is taken
back, and the row as it is now is counted. What a record holds is its task's business.
"""

import numpy as np

from fourfold_server.ingest.context import Context
from fourfold_server.rows.records import Records
from fourfold_server.store import ids
from fourfold_server.tally.table import Array, Table, concatenate, first_rows
from fourfold_server.tasks.task import IdRecords, Predictions, Task, owned_by


def join(context: Context, task: Task, predictions: Predictions, labels: Table) -> Array:
    """Apply rows that have a `hash` and an `order` to their records and to the counts.

    Returns the `order` of each prediction whose id already had one.
    """
    rows = predictions.rows
    hashes = np.concatenate([table["hash"] for table in (rows, labels) if table])
    keys, owners = np.unique(hashes, return_inverse=True)
    rows = rows.replace(hash=None, owner=owners[: len(rows)])
    inline = task.inline_labels(predictions._replace(rows=rows)).replace(late=False)
    labels = concatenate([inline, labels.replace(hash=None, owner=owners[len(rows) :], late=True)])
    labels = labels.take(np.argsort(labels.full("order"), kind="stable"))
    first_rows_of_keys, duplicate = first_rows(rows["owner"], len(keys)), np.ones(len(rows), bool)

    for part, stored in ids.get(context.transaction, keys, task.ids_at_a_time, task.record_bytes):
        old, first = task.records(context.monitor, stored), first_rows_of_keys[part]
        fresh = (first >= 0) & ~old.predicted
        duplicate[first[fresh]] = False
        arrived = rows.take(first[fresh]).replace(owner=np.flatnonzero(fresh))
        own_labels = owned_by(labels, part.start, len(first))
        new, relabelled = old.joined(predictions._replace(rows=arrived), own_labels)
        context.note_new(arrived)
        _note_lags(context, old, new, own_labels)
        context.note_held(old.predicted, old.labelled, -1)
        context.note_held(new.predicted, new.labelled, 1)

        # An id is kept from its prediction's arrival, and until there is one, from its label's.
        renewed = fresh | (new.labelled & (old.received == 0))
        new.received[renewed] = now = int(context.time.latest)
        changed = renewed | (relabelled & (old.received > 0))
        written = ids.Written(keys[part][changed], new.encoded(changed), renewed[changed])
        ids.put(context.transaction, context.monitor.id, written, now, not old.received.any())
        context.add(new.change_from(old, changed))
    return rows.full("order")[duplicate]


def _note_lags(context: Context, old: IdRecords, new: IdRecords, labels: Table) -> None:
    """Count the time from event to label, where the two have just met after coming apart."""
    apart = old.labelled.copy()
    apart[labels.full("owner")[labels.full("late") != 0]] = True
    met = apart & new.predicted & new.labelled & ~(old.predicted & old.labelled)
    labelled_at = np.where(old.labelled[met], old.received[met], float(context.now))
    context.monitor.state.note_lags(labelled_at - new.time[met])


def expire(context: Context, task: Task) -> bool:
    """Forget some of the ids that are past their retention. Returns whether there may be more."""
    monitor = context.monitor
    before = int(context.time.earliest) - monitor.settings.id_retention.seconds

    def note_expired(stored: Records) -> Array:
        held = task.records(monitor, stored)
        # An id whose prediction followed its label is looked at twice, and the first is too early.
        expired: Array = (held.received > 0) & (held.received < before)
        context.note_held(held.predicted & expired, held.labelled & expired, -1)
        monitor.state.expired_labels += int((expired & held.labelled & ~held.predicted).sum())
        return expired

    return ids.expire(context.transaction, monitor.id, before, note_expired, task.record_bytes)
