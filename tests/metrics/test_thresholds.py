"""Every rule and constraint against brute force over the raw rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from pytest import approx

import fourfold
from fourfold.v1 import metrics_pb2 as pb

OUTCOMES = ("tp", "fp", "fn", "tn")
CONSTRAINTS = ("min_recall", "min_precision", "max_false_positive_rate", "max_flag_rate")


@dataclass
class Rows:
    scores: np.ndarray
    labels: np.ndarray  # -1 for none.
    weights: np.ndarray
    amounts: np.ndarray

    @classmethod
    def simulated(cls, rng):
        count = rng.integers(2, 60)
        labels = np.r_[0, 1, rng.choice([-1, 0, 0, 1], count - 2)]
        scores = (rng.random(count) * 0.8 + 0.2 * (labels == 1)).round(rng.choice([1, 2, 9]))
        # Quarters add up exactly, so a constraint is kept or missed by both sides alike.
        weights = rng.integers(1, 20, count) / 4 if rng.random() < 0.7 else np.ones(count)
        return cls(scores, labels, weights, rng.lognormal(2, 1, count))

    def send(self, monitor):
        labels = [None if label < 0 else int(label) for label in self.labels]
        monitor.send(self.scores, labels, weights=self.weights, amounts=self.amounts)

    def at_prevalence(self, prevalence):
        negative, positive = (self.weights * (self.labels == label) for label in (0, 1))
        shares = (
            negative / negative.sum() * (1 - prevalence) + positive / positive.sum() * prevalence
        )
        return Rows(self.scores, self.labels, shares * (negative + positive).sum(), self.amounts)

    def point(self, threshold, costs):
        flagged, yes, no = self.scores >= threshold, self.labels == 1, self.labels == 0
        masks = dict(
            zip(OUTCOMES, [yes & flagged, no & flagged, yes & ~flagged, no & ~flagged], strict=True)
        )
        point = {name: self.weights[mask].sum() for name, mask in masks.items()}
        tp, fp, fn, tn = point.values()
        return point | {
            "cost": sum(
                (self.weights * (costs.get(n, 0) + costs.get(f"{n}_share", 0) * self.amounts))[
                    m
                ].sum()
                for n, m in masks.items()
            ),
            "recall": tp / (tp + fn),
            "precision": tp / (tp + fp) if tp + fp else 0,
            "false_positive_rate": fp / (fp + tn),
            "flag_rate": self.weights[flagged].sum() / self.weights.sum(),
        }

    def points(self, costs):
        return [self.point(threshold, costs) for threshold in [*np.unique(self.scores), 2]]


def shortfall(point, constraints):
    return sum(
        max((point[name[4:]] - limit) * (1 if name.startswith("max") else -1), 0)
        for name, limit in constraints.items()
    )


def losses(beta):
    def f_beta(p):
        precision, recall = p["precision"], p["recall"]
        return -(1 + beta**2) * precision * recall / (beta**2 * precision + recall or 1)

    return {
        pb.RULE_COST: lambda p: p["cost"],
        pb.RULE_YOUDEN: lambda p: p["false_positive_rate"] - p["recall"],
        pb.RULE_F_BETA: f_beta,
    }


def checked(message, rows, costs):
    """What the point's threshold does to the raw rows, which the point must say too."""
    point = rows.point(message.threshold, costs)
    assert {name: getattr(message, name) for name in point} == approx(point, abs=1e-9)
    return point


@pytest.mark.parametrize("seed", range(25))
def test_rules_and_constraints(monitor, seed):
    rng = np.random.default_rng(seed)
    sent = Rows.simulated(rng)
    sent.send(monitor)
    for _ in range(5):
        names = [*OUTCOMES, *(f"{name}_share" for name in OUTCOMES)]
        costs = {name: rng.uniform(-1, 5) for name in names if name == "fp" or rng.random() < 0.4}
        constraints = {name: rng.random() for name in CONSTRAINTS if rng.random() < 0.3}
        beta, prevalence = rng.uniform(0.3, 3), rng.random() if rng.random() < 0.3 else None
        rows = sent.at_prevalence(prevalence) if prevalence else sent
        answer = monitor.threshold(costs=costs, beta=beta, prevalence=prevalence, **constraints)

        points = rows.points(costs)
        least = min(shortfall(point, constraints) for point in points)
        allowed = [point for point in points if shortfall(point, constraints) <= least + 1e-13]
        assert bool(answer.infeasible) == (least > 0)
        chosen = {choice.rule: choice.point for choice in answer.rules}
        assert chosen[pb.RULE_COST] == answer.best
        for rule, loss in losses(beta).items():
            point = checked(chosen[rule], rows, costs)
            assert shortfall(point, constraints) == approx(least, abs=1e-12)
            assert loss(point) == approx(min(map(loss, allowed)), abs=1e-9)
        assert answer.apparent_saving == approx(
            checked(answer.current, rows, costs)["cost"] - answer.best.cost
        )
        assert answer.best in answer.curve

        constraints = constraints or {"min_recall": rng.random()}
        best, points = monitor.threshold(**constraints).best, sent.points({})
        if kept := [point for point in points if not shortfall(point, constraints)]:
            if list(constraints) == ["min_recall"]:
                assert (best.fp, -best.tp) == min((p["fp"], -p["tp"]) for p in kept)
            else:
                assert (-best.tp, best.fp) == min((-p["tp"], p["fp"]) for p in kept)


