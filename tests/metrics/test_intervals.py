"""Intervals against independent formulas, and against the truth in simulations."""

from collections import Counter
from statistics import NormalDist

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest, norm

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.evaluation import evaluate, resample
from fourfold_server.metrics.resampling import Bootstrap
from fourfold_server.metrics.sample import MetricOptions, Sample
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.groups import GroupSample
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import EMPTY, Table
from fourfold_server.tally.tally import Tally
from fourfold_server.tasks.binary.task import Binary

NORMAL = NormalDist()
Z = NORMAL.inv_cdf(0.975)
SHIFT, CUT = 1.2, 1.0  # Positives score this much higher, and rows from here up are flagged.
COSTS = Costs(np.array([[0, 1], [5, 0]]), share=np.array([[0, 0], [1, 0]]))


def pairwise_delong(scores, labels):
    positives, negatives = scores[labels == 1][:, None], scores[labels == 0]
    wins = (positives > negatives) + 0.5 * (positives == negatives)
    variance = wins.mean(1).var(ddof=1) / len(positives) + wins.mean(0).var(ddof=1) / len(negatives)
    return wins.mean(), variance


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("weight", [None, 1e-3, 40.0])
def test_delong_and_wilson(monitor, calibrated, decimals, weight):
    scores, labels = calibrated(700, centre=-1)
    scores = scores.round(decimals)
    # A weight that every row has tells nothing, so it must change no interval.
    monitor.send(scores, labels, weights=weight and np.full(700, weight))
    report, (auc, variance) = monitor.report(), pairwise_delong(scores, labels)
    reach = Z * variance**0.5
    low, high = report.interval("roc_auc")
    grown = variance + (low * (1 - low) - auc * (1 - auc)) / 2 / labels.sum()
    assert (low, high) == approx((auc - Z * grown**0.5, auc + reach), abs=1e-9)
    hits = binomtest(int(labels[scores >= 0.5].sum()), int(labels.sum()))
    assert report.interval("recall") == approx(tuple(hits.proportion_ci(method="wilson")), abs=1e-9)


def test_a_perfect_split_of_few_rows_is_not_certain(monitor):
    monitor.send([0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 0, 1, 1, 1])
    for report in (monitor.report(), monitor.report(bootstrap={"seed": 1})):
        assert report.interval("roc_auc")[0] < 0.5
        assert report.interval("f1")[0] < 0.7


def simulate(rng, rows, prevalence, keep_negatives):
    """Sample built without a server, for speed. Negatives may be thinned and weighed up."""
    positives = rng.binomial(rows, prevalence)
    labels = np.arange(positives + rng.binomial(rows - positives, keep_negatives)) < positives
    scores = np.floor((rng.normal(size=len(labels)) + SHIFT * labels) * 32) / 32
    table, weights = Table(len(labels), score=scores, outcome=labels.astype(np.int8)), 1
    if keep_negatives < 1:
        weights = np.where(labels, 1, 1 / keep_negatives) * rng.uniform(0.2, 1.8, len(labels))
        table = table.replace(weight=weights, weight_squared=weights**2)
    amounts = np.zeros(len(labels))
    amounts[labels] = rng.lognormal(3, 1, labels.sum())
    table = table.replace(amount=amounts * weights, amount_squared=(amounts * weights) ** 2)
    nothing = Decisions.of(EMPTY, 2)
    tally = Tally(nothing, (Histogram.of(table, 16_384),), nothing, GroupSample.of(EMPTY, 0))
    return Sample(tally, MetricOptions(("0", "1"), 1, threshold=CUT, costs=COSTS))


def truth(prevalence):
    recall, false_alarms = 1 - NORMAL.cdf(CUT - SHIFT), 1 - NORMAL.cdf(CUT)
    tp, fp = prevalence * recall, (1 - prevalence) * false_alarms
    fn, tn = prevalence - tp, 1 - prevalence - fp
    f1 = np.array([2 * tn / (2 * tn + fp + fn), 2 * tp / (2 * tp + fp + fn)])
    cuts = np.arange(8, -8, -1 / 32)
    caught, alarms = prevalence * norm.sf(cuts - SHIFT), (1 - prevalence) * norm.sf(cuts)
    return {
        "average_precision": np.diff(caught, prepend=0) @ (caught / (caught + alarms)) / prevalence,
        "expected_cost": fp + fn * (5 + np.exp(3.5)),
        "f1_macro": f1.mean(),
        "f1_weighted": f1 @ [1 - prevalence, prevalence],
        "roc_auc": NORMAL.cdf(SHIFT / 2**0.5),
        "ks": 2 * NORMAL.cdf(SHIFT / 2) - 1,
        "recall": recall,
        "precision": tp / (tp + fp),
        "accuracy": tp + tn,
        "f1": f1[1],
        "mcc": (tp * tn - fp * fn) / ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5,
    }


@pytest.mark.parametrize(
    ("rows", "prevalence", "keep_negatives", "resamples"),
    [
        (500, 0.5, 1, 0),
        (10_000, 0.01, 1, 0),
        (10_000, 0.01, 0.05, 0),
        (500, 0.5, 1, 240),
        (10_000, 0.01, 0.05, 240),
    ],
)
@np.errstate(all="ignore")
def test_intervals_cover_the_truth(rng, rows, prevalence, keep_negatives, resamples):
    expected, covered, trials = truth(prevalence), Counter(), 1_000 if resamples else 2_000
    names = ["mcc", "ks", "f1"] if resamples else expected.keys() - {"mcc", "ks"}
    metrics = [
        m
        for m in Binary(pb.Monitor()).metrics
        if m.name in names and m.of_positive_class == m.per_class
    ]
    for trial in range(trials):
        evaluation = evaluate(simulate(rng, rows, prevalence, keep_negatives), metrics)
        if resamples:
            resample(evaluation, Bootstrap(resamples, trial), metrics)
        for name, measured in evaluation.of_slice().items():
            covered[name] += measured.interval[0] <= expected[name] <= measured.interval[1]
    shares = {name: covered[name] / trials for name in names}
    assert shares == approx(dict.fromkeys(names, 0.95), abs=0.02 + 1e-9)


