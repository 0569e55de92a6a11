"""Whether this replica can read and write its store, for the probes and the scrape."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fourfold_server.fault_log import FaultLog
from fourfold_server.ingest.writer import Writer
from fourfold_server.store import schema
from fourfold_server.store.database import Database

_PATIENCE_SECONDS = 2
# A trial write may queue behind a long commit, which is no fault until it has waited this long.
_STUCK_WRITE_SECONDS = 20
# A trial write is tiny, and may fit on a disk that batches do not. So their failure counts too.
_FAILED_COMMIT_SECONDS = 5


class StoreState(NamedTuple):
    readable: bool
    writable: bool
    synchronous: bool | None  # See `Database.is_synchronous`. Also None while it is unreadable.


class _Trial:
    """A check on a thread of its own. Callers share one, so that they cannot pile up on a hang."""

    def __init__(self, name: str, check: Callable[[], object]) -> None:
        self._name, self._check = name, check
        self._thread = ThreadPoolExecutor(1, f"fourfold-{name}-trial")
        self._faults = FaultLog(__name__)
        self._running: asyncio.Future[None] | None = None
        self._started = -math.inf
        self._passed = True

    def start(self) -> asyncio.Future[None]:
        if self._running is None or self._running.done():
            self._started = time.monotonic()
            self._running = asyncio.wrap_future(self._thread.submit(self._run))
        return self._running

    def passes(self, stuck_seconds: float) -> bool:
        """The latest result, unless the check under way has taken too long."""
        is_running = self._running is not None and not self._running.done()
        is_stuck = is_running and time.monotonic() > self._started + stuck_seconds
        return self._passed and not is_stuck

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _run(self) -> None:
        try:
            self._check()
        except Exception as error:
            self._faults.report(f"a trial {self._name} failed", error)
            self._passed = False
        else:
            self._passed = True


class StoreHealth:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer
        self._synchronous: bool | None = None
        self._read_trial = _Trial("read", self._try_reading)
        self._write_trial = _Trial("write", lambda: schema.try_writing(database))

    async def check(self) -> StoreState:
        await asyncio.wait(
            [self._read_trial.start(), self._write_trial.start()], timeout=_PATIENCE_SECONDS
        )
        readable = self._read_trial.passes(stuck_seconds=_PATIENCE_SECONDS / 2)
        commits_fail = time.monotonic() < self._writer.store_failed_at + _FAILED_COMMIT_SECONDS
        commits_fail |= not self._writer.is_alive()
        writable = readable and self._write_trial.passes(_STUCK_WRITE_SECONDS) and not commits_fail
        return StoreState(readable, writable, self._synchronous if readable else None)

    def close(self) -> None:
        self._read_trial.close()
        self._write_trial.close()

    def _try_reading(self) -> None:
        with self._database.read() as transaction:
            transaction.one("SELECT 1 FROM monitors LIMIT 1")
        self._synchronous = self._database.is_synchronous()
