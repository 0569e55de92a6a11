"""Flushes in a child of multiprocessing, which does not run its parent's atexit functions."""

import os
import signal
import sys
import threading
from collections.abc import Callable

from fourfold import hosts

_flushes: list[Callable[[], object]] = []  # One for each client that has logged in this child.


def at_exit(close: Callable[[float], object], seconds: float) -> None:
    """In such a child, calls `close(seconds)` as it ends. Elsewhere, does nothing."""
    multiprocessing = sys.modules.get("multiprocessing")
    if not (multiprocessing and multiprocessing.parent_process()):
        return
    multiprocessing.util.Finalize(None, close, [seconds], exitpriority=0)
    # SIGTERM is how a daemon ordinarily ends, as a pool's workers do after `with Pool()`.
    # Under gevent the handler's thread would be a greenlet, which a blocked worker never runs.
    if multiprocessing.current_process().daemon and os.name == "posix" and not hosts.uses_gevent():
        _flushes.append(lambda: close(seconds))
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _Handler())


def after_fork() -> None:
    _flushes.clear()
    if isinstance(signal.getsignal(signal.SIGTERM), _Handler):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)


class _Handler:
    """Hands SIGTERM to a thread: the main one may hold a lock, or be deep in native code."""

    def __init__(self) -> None:
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        threading.Thread(target=self._flush_and_exit, name="fourfold-sigterm", daemon=True).start()
        if (taken := signal.set_wakeup_fd(self._wakeup)) != -1:  # By an event loop.
            signal.set_wakeup_fd(taken)

    def __call__(self, number: int, frame: object) -> None:
        os.write(self._wakeup, bytes([number]))

    def _flush_and_exit(self) -> None:
        while True:
            number = os.read(self._signals, 1)[0]
            if number == signal.SIGTERM and signal.getsignal(number) is self:
                break
        try:
            for flush in _flushes:
                flush()
        finally:
            os._exit(128 + signal.SIGTERM)
