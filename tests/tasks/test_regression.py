"""Regression monitors against scikit-learn, on simulated rows."""

import time

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import fourfold
import support


def simulated(rows=500, seed=0):
    random = np.random.default_rng(seed)
    truth = random.lognormal(3, 0.5, rows)
    return truth, truth * random.lognormal(0.05, 0.2, rows), random.uniform(0.1, 3, rows)


@pytest.fixture
def declare(shared_client):
    def new(**settings):
        shared_client.apply_monitor(name := support.unique_name(), kind="regression", **settings)
        return shared_client.monitor(name)

    return new


def expected_of(truth, predicted, weights=None):
    functions = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
        "mape": metrics.mean_absolute_percentage_error,
        "absolute_error_p50": metrics.median_absolute_error,
    }
    expected = {name: f(truth, predicted, sample_weight=weights) for name, f in functions.items()}
    method = "averaged_inverted_cdf" if weights is None else "inverted_cdf"
    for percent in (90, 95, 99):
        found = np.percentile(abs(predicted - truth), percent, weights=weights, method=method)
        expected[f"absolute_error_p{percent}"] = float(found)
    return expected | {"bias": np.average(predicted - truth, weights=weights)}


def assert_equal(report, expected):
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_equals_scikit_learns_in_total_and_by_segment(declare, weighted, with_ids):
    truth, predicted, weights = simulated()
    monitor, shop = declare(costs={"over": 1, "under": 3}), np.arange(500) % 2
    given, ids = weights if weighted else None, np.arange(500) if with_ids else None
    monitor.send(predicted, truth, weights=given, ids=ids, segments={"shop": shop})
    monitor.send([1.0, 2.0], [None, np.nan])
    report, own = monitor.report(by="shop"), shop == 1
    assert (report.predictions, report.labelled) == (502, 500)
    pinball = metrics.mean_pinball_loss(truth, predicted, alpha=0.75, sample_weight=given)
    assert_equal(report, expected_of(truth, predicted, given) | {"expected_cost": 4 * pinball})
    assert_equal(
        report.slices[-1],
        expected_of(truth[own], predicted[own], weights[own] if weighted else None),
    )
    over = np.maximum(predicted - truth, 0) * (weights if weighted else 1)
    assert monitor.report(cost_over=2)["cost"] == pytest.approx(2 * over.sum())


def test_binned_quantiles_have_bounds_and_the_other_metrics_stay_exact(declare):
    truth, predicted, _ = simulated(20_000)
    monitor = declare(max_bins=512)
    monitor.send(predicted, truth)
    report = monitor.report()
    for name, expected in expected_of(truth, predicted).items():
        if name.startswith("absolute"):
            value = report.value(name)
            assert value.bound_low <= expected <= value.bound_high < 1.1 * value.bound_low
        else:
            assert report[name] == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("with_ids", [False, True])
