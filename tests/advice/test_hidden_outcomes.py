"""Outcomes that a decision hides, in small cases whose right answers can be counted."""

import numpy as np
import pytest
from pytest import approx

import fourfold
from advice import world
from operations.rig import Scrape

LONG_AGO = 1e9


def test_silence_skips_the_hidden_side_also_when_that_is_declared_later(client):
    monitor, silence = client.monitor("m"), {"after": "1d", "label": 0}
    client.apply_monitor("m", silence=silence, threshold=0.5)
    monitor.send([0.9] * 3 + [0.1] * 5, ids=range(8), times=[LONG_AGO] * 8)
    monitor.send([0.9] * 2, predicted=[0, 0], ids=[8, 9], times=[LONG_AGO] * 2)  # Let through.
    monitor.send_labels([8], [1])
    for side, labelled in (("none", 10), ("passed", 4), ("flagged", 7)):
        client.apply_monitor("m", silence=silence, threshold=0.5, unobserved=side)
        assert monitor.report().labelled == labelled


def test_hidden_rows_take_the_rate_of_observed_rows_of_their_score(new_monitor):
    monitor = new_monitor(unobserved="flagged", threshold=0.5, costs={"fp": 1, "fn_share": 1})
    monitor.send([0.1] * 1_000, [1] * 10 + [0] * 990, amounts=[50] * 1_000)
    for score, blocked, frauds in ((0.6, 100, 5), (0.9, 400, 15)):
        monitor.send([score] * blocked, amounts=[50] * blocked)
        held_out = {"labels": [1] * frauds + [0] * (20 - frauds), "predicted": [0] * 20}
        monitor.send([score] * 20, amounts=[50] * 20, **held_out)
    report = monitor.report()
    assert (report["tp"], report["fp"], report["fn"]) == approx((25 + 300, 75 + 100, 10 + 20))
    assert (report["cost"], report.estimated) == (approx(175 + 30 * 50), 500)
    assert np.ptp(report.interval("precision")) > 0.3  # It rests on 40 rows, not on 500.
    assert report["coverage"] == approx(1_040 / 1_540)
    current = monitor.threshold().current  # As if there were no hold-out.
    assert (current.threshold, current.tp, current.fn) == (0.5, approx(345), 10)


def test_an_audit_that_finds_nothing_does_not_prove_a_perfect_recall(new_monitor):
    monitor = new_monitor(unobserved="passed")
    monitor.send(predicted=[1] * 200, labels=[1, 0] * 100)
    monitor.send(predicted=[0] * 100_000, labels=[0] * 1_000 + [None] * 99_000)
    for options in ({}, {"bootstrap": True}):
        report = monitor.report(**options)
        assert report["recall"] == 1 and report.interval("recall")[0] < 100 / (100 + 300)


def test_scores_above_a_partial_hold_out_stay_unknown(new_monitor, rng):
    monitor = new_monitor(unobserved="flagged", threshold=0.1, costs={"fp": 3, "fn": 7})
    scores = rng.random(60_000)
    observed = (scores < 0.1) | ((scores < 0.8) & (rng.random(60_000) < 0.1))
    labels = np.where(observed, rng.random(60_000) < scores, np.nan)
    monitor.send(scores, labels, predicted=(~observed).astype(int))
    report = monitor.report()
    assert report["precision"] is None and "score from 0." in report.reason("recall")
    assert monitor.report(threshold=0.5)["precision[0]"] == approx(0.75, abs=0.03)
    assert monitor.threshold().best.threshold == approx(0.3, abs=0.08)
    with pytest.raises(fourfold.Refused, match="no outcome was observed"):
        monitor.threshold(cost_fp=9, cost_fn=1)
    low, high = monitor.curves(band_cuts=[0.5]).total.bands
    assert low.bad_rate == approx(0.25, abs=0.03) and high.approval_rate == 1
    assert not (high.HasField("bad_rate") or high.HasField("positive_rate"))


