"""Merging runs, a range of hashes at a time.

Each step is one short transaction. It moves a range from the sources into the target, and from then
on look-ups in that range go to the target. So a merge can stop at any point, takes almost no extra
room, and lets small merges go first. Records that are outdated or expired are left out on the way.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fourfold_server.id_state import ALL_HASHES, Run
from fourfold_server.rows.records import Keys, Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store.database import Raced, Transaction
from fourfold_server.store.ids.index import next_number
from fourfold_server.store.ids.pages import Pages, Part
from fourfold_server.store.ids.runs import (
    FILTER_PAGE,
    Entries,
    Stretch,
    as_matrix,
    layout_of,
    plan_run,
    tops,
    with_tails,
)

FANOUT = 8  # The fewest runs in a merge. With fewer, each record would be rewritten more often.
_MOST_SOURCES = 64
_LEAST_GROWTH = 6  # Of the target over its largest source.
_LARGEST_RUN = 1 << 30  # In records. Its pages can still be numbered.
_SPANS_IN_RETENTION = 4  # A run that covered more time would keep its expired records long.
_STEP_BYTES = 4 << 20
_BYTES_PER_RECORD = 32  # About, without its tail.


class Step(NamedTuple):
    """A step that has been worked out from one view of the store."""

    sources: list[Run]
    target_before: Run | None
    target: Run
    stretch: Stretch


def whole_size(run: Run) -> int:
    """About the bytes that were written to a run."""
    return run.records * _BYTES_PER_RECORD + run.tail_bytes


def _size(run: Run) -> float:
    """About the bytes that are left in a run."""
    return whole_size(run) * (1 - run.start / ALL_HASHES)


def due(monitor: StoredMonitor) -> list[Run]:
    """The sources of the merge that has least work left, begun or not. Empty if none is due."""
    index, longest_span = (
        monitor.state.ids,
        monitor.settings.id_retention.seconds / _SPANS_IN_RETENTION,
    )
    begun: dict[int, list[Run]] = defaultdict(list)
    for run in index.runs:
        if run.merges_into:
            begun[run.merges_into].append(run)
    choices = list(begun.values())
    # A merge across the start of a sweep would lose track of which records the removal is for.
    for (is_free, _), neighbours in groupby(
        index.runs, lambda r: (not (r.merges_into or r.token in begun), r.unswept)
    ):
        if is_free:
            runs = list(neighbours)
            choices += [[run] for run in runs if run.newest <= index.expired_until]
            choices += _windows(runs, longest_span)
    return min(choices, key=lambda runs: sum(map(_size, runs)) / len(runs), default=[])


def _windows(runs: list[Run], longest_span: float) -> Iterator[list[Run]]:
    """From each run, the most neighbours that are alike enough in size to be worth merging."""
    for start in range(len(runs) - FANOUT + 1):
        total = largest = best = 0
        for length, run in enumerate(runs[start : start + _MOST_SOURCES], 1):
            total, largest = total + run.records, max(largest, run.records)
            if total > _LARGEST_RUN or run.written - runs[start].written > longest_span:
                break
            if length >= FANOUT and total >= _LEAST_GROWTH * largest:
                best = length
        if best:
            yield runs[start : start + best]


def work_out(transaction: Transaction, monitor: StoredMonitor) -> Step | None:
    """The next step of the merge that is most due. It needs no lock."""
    index = monitor.state.ids
    if not (sources := due(monitor)):
        return None
    assert index.space is not None
    before = next((run for run in index.runs if run.token == sources[0].merges_into), None)
    target = before or _new_target(sources)
    start = target.stop * target.pages >> 32
    pages = _STEP_BYTES * target.pages // sum(map(whole_size, sources)) // FILTER_PAGE * FILTER_PAGE
    stop = min(start + max(pages, FILTER_PAGE), target.pages)
    boundary = -(-stop * ALL_HASHES // target.pages)
    parts = [read(transaction, index.space, run, run.start, boundary) for run in sources]
    entries = _newest(parts, index.expired_until)
    matrix = as_matrix(entries, layout_of(target.template, target.varying).width)
    target = target._replace(
        stop=boundary,
        records=target.records + len(matrix),
        tail_bytes=target.tail_bytes + entries.records.tails.nbytes,
    )
    return Step(sources, before, target, Stretch.of(target, start, stop, entries, matrix))


def _new_target(sources: Sequence[Run]) -> Run:
    layouts = [layout_of(run.template, run.varying) for run in sources]
    width = max(len(layout.template) for layout in layouts)
    templates = np.array(
        [np.pad(each.template, (0, width - len(each.template))) for each in layouts]
    )
    varying = [np.pad(each.varies, (0, 8 * width - len(each.varies))) for each in layouts]
    target = plan_run(sum(run.records for run in sources), templates, np.any(varying, axis=0))
    return target._replace(
        stop=0,
        longest=max(run.longest for run in sources),
        written=min(run.written for run in sources),
        newest=max(run.newest for run in sources),
        unswept=sources[0].unswept,
    )


def read(transaction: Transaction, space: int, run: Run, start: int, boundary: int) -> Entries:
    """A run's entries in a range of hashes, all of which it must answer for."""
    layout, pages = (
        layout_of(run.template, run.varying),
        partial(Pages, transaction, space, run.number),
    )
    numbers = start * run.pages >> 32, ((boundary - 1) * run.pages >> 32) + 1
    entries = layout.unpack(layout.packed(pages(Part.HEADS).read_range(*numbers)))
    entries = with_tails(entries, pages(Part.TAILS).read_range(*numbers) if run.tail_bytes else b"")
    return entries.take(np.arange(*np.searchsorted(tops(entries.keys), [start, boundary])))


