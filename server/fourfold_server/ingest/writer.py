"""Group commit: one thread takes all the batches that are waiting and commits them together.

The thread outlives every request, so a caller that goes away cannot leave a commit half done.
Only a batch that is itself wrong is refused. Any other failure leaves it without an ack, so that
its sender keeps it and tries again.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from fourfold_server.clock import Clock
from fourfold_server.errors import PermissionDenied, RequestError, Unauthenticated, Unavailable
from fourfold_server.fault_log import FaultLog
from fourfold_server.ingest.commit import commit
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch, unpack
from fourfold_server.rows.batches import Receipt, Reply
from fourfold_server.store.database import Database, Raced, StoreFailed, StoreTimedOut

_GROUP_EFFORT = 2_000_000
# Everyone waits for a commit, so on a slow or very large store the groups get smaller.
_COMMIT_SECONDS = 4
# When small batches come in crowds, a pause for more makes far fewer commits.
_PAUSE_PER_BATCH = 0.0005
_LONGEST_PAUSE = 0.025
# Senders retry every few seconds at most, so a failure that lasts is seen again within this time.
_FAILING_SECONDS = 60
# A monitor that has kept everyone waiting until a timeout is hardly waited for, this long.
_TIMED_OUT_SECONDS = 600


@dataclass
class Sender:
    """One stream or call. After one of its batches fails, none that follows may overtake it."""

    check_access: Callable[[str], None]  # Raises unless it may write to the monitor of this name.
    clock: Callable[[], float] | None  # What its own clock reads, if it has said.
    failure: RequestError | None = None


@dataclass(slots=True)
class Submission:
    request: bytes
    sender: Sender
    waiter: Any  # Whatever the submitter needs, to answer its caller.
    reply: Reply | None = None  # None if the batch was not committed; see `sender.failure`.


type Group = Sequence[tuple[Submission, Batch]]


class Writer:
    def __init__(
        self,
        database: Database,
        upkeep: Upkeep,
        clock: Clock,
        finished: Callable[[Sequence[Submission], float], None],
    ) -> None:
        """`finished` is called, in the writer's thread, with each group and its seconds."""
        self._database, self._upkeep, self._clock = database, upkeep, clock
        self._finished = finished
        self._faults = FaultLog(__name__)
        # Times are those of `time.monotonic`.
        self.store_failed_at = -math.inf  # Unless a commit has succeeded since.
        self._failed_at: dict[str, float] = {}  # By monitor.
        self._timed_out_at: dict[str, float] = {}
        self._most_effort: float = _GROUP_EFFORT
        self._closing = threading.Event()
        self._queue: SimpleQueue[Submission | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="fourfold-writer", daemon=True)
        self._thread.start()

    def submit(self, submission: Submission) -> None:
        self._queue.put(submission)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def failing_monitors(self) -> list[str]:
        """Those with a batch that lately could not be counted, while the store itself worked."""
        return list(_recent(self._failed_at, _FAILING_SECONDS))

    def close(self) -> None:
        """Commit what has been submitted, and stop."""
        self._closing.set()
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while group := self._take():
            started = time.perf_counter()
            self._commit(group)
            seconds = time.perf_counter() - started
            self._finished([submission for submission, _ in group], seconds)
            in_time = self._most_effort * min(_COMMIT_SECONDS / seconds, 2)
            self._most_effort = min(max(in_time, _GROUP_EFFORT / 100), _GROUP_EFFORT)
            small = sum(batch.effort < _GROUP_EFFORT // 100 for _, batch in group)
            del group
            if small > 1 and seconds < _LONGEST_PAUSE:
                self._closing.wait(min(small * _PAUSE_PER_BATCH, _LONGEST_PAUSE - seconds))

    def _take(self) -> Group:
        group: list[tuple[Submission, Batch]] = []
        effort = 0
        while effort < self._most_effort and not (group and self._queue.empty()):
            if (submission := self._queue.get()) is None:
                self._queue.put(None)
                break
            batch, submission.request = unpack(submission.request), b""
            group.append((submission, batch))
            effort += batch.effort
        return group

    def _commit(self, group: Group) -> None:
        """Commit all that can be. A batch that fails is found by halving, and costs no other."""
        try:
            self._commit_together(group)
            return
        except StoreFailed as error:
            self._faults.report("could not commit", error)
            self.store_failed_at = time.monotonic()
            for submission, _ in group:
                submission.sender.failure = submission.sender.failure or error.copy()
            return
        except Exception as error:
            if len(group) == 1:
                self._fail(*group[0], error)
                return
        # Outside the handler, whose traceback holds all that the failed attempt had allocated.
        self._commit(group[: len(group) // 2])
        self._commit(group[len(group) // 2 :])

    def _fail(self, submission: Submission, batch: Batch, error: Exception) -> None:
        name = batch.monitor
        if isinstance(error, PermissionDenied | Unauthenticated):
            submission.sender.failure = error.copy()
            return
        self._faults.report(f"could not count a batch for {quoted(name)}", error)
        self._failed_at = {**_recent(self._failed_at, _FAILING_SECONDS), name: time.monotonic()}
        cause = error if isinstance(error, RequestError) else "it failed, and its log says why"
        message = f"the server cannot count this batch for {quoted(name)} yet: {cause}"
        submission.sender.failure = Unavailable(message, name)

    def _commit_together(self, group: Group) -> None:
        """Commit the batches in one transaction and give each its reply, or raise."""
        counted, receipts = [], []
        for submission, batch in group:
            if not (sender := submission.sender).failure:
                self._check_countable(sender, batch)
                counted.append(submission)
                receipts.append(Receipt(batch, sender.clock, batch.malformed))
        try:
            replies = self._write(receipts)
        except Raced:
            self._commit_together(group)
            return
        for submission, reply in zip(counted, replies, strict=True):
            submission.reply = reply

    def _check_countable(self, sender: Sender, batch: Batch) -> None:
        if batch.monitor:
            sender.check_access(batch.monitor)
        if batch.fault:
            raise batch.fault

    def _write(self, receipts: Sequence[Receipt]) -> list[Reply]:
        by_monitor = defaultdict(list)
        for receipt in receipts:
            if receipt.batch.monitor:
                by_monitor[receipt.batch.monitor].append(receipt)
        if not by_monitor:
            return [receipt.reply() for receipt in receipts]
        monitors, name = [], ""
        timed_out = self._timed_out_at = _recent(self._timed_out_at, _TIMED_OUT_SECONDS)
        try:
            with self._database.write() as transaction:
                if not timed_out.keys().isdisjoint(by_monitor):
                    transaction.run("{impatient}")
                moment = self._clock.read()
                # Always in the same order, so that two replicas cannot deadlock.
                for name in sorted(by_monitor):
                    monitors.append(commit(transaction, name, by_monitor[name], moment))
                # Before the commit: were this to fail after it, the batches would be tried again.
                replies = [receipt.reply() for receipt in receipts]
        except StoreTimedOut:
            timed_out.setdefault(name, time.monotonic())
            raise
        self.store_failed_at = -math.inf
        for monitor in monitors:
            timed_out.pop(monitor.settings.name, None)
            self._upkeep.keep_pace(monitor)
        return replies


def _recent(times: dict[str, float], seconds: float) -> dict[str, float]:
    since = time.monotonic() - seconds
    return {name: then for name, then in times.items() if then > since}
