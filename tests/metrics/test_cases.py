"""Small inputs that metric tools get wrong."""

import math

import numpy as np
import pytest
from google.protobuf import json_format
from pytest import approx

from fourfold.v1 import metrics_pb2 as pb


def send(monitor, positives, negatives, **columns):
    labels = [1] * len(positives) + [0] * len(negatives)
    return monitor.send([*positives, *negatives], labels, **columns)


def send_counts(monitor, tp, fn, fp, tn):
    counts = [tp, fn, fp, tn]
    monitor.send(labels=np.repeat([1, 1, 0, 0], counts), predicted=np.repeat([1, 0, 1, 0], counts))


def test_scores_near_zero(monitor):
    send(monitor, [2e-5, 4e-5], [1e-5, 3e-5])
    assert monitor.report()["roc_auc"] == 0.75


def test_the_scale_is_not_guessed_from_a_batch(monitor):
    send(monitor, [1.5], [])
    send(monitor, [], [0.9])
    assert monitor.report()["roc_auc"] == 1


def test_an_auc_of_whole_counts_has_no_rounding_error(monitor):
    monitor.send([0.93, 0.2, 0.7, 0.1, 0.4, 0.5, 0.3], [1, 1, 1, 0, 0, 0, 0])
    assert monitor.report()["roc_auc"] == 0.75


def test_ties_count_half(monitor):
    send(monitor, [0.3, 0.8], [0.3, 0.1])
    report = monitor.report()
    assert (report["roc_auc"], report["ks"]) == (0.875, 0.5)


def test_one_class_has_no_auc(monitor):
    send(monitor, [], [0.1, 0.2])
    report = monitor.report()
    assert "both positive and negative" in report.reason("roc_auc")
    assert [report[name] for name in ("roc_auc", "mcc", "recall", "tn")] == [None, None, None, 2]


def test_a_row_of_nan_leaves_the_others(monitor):
    assert send(monitor, [0.9, math.nan], [0.1]).rejected == 1
    assert monitor.report()["roc_auc"] == 1


def test_an_unseen_class_is_left_out_of_averages(new_monitor):
    monitor = new_monitor(classes=["a", "b", "c"])
    monitor.send(labels=["a", "b"], predicted=["a", "b"])
    assert monitor.report()["f1_macro"] == 1