@pytest.mark.parametrize(
    ("hidden", "sample", "reported", "of_class"),
    [
        ("flagged", 0, 0.2, 1),
        ("flagged", 0, 0.01, 0),
        ("flagged", 0.05, 0.2, 0),
        ("passed", 0.05, 0.5, 1),
    ],
)
def test_appeals_and_reports_are_no_sample(
    new_monitor, calibrated, rng, hidden, sample, reported, of_class
):
    monitor = new_monitor(unobserved=hidden, threshold=0.1, costs=world.COSTS)
    scores, labels = calibrated(50_000, world.CENTRE)
    sampled, flagged = rng.random(50_000) < sample, scores >= 0.1
    flagged &= ~sampled | (hidden == "passed")
    known = (flagged != (hidden == "flagged")) | sampled
    known |= (labels == of_class) & (rng.random(50_000) < reported)
    monitor.send(
        scores, np.where(known, labels, np.nan), predicted=flagged * 1, segments={"sample": sampled}
    )
    assert "no fair sample" in monitor.report().reason("recall")
    assert monitor.report().total.confusion is None
    with pytest.raises(fourfold.Refused, match="no fair sample"):
        monitor.threshold()
    if sample:
        true = np.mean(flagged[sampled & (labels == 1)])
        assert monitor.report(where={"sample": True})["recall"] == approx(true)


@pytest.mark.parametrize(("rows", "decimals"), [(10_000, 9), (40_000, 2), (40_000, 1)])
@pytest.mark.parametrize("hidden", ["flagged", "passed"])
def test_silence_over_hidden_rows_shows_in_few_rows_and_coarse_scores(
    new_monitor, calibrated, rows, decimals, hidden
):
    for _ in range(4):
        monitor = new_monitor(silence=world.SILENCE, threshold=0.1)
        scores, labels = calibrated(rows, world.CENTRE)
        scores = scores.round(decimals)
        known = labels & ((scores >= 0.1) == (hidden == "passed"))
        monitor.send(scores, np.where(known, 1, np.nan), times=[LONG_AGO] * rows)
        assert f"`unobserved: {hidden}`" in monitor.report().reason("recall")


def test_a_few_blocked_rows_are_enough_to_withhold_a_threshold(new_monitor):
    monitor = new_monitor(silence=world.SILENCE, threshold=0.5, costs=world.COSTS)
    monitor.send([0.9, 0.4, 0.2, 0.1, 0.1, 0.1], [None, 1, *[None] * 4], times=[LONG_AGO] * 6)
    with pytest.raises(fourfold.Refused, match="none of the 1 flagged rows is positive"):
        monitor.threshold()


def test_a_broken_top_score_is_not_taken_for_hiding(new_monitor, calibrated):
    monitor, (scores, labels) = (
        new_monitor(silence=world.SILENCE, threshold=0.1),
        calibrated(50_000, -5),
    )
    scores[:500] = 1
    monitor.send(scores, np.where(labels, 1, np.nan), times=[LONG_AGO] * 50_000)
    assert monitor.report()["precision"] == approx(labels[scores >= 0.1].mean())


def test_a_day_of_inverted_scores_does_not_end_all_blocking(new_monitor, calibrated, rng):
    monitor = new_monitor(unobserved="flagged", threshold=0.1, costs=world.COSTS)
    scores, labels = calibrated(100_000, world.CENTRE)
    blocked = (scores >= 0.1) & (rng.random(100_000) > 0.05)
    scores[:5_000] = 1 - scores[:5_000]
    monitor.send(scores, np.where(blocked, np.nan, labels), predicted=blocked * 1)
    assert world.cost(monitor.threshold().best.threshold) < 1.05 * world.LEAST_COST


def test_a_small_hold_out_is_seldom_taken_for_a_gap(new_monitor, calibrated, rng):
    monitor, (scores, labels) = (
        new_monitor(unobserved="flagged", threshold=0.1),
        calibrated(300_000, -5.5),
    )
    blocked = (scores >= 0.1) & (rng.random(300_000) > 0.05)
    trials = {"trial": np.arange(300_000) % 50}
    monitor.send(scores, np.where(blocked, np.nan, labels), predicted=blocked * 1, segments=trials)
    assert [part["recall"] for part in monitor.report(by="trial").slices].count(None) <= 1


def test_no_saving_is_stated_against_a_threshold_that_is_not_in_use(new_monitor, calibrated, rng):
    monitor = new_monitor(unobserved="flagged", threshold=0.1, costs=world.COSTS)
    scores, labels = calibrated(50_000, world.CENTRE)
    blocked = (scores >= 0.048) & (rng.random(50_000) > 0.1)
    monitor.send(1_000 * scores, np.where(blocked, np.nan, labels), predicted=blocked * 1)
    answer = monitor.threshold()
    assert answer.saving is None and not answer.current.HasField("threshold")
    answer = monitor.threshold(threshold=48)
    assert abs(answer.saving) < 0.1 * answer.current.cost


