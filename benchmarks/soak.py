"""Steady traffic with streams opening, closing and being cancelled. Nothing may keep growing.

python -m benchmarks.soak [MINUTES]
"""

import itertools
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
from tests import support

import fourfold
from benchmarks import data
from benchmarks.harness import repeating, serving
from benchmarks.history import scrape
from benchmarks.messages import requests
from fourfold.v1 import metrics_pb2 as pb

ROWS = 200


def traffic(server, client):
    """Actions to repeat, each with its pause."""
    # Scores take few values and ids are kept briefly, so the store has a size to level off at.
    client.apply_monitor("fraud", kind="binary", id_retention="1m")
    seeds = itertools.count()

    def short_lived_client():
        seed = next(seeds)
        (scores, labels), ids = data.fraud(ROWS, seed), data.uuids(ROWS, seed)
        with fourfold.Client(server.address) as own:
            fraud = own.monitor("fraud")
            fraud.send(scores.round(2), ids=ids, segments=data.segments(ROWS, 3, 2, seed))
            fraud.send_labels(ids, labels)

    def cancelled_streams():
        with support.channel_to(server.address) as channel:
            path = "/fourfold.v1.MetricsService/"
            ingest = channel.stream_stream(path + "Ingest")(requests("resent", 20, 10))
            watched = pb.WatchReportRequest(report={"selection": {"monitor": "fraud"}})
            watch = channel.unary_stream(path + "WatchReport")(watched.SerializeToString())
            for stream in (ingest, watch):
                next(stream)
                stream.cancel()

    def queries():
        client.monitor("fraud").report(since="5m", every="1m")
        scrape(server)

    return [(short_lived_client, 0.1), (cancelled_streams, 0.05), (queries, 1)]


def main(minutes):
    samples = []
    with serving() as (server, client), ExitStack() as stack:
        for action, pause in traffic(server, client):
            stack.enter_context(repeating(action, pause))
        process = psutil.Process(server.process.pid)
        print("minute  memory MB  descriptors  threads  store MB")
        for minute in range(1, minutes + 1):
            time.sleep(60)
            store = sum(path.stat().st_size for path in server.store.parent.glob("fourfold.db*"))
            memory = process.memory_info().rss
            samples.append([memory / 1e6, process.num_fds(), process.num_threads(), store / 1e6])
            print("{:6}  {:9.0f}  {:11}  {:7}  {:8.1f}".format(minute, *samples[-1]), flush=True)
    *_, third_quarter, last_quarter = (part.max(axis=0) for part in np.array_split(samples, 4))
    if (last_quarter > 1.05 * third_quarter + 3).any():
        sys.exit("something is still growing")
    print("level")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
