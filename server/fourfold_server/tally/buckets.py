"""Time buckets: minutes for recent rows, then hours, then days.

A bucket is named by its first minute since the Unix epoch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fourfold_server.store_format import DAY, HOUR, HOURS_KEPT, MINUTE, MINUTES_KEPT
from fourfold_server.tally.arrays import Array


@dataclass(frozen=True)
class Buckets:
    """The buckets as they stand at one moment. They only ever merge."""

    hours_from: int
    minutes_from: int

    @classmethod
    def at(cls, now: float) -> Buckets:
        """The buckets at a time in Unix seconds.

        >>> buckets = Buckets.at(now=1000 * DAY * 60)
        >>> buckets.width([1000 * DAY - 1, 0]).tolist()
        [1, 1440]
        """
        minute = int(now // 60)
        return cls((minute - HOURS_KEPT) // DAY * DAY, (minute - MINUTES_KEPT) // HOUR * HOUR)

    def width(self, minutes: ArrayLike) -> Array:
        minutes = np.asarray(minutes)
        recent = np.where(minutes < self.minutes_from, np.int32(HOUR), np.int32(MINUTE))
        return np.where(minutes < self.hours_from, np.int32(DAY), recent)

    def start(self, minutes: ArrayLike) -> Array:
        minutes = np.asarray(minutes)
        return np.asarray(minutes - minutes % self.width(minutes))

    def end(self, minutes: ArrayLike) -> Array:
        return np.asarray(self.start(minutes) + self.width(minutes))


def aged_before(now: float, age_seconds: int) -> int:
    """The latest lasting bucket edge before which every row has reached an age.

    It is an edge of the buckets that rows of this age are in, so no roll-up moves it back.
    """
    age = age_seconds / 60
    width = MINUTE if age <= MINUTES_KEPT else HOUR if age <= HOURS_KEPT else DAY
    return int((now - age_seconds) // 60) // width * width
