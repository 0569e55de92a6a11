"""Steps of counting that several classifiers share."""

from collections.abc import Callable, Iterator

import numpy as np

from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts
from fourfold_server.tally.table import Table


def with_missing_amounts(entries: Table) -> Table:
    """The entries of decisions collapsed, with a count of the rows that have no amount."""
    if "amount" in entries:
        lacking = entries["rows"] * ((entries["amount"] == 0) & (entries["weight"] != 0))
        return entries.replace(without_amount=lacking).collapse()
    entries = entries.collapse()
    return entries.replace(without_amount=entries["rows"])


def class_histograms(
    rows: Table, outcomes_in: Callable[[Array], Array], max_bins: int
) -> Iterator[Counts]:
    """Each row's entry in each class's histogram, where it has a `score`. A few classes at a time.

    `outcomes_in` takes some classes, and gives the rows' outcomes in a line for each.
    """
    scores, rows = rows["score"], rows.replace(score=None)
    classes = np.arange(scores.shape[1], dtype=np.int16)
    step = max(CHUNK_ENTRIES // 4 // max(len(rows), 1), 1)
    for first in range(0, len(classes), step):
        some = classes[first : first + step]
        entries = rows if step == 1 else rows.take(np.tile(np.arange(len(rows)), len(some)))
        entries = entries.replace(
            of_class=some[0] if step == 1 else some.repeat(len(rows)),
            score=scores[:, first : first + step].T.ravel(),
            outcome=outcomes_in(some).ravel(),
        )
        yield Counts(scores=entries.take(~np.isnan(entries["score"]))).compacted(max_bins)
