"""The rows of a file that were not counted."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

# Among several files, a row's number is its own plus this for each file before.
ROWS_PER_FILE = 1 << 40


class Rejections:
    """Counts them all, and keeps the reasons for the first few."""

    def __init__(self, named: int = 10) -> None:
        self.named = named
        self.count = 0
        self._reasons: list[tuple[int, str]] = []

    @property
    def first(self) -> list[tuple[int, str]]:
        return sorted(self._reasons)[: self.named]

    def add(self, row: int, reason: str) -> None:
        self.count += 1
        self.explain([(row, reason)])

    def add_many(self, rows: NDArray[np.int64], first_reasons: Iterable[str]) -> None:
        self.count += len(rows)
        self.explain(zip(rows[: self.named].tolist(), first_reasons, strict=False))

    def explain(self, reasons: Iterable[tuple[int, str]]) -> None:
        self._reasons += reasons
        if len(self._reasons) > 2 * self.named:
            self._reasons = self.first


class RowNumbers:
    """Finds the file's number for the nth row sent. Consecutive rows take no memory."""

    def __init__(self) -> None:
        self.sent = 0
        self._runs: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []

    def extend(self, numbers: NDArray[np.int64]) -> None:
        starts = np.flatnonzero(np.diff(numbers, prepend=-1) != 1)
        self._runs.append((starts + self.sent, numbers[starts]))
        self.sent += len(numbers)

    def __getitem__(self, nth: int) -> int:
        starts, numbers = next(run for run in reversed(self._runs) if run[0][0] <= nth)
        run = np.searchsorted(starts, nth, "right") - 1
        return int(numbers[run] + nth - starts[run])
