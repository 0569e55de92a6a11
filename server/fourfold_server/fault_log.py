"""Keeps a fault that repeats from filling the log."""

import logging
from threading import Lock

from cachetools import TTLCache

from fourfold_server.errors import RequestError, StartupError

_QUIET_SECONDS = 60


class FaultLog:
    """Logs each subject's fault of one type at most once a minute."""

    def __init__(self, name: str) -> None:
        self._log, self._lock = logging.getLogger(name), Lock()
        self._recent: TTLCache[tuple[str, type], None] = TTLCache(4_096, _QUIET_SECONDS)

    def report(self, subject: str, error: BaseException) -> None:
        """An error that is written for callers needs no traceback. Any other gets one."""
        with self._lock:
            if (subject, type(error)) in self._recent:
                return
            self._recent[subject, type(error)] = None
        expected = isinstance(error, RequestError | StartupError)
        self._log.error("%s: %s", subject, error, exc_info=None if expected else error)
