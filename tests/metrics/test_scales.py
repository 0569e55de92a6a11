"""Versions on different scales, on simulated scores and against scikit-learn and brute force."""

import time

import grpc
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.metrics.scales import clash
from fourfold_server.query import queries
from fourfold_server.query.plan import Shape
from fourfold_server.query.sums import RunningSum
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table

DAY = 86_400
COSTS = {"fp": 1, "fn": 4}
CLASH = "the versions score on different scales"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def model(rng, rows, separation=2.5, prevalence=0.3):
    """Calibrated scores and their labels. The default AUC is 0.96."""
    labels = (rng.random(rows) < prevalence).astype(int)
    evidence = separation * rng.normal(separation * (labels - 0.5))
    return sigmoid(evidence + np.log(prevalence / (1 - prevalence))), labels


def send(monitor, version, scores, labels=None, days_old=0, segments=(), **columns):
    segments = dict(segments) | ({"version": version} if version else {})
    times = np.full(len(scores), time.time() - DAY * days_old)
    monitor.send(scores, labels, segments=segments or None, times=times, **columns)


def least_cost(scores, labels):
    def cost(cut):
        return np.sum((scores >= cut) & (labels == 0)) + 4 * np.sum((scores < cut) & (labels == 1))

    return min(sorted(scores, reverse=True), key=cost)


@pytest.fixture
def ask(shared_stub, monitor):
    def call(method, selection=(), **fields):
        request = getattr(pb, f"Get{method}Request")
        selection = {"monitor": monitor.name, **dict(selection)}
        return getattr(shared_stub, f"Get{method}")(request(selection=selection, **fields))

    return call


@pytest.fixture
def rescaled(monitor, rng):
    """Version 1 scored 0 to 1 three days ago, and version 2 scores 0 to 1,000 since yesterday."""
    (old, old_labels), (new, new_labels) = model(rng, 900), model(rng, 600)
    rows = {"1": (old, old_labels), "2": (1_000 * new, new_labels)}
    for (version, (scores, labels)), days_old in zip(rows.items(), (3, 1), strict=True):
        places = np.arange(len(scores))
        shop = {"shop": np.where(places % 2, "both", f"only {version}")}
        decided = (scores >= {"1": 0.5, "2": 500}[version]).astype(int)
        send(monitor, version, scores, labels, days_old, shop, predicted=decided, groups=places % 9)
    return rows


def codes(report):
    return {finding.code: finding.text for finding in report.findings}


def test_pooled_scores_have_no_metrics_and_the_reason_names_the_versions_own(ask, rescaled):
    own = {version: roc_auc_score(labels, scores) for version, (scores, labels) in rescaled.items()}
    gates = [{"metric": "roc_auc", "at_least": 0.5}]
    report = ask("Report", by=["version"], gates=gates, bootstrap={"resamples": 40})
    metrics = report.total.metrics
    for name in "roc_auc gini average_precision ks gauc log_loss brier ece".split():  # noqa: SIM905
        assert f"{own['1']:.3f} for version '1', {own['2']:.3f} for" in metrics[name].undefined
    assert report.total.verdict == pb.VERDICT_TOO_LITTLE_DATA
    assert codes(report).keys() == {"scales_differ"}
    assert [s.metrics["roc_auc"].value for s in report.slices] == pytest.approx([*own.values()])
    assert metrics["roc_auc_stratified"].value == pytest.approx(0.6 * own["1"] + 0.4 * own["2"])
    assert metrics["accuracy"].value > 0.85
    assert CLASH in ask("Report", threshold=0.5).total.metrics["accuracy"].undefined


def test_each_slice_is_judged_by_its_own_rows(ask, rescaled, monkeypatch):
    def declined(report):
        return [CLASH in each.metrics["roc_auc"].undefined for each in report.slices]

    report = ask("Report", by=["shop"])
    assert declined(report) == [True, False, False]
    assert CLASH in report.total.metrics["roc_auc_stratified"].undefined
    assert declined(ask("Report", every={"seconds": DAY})) == [False, False]
    monkeypatch.setattr(limits, "SLICES", 3)
    assert declined(ask("Report", {"last": {"seconds": 9 * DAY}}, by=["shop"])) == [True] * 3
    monkeypatch.setattr(limits, "SLICES", 1)
    total = ask("Report", {"last": {"seconds": 8 * DAY}}).total
    assert "too many versions" in total.metrics["roc_auc"].undefined


