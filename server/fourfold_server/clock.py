"""The time, read so that a wrong clock can destroy nothing.

The system's clock can jump either way. A steady timer cannot, but it stops with the process. So
the clock is checked against the timer, and at start against the last time that the store recorded.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

_log = logging.getLogger(__name__)

TOLERANCE_SECONDS = 60  # Less than this cannot move a row by more than one bucket.
_FOLLOW_SECONDS = 600  # A jump that is undone sooner leaves no trace.
# A jump is trusted after this share of its size, so a day's downtime delays upkeep by an hour.
_TRUST_SHARE = 1 / 24
_LONGEST_DISTRUST_SECONDS = 86_400  # Time enough for a person to answer an alert.


@dataclass(frozen=True)
class Time:
    """One moment, in Unix seconds. The three agree unless the clock has lately jumped."""

    system: float  # What the clock reads.
    now: float  # For queries, and for rows that have no time. It ignores a brief jump.
    trusted: float  # It ignores a jump until that has lasted long.

    @property
    def earliest(self) -> float:
        """The time to go by in whatever cannot be undone: roll-ups, expiry and forgetting."""
        return min(self.system, self.now, self.trusted)

    @property
    def latest(self) -> float:
        """The time to count a retention from, so that it cannot end early."""
        return max(self.now, self.trusted)

    @property
    def jump(self) -> float:
        """How far the clock is ahead of the trusted time; negative if it is behind."""
        return self.system - self.trusted


def steady_seconds() -> float:
    """A timer that never jumps and, where the system has one, runs on while the machine sleeps."""
    if boot_time := getattr(time, "CLOCK_BOOTTIME", None):
        return time.clock_gettime(boot_time)
    return time.monotonic()


class Clock:
    """Safe to read from many threads. Each notion of the time is kept as an offset from the timer.

    >>> system, timer = 1e9, 0.0
    >>> clock = Clock(lambda: system, lambda: timer)
    >>> system, timer = 2e9, 5.0
    >>> clock.read()
    Time(system=2000000000.0, now=1000000005.0, trusted=1000000005.0)
    """

    def __init__(
        self,
        system: Callable[[], float] = time.time,
        timer: Callable[[], float] = steady_seconds,
    ) -> None:
        self._system, self._timer = system, timer
        self._lock = threading.Lock()
        self._held_since = timer()
        self._read = self._followed = self._trusted = system() - self._held_since

    def resume_from(self, recorded: float) -> None:
        """Trust only the last time that the store recorded, since the clock may be wrong at start.

        A clock that is ahead of it most likely means downtime, so `now` follows that at once.
        """
        with self._lock:
            self._trusted = recorded - self._timer()
            self._followed = max(self._read, self._trusted)
        if (jump := self.read().jump) < 0:
            _log.error("%s", _describe(jump))

    def read(self) -> Time:
        with self._lock:
            timer, system = self._timer(), self._system()
            offset = system - timer
            jump = offset - self._trusted
            if abs(offset - self._read) > TOLERANCE_SECONDS:
                self._held_since = timer
                if abs(jump) > TOLERANCE_SECONDS:
                    _log.error("%s", _describe(jump))
            self._read, held = offset, timer - self._held_since
            trust_after = min(abs(jump) * _TRUST_SHARE, _LONGEST_DISTRUST_SECONDS)
            if abs(jump) <= TOLERANCE_SECONDS or held >= max(trust_after, _FOLLOW_SECONDS):
                self._followed = self._trusted = offset
                return Time(system, system, system)
            is_no_worse = abs(jump) <= abs(self._followed - self._trusted) + TOLERANCE_SECONDS
            if held >= _FOLLOW_SECONDS or (is_no_worse and jump > 0):
                self._followed = offset
            return Time(system, timer + self._followed, timer + self._trusted)

    def now(self) -> float:
        return self.read().now


class SimulatedClock(Clock):
    """Every move of it is time that has really passed."""

    def read(self) -> Time:
        return Time(*[self._system()] * 3)


def written(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _describe(jump: float) -> str:
    return (
        f"this server's clock is {abs(jump):,.0f} s {'ahead of' if jump > 0 else 'behind'} the time"
        " that it had reached; check it. Roll-ups and expiry do not follow it yet"
    )
