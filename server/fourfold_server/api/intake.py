"""Reads batches from all streams and hands them to the writer, under one bound on their memory.

A batch takes memory from the moment that gRPC is asked to read it, and its size is known only
afterwards. So a stream first reserves room for a batch like its recent ones. A stream that is not
being read holds only its flow-control window.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from fourfold_server import limits
from fourfold_server.clock import Clock
from fourfold_server.errors import Unavailable
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.ingest.writer import Sender, Submission, Writer
from fourfold_server.rows.batches import Reply
from fourfold_server.store.database import Database

_BYTES_PER_BATCH = 2_048  # What a batch takes beside its own bytes.
# A read cannot be taken back, so an idle stream would keep its room for ever but for these limits.
_RESERVATION_SECONDS = 0.5
# Once no large batch has come. A fleet that reconnects may open hundreds of silent streams.
_QUIET_RESERVATION_SECONDS = 0.025

type Read = Callable[[], Awaitable[bytes | None]]
type Outcome = asyncio.Future[Submission]


@dataclass
class BatchStream:
    """Where batches are read from: an Ingest stream, or a Send call with its one batch."""

    read: Read
    sender: Sender
    expected_bytes: int | None = None  # Of its next batch. A large one is forgotten slowly.


class _Budget:
    """A count of bytes, and a queue of those who wait for it to fall to its limit."""

    def __init__(self, limit: int) -> None:
        self.used, self._limit = 0, limit
        self._queue, self._fell = asyncio.Lock(), asyncio.Event()

    @property
    def is_spent(self) -> bool:
        return self.used > self._limit or self._queue.locked()

    async def wait_for_room(self) -> None:
        async with self._queue:
            while self.used > self._limit:
                self._fell.clear()
                await self._fell.wait()

    def release(self, size: int) -> None:
        self.used -= size
        self._fell.set()


class Intake:
    def __init__(
        self, database: Database, upkeep: Upkeep, clock: Clock, on_commit: Callable[[float], None]
    ) -> None:
        loop = asyncio.get_running_loop()

        def finished(submissions: Sequence[Submission], seconds: float) -> None:
            on_commit(seconds)
            loop.call_soon_threadsafe(self._deliver, submissions)

        self._loop = loop
        self.writer = Writer(database, upkeep, clock, finished)
        self.uncommitted = _Budget(limits.BYTES_IN_FLIGHT)
        self._reading = _Budget(limits.BYTES_BEING_READ)
        self._busy_time = 0.0

    async def take(self, stream: BatchStream, patience: float | None = None) -> Outcome | None:
        """Read a batch once there is room, and hand it to the writer. None if there are no more.

        Raises `Unavailable` if there is no room within `patience` seconds.
        """
        if self.uncommitted.is_spent:
            await self._wait_for_store(patience)
        if stream.expected_bytes is None or stream.expected_bytes > limits.STREAM_WINDOW_BYTES:
            request = await self._read_with_room(stream, patience)
        else:
            request = await stream.read()
        if request is None:
            return None
        if len(request) > limits.STREAM_WINDOW_BYTES:
            self._busy_time = self._loop.time()
        stream.expected_bytes = max(len(request), (stream.expected_bytes or 0) // 2)
        if self.uncommitted.used > limits.MOST_BYTES_IN_FLIGHT:  # Idle streams all woke at once.
            raise Unavailable("the store is behind; resend what has no ack")
        size = len(request) + _BYTES_PER_BATCH
        self.uncommitted.used += size
        outcome: Outcome = self._loop.create_future()
        self.writer.submit(Submission(request, stream.sender, (outcome, size)))
        return outcome

    async def _wait_for_store(self, patience: float | None) -> None:
        try:
            async with asyncio.timeout(patience):
                await self.uncommitted.wait_for_room()
        except TimeoutError:
            raise Unavailable("the store is behind; send this batch again later") from None

    async def _read_with_room(self, stream: BatchStream, patience: float | None) -> bytes | None:
        def release() -> None:
            self._reading.release(reserved.pop() if reserved else 0)

        if not (self._reading.used or self._reading.is_spent):  # A crowd may just be beginning.
            self._busy_time = self._loop.time()
        await self._reading.wait_for_room()
        reserved = [stream.expected_bytes or limits.BATCH_BYTES]
        self._reading.used += reserved[0]
        with ExitStack() as afterwards:
            afterwards.callback(release)
            await self._wait_for_store(patience)
            is_quiet = self._loop.time() > self._busy_time + _RESERVATION_SECONDS
            seconds = _QUIET_RESERVATION_SECONDS if is_quiet else _RESERVATION_SECONDS
            afterwards.callback(self._loop.call_later(seconds, release).cancel)
            return await stream.read()

    def _deliver(self, submissions: Sequence[Submission]) -> None:
        for submission in submissions:
            (outcome, size), submission.waiter = submission.waiter, None
            self.uncommitted.release(size)
            if not outcome.cancelled():
                outcome.set_result(submission)

    async def close(self) -> None:
        await asyncio.to_thread(self.writer.close)


async def reply_to(outcome: Outcome) -> Reply:
    """Waits for the batch's commit. Raises why there was none, if so."""
    submission = await outcome
    if submission.reply is None:
        assert submission.sender.failure is not None
        raise submission.sender.failure.copy()
    return submission.reply
