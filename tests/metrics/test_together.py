"""Slices, windows and monitors that are evaluated together get what each would get alone."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score, f1_score, log_loss, roc_auc_score

from operations.rig import Scrape

HOUR = 3_600


def figures(part):
    """Every number and reason of a slice, by its class, metric and field."""
    places = {"": part.metrics} | {each.name: each.metrics for each in part.classes}
    return {
        (place, name, field.name): value
        for place, metrics in places.items()
        for name in metrics
        for field, value in metrics[name].ListFields()
    }


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_each_slice_equals_the_report_on_its_rows(client, classes, is_weighted):
    random = np.random.default_rng(classes)
    shop = np.repeat(np.arange(8), [1, 2, 5, 40, 60, 300, 900, 2_000])
    labels = random.choice(classes, len(shop), p=[0.9, 0.1] if classes == 2 else None)
    labels[shop == 3] = 0
    logits = random.normal(size=(len(shop), classes)) + 2 * np.eye(classes)[labels]
    logits[shop == 4] += 20 * np.eye(classes)[labels[shop == 4]]  # A perfect split.
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    weights = random.uniform(0.5, 3, len(shop)) if is_weighted else None
    client.apply_monitor("m", classes=[str(n) for n in range(classes)], max_bins=512)
    monitor, columns = client.monitor("m"), {str(n): c for n, c in enumerate(scores.T)}
    monitor.send(class_scores=columns, labels=labels, weights=weights, segments={"shop": shop})
    slices = monitor.report(by="shop").slices
    for number, part in enumerate(slices):
        alone = monitor.report(where={"shop": number}).message
        assert figures(part.message) == {
            place: each if isinstance(each, str) else approx(each, rel=1e-12, abs=1e-14)
            for place, each in figures(alone).items()
        }
    rows = shop == 5
    truth, own, weight = labels[rows], scores[rows], weights[rows] if is_weighted else None
    assert slices[5]["log_loss"] == approx(log_loss(truth, own, sample_weight=weight))
    assert slices[5]["f1_macro"] == approx(
        f1_score(truth, own.argmax(axis=1), average="macro", sample_weight=weight)
    )
    assert slices[5]["average_precision" if classes == 2 else "average_precision[1]"] == approx(
        average_precision_score(truth == 1, own[:, 1], sample_weight=weight)
    )


def test_a_slice_that_lacks_something_does_not_take_it_from_the_others(monitor):
    monitor.send([0.2, 0.9, 0.6], [0, 1, 0], segments={"shop": "probabilities"})
    monitor.send([-3.0, 4.0], [0, 1], segments={"shop": "logits"})
    monitor.send(predicted=[0, 1], labels=[1, 1], segments={"shop": "no scores"})
    logits, unscored, probabilities = (s.message.metrics for s in monitor.report(by="shop").slices)
    assert "not probabilities" in logits["log_loss"].undefined
    assert "threshold" in logits["accuracy"].undefined
    assert logits["roc_auc"].value == 1
    assert "roc_auc" not in unscored
    assert unscored["accuracy"].value == 0.5
    assert probabilities["log_loss"].value == approx(log_loss([0, 1, 0], [0.2, 0.9, 0.6]))


def test_small_monitors_that_are_summed_together_stay_apart(server, client, clock):
    random, rows = np.random.default_rng(0), {}
    ages = np.repeat([60, 5 * HOUR, 50 * HOUR], 20)
    for number in range(70):
        scores, labels = random.random(60), np.arange(60) % 3 == 0
        weights = random.uniform(1, 2, 60) if number % 3 == 0 else None
        monitor = client.monitor(f"m{number}")
        monitor.send(scores, labels, ids=np.arange(60), weights=weights, times=clock() - ages)
        rows[monitor.name] = scores, labels, np.ones(60) if weights is None else weights

    def check():
        scrape = Scrape(server)
        for name in list(rows)[::5]:
            for window, count in {"1h": 20, "24h": 40, "all": 60}.items():
                scores, labels, weights = (column[:count] for column in rows[name])
                assert scrape.value("roc_auc", monitor=name, window=window) == approx(
                    roc_auc_score(labels, scores, sample_weight=weights)
                )
                assert scrape.value("f1", monitor=name, window=window) == approx(
                    f1_score(labels, scores >= 0.5, sample_weight=weights)
                )

    check()
    for name in list(rows)[::5]:  # The sums must also take rows back.
        labels = rows[name][1]
        labels[::2] ^= True
        client.monitor(name).send_labels(np.arange(60), labels)
    check()