def test_none_takes_labels_as_they_come(server, client, calibrated):
    scores, labels = calibrated(2_000)
    client.monitor("m").send(
        scores, np.where(scores >= 0.5, labels, np.nan), segments={"k": range(2_000)}
    )
    report = client.monitor("m").report(by="k", slice_metrics=["recall"])
    assert report["recall"] is None and report.findings[0].code == "outcomes_hidden"
    assert Scrape(server).value("outcomes_hidden", window="all") == 1
    client.apply_monitor("m", unobserved="none")
    assert client.monitor("m").report()["recall"] == 1
    assert not Scrape(server).find("outcomes_hidden")


def test_a_small_segment_shares_the_verdict_on_the_whole(monitor, calibrated):
    scores, labels = calibrated(2_000)
    monitor.send(scores, np.where(scores >= 0.5, labels, np.nan), segments={"k": ["a"] * 2_000})
    monitor.send([0.9, 0.8, 0.1], [1, 0, None], segments={"k": ["b"] * 3})
    monitor.send([0.9, 0.1], [1, 1], segments={"k": ["c"] * 2})
    assert [part["recall"] for part in monitor.report(by="k").slices] == [None, None, 0.5]


@pytest.mark.parametrize("unobserved", [None, "flagged"])
def test_a_shadow_is_judged_on_the_hold_out_alone(client, calibrated, rng, unobserved):
    client.apply_monitor("m", silence=world.SILENCE, threshold=0.2, unobserved=unobserved)
    scores, labels = calibrated(20_000, centre=-3)
    held_out = rng.random(20_000) < 0.1
    blocked = (scores >= 0.2) & ~held_out
    rows = {"ids": range(20_000), "times": [LONG_AGO] * 20_000, "segments": {"holdout": held_out}}
    champion, shadow = client.monitor("m", version=1), client.monitor("m", version=2, shadow=True)
    champion.send(scores, np.where(labels & ~blocked, 1, np.nan), predicted=blocked * 1, **rows)
    shadow.send(other := scores ** rng.uniform(0.3, 2, 20_000), **rows)
    assert shadow.report()["recall"] is None
    assert client.monitor("m").report(by="version").slices[1]["recall"] is None
    assert not client.compare(champion, shadow)["roc_auc"].difference.HasField("value")
    sides = [side.select(where={"holdout": True}) for side in (champion, shadow)]
    recall = client.compare(*sides)["recall"]
    assert recall.test == "mcnemar"
    assert recall.candidate.value == approx(np.mean(other[held_out & (labels == 1)] >= 0.2))


@pytest.mark.parametrize("declared", [0.2, 0.6])
def test_a_champion_is_not_beaten_for_letting_its_hold_out_through(
    client, calibrated, rng, declared
):
    client.apply_monitor("m", threshold=declared, unobserved="flagged", costs=world.COSTS)
    scores, labels = calibrated(20_000, centre=-3)
    held_out = rng.random(20_000) < 0.1
    blocked = (scores >= 0.2) & ~held_out
    rows = {"ids": range(20_000), "segments": {"holdout": held_out}}
    champion = client.monitor("m", version=1)
    twin = client.monitor("m", version=2, shadow=True, threshold=0.2)
    champion.send(scores, np.where(blocked, np.nan, labels), predicted=blocked * 1, **rows)
    twin.send(scores, **rows)
    comparison = client.compare(*(m.select(where={"holdout": True}) for m in (champion, twin)))
    assert comparison["roc_auc"].difference.value == 0
    for name in ("recall", "precision", "expected_cost"):
        if declared == 0.2:
            assert comparison[name].difference.value == approx(0, abs=1e-12)
        else:
            assert "declare the monitor's `threshold`" in comparison[name].difference.undefined
    if declared == 0.2:
        recall = np.mean(scores[held_out & (labels == 1)] >= 0.2)
        assert comparison["recall"].baseline.value == approx(recall)
        assert "threshold of 0.2 would have blocked" in comparison.assumption
        assert comparison.pairing.only_baseline_right == 0
    # Within one version, the question is what blocking achieves.
    acted = client.compare(*(champion.select(where={"holdout": side}) for side in (True, False)))
    assert acted["recall"].baseline.value == 0


def test_rows_counted_without_their_decision_are_not_estimated(new_monitor, calibrated):
    monitor = new_monitor(unobserved="flagged", silence=world.SILENCE)
    scores, labels = calibrated(500)
    monitor.send(1_000 * scores, np.where(labels, 1, np.nan), times=[LONG_AGO] * 500)
    assert monitor.report()["roc_auc"] is None
