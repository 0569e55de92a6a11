import time

import numpy as np
import pytest
import pytrec_eval
from pytest import approx
from sklearn.metrics import roc_auc_score

TREC_NAMES = {
    "precision": "P",
    "recall": "recall",
    "ndcg": "ndcg_cut",
    "map": "map_cut",
    "hit_rate": "success",
}


@pytest.mark.parametrize("seed", range(10))
def test_random_lists_agree_with_pytrec_eval(new_monitor, seed):
    rng, cutoffs, least = np.random.default_rng(seed), [1, 3, 10], seed % 2 + 1
    exponential = seed % 4 == 2

    def some_items():
        return [f"d{number}" for number in rng.choice(25, rng.integers(1, 16), replace=False)]

    run = {f"q{q}": {item: float(rng.integers(6)) for item in some_items()} for q in range(20)}
    grades = {q: {item: int(rng.choice([0, 0, 0, 1, 2, 3])) for item in some_items()} for q in run}
    monitor = new_monitor(
        ranking={"cutoffs": cutoffs, "min_relevance": least, "exponential_gain": exponential}
    )
    monitor.send_lists(
        [list(s) for s in run.values()],
        scores=[list(s.values()) for s in run.values()],
        ids=list(run),
    )
    judgements = [(q, item, grade) for q in grades for item, grade in grades[q].items()]
    monitor.send_judgements(*map(list, zip(*judgements, strict=True)))

    if exponential:
        grades = {q: {item: 2**grade - 1 for item, grade in grades[q].items()} for q in grades}
    names = {f"{ours}@{k}": f"{theirs}_{k}" for ours, theirs in TREC_NAMES.items() for k in cutoffs}
    names |= {
        "ndcg": "ndcg",
        "map": "map",
        "mrr": "recip_rank",
        "precision": "set_P",
        "recall": "set_recall",
    }
    by_list = (
        pytrec_eval.RelevanceEvaluator(grades, set(names.values()), least).evaluate(run).values()
    )
    expected = {ours: np.mean([each[theirs] for each in by_list]) for ours, theirs in names.items()}
    report = monitor.report()
    assert {name: report[name] for name in names} == approx(expected, abs=1e-12)


def test_positions_head_and_tail(monitor):
    monitor.send_lists(relevance=[[1, 1, 0, 0, 1], [1, 0, 0, 0], [0, 1]])
    report = monitor.report()
    rates = [(p.rank, p.served, p.relevance_rate.value) for p in report.positions]
    assert rates == [(1, 3, 2 / 3), (2, 3, 2 / 3), (3, 2, 0), (4, 2, 0), (5, 1, 1)]
    assert (report["head_precision"], report["tail_precision"]) == approx((0.5, 0.25))
    assert report.lead_metrics[0] == "ndcg@10"


def test_the_interval_of_a_mean_over_lists(monitor, rng):
    relevance = (rng.random((2_000, 5)) < 0.3).astype(float)
    monitor.send_lists(relevance=relevance)
    by_list = relevance.mean(axis=1)
    reach = 1.96 * by_list.std() / 2_000**0.5
    expected = by_list.mean() - reach, by_list.mean() + reach
    assert monitor.report().interval("precision@5") == approx(expected, abs=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_grouped_auc_equals_a_loop_over_groups(monitor, calibrated, rng, weighted):
    scores, labels = calibrated(600, centre=-1)
    scores, groups = scores.round(1), rng.geometric(0.04, 600)
    weights = rng.lognormal(sigma=3, size=600) if weighted else np.ones(600)
    ids, times = np.arange(600).astype(str), time.time() - rng.uniform(0, 5 * 86_400, 600)
    for part in np.array_split(rng.permutation(600), 5):
        columns = {"groups": groups, "weights": weights, "ids": ids, "times": times}
        monitor.send(scores[part], **{name: column[part] for name, column in columns.items()})
    monitor.send_labels(ids, labels)
    monitor.send([0.5], groups=["unlabelled"])

    members = [groups == group for group in np.unique(groups)]
    mixed = [rows for rows in members if len(set(labels[rows])) == 2]
    aucs = [
        roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows]) for rows in mixed
    ]
    for weighting, each in {"rows": weights, "positives": weights * labels, "equal": None}.items():
        report = monitor.report(group_weighting=weighting)
        shares = None if each is None else [each[rows].sum() for rows in mixed]
        assert report["gauc"] == approx(np.average(aucs, weights=shares), abs=1e-12)
    assert report.interval("gauc")[1] - report["gauc"] == approx(
        1.96 * np.std(aucs, ddof=1) / len(aucs) ** 0.5, rel=1e-3
    )
    counts = [report[f"gauc_{name}"] for name in ("groups_used", "groups_skipped", "sample_rate")]
    assert counts == [len(mixed), len(members) - len(mixed), 1]


def test_past_a_million_rows_grouped_auc_is_from_a_sample_of_whole_groups(monitor, rng):
    count, size = 130_000, 8  # Each group has two positives, and an offset of its own.
    labels = np.tile(np.arange(size) < 2, (count, 1))
    scores = rng.normal(size=labels.shape) + labels + rng.normal(0, 3, (count, 1))
    exact = (scores[:, :2, None] > scores[:, None, 2:]).mean()
    for half in (slice(0, None, 2), slice(1, None, 2)):
        groups = np.arange(count).repeat(size // 2)
        monitor.send(scores[:, half].ravel(), labels[:, half].ravel(), groups=groups)
    report = monitor.report()
    assert (report["gauc_sample_rate"], report["gauc_groups_skipped"]) == (0.5, 0)
    assert report["gauc_groups_used"] == approx(count / 2, rel=0.02)
    low, high = report.interval("gauc")
    assert low < exact < high < low + 0.004


@pytest.mark.parametrize("weighting", ["rows", "equal"])
def test_grouped_auc_follows_time_decay(monitor, weighting):
    now = time.time()
    monitor.send([0.9, 0.1], [0, 1], groups=["old"] * 2, times=[now - 7_200] * 2)
    monitor.send([0.9, 0.1], [1, 0], groups=["new"] * 2, times=[now] * 2)
    assert monitor.report(group_weighting=weighting)["gauc"] == 0.5
    assert monitor.report(group_weighting=weighting, half_life="1h")["gauc"] == approx(
        0.8, abs=0.05
    )
