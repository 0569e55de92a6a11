"""Follows the rows of a batch through its earlier deliveries, and the removals after each.

A delivery does not say exactly where each row was counted. It gives a span of time and one or two
segments, so a removal has taken a row for certain, or not at all, or perhaps.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fourfold_server.ingest.context import Context
from fourfold_server.removals import Delivery, Removal
from fourfold_server.rows.batches import Receipt
from fourfold_server.store import segments
from fourfold_server.store_format import LOST_FOR_LABEL, LOST_LABEL, LOST_ROW, NO_CLASS, OVERFLOW
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table
from fourfold_server.tasks.task import Task


class Trace(NamedTuple):
    """What has become of each row."""

    absent: Array  # It is certainly not in the counts.
    removed: Array  # It is absent, and was counted once.
    doubtful: Array  # It may or may not be in the counts.
    lost: Array  # It counts as lost, for having been rejected.
    lost_at: Array  # At which time, or NaN if that is not known.
    loss: Array  # And as which kind of loss.

    @classmethod
    def unsent(cls, rows: int, loss: int) -> Trace:
        removed, doubtful, lost = np.zeros((3, rows), bool)
        unknown = np.full(rows, np.nan)
        return cls(np.ones(rows, bool), removed, doubtful, lost, unknown, np.full(rows, loss))


def trace_predictions(
    context: Context, task: Task, receipt: Receipt, rows: Table, rejected: Array
) -> Trace:
    """`rejected` says which rows are rejected now, as they must have been each time."""
    batch, trace = receipt.batch, Trace.unsent(len(rows), LOST_ROW)
    absent, removed, doubtful, lost, lost_at, loss = trace
    needed = task.classes_needed(rows)
    by_label = task.classes_needed(rows.replace(decided=np.int16(NO_CLASS)))
    given = batch.numbers.get("times", np.full(len(rows), np.nan))
    # A row with no time, or a bad one, took that of its receipt.
    by_receipt = np.isnan(given) | (np.floor(given) != rows["time"])
    # Where each row was counted, and lost: between two times, and in one of two segments.
    span, lost_span = np.zeros((2, 2, len(rows)))
    cells = np.zeros((2, len(rows)), np.int16)
    for delivery, classes, removals in _stages(context, receipt):
        times = np.where(by_receipt, [[delivery.first], [delivery.last]], given)
        fits = (needed <= classes) & ~rejected
        arrived, newly_lost = absent & (fits | (delivery.is_vague & ~rejected)), absent & ~lost
        doubtful |= arrived & ~fits
        span[:, arrived], lost_span[:, newly_lost] = times[:, arrived], times[:, newly_lost]
        span[0, arrived & by_receipt & batch.replace] = 0  # It took the time of what it replaced.
        cells[:, arrived] = _cells(context, delivery, rows.full("segment"))[:, arrived]
        loss[newly_lost & (by_label > classes)] = LOST_FOR_LABEL
        absent &= ~arrived
        removed &= ~arrived
        lost[:] = absent
        for removal in removals:
            where = context.transaction, context.monitor.id, cells, removal.where, removal.where_not
            matches, (within, overlaps) = segments.matching(*where), _against(removal, span)
            is_certain = not (removal.is_vague or delivery.is_vague)
            removed |= ~absent & within & matches.all(axis=0) & is_certain
            absent |= removed
            doubtful[:] = ~absent & (doubtful | overlaps & matches.any(axis=0))
            if removal.has_every_segment:
                lost &= ~_against(removal, lost_span)[1]
    is_known = np.equal(*context.monitor.bucket(lost_span))
    lost_at[is_known] = lost_span[0, is_known]
    return trace


def trace_labels(
    context: Context,
    task: Task,
    receipt: Receipt,
    labels: Table,
    rejected: Array,
    times: Array,
    received: Array,
) -> Trace:
    """`times` and `received` are those of each label's prediction, or NaN.

    A removal by range takes no label, but it clears the losses of its range.
    """
    trace, needed = Trace.unsent(len(labels), LOST_LABEL), task.classes_needed(labels)
    absent, _, doubtful, lost, lost_at, _ = trace
    for delivery, classes, removals in _stages(context, receipt):
        absent &= rejected | (needed > classes)
        newly_lost = absent & ~lost
        # While the classes were open, a label waited by name until its prediction came.
        at = np.where(received <= delivery.last, times, np.nan) if delivery.classes else received
        lost_at[newly_lost], lost[:] = at[newly_lost], absent
        doubtful[:] = absent & (doubtful | (not delivery.classes))
        for removal in (each for each in removals if each.has_every_segment):
            lost &= ~_against(removal, np.array([times, times]))[1]
    absent &= ~doubtful
    return trace


def _stages(context: Context, receipt: Receipt) -> Iterator[tuple[Delivery, float, list[Removal]]]:
    """Each delivery, the classes that it surely found, and the removals until the next one."""
    state = context.monitor.state
    ends = [*(later.removals for later in receipt.earlier[1:]), math.inf]
    for delivery, end in zip(receipt.earlier, ends, strict=True):
        removals = [each for each in state.removals if delivery.removals < each.number]
        # A vague one stands for all the removals up to its number.
        removals = [each for each in removals if each.number <= end or each.is_vague]
        yield delivery, delivery.classes or state.first_classes or math.inf, removals


def _against(removal: Removal, span: Array) -> tuple[Array, Array]:
    """Which spans of time lie within a removal's range, and which overlap it."""
    is_after, is_before = span >= 60 * removal.start, span < 60 * removal.end
    return is_after[0] & is_before[1], is_after[1] & is_before[0]


def _cells(context: Context, delivery: Delivery, segment: Array) -> Array:
    """Two segments for each row that has this one now. A delivery counted it in one of them."""
    monitor = context.monitor
    if delivery.full_at is None or not monitor.state.overflowed:
        return np.array([segment, segment])
    overflow = segments.overflow_of(context.transaction, monitor, segment)
    if not delivery.full_at:  # Nothing is known. In format 1, all versions overflowed together.
        return np.array([segment, np.where(segment > 0, OVERFLOW, segment)])
    bounds = delivery.full_at, delivery.segments
    return np.array([np.where(segment < bound, segment, overflow) for bound in bounds])
