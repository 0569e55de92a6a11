"""What the steps of one monitor's commit share."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.clock import Time
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import OVERFLOW
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Array, Table


@dataclass(frozen=True)
class Context:
    transaction: Transaction
    monitor: StoredMonitor
    time: Time

    @property
    def now(self) -> float:
        return self.time.now

    def add(self, change: Counts) -> None:
        """Add to the monitor's counts. A large change is best added a part at a time."""
        counts.append(self.transaction, self.monitor, change, self.now)

    def note_new(self, rows: Table) -> None:
        """Note predictions or lists, with a `time` and a `segment`, that are counted afresh."""
        if not rows:
            return
        state = self.monitor.state
        state.predictions += len(rows)
        if (overflowed := rows["segment"] == OVERFLOW).any():
            state.overflowed += int(np.broadcast_to(overflowed, len(rows)).sum())
        first, last = int(rows["time"].min()) // 60, int(rows["time"].max()) // 60
        state.first_bucket = first if state.first_bucket is None else min(first, state.first_bucket)
        state.last_bucket = max(last, state.last_bucket or 0)

    def note_held(self, predicted: Array, labelled: Array, sign: int) -> None:
        """Note ids that are now held (sign 1) or no longer held (-1) in these states."""
        self.monitor.state.waiting += sign * int(np.count_nonzero(predicted & ~labelled))
        self.monitor.state.unmatched_labels += sign * int(np.count_nonzero(labelled & ~predicted))
