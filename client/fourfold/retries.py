"""The one policy for trying again: after which failures, how soon, and for how long."""

import math
import random
import time

from grpc import StatusCode

NEEDS_A_PERSON = {
    StatusCode.UNAUTHENTICATED,
    StatusCode.PERMISSION_DENIED,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.UNIMPLEMENTED,
}
"""Waiting does not mend these. Calls raise at once, and logged rows are retried seldom."""

_STEP_SECONDS = 0.02  # Small, because the first retry usually finds another replica.
_LONGEST_SECONDS = 0.5  # A restarted server is found this soon.
_SELDOM_SECONDS = 5.0
_jitter = random.SystemRandom()  # Leaves alone the sequence that the host may have seeded.


class Retries:
    """Spaces out the attempts at one call or stream, for `patience` seconds from now.

    >>> Retries(patience=0).allows(StatusCode.UNAVAILABLE), Retries().allows(StatusCode.UNAVAILABLE)
    (False, True)
    """

    def __init__(self, patience: float = math.inf) -> None:
        self._deadline = time.monotonic() + patience
        self._pause = 0.0

    def allows(self, code: StatusCode) -> bool:
        """Whether to repeat a call that ended so. The client cancels its own calls to fork."""
        in_time = time.monotonic() + self._pause + 2 * _STEP_SECONDS < self._deadline
        return code == StatusCode.CANCELLED or (code == StatusCode.UNAVAILABLE and in_time)

    def next_pause(self, needs_a_person: bool = False) -> float:
        """Seconds to wait: longer each time, and random so that clients do not return together."""
        self._pause = min(self._pause + _STEP_SECONDS, _LONGEST_SECONDS)
        return (_SELDOM_SECONDS if needs_a_person else self._pause) * _jitter.uniform(0.5, 1)
