"""Rows that suit another kind of monitor get a message that names it."""

import numpy as np
import pytest

import fourfold
import support


@pytest.fixture
def monitor(shared_client):
    return shared_client.monitor(support.unique_name())


@pytest.mark.parametrize("rows", [3, 3_000])  # As text, and as numbers.
def test_amounts_as_labels_name_regression_and_spare_the_other_rows(monitor, rows):
    result = monitor.send(np.full(rows + 1, 0.9), np.r_[1, np.arange(rows) + 2.5])
    assert (result.accepted, result.rejected) == (1, rows)
    assert "`kind: regression`" in result.errors[0].reason


def test_several_classes_in_a_label_name_multilabel(monitor):
    scores = {"hate": [0.9], "spam": [0.8], "scam": [0.1]}
    with pytest.raises(fourfold.Error, match="`kind: multilabel`"):
        monitor.send(class_scores=scores, labels=[["hate", "spam"]])
    result = monitor.send(class_scores=scores, labels=["hate, spam"])
    assert "`kind: multilabel`" in result.errors[0].reason


def test_ids_that_keep_getting_other_labels_name_multilabel(monitor):
    ids = np.arange(200)
    monitor.send(predicted=["hate", "spam"] * 100, labels=["hate"] * 200, ids=ids)
    monitor.send_labels(ids[:5], ["spam"] * 5)
    assert "labels_keep_changing" not in [finding.code for finding in monitor.report().findings]
    monitor.send_labels(ids[:60], ["spam"] * 60)
    findings = {finding.code: finding.text for finding in monitor.report().findings}
    assert "`kind: multilabel`" in findings["labels_keep_changing"]


def test_class_labels_that_wait_are_not_read_as_numbers(monitor, shared_client):
    monitor.send_labels(["a"], [3])
    with pytest.raises(fourfold.Error, match="kind cannot change"):
        shared_client.apply_monitor(monitor.name, kind="regression")
