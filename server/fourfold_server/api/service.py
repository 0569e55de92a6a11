"""What each RPC does, whichever transport it came by."""

import asyncio
import difflib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers.checks import check_monitor
from fourfold_server.answers.compare import compare
from fourfold_server.answers.curves import curves
from fourfold_server.answers.report import report
from fourfold_server.answers.threshold import threshold
from fourfold_server.api.caller import Caller
from fourfold_server.api.intake import BatchStream, Intake, Outcome, Read, reply_to
from fourfold_server.api.query_pool import QueryPool
from fourfold_server.api.store_health import StoreHealth
from fourfold_server.api.telemetry import Telemetry
from fourfold_server.clock import Clock
from fourfold_server.errors import Invalid, NotFound, OverLimit, Unavailable
from fourfold_server.ingest.applying import Change, apply_changes
from fourfold_server.ingest.removing import remove
from fourfold_server.ingest.upkeep import Upkeep
from fourfold_server.names import quoted
from fourfold_server.query.lookup import lookup
from fourfold_server.query.queries import Queries
from fourfold_server.store import monitors, positions
from fourfold_server.store.database import Database

_SEND_PATIENCE_SECONDS = 5
_WATCH_SECONDS = 1.0  # Between looks at a watched report, unless the request says.
_LEAST_WATCH_SECONDS, _MOST_WATCH_SECONDS = 0.1, 86_400  # So that no watch spins, or overflows.
_SWEEP_PATIENCE_SECONDS, _SWEEP_LOOK_SECONDS = 15, 0.02  # Well within a client's usual timeout.
_CLOSE_ENOUGH = 0.75  # For a name to be offered in place of a mistyped one.


