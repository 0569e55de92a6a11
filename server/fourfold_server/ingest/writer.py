"""Group commit: one thread takes all the batches that are waiting and commits them together.

The thread outlives every request, so a caller that goes away cannot leave a commit half done.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from fourfold_server.errors import Invalid, Unavailable
from fourfold_server.ingest.columns import Receipt
from fourfold_server.ingest.commit import commit
from fourfold_server.ingest.parcel import Parcel, unpack
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.store.database import Database, Raced

_log = logging.getLogger(__name__)

_OUR_FAULT = "the server could not count this batch; its log says why"

_GROUP_EFFORT = 2_000_000
# Everyone waits for a commit, so on a slow or very large store the groups get smaller.
_COMMIT_SECONDS = 4
# When small batches come in crowds, a pause for more makes far fewer commits.
_PAUSE_PER_BATCH = 0.0005
_LONGEST_PAUSE = 0.025


class Lane:
    """One stream's batches. After one fails, none that follows it may overtake its resend."""

    failure: Unavailable | None = None


@dataclass(slots=True)
class Job:
    request: bytes
    lane: Lane
    waiter: Any  # Whatever the submitter needs, to answer its caller.
    outcome: Receipt | Unavailable | None = None


class Writer:
    def __init__(
        self,
        database: Database,
        upkeep: Upkeep,
        clock: Callable[[], float],
        finished: Callable[[Sequence[Job], float], None],
    ) -> None:
        """`finished` is called, in the writer's thread, with each group and its seconds."""
        self._database, self._upkeep, self._clock = database, upkeep, clock
        self._finished = finished
        self._most_effort: float = _GROUP_EFFORT
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="fourfold-writer", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._queue.put(job)

    def close(self) -> None:
        """Commit what has been submitted, and stop."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while group := self._take():
            started = time.perf_counter()
            self._commit(group)
            seconds = time.perf_counter() - started
            self._finished([job for job, _ in group], seconds)
            in_time = self._most_effort * min(_COMMIT_SECONDS / seconds, 2)
            self._most_effort = min(max(in_time, _GROUP_EFFORT / 100), _GROUP_EFFORT)
            small = sum(parcel.effort < _GROUP_EFFORT // 100 for _, parcel in group)
            del group
            if small > 1 and seconds < _LONGEST_PAUSE:
                time.sleep(min(small * _PAUSE_PER_BATCH, _LONGEST_PAUSE - seconds))

    def _take(self) -> list[tuple[Job, Parcel]]:
        group: list[tuple[Job, Parcel]] = []
        effort = 0
        while effort < self._most_effort and not (group and self._queue.empty()):
            if (job := self._queue.get()) is None:
                self._queue.put(None)
                break
            try:
                parcel = unpack(job.request)
            except Exception:
                _log.exception("could not read a batch")
                parcel = Parcel(malformed=Invalid(_OUR_FAULT))
            job.request = b""
            group.append((job, parcel))
            effort += parcel.effort
        return group

    def _commit(self, group: Sequence[tuple[Job, Parcel]]) -> None:
        try:
            self._try_commit(group)
        except Unavailable as error:
            _log.error("could not commit: %s", error)
            for job, _ in group:
                job.outcome = job.lane.failure = error
        except Exception:
            # A fault that one batch sets off must not cost the others.
            if len(group) > 1:
                for member in group:
                    self._commit([member])
                return
            job, parcel = group[0]
            _log.exception("could not count a batch for %r", parcel.monitor)
            refusal = Invalid(_OUR_FAULT)
            job.outcome = Receipt(parcel, 0, refusal)

    def _try_commit(self, group: Sequence[tuple[Job, Parcel]]) -> None:
        by_monitor = defaultdict(list)
        for turn, (job, parcel) in enumerate(group):
            receipt = Receipt(parcel, turn, parcel.malformed)
            job.outcome = job.lane.failure or receipt
            if parcel.monitor and not job.lane.failure:
                by_monitor[parcel.monitor].append(receipt)
        if not by_monitor:
            return
        try:
            with self._database.write() as transaction:
                now = self._clock()
                # Always in the same order, so that two replicas cannot deadlock.
                monitors = [commit(transaction, n, by_monitor[n], now) for n in sorted(by_monitor)]
        except Raced:
            self._try_commit(group)
            return
        for monitor in monitors:
            self._upkeep.keep_pace(monitor)
