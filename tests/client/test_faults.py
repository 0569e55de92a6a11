"""Servers that are down, killed, silent or forbidding."""

import contextlib
import random
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import fourfold
import support
from fourfold import buffer
from fourfold.v1 import metrics_pb2 as pb
from fourfold.v1 import metrics_pb2_grpc
from fourfold_server import LocalServer


@contextlib.contextmanager
def stand_in(ingest, send=None):
    """The address of a server whose Ingest is `ingest(requests, context)`, and likewise Send."""
    servicer = metrics_pb2_grpc.MetricsServiceServicer()
    servicer.Ingest, servicer.Send = ingest, send
    server = grpc.server(ThreadPoolExecutor(16))
    metrics_pb2_grpc.add_MetricsServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def acknowledge(request):
    return pb.IngestResponse(ack=pb.Ack(accepted=len(request.batch.predictions.scores)))


def test_timeouts_are_kept_while_the_server_is_down(caplog):
    address = f"127.0.0.1:{support.free_port()}"
    started = time.monotonic()
    client = fourfold.Client(address, timeout=600)
    with pytest.raises(fourfold.Unavailable, match=address):
        client.list_monitors()
    client.monitor("m").log(0.5)
    for wait in (client.flush, client.close):
        delivery = wait(timeout=0.2)
        assert (bool(delivery), delivery.pending) == (False, 1)
    assert "1 not delivered" in caplog.text
    with (
        fourfold.Client(address, timeout=0.2) as client,
        pytest.raises(fourfold.Unavailable, match="0 of 2 rows"),
    ):
        client.monitor("m").send([0.1, 0.2])
    assert time.monotonic() - started < 20  # Far from the 600 s, however busy the machine.


def test_a_full_buffer_drops_visibly_and_the_rest_outlasts_an_outage(tmp_path, caplog):
    server = support.ServerProcess(tmp_path)
    with fourfold.Client(server.address, buffer_rows=100) as client:
        monitor = client.monitor("m")
        for _ in range(3):
            for _ in range(50):
                monitor.log(0.5)
            client.flush(timeout=0.05)
        with server:
            delivery = client.flush()
            report = monitor.report()
    assert (delivery.accepted, delivery.dropped, delivery.pending) == (100, 50, 0)
    assert (report.predictions, report.status.dropped) == (100, 50)
    assert "the buffer is full" in caplog.text


def test_memory_stays_level_in_a_long_outage(store, monkeypatch):
    monkeypatch.setattr(buffer, "_LINGER_SECONDS", 0.001)
    address = f"127.0.0.1:{support.free_port()}"
    only_ours = [tracemalloc.Filter(True, f"{fourfold.__path__[0]}/*")]

    def bytes_after(turns):
        for _ in range(turns):
            for monitor in monitors:
                monitor.log(0.5)
            time.sleep(0.002)
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces(only_ours).traces)

    with fourfold.Client(address, buffer_rows=20) as client:
        monitors = [client.monitor(f"m{number}") for number in range(10)]
        tracemalloc.start()
        try:
            early, late = bytes_after(50), bytes_after(300)
        finally:
            tracemalloc.stop()
        with LocalServer(store, listen=address):
            delivery = client.flush()
            dropped = sum(summary.status.dropped for summary in client.list_monitors())
    assert late - early < 30_000
    assert (delivery.accepted, delivery.dropped, dropped) == (20, 3480, 3480)


def test_a_repeated_send_counts_once(stub, client):
    producers = []

    def lose_every_other_answer(request, context):
        producers.append(request.batch.producer)
        response = stub.Send(request)
        if len(producers) % 2 == 0:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the connection broke")
        return response

    request = pb.SendRequest(batch={"monitor": "m", "predictions": {"scores": [0.5]}})
    with stand_in(None, lose_every_other_answer) as address, fourfold.Client(address) as relayed:
        for _ in range(3):
            assert relayed.call("Send", request).ack.accepted == 1
    assert client.monitor("m").report().predictions == 3
    assert (len(producers), len(set(producers)), request.batch.producer) == (5, 1, "")


def test_each_stream_and_send_carries_the_clock():
    clocks = []

    def send(request, context):
        clocks.append(float(dict(context.invocation_metadata())["fourfold-clock"]))
        return pb.SendResponse()

    def ingest(requests, context):
        send(None, context)
        yield from map(acknowledge, requests)

    with stand_in(ingest, send) as address, fourfold.Client(address) as client:
        monitor = client.monitor("m")
        for call in (
            lambda: monitor.send([0.5]),
            lambda: client.call("Send", pb.SendRequest()),
            lambda: monitor.log(0.5) or client.flush(),
        ):
            before = time.time()
            call()
            assert before - 0.001 <= clocks.pop() <= time.time() + 0.001


