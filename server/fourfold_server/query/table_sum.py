"""The base of the running sums that are one small table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table

_OBJECT_BYTES = 2_000  # Roughly what the Python objects around the numbers take.


@dataclass(frozen=True, eq=False)
class TableSum(ABC):
    table: Table = EMPTY

    @property
    def size(self) -> int:
        """Bytes of memory, roughly."""
        return _OBJECT_BYTES + Counts(sum=self.table).nbytes

    @abstractmethod
    def plus(self, counts: Counts) -> Self: ...

    def plus_all(self, terms: Iterable[Counts]) -> Self:
        summed = self
        for counts in terms:
            stop_if_abandoned()
            summed = summed.plus(counts)
        return summed
