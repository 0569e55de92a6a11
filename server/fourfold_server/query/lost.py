"""A running sum of the rows that were rejected or dropped, by time."""

from dataclasses import dataclass, replace

import numpy as np

from fourfold_server.query.plan import Plan
from fourfold_server.store_format import LOST_IN_CONFLICT, LOST_ROW
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table, concatenate

_OBJECT_BYTES = 2_000


def lost_rows_plan(plan: Plan) -> Plan:
    """The plan whose counts `LostRows` takes, for a monitor's whole history."""
    return replace(plan.as_stored(), of_lost_rows=True)


@dataclass(frozen=True)
class LostRows:
    table: Table = EMPTY

    @property
    def size(self) -> int:
        return _OBJECT_BYTES + sum(column.nbytes for column in self.table.columns.values())

    def plus(self, counts: Counts) -> "LostRows":
        return LostRows(concatenate([self.table, counts["lost"]]).collapse()) if counts else self

    def between(self, start: int, end: int) -> list[float]:
        """The rows in a range of minutes, by their `loss`. Conflicts are among `LOST_ROW`."""
        minutes = self.table.full("period")
        within = self.table.take((minutes >= start) & (minutes < end))
        # A loss may have been made good in another range than its own.
        rows = np.maximum(np.bincount(within.full("loss"), within.full("rows"), 4), 0.0)
        rows[LOST_ROW] += rows[LOST_IN_CONFLICT]
        return [float(each) for each in rows[:LOST_IN_CONFLICT]]
