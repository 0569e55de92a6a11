"""Default intervals hold the truth often enough, with few positives and good models too."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics import parity
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.estimate import weighted_wilson
from fourfold_server.metrics.evaluation import evaluate
from fourfold_server.metrics.sample import MetricOptions, Sample
from fourfold_server.query.plan import Shape
from fourfold_server.query.sums import RunningSum
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table
from fourfold_server.tasks.binary.task import Binary
from fourfold_server.tasks.multiclass.task import Multiclass

TRIALS = 400
# The target is 93%. An interval that just meets it passes this in 98 of 100 sets of so many trials.
LEAST = 0.93 - 2 * (0.93 * 0.07 / TRIALS) ** 0.5


def values(task, scores, labels, decided, spans=True):
    """The default intervals of rows with a score for each scored class. No server, for speed."""
    classes, scored, rows = task.settings.classes, task.scored_classes, len(labels)
    of_class = np.repeat(scored, rows)
    outcome = (np.tile(labels, len(scored)) == of_class).astype(np.int8)
    counts = Counts(
        decisions=Table(rows, actual=labels, decided=decided),
        scores=Table(len(outcome), score=scores.T.ravel(), outcome=outcome, of_class=of_class),
    )
    tally = RunningSum(Shape(len(classes), scored, 1 << 16)).plus(counts).tallies[0, 0]
    costs = Costs((1 - np.eye(len(classes))) * np.arange(1, 10 * len(classes), 10)[:, None])
    sample = Sample(tally, MetricOptions(tuple(classes), task.positive_class, costs=costs))
    metrics = [
        m
        for m in task.metrics
        if not m.is_count and m.name not in ("coverage", "ece", "brier", "log_loss")
    ]
    return evaluate(sample, metrics, spans).of_slice()


def coverage(task, draw, rows):
    """By metric: the share of intervals that hold the truth, and their width over the ideal."""
    true, found = values(task, *draw(1_000_000), spans=False), defaultdict(list)
    for _ in range(TRIALS):
        for name, value in values(task, *draw(rows)).items():
            if value.interval:
                found[name].append((value.value, *value.interval))
    results = {}
    for name, each in found.items():
        value, low, high = np.transpose(each)
        holds = (low <= true[name].value) & (true[name].value <= high)
        results[name] = holds.mean(), (high - low).mean() / (2 * 1.96 * value.std())
    return results


@pytest.mark.parametrize(
    ("auc", "positives", "spread"),
    [(0.7, 20, 1), (0.9, 20, 2), (0.98, 20, 1), (0.98, 30, 2), (0.98, 100, 1)],
)
@np.errstate(all="ignore")
def test_binary_intervals(rng, auc, positives, spread):
    def draw(rows):
        labels = (rng.random(rows) < positives / 1_000).astype(int)
        shifted = rng.normal(norm.ppf(auc) * np.hypot(1, spread), spread, rows)
        scores = np.where(labels, shifted, rng.normal(size=rows))
        return scores[:, None], labels, (scores >= 1.5).astype(int)

    found = coverage(Binary(pb.Monitor(classes="01")), draw, 1_000)
    assert {"roc_auc", "average_precision", "recall", "f1_macro", "expected_cost"} <= found.keys()
    assert {name: share for name, (share, _) in found.items() if share < LEAST} == {}


@pytest.mark.parametrize(
    ("classes", "rows", "separation"), [(3, 90, 2.9), (5, 1_500, 0.8), (10, 2_000, 2)]
)
@np.errstate(all="ignore")
def test_multi_class_intervals_are_neither_narrow_nor_wide(rng, classes, rows, separation):
    def draw(rows):
        labels = rng.integers(classes, size=rows)
        logits = rng.normal(size=(rows, classes)) + separation * np.eye(classes)[labels]
        return softmax(separation * logits, axis=1), labels, logits.argmax(axis=1)

    found = coverage(Multiclass(pb.Monitor(classes="0123456789"[:classes])), draw, rows)
    assert {name: share for name, (share, _) in found.items() if share < LEAST} == {}
    assert rows < 1_000 or max(width for _, width in found.values()) < 1.15


@pytest.mark.parametrize("rates", [[0.3, 0.3], [0.2, 0.3], [0.05] * 12, [0.02, 0.1, 0.1, 0.3]])
@np.errstate(all="ignore")
def test_the_interval_of_a_ratio(rng, rates):
    holds = []
    for _ in range(TRIALS):
        yes = rng.binomial(400, rates)
        low, high = weighted_wilson(np.array([yes, yes]), np.array([400 - yes, 400 - yes]))
        ratio = parity.lowest_over_highest(np.c_[yes / 400, low, high, [400] * len(yes)])
        holds.append(ratio.interval()[0] <= min(rates) / max(rates) <= ratio.interval()[1])
    assert np.mean(holds) >= LEAST
