"""Past the limit on bins, errors stay small and inside the stated bounds."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk

ROWS = 2_000_000


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SHAPES = {
    "probabilities": sigmoid,
    "tiny probabilities": lambda x: sigmoid(2 * x - 14),
    "near one": lambda x: sigmoid(2 * x + 14),
    "saturated float32": lambda x: sigmoid(8 * x).astype(np.float32).astype(float),
    "saturated float64": lambda x: sigmoid(15 * x),
    "logits": lambda x: 3 * x - 2,
    "credit scores": lambda x: np.round(600 + 50 * x),
    "a half, give or take": lambda x: 0.5 + 1e-4 * x,
    "log-normal": lambda x: np.exp(3 * x),
    "negative distances": lambda x: -np.exp(-x),
    "mostly zero": lambda x: np.maximum(x - 1, 0),
}


@pytest.fixture(scope="module")
def latent():
    """Simulated rows in no order, and each class's values sorted."""
    rng = np.random.default_rng(3)
    labels = rng.random(ROWS) < 0.1
    values = rng.normal(size=ROWS) + 1.5 * labels
    return labels, values, np.sort(values[labels]), np.sort(values[~labels])


def flagged(scores, thresholds, side="left"):
    return len(scores) - np.searchsorted(scores, thresholds, side)


def assert_bounded(report, name, exact, tolerance):
    value = report.value(name)
    assert value.value == approx(exact, abs=tolerance), name
    assert value.bound_low - 1e-13 <= exact <= value.bound_high + 1e-13, name


@pytest.mark.parametrize("shape", SHAPES)
def test_two_million_rows(monitor, latent, shape):
    labels, values, *by_class = latent
    monitor.send(SHAPES[shape](values), labels)
    positives, negatives = (np.sort(SHAPES[shape](each), kind="stable") for each in by_class)

    tp, fp = flagged(positives, positives), flagged(negatives, positives)
    beaten_by = (fp + flagged(negatives, positives, "right")) / 2
    report = monitor.report()
    assert_bounded(report, "roc_auc", 1 - beaten_by.mean() / len(negatives), 1e-6)
    assert_bounded(report, "average_precision", (tp / (tp + fp)).mean(), 5e-4)
    assert_bounded(report, "ks", (tp / len(positives) - fp / len(negatives)).max(), 5e-4)

    answer = monitor.threshold(cost_fp=1, cost_fn=20, points=20)
    assert answer.best.cost == approx((fp + 20 * (len(positives) - tp)).min(), rel=1e-3)
    asked = monitor.report(threshold=positives[len(positives) // 2])
    assert asked.threshold >= positives[len(positives) // 2]
    assert asked["fp"] == flagged(negatives, asked.threshold)
    by_rule = [choice.point for choice in answer.rules if choice.HasField("point")]
    for point in (answer.best, *answer.curve, *by_rule):
        counts = flagged(positives, point.threshold), flagged(negatives, point.threshold)
        assert (point.tp, point.fp) == counts
        assert (point.fn, point.tn) == (len(positives) - counts[0], len(negatives) - counts[1])


@pytest.mark.parametrize("max_bins", [16, 64, 1_024])
def test_bounds_hold_however_coarse_the_bins(new_monitor, calibrated, rng, max_bins):
    monitor, (scores, labels) = new_monitor(max_bins=max_bins), calibrated(5_000, spread=4)
    weighed = {"sample_weight": rng.lognormal(size=5_000)}
    monitor.send(scores, labels, weights=weighed["sample_weight"])
    report, (fpr, tpr, _) = monitor.report(), sk.roc_curve(labels, scores, **weighed)
    shares = weighed["sample_weight"] / weighed["sample_weight"].sum()
    exact = {
        "roc_auc": sk.auc(fpr, tpr),
        "ks": (tpr - fpr).max(),
        "average_precision": sk.average_precision_score(labels, scores, **weighed),
        "log_loss": sk.log_loss(labels, scores, **weighed),
        "brier": sk.brier_score_loss(labels, scores, **weighed),
        "ece": np.abs(np.bincount((scores * 10).astype(int), shares * (labels - scores))).sum(),
    }
    for name, value in exact.items():
        assert_bounded(report, name, value, 10 / max_bins)


def test_the_threshold_in_use_is_a_candidate_even_inside_a_bin(new_monitor, rng):
    monitor, scores = new_monitor(max_bins=16, threshold=0.33), rng.random(2_000)
    monitor.send(scores, scores >= 0.33)
    answer = monitor.threshold(cost_fp=1, cost_fn=1)
    assert (answer.best.threshold, answer.best.cost, answer.saving) == (0.33, 0, 0)


def test_a_late_threshold_inside_a_bin_is_not_guessed_at(new_monitor, shared_client, rng):
    monitor, scores = new_monitor(max_bins=16), rng.uniform(300, 850, 2_000)
    monitor.send(scores, scores >= 601)
    shared_client.apply_monitor(monitor.name, threshold=601)
    assert "pass a threshold" in monitor.report().reason("recall")
