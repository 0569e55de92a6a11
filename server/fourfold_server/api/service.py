"""What each RPC does, whichever transport it came by."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers.checks import check_monitor
from fourfold_server.answers.compare import compare
from fourfold_server.answers.curves import curves
from fourfold_server.answers.report import report
from fourfold_server.answers.threshold import threshold
from fourfold_server.api.intake import Intake, Outcome, receipt
from fourfold_server.api.vitals import Vitals
from fourfold_server.errors import OverLimit, Unavailable
from fourfold_server.ingest.declaring import apply_monitor
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.ingest.writer import Lane
from fourfold_server.query.queries import Queries
from fourfold_server.store import monitors
from fourfold_server.store.database import Database

T = TypeVar("T")

_QUERY_THREADS = 3


class Service:
    """Methods are named after the RPCs. Batches come as bytes, and are parsed off the loop."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self.database = database
        self.queries = Queries(database, clock)
        self.upkeep = Upkeep(database, clock)
        self.vitals = Vitals(database)
        self.intake = Intake(database, self.upkeep, clock, self.vitals.commits.observe)
        self.draining = asyncio.Event()
        self._threads = ThreadPoolExecutor(_QUERY_THREADS, "fourfold-query")
        self._streams = self._queries_waiting = self._unary_bytes_waiting = 0
        self.vitals.streams.set_function(lambda: self._streams)
        self.vitals.bytes_in_flight.set_function(lambda: self.intake.bytes_in_flight)

    async def close(self) -> None:
        self.vitals.close()
        await self.intake.close()
        await asyncio.to_thread(self.upkeep.close)
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def ingest(
        self, read: Callable[[], Awaitable[bytes | None]], write: Callable[[Any], Awaitable[None]]
    ) -> None:
        """Acknowledge each batch in order, reading ahead while earlier ones are committed."""
        pending = asyncio.Queue[Outcome](limits.BATCHES_IN_FLIGHT_PER_STREAM)
        lane = Lane()

        async def read_all() -> None:
            while (request := await read()) is not None:
                outcome = await self.intake.submit(request, lane)
                del request  # Or an idle stream would hold on to its last batch.
                await pending.put(outcome)

        async def acknowledge_all() -> None:
            while True:
                await write(pb.IngestResponse(ack=(await receipt(await pending.get())).ack()))
                pending.task_done()

        with self._stream(), _tasks(read_all(), acknowledge_all(), self.draining.wait()) as tasks:
            reading, acknowledging, _ = tasks
            await _first(*tasks)
            read_to_the_end = reading.done()
            reading.cancel()
            with _tasks(pending.join()) as (acknowledged,):
                await _first(acknowledged, acknowledging)
        if not read_to_the_end:
            raise Unavailable("the server is shutting down; resend what has no ack")

    async def send(self, request: bytes) -> pb.SendResponse:
        # A stream can be left unread, but a unary call's batch is already in memory.
        if self._unary_bytes_waiting > limits.BYTES_IN_FLIGHT:
            raise Unavailable("the store is behind; send this batch again later")
        self._unary_bytes_waiting += len(request)
        try:
            outcome = await self.intake.submit(request, Lane())
        finally:
            self._unary_bytes_waiting -= len(request)
        result = await receipt(outcome)
        if result.refusal:
            raise result.refusal
        return pb.SendResponse(ack=result.ack())

    async def get_report(self, request: pb.GetReportRequest) -> pb.GetReportResponse:
        return await self.in_thread(report, self.queries, request)

    async def watch_report(
        self, request: pb.WatchReportRequest
    ) -> AsyncIterator[pb.WatchReportResponse]:
        interval = request.interval.seconds + request.interval.nanos / 1e9 or 1.0
        revision = sent = None
        with self._stream():
            while not self.draining.is_set():
                now = await self.in_thread(self.queries.revision, request.report.selection.monitor)
                if now != revision and (current := await self.get_report(request.report)) != sent:
                    yield pb.WatchReportResponse(report=current)
                    sent = current
                revision = now
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.draining.wait(), min(max(interval, 0.1), 86_400))
        raise Unavailable("the server is shutting down")

    async def get_curves(self, request: pb.GetCurvesRequest) -> pb.GetCurvesResponse:
        return await self.in_thread(curves, self.queries, request)

    async def get_threshold(self, request: pb.GetThresholdRequest) -> pb.GetThresholdResponse:
        return await self.in_thread(threshold, self.queries, request)

    async def compare(self, request: pb.CompareRequest) -> pb.CompareResponse:
        return await self.in_thread(compare, self.queries, request)

    async def apply_monitor(self, request: pb.ApplyMonitorRequest) -> pb.ApplyMonitorResponse:
        applied = await self.in_thread(apply_monitor, self.database, request.monitor, check_monitor)
        return pb.ApplyMonitorResponse(monitor=applied)

    async def get_monitor(self, request: pb.GetMonitorRequest) -> pb.GetMonitorResponse:
        return await self.in_thread(self.queries.describe, request.name)

    async def list_monitors(self, _: pb.ListMonitorsRequest) -> pb.ListMonitorsResponse:
        return pb.ListMonitorsResponse(monitors=await self.in_thread(self.queries.monitors))

    async def delete_monitor(self, request: pb.DeleteMonitorRequest) -> pb.DeleteMonitorResponse:
        def delete() -> None:
            with self.database.write() as transaction:
                monitors.delete(transaction, request.name)

        await self.in_thread(delete)
        return pb.DeleteMonitorResponse()

    async def in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a query off the event loop, so that it cannot hold up acks."""
        if self._queries_waiting >= limits.QUERIES_WAITING:
            raise OverLimit(f"{limits.QUERIES_WAITING} queries are already waiting; try again")
        self._queries_waiting += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(function, *arguments))
        finally:
            self._queries_waiting -= 1

    @contextmanager
    def _stream(self) -> Iterator[None]:
        if self._streams >= limits.STREAMS:
            raise OverLimit(f"{limits.STREAMS:,} streams are already open, which is the limit")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1


@contextmanager
def _tasks(*coroutines: Coroutine[Any, Any, object]) -> Iterator[list[asyncio.Task[object]]]:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield tasks
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # Seen: one failure ends the stream, and the rest follow from it.


async def _first(*tasks: asyncio.Task[object]) -> None:
    """Wait for one of the tasks to end, and raise if it failed."""
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()
