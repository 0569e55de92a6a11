"""From a run of batches to their counts: read the rows, place them, and join those with ids."""

from collections.abc import Sequence

import numpy as np

from fourfold_server.clock import written
from fourfold_server.ids import ROUNDED_PROBLEM
from fourfold_server.ingest.cells import event_times, lack_version, segment_numbers
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.join import join
from fourfold_server.ingest.losses import lose_labels
from fourfold_server.ingest.restoring import skip_rows_still_held
from fourfold_server.rows.batches import Batches, Receipt
from fourfold_server.rows.records import NO_ID, ROUNDED_ID, salted
from fourfold_server.rows.schema import check_declared
from fourfold_server.store_format import (
    BY_RECEIPT,
    LOST_FOR_LABEL,
    LOST_LABEL,
    LOST_ROW,
    label_time,
)
from fourfold_server.tally.table import EMPTY, Table
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.task import Predictions, Task

_CONFLICT = (
    "its id was already counted for this version, with another {};"
    " to correct that, send it with `replace`"
)
_TOO_OLD = "its time is before {}, where the monitor's `history_retention` begins"


def count_batches(context: Context, receipts: Sequence[Receipt]) -> None:
    """Count batches of one monitor, and fill in their receipts."""
    monitor, task = context.monitor, task_of(context.monitor.settings)
    of_predictions, of_labels = (
        Batches([receipt for receipt in receipts if receipt.batch.content == content])
        for content in task.contents
    )
    for batches in (of_predictions, of_labels):
        if (ids := batches.numbers("ids", NO_ID)) is not None:
            batches.reject(ids == ROUNDED_ID, lambda _: f"the id {ROUNDED_PROBLEM}")
    predictions = labels = anonymous = EMPTY
    rows, details = EMPTY, tuple[Table, ...]()
    if of_predictions.size:
        rows, details = _read_predictions(context, task, of_predictions)
        anonymous, predictions = _split_by_id(of_predictions, rows, monitor.id)
    if of_labels.size:
        _, labels = _split_by_id(of_labels, _read_labels(context, task, of_labels), monitor.id)
        labels = labels.take(labels.full("effective")).replace(effective=None) if labels else EMPTY
    if anonymous:
        context.note_rows(anonymous["time"], anonymous["segment"], new=len(anonymous))
        for counts in task.count(monitor, Predictions(anonymous, details)):
            context.add(counts)
    lost = of_predictions.newly_rejected()  # The join counts its conflicts itself.
    if predictions or labels:
        _join(context, task, Predictions(predictions, details), labels, of_predictions, of_labels)
    if len(lost):
        loss = np.where(of_predictions.bad_labels, LOST_FOR_LABEL, LOST_ROW)
        context.lose(rows.take(lost).full("time"), loss=loss[lost] if loss.ndim else loss)
    if len(lost := of_labels.newly_rejected()):
        hashes = of_labels.numbers("ids", NO_ID)
        assert hashes is not None
        lose_labels(context, task, salted(hashes[lost], monitor.id))


def _join(
    context: Context,
    task: Task,
    predictions: Predictions,
    labels: Table,
    of_predictions: Batches,
    of_labels: Batches,
) -> None:
    """Join the rows that have ids, and tell their senders what became of them."""
    state = context.monitor.state
    rejected = state.rejected
    joined = join(context, task, predictions, labels)
    # A label that came before its prediction may only now turn out to be bad.
    context.lose(context.now, state.rejected - rejected, LOST_LABEL)
    state.labels_changed += len(joined.changing_labels) + len(joined.changing_predictions)
    for receipt, count in of_predictions.per_batch(joined.duplicates):
        receipt.duplicates = count
    for receipt, count in of_predictions.per_batch(joined.conflicts):
        receipt.conflicts = count
    for receipt, count in of_labels.per_batch(joined.changing_labels):
        receipt.labels_changed = count
    for receipt, count in of_predictions.per_batch(joined.changing_predictions):
        receipt.labels_changed = count
    if len(joined.conflicts):
        is_conflict = np.bincount(joined.conflicts, minlength=of_predictions.size) > 0
        of_predictions.reject(is_conflict, lambda _: _CONFLICT.format(task.prediction_name))


def _read_predictions(context: Context, task: Task, batches: Batches) -> Predictions:
    rows, details = task.read_predictions(context.monitor, batches)
    read = {column.name: column.read(batches) for column in task.columns if column.read}
    rows = rows.replace(**read, time=event_times(batches, context.time).astype(np.int64))
    if rows["role"].any():
        unversioned = (rows["role"] != 0) & lack_version(batches, context.monitor)
        batches.reject(unversioned, lambda _: "a shadow prediction needs a version")
    if first := 60 * context.monitor.state.history_from:
        batches.reject(rows["time"] < first, lambda _: _TOO_OLD.format(written(first)))
    segment = segment_numbers(batches, rows["time"], context.transaction, context.monitor)
    check_declared(rows := rows.replace(segment=segment), task.columns)
    skip_rows_still_held(context, task, batches, rows)
    return Predictions(rows, details)


def _read_labels(context: Context, task: Task, batches: Batches) -> Table:
    labels = task.read_labels(context.monitor, batches)
    batches.reject(np.asarray(batches.numbers("ids", NO_ID) == NO_ID), lambda _: "the id is empty")
    times, given = event_times(batches, context.time), batches.numbers("times", np.nan)
    skip_rows_still_held(context, task, batches, labels)
    by_receipt = np.isnan(np.nan if given is None else given)
    microseconds = np.maximum(np.round(times * 1e6), 1).astype(np.int64)
    return labels.replace(label_time=label_time(microseconds) | by_receipt * BY_RECEIPT)


def _split_by_id(batches: Batches, rows: Table, monitor: int) -> tuple[Table, Table]:
    """The rows to count: those without an id, and those with its `hash` and their `place`."""
    counted = batches.to_count()
    if (hashes := batches.numbers("ids", NO_ID)) is None:
        return rows.take(counted), EMPTY
    named = hashes != NO_ID
    identified = rows.replace(place=np.arange(batches.size), hash=salted(hashes, monitor))
    return rows.take(counted & ~named), identified.take(counted & named)
