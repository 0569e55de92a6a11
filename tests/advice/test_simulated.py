"""Advice against a simulation whose truth is known, for each way in which labels come."""

import numpy as np
import pytest

from advice import world
from advice.world import SAMPLED, SOUND, UNSOUND, covered, declared, excess_cost, run

IN_USE = (0.02, 0.1)  # Below and above the best threshold.


@pytest.mark.parametrize("case", SOUND.values(), ids=SOUND)
def test_sound_labels_are_never_declined(shared_client, case):
    for seed, threshold in enumerate(IN_USE):
        monitor = run(shared_client, case, seed, 100_000, threshold)
        assert excess_cost(monitor, case) < 0.05
        assert monitor.report()["recall"] == pytest.approx(
            world.truth(threshold)["recall"], abs=0.04
        )


@pytest.mark.parametrize("case", UNSOUND.values(), ids=UNSOUND)
def test_unsound_labels_are_declined_with_the_setting_to_declare(shared_client, case):
    setting = f"`unobserved: {case.hidden}`" if case.hidden else "`label_delay` or `silence`"
    for seed, threshold in enumerate(IN_USE):
        monitor = run(shared_client, case, seed, 40_000, threshold)
        assert setting in excess_cost(monitor, case)
        report = monitor.report(gates="expected_cost<=100")
        assert setting in report.reason("expected_cost") and report.verdict == "too_little_data"
        assert (report["precision"] is not None) == (case.hidden == "passed")
        assert report["recall"] is None or case.labels == "positives only"
        assert report["flag_rate"] > 0


@pytest.mark.parametrize("name", [n for n, c in UNSOUND.items() if c.hidden and not c.sample])
def test_without_a_sample_a_threshold_is_advised_only_among_observed_scores(shared_client, name):
    case = declared(UNSOUND[name])
    for seed, threshold in enumerate(IN_USE):
        monitor = run(shared_client, case, seed, 100_000, threshold)
        assert "no outcome was observed" in monitor.report().reason("roc_auc")
        if (threshold > 0.048) != (case.hidden == "flagged"):
            assert "it may lie where no outcome was observed" in excess_cost(monitor, case)
            continue
        answer = monitor.threshold()
        assert excess_cost(monitor, case) < 0.05
        assert answer.unobserved and not answer.best.HasField("cost")
        rows = (answer.mature_rows or monitor.report()).predictions
        gain = world.cost(threshold) - world.cost(answer.best.threshold)
        assert answer.saving == pytest.approx(rows * gain, rel=0.5)


@pytest.mark.parametrize("case", SAMPLED.values(), ids=SAMPLED)
def test_a_declared_sample_gives_close_advice_and_honest_intervals(shared_client, case):
    case, excess, hits = declared(case), [], []
    threshold = 0.02 if case.hidden == "flagged" else 0.1  # The best lies among the hidden rows.
    for seed in range(8):
        monitor = run(shared_client, case, seed, 200_000, threshold)
        excess.append(excess_cost(monitor, case))
        hits += covered(monitor, case, threshold).values()
        shared_client.delete_monitor(monitor.name)
    assert np.median(excess) < 0.02
    assert len(hits) == 8 * len(world.METRICS) and np.mean(hits) >= 0.9


@pytest.mark.parametrize("rows", [60, 300, 3_000])
def test_labels_that_are_missing_at_random_are_not_declined_on_few_rows(
    monitor, calibrated, rng, rows
):
    trials = 60
    scores, labels = calibrated(trials * rows, centre=-1)
    trial = np.arange(trials).repeat(rows)
    known = rng.random(len(trial)) < rng.uniform(0.5, 1, trials)[trial]
    monitor.send(scores, np.where(known, labels, np.nan), segments={"trial": trial})
    slices = monitor.threshold(cost_fp=1, cost_fn=3, by="trial").slices
    assert [part.undefined for part in slices] == [""] * trials


@pytest.mark.parametrize(("centre", "spread"), [(-3, 1), (-5, 3), (-12, 7), (-30, 20)])
def test_silence_over_complete_reports_is_not_declined(new_monitor, calibrated, centre, spread):
    for threshold in (0.01, 0.1, 0.5):
        monitor = new_monitor(silence=world.SILENCE, threshold=threshold)
        scores, labels = calibrated(50_000, centre, spread)
        trial = np.arange(50_000) ** 2 * 10 // 50_000**2
        monitor.send(
            scores, np.where(labels, 1, np.nan), times=[1e9] * 50_000, segments={"k": trial}
        )
        assert None not in [part["roc_auc"] for part in monitor.report(by="k").slices]


@pytest.mark.parametrize("rows", [2_000, 20_000])
def test_the_saving_is_what_the_threshold_truly_saves(new_monitor, rng, rows):
    """The threshold in use is nearly the best, so most of what seems to be saved is luck."""
    trials, monitor = 150 if rows < 10_000 else 60, new_monitor(threshold=0.06, costs=world.COSTS)
    scores = world.expit(rng.normal(world.CENTRE, world.SPREAD, trials * rows))
    labels, trial = rng.random(len(scores)) < scores, np.arange(trials).repeat(rows)
    monitor.send(scores, labels, segments={"trial": trial})
    slices = monitor.threshold(by="trial").slices
    true = np.mean([rows * (world.cost(0.06) - world.cost(s.best.threshold)) for s in slices])
    apparent = np.mean([s.current.cost - s.best.cost for s in slices])
    stated = np.mean([s.saving for s in slices])
    assert abs(stated - true) < 0.15 * (apparent - true)
