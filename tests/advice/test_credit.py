"""Scorecards, score bands, calendar months and fairness."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import ks_2samp
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

import fourfold
from operations.rig import Scrape


def test_a_scorecard_has_no_threshold_until_its_direction_is_declared(client):
    card = client.monitor("card")
    card.send(np.repeat([400, 500, 700, 800], 200), np.repeat([1, 0], 400))
    assert card.report()["ks"] == 1
    with pytest.raises(fourfold.Refused, match=r"wrong way.*declare `lower_is_positive`"):
        card.threshold(cost_fp=1, cost_fn=5)
    client.apply_monitor("card", lower_is_positive=True)
    answer = card.threshold(cost_fp=1, cost_fn=5)
    assert (answer.best.threshold, answer.lower_is_positive, card.report()["roc_auc"]) == (
        500,
        True,
        1,
    )


def test_decisions_that_ran_the_wrong_way_are_made_anew(client):
    client.apply_monitor("card", threshold=500)
    client.monitor("card").send([400, 500, 700], [1, 1, 0])
    client.apply_monitor("card", threshold=500, lower_is_positive=True)
    client.monitor("card").send([500, 501], [1, 0])
    assert client.monitor("card").report()["accuracy"] == 1


@pytest.mark.parametrize("max_bins", [None, 64])
@pytest.mark.parametrize("scale", [1, 800])
def test_lower_is_positive_equals_scikit_learn_on_negated_scores(
    new_monitor, calibrated, rng, max_bins, scale
):
    risk, labels = calibrated(3_000, centre=-1)
    scores, cut = scale * (1 - risk), scale * 0.6
    scores[:5] = scale
    card = new_monitor(lower_is_positive=True, threshold=cut, max_bins=max_bins, reference={})
    card.send(scores, labels, groups=["all"] * 3_000)
    report = card.report()
    for name, true in {
        "roc_auc": roc_auc_score(labels, -scores),
        "average_precision": average_precision_score(labels, -scores),
        "ks": ks_2samp(scores[labels == 1], scores[labels == 0]).statistic,
    }.items():
        assert report.value(name).bound_low - 1e-12 <= true <= report.value(name).bound_high + 1e-12
    assert report["gauc"] == approx(roc_auc_score(labels, -scores))
    assert report["recall"] == approx(recall_score(labels, scores <= cut))
    assert report["estimated_roc_auc"] == approx(report["roc_auc"], abs=0.01)
    assert report["psi"] == 0 and report["log_loss"] is None
    anew = card.report(threshold=scale * 0.3)
    assert anew["tp"] == labels[scores <= anew.threshold].sum() and anew.threshold <= scale * 0.3
    answer = card.threshold(cost_fp=1, cost_fn=3, bootstrap=40)
    for point in (answer.best, answer.current, *answer.curve, *card.curves().total.roc):
        flagged = scores <= point.threshold
        assert (point.tp, point.fp) == (labels[flagged].sum(), (1 - labels)[flagged].sum())
    for span in (answer.near_best, answer.interval):
        assert span.low <= answer.best.threshold <= span.high
    worst = card.curves().total.deciles[0]
    assert worst.low <= scores.min() and worst.low < worst.mean_score < worst.high


def test_scorecards_are_compared_in_pairs(client, calibrated, rng):
    client.apply_monitor("card", lower_is_positive=True, threshold=600)
    risk, labels = calibrated(800)
    points = 900 - 600 * risk, 900 - 600 * risk + rng.normal(0, 100, 800)
    sides = [client.monitor("card", version=v, shadow=v == "2") for v in "12"]
    for side, scores in zip(sides, points, strict=True):
        side.send(scores, labels, ids=range(800))
    before, after = (roc_auc_score(labels, -scores) for scores in points)
    assert client.compare(*sides)["roc_auc"].difference.value == approx(after - before)


@pytest.mark.parametrize("lower_is_positive", [False, True])
def test_chosen_bands_give_approval_and_bad_rates(new_monitor, calibrated, rng, lower_is_positive):
    risk, labels = calibrated(5_000)
    scores = np.round(850 - 550 * risk if lower_is_positive else 300 + 550 * risk)
    frame = pd.DataFrame({"bad": np.where(rng.random(5_000) < 0.9, labels, np.nan)})
    monitor = new_monitor(lower_is_positive=lower_is_positive, kind="binary")
    monitor.send(scores, frame.bad)
    groups = frame.bad.groupby(pd.cut(scores, [0, 500, 620, 700, 999], right=lower_is_positive))
    table = groups.agg(["size", "count", "sum"])[:: -1 if lower_is_positive else 1]
    bands = monitor.curves(band_cuts=[620, 500, 700]).total.bands
    assert [band.positive_rate for band in bands] == approx([*table["sum"] / table["count"]])
    assert [band.approval_rate for band in bands] == approx([*table["size"].cumsum() / 5_000])
    assert [band.bad_rate for band in bands] == approx(
        [*table["sum"].cumsum() / table["count"].cumsum()]
    )
    assert (bands[1].low, bands[1].high) == ((620, 700) if lower_is_positive else (500, 620))


@pytest.mark.parametrize(("every", "period"), [("1mo", "M"), ("3mo", "Q")])
def test_calendar_months(monitor, rng, every, period):
    times = pd.Series(pd.date_range("2023-11-15", "2024-05-02", freq="7h"))
    monitor.send(rng.random(len(times)), times=times)
    expected = times.groupby(times.dt.to_period(period)).size()
    slices = monitor.report(every=every).slices
    assert [part.predictions for part in slices] == [*expected]
    assert [part.start.replace(tzinfo=None) for part in slices] == [*expected.index.start_time]
    assert [part.end for part in slices[:-1]] == [part.start for part in slices[1:]]


def test_ratios_of_the_lowest_segment_to_the_highest_can_be_gated(server, client, calibrated, rng):
    client.apply_monitor("m", gates=["recall_ratio>=0.8"], gauges={"segments": ["group"]})
    scores, labels = calibrated(9_000)
    group = rng.choice(["a", "b", "c", ""], 9_000)
    scores *= np.select([group == "b", group == ""], [0.65, 0.1], 1)
    client.monitor("m").send(scores, labels, segments={"group": group})
    rows = pd.DataFrame({"flag": scores >= 0.5, "label": labels, "group": group}).query(
        "group != ''"
    )
    report = client.monitor("m").report(by="group")
    for name, among in {
        "flag_rate_ratio": rows,
        "flag_rate_ratio[0]": rows.assign(flag=~rows.flag),
        "recall_ratio": rows[rows.label == 1],
        "false_positive_rate_ratio": rows[rows.label == 0],
    }.items():
        rates = among.groupby("group").flag.mean()
        assert report[name] == approx(rates.min() / rates.max())
    assert report.verdict == client.monitor("m").check().verdict == "fail"
    assert {part.verdict for part in report.slices} == {None}
    scrape = Scrape(server)
    assert scrape.value("recall_ratio", window="all", segment_key="group") == report["recall_ratio"]
    assert scrape.value("gate_breached", window="all") == 1
