"""Whole groups of rows, for grouped AUC: all of them up to `MAX_ROWS` rows, then a sample.

A group is in the sample if its hash starts with `halvings` zero bits. So a group is kept whole
wherever and whenever its rows arrive, and two samples add by taking the lower rate.
"""

from dataclasses import dataclass

import numpy as np

from fourfold_server.tally.table import Array, Sums, Table, concatenate

MAX_ROWS = 1_000_000
HASH_BITS = 63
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
    def of(cls, entries: Table, halvings: int) -> "GroupSample":
        entries = entries.take((entries.full("rows") > 0) & (entries["group"] != NO_GROUP))
        sums = Sums({name: entries.full(name).astype(float) for name in entries.measures})
        group, score, outcome = (entries.full(key) for key in ("group", "score", "outcome"))
        return cls(group, score, outcome, sums.settled(), 0.5**halvings)


def thinned(entries: Table, max_rows: int = MAX_ROWS) -> Table:
    """The entries at the highest rate that fits, and that none of them was already below.

    The rate is carried by a marker row of no group, which outlives even an empty sample.
    """
    if not entries:
        return entries
    halvings = int(entries["halvings"].max())
    example = entries.take(np.zeros(1, np.intp))
    entries = entries.take(entries.full("group") != NO_GROUP).replace(halvings=None)
    while True:
        entries = entries.take(entries.full("group") >> (HASH_BITS - halvings) == 0)
        if entries.full("rows").sum() <= max_rows:
            break
        halvings += 1
    if not halvings:
        return entries
    marker = example.replace(group=NO_GROUP, halvings=np.int8(halvings), rows=np.int8(1))
    return concatenate([entries, marker])