@pytest.mark.parametrize("seed", range(5))
def test_rules_with_a_formula(monitor, seed):
    rows, costs = Rows.simulated(np.random.default_rng(seed)), {"fp": 2, "fn": 9, "tp": 1, "tn": -1}
    rows.send(monitor)
    odds = rows.weights[rows.labels == 1].sum() / rows.weights[rows.labels == 0].sum()
    for rule, expected in {"bayes": 3 / 11, "prevalence": 2 / 9 * odds}.items():
        best = monitor.threshold(rule=rule, costs=costs).best
        assert best.threshold == approx(expected)
        checked(best, rows, costs)
        capped = monitor.threshold(rule=rule, costs=costs, max_flag_rate=best.flag_rate / 2).best
        rates = [point["flag_rate"] for point in rows.points(costs)]
        assert checked(capped, rows, costs)["flag_rate"] == max(
            r for r in rates if r <= best.flag_rate / 2
        )


def test_bayes_needs_probabilities(monitor):
    monitor.send([-2, 3], [0, 1])
    with pytest.raises(fourfold.Error, match="not probabilities"):
        monitor.threshold(rule="bayes", cost_fp=1, cost_fn=1)


def test_the_run_near_the_best_and_a_thinned_curve(monitor, calibrated):
    scores, labels = calibrated(800)
    monitor.send(scores, labels)
    answer = monitor.threshold(cost_fp=1, cost_fn=3, points=12)
    cuts = np.sort(scores)
    cost = np.array([np.where(scores >= cut, 1 - labels, 3 * labels).sum() for cut in cuts])
    first, last = np.searchsorted(cuts, [answer.near_best.low, answer.near_best.high])
    assert cost[first : last + 1].max() <= 1.01 * cost.min() < min(cost[first - 1], cost[last + 1])
    assert cuts[first] <= answer.best.threshold <= cuts[last]
    assert len(answer.curve) <= 12 and answer.best in answer.curve


def test_a_threshold_for_each_segment(new_monitor):
    monitor = new_monitor(costs={"fp": 1, "fn": 1})
    monitor.send([0.1, 0.2, 0.7, 0.8, 0.5], [0, 1, 0, 1, 1], segments={"k": list("aabbc")})
    a, b, c = monitor.threshold(by="k").slices
    assert (a.best.threshold, b.best.threshold) == (0.2, 0.8)
    assert a.current.cost - a.best.cost == b.current.cost - b.best.cost == 1 > a.saving > 0
    assert "both positive and negative" in c.undefined and not c.HasField("best")


def test_one_class_against_the_rest(monitor):
    scores = {"a": [0.6, 0.5, 0.1], "b": [0.1, 0.4, 0.2], "c": [0.3, 0.1, 0.7]}
    monitor.send(labels=list("abc"), class_scores=scores)
    answer = monitor.threshold(class_name="b", cost_fp=1, cost_fn=4)
    assert (answer.best.threshold, answer.current.fn, answer.apparent_saving) == (0.4, 1, 4)


def test_the_interval_of_the_best_threshold_matches_resampled_rows(monitor, calibrated, rng):
    scores, labels = calibrated(5_000)
    amounts = rng.lognormal(size=5_000)
    monitor.send(scores, labels, amounts=amounts)
    interval = monitor.threshold(cost_fp=1, cost_fn_share=1, bootstrap={"seed": 1}).interval

    order = np.argsort(-scores)
    change = np.where(labels, -amounts, 1)[order]
    picks = scores[order][(rng.poisson(1, (1_000, 5_000)) * change).cumsum(axis=1).argmin(axis=1)]
    assert [interval.low, interval.high] == approx(np.quantile(picks, [0.025, 0.975]), abs=0.02)
