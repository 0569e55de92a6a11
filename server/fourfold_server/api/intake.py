"""Between the event loop and the writer's thread, with a bound on what waits there."""

import asyncio
from collections.abc import Callable, Sequence

from fourfold_server import limits
from fourfold_server.ingest.columns import Receipt
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.ingest.writer import Job, Lane, Writer
from fourfold_server.store.database import Database

_BYTES_PER_BATCH = 2_048  # What a batch takes beside its own bytes.

Outcome = asyncio.Future[Job]


class Intake:
    def __init__(
        self,
        database: Database,
        upkeep: Upkeep,
        clock: Callable[[], float],
        on_commit: Callable[[float], None],
    ) -> None:
        loop = asyncio.get_running_loop()

        def finished(jobs: Sequence[Job], seconds: float) -> None:
            on_commit(seconds)
            loop.call_soon_threadsafe(self._deliver, jobs)

        self._loop = loop
        self._writer = Writer(database, upkeep, clock, finished)
        self._queue = asyncio.Lock()
        self._room = asyncio.Event()
        self.bytes_in_flight = 0

    async def submit(self, request: bytes, lane: Lane) -> Outcome:
        """Hand a batch over, waiting in turn while the store is behind."""
        size = len(request) + _BYTES_PER_BATCH
        if self.bytes_in_flight > limits.BYTES_IN_FLIGHT or self._queue.locked():
            async with self._queue:
                while self.bytes_in_flight > limits.BYTES_IN_FLIGHT:
                    self._room.clear()
                    await self._room.wait()
        self.bytes_in_flight += size
        outcome: Outcome = self._loop.create_future()
        self._writer.submit(Job(request, lane, (outcome, size)))
        return outcome

    def _deliver(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            (outcome, size), job.waiter = job.waiter, None
            self.bytes_in_flight -= size
            if not outcome.cancelled():
                outcome.set_result(job)
        self._room.set()

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.close)


async def receipt(outcome: Outcome) -> Receipt:
    """The committed batch's receipt. Raises `Unavailable` if it was not committed."""
    result = (await outcome).outcome
    if isinstance(result, Exception):
        raise type(result)(*result.args)  # A fresh one: the failure is shared by a whole group.
    assert result is not None
    return result
