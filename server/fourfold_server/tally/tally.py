"""All that is known about one slice of rows. Every metric is a function of this."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample
from fourfold_server.tally.histogram import Histogram


@dataclass(frozen=True, eq=False)
class Tally:
    """The counts of one slice of rows, in the parts that metrics read."""

    # Every classified row, with what was decided when it arrived.
    decisions: Decisions
    # The rows that had scores. Binary: one, for the positive class. Other classifiers: one a
    # class. Regression: one of its predictions, and then those of its errors.
    histograms: tuple[Histogram, ...]
    # The rows that arrived with class probabilities while a cost matrix was declared, with the
    # decision of least expected cost in place of the real one.
    cheapest: Decisions
    # The rows that had a group.
    groups: GroupSample
    # The parts as they are stored, but for scores and groups. Some are read by only one task.
    parts: Counts = field(default_factory=Counts)
    shadows: float = 0  # How many of the classified rows were not served.

    @cached_property
    def predictions(self) -> float:
        return float(self.parts["lists"].full("rows").sum() + self.decisions.sums.rows.sum())

    @cached_property
    def scored_rows(self) -> Floats:
        """Indexed [histogram, outcome]. Classes differ where a model has left some unscored."""
        return np.array([each.sums.rows.sum(axis=-1) for each in self.histograms]).reshape(-1, 3)

    @property
    def fullest_histogram(self) -> Histogram:
        return self.histograms[int(self.scored_rows.sum(axis=1).argmax())]

    @cached_property
    def labelled(self) -> float:
        lists, decisions = self.parts["lists"], self.decisions
        judged = lists.full("rows")[lists.full("actual") != NO_CLASS]
        return float(judged.sum() + decisions.sums.rows[decisions.labelled].sum())
