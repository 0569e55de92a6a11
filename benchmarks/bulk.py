"""Arrays through `send()` to durable and then a report, beside libraries that work in process."""

import statistics

import numpy as np
import scors
import torch
from sklearn.metrics import roc_auc_score
from torchmetrics.functional import classification

from benchmarks import data
from benchmarks.harness import (
    Row,
    duration,
    faster,
    median_time,
    memory,
    peak_megabytes,
    rate,
    serving,
    timed,
    verdict,
)

ROWS = 16_000_000


def send_and_report(client, name, repeats=5, **columns):
    """The median time, each run into a new monitor, and the last report."""
    reports = []

    def once():
        monitor = client.monitor(f"{name}-{len(reports)}")
        monitor.send(**columns)
        reports.append(monitor.report())

    return median_time(once, repeats), reports[-1]


def run():
    scores, labels = data.fraud(ROWS)
    exact = scors.roc_auc(labels, scores)
    peer = median_time(lambda: scors.roc_auc(labels, scores), 3)
    yield from _binary(scores, labels, exact, peer)
    yield from _other_peers(scores, labels, exact)
    yield from _segmented(
        {"scores": scores, "labels": labels, "segments": data.segments(ROWS)}, peer
    )
    yield _ten_classes()


def _binary(scores, labels, exact, peer):
    with serving() as (server, client):
        seconds, report = send_and_report(client, "bulk", scores=scores, labels=labels)
        assert report.labelled == ROWS
        measure = f"16 M rows and a report (AUC error {abs(report['roc_auc'] - exact):.0e})"
        yield faster(measure, ROWS / seconds, "scors", ROWS / peer, 4)
        yield faster("The same, against the further goal", ROWS / seconds, "scors", ROWS / peer, 8)
    with serving() as (server, client):
        monitor = client.monitor("grows")
        monitor.send(scores, labels)
        small = _query_times(monitor)
        for name, seconds in small.items():
            yield faster(f"A {name} after 16 M rows", seconds, "scors", peer, 100, duration)
        yield memory("Server memory after 16 M rows", peak_megabytes(server), 300)
        for seed in range(1, 10):
            monitor.send(*data.fraud(ROWS, seed))
        for name, seconds in _query_times(monitor).items():
            ratio = seconds / small[name]
            beside, target = f"{ratio:.2f} of the time after 16 M", "no slower (10% for noise)"
            yield Row(
                f"A {name} after 160 M rows",
                duration(seconds),
                beside,
                target,
                verdict(ratio <= 1.1),
            )
        yield memory("Server memory after 160 M rows", peak_megabytes(server), 300)


def _segmented(columns, peer):
    """Segments leave work for the background, so a burst and a steady stream differ."""
    bursts = []
    for _ in range(3):
        with serving() as (_, client):
            seconds, report = send_and_report(client, "burst", 1, **columns)
        assert report.labelled == ROWS
        bursts.append(ROWS / seconds)
    measure = "16 M rows in 100 segments, and a report"
    yield faster(measure, statistics.median(bursts), "scors", ROWS / peer, 1)
    with serving() as (_, client):
        seconds = timed(lambda: [client.monitor("steady").send(**columns) for _ in range(6)])
    yield faster("The same, kept up for 96 M rows", 6 * ROWS / seconds, "scors", ROWS / peer, None)


def _query_times(monitor):
    """Each query follows a new row, so that none can repeat the last answer."""
    queries = {
        "report": monitor.report,
        "threshold": lambda: monitor.threshold(cost_fp=1, cost_fn=50),
    }

    def after_a_row(query):
        monitor.send([0.25], [0])
        return timed(query)

    return {
        name: statistics.median(after_a_row(q) for _ in range(101)) for name, q in queries.items()
    }


def _other_peers(scores, labels, exact):
    tensors = torch.from_numpy(scores), torch.from_numpy(labels).long()
    peers = {
        "scikit-learn": lambda: roc_auc_score(labels, scores),
        "torchmetrics, exact": lambda: classification.binary_auroc(*tensors),
        "torchmetrics, 200 bins": lambda: classification.binary_auroc(*tensors, thresholds=200),
    }
    for name, compute in peers.items():
        results = []
        seconds = timed(lambda: results.append(compute()))  # noqa: B023
        error = abs(float(results[0]) - exact)
        yield Row(f"Peer: {name}", "", f"{rate(ROWS / seconds)}, AUC error {error:.0e}")


def _ten_classes(rows=2_000_000):
    scores, labels = data.multiclass(rows, 10)
    tensors = torch.from_numpy(scores), torch.from_numpy(labels)
    peer = median_time(lambda: classification.multiclass_auroc(*tensors, 10), 3)
    columns = {str(number): column for number, column in enumerate(scores.T)}
    with serving() as (_, client):
        seconds, report = send_and_report(client, "ten", 3, class_scores=columns, labels=labels)
    assert np.isclose(
        report["roc_auc_macro"], classification.multiclass_auroc(*tensors, 10), atol=1e-5
    )
    return faster(
        "2 M rows of ten classes, and a report", rows / seconds, "torchmetrics", rows / peer, 4
    )
