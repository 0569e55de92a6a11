"""The server's memory while many producers send in bulk, and others have stopped reading acks."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from benchmarks.harness import memory, peak_megabytes, serving
from benchmarks.messages import requests

PRODUCERS, STALLED, BATCHES_EACH = 200, 20, 3
ROWS = 450_000  # Just under the 4 MiB that a batch may have.
LIMIT_MEGABYTES = 700


def _ingest(address, *options):
    channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1), *options])
    return channel.stream_stream("/fourfold.v1.MetricsService/Ingest")


def _produce(address, message, ready):
    """Sends its batches on a connection of its own, and resends those that get no ack."""

    def messages(count):
        ready.wait()
        yield from [message] * count

    ingest, acks = _ingest(address), 0
    for _ in range(100):
        try:
            for _ in ingest(messages(BATCHES_EACH - acks), timeout=300):
                acks += 1
            return
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            time.sleep(0.5)
    raise TimeoutError


def _peak(idle_seconds):
    (large,), (medium,) = (
        requests(name, 1, rows, producer="") for name, rows in [("bulk", ROWS), ("stalled", 30_000)]
    )
    with serving() as (server, client), ThreadPoolExecutor(PRODUCERS) as pool:
        deaf = _ingest(
            server.address, ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)
        )
        stalled = [deaf(itertools.repeat(medium, 500)) for _ in range(STALLED)]
        ready = threading.Event()
        runs = [pool.submit(_produce, server.address, large, ready) for _ in range(PRODUCERS)]
        time.sleep(idle_seconds)
        ready.set()
        for run in runs:
            run.result()
        assert client.monitor("bulk").report().predictions == PRODUCERS * BATCHES_EACH * ROWS
        for stream in stalled:
            stream.cancel()
        return peak_megabytes(server)


def run():
    crowd = f"Memory with {PRODUCERS} producers of 4 MB batches and {STALLED} stalled streams"
    yield memory(crowd, _peak(idle_seconds=0), LIMIT_MEGABYTES)
    yield memory("The same, if all lie idle and then start at once", _peak(12), LIMIT_MEGABYTES)
