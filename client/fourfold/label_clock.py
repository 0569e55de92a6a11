"""Dates logged labels, so that of two calls in one process the later one wins."""

import os
import threading
import time

_MICROSECONDS = 1_000_000  # In a second. The server tells label times apart no more finely.
_FUTURE_SECONDS = 3_600  # The server rejects a time that is further ahead than this.


class LabelClock:
    """Unix time that rises with each reading, even if the system's stands still or steps back.

    >>> clock = LabelClock()
    >>> clock.read() < clock.read()
    True
    """

    def __init__(self) -> None:
        self._last = 0
        self._make_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._make_lock)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()  # A signal handler may log while its thread holds this.

    def read(self) -> float:
        with self._lock:
            self._last = max(int(time.time() * _MICROSECONDS), self._last + 1)
            return self._last / _MICROSECONDS

    def forget_future(self) -> None:
        """Follows the system's clock again, if that was far ahead and has been put right."""
        with self._lock:
            if self._last / _MICROSECONDS > time.time() + _FUTURE_SECONDS:
                self._last = 0


LABEL_CLOCK = LabelClock()