def test_a_class_never_predicted_counts_zero_in_averages(new_monitor):
    monitor = new_monitor(classes=["a", "b", "c"])
    monitor.send(labels=list("aabc"), predicted=list("aabb"))
    report = monitor.report()
    assert (report["precision_macro"], report["precision[c]"]) == (0.5, None)
    assert [list(row.counts) for row in report.confusion.rows] == [[2, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert list(report.confusion.mistakes) == [pb.Mistake(actual="c", predicted="b", count=1)]


def test_counts_do_not_stall(monitor):
    for _ in range(16):
        monitor.send(np.full(1 << 20, 0.9), np.ones(1 << 20, np.int8))
    send(monitor, [0.9], [])
    report = monitor.report()
    assert report.predictions == report["tp"] == 16_777_217


def test_weights_and_a_retraction(monitor):
    send(monitor, [0.9, 0.2], [0.5], weights=[1, 3, 1], ids=["a", "b", "c"])
    assert monitor.report()["roc_auc"] == 0.25
    monitor.retract_labels(["b"])
    assert monitor.report()["roc_auc"] == 1


def test_costs_are_not_transposed(monitor):
    send(monitor, [0.2, 0.7], [0.1, 0.4, 0.5])
    answer = monitor.threshold(cost_fn=5, cost_fp=1)
    assert (answer.best.threshold, answer.best.cost) == (0.2, 2)
    assert (answer.current.threshold, answer.current.cost, answer.apparent_saving) == (0.5, 6, 4)
    assert monitor.report(cost_fn=5, cost_fp=1)["cost"] == 6


def test_flagging_nothing_can_be_best(monitor):
    send(monitor, [0.1], [0.9])
    best = monitor.threshold(cost_fn=1, cost_fp=5).best
    best = json_format.Parse(json_format.MessageToJson(best), pb.Point())
    assert best.threshold > 0.9
    assert best.cost == 1


def test_averages_hide_the_rare_class(monitor):
    send_counts(monitor, tp=700, fn=1_300, fp=272, tn=97_728)
    report = monitor.report()
    values = [report[name] for name in ("accuracy", "f1", "f1_macro", "f1_weighted")]
    assert values == approx([0.9843, 0.4711, 0.7315, 0.9816], abs=5e-5)
    assert [finding.code for finding in report.findings] == ["weak_classes"]
    assert report.lead_metrics[:2] == ["recall", "f1_macro"]


def test_the_accuracy_paradox(monitor):
    send_counts(monitor, tp=0, fn=20, fp=0, tn=980)
    report = monitor.report()
    assert (report["accuracy"], report["majority_baseline"], report["recall"]) == (0.98, 0.98, 0)
    assert report.findings[0].code == "no_better_than_baseline"


def test_a_duplicate_and_a_correction(monitor):
    for label in (0, 1):
        monitor.send([0.9], ids=["a"])
        monitor.send_labels(["a"], [label])
    report = monitor.report()
    assert (report.predictions, report["tp"], report["fp"]) == (1, 1, 0)


def test_an_unserved_relevant_item_counts_in_the_ideal(new_monitor):
    monitor = new_monitor(ranking={"cutoffs": [2]})
    monitor.send_lists([["a", "x"]], ids=["q"])
    monitor.send_judgements(["q", "q"], ["a", "b"], [1, 1])
    assert monitor.report()["ndcg@2"] == approx(0.6131, abs=5e-5)


def test_a_list_with_nothing_relevant_scores_zero(monitor):
    monitor.send_lists([["a"], ["b"]], [[1], [0]])
    report = monitor.report()
    assert (report["ndcg"], report["has_relevant"], report["lists_without_relevant"]) == (
        0.5,
        0.5,
        1,
    )


def test_logits_need_a_threshold_for_decisions(monitor, shared_client):
    send(monitor, [2.0, 0.2], [-1.0])
    report = monitor.report()
    assert "declare a threshold" in report.reason("recall")
    assert "not probabilities" in report.reason("log_loss")
    assert (report.confusion, report["prevalence"]) == (None, approx(2 / 3))
    assert monitor.threshold(rule="youden").current is None
    assert monitor.report(threshold=1)["recall"] == 0.5

    shared_client.apply_monitor(monitor.name, threshold=0.0)
    assert monitor.report()["recall"] == 1


def test_a_report_shows_decisions_as_they_were_made(new_monitor, shared_client):
    monitor = new_monitor(threshold=0.8)
    send(monitor, [0.6], [0.1])
    shared_client.apply_monitor(monitor.name, threshold=0.4)
    send(monitor, [0.6], [0.1])
    assert monitor.report()["recall"] == 0.5
    current = monitor.threshold(rule="youden").current
    assert (current.threshold, current.recall) == (0.4, 1)


@pytest.mark.parametrize("scored_rows_predicted", [None, [1, 0]])
def test_best_and_current_cover_the_same_rows(monitor, scored_rows_predicted):
    send(monitor, [0.7], [0.2], predicted=scored_rows_predicted)
    monitor.send(labels=[1, 1], predicted=[0, 0])
    answer = monitor.threshold(cost_fp=1, cost_fn=1)
    assert (answer.current.tp, answer.current.fn, answer.saving) == (1, 0, 0)


def test_given_decisions_are_current_and_have_no_threshold(monitor):
    send(monitor, [0.7], [0.2], predicted=[0, 0])
    current = monitor.threshold(rule="youden").current
    assert (current.HasField("threshold"), current.fn) == (False, 1)


def test_the_flag_rate_counts_unlabelled_rows(monitor):
    send(monitor, [0.9], [0.1])
    monitor.send([0.8, 0.7])
    report = monitor.report()
    assert (report["flag_rate"], report["coverage"], report["prevalence"]) == (0.75, 0.5, 0.5)


def test_a_negative_class_not_yet_seen_has_a_name(new_monitor):
    monitor = new_monitor(positive="fraud")
    monitor.send([0.9], ["fraud"])
    assert list(monitor.report().confusion.classes) == ["not fraud", "fraud"]
