"""The part of a monitor's state that says which rows have been removed, and which came before."""

from collections.abc import Sequence
from typing import NamedTuple

REMEMBERED = 32  # Removals by range, and confirmations. Every commit writes them out again.


class Removal(NamedTuple):
    """The rows of a range of event times, and perhaps of some segments only."""

    start: int  # In minutes, as buckets are named.
    end: int
    where: Sequence[Sequence[str]] = ()  # Keys and values that a row has all of.
    where_not: Sequence[Sequence[str]] = ()  # And none of.
    # The rest is filled in as it is made.
    number: int = 0  # Among all the monitor's removals, from 1.
    made: int = 0  # In Unix seconds.
    segments: int = 0  # Later segments than so many had no rows yet.

    @property
    def has_every_segment(self) -> bool:
        return not (self.where or self.where_not)


class Delivery(NamedTuple):
    """Some of a producer's batches, which all found their monitor in one state.

    From this, a batch that comes again can tell which of its rows have been removed since, and
    which were rejected for a class that has been added since.
    """

    removals: int  # How many had been made.
    classes: int  # How many the monitor had.
    is_repeat: bool  # Whether these batches had come before.
    first: int  # When the first and the last of them came, in Unix seconds.
    last: int
    ranges: Sequence[int] = ()  # Where each run of their sequence numbers starts and stops.

    def is_like(self, other: "Delivery") -> bool:
        return self[:3] == other[:3]
