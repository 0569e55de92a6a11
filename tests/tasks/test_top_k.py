"""Top-k accuracy against scikit-learn, on simulated rows."""

import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score

import support


def test_any_k_equals_scikit_learns_with_ties_weights_and_corrections(shared_client):
    random, ids = np.random.default_rng(0), np.arange(400)
    labels, weights = random.integers(12, size=400), random.uniform(0.1, 3, 400)
    scores = (random.random((400, 12)) + 0.4 * np.eye(12)[labels]).round(1)
    monitor = shared_client.monitor(support.unique_name())
    columns = {number: scores[:, number] for number in random.permutation(12)}
    monitor.send(class_scores=columns, labels=labels[::-1], weights=weights, ids=ids)
    monitor.send_labels(ids, labels)
    for declared, given in [(None, (2, 3, 5, 10)), ([7, 1], (1, 7))]:
        shared_client.apply_monitor(monitor.name, top_k=declared)
        report = monitor.report()
        assert {name: report[name] for name in report if "@" in name} == pytest.approx(
            {
                f"accuracy@{k}": top_k_accuracy_score(labels, scores, k=k, sample_weight=weights)
                for k in given
            }
        )
    assert monitor.check("accuracy@7>=0.5")


def test_it_is_undefined_if_some_labelled_rows_have_no_scores(shared_client):
    monitor = shared_client.monitor(support.unique_name())
    monitor.send(class_scores={"ant": [0.5], "bee": [0.3], "cat": [0.2]}, labels=["bee"])
    monitor.send(class_scores={"ant": [0.5], "bee": [0.5]}, labels=["cat"])
    report = monitor.report()
    assert (report["accuracy@2"], "accuracy@3" in report) == (0.5, False)
    monitor.send(predicted=["ant"], labels=["cat"])
    assert "have no scores" in monitor.report().reason("accuracy@2")
