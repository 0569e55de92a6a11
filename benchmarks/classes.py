"""Multi-class rows through `send()` to durable and then a report, and their late labels."""

import time

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torchmetrics.functional.classification import multiclass_auroc

from benchmarks import data
from benchmarks.bulk import send_and_report
from benchmarks.harness import faster, median_time, serving, timed
from benchmarks.history import DAY, wait_until_idle


def run():
    yield _beside_peers("2 M rows of ten classes, and a report", 2_000_000, 10, 6)
    yield _beside_peers("50 k rows of 1,000 classes, and a report", 50_000, 1_000, 4)
    yield _late_labels("200 k scattered labels of 100 classes, and a report", days=0)
    yield _late_labels("The same, to predictions that span a week", days=7)


def _beside_peers(measure, rows, classes, target):
    scores, labels = data.multiclass(rows, classes)
    tensors, found = (torch.from_numpy(scores), torch.from_numpy(labels)), []
    peers = {
        "torchmetrics": median_time(lambda: multiclass_auroc(*tensors, classes), 3),
        "scikit-learn": timed(
            lambda: found.append(roc_auc_score(labels, scores, multi_class="ovr"))
        ),
    }
    with serving() as (_, client):
        columns = {"class_scores": data.by_class(scores), "labels": labels}
        seconds, report = send_and_report(client, "classes", **columns)
    assert np.isclose(report["roc_auc_macro"], found[0], atol=1e-4)
    best = min(peers, key=peers.get)
    return faster(measure, rows / seconds, best, rows / peers[best], target)


def _late_labels(measure, days, rows=200_000):
    """Labels come in random order, once their predictions have been filed away."""
    (scores, labels), ids = data.multiclass(rows, 100), np.array(data.uuids(rows), object)
    columns = {"class_scores": data.by_class(scores), "ids": ids.tolist()}
    if days:
        columns["times"] = np.linspace(time.time() - days * DAY, time.time(), rows)
    order = np.random.default_rng(0).permutation(rows)
    late = ids[order].tolist(), labels[order]
    with serving() as (server, client):
        monitor = client.monitor("late")
        predicting = timed(lambda: (monitor.send(**columns), monitor.report()))
        wait_until_idle(server)
        labelling = timed(lambda: (monitor.send_labels(*late), monitor.report()))
        assert np.isclose(monitor.report()["accuracy"], np.mean(scores.argmax(axis=1) == labels))
    return faster(measure, rows / labelling, "their predictions", rows / predicting, 0.5)
