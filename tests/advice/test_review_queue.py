"""A binary monitor that is sent only the rows that it flagged. All the data is simulated."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

import fourfold


def queue(seed, threshold, count=200_000):
    random = np.random.default_rng(seed)
    labels = random.random(count) < 0.02
    scores = expit(random.normal(4.0 * labels - 5, 2))
    return scores[scores >= threshold], labels[scores >= threshold]


@pytest.mark.parametrize("cut", [0.5, 0.8])
@pytest.mark.parametrize("settings", [{}, {"unobserved": "passed"}, {"lower_is_positive": True}])
def test_it_has_a_precision_but_no_recall_and_no_threshold(new_monitor, settings, cut):
    scores, labels = queue(0, cut)
    monitor = new_monitor(threshold=0.5, **settings)
    sent = 1 - scores if "lower_is_positive" in settings else scores
    monitor.send(sent, labels, segments={"shop": np.arange(len(labels)) % 50})
    report = monitor.report(by="shop")
    assert report["precision"] == approx(labels.mean())
    assert (report["recall"], report["roc_auc"]) == (None, None)
    assert {part["recall"] for part in report.slices} == {None}
    with pytest.raises(fourfold.Error, match="unflagged rows seem to be missing"):
        monitor.threshold(cost_fp=1, cost_fn=50)


def test_none_takes_the_queue_as_it_comes(new_monitor):
    monitor = new_monitor(unobserved="none")
    monitor.send(*queue(0, 0.5))
    assert monitor.report()["recall"] == 1


def test_a_segment_of_flagged_rows_is_no_sign(monitor):
    scores, labels = queue(0, 0, 50_000)
    monitor.send(scores, labels, segments={"flagged": (scores >= 0.5) * 1})
    assert [part["recall"] for part in monitor.report(by="flagged").slices] == [0, 1]


BROKEN = {
    "shifted logits": (0.5, lambda random, count: expit(random.normal(4, 0.8, count))),
    "a narrow band": (0.5, lambda random, count: random.normal(0.7, 0.02, count)),
    "skewed": (0.5, lambda random, count: 0.6 + 0.4 * random.beta(3, 2, count)),
    "saturated": (0.5, lambda random, count: 1 - 1e-5 * random.random(count)),
    "a constant": (0.5, lambda _, count: np.full(count, 0.9)),
    "a threshold of 0": (0, lambda random, count: random.random(count)),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_model_that_flags_everything_is_still_judged(new_monitor, fault):
    (threshold, scores_of), random = BROKEN[fault], np.random.default_rng(0)
    for count in (100, 300, 1_000, 3_000, 30_000):
        monitor = new_monitor(threshold=threshold)
        monitor.send(scores_of(random, count), random.random(count) < 0.1)
        assert monitor.report()["false_positive_rate"] == 1


@pytest.mark.parametrize("separation", [1, 3])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_sigmoid_that_is_applied_twice_is_no_sign(new_monitor, separation, is_mirrored):
    random = np.random.default_rng(0)
    labels = random.random(5_000) < 0.1
    scores = expit(expit(random.normal(separation * labels - 3, 1.5)))
    monitor = new_monitor(threshold=0.5, lower_is_positive=is_mirrored)
    monitor.send(1 - scores if is_mirrored else scores, labels)
    assert monitor.report()["accuracy"] == approx(labels.mean())


def test_a_floor_above_the_threshold_is_no_sign(new_monitor):
    scores, labels = queue(0, 0, 20_000)
    monitor = new_monitor(threshold=0.01)
    monitor.send(np.clip(scores, 0.02, 0.98), labels)
    assert monitor.report()["accuracy"] == approx(labels.mean())
