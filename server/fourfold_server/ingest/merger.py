"""The background thread that merges and sweeps the runs of ids, a step for each monitor in turn."""

import threading
from collections.abc import Iterator

from fourfold_server.clock import Clock
from fourfold_server.errors import NotFound
from fourfold_server.fault_log import FaultLog
from fourfold_server.ingest.sweeping import sweep
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Raced
from fourfold_server.store.ids import merging

_WAKE_RUNS = 2 * merging.FANOUT  # Small commits are merged a few dozen at a time.
_MOST_RUNS = 128  # Each costs every look-up a little. Past this, the writer helps to merge.


class Merger:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._faults = FaultLog(__name__)
        self._due: dict[str, None] = {}  # The monitors to look at, in turn.
        self._sweeps: dict[str, Iterator[None]] = {}  # Those under way, by monitor.
        self._sweeping = threading.Lock()
        self._working, self._wake = threading.Lock(), threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._loop, name="fourfold-merger", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    def look_at(self, name: str) -> None:
        self._due[name] = None
        self._wake.set()

    def keep_pace(self, monitor: StoredMonitor) -> None:
        """After a commit: start merging if runs are piling up, and help if far too many have."""
        index = monitor.state.ids
        if len(index.runs) > _MOST_RUNS:
            self._step(monitor.settings.name)
        is_large = bool(index.runs) and index.runs[-1].pages > _WAKE_RUNS
        if len(index.runs) >= merging.FANOUT and (is_large or index.last_number % _WAKE_RUNS == 0):
            self.look_at(monitor.settings.name)

    def finish(self, name: str) -> None:
        """Do now any sweep and every merge that is due."""
        while self._sweep(name) | self._step(name):
            pass

    def _loop(self) -> None:
        while self._wake.wait() and not self._closing:
            self._wake.clear()
            for name in list(self._due):
                del self._due[name]
                if not self._closing and self._sweep(name) | self._step(name):
                    self.look_at(name)

    def _sweep(self, name: str) -> bool:
        """Take a step of the monitor's sweep. Returns whether there may be more."""
        try:
            with self._sweeping:
                if (steps := self._sweeps.pop(name, None)) is None:
                    with self._database.read() as transaction:
                        seen = monitors.load(transaction, name)
                    if not seen.state.sweeping:
                        return False
                    steps = sweep(self._database, seen, self._clock)
                for _ in steps:
                    self._sweeps[name] = steps
                    break
        except NotFound:
            return False
        except Raced:
            pass  # Another removal may have begun.
        except Exception as error:
            self._faults.report(f"sweeping the ids of {name!r} will be tried again", error)
            return False
        return True

    def _step(self, name: str) -> bool:
        """Take a step of a merge. Returns whether there was one to take."""
        try:
            with self._working:
                with self._database.read() as transaction:
                    seen = monitors.load(transaction, name)
                    if (step := merging.work_out(transaction, seen)) is None:
                        return False
                with monitors.changing(self._database, seen, self._clock.read()) as locked:
                    merging.apply(*locked, step)
            self._database.reclaim(len(step.stretch.heads[1]) + len(step.stretch.tails[1]))
        except Raced, NotFound:
            return False
        except Exception as error:
            self._faults.report(f"merging the ids of {name!r} will be tried again", error)
            return False
        return True
