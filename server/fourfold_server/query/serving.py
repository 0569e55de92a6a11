"""Counts the rows that each version served over time, to tell which one is in service."""

from dataclasses import replace

import numpy as np

from fourfold_server.query.plan import Plan
from fourfold_server.query.table_sum import TableSum
from fourfold_server.store_format import HOUR
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table, concatenate

# The latest rows are at least so many, and span at least so long, so that neither a canary's
# stray rows nor one batch of them can outnumber the version that serves the rest.
_LATEST_ROWS, _LATEST_MINUTES = 200, 5


def serving_plan(whole: Plan, version_key: str) -> Plan:
    """The plan whose counts `Served` takes, for the rows of another."""
    return replace(whole.as_stored(), by=(version_key,))


class Served(TableSum):
    """A running sum of rows by `period` and by `combination`, which stands for a version."""

    def plus(self, counts: Counts) -> Served:
        if not (rows := counts["decisions"]):
            return self
        added = Table(len(rows), **{name: rows[name] for name in ("period", "combination", "rows")})
        table = concatenate([self.table, added])
        # No row is more than an hour ahead of the clock, so stored buckets are this long by now.
        return Served(_rolled_up(table, Buckets.at(60 * (int(table["period"].max()) - HOUR))))

    def leaders(self, buckets: Buckets) -> list[int]:
        """The combination that has most of the latest rows, or all that tie for it."""
        if not (table := _rolled_up(self.table, buckets)):
            return []
        rows, periods = table.full("rows"), table.full("period").astype(np.int64)
        ages, age_of = np.unique(periods.max() - periods, return_inverse=True)
        in_period = np.bincount(age_of, rows)
        later = np.cumsum(in_period) - in_period
        # Rows within a bucket have no order, so the oldest bucket that is needed counts in part.
        share = np.where(ages < _LATEST_MINUTES, 1, ((_LATEST_ROWS - later) / in_period).clip(0, 1))
        latest = np.bincount(table.full("combination"), rows * share[age_of])
        return np.flatnonzero(np.isclose(latest, latest.max(), rtol=1e-12)).tolist()


def _rolled_up(table: Table, buckets: Buckets) -> Table:
    return table.replace(period=buckets.start(table["period"])).collapse()
