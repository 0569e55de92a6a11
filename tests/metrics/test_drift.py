"""Drift and estimates, on simulated populations."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk

import fourfold


@pytest.mark.parametrize(
    ("before", "after"), [((0, 2), (1, 1)), ((-5, 2), (-4, 1.3)), ((-1, 1), (-1, 1.6))]
)
def test_estimates_follow_a_shift_of_the_population(new_monitor, calibrated, before, after):
    def distorted(scores):  # The estimates may not lean on the scores being calibrated.
        return scores**0.5

    offline, (scores, labels) = new_monitor(), calibrated(200_000, *before)
    offline.send(distorted(scores), labels)
    live, (now, truth) = (
        new_monitor(reference={"monitor": offline.name}),
        calibrated(100_000, *after),
    )
    live.send(distorted(now))

    report, flagged = live.report(), distorted(now) >= 0.5
    assert report["roc_auc"] is None
    assert abs(offline.report()["roc_auc"] - (auc := sk.roc_auc_score(truth, now))) > 0.05
    assert report["estimated_roc_auc"] == approx(auc, abs=0.01)
    assert report["estimated_precision"] == approx(truth[flagged].mean(), abs=0.04)
    assert report["estimated_recall"] == approx(flagged[truth == 1].mean(), abs=0.02)
    assert report["flag_rate_shift"] == approx(flagged.mean() - (distorted(scores) >= 0.5).mean())
    assert report["psi"] > 0.2


def test_psi_uses_the_deciles_of_the_reference(monitor, calibrated):
    then, now = calibrated(2_000)[0], calibrated(1_500, centre=0.5)[0]
    monitor.send(np.r_[then, now], segments={"v": ["1"] * 2_000 + ["2"] * 1_500})
    shares = np.bincount(np.digitize(now, np.sort(then)[200::200])) / 1_500
    report = monitor.report(where={"v": "2"}, reference=monitor.select(where={"v": "1"}))
    assert report["psi"] == approx(((shares - 0.1) * np.log(shares / 0.1)).sum(), abs=1e-12)
    assert "reference needs" in report.reason("estimated_roc_auc")
    assert "psi" not in list(monitor.report())


def test_psi_sees_scores_leave_a_single_value(new_monitor):
    offline, live = new_monitor(), new_monitor()
    offline.send(np.zeros(200))
    live.send(np.tile([0.0, 0.9], 100))
    assert live.report(reference=offline.select())["psi"] > 1


def test_a_segment_is_set_against_the_same_segment(new_monitor, calibrated):
    offline = new_monitor()
    live = new_monitor(reference={"monitor": offline.name})
    for monitor in (offline, live):
        for name, centre in {"new": -2, "old": 2}.items():
            monitor.send(calibrated(3_000, centre)[0], segments={"user": [name] * 3_000})
    live.send(calibrated(3_000, 2)[0], segments={"user": ["unseen"] * 3_000})
    new, old, unseen = (each["psi"] for each in live.report(by="user").slices)
    assert max(new, old) < 0.02 < 0.25 < unseen
    assert live.report(where={"user": "new"})["psi"] == new


def test_a_reference_may_spell_a_segment_otherwise(new_monitor, calibrated):
    offline = new_monitor()
    live = new_monitor(reference={"monitor": offline.name})
    for name, centre in {"new": -2, "old": 2}.items():
        scores = calibrated(300, centre)[0]
        offline.send(scores, segments={"user": name.upper()})
        live.send(scores, segments={"user": name})
    assert [each["psi"] for each in live.report(by="user").slices] == [0, 0]


def test_classes_are_matched_by_name(new_monitor, rng):
    scores = dict(zip("abc", rng.dirichlet([5, 2, 1], 300).T, strict=True))
    offline, live = new_monitor(classes=list("cab")), new_monitor(classes=list("abc"))
    for monitor in (offline, live):
        monitor.send(class_scores=scores)
    report = live.report(reference=offline.select())
    assert (report["psi"], report["flag_rate_shift[a]"], report["flag_rate_shift[c]"]) == (0, 0, 0)


def test_a_missing_reference_stops_only_the_request_that_names_it(new_monitor):
    live = new_monitor(reference={"monitor": "gone"})
    live.send([0.2, 0.9], [0, 1])
    report = live.report()
    assert report["roc_auc"] == 1 and "gone" in report.reason("psi")
    with pytest.raises(fourfold.NotFound, match="reference"):
        live.report(reference={"monitor": "gone"})
