"""Which rows of a batch that comes again are to count: those that the monitor no longer has.

These are the rows that have been removed since, and those that were rejected for a class that has
been added since. So the same file can be sent again, and none of its rows counts twice. A row's id
says whether it is still held. Without one, its batch's deliveries say, and where they cannot, the
row is rejected.
"""

from typing import NamedTuple

import numpy as np

from fourfold_server import limits
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.tracing import Trace, trace_labels, trace_predictions
from fourfold_server.removals import Delivery
from fourfold_server.rows.batches import Batches, Receipt
from fourfold_server.rows.records import NO_ID, Keys, salted
from fourfold_server.store.cutting import covers
from fourfold_server.store.ids import held
from fourfold_server.store.producers import Producer
from fourfold_server.store_format import FIRST_SEGMENT, LOST_FOR_LABEL, LOST_LABEL, LOST_ROW
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table, concatenate
from fourfold_server.tasks.task import Task

_OTHER_CONTENT = (
    "this producer has already used the sequence number for another batch, and only rows that"
    " have been removed since can be sent anew"
)
_IN_DOUBT = (
    "it was sent before, and the monitor cannot tell whether it has been removed since; remove"
    " all of these rows, and send them as new (`--again`, or another upload key)"
)
_VERSION_BITS = 15  # As many as a segment's number has.


def note_arrival(context: Context, producer: Producer, receipt: Receipt, classes: int) -> None:
    """Record a batch with its producer, and tell its receipt whether and when it came before."""
    batch, state, now = receipt.batch, context.monitor.state, int(context.now)
    receipt.resent = producer.has(batch.sequence)
    expired, segments = state.ids.expired_until, FIRST_SEGMENT + state.segment_combinations
    new = Delivery(state.removals_made, classes, receipt.resent, now, now, expired, segments)
    earlier = producer.deliveries_of(batch.sequence) if receipt.resent and batch.rows else []

    def is_outdated(old: Delivery) -> bool:
        had = old.classes or state.first_classes or classes
        return old.removals < new.removals or had < classes

    if earlier and earlier[-1].removals < new.removals:
        # The rows may have been removed for the very declaration that has now been corrected.
        receipt.is_altered = producer.digests.get(batch.sequence, batch.digest) != batch.digest
    else:
        producer.check_content(batch.sequence, batch.digest)
    receipt.earlier = earlier if earlier and is_outdated(earlier[0]) else []
    # A digest that has been forgotten stays so, since this may not be the batch that was counted.
    if not receipt.resent or receipt.is_altered:
        producer.add(batch.sequence, batch.digest)
    if batch.rows and (not receipt.resent or is_outdated(earlier[-1])):
        receipt.delivery = producer.deliver(batch.sequence, new)


def skip_rows_still_held(context: Context, task: Task, batches: Batches, rows: Table) -> None:
    """Of the batches that have come before, leave only the rows that are absent to be counted."""
    is_predictions = batches.batches[0].content == task.contents[0]
    if is_predictions:
        _note_overflow(context, batches, rows)
    if not any(receipt.earlier for receipt in batches.receipts):
        return
    skipped, altered, doubtful = np.zeros((3, batches.size), bool)
    for_label = np.broadcast_to(batches.bad_labels, batches.size)
    for receipt, own in batches.each_receipt():
        if receipt.earlier:
            own_rows, rejected = rows.take(np.arange(own.start, own.stop)), batches.rejected[own]
            find = _absent_predictions if is_predictions else _absent_labels
            trace, times = find(context, task, receipt, own_rows, rejected)
            skipped[own], doubtful[own] = ~trace.absent, trace.doubtful
            altered[own] = receipt.is_altered
            loss = np.where(for_label[own], LOST_FOR_LABEL, LOST_ROW)
            loss = loss if is_predictions else np.full(len(loss), LOST_LABEL)
            if receipt.delivery:
                _recount_losses(context, trace, rejected, times, loss)
    batches.reject(doubtful, lambda _: _IN_DOUBT)
    batches.reject(skipped & altered, lambda _: _OTHER_CONTENT)
    batches.skip(skipped)
    counted = batches.to_count()
    for receipt, own in batches.each_receipt():
        receipt.restored = int(counted[own].sum()) if receipt.earlier else 0


def _note_overflow(context: Context, batches: Batches, rows: Table) -> None:
    """Record in the batches' deliveries which combinations had a slot of their own."""
    state, cap = context.monitor.state, context.monitor.settings.max_segments
    if state.segment_combinations >= min(cap, limits.SEGMENTS_EVER):
        overflowed = context.versions.overflowed[segment := rows.full("segment")]
        # Slots are numbered in the order of their first rows.
        highest = int(segment[: overflowed.argmax()].max(initial=0))
        for receipt, own in batches.each_receipt():
            if (
                (delivery := receipt.delivery)
                and delivery.full_at is None
                and overflowed[own].any()
            ):
                delivery.full_at = max(delivery.segments, highest + 1)
    for receipt in batches.receipts:
        if receipt.delivery:
            receipt.delivery.segments = FIRST_SEGMENT + state.segment_combinations


