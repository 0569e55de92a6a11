"""The bootstrap, and how acks fare while it and other heavy work run."""

import time

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.utils import resample

import fourfold
from benchmarks import data
from benchmarks.harness import (
    Row,
    duration,
    faster,
    median_time,
    repeating,
    serving,
    timed,
    verdict,
    within,
)
from benchmarks.history import fill


def ack_times(monitor, seconds=6):
    """The median and 99th percentile of acks for 100-row batches, one at a time."""
    times, deadline, rows = [], time.monotonic() + seconds, data.fraud(100)
    while time.monotonic() < deadline:
        times.append(timed(lambda: monitor.send(*rows)))
        time.sleep(0.005)
    return np.percentile(times, [50, 99])


def run():
    scores, labels = data.fraud(1_000_000)

    def resample_rows():
        roc_auc_score(*resample(labels, scores))

    peer = 1_000 * median_time(resample_rows, 10)
    with serving() as (server, client), fourfold.Client(server.address) as other:
        monitor = other.monitor("fraud")
        monitor.send(scores, labels)

        def bootstrap():
            assert monitor.report(bootstrap={"resamples": 1_000}).interval("average_precision")

        seconds = median_time(bootstrap)
        yield within("1,000 resamples of every metric, after 1 M rows", seconds, 1)
        name = "scikit-learn, AUC only, 100 times its time for 10"
        yield faster("The same", seconds, name, peer, 100, duration)

        acked = client.monitor("acked")
        idle = ack_times(acked)
        with repeating(bootstrap):
            busy = ack_times(acked)
        with repeating(bootstrap), repeating(lambda: fill(other.monitor("old"), 50_000, 30), 0.2):
            rolling = ack_times(acked, 15)
    yield Row(
        "Acks on an idle server, 99th percentile", duration(idle[1]), f"median {duration(idle[0])}"
    )
    beside = f"median {duration(busy[0])}"
    target, met = "not stalled: under 50 ms", verdict(busy[1] < 0.05)
    yield Row("The same during bootstraps", duration(busy[1]), beside, target, met)
    beside = f"median {duration(rolling[0])}"
    yield Row("The same during bootstraps, backfills and roll-ups", duration(rolling[1]), beside)
