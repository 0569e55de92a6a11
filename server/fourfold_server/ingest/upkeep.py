"""The background thread that compacts, expires, and clears away deleted monitors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fourfold_server import limits
from fourfold_server.clock import Clock, Time
from fourfold_server.errors import NotFound
from fourfold_server.fault_log import FaultLog
from fourfold_server.ingest.history import expire_history
from fourfold_server.ingest.merger import Merger
from fourfold_server.state import StoredMonitor
from fourfold_server.store import bundles, deleted, monitors, producers
from fourfold_server.store.compaction import fold, merge, net_erased_pairs
from fourfold_server.store.database import Database, Raced
from fourfold_server.store.ids import merging
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.counts import CHUNK_ENTRIES

_PERIOD_SECONDS = 5
_BACKLOG_LIMIT = 24 * CHUNK_ENTRIES  # Every query reads the journal that is not folded yet.

type Step = Callable[[Database, str, Time], int]  # Does some work on a monitor, and says how much.


class Upkeep:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._faults = FaultLog(__name__)
        self._rolled_up: dict[int, Buckets] = {}
        self._unbundled = set[int]()  # Monitors whose bundles wait for a round with no fold.
        self._merger = Merger(database, clock)
        self._working = threading.Lock()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._loop, name="fourfold-upkeep", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()
        self._merger.close()

    def keep_pace(self, monitor: StoredMonitor) -> None:
        """After a commit: start folding early if much is waiting, and help if far too much is."""
        self._merger.keep_pace(monitor)
        if monitor.state.backlog > _BACKLOG_LIMIT // 2:
            self._wake.set()
        if (excess := monitor.state.backlog - _BACKLOG_LIMIT) > 0:
            self._repeat(fold, monitor.settings.name, excess)
            self._repeat(merge, monitor.settings.name, excess // CHUNK_ENTRIES + 1)

    def start_sweep(self, name: str) -> None:
        """Begin at once on the sweep that a removal has left."""
        self._merger.look_at(name)

    def run(self, wait: bool = True) -> None:
        """Do all that is due. Merges of ids can take minutes, and need not be waited for."""
        with self._database.read() as transaction:
            everyone = monitors.load_all(transaction)
            gone = deleted.monitor_ids(transaction)
        for monitor in everyone:
            self._tend(monitor, wait)
            if wait:
                self._merger.finish(monitor.settings.name)
            elif monitor.state.sweeping or merging.due(monitor):
                self._merger.look_at(monitor.settings.name)
        self._rolled_up = {m.id: self._rolled_up[m.id] for m in everyone if m.id in self._rolled_up}
        self._unbundled &= self._rolled_up.keys()
        for monitor_id in gone:
            for _ in deleted.clear(self._database, monitor_id):
                if self._closing:
                    return
        self._database.tidy()

    def _loop(self) -> None:
        while True:
            self._wake.wait(_PERIOD_SECONDS)
            self._wake.clear()
            if self._closing:
                return
            with self._logged("the store"):
                self.run(wait=False)

    def _tend(self, monitor: StoredMonitor, wait: bool) -> None:
        name, buckets = monitor.settings.name, monitor.state.rolled_up(self._clock.read())
        self._repeat(_expire, name)
        if monitor.settings.HasField("history_retention") or monitor.state.history_from:
            self._repeat(expire_history, name)
        folded = self._repeat(fold, name, _BACKLOG_LIMIT)
        new_hour = self._rolled_up.get(monitor.id) != buckets
        if folded or new_hour:
            self._repeat(merge, name)
        if monitor.state.erased_pairs:
            self._repeat(net_erased_pairs, name)
        if folded and not (wait or new_hour):  # A flood of rows would outdate bundles at once.
            self._unbundled.add(monitor.id)
        elif wait or new_hour or monitor.id in self._unbundled:
            self._unbundled.discard(monitor.id)
            self._repeat(bundles.renew, name)
        if new_hour:
            self._repeat(_forget_producers, name)
            self._rolled_up[monitor.id] = buckets

    def _repeat(self, step: Step, name: str, at_most: int = 1_000) -> bool:
        """Take a step until it has done so much work or finds none. Returns whether it did any."""
        done = 0
        while done < at_most:
            with self._working, self._logged(repr(name)), suppress(Raced, NotFound):
                if not self._closing and (work := step(self._database, name, self._clock.read())):
                    done += work
                    continue
            break
        return done > 0

    @contextmanager
    def _logged(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._faults.report(f"upkeep of {subject} failed, and will be tried again", error)


def _forget_producers(database: Database, name: str, time: Time) -> bool:
    """This also records the time in a monitor that is idle, for the next start to go by."""
    with database.read() as transaction:
        seen = monitors.load(transaction, name)
    with monitors.changing(database, seen, time) as (transaction, _):
        producers.forget(transaction, seen.id, int(time.earliest) - limits.PRODUCER_MEMORY_SECONDS)
    return False


def _expire(database: Database, name: str, time: Time) -> bool:
    with database.read() as transaction:
        seen = monitors.load(transaction, name)
    if not seen.state.ids.any_expired(time.earliest - seen.settings.id_retention.seconds):
        return False
    with monitors.changing(database, seen, time) as (_, monitor):
        before = time.earliest - monitor.settings.id_retention.seconds
        monitor.state.expired_labels += monitor.state.ids.expire(before)
    return True
