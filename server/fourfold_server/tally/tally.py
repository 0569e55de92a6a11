"""All that is known about one slice of rows. Every metric is a function of this."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Floats, Table


class Totals(NamedTuple):
    """The weighted sum of a vector of numbers that each row has."""

    rows: float
    weight: float
    weight_squared: float
    vector: Floats
    any_labels: bool = True  # Once the monitor has had one, every row counts as labelled.

    @classmethod
    def of(cls, entries: Table, any_labels: bool = True) -> Self:
        sums = (float(entries.full(name).sum()) for name in ("rows", "weight", "weight_squared"))
        rows, weight, squared = sums
        vector = entries["totals"].sum(axis=0) if entries else np.zeros(0)
        return cls(rows, weight, squared, vector, any_labels)


@dataclass(frozen=True, eq=False)
class Tally:
    """The counts of one slice of rows, in the parts that metrics read."""

    # Every classified row, with what was decided when it arrived.
    decisions: Decisions
    # The rows that had scores. Binary: one, for the positive class. Multi-class: one a class.
    histograms: tuple[Histogram, ...]
    # The rows that arrived with class probabilities while a cost matrix was declared, with the
    # decision of least expected cost in place of the real one.
    cheapest: Decisions
    # The rows that had a group.
    groups: GroupSample
    # The rows that are summed as vectors, in place of all the above.
    lists: Totals
    shadows: float = 0  # How many of the classified rows were not served.

    @cached_property
    def predictions(self) -> float:
        return self.lists.rows + float(self.decisions.sums.rows.sum())

    @cached_property
    def scored_rows(self) -> Floats:
        """Indexed [histogram, outcome]. Classes differ where a model has left some unscored."""
        return np.array([each.sums.rows.sum(axis=-1) for each in self.histograms]).reshape(-1, 3)

    @property
    def fullest_histogram(self) -> Histogram:
        return self.histograms[int(self.scored_rows.sum(axis=1).argmax())]

    @cached_property
    def labelled(self) -> float:
        return self.lists.rows * self.lists.any_labels + float(
            self.decisions.sums.rows[self.decisions.labelled].sum()
        )
