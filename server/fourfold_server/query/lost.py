"""A running sum of the rows that were rejected or dropped, by time."""

from dataclasses import replace

import numpy as np

from fourfold_server.query.plan import Plan
from fourfold_server.query.table_sum import TableSum
from fourfold_server.store_format import LOST_IN_CONFLICT, LOST_ROW
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import concatenate


def lost_rows_plan(plan: Plan) -> Plan:
    """The plan whose counts `LostRows` takes, for a monitor's whole history."""
    return replace(plan.as_stored(), of_lost_rows=True)


class LostRows(TableSum):
    def plus(self, counts: Counts) -> LostRows:
        return LostRows(concatenate([self.table, counts["lost"]]).collapse()) if counts else self

    def between(self, start: int, end: int) -> list[float]:
        """The rows in a range of minutes, by their `loss`. Conflicts are among `LOST_ROW`."""
        minutes = self.table.full("period")
        within = self.table.take((minutes >= start) & (minutes < end))
        # A loss may have been made good in another range than its own.
        rows = np.maximum(np.bincount(within.full("loss"), within.full("rows"), 4), 0.0)
        rows[LOST_ROW] += rows[LOST_IN_CONFLICT]
        return [float(each) for each in rows[:LOST_IN_CONFLICT]]
