"""A running sum of every segment's labelled scores in a few bins, to look for weak segments in."""

from dataclasses import dataclass, field, replace

import numpy as np

from fourfold_server.query.table_sum import TableSum
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.bins import bin_numbers
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table, concatenate


@dataclass(frozen=True, eq=False)
class SegmentScores(TableSum):
    """Rows by `combination`, `of_class`, `outcome` and `bin`."""

    coarseness: int = field(kw_only=True)

    def plus(self, counts: Counts) -> SegmentScores:
        if not (scores := counts["scores"].take(counts["scores"]["outcome"] < UNLABELLED)):
            return self
        kept = {name: scores[name] for name in ("combination", "of_class", "outcome", "rows")}
        bins = bin_numbers(np.ascontiguousarray(scores.full("score")), self.coarseness)
        added = Table(len(scores), **kept, bin=bins).collapse()
        return replace(self, table=concatenate([self.table, added]).collapse())
