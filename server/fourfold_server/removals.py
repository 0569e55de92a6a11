"""The part of a monitor's state that says which rows have been removed, and which came before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

REMEMBERED = 32  # Removals by range, and confirmations. Every commit writes them out again.
EVERY_BUCKET = -1  # Among the buckets whose pairs may have entries of erased ids.


class Removal(NamedTuple):
    """The rows of a range of event times, and perhaps of some segments only."""

    start: int  # In minutes, as buckets are named.
    end: int
    where: Sequence[Sequence[str]] = ()  # Keys and values that a row has all of.
    where_not: Sequence[Sequence[str]] = ()  # And none of.
    # The rest is filled in as it is made.
    number: int = 0  # Among all the monitor's removals, from 1.
    made: int = 0  # In Unix seconds.
    is_vague: bool = False  # It stands for several earlier removals, and its range spans theirs.

    @property
    def has_every_segment(self) -> bool:
        return not (self.where or self.where_not)


@dataclass
class Delivery:
    """Some of a producer's batches, which all found their monitor in one state.

    From this, a batch that comes again can tell which of its rows have been removed since, and
    which were rejected for a class that has been added since.
    """

    removals: int  # How many had been made.
    classes: int  # How many the monitor had, or 0 if they were still open or it is not known.
    is_repeat: bool  # Whether these batches had come before.
    first: int  # When the first and the last of them came, in Unix seconds.
    last: int
    expired_until: int = 0  # Of the monitor's ids, when the first came.
    segments: int = 0  # How many the monitor had after the last.
    full_at: int | None = None  # And when a row first overflowed, or 0 if that is not known.
    is_vague: bool = False  # It stands for deliveries that have been forgotten.
    ranges: Sequence[int] = ()  # Where each run of their sequence numbers starts and stops.

    @property
    def found(self) -> tuple[int, int, bool]:
        """Deliveries that are alike in this can be told as one."""
        return self.removals, self.classes, self.is_repeat
