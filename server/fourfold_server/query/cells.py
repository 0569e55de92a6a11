"""Reads the cells that a plan asks for, weighed and marked with their slices."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from fourfold_server.errors import Invalid
from fourfold_server.names import listed, quoted
from fourfold_server.query.plan import FOREVER, Plan
from fourfold_server.query.snapshot import Snapshot
from fourfold_server.store import counts as stored
from fourfold_server.store import segments
from fourfold_server.store.bundles import Bundle
from fourfold_server.store.segments import OVERFLOW_MARK, OVERFLOW_VALUE
from fourfold_server.store_format import (
    CELL,
    FIRST_SEGMENT,
    LOST_SHARD,
    MIXED_SHARD,
)
from fourfold_server.tally.arrays import Array, looked_up
from fourfold_server.tally.counts import Counts, in_chunks, total
from fourfold_server.tally.table import Table

_LEFT_OUT = -1
_COMBINATION_BYTES = 100


class Combinations(NamedTuple):
    """Each distinct combination of a plan's `by` keys' values, numbered in order of first use.

    As segments are only ever added, the numbers stay valid in a cached sum.
    """

    values: list[tuple[str, ...]]
    of_segment: Array | None  # None if the plan takes all segments as one.

    @property
    def size(self) -> int:
        return _COMBINATION_BYTES * len(self.values)


def _combinations(snapshot: Snapshot, plan: Plan, earlier: Combinations | None) -> Combinations:
    transaction, monitor = snapshot.transaction, snapshot.monitor
    if not (asked := [*plan.by, *(key for key, _ in (*plan.where, *plan.where_not))]):
        return Combinations([()], None)
    keys, state = segments.keys(transaction, monitor), monitor.state
    all_keys_are_known = state.predictions > 0 and not state.overflowed
    if (unknown := [key for key in asked if key not in keys]) and all_keys_are_known:
        has = f"its keys are {listed(keys)}" if keys else "its rows have none"
        raise Invalid(f"the monitor has no segment key {quoted(unknown[0])}; {has}")
    stored_pairs = segments.load(transaction, monitor.id)
    of_earlier = () if earlier is None or earlier.of_segment is None else earlier.of_segment
    if earlier and len(of_earlier) == FIRST_SEGMENT + len(stored_pairs):
        return earlier
    overflow = dict.fromkeys(asked, OVERFLOW_VALUE)
    known = [overflow | dict(p) if OVERFLOW_MARK in p else dict(p) for p in stored_pairs]
    numbers: dict[tuple[str, ...], int] = {}
    spell = segments.speller(transaction, monitor)
    where = [(key, spell(key, value)) for key, value in plan.where]
    where_not = {(key, spell(key, value)) for key, value in plan.where_not}
    excluding = {key for key, _ in where_not}
    # By segment number: first the rows with no segment, then the overflow, then the known.
    of_segment = [
        numbers.setdefault(tuple(pairs.get(key, "") for key in plan.by), len(numbers))
        if all(pairs.get(key, "") == value for key, value in where)
        and not any((key, pairs.get(key, "")) in where_not for key in excluding)
        else _LEFT_OUT
        for pairs in ({}, overflow, *known)
    ]
    return Combinations(list(numbers), np.array(of_segment, np.int16))


class Cells:
    """The stored counts of one plan's rows. A cell is one time bucket of one segment."""

    def __init__(self, snapshot: Snapshot, plan: Plan, earlier: Combinations | None = None) -> None:
        self._snapshot, self.plan, self._monitor = snapshot, plan, snapshot.monitor
        self.combinations = _combinations(snapshot, plan, earlier)
        self._combination_of = self.combinations.of_segment

    def everything(self) -> Iterator[Counts]:
        """Counts that add up to all of the plan's rows."""
        plan = self.plan
        return self._prepared(self._stored(plan.start, plan.end, self._is_taken_alike), plan)

    def since(self, position: int, earlier: Plan) -> Iterator[Counts]:
        """What to add to the sum for an earlier plan, whose end and silence may lag behind."""
        plan = self.plan
        yield from self._prepared(self._snapshot.journal(position, plan.of_lost_rows), earlier)
        start, end = max(plan.start, earlier.silent_before), min(earlier.end, plan.silent_before)
        if start < end:
            before, after = (replace(each, start=start, end=end) for each in (earlier, plan))
            for chunk in in_chunks(self._stored(start, end)):
                as_it_was = self._prepare(chunk, before).map(Table.negated)
                yield total([as_it_was, self._prepare(chunk, after)])
        if earlier.end < plan.end:
            added = replace(plan, start=earlier.end)
            yield from self._prepared(self._stored(added.start, added.end), added)

    def own(self, counts: Counts) -> Counts:
        """The plan's share of counts that were read elsewhere."""
        return self._prepare(counts, self.plan)

    def _is_taken_alike(self, bundle: Bundle) -> bool:
        """Whether the plan takes all of a bundle's buckets, and makes no difference among them."""
        plan = self.plan
        if plan.periods or plan.decay or bundle.start < plan.silent_before < bundle.stop:
            return False
        return bundle.is_sum_within(plan.start, plan.end)

    def _stored(
        self, start: int, end: int, may_be_summed: Callable[[Bundle], bool] = lambda _: False
    ) -> Iterable[Counts]:
        """The counts of a range, and perhaps of other buckets."""
        if start >= end:
            return ()
        snapshot, of_lost_rows = self._snapshot, self.plan.of_lost_rows
        if self._combination_of is not None:
            chosen = np.flatnonzero(self._combination_of != _LEFT_OUT)
            shards = [MIXED_SHARD, *np.unique(stored.shards(self._monitor, chosen)).tolist()]
            blocks = snapshot.blocks(shards, start, end)
        elif of_lost_rows:
            blocks = snapshot.blocks([LOST_SHARD], start, end)
        else:
            blocks = snapshot.of_all_segments(start, end, may_be_summed)
        return chain(blocks, snapshot.journal(self._monitor.state.folded, of_lost_rows))

    def _prepared(self, terms: Iterable[Counts], plan: Plan) -> Iterator[Counts]:
        return (self._prepare(chunk, plan) for chunk in in_chunks(terms))

    def _prepare(self, counts: Counts, plan: Plan) -> Counts:
        """Keep the plan's cells, apply silence and decay, and key each by its slice."""
        if plan.start:
            counts = counts.where(lambda t: t["bucket"] >= plan.start)
        if plan.end < FOREVER:
            counts = counts.where(lambda t: t["bucket"] < plan.end)
        if not plan.shadows and any("shadow" in table for table in counts.parts.values()):
            counts = counts.where(lambda t: t["shadow"] == 0)
        if (combination_of := self._combination_of) is not None:
            counts = counts.map(
                lambda t: t.replace(combination=looked_up(combination_of, t["segment"]))
            )
            counts = counts.where(lambda t: t["combination"] != _LEFT_OUT)
        if plan.shadows and "shadow" in (decisions := counts["decisions"]):
            shadows = decisions.take(decisions["shadow"] != 0)
            counts = Counts(**counts.parts, shadows=shadows)
        if plan.silent_class is not None:
            silent_before = plan.silent_before
            counts = counts.with_silence(
                plan.silent_class, lambda t: t["bucket"] < silent_before, plan.hiding_decision
            )
        if decay := plan.decay:
            counts = counts.scaled(lambda t: decay.factor(t["bucket"]))
        if periods := plan.periods:
            counts = counts.map(lambda t: t.replace(period=periods.start(t["bucket"])))
        return counts.map(lambda t: t.replace(**dict.fromkeys(CELL)))
