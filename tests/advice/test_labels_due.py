"""What needs labels uses mature rows, and what needs none uses all, in every answer."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import precision_score, roc_auc_score

import fourfold
from operations.rig import Scrape

DAY = 86_400


@pytest.fixture
def fraud(client, clock, calibrated):
    """Half of the rows are mature. The others score higher, and have only their chargebacks."""
    client.apply_monitor(
        "fraud",
        silence={"after": "30d", "label": 0},
        costs={"fp": 1, "fn": 4},
        gates=["flag_rate<=0.2", "precision>=0.95"],
    )
    old, young = calibrated(3_000, centre=-3), calibrated(3_000, centre=1)
    for (scores, labels), age in ((old, 40), (young, 0)):
        times = np.full(3_000, clock() - age * DAY)
        client.monitor("fraud").send(scores, np.where(labels, 1, np.nan), times=times)
    return client.monitor("fraud"), old, young


def test_a_gate_does_not_pass_on_labels_that_have_not_arrived(fraud):
    monitor, _, _ = fraud
    check = monitor.check("precision>=0.95", since="21d")
    assert check.verdict == "too_little_data"
    assert "label delay of 30d" in check.gates[0].reason and "`early`" in check.gates[0].reason
    with pytest.raises(fourfold.Refused, match="labels are still due"):
        monitor.threshold(since="21d")
    assert "still due" in monitor.curves(since="21d").total.undefined["roc"]
    assert monitor.report(since="21d").total.confusion is None


def test_a_report_says_which_rows_each_metric_used(fraud):
    monitor, (scores, labels), (young, _) = fraud
    for options in ({}, {"bootstrap": 40}, {"half_life": "1h"}):
        report = monitor.report(**options)
        assert report["precision"] == approx(precision_score(labels, scores >= 0.5))
        assert report["roc_auc"] == approx(roc_auc_score(labels, scores))
        assert report.value("roc_auc").mature_only and not report.value("flag_rate").mature_only
    report = monitor.report(composites={"mix": {"flag_rate": 1, "recall": 1}})
    assert report["flag_rate"] == approx(np.mean(np.r_[scores, young] >= 0.5))
    assert report["mix"] == approx(report["flag_rate"] + report["recall"])
    assert (report.predictions, report.mature_rows.predictions) == (6_000, 3_000)
    then, now = monitor.report(every="1d").slices
    assert (then.mature_rows, then["roc_auc"]) == (None, report["roc_auc"])
    assert (now.mature_rows.predictions, now["roc_auc"]) == (0, None)
    assert now["flag_rate"] == approx(np.mean(young >= 0.5))


def test_early_uses_the_labels_so_far(client, calibrated):
    client.apply_monitor("m", label_delay="30d")
    scores, labels = calibrated(500)
    client.monitor("m").send(scores, labels)
    assert client.monitor("m").report()["roc_auc"] is None
    assert client.monitor("m").report(early=True)["roc_auc"] == approx(
        roc_auc_score(labels, scores)
    )
    assert not client.monitor("m").threshold(early=True, rule="youden").mature


def test_a_threshold_counts_mature_rows_and_keeps_the_flag_rate_of_all(fraud):
    monitor, (scores, labels), (young, _) = fraud
    everyone = np.r_[scores, young]
    allowed = [t for t in scores if np.mean(everyone >= t) <= 0.2]
    least = min(np.where(scores >= t, 1 - labels, 4 * labels).sum() for t in allowed)
    answer = monitor.threshold(max_flag_rate=0.2)
    assert (answer.best.cost, answer.mature, answer.mature_rows.predictions) == (least, True, 3_000)
    for point in (answer.best, answer.current, monitor.curves().total.roc[5]):
        assert point.flag_rate == approx(np.mean(everyone >= point.threshold))
    bands = monitor.curves().total.distribution
    assert sum(band.positives + band.negatives + band.unlabelled for band in bands) == 6_000


def test_gauges_show_a_surge_of_flags_at_once(server, fraud):
    monitor, (scores, labels), _ = fraud
    monitor.send(np.full(20_000, 0.99))
    scrape = Scrape(server)
    assert scrape.value("flag_rate", window="1h") > 0.95
    assert scrape.value("gate", window="1h", gate="flag_rate<=0.2", verdict="fail") == 1
    assert scrape.value("gate_breached", window="1h", gate="flag_rate<=0.2") == 1
    assert scrape.value("roc_auc", window="all") == approx(roc_auc_score(labels, scores))
    assert scrape.value("mature_predictions", window="all") == 3_000


def test_a_comparison_pairs_mature_ids_for_labels_and_all_ids_for_flags(
    client, clock, calibrated, rng
):
    client.apply_monitor("m", label_delay="30d")
    scores, labels = calibrated(2_000)
    worse, old = scores * rng.random(2_000), np.arange(2_000) < 1_200
    sides = [client.monitor("m", version=v, shadow=v == "2") for v in "12"]
    for side, own in zip(sides, (scores, worse), strict=True):
        side.send(own, labels, ids=range(2_000), times=clock() - 40 * DAY * old)
    found = client.compare(*sides, metrics=["roc_auc", "flag_rate"])
    auc, flags = found["roc_auc"], found["flag_rate"]
    assert (auc.test, flags.test, found.pairing.shared) == ("delong", "mcnemar", 1_200)
    assert auc.candidate.value == approx(roc_auc_score(labels[old], worse[old]))
    assert flags.candidate.value == approx(np.mean(worse >= 0.5))
    assert auc.candidate.mature_only and not flags.candidate.mature_only


def test_lists_that_nobody_has_judged_have_no_ndcg(client):
    search = client.monitor("search")
    search.send_lists([["a", "b"]] * 200, ids=range(200))
    report = search.report()
    assert (report["ndcg"], report.labelled, report["coverage"]) == (None, 0, 0)
    assert "no list has been judged" in report.reason("ndcg@10")
    search.send_judgements([0], ["a"], [1])
    assert search.report()["ndcg"] == 1 / 200
