"""What a regression's rows add to the counts: exact sums, and three histograms.

Values come from the sums. The histograms give quantiles, intervals, drift and the chart. In each, a
labelled row's outcome says whether its prediction was over or under.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from fourfold_server.store_format import CELL, NEGATIVE, NO_CLASS, POSITIVE, UNLABELLED
from fourfold_server.tally import exact
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Floats, Table, concatenate, first_rows

UNDER, OVER = NEGATIVE, POSITIVE
PREDICTIONS, ERRORS, RELATIVE_ERRORS = HISTOGRAMS = range(3)
_NEAR_ZERO = np.finfo(float).eps  # Below this, scikit-learn no longer divides by a true value.


class Term(IntEnum):
    """The exact sums over labelled rows, each weighted. Their numbers are part of the format."""

    WEIGHT = 0
    ERROR = 1  # The prediction minus the true value.
    ABSOLUTE_ERROR = 2
    SQUARED_ERROR = 3
    RELATIVE_ERROR = 4
    TRUTH = 5
    SQUARED_TRUTH = 6


def counts_of(rows: Table, base: Table, max_bins: int, for_ids: bool) -> Iterator[Counts]:
    """`base` has each row's cell and sums. Rows `for_ids` may be taken back one by one."""
    has_label = rows["actual"] != NO_CLASS
    yield Counts(decisions=base.replace(actual=rows["actual"]).collapse())
    unlabelled = base.replace(score=rows["score"], outcome=np.int8(UNLABELLED)).take(~has_label)
    yield Counts(scores=unlabelled.replace(of_class=np.int16(PREDICTIONS))).compacted(max_bins)
    if not (labelled := base.replace(score=rows["score"], truth=rows["truth"]).take(has_label)):
        return
    predicted, truth = labelled["score"], labelled["truth"]
    error, size = predicted - truth, np.abs(truth)
    absolute = np.abs(error)
    has_size = size >= _NEAR_ZERO
    relative = absolute / size if has_size.all() else absolute / np.where(has_size, size, np.inf)

    labelled = labelled.replace(score=None, truth=None)
    sided, weight = labelled.replace(outcome=(error > 0).view(np.int8)), labelled["weight"]
    weighted = absolute if not weight.ndim and weight == 1 else absolute * weight
    for number, entries in (
        (PREDICTIONS, sided.replace(score=predicted, error=weighted)),
        (ERRORS, sided.replace(score=absolute)),
        (RELATIVE_ERRORS, sided.replace(score=relative).take(has_size)),
    ):
        yield Counts(scores=entries.replace(of_class=np.int16(number))).compacted(max_bins)

    terms = {
        Term.ERROR: error,
        Term.ABSOLUTE_ERROR: absolute,
        Term.SQUARED_ERROR: error * error,
        Term.RELATIVE_ERROR: relative,
    }
    cells = Table(len(labelled), **{key: labelled[key] for key in CELL if key in labelled})
    sums = (_of_each_row if for_ids else _of_each_cell)(cells, weight, truth, terms)
    yield Counts(exact=concatenate([*sums]).collapse())


def _of_each_row(
    cells: Table, weight: Floats, truth: Floats, terms: dict[Term, Floats]
) -> Iterator[Table]:
    """Each row adds the very same numbers whatever rows it is with, so it can be taken back."""
    weight = np.broadcast_to(weight.astype(float), len(cells))
    yield from _of_truths(cells, weight, truth)
    for term, values in terms.items():
        yield _entries(cells, term, weight * values)


def _of_each_cell(
    cells: Table, weight: Floats, truth: Floats, terms: dict[Term, Floats]
) -> Iterator[Table]:
    """Much faster: a cell's rows are added as floats first, with truths taken from their mean."""
    index, slots = cells.number(CELL)
    index = index.astype(np.intp) if slots > 1 else index[:1]
    first = first_rows(index, slots)

    def summed(values: Floats) -> Floats:
        if weight.ndim:
            values = values * weight
        sums = np.bincount(index, values, slots) if slots > 1 else values.sum(keepdims=True)
        return np.asarray(sums if weight.ndim else sums * weight, float)

    total = summed(np.broadcast_to(1.0, len(cells)))
    centre = np.divide(summed(truth), total, out=np.zeros(slots), where=total != 0)
    offset = truth - centre.take(index)
    cells, offsets = cells.take(np.maximum(first, 0)), summed(offset)  # An unused slot adds zeros.
    yield from _of_truths(cells, total, centre)
    yield _entries(cells, Term.TRUTH, offsets)
    squares = summed(np.square(offset, out=offset))
    yield _entries(cells, Term.SQUARED_TRUTH, *exact.product(2 * centre, offsets), squares)
    for term, values in terms.items():
        yield _entries(cells, term, summed(values))


def _of_truths(cells: Table, weight: Floats, truth: Floats) -> Iterator[Table]:
    """The sums that a variance is taken from, with no rounding at all."""
    weighted = exact.product(weight, truth)
    squared = [part for each in weighted if each.any() for part in exact.product(each, truth)]
    yield _entries(cells, Term.WEIGHT, weight)
    yield _entries(cells, Term.TRUTH, *weighted)
    yield _entries(cells, Term.SQUARED_TRUTH, *squared)


def _entries(cells: Table, term: Term, *parts: Floats) -> Table:
    keys = cells.replace(term=np.int8(term))
    return concatenate([exact.entries_of(keys, part) for part in parts])