def test_comparisons_and_references_decline_too(ask, rescaled, monitor, shared_stub, shared_client):
    everything, first = {"monitor": monitor.name}, {"monitor": monitor.name, "version": "1"}
    request = pb.CompareRequest(baseline=first, candidate=everything, metrics=["roc_auc"])
    assert CLASH in shared_stub.Compare(request).differences[0].candidate.undefined
    metrics = ask("Report", {"version": "2"}, reference=everything).total.metrics
    assert metrics["psi"].undefined.startswith(f"in the reference, {CLASH}")
    metrics = ask("Report", {"version": "2"}, reference=first).total.metrics
    assert "another scale" in metrics["estimated_roc_auc"].undefined
    assert metrics["psi"].value > 1
    shared_client.apply_monitor(monitor.name, reference=everything)
    psi = ask("Report", {"version": "2"}).total.metrics["psi"]
    assert (psi.undefined, psi.value) == ("", 0)


def test_thresholds_and_curves_are_for_one_version(ask, rescaled):
    best = {version: least_cost(*rows) for version, rows in rescaled.items()}
    answer = ask("Threshold", costs=COSTS, by=["version"])
    assert (answer.version, answer.best.threshold) == ("2", best["2"])
    assert [each.best.threshold for each in answer.slices] == [*best.values()]
    earlier = {"until": {"seconds": int(time.time()) - 2 * DAY}}
    for selection in ({"version": "1"}, {"where": {"version": "1"}}, earlier):
        answer = ask("Threshold", selection, costs=COSTS)
        assert (answer.version, answer.best.threshold) == ("1", best["1"])
    both = ask("Threshold", costs=COSTS, by=["shop"]).slices[0]
    assert both.best.threshold == least_cost(*(column[1::2] for column in rescaled["2"]))
    assert ask("Curves") == ask("Curves", {"version": "2"})
    assert ask("Curves").version == "2"

    with pytest.raises(grpc.RpcError, match=CLASH):
        ask("Threshold", costs=COSTS, pool_versions=True)
    assert CLASH in ask("Curves", pool_versions=True).total.undefined["roc"]


def test_versions_that_share_a_scale_can_be_pooled(ask, monitor, rng):
    scores, labels = model(rng, 1_000)
    send(monitor, "1", scores[:500], labels[:500])
    assert ask("Curves").version == "1"
    send(monitor, "2", scores[500:], labels[500:])
    answer = ask("Threshold", costs=COSTS, pool_versions=True)
    assert not answer.HasField("version")
    assert answer.best.threshold == least_cost(scores, labels)
    assert monitor.report()["roc_auc"] == pytest.approx(roc_auc_score(labels, scores))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([("old", 900, 2), ("canary", 1, 0)], "old"),
        ([("old", 9_000, 20), ("new", 101, 0)], "new"),
        ([("old", 9_000, 20), ("new", 99, 0)], "old"),
        ([("old", 900, 2 / 1_440), ("canary", 300, 0)], "old"),
        ([("b", 50, 0), ("a", 50, 0)], "a"),
        ([("old", 300, 3), ("withdrawn", 900, 2), ("old", 300, 1)], "old"),
        ([("tagged", 300, 3), (None, 300, 1)], ""),
    ],
)
def test_the_version_in_service_serves_most_of_the_latest_rows(ask, monitor, rng, sent, expected):
    for version, rows, days_old in sent:
        send(monitor, version, *model(rng, rows), days_old)
        answer = ask("Curves")  # So that the last one comes from sums that have caught up.
    assert answer.version == expected
    assert answer == ask("Curves", {"version": expected})


def test_shadows_are_not_in_service_and_clash_with_nothing(ask, monitor, rng):
    scores, labels = model(rng, 300)
    ids = [str(i) for i in range(300)]
    send(monitor, "1", scores, labels, ids=ids)
    send(monitor, "2", 1_000 * rng.random(300), ids=ids, segments={"arm": "test"})
    report, auc = ask("Report", by=["version"]), roc_auc_score(labels, scores)
    assert report.total.metrics["roc_auc"].value == pytest.approx(auc)
    assert report.total.metrics["roc_auc_stratified"].value == pytest.approx(auc)
    assert codes(report).keys() == {"shadows_left_out"}
    assert "300 shadow" in codes(report)["shadows_left_out"]
    assert not codes(ask("Report"))
    answer = ask("Threshold", costs=COSTS, by=["version"])
    assert (answer.version, len(answer.slices)) == ("1", 2)
    only_shadows = {"where": {"arm": "test"}}
    assert "'2'" in codes(ask("Report", only_shadows))["shadows_left_out"]
    with pytest.raises(grpc.RpcError, match="only shadow"):
        ask("Threshold", only_shadows, costs=COSTS)