def test_large_targets_with_a_small_spread_stay_accurate(declare, with_ids):
    random, ages = np.random.default_rng(1), np.arange(3_000) % 2
    truth = 1e9 + random.normal(size=3_000)
    predicted, weights = truth + random.normal(0.1, 0.5, 3_000), random.uniform(0.1, 3, 3_000)
    monitor, ids = declare(), np.arange(3_000) if with_ids else None
    noon = (time.time() // 86_400 - 20.5) * 86_400
    monitor.send(predicted, truth, weights=weights, ids=ids, times=noon - 86_400 * ages)
    if with_ids:
        monitor.send_labels(ids[:100], np.full(100, 7e25))
        assert monitor.report()["mae"] > 1e20
        monitor.send_labels(ids[:100], truth[:100])
    for decay, factor in [(None, 1), ("3d", 0.5 ** (ages / 3))]:
        expected = expected_of(truth - 1e9, predicted - 1e9, weights * factor)
        del expected["mape"]
        assert_equal(monitor.report(half_life=decay), expected)


def test_what_the_rows_cannot_support_is_undefined(declare):
    monitor = declare()
    assert monitor.report()["mae"] is None
    monitor.send([0.2, 0.3, 0.4], [0.1, 0.1, 0.1], ids=["a", "b", ""])
    assert "all the same" in monitor.report().reason("r2")
    monitor.send_labels(["a"], [0])
    assert "the true value is 0 in 1 of the rows" in monitor.report().reason("mape")
    monitor.send_labels(["a"], [0.4])
    assert monitor.report()["mape"] == pytest.approx((0.5 + 2 + 3) / 3)
    assert monitor.lookup("a").label.value == 0.4
    assert monitor.check("mae<=5").verdict == "too_little_data"
    with pytest.raises(fourfold.Error, match="regression monitor, so it has no threshold"):
        monitor.threshold()

    young = declare(label_delay="1d")
    young.send([1.0], [2.0])
    assert "still due" in young.report().reason("mae")
    assert young.report(early=True)["mae"] == 1


def test_the_chart_has_each_bands_mean_prediction_and_truth(declare):
    truth, predicted, _ = simulated()
    monitor = declare()
    monitor.send(predicted, truth)
    bands = monitor.curves(points=10).total.predicted_against_actual
    for band, rows in zip(bands, np.split(np.argsort(predicted), 10), strict=True):
        errors = abs(predicted - truth)[rows]
        expected = 50, predicted[rows].mean(), truth[rows].mean(), errors.mean()
        found = band.labelled, band.mean_predicted, band.mean_actual, band.mae
        assert found == pytest.approx(expected)


def test_drift_needs_no_labels(declare):
    _, predicted, _ = simulated()
    reference, same, shifted = declare(), declare(), declare()
    for monitor, scores in [(reference, predicted), (same, predicted), (shifted, 2 * predicted)]:
        monitor.send(scores)
    assert same.report(reference=reference.name)["psi"] == 0
    assert shifted.report(reference=reference.name, bootstrap=50).interval("psi")[0] > 0.5


def test_versions_are_compared_in_pairs(declare, shared_client):
    truth, old, _ = simulated()
    new = truth + 0.95 * (old - truth) + np.random.default_rng(2).normal(0, 0.5, 500)
    name, ids = declare().name, np.arange(500)
    versions = [shared_client.monitor(name, version=v, shadow=v == "2") for v in "12"]
    for version, scores in zip(versions, (old, new), strict=True):
        version.send(scores, ids=ids)
    versions[0].send_labels(ids, truth)
    assert shared_client.monitor(name).report().predictions == 500
    comparison = shared_client.compare(*(version.select() for version in versions))
    before, after = expected_of(truth, old), expected_of(truth, new)
    for metric in before:
        assert comparison[metric].difference.value == pytest.approx(after[metric] - before[metric])
    paired = stats.ttest_rel(abs(new - truth), abs(old - truth)).confidence_interval()
    found = comparison["mae"].difference
    assert found.ci_high - found.ci_low == pytest.approx(paired.high - paired.low, rel=0.25)
    assert comparison["absolute_error_p50"].test == "independent"


def test_bad_input_is_named(declare, shared_client):
    monitor = declare()
    result = monitor.send([1, np.inf, 1e31, 1, 1], ["2.5", "1", "1", "12 kg", "1e40"])
    reasons = ["is infinite", "beyond", "'12 kg' is not a finite number", "label is beyond"]
    assert (result.accepted, monitor.report()["bias"]) == (1, -1.5)
    assert all(text in error.reason for text, error in zip(reasons, result.errors, strict=True))
    with pytest.raises(fourfold.Error, match="no `amounts`"):
        monitor.send([1], amounts=[3])
    with pytest.raises(fourfold.Error, match="no cost `fp`; it has `over`, `under`"):
        declare(costs={"fp": 1})
    with pytest.raises(fourfold.Error, match="binary monitor has no cost `over`"):
        shared_client.apply_monitor(support.unique_name(), costs={"over": 1})
