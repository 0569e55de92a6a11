"""Arrays through `send()` to durable and then a report, beside libraries that work in process."""

import statistics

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


def _binary(scores, labels, exact, peer):
    with serving() as (server, client):
        seconds, report = send_and_report(client, "bulk", scores=scores, labels=labels)
        assert report.labelled == ROWS
        measure = f"16 M rows and a report (AUC error {abs(report['roc_auc'] - exact):.0e})"
        yield faster(measure, ROWS / seconds, "scors", ROWS / peer, 8)
        yield faster("The same, against the further goal", ROWS / seconds, "scors", ROWS / peer, 10)
    with serving() as (server, client):
        monitor = client.monitor("grows")
        monitor.send(scores, labels)
        yield Row("The first report on 16 M rows, with no cache", duration(timed(monitor.report)))
        small = _query_times(monitor)
        for name, seconds in small.items():
            yield faster(
                f"A {name} on 16 M rows, cached but for one", seconds, "scors", peer, 100, duration
            )
        yield memory("Server memory after 16 M rows", peak_megabytes(server), 300)
        for seed in range(1, 10):
            monitor.send(*data.fraud(ROWS, seed))
        for name, seconds in _query_times(monitor).items():
            ratio = seconds / small[name]
            beside, target = f"{ratio:.2f} of the time after 16 M", "no slower (10% for noise)"
            yield Row(
                f"A {name} on 160 M rows, cached but for one",
                duration(seconds),
                beside,
                target,
                verdict(ratio <= 1.1),
            )
        yield memory("Server memory after 160 M rows", peak_megabytes(server), 300)
        yield _after_restart(server, client)


def _after_restart(server, client):
    server.stop()
    server.start()
    client.get_monitor("grows")
    seconds = timed(client.monitor("grows").report)
    return Row("The first report on 160 M rows after a restart, with no cache", duration(seconds))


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
