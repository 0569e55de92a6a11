"""Whole groups of rows, for grouped AUC: all of them up to `MAX_ROWS` rows, then a sample.

A group is in the sample if its hash starts with `halvings` zero bits. So a group is kept whole
wherever and whenever its rows arrive, and two samples add by taking the lower rate.
"""

from dataclasses import dataclass

import numpy as np

from fourfold_server.store_format import GROUP_BITS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Sums, Table, concatenate

MAX_ROWS = 1_000_000
NO_GROUP = 0


@dataclass(frozen=True, eq=False)
class GroupSample:
    """Parallel arrays in no order, with one or more entries for each group, score and outcome."""

    group: Array
    score: Array
    outcome: Array  # As in the histogram.
    sums: Sums
    rate: float  # The chance that a group is here; 1 while exact.

    @classmethod
    def of(cls, entries: Table, halvings: int, sign: int = 1) -> GroupSample:
        entries = entries.take((entries.full("rows") > 0) & (entries["group"] != NO_GROUP))
        group, score, outcome = (entries.full(key) for key in ("group", "score", "outcome"))
        return cls(group, sign * score, outcome, Sums.of(entries), 0.5**halvings)


def thinned(*terms: Table) -> Table:
    """The terms' sum, at the highest rate that fits and that none of them was already below.

    The rate is carried by a marker row of no group, which outlives even an empty sample.
    """
    tables = [table for table in terms if table]

    def sampled(table: Table) -> Array:
        group = table.full("group")
        return (group <= (1 << GROUP_BITS - halvings) - 1) & (group != NO_GROUP)

    halvings = max(int(table["halvings"].max()) for table in tables)
    while sum(table.full("rows").sum(where=sampled(table)) for table in tables) > MAX_ROWS:
        halvings += 1
    if not halvings:
        return concatenate(tables)
    marker = tables[0].take(np.zeros(1, np.intp))
    marker = marker.replace(group=NO_GROUP, halvings=np.int8(halvings), rows=np.int8(1))
    return concatenate([*(t.replace(halvings=None).take(sampled(t)) for t in tables), marker])
