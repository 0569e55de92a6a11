"""Small messages on a raw stream, and what `log()` costs its caller."""

import asyncio
import statistics
import subprocess
import sys
from contextlib import contextmanager

import grpc
import uvloop
from prometheus_client import CollectorRegistry, Histogram
from tests import support

from benchmarks import data
from benchmarks.harness import duration, faster, serving, timed
from fourfold.v1 import metrics_pb2 as pb


def requests(monitor, messages, rows, producer="producer"):
    scores, labels = (column.reshape(messages, rows) for column in data.fraud(messages * rows))
    for number in range(messages):
        column = pb.TextColumn(values=["0", "1"], indices=labels[number].astype(int).tolist())
        predictions = pb.Predictions(scores=scores[number].tolist(), labels=column)
        batch = pb.Batch(
            monitor=monitor,
            producer=producer,
            sequence=number + 1 if producer else 0,
            predictions=predictions,
        )
        yield pb.IngestRequest(batch=batch).SerializeToString()


def stream_time(address, *streams):
    """Send each list of messages on a connection of its own, all at once, and read every ack."""

    async def send(messages):
        async with grpc.aio.insecure_channel(
            address, [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            ingest = channel.stream_stream("/fourfold.v1.MetricsService/Ingest")
            async for _ in ingest(iter(messages), wait_for_ready=True):
                pass

    async def send_all():
        await asyncio.gather(*map(send, streams))

    return timed(lambda: uvloop.run(send_all()))


@contextmanager
def empty_server():
    address = f"127.0.0.1:{support.free_port()}"
    with subprocess.Popen([sys.executable, "-m", "benchmarks.empty_server", address]) as process:
        try:
            stream_time(address, [b""])  # Waits for it to start.
            yield address
        finally:
            process.kill()


def run():
    with serving() as (server, client), empty_server() as empty:
        for rows, count, target in [(1, 20_000, 0.5), (1_024, 8_000, 0.3), (400_000, 40, None)]:
            ours, theirs = [], []
            for name in (f"{rows}-{repeat}" for repeat in range(3)):
                messages = list(requests(name, count, rows))
                theirs.append(count * rows / stream_time(empty, messages))
                ours.append(count * rows / stream_time(server.address, messages))
                assert client.monitor(name).report().labelled == count * rows
            ours, theirs = statistics.median(ours), statistics.median(theirs)
            yield faster(f"Rows in {rows:,}-row messages", ours, "an empty handler", theirs, target)
        yield _cost_of_logging(client)


def _cost_of_logging(client, calls=2_000, bursts=101):
    """Bursts of calls as a request handler makes them, with the sender thread running between."""
    scores = data.fraud(calls)[0].tolist()
    monitor = client.monitor("logged")
    histogram = Histogram("score", "Scores", ["model"], registry=CollectorRegistry())

    def log():
        for score in scores:
            monitor.log(score=score, label=0)

    def observe():
        for score in scores:
            histogram.labels("fraud").observe(score)

    ours, theirs = zip(*((timed(log), timed(observe)) for _ in range(bursts)), strict=True)
    client.flush()
    assert monitor.report().labelled == calls * bursts
    ours, theirs = (statistics.median(times) / calls for times in (ours, theirs))
    return faster("One call of log()", ours, "labels().observe()", theirs, 2, duration)
