"""The base of the running sums that are one small table."""

from dataclasses import dataclass

from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table

_OBJECT_BYTES = 2_000  # Roughly what the Python objects around the numbers take.


@dataclass(frozen=True, eq=False)
class TableSum:
    table: Table = EMPTY

    @property
    def size(self) -> int:
        """Bytes of memory, roughly."""
        return _OBJECT_BYTES + Counts(sum=self.table).nbytes
