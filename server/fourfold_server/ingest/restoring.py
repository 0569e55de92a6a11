"""Which rows of a batch that comes again are to count: those that the monitor no longer has.

These are the rows that have been removed since, and those that were rejected for a class that has
been added since. So the same file can be sent again, and none of its rows counts twice.
"""

import math
from itertools import pairwise

import numpy as np

from fourfold_server import limits
from fourfold_server.ingest.context import Context
from fourfold_server.removals import Delivery
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches, Receipt
from fourfold_server.rows.records import NO_ID
from fourfold_server.store.cutting import covers
from fourfold_server.store.producers import Producer
from fourfold_server.tally.table import Array, Table
from fourfold_server.tasks.task import Task

_OTHER_CONTENT = (
    "this producer has already used the sequence number for another batch, and only rows that"
    " have been removed since can be sent anew"
)


def note_arrival(context: Context, producer: Producer, receipt: Receipt, classes: int) -> None:
    """Record a batch with its producer, and tell its receipt whether and when it came before."""
    batch, state, now = receipt.batch, context.monitor.state, int(context.now)
    receipt.resent = producer.has(batch.sequence)
    # While a monitor has no classes, it rejects no row for its class.
    delivery = Delivery(state.removals_made, classes or limits.CLASSES, receipt.resent, now, now)
    earlier = producer.deliveries_of(batch.sequence) if receipt.resent and batch.rows else []
    if earlier and earlier[-1].removals < delivery.removals:
        # The rows may have been removed for the very declaration that has now been corrected.
        receipt.is_altered = producer.digests.get(batch.sequence, batch.digest) != batch.digest
        receipt.earlier = earlier
    else:
        producer.check_content(batch.sequence, batch.digest)
        receipt.earlier = earlier if earlier and earlier[-1].classes < delivery.classes else []
    producer.add(batch.sequence, batch.digest)
    if batch.rows and (receipt.earlier or not receipt.resent):
        producer.deliver(batch.sequence, delivery)


def skip_rows_still_held(context: Context, task: Task, batches: Batches, rows: Table) -> None:
    """Of the batches that have come before, leave only the rows that are absent to be counted."""
    if not any(receipt.earlier for receipt in batches.receipts):
        return
    held, altered = np.zeros((2, batches.size), bool)
    for receipt, own in batches.each_receipt():
        if receipt.earlier:
            own_rows = rows.take(np.arange(own.start, own.stop))
            held[own] = ~_absent(context, task, receipt, own_rows)
            altered[own] = receipt.is_altered
    batches.reject(held & altered, lambda _: _OTHER_CONTENT)
    batches.skip(held)
    counted = batches.to_count()
    for receipt, own in batches.each_receipt():
        receipt.restored = int(counted[own].sum()) if receipt.earlier else 0


def _absent(context: Context, task: Task, receipt: Receipt, rows: Table) -> Array:
    """Follows each row through the batch's deliveries, and the removals that came after each."""
    batch, monitor, needed = receipt.batch, context.monitor, task.classes_needed(rows)
    is_predictions = batch.content == task.contents[0]
    given = batch.numbers.get("times", np.full(len(rows), np.nan))
    # A row with no time took that of its receipt, which lies between these two.
    absent, (earliest, latest) = np.ones(len(rows), bool), np.zeros((2, len(rows)))
    ends = [later.removals for _, later in pairwise(receipt.earlier)]
    for delivery, end in zip(receipt.earlier, [*ends, math.inf], strict=True):
        arrived = absent & (needed <= delivery.classes)
        earliest[arrived] = np.where(np.isnan(given), delivery.first, given)[arrived]
        latest[arrived] = np.where(np.isnan(given), delivery.last, given)[arrived]
        absent &= ~arrived
        for removal in monitor.state.removals if is_predictions else ():
            if delivery.removals < removal.number <= end:
                where = context.transaction, monitor, removal
                segment = rows.full("segment")
                absent |= covers(*where, earliest, segment) & covers(*where, latest, segment)
    if is_predictions and _may_have_been_erased(context, batch, receipt.earlier):
        absent |= batch.numbers["ids"] != NO_ID  # Those that are still held are duplicates.
    return absent


def _may_have_been_erased(context: Context, batch: Batch, earlier: list[Delivery]) -> bool:
    """Whether ids have been erased since, and none of the batch's own can have expired."""
    state = context.monitor.state
    is_safe = not batch.replace and earlier[0].first > state.ids.expired_until
    return "ids" in batch.numbers and is_safe and state.last_erasure > earlier[-1].removals
