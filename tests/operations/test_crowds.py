"""Callers that are many, stalled or gone take no more than their share."""

import asyncio
import logging
import math
import queue
import signal
import threading
import time
from contextlib import closing
from http.client import HTTPConnection

import grpc
import psutil
import psycopg
import pytest

import heap
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold.v1.metrics_pb2_grpc import MetricsServiceStub
from fourfold_server import LocalServer, limits
from fourfold_server.answers.slices import Reporter
from fourfold_server.api import grpc_server, intake, surge_guard
from operations.rig import RPC, Scrape


def counted(server):
    monitors = support.stub_for(server.address).ListMonitors(pb.ListMonitorsRequest()).monitors
    return sum(each.status.predictions for each in monitors)


def once_steady(measure):
    """What `measure` gives once it has stayed the same, and above zero, for half a second."""
    before, now = None, 0
    while not now or now != before:
        time.sleep(0.5)
        before, now = now, measure()
    return now


def test_a_stream_that_reads_no_acks_keeps_no_batch(tmp_path):
    rows, batches = 32_768, 1_500  # Of 256 KiB each, 375 MiB in all.
    request = pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9] * rows}})
    with support.ServerProcess(tmp_path) as server:
        options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)]
        stub = MetricsServiceStub(grpc.insecure_channel(server.address, options))
        list(stub.Ingest(iter([request] * 400)))  # To grow to its working size.
        memory = psutil.Process(server.process.pid).memory_info
        before, acks = memory().rss, stub.Ingest(iter([request] * batches))
        support.wait_until(lambda: counted(server) == (400 + batches) * rows, 120)
        assert memory().rss - before < request.ByteSize() * batches / 2
        assert sum(response.ack.accepted for response in acks) == batches * rows


def test_streams_that_read_no_acks_share_one_allowance(server, monkeypatch):
    monkeypatch.setattr(limits, "ACKS_OWED", 300)
    request = pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9]}})
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)]
    stub = MetricsServiceStub(grpc.insecure_channel(server.address, options))
    streams = [stub.Ingest(iter([request] * 500)) for _ in range(10)]
    assert once_steady(lambda: counted(server)) < 1_000
    assert len(list(support.stub_for(server.address).Ingest(iter([request] * 100)))) == 100
    assert [len(list(stream)) for stream in streams] == [500] * 10


def test_many_bulk_streams_wait_unread_behind_a_slow_store(postgres):
    url, rows, streams = postgres.new_database(), 500_000, 60  # 4 MB each.
    request = pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9] * rows}})
    with LocalServer(url) as server:
        stub = support.stub_for(server.address)
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK TABLE monitors IN EXCLUSIVE MODE")
            calls = [stub.Ingest(iter([request])) for _ in range(streams)]
            held = once_steady(lambda: Scrape(server).value("in_flight_bytes"))
            assert held <= limits.MOST_BYTES_IN_FLIGHT + limits.BATCH_BYTES
        assert sum(response.ack.accepted for call in calls for response in call) == streams * rows


def test_as_many_streams_as_allowed_can_open_at_once(tmp_path):
    request = pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9]}})

    async def accepted(call):
        return sum([response.ack.accepted async for response in call])

    async def crowd(server):
        async with grpc.aio.insecure_channel(server.address) as channel:
            stub = MetricsServiceStub(channel)
            await accepted(stub.Ingest(iter([request])))
            server.process.send_signal(signal.SIGSTOP)  # So that all arrive before any begins.
            try:
                calls = [stub.Ingest(iter([request]), timeout=120) for _ in range(limits.STREAMS)]
                await asyncio.sleep(1)
            finally:
                server.process.send_signal(signal.SIGCONT)
            return await asyncio.gather(*map(accepted, calls))

    with support.ServerProcess(tmp_path) as server:
        assert asyncio.run(crowd(server)) == [1] * limits.STREAMS


def test_streams_that_open_and_say_nothing_keep_no_one_out(server, stub):
    async def crowd():
        async with grpc.aio.insecure_channel(server.address) as channel:
            silent = [MetricsServiceStub(channel).Ingest() for _ in range(300)]
            await asyncio.to_thread(
                support.wait_until, lambda: Scrape(server).value("open_streams") == 300
            )
            request = pb.SendRequest(batch={"monitor": "m", "predictions": {"scores": [0.9]}})
            assert (await asyncio.to_thread(stub.Send, request, timeout=5)).ack.accepted == 1
            assert not any(stream.done() for stream in silent)

    asyncio.run(crowd())


@pytest.fixture
def guarded(store, monkeypatch):
    """A server and its surge guard."""
    guard = surge_guard.SurgeGuard()
    monkeypatch.setattr(grpc_server, "SurgeGuard", lambda: guard)
    with LocalServer(store) as server:
        yield server, guard


def fake_a_surge(monkeypatch):
    monkeypatch.setattr(surge_guard, "_SPARED", 0)
    monkeypatch.setattr(limits, "UNGUARDED_BYTES", 0)
    monkeypatch.setattr(limits, "SURGE_BYTES", -1)