@pytest.mark.parametrize("first_stream", ["falls silent", "ends"])
def test_unacknowledged_batches_are_resent_unchanged_and_in_order(first_stream):
    streams = []

    def ingest(requests, context):
        streams.append(received := [])
        for request in requests:
            received.append(request.SerializeToString())
            if len(streams) > 1 or len(received) == 1:
                yield acknowledge(request)
            elif len(received) == 3 and first_stream == "ends":
                return

    with (
        stand_in(ingest) as address,
        fourfold.Client(address, timeout=2) as client,
        client.monitor("m").upload() as upload,
    ):
        for score in (0.1, 0.2, 0.3):
            upload.send([score])
    assert upload.result.accepted == 3
    assert streams[1] == streams[0][1:]


def test_an_upload_waits_for_a_server_that_does_not_acknowledge():
    sizes = {}

    def ingest(requests, context):
        for request in requests:
            sizes[request.batch.sequence] = request.ByteSize()
        yield from ()

    with (
        stand_in(ingest) as address,
        fourfold.Client(address, timeout=0.6) as client,
        pytest.raises(fourfold.Unavailable, match="does not answer"),
    ):
        client.monitor("m").send(np.zeros(8_000_000))
    assert 0 < sum(sizes.values()) <= 36 << 20


def test_a_refusal_is_not_resent_and_the_producer_changes():
    batches = []

    def ingest(requests, context):
        for request in requests:
            batches.append(request.batch)
            yield pb.IngestResponse(ack=pb.Ack(refused="no room", rejected=1))

    with stand_in(ingest) as address, fourfold.Client(address) as client:
        for count in (1, 2):
            client.monitor("m").log(0.5)
            assert client.flush().rejected == count
    assert [batch.sequence for batch in batches] == [1, 1]
    assert batches[0].producer != batches[1].producer


def test_a_refused_token_is_visible_and_secret(caplog):
    def ingest(requests, context):
        assert ("authorization", "Bearer s3cret") in context.invocation_metadata()
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "needs the write scope")

    with stand_in(ingest) as address, fourfold.Client(address, token="s3cret\n") as client:
        monitor = client.monitor("m")
        with pytest.raises(fourfold.AccessDenied, match="needs the write scope"):
            monitor.send([0.5])
        monitor.log(0.5)
        support.wait_until(lambda: "needs the write scope" in caplog.text)
        assert isinstance(client.flush().error, fourfold.AccessDenied)
    assert "s3cret" not in f"{caplog.text} {client!r} {monitor!r}"


def test_a_token_does_not_leave_the_machine_unencrypted():
    address = "metrics.invalid:50051"  # Nothing connects: a client opens its channel on first use.
    with pytest.raises(fourfold.InvalidInput, match="unencrypted"):
        fourfold.Client(address, token="s3cret")
    for allowance in ({"tls": True}, {"plaintext_token": True}):
        fourfold.Client(address, token="s3cret", **allowance).close()


def run_with_kills(folder, kills, deduplicate):
    """Sends while the server is killed. Returns the clients' ledger and the server's count.

    A relay loses the first ack of each server's life and kills it a random moment later, so that
    every kill leaves batches that are committed but not acknowledged.
    """
    moments = random.Random(0)
    ack_lost, done = threading.Event(), threading.Event()

    def forwarded(requests):
        with contextlib.suppress(grpc.RpcError):
            for request in requests:
                if not deduplicate:
                    request.batch.ClearField("producer")
                    request.batch.ClearField("sequence")
                yield request

    def relay(requests, context):
        with support.channel_to(server.address) as channel, contextlib.suppress(grpc.RpcError):
            stub = metrics_pb2_grpc.MetricsServiceStub(channel)
            for response in stub.Ingest(forwarded(requests)):
                if not ack_lost.is_set():
                    ack_lost.set()
                    return
                yield response

    def produce(address, in_bulk):
        rows = 0
        with fourfold.Client(address, timeout=60) as client:
            monitor = client.monitor("m")
            while not done.wait(0.02):
                rows += 100
                if in_bulk:
                    monitor.send(scores=[0.9] * 100, labels=[1] * 100)
                else:
                    for _ in range(100):
                        monitor.log(0.1, label=0)
            assert client.flush()
        return rows

    with (
        support.ServerProcess(folder) as server,
        stand_in(relay) as address,
        ThreadPoolExecutor() as pool,
    ):
        targets = [address, server.address] if deduplicate else [address, address]
        producers = [pool.submit(produce, to, bulk) for to in targets for bulk in (True, False)]
        try:
            for _ in range(kills):
                assert ack_lost.wait(30)
                time.sleep(moments.uniform(0, 0.3))
                server.kill()
                ack_lost.clear()
                server.start()
        finally:
            done.set()
        rows = [producer.result() for producer in producers]
        with fourfold.Client(server.address) as client:
            confusion = client.monitor("m").report().confusion
    counts = {"bulk": confusion.rows[1].counts[1], "logged": confusion.rows[0].counts[0]}
    return {"bulk": sum(rows[0::2]), "logged": sum(rows[1::2])}, counts


def test_counts_equal_the_ledger_after_kills(tmp_path):
    ledger, counts = run_with_kills(tmp_path, kills=3, deduplicate=True)
    assert counts == ledger


def test_counts_exceed_the_ledger_without_deduplication(tmp_path):
    ledger, counts = run_with_kills(tmp_path, kills=1, deduplicate=False)
    assert sum(counts.values()) > sum(ledger.values())
