"""Reads the predictions that two versions of a monitor made for the same ids."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.query.cells import Cells
from fourfold_server.query.plan import Plan, make_plan, mature_part, selected_version
from fourfold_server.query.snapshot import Snapshot
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts as stored
from fourfold_server.store import monitors
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import NO_CLASS, PAIRS_SHARD, SUMS
from fourfold_server.tally import pairs
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.counts import Counts, in_chunks
from fourfold_server.tally.pairs import PairSample
from fourfold_server.tally.table import Sums, Table, concatenate


class SharedIds(NamedTuple):
    """Each side's entries, for the same ids in the same order. Their sums are weighed up to all."""

    baseline: Table
    candidate: Table
    stands_for: Floats  # For each id, one over the chance that it was sampled.
    is_sampled: bool

    @classmethod
    def of(cls, sample: PairSample) -> Self:
        """From entries whose `combination` is 0 in the baseline and 1 in the candidate."""
        entries = sample.entries.take(sample.entries.full("rows") > 0)
        sides = [entries.take(entries.full("combination") == side) for side in (0, 1)]
        _, *places = np.intersect1d(sides[0].full("id"), sides[1].full("id"), return_indices=True)
        sides = [side.take(shared) for side, shared in zip(sides, places, strict=True)]
        # Silence may have labelled the earlier of an id's predictions, and not yet the later.
        before, after = (side.full("actual") for side in sides)
        actual, factor = np.where(before == after, before, NO_CLASS), sample.stands_for(sides[0])
        baseline, candidate = (_times(side, factor).replace(actual=actual) for side in sides)
        return cls(baseline, candidate, factor, bool(sample.halvings.any()))


def read_shared_ids(
    transaction: Transaction,
    baseline: pb.Selection,
    candidate: pb.Selection,
    now: float,
    mature: bool,
) -> SharedIds | None:
    """None unless the selections are of two versions of one monitor, or of one and the served."""
    if baseline.monitor != candidate.monitor:
        return None
    monitor = monitors.load(transaction, baseline.monitor)
    plans = []
    for selection in (baseline, candidate):
        plan = make_plan(monitor, selection, (), None, now)
        plans.append((mature and not selection.early and mature_part(plan, monitor, now)) or plan)
    if len({selected_version(monitor.settings, each) for each in (baseline, candidate)}) == 1:
        return None
    sides, sample = [Cells(Snapshot(transaction, monitor), plan) for plan in plans], PairSample()
    for counts in in_chunks(_stored_pairs(transaction, monitor, plans)):
        stop_if_abandoned()
        own = [cells.own(counts.only({"pairs"}))["pairs"] for cells in sides]
        entries = concatenate([each.replace(combination=side) for side, each in enumerate(own)])
        sample = sample.plus(entries, counts["pair_rates"])
    return SharedIds.of(sample)


def _stored_pairs(
    transaction: Transaction, monitor: StoredMonitor, plans: Sequence[Plan]
) -> Iterator[Counts]:
    """The pairs of the plans' ranges and of the journal, with the rates of those that are thin."""
    (start, end), (later_start, later_end) = sorted((plan.start, plan.end) for plan in plans)
    blocks = (
        stored.read_shard(transaction, monitor.id, PAIRS_SHARD, *edges)
        for edges in ((start, end), (max(end, later_start), later_end))
    )
    state = monitor.state
    journal = stored.read_journal(transaction, monitor.id, state.folded, state.journaled)
    return chain(chain.from_iterable(blocks), (counts.only(pairs.PARTS) for counts in journal))


def _times(entries: Table, factor: Floats) -> Table:
    """The entries as if each were one heavier row that stands for so many."""
    entries = entries.replace(weight=entries["weight"], weight_squared=entries["weight_squared"])
    sums = Sums.of(entries).arrays.items()
    return entries.replace(**{name: each * factor ** max(SUMS[name], 1) for name, each in sums})