def test_a_surge_ends_idle_streams_without_waiting_for_the_loop(guarded, monkeypatch, caplog):
    (server, guard), streams = guarded, 40
    request = pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9]}})
    stub, outboxes = support.stub_for(server.address), [queue.Queue() for _ in range(streams)]
    monkeypatch.setattr(surge_guard, "_CHECK_SECONDS", 3600)  # As if the loop never got to it.
    calls = [stub.Ingest(iter(outbox.get, None), timeout=30) for outbox in outboxes]
    for outbox, call in zip(outboxes[::2], calls[::2], strict=True):
        outbox.put(request)
        assert next(call).ack.accepted == 1
    support.wait_until(lambda: len(guard._reads) == streams and guard._last_check < math.inf)
    assert once_steady(lambda: counted(server)) == streams / 2

    check, may_go_on = guard._check, threading.Event()
    monkeypatch.setattr(guard, "_check", lambda: (check(), may_go_on.wait(60)))
    monkeypatch.setattr(guard, "_last_check", time.monotonic() - 3600)
    fake_a_surge(monkeypatch)
    try:
        outboxes[0].put(request)
        for call in calls[1:]:
            assert call.code() == grpc.StatusCode.UNAVAILABLE
            assert "short of memory" in call.details()
    finally:
        may_go_on.set()
        for outbox in outboxes:
            outbox.put(None)
    assert calls[0].code() == grpc.StatusCode.UNAVAILABLE
    support.wait_until(lambda: Scrape(server).value("open_streams") == 0)
    assert counted(server) == streams / 2
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_batch_that_arrives_after_its_read_was_ended_is_freed(guarded, monkeypatch):
    server, guard = guarded
    small, large = (
        pb.IngestRequest(batch={"monitor": "m", "predictions": {"scores": [0.9] * rows}})
        for rows in (1, 400_000)
    )
    service, streams = server._running.service, 40

    async def until(condition):
        await asyncio.to_thread(support.wait_until, condition)

    async def crowd():
        async with grpc.aio.insecure_channel(server.address) as channel:
            calls = [MetricsServiceStub(channel).Ingest() for _ in range(streams)]
            with service.database.write():  # Each stream stays open for the ack that it is owed.
                for call in calls:
                    await call.write(small)
                in_flight = streams * (small.ByteSize() + intake._BYTES_PER_BATCH)
                await until(lambda: service.intake.uncommitted.used == in_flight)
                await until(lambda: len(guard._reads) == streams)
                fake_a_surge(monkeypatch)
                await until(lambda: not guard._reads)
                for call in calls:
                    await call.write(large)
            for call in calls:
                assert (await call.read()).ack.accepted == 1
                assert await call.code() == grpc.StatusCode.UNAVAILABLE

    before = heap.bytes_in_use()
    asyncio.run(crowd())
    support.wait_until(lambda: heap.bytes_in_use() - before < streams * large.ByteSize() / 4)


def test_a_thousand_watchers_all_follow_a_monitor(server, client):
    async def follow(stub, number):
        # Most ask alike, as the viewers of one page do.
        report = {"selection": {"monitor": "m"}, "beta": 1 + number % 20}
        call = stub.WatchReport(pb.WatchReportRequest(report=report), timeout=120)
        assert (await call.read()).report.total.predictions == 1
        return call

    async def crowd():
        async with grpc.aio.insecure_channel(server.address) as channel:
            stub = MetricsServiceStub(channel)
            calls = await asyncio.gather(*(follow(stub, number) for number in range(1_000)))
            await asyncio.to_thread(client.monitor("m").send, [0.9])
            assert (await asyncio.to_thread(client.monitor("m").report)).predictions == 2
            return [(await call.read()).report.total.predictions for call in calls]

    client.monitor("m").send([0.9])
    assert asyncio.run(crowd()) == [2] * 1_000


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_an_abandoned_query_gives_its_thread_back(server, stub, client, monkeypatch, transport):
    started, steps = threading.Event(), []

    def slowly(*arguments):
        started.set()
        time.sleep(0.05)
        steps.append(None)
        return working(*arguments)

    client.monitor("m").send([0.1, 0.9] * 100, [0, 1] * 100, segments={"k": [*range(100)] * 2})
    working = Reporter.put_slice
    monkeypatch.setattr(Reporter, "put_slice", slowly)
    if transport == "grpc":
        call = stub.GetReport.future(pb.GetReportRequest(selection={"monitor": "m"}, by=["k"]))
        started.wait(30)
        call.cancel()
    else:
        with closing(HTTPConnection(server.http_url.removeprefix("http://"))) as connection:
            body = '{"selection": {"monitor": "m"}, "by": ["k"]}'
            connection.request(
                "POST", f"{RPC}GetReport", body, {"Content-Type": "application/json"}
            )
            started.wait(30)
    assert once_steady(lambda: len(steps) + 1) < 50
