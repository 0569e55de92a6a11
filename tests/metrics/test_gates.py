import numpy as np
import pytest
from pytest import approx

import fourfold

SHIP = {"name": "ship", "weights": {"f1_weighted": 0.3, "recall[fraud]": 0.7}}


@pytest.fixture
def judged(new_monitor):
    monitor = new_monitor(classes=["ok", "spam", "fraud"], composites=[SHIP])
    counts = [100, 10, 24, 16]
    monitor.send(
        labels=np.repeat(["ok", "spam", "fraud", "fraud"], counts),
        predicted=np.repeat(["ok", "spam", "fraud", "ok"], counts),
    )
    return monitor


def test_a_composite_is_a_weighted_sum_with_an_interval(judged):
    report = judged.report(bootstrap={"seed": 1})
    assert report["ship"] == approx(0.3 * report["f1_weighted"] + 0.7 * 0.6)
    assert 0.52 < report.interval("ship")[0] < 0.6 < 0.76 < report.interval("ship")[1] < 0.85


@pytest.mark.parametrize(
    ("gates", "verdict"),
    [
        (["recall[fraud]>=0.6", "ship>=0.6"], "pass"),
        (["recall[fraud]>=0.61"], "fail"),
        (["error_rate<=0.1"], "fail"),
        (["recall[spam]>=0.5", "ship>=0.6"], "too_little_data"),
        (["recall[spam]>=0.5", "ship>=0.9"], "fail"),
        ([{"metric": "recall[spam]", "at_least": 0.5, "min_support": 10}], "pass"),
        (["roc_auc_macro>=0.5"], "too_little_data"),
    ],
)
def test_verdicts(judged, gates, verdict):
    assert judged.report(gates=gates).verdict == verdict


def test_support_is_the_rows_that_a_metric_rests_on(monitor):
    monitor.send([0.9] * 5 + [0.1] * 47, [1] * 2 + [0] * 50, groups=["a"] * 9 + ["b"] * 43)
    monitor.send([0.1] * 8)
    rows = {"recall": 2, "f1": 2, "precision": 5, "specificity": 50, "accuracy": 52, "mcc": 52}
    rows |= {"prevalence": 52, "flag_rate": 60, "roc_auc": 2, "average_precision": 2, "gauc": 9}
    results = monitor.report(gates=[f"{name}>=0" for name in rows]).gates
    assert {result.gate.metric: result.support for result in results} == rows
    assert monitor.report(gates=["roc_auc>=0.9"]).verdict == "too_little_data"


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("f1_marco>=0.5", "did you mean f1_macro"),
        ("recall>=0.5", r"name a class, as in recall\[CLASS\]"),
        ("recall[cat]>=0.5", "unknown class 'cat'"),
        ("mcc[ok]>=0.5", "leave the class out"),
        ({"metric": "mcc"}, "needs `at_least` or `at_most`"),
        ({"metric": "mcc", "at_least": 0.9, "at_most": 0.1}, "can never pass"),
    ],
)
def test_a_bad_gate_is_refused_in_a_request_and_in_a_declaration(
    judged, new_monitor, gate, message
):
    with pytest.raises(fourfold.Error, match=message):
        judged.report(gates=[gate])
    with pytest.raises(fourfold.Error, match=message):
        new_monitor(classes=["ok", "spam", "fraud"], gates=[gate])


def test_a_composite_cannot_take_a_metrics_name(new_monitor):
    with pytest.raises(fourfold.Error, match="another name"):
        new_monitor(composites=[{"name": "f1", "weights": {"recall": 1}}])


def test_a_gate_that_turns_out_not_to_fit_does_not_stop_reports(new_monitor):
    monitor = new_monitor(gates=["ndcg@10>=0.5"])
    assert monitor.report().verdict == "too_little_data"
    monitor.send([0.9], [1])
    report = monitor.report()
    assert report.verdict == "too_little_data"
    assert "binary monitor" in report.gates[0].value.undefined
