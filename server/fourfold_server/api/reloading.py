"""Tokens and certificates that follow their files, so that they can change without a restart."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fourfold_server.errors import StartupError
from fourfold_server.fault_log import FaultLog

_log = logging.getLogger(__name__)

_CHECK_SECONDS = 1


class Reloading[T]:
    """What `parse` makes of some files' contents, as of a second ago.

    Files that do not parse raise `StartupError` at first. Later they are logged, and the last
    good value stays: a certificate and its key are seldom replaced at the same instant.
    """

    def __init__(self, paths: Sequence[Path], parse: Callable[..., T]) -> None:
        self._paths, self._parse = paths, parse
        self._contents = self._read()
        self._value = parse(*self._contents)
        self._checked = time.monotonic()
        self._lock, self._faults = threading.Lock(), FaultLog(__name__)

    def current(self) -> T:
        if time.monotonic() > self._checked + _CHECK_SECONDS:
            with self._lock:
                self._checked = time.monotonic()
                self._reload()
        return self._value

    def _reload(self) -> None:
        names = ", ".join(map(str, self._paths))
        try:
            # By content, since Kubernetes swaps a link and leaves the time of change to chance.
            if (contents := self._read()) != self._contents:
                self._value, self._contents = self._parse(*contents), contents
                _log.info("reloaded %s", names)
        except (StartupError, OSError) as error:
            self._faults.report(f"keeping the last good {names}", error)

    def _read(self) -> list[bytes]:
        try:
            return [Path(path).read_bytes() for path in self._paths]
        except OSError as error:
            raise StartupError(f"cannot read {error.filename}: {error.strerror}") from None