def _newest(parts: Sequence[Entries], expired_until: int) -> Entries:
    """Of each id, its entries in the last part that has any, unless those have expired."""
    keys = Keys(*map(np.concatenate, zip(*(part.keys for part in parts), strict=True)))
    entries = Entries(keys, Records.joined([part.records for part in parts]))
    order = np.argsort(keys.high, kind="stable")  # Quick on sorted stretches.
    if keys.take(order).share_high_halves():
        order = np.lexsort((keys.low, keys.high))
    source = np.arange(len(parts)).repeat([len(part.records) for part in parts])[order]
    is_first = keys.take(order).starts()
    newest = source[np.roll(is_first, -1)][np.cumsum(is_first) - 1]
    return entries.take(order[(source == newest) & (entries.received[order] > expired_until)])


def apply(transaction: Transaction, monitor: StoredMonitor, step: Step) -> None:
    """Store a step, under the monitor's lock. Raises `Raced` if another replica has taken it."""
    index, target = monitor.state.ids, step.target
    replaced = [*step.sources, *filter(None, [step.target_before])]
    if not set(replaced) <= set(index.runs) or index.space is None:
        raise Raced("another replica has merged the runs")
    if step.target_before is None:
        target = target._replace(number=next_number(index))
    is_done = target.stop == ALL_HASHES
    for run in step.sources:  # First, so that the target can take their room.
        page = target.stop * run.pages >> 32
        stops = {Part.HEADS: page, Part.TAILS: page, Part.FILTER: page // FILTER_PAGE + is_done}
        for part, stop in stops.items():
            if part != Part.TAILS or run.tail_bytes:
                Pages(transaction, index.space, run.number, part).delete(stop)
    step.stretch.store(transaction, index.space, target.number)
    left = [run._replace(start=target.stop, merges_into=target.token) for run in step.sources]
    kept = [target] if is_done else [*left, target]
    if is_done and not target.records:
        Pages(transaction, index.space, target.number, Part.FILTER).delete(target.pages)
        kept = []
    first = index.runs.index(replaced[0])
    index.runs[first : first + len(replaced)] = kept
