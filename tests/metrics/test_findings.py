"""Each finding has simulated data that raises it, and healthy data raises none."""

import time

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fourfold.v1 import metrics_pb2 as pb


def findings(monitor, **options):
    return {finding.code: finding.text for finding in monitor.report(**options).findings}


@pytest.mark.parametrize(
    ("rows", "centre", "spread"), [(1_500, 0, 2), (20_000, -1, 1.5), (50_000, -9, 4.5)]
)
def test_healthy_data_raises_none(new_monitor, calibrated, rng, rows, centre, spread):
    for _ in range(4):
        monitor = new_monitor()
        monitor.send(*calibrated(rows, centre, spread), segments={"k": rng.integers(0, 12, rows)})
        assert findings(monitor, by="k") == {}


def test_healthy_multiclass_data_raises_none(monitor, rng):
    scores = rng.dirichlet([0.5, 0.4, 0.3], 3_000)
    labels = (scores.cumsum(axis=1) < rng.random((3_000, 1))).sum(axis=1)
    monitor.send(labels=labels, class_scores=dict(zip("012", scores.T, strict=True)))
    assert findings(monitor) == {}
    assert monitor.report().lead_metrics[0] == "f1_weighted"


def test_scores_the_wrong_way_round(monitor, calibrated):
    scores, labels = calibrated(2_000)
    monitor.send(1 - scores, labels)
    assert list(findings(monitor))[:2] == ["auc_below_half", "no_better_than_baseline"]


def test_weak_classes_are_named(new_monitor):
    monitor = new_monitor(classes=["common", "usual", "rare"])
    counts = [2_000, 1_000, 90, 10]
    monitor.send(
        labels=np.repeat(["common", "usual", "rare", "rare"], counts),
        predicted=np.repeat(["common", "usual", "common", "rare"], counts),
    )
    assert findings(monitor)["weak_classes"].endswith("ones: 'rare' (F1 0.182).")
    assert monitor.report().lead_metrics[:2] == ["recall[rare]", "f1_macro"]


def test_a_good_roc_curve_over_a_poor_precision_recall_curve(monitor, calibrated):
    monitor.send(*calibrated(100_000, centre=-7, spread=1.8))
    assert "poor_precision_recall" in findings(monitor)


def test_a_weak_segment(monitor, calibrated, rng):
    for name in ("DE", "FR"):
        monitor.send(*calibrated(3_000), segments={"country": [name] * 3_000})
    monitor.send(rng.random(400), rng.integers(0, 2, 400), segments={"country": ["BR"] * 400})
    text = findings(monitor, by="country")["weak_segment"]
    assert "country='BR'" in text and "DE" not in text
    assert findings(monitor)["weak_segment"] == text


def test_a_weak_segment_is_found_under_any_key_without_by(monitor, calibrated, rng):
    scores, labels = calibrated(60_000, centre=-2)
    keys = {"country": rng.integers(0, 40, 60_000), "device": rng.integers(0, 25, 60_000)}
    broken = keys["device"] == 7
    scores[broken] = rng.permutation(scores[broken])
    monitor.send(scores, labels, segments=keys)
    expected = f"device='7' ({roc_auc_score(labels[broken], scores[broken]):.3f})."
    for options in ({}, {"by": "country"}):
        assert findings(monitor, **options)["weak_segment"].endswith(f"a lower one in {expected}")
    assert "weak_segment" not in findings(monitor, where_not={"device": 7})


def test_a_useful_model_of_a_rare_class_is_not_judged_by_its_accuracy(new_monitor, calibrated):
    scores, labels = calibrated(50_000, centre=-6)
    useful, idle = new_monitor(threshold=0.05), new_monitor(threshold=1)
    for monitor in (useful, idle):
        monitor.send(scores, labels)
        assert monitor.report()["accuracy"] <= monitor.report()["majority_baseline"]
    assert "no_better_than_baseline" in findings(idle).keys() - findings(useful).keys()


def test_precision_that_rises_and_then_falls(monitor, calibrated):
    scores, labels = calibrated(10_000, centre=-1)
    labels[scores > np.quantile(scores, 0.99)] = 0
    monitor.send(scores, labels)
    assert list(findings(monitor)) == ["precision_not_monotone"]


def test_an_auc_that_rests_on_few_negatives(monitor, calibrated):
    monitor.send(*calibrated(1_000, centre=4, spread=1.5))
    assert "unstable_auc" in findings(monitor)


def test_few_labels_and_few_positives(monitor, calibrated):
    monitor.send(*calibrated(400, centre=-5))
    monitor.send(calibrated(600, centre=-5)[0])
    found = findings(monitor)
    assert "400 of 1,000" in found["low_coverage"] and "few_positives" in found


def test_rows_that_were_lost(monitor, shared_stub):
    monitor.send([0.5, np.nan])
    shared_stub.Send(pb.SendRequest(batch=pb.Batch(monitor=monitor.name, dropped=1_200)))
    found = findings(monitor)
    assert "1,200" in found["rows_dropped"] and "rejected 1 " in found["rows_rejected"]


def test_a_filter_that_cannot_see_the_overflow(new_monitor):
    monitor = new_monitor(max_segments=2)
    monitor.send([0.5] * 5, segments={"k": list("abcde")})
    assert "3 rows" in findings(monitor, where={"k": "e"})["filter_incomplete"]
    assert "filter_incomplete" not in findings(monitor, by="k")


def test_a_range_whose_labels_are_still_arriving(new_monitor):
    monitor, now = new_monitor(label_delay="2d"), time.time()
    monitor.send([0.1, 0.9], [0, 1], times=[now - 9 * 86_400, now])
    assert "last 2d" in findings(monitor, early=True)["immature"]
    assert "immature" not in findings(monitor)
    assert "immature" not in findings(monitor, until=now - 5 * 86_400, early=True)
