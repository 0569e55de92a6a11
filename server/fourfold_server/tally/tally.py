"""All that is known about one slice of rows. Every metric is a function of this."""

from dataclasses import dataclass

from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.lists import ListSums


@dataclass(frozen=True, eq=False)
class Tally:
    # Every classified row, with what was decided when it arrived.
    decisions: Decisions
    # The rows that had scores. Binary: one, for the positive class. Multi-class: one a class.
    histograms: tuple[Histogram, ...]
    # The rows that arrived with class probabilities while a cost matrix was declared, with the
    # decision of least expected cost in place of the real one.
    cheapest: Decisions
    # The rows that had a group.
    groups: GroupSample
    # Ranking monitors only.
    lists: ListSums | None

    @property
    def predictions(self) -> float:
        return self.lists.count if self.lists else float(self.decisions.sums.rows.sum())

    @property
    def labelled(self) -> float:
        if self.lists:
            return self.lists.count
        return float(self.decisions.sums.rows[self.decisions.labelled].sum())
