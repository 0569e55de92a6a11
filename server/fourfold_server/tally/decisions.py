"""The confusion matrix, kept sparse: with a thousand classes, most of its cells are empty."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.store_format import ABSTAINED, NO_CLASS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import EMPTY, Sums, Table

_NO_KEYS, _NO_SUMS = np.zeros(0, np.intp), Sums.of(EMPTY)


@dataclass(frozen=True, eq=False)
class Decisions:
    """Parallel arrays with an entry for each occupied cell. A cell may be listed more than once.

    Classes are numbered in the monitor's order, so in a binary monitor 1 is the positive class.
    """

    classes: int
    actual: Array
    decided: Array
    decided_by: Array
    sums: Sums

    @classmethod
    def of(cls, entries: Table, classes: int) -> Decisions:
        if not entries:
            return cls(classes, _NO_KEYS, _NO_KEYS, _NO_KEYS, _NO_SUMS)
        entries = entries.take(entries.full("rows") > 0)
        keys = (entries.full(key).astype(np.intp) for key in ("actual", "decided", "decided_by"))
        actual, decided, decided_by = keys
        return cls(classes, actual, decided, decided_by, Sums.of(entries))

    def take(self, kept: Array) -> Decisions:
        """The entries where a mask is true."""
        keys = self.actual[kept], self.decided[kept], self.decided_by[kept]
        return Decisions(self.classes, *keys, self.sums.map(lambda array: array[..., kept]))

    @property
    def abstained(self) -> Array:
        return self.decided == ABSTAINED

    @property
    def labelled(self) -> Array:
        return self.actual != NO_CLASS
