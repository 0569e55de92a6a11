"""Steady traffic with streams opening, closing and being cancelled. Nothing may keep growing.

python -m benchmarks.soak [MINUTES]
"""

import itertools
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tests import support

import fourfold
from benchmarks import data
from benchmarks.harness import repeating
from benchmarks.history import scrape
from benchmarks.messages import requests
from fourfold.v1 import metrics_pb2 as pb

ROWS = 200
PROBE = """
import sys
sys.path.append({root!r})
from benchmarks import soak_probe
soak_probe.start({folder!r})
"""

# How far a median may rise from the third quarter of the run to the last. The heap rises by up
# to 1 MB: gRPC 1.86 loses about 300 bytes for each write that fails because its caller has gone.
MOST_GROWTH = {
    "heap MB": 1.5,
    "Python blocks": 5_000,
    "descriptors": 3,
    "threads": 3,
    "store MB": 4,
}
# These have a ceiling instead. SQLite's page caches take long to fill. Resident memory jumps by
# tens of MB once a minute, when the start of a query's window moves and it is summed anew.
CEILINGS = {"SQLite MB": 64, "resident MB": 300}


def traffic(server, client):
    """Actions to repeat, each with its pause."""
    # Scores take few values and ids are kept briefly, so that sums and ids level off.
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


def read_samples(folder):
    """Each measure's readings so far, one a second."""
    lines = Path(folder, "samples").read_text().split("\n")[:-1]
    samples = [json.loads(line) for line in lines]
    return {name: np.array([sample[name] for sample in samples]) for name in samples[0]}


def faults(samples):
    for name, most in MOST_GROWTH.items():
        *_, earlier, later = map(np.median, np.array_split(samples[name], 4))
        if later - earlier > most:
            yield f"{name} is still growing: from {earlier:,.1f} to {later:,.1f}"
    for name, ceiling in CEILINGS.items():
        if (peak := samples[name].max()) > ceiling:
            yield f"{name} reached {peak:,.0f}, and may be at most {ceiling}"


def main(minutes):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        probe = PROBE.format(root=str(Path(__file__).parents[1]), folder=folder)
        environment = support.environment_running(folder, probe)
        server = stack.enter_context(support.ServerProcess(folder, environment=environment))
        client = stack.enter_context(fourfold.Client(server.address, timeout=300))
        for action, pause in traffic(server, client):
            stack.enter_context(repeating(action, pause))
        print("minute", *MOST_GROWTH, *(f"peak {name}" for name in CEILINGS), sep="  ")
        for minute in range(1, minutes + 1):
            time.sleep(60)
            samples = read_samples(folder)
            medians = (f"{np.median(samples[name][-60:]):{len(name)}.2f}" for name in MOST_GROWTH)
            peaks = (f"{samples[name][-60:].max():{len('peak ' + name)}.0f}" for name in CEILINGS)
            print(f"{minute:6}", *medians, *peaks, sep="  ", flush=True)
    if found := list(faults(samples)):
        sys.exit("\n".join(found))
    print("level")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
