"""What the steps of one monitor's commit share."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fourfold_server.clock import Time
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts, segments
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import LOST_ROW
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table, concatenate


@dataclass(frozen=True)
class Context:
    transaction: Transaction
    monitor: StoredMonitor
    time: Time
    _lost: list[Table] = field(default_factory=list)

    @property
    def now(self) -> float:
        return self.time.now

    def add(self, change: Counts) -> None:
        """Add to the monitor's counts. A large change is best added a part at a time."""
        counts.append(self.transaction, self.monitor, change, self.now)

    def lose(self, times: ArrayLike, rows: ArrayLike = 1, loss: ArrayLike = LOST_ROW) -> None:
        """Note that so many rows of each of these times were rejected or dropped."""
        if np.any(rows):
            bucket = self.monitor.bucket(np.atleast_1d(times))
            lost = Table(len(bucket), bucket=bucket, rows=rows, loss=np.asarray(loss, np.int8))
            self._lost.append(lost.collapse())

    def count_losses(self) -> None:
        if self._lost:
            self.add(Counts(lost=concatenate(self._lost).collapse()))
            self._lost.clear()

    @property
    def versions(self) -> segments.Versions:
        return segments.versions(self.transaction, self.monitor)

    def note_rows(self, times: Array, segment: Array, new: int) -> None:
        """Note predictions that have been counted, of which some may only have replaced others."""
        if not times.size:
            return
        state = self.monitor.state
        state.predictions += new
        is_full = state.segment_combinations >= self.monitor.settings.max_segments
        if is_full and (overflowed := self.versions.overflowed.take(segment)).any():
            state.overflowed += int(overflowed.sum()) if overflowed.ndim else new
        first, last = int(times.min()) // 60, int(times.max()) // 60
        state.first_bucket = first if state.first_bucket is None else min(first, state.first_bucket)
        state.last_bucket = max(last, state.last_bucket or 0)