class Service:
    """Methods are named after the RPCs. Batches come as bytes, and are parsed off the loop."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self.database, self.clock = database, clock
        self.queries = Queries(database, clock.now)
        self.upkeep = Upkeep(database, clock)
        self.telemetry = Telemetry()
        self.intake = Intake(database, self.upkeep, clock, self.telemetry.commits.observe)
        self.store_health = StoreHealth(database, self.intake.writer)
        self.draining = asyncio.Event()
        self.unapplied: list[str] = []  # Monitors whose entries in the file could not be applied.
        self._pool = QueryPool()
        self._streams = self._sends = self._acks_owed = 0
        self.telemetry.streams.set_function(lambda: self._streams)
        self.telemetry.bytes_in_flight.set_function(lambda: self.intake.uncommitted.used)

    async def close(self) -> None:
        self.store_health.close()
        await self.intake.close()
        await asyncio.to_thread(self.upkeep.close)
        await self._pool.close()

    @asynccontextmanager
    async def call(self, method: str, caller: Caller, timed: bool = True) -> AsyncIterator[None]:
        """Goes around every RPC: counts it, and offers a name in place of a mistyped monitor's."""
        with self.telemetry.request(method, timed):
            try:
                yield
            except NotFound as error:
                names = filter(caller.access.covers, await self._pool.run(self.queries.names))
                for name in difflib.get_close_matches(error.monitor, names, 1, _CLOSE_ENOUGH):
                    raise NotFound(f"{error}; did you mean {quoted(name)}?") from None
                raise

    async def ingest(
        self, read: Read, write: Callable[[Any], Awaitable[None]], caller: Caller
    ) -> None:
        """Acknowledge each batch in order, reading ahead while earlier ones are committed."""
        owed = asyncio.Queue[Outcome](limits.ACKS_OWED_PER_STREAM)
        stream = BatchStream(read, caller.as_sender())

        async def read_all() -> None:
            try:
                while (outcome := await self.intake.take(stream)) is not None:
                    owed.put_nowait(outcome)
                    self._acks_owed += 1
                    crowded = self._acks_owed > limits.ACKS_OWED
                    if owed.full() or (crowded and owed.qsize() >= limits.ACKS_OWED_WHEN_CROWDED):
                        await owed.join()
            finally:
                owed.shutdown()  # The acks that are owed still go out.

        with self._stream(), _tasks(read_all(), self.draining.wait()) as (reading, draining):
            draining.add_done_callback(lambda _: reading.cancel())
            try:
                with suppress(asyncio.QueueShutDown):
                    while True:
                        outcome = await owed.get()
                        self._acks_owed -= 1
                        await write(pb.IngestResponse(ack=(await reply_to(outcome)).ack))
                        owed.task_done()
            finally:
                self._acks_owed -= owed.qsize()
            if reading.cancelled():
                raise Unavailable("the server is shutting down; resend what has no ack")
            reading.result()

    async def send(self, read: Read, caller: Caller) -> pb.SendResponse:
        if self._sends >= limits.STREAMS:
            raise Unavailable(f"{limits.STREAMS:,} calls are waiting; send this batch again later")
        self._sends += 1
        try:
            stream = BatchStream(read, caller.as_sender())
            if (outcome := await self.intake.take(stream, _SEND_PATIENCE_SECONDS)) is None:
                raise Invalid("the call has no message")
            reply = await reply_to(outcome)
        finally:
            self._sends -= 1
        if reply.refusal:
            raise reply.refusal
        return pb.SendResponse(ack=reply.ack)

    async def get_positions(
        self, request: pb.GetPositionsRequest, _: Caller
    ) -> pb.GetPositionsResponse:
        return await self._pool.run(positions.with_prefix, self.database, request)

    async def get_report(self, request: pb.GetReportRequest, _: Caller) -> pb.GetReportResponse:
        return await self._pool.run(report, self.queries, request)

    async def watch_report(
        self, request: pb.WatchReportRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchReportResponse]:
        interval = request.interval.seconds + request.interval.nanos / 1e9 or _WATCH_SECONDS
        interval = min(max(interval, _LEAST_WATCH_SECONDS), _MOST_WATCH_SECONDS)
        name, key = request.report.selection.monitor, request.report.SerializeToString()
        reported = sent = None
        with self._stream():
            while not self.draining.is_set():
                caller.access.check_request(request)
                revision = await self._pool.run_shared(name, self.queries.revision, name)
                if revision != reported:
                    current = await self._pool.run_shared(key, report, self.queries, request.report)
                    if current != sent:
                        yield pb.WatchReportResponse(report=current)
                    reported, sent = revision, current
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.draining.wait(), interval)
        raise Unavailable("the server is shutting down")

    async def get_curves(self, request: pb.GetCurvesRequest, _: Caller) -> pb.GetCurvesResponse:
        return await self._pool.run(curves, self.queries, request)

    async def get_threshold(
        self, request: pb.GetThresholdRequest, _: Caller
    ) -> pb.GetThresholdResponse:
        return await self._pool.run(threshold, self.queries, request)

    async def compare(self, request: pb.CompareRequest, _: Caller) -> pb.CompareResponse:
        return await self._pool.run(compare, self.queries, request)

    async def lookup(self, request: pb.LookupRequest, _: Caller) -> pb.LookupResponse:
        return await self._pool.run(lookup, self.database, request)

    async def remove(self, request: pb.RemoveRequest, _: Caller) -> pb.RemoveResponse:
        """A removal by range answers once its sweep has ended, unless that takes long."""
        response = await self._pool.run(remove, self.database, request, self.clock.read())
        if response.removed and not request.ids:
            self.upkeep.start_sweep(name := request.selection.monitor)
            response.sweeping = True
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_PATIENCE_SECONDS):
                    while await self._pool.run_shared((name,), self._is_sweeping, name):
                        await asyncio.sleep(_SWEEP_LOOK_SECONDS)
                    response.sweeping = False
        return response

    def _is_sweeping(self, name: str) -> bool:
        with self.database.read() as transaction:
            return monitors.load(transaction, name).state.sweeping

    async def apply_monitor(
        self, request: pb.ApplyMonitorRequest, _: Caller
    ) -> pb.ApplyMonitorResponse:
        paths = request.update_mask.paths if request.HasField("update_mask") else None
        changes = [Change(request.monitor, paths, keeps_newer=True)]
        return (await self.apply(changes, request.dry_run, request.confirm))[0]

    async def apply_monitors(
        self, request: pb.ApplyMonitorsRequest, _: Caller
    ) -> pb.ApplyMonitorsResponse:
        changes = [Change(monitor) for monitor in request.monitors]
        return pb.ApplyMonitorsResponse(
            applied=await self.apply(changes, request.dry_run, request.confirm)
        )

    async def apply(
        self, changes: list[Change], dry_run: bool = False, confirm: bool = False
    ) -> list[pb.ApplyMonitorResponse]:
        arguments = self.database, changes, check_monitor, self.clock.read(), dry_run, confirm
        return await self._pool.run(apply_changes, *arguments)

    async def get_monitor(self, request: pb.GetMonitorRequest, _: Caller) -> pb.GetMonitorResponse:
        return await self._pool.run(self.queries.describe, request.name)

    async def list_monitors(
        self, _: pb.ListMonitorsRequest, caller: Caller
    ) -> pb.ListMonitorsResponse:
        summaries, _damaged = await self._pool.run(self.queries.monitors)
        covered = [each for each in summaries if caller.access.covers(each.monitor.name)]
        return pb.ListMonitorsResponse(monitors=covered)

    async def delete_monitor(
        self, request: pb.DeleteMonitorRequest, _: Caller
    ) -> pb.DeleteMonitorResponse:
        def delete() -> None:
            with self.database.write() as transaction:
                monitors.delete(transaction, request.name)

        await self._pool.run(delete)
        return pb.DeleteMonitorResponse()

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