def test_a_dear_mistake_that_has_not_happened_yet_widens_the_cost(monitor):
    monitor.send([0.9] * 30 + [0.1] * 970, [1] * 10 + [0] * 990)
    most_missed = binomtest(0, 10).proportion_ci(method="wilson").high * 10
    for options in ({}, {"bootstrap": True}):
        report = monitor.report(cost_fp=1, cost_fn=500, **options)
        assert report["cost"] == 20
        assert report.interval("cost")[1] == approx(20 + 500 * most_missed, rel=1e-3)


def test_a_rare_class_that_is_always_missed_widens_macro_f1(new_monitor):
    monitor = new_monitor(classes=list("abc"))
    monitor.send(labels=["a", "b"] * 1_000 + ["c"] * 3, predicted=["a", "b"] * 1_000 + ["a"] * 3)
    assert monitor.report().interval("f1_macro")[1] > 0.85


def test_the_interval_of_a_cost_knows_how_amounts_vary(monitor, shared_client, rng):
    """Every row is in one cell and one bin, and the largest amount is taken back."""
    amounts, ids = rng.gamma(1, 100, 20_000), np.arange(20_001).astype(str)
    monitor.send(np.full(20_001, 0.1), np.ones(20_001), amounts=[*amounts, 1e6], ids=ids)
    monitor.retract(ids[-1])
    shared_client.flush()
    width = 2 * Z * amounts.std() / 20_000**0.5
    for options in ({}, {"bootstrap": True}, {"half_life": "1d"}, {"threshold": 0.3}):
        report = monitor.report(cost_fn_share=1, **options)
        assert np.ptp(report.interval("expected_cost")) == approx(width, rel=0.08), options


def test_the_bootstrap_of_counts_matches_that_of_rows(monitor, calibrated, rng):
    scores, labels = calibrated(4_000, centre=-2)
    monitor.send(scores, labels)
    report = monitor.report(bootstrap={"seed": 1})
    assert report.message == monitor.report(bootstrap={"seed": 1}).message
    assert report.interval("ks") != monitor.report(bootstrap={"seed": 2}).interval("ks")

    order = np.argsort(-scores)
    scores, labels = scores[order], labels[order]
    counts = rng.multinomial(4_000, np.full(4_000, 1 / 4_000), 1_000)
    tp, fp = (counts * labels).cumsum(axis=1), (counts * (1 - labels)).cumsum(axis=1)
    by_rows = {
        "roc_auc": (counts * (1 - labels) * tp).sum(axis=1) / tp[:, -1] / fp[:, -1],
        "average_precision": (counts * labels * tp / np.maximum(tp + fp, 1)).sum(1) / tp[:, -1],
        "ks": (tp / tp[:, -1:] - fp / fp[:, -1:]).max(axis=1),
        "log_loss": counts @ -np.log(np.where(labels, scores, 1 - scores)) / 4_000,
        "brier": counts @ (scores - labels) ** 2 / 4_000,
    }
    for name, values in by_rows.items():
        low, high = np.quantile(values, [0.025, 0.975])
        low -= 2 * (np.median(values) - report[name]) if name == "ks" else 0  # Its lean.
        assert np.ptp(report.interval(name)) == approx(high - low, rel=0.12), name


def test_compare_is_delongs_test_for_large_independent_samples(
    new_monitor, shared_client, calibrated
):
    monitors, samples = (
        (new_monitor(), new_monitor()),
        (calibrated(5_000), calibrated(4_000, spread=1.9)),
    )
    for monitor, sample in zip(monitors, samples, strict=True):
        monitor.send(*sample)
    (before, first), (after, second) = (pairwise_delong(*sample) for sample in samples)
    change, error = after - before, (first + second) ** 0.5

    comparison = shared_client.compare(*monitors)
    auc = comparison["roc_auc"]
    assert auc.p_value == approx(2 * NORMAL.cdf(-abs(change) / error), rel=0.1)
    ends = auc.difference.ci_low, auc.difference.value, auc.difference.ci_high
    assert ends == approx((change - Z * error, change, change + Z * error), abs=0.03 * Z * error)
    assert "independent" in comparison.assumption and "tp" not in list(comparison)
    for entry in comparison.differences:
        excludes_zero = not entry.difference.ci_low <= 0 <= entry.difference.ci_high
        assert entry.HasField("p_value") and (entry.p_value < 0.05) == excludes_zero, entry.metric


def test_compare_says_why_it_has_no_p_value(monitor, shared_client):
    monitor.send([0.1, 0.9] * 20, [0, 1] * 20)
    for entry in shared_client.compare(monitor, monitor).differences:
        assert entry.HasField("p_value") != bool(entry.untested), entry.metric
    comparison = shared_client.compare(monitor, monitor, metrics=["tp", "mcc"])
    assert "count" in comparison["tp"].untested and "alike" in comparison["mcc"].untested


def test_compare_says_which_side_is_undefined(monitor, shared_client):
    monitor.send([0.1, 0.9, 0.2], [0, 1, 0], segments={"v": ["1", "1", "2"]})
    sides = (monitor.select(where={"v": version}) for version in "12")
    entry = shared_client.compare(*sides, metrics=["recall[1]"])["recall[1]"]
    assert entry.baseline.value == 1 and not entry.HasField("p_value")
    assert entry.difference.undefined.startswith("in the candidate")
