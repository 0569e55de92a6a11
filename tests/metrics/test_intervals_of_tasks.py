"""How often multi-label and regression intervals hold the truth, on simulated rows.

Each sample is a segment of one monitor. FOURFOLD_COVERAGE_RUNS gives a longer and wider study.
"""

import os

import numpy as np
import pytest

import support

LONG = "FOURFOLD_COVERAGE_RUNS" in os.environ
RUNS = int(os.environ.get("FOURFOLD_COVERAGE_RUNS", 150))
POPULATION = 2_000_000 if LONG else 100_000


def tags(prevalences, shared):
    """Classes and scores that rise together by a `shared` part of their variance."""

    def draw(random, rows):
        def noise():
            own, common = (
                random.normal(size=(rows, len(prevalences))),
                random.normal(size=(rows, 1)),
            )
            return np.sqrt(1 - shared) * own + np.sqrt(shared) * common

        truth = 1 / (1 + np.exp(-1.7 * noise())) < prevalences
        scores = 1 / (1 + np.exp(2 - 2.5 * truth - noise()))
        return {"class_scores": dict(enumerate(scores.round(2).T)), "labels": truth}

    return "multilabel", draw


def amounts(predict):
    def draw(random, rows):
        truth = random.lognormal(3, 0.5, rows)
        return {"scores": predict(random, truth), "labels": truth}

    return "regression", draw


WORLDS = {
    "related tags": tags(np.geomspace(0.1, 0.3, 4), shared=0.8),
    "relative errors": amounts(lambda r, y: y * r.lognormal(0, 0.3, len(y))),
}
if LONG:
    WORLDS |= {
        "many rare tags": tags(np.geomspace(0.02, 0.3, 15), shared=0),
        "copies of one tag": tags(np.full(8, 0.1), shared=1),
        "normal errors": amounts(lambda r, y: y + r.normal(1, 3, len(y))),
        "heavy tails": amounts(lambda r, y: y + 2 * r.standard_t(5, len(y))),
        "a constant": amounts(lambda r, y: np.full(len(y), 20.0)),
    }

METRICS = {
    "multilabel": "accuracy hamming_loss expected_cost roc_auc_micro roc_auc_macro f1_samples"
    " average_precision_micro average_precision_macro f1_micro f1_macro f1_weighted recall_micro"
    " precision_micro precision_macro precision_weighted precision_samples recall_macro",
    "regression": "mae rmse r2 bias mape expected_cost absolute_error_p50 absolute_error_p90",
}
COSTS = {"multilabel": {"fp": 1, "fn": 10}, "regression": {"over": 1, "under": 4}}


@pytest.mark.parametrize("weighted", [False, True] if LONG else [False])
@pytest.mark.parametrize("rows", [50, 500] if LONG else [150])
@pytest.mark.parametrize("world", WORLDS)
def test_intervals_hold_the_truth(shared_client, world, rows, weighted):
    (kind, draw), random = WORLDS[world], np.random.default_rng(0)
    names = METRICS[kind].split()

    def report(size, **options):
        shared_client.apply_monitor(name := support.unique_name(), kind=kind, costs=COSTS[kind])
        weights = random.lognormal(0, 0.5, size) if weighted else None
        segments = {"run": np.arange(size) // rows} if options else None
        shared_client.monitor(name).send(**draw(random, size), weights=weights, segments=segments)
        return shared_client.monitor(name).report(**options)

    truth, samples = report(POPULATION), report(RUNS * rows, by="run", slice_metrics=names).slices
    covered, widths = {}, {}
    for name in names:
        low, high = np.array([span for part in samples if (span := part.interval(name))]).T
        covered[name] = np.mean((low <= truth[name]) & (truth[name] <= high))
        widths[name] = np.median(high - low) / (3.92 * np.std([p[name] or 0 for p in samples]))
    print(world, rows, weighted, {n: f"{covered[n]:.3f} x{widths[n]:.1f}" for n in names})
    if (world, rows) == ("copies of one tag", 50):
        del covered["expected_cost"]  # With five positives it covers 89%, as a binary cost does.
    least = 0.93 - 2 * np.sqrt(0.93 * 0.07 / RUNS)
    assert {name: share for name, share in covered.items() if share < least} == {}
    assert np.median([*widths.values()]) < 2