@pytest.mark.parametrize("first", ["1", None])
def test_probabilities_and_points_clash_before_any_label(ask, monitor, rng, first):
    send(monitor, first, rng.random(500))
    send(monitor, "2", 1_000 * rng.random(3))
    assert ask("Report", threshold=0.5).total.metrics["flag_rate"].HasField("value")
    send(monitor, "2", 1_000 * rng.random(30))
    assert CLASH in ask("Report", threshold=0.5).total.metrics["flag_rate"].undefined
    assert CLASH in ask("Report").total.metrics["flag_rate"].undefined


@pytest.mark.parametrize("shrunk", [[], [1], [0, 1, 2]])
def test_multiclass_scales_clash_in_any_class(ask, monitor, rng, shrunk):
    for version in "12":
        labels = rng.integers(3, size=900)
        odds = np.exp(2 * rng.normal(2 * np.eye(3)[labels]))
        scores = odds / odds.sum(axis=1, keepdims=True)
        scores[:, shrunk if version == "2" else []] /= 1_000
        columns = dict(zip("abc", scores.T, strict=True))
        names = np.array([*"abc"])[labels]
        monitor.send(class_scores=columns, labels=names, segments={"version": version})
    total = ask("Report").total
    for value in (total.metrics["roc_auc_macro"], total.classes[1].metrics["roc_auc"]):
        assert (CLASH in value.undefined) == bool(shrunk)
    assert total.metrics["accuracy"].HasField("value")


def test_a_new_version_has_its_own_slice_when_old_ones_fill_the_segments(new_monitor, rng):
    monitor = new_monitor(max_segments=20)
    for version in range(20):
        send(monitor, f"old {version}", *model(rng, 10), days_old=400)
    scores, labels = model(rng, 300)
    send(monitor, "new", scores, labels, segments={"shop": "a"})
    report = monitor.report(where={"version": "new"})
    assert report["roc_auc"] == pytest.approx(roc_auc_score(labels, scores))
    assert monitor.threshold(costs=COSTS).best.threshold == least_cost(scores, labels)


def test_one_version_is_summed_once_and_two_are_not_read_again(ask, monitor, rng, monkeypatch):
    read, everything = [], queries.Cells.everything
    monkeypatch.setattr(queries.Cells, "everything", lambda c: read.append(c) or everything(c))
    # With two: by version, who serves, the one in service, and the search for a weak segment.
    for version, sums in (("1", 1), ("2", 4), ("2", 0)):
        read.clear()
        send(monitor, version, *model(rng, 300 if version == "1" else 900))
        ask("Report"), ask("Curves")
        assert len(read) == sums


def clashes(*versions, max_bins=16_384):
    def tally(scores, labels):
        rows = Table(len(scores), score=scores, outcome=labels, of_class=1)
        return RunningSum(Shape(2, range(1, 2), max_bins)).plus(Counts(scores=rows)).tallies[0, 0]

    pooled = tally(*map(np.concatenate, zip(*versions, strict=True)))
    return bool(clash(pooled, {str(i): tally(*rows) for i, rows in enumerate(versions)}, ["1"]))


def margins(rng, rows, separation):
    """Scores whose negatives look the same in every version. They are no probabilities."""
    labels = (rng.random(rows) < 0.3).astype(int)
    return rng.normal(separation * labels), labels


ALIKE = {
    "equal": lambda rng, n: [model(rng, n), model(rng, n)],
    "many": lambda rng, n: [model(rng, n // 2, 1.0) for _ in range(8)],
    "tiny": lambda rng, n: [model(rng, n), model(rng, rng.integers(1, 40))],
    "quality": lambda rng, n: [model(rng, n, 3.5), model(rng, n, 0.3)],
    "population": lambda rng, n: [model(rng, n, 2, 0.03), model(rng, n, 2, 0.6)],
    "both": lambda rng, n: [model(rng, n, 3.5, 0.05), model(rng, n, 0.5, 0.5)],
    "margins": lambda rng, n: [margins(rng, n, 3), margins(rng, rng.integers(1, n), 0.5)],
}


@pytest.mark.parametrize("case", ALIKE)
def test_versions_on_one_scale_are_not_declined_by_chance(rng, case):
    sizes = [30, 100, 300, 3_000] * 20
    assert not any(clashes(*ALIKE[case](rng, rows)) for rows in sizes)
    assert not clashes(*ALIKE[case](rng, 20_000), max_bins=16)


def test_a_clash_within_the_unit_range_is_found_on_a_few_hundred_rows(rng):
    for _ in range(40):
        scores, labels = model(rng, 300)
        assert clashes(model(rng, 300), (scores / 1_000, labels), model(rng, 3))