def _recount_losses(
    context: Context, trace: Trace, rejected: Array, times: Array, loss: Array
) -> None:
    """A row counts as lost once, and for as long as it is rejected."""
    again, mended = rejected & ~trace.lost, trace.absent & trace.lost & ~np.isnan(trace.lost_at)
    mended &= ~rejected
    context.lose(times[again], int(again.any()), loss[again])
    context.lose(trace.lost_at[mended], -int(mended.any()), trace.loss[mended])


class _Held(NamedTuple):
    """What is held for the ids of a batch's rows."""

    has_id: Array  # For each row.
    owner: Array  # For each row, the place of its id among the batch's.
    records: Table  # With the `owner` of each.

    def of_rows(self, chosen: Array, column: str) -> Array:
        """For each row, a column of one of its id's chosen records, or NaN if there is none."""
        values = np.full(len(self.owner), np.nan)
        values[self.records.full("owner")[chosen]] = self.records.full(column)[chosen]
        return np.asarray(values[self.owner])


def _held(context: Context, task: Task, receipt: Receipt) -> _Held:
    monitor, batch = context.monitor, receipt.batch
    hashes = batch.numbers.get("ids", np.full(batch.rows, NO_ID))
    (keys, owners), parts = Keys.distinct(salted(hashes, monitor.id)), []
    for start in range(0, len(keys.high), task.ids_at_a_time):
        some = keys.take(slice(start, start + task.ids_at_a_time))
        records, owner = held.read(context.transaction, monitor, some).swept(monitor)
        names = "predicted", "time", "segment", "received", "label_time"
        columns = {name: np.array(getattr(records, name)) for name in names}
        parts.append(Table(len(owner), owner=start + owner, **columns))
    return _Held(hashes != NO_ID, owners, concatenate(parts))


def _absent_predictions(
    context: Context, task: Task, receipt: Receipt, rows: Table, rejected: Array
) -> tuple[Trace, Array]:
    """What has become of the rows, and their times."""
    trace = trace_predictions(context, task, receipt, rows, rejected)
    times, state, first = rows.full("time"), context.monitor.state, receipt.earlier[0]
    if "ids" not in receipt.batch.numbers:
        return trace, times
    found, versions = _held(context, task, receipt), context.versions
    records = found.records.take(found.records.full("predicted") != 0)
    owner, segment = records.full("owner").astype(np.int64), records.full("segment")
    slots = owner << _VERSION_BITS | versions.rank[segment]
    own_slots = found.owner << _VERSION_BITS | versions.rank[rows.full("segment")]
    # A record that overflowed may not say which version it is of.
    unversioned = owner[versions.overflowed[segment] & (versions.rank[segment] == 0)]
    is_held = np.isin(own_slots, slots) | np.isin(found.owner, unversioned)
    # A prediction that `replace` had moved out of a range was not removed with it.
    in_range = np.zeros(len(records), bool)
    for removal in (each for each in state.removals if each.number > first.removals):
        where = context.transaction, context.monitor, removal
        in_range |= covers(*where, records.full("time"), segment)
    is_moved = trace.removed & is_held & ~np.isin(own_slots, slots[in_range])
    # An id is received no earlier than its row's time, but for what clocks may differ by.
    given = receipt.batch.numbers.get("times", np.nan) - limits.FUTURE_SECONDS
    is_young = np.minimum(given, first.first) > state.ids.expired_until
    is_gone = found.has_id & ~is_held
    cannot_have_expired = is_young | (first.expired_until == state.ids.expired_until)
    absent = trace.absent & ~is_moved | is_gone & cannot_have_expired
    doubtful = trace.doubtful | is_gone & (state.last_erasure > first.removals)
    return trace._replace(absent=absent, doubtful=doubtful & ~absent & ~is_held), times


def _absent_labels(
    context: Context, task: Task, receipt: Receipt, rows: Table, rejected: Array
) -> tuple[Trace, Array]:
    """What has become of the labels, and the times of their predictions."""
    found = _held(context, task, receipt)
    predicted = found.records.full("predicted") != 0
    times, received = (found.of_rows(predicted, column) for column in ("time", "received"))
    trace = trace_labels(context, task, receipt, rows, rejected, times, received)
    has_none = np.isnan(found.of_rows(found.records.full("label_time") > 0, "label_time"))
    absent, settled = trace.absent | trace.doubtful & has_none, np.zeros(len(rows), bool)
    return trace._replace(absent=absent, doubtful=settled), np.nan_to_num(times, nan=context.now)
