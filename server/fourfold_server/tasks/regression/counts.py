"""What a regression's rows add to the counts: exact sums, and three histograms.

Values come from the sums. The histograms give quantiles, intervals, drift and the chart. A labelled
row's outcome says whether its prediction was over or under. Relative errors need no side, and are
counted faster as if all were under.
"""

from collections.abc import Iterator

import numpy as np

from fourfold_server.store_format import CELL, NEGATIVE, NO_CLASS, POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table
from fourfold_server.tasks.regression.sums import CellSums, RowSums, Term

UNDER, OVER = NEGATIVE, POSITIVE
PREDICTIONS, ERRORS, RELATIVE_ERRORS = HISTOGRAMS = range(3)
# Histograms hold their numbers times this, which rounds nothing. Below a half, bins are even on a
# log scale and quick to count; the fine bins that probabilities need near 1 would be wasted.
SCALE = 2.0**-160
_FOR_INTERVALS = 45  # As a coarseness: 128 bins to each power of two, which is plenty for a spread.
_NEAR_ZERO = np.finfo(float).eps  # Below this, scikit-learn no longer divides by a true value.


def counts_of(rows: Table, base: Table, max_bins: int, for_ids: bool) -> Iterator[Counts]:
    """`base` has each row's cell and sums. Rows `for_ids` may be taken back one by one."""

    def histogram(number: int, entries: Table) -> Counts:
        return Counts(scores=entries.replace(of_class=np.int16(number))).compacted(max_bins)

    has_label = rows["actual"] != NO_CLASS
    yield Counts(decisions=base.replace(actual=rows["actual"]).collapse())
    if unlabelled := base.replace(score=rows["score"]).take(~has_label):
        scores = unlabelled["score"] * SCALE
        yield histogram(PREDICTIONS, unlabelled.replace(score=scores, outcome=np.int8(UNLABELLED)))
    if not (labelled := base.replace(score=rows["score"], truth=rows["truth"]).take(has_label)):
        return
    predicted, truth, weight = labelled["score"], labelled["truth"], labelled["weight"]
    cells = Table(len(labelled), **{key: labelled[key] for key in CELL if key in labelled})
    sums = RowSums(cells, weight) if for_ids else CellSums(cells, weight)
    sums.add_truths(truth)

    # Arrays are written over where they can be, since fresh ones would leave the cache.
    errors, other = predicted - truth, np.empty(len(truth))
    sided = labelled.replace(score=None, truth=None, outcome=(errors > 0).view(np.int8))
    sums.add(Term.ERROR, errors)
    sums.add_squares(Term.SQUARED_ERROR, errors)
    np.abs(errors, out=errors)
    errors *= SCALE
    sums.add(Term.ABSOLUTE_ERROR, errors, unit=1 / SCALE)
    yield histogram(ERRORS, sided.replace(score=errors))

    sizes = truth
    has_size: Array = np.ones((), bool)
    if truth.min() < _NEAR_ZERO:
        has_size = np.abs(truth, out=other) >= _NEAR_ZERO
        sizes, other[~has_size] = other, np.inf
    relative = np.divide(errors, sizes, out=other)
    sums.add(Term.RELATIVE_ERROR, relative, unit=1 / SCALE)
    coarse = sided.replace(
        score=relative, outcome=np.int8(UNDER), coarseness=np.int8(_FOR_INTERVALS)
    )
    yield histogram(RELATIVE_ERRORS, coarse.take(has_size))

    weighted = errors if not weight.ndim and weight == 1 else errors * weight
    yield histogram(PREDICTIONS, sided.replace(score=predicted * SCALE, error=weighted))
    yield Counts(exact=sums.entries())
