"""From a regression's labelled rows to the exact sums that its values are taken of."""

from enum import IntEnum

import numpy as np

from fourfold_server.metrics.estimate import dot
from fourfold_server.store_format import CELL
from fourfold_server.tally import exact
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.counts import CHUNK_ENTRIES
from fourfold_server.tally.table import Table, concatenate


class Term(IntEnum):
    """The sums, each weighted. Their numbers are part of the store's format."""

    WEIGHT = 0
    ERROR = 1  # The prediction minus the true value.
    ABSOLUTE_ERROR = 2
    SQUARED_ERROR = 3
    RELATIVE_ERROR = 4
    TRUTH = 5
    SQUARED_TRUTH = 6


class RowSums:
    """Each row adds the very same numbers whatever rows it is with, so it can be taken back."""

    def __init__(self, cells: Table, weight: Floats) -> None:
        self._cells, self._weight = cells, np.broadcast_to(weight.astype(float), len(cells))
        self._parts: list[tuple[Term, Floats]] = []  # Each has a number for each of the cells.

    def add(self, term: Term, values: Floats, unit: float = 1) -> None:
        self._parts.append((term, self._weight * values * unit))

    def add_squares(self, term: Term, values: Floats) -> None:
        self.add(term, np.square(values))

    def add_truths(self, truth: Floats) -> None:
        """The sums that a variance is taken from, with no rounding at all."""
        self._parts.append((Term.WEIGHT, self._weight))
        for part in filter(np.any, exact.product(self._weight, truth)):
            self._parts.append((Term.TRUTH, part))
            self._parts += [(Term.SQUARED_TRUTH, each) for each in exact.product(part, truth)]

    def entries(self) -> Table:
        """As the part "exact" holds them. A few terms at a time."""
        cells, pieces = self._cells, []
        step = max(CHUNK_ENTRIES // 16 // len(cells), 1)
        for first in range(0, len(self._parts), step):
            terms, values = zip(*self._parts[first : first + step], strict=True)
            keys = concatenate([cells.replace(term=np.int8(term)) for term in terms])
            pieces.append(exact.entries_of(keys, np.concatenate(values)))
        return concatenate(pieces).collapse()


class CellSums(RowSums):
    """Much faster, for rows that are never taken back: each cell's are first added as floats."""

    def __init__(self, cells: Table, weight: Floats) -> None:
        numbering = cells.numbered(CELL)
        self._row_weight, self._slots = weight, numbering.slots
        self._index = numbering.index.astype(np.intp) if self._slots > 1 else None
        total = cells.replace(weight=weight).sums(numbering.index, self._slots).weight
        # A slot that no row has adds zeros.
        super().__init__(Table(self._slots, **numbering.keys(np.arange(self._slots))), total)

    def _summed(self, values: Floats) -> Floats:
        weight = self._row_weight
        if self._index is not None:
            sums = np.bincount(self._index, values * weight if weight.ndim else values, self._slots)
        else:
            sums = np.array([dot(values, weight) if weight.ndim else values.sum()])
        return np.asarray(sums if weight.ndim else sums * weight, float)

    def add(self, term: Term, values: Floats, unit: float = 1) -> None:
        self._parts.append((term, self._summed(values) * unit))

    def add_squares(self, term: Term, values: Floats) -> None:
        is_plain = self._index is None and not self._row_weight.ndim
        self.add(term, np.array([dot(values, values)]) if is_plain else np.square(values))

    def add_truths(self, truth: Floats) -> None:
        """Truths are taken from their cell's mean, so that their squares stay accurate."""
        total = self._weight
        centre = np.divide(self._summed(truth), total, out=np.zeros(len(total)), where=total != 0)
        super().add_truths(centre)
        offset = truth - (centre if self._index is None else centre.take(self._index))
        self._parts.append((Term.TRUTH, offsets := self._summed(offset)))
        self._parts += [(Term.SQUARED_TRUTH, each) for each in exact.product(2 * centre, offsets)]
        self.add_squares(Term.SQUARED_TRUTH, offset)
