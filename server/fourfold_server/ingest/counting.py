"""From a run of batches to their counts: read the rows, place them, and join those with ids."""

from collections.abc import Sequence

import numpy as np

from fourfold_server.ingest.cells import event_times, segment_numbers
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.join import join
from fourfold_server.rows.batches import Batches, Receipt
from fourfold_server.rows.records import NO_ID, salted
from fourfold_server.rows.schema import check_declared
from fourfold_server.tally.table import EMPTY, Array, Table
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.task import Predictions


def count_batches(context: Context, receipts: Sequence[Receipt]) -> Array:
    """Count batches of one monitor. Returns the `order` of the batch of each duplicate."""
    monitor, task = context.monitor, task_of(context.monitor.settings)
    of_predictions, of_labels = (
        [receipt for receipt in receipts if receipt.batch.content == each] for each in task.contents
    )
    predictions, anonymous, labels = Predictions(EMPTY), EMPTY, EMPTY
    if of_predictions:
        batches = Batches(of_predictions)
        predictions = task.read_predictions(monitor, batches)
        read = {column.name: column.read(batches) for column in task.columns if column.read}
        rows = predictions.rows.replace(**read, time=event_times(batches, context.time))
        rows = rows.replace(segment=segment_numbers(batches, context.transaction, monitor))
        check_declared(rows, task.columns)
        anonymous, identified = _split_by_id(batches, rows, monitor.id)
        predictions = predictions._replace(rows=identified)
    if of_labels:
        batches = Batches(of_labels)
        labels = task.read_labels(monitor, batches)
        batches.reject(
            np.asarray(batches.numbers("ids", NO_ID) == NO_ID), lambda _: "the id is empty"
        )
        _, labels = _split_by_id(batches, labels, monitor.id)
        labels = labels.take(labels.full("effective")).replace(effective=None) if labels else EMPTY
    if anonymous:
        context.note_new(anonymous)
        for counts in task.count(monitor, predictions._replace(rows=anonymous)):
            context.add(counts)
    if predictions.rows or labels:
        return join(context, task, predictions, labels)
    return np.empty(0, int)


def _split_by_id(batches: Batches, rows: Table, monitor: int) -> tuple[Table, Table]:
    """The rows to count: those without an id, and those with its `hash` and their `order`."""
    counted = batches.to_count()
    if (hashes := batches.numbers("ids", NO_ID)) is None:
        return rows.take(counted), EMPTY
    named = hashes != NO_ID
    order = batches.each_batch([receipt.order for receipt in batches.receipts])
    identified = rows.replace(order=order, hash=salted(hashes, monitor))
    return rows.take(counted & ~named), identified.take(counted & named)
