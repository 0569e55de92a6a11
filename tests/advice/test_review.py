"""Allow, review and block: two thresholds, and decisions that abstain."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import accuracy_score, precision_score, recall_score

import fourfold
from operations.rig import Scrape


@pytest.mark.parametrize("seed", range(12))
def test_two_thresholds_equal_brute_force(new_monitor, seed):
    random, sign = np.random.default_rng(seed), -1 if seed % 3 == 0 else 1
    risk = random.random(150).round(random.integers(1, 4))
    labels = np.where(random.random(150) < 0.9, random.random(150) < risk, np.nan)
    weights, amounts = random.choice([1, 1, 0.5, 4], 150), random.gamma(2, 5, 150)
    fp, fn, tp, share = random.integers([3, 5, 0, 0], [12, 20, 2, 2])
    review, cap = random.uniform(0.2, 4), random.choice([0, 0.05, 0.3, 1])
    monitor = new_monitor(
        lower_is_positive=sign < 0, costs={"fp": fp, "fn": fn, "tp": tp, "fn_share": share}
    )
    monitor.send(sign * risk, labels, weights=weights, amounts=amounts)

    def outcome(block, look):
        flagged, reviewed = risk >= block, (risk >= look) & (risk < block)
        of_positive = np.where(risk >= look, tp, fn + share * amounts)
        each = np.where(labels == 1, of_positive, fp * flagged) + review * reviewed
        return weights @ (each * ~np.isnan(labels)), weights @ reviewed / weights.sum()

    cuts = [*np.unique(risk), 2]
    outcomes = [outcome(block, look) for block in cuts for look in cuts if look <= block]
    best = monitor.threshold(cost_review=review, max_review_rate=cap).best
    assert best.cost == approx(min(cost for cost, rate in outcomes if rate <= cap + 1e-12))
    chosen = outcome(sign * best.threshold, sign * best.review.threshold)
    assert (best.cost, best.review.rate) == approx(chosen)
    counts = best.tp + best.fp + best.fn + best.tn + best.review.positives + best.review.negatives
    assert counts == approx(weights @ ~np.isnan(labels))


@pytest.mark.parametrize(
    "options",
    [
        {"max_review_rate": 0.1},
        {"cost_review": 1, "min_recall": 0.5},
        {"cost_review": 1, "rule": "youden"},
    ],
)
def test_two_thresholds_need_a_cost_of_review_and_no_other_goal(new_monitor, options):
    monitor = new_monitor(costs={"fp": 1, "fn": 5})
    monitor.send([0.2, 0.8], [0, 1])
    with pytest.raises(fourfold.InvalidInput, match="two thresholds need"):
        monitor.threshold(**options)


def test_rows_that_abstain_are_counted_apart_and_cost_a_review(server, client, calibrated):
    client.apply_monitor(
        "m", positive="fraud", abstain=["review"], costs={"fp": 9, "fn": 20, "review": 2}
    )
    monitor, (scores, labels) = client.monitor("m"), calibrated(1_000)
    flagged, made = scores >= 0.8, (scores >= 0.8) | (scores < 0.3)
    decisions = np.where(made, np.where(flagged, "fraud", "ok"), "Review")
    monitor.send(scores, predicted=decisions, ids=range(1_000))
    monitor.send_labels(range(1_000), np.where(labels, "fraud", "ok"))
    report = monitor.report(bootstrap=40)
    for name, oracle in (("precision", precision_score), ("recall", recall_score)):
        assert report[name] == approx(oracle(labels[made], flagged[made]))
    assert (report["abstain_rate"], report["flag_rate"]) == approx(
        (1 - made.mean(), flagged.mean())
    )
    assert report["prevalence"] == approx(labels.mean())
    cost = np.where(made, (flagged != labels) * np.where(labels, 20, 9), 2).sum()
    answer = monitor.threshold()
    assert report["cost"] == answer.current.cost == cost >= answer.best.cost
    assert answer.current.review.rate == approx(1 - made.mean())
    assert monitor.threshold(cost_fp=9, cost_fn=20).saving is None
    scrape = Scrape(server)
    assert scrape.value("best_review_threshold", window="all") == answer.best.review.threshold
    assert scrape.value("abstain_rate", window="all") == report["abstain_rate"]


def test_an_abstention_is_never_taken_for_a_class(new_monitor):
    monitor = new_monitor(abstain=["review"])
    assert monitor.send(predicted=["0", "review", "1"], labels=[0, 1, 1]).accepted == 3
    assert monitor.report()["recall"] == 1


def test_a_multi_class_monitor_can_abstain(new_monitor):
    monitor = new_monitor(classes=list("abc"), abstain=["unsure"])
    monitor.send(labels=list("aabc"), predicted=["a", "unsure", "b", "a"])
    report = monitor.report()
    assert report["accuracy"] == accuracy_score(list("abc"), list("aba"))
    assert (report["abstain_rate"], report["support[a]"]) == (0.25, 2)
    assert monitor.send(labels=["unsure"], predicted=["a"]).rejected == 1
    with pytest.raises(fourfold.InvalidInput, match="which is a class"):
        new_monitor(classes=list("abc"), abstain=["A"])


@pytest.mark.parametrize(("with_amounts", "declines"), [(0, True), (500, True), (900, False)])
def test_costs_that_need_missing_amounts_give_no_threshold(
    monitor, calibrated, with_amounts, declines
):
    monitor.send(*calibrated(with_amounts), amounts=np.full(with_amounts, 30))
    monitor.send(*calibrated(1_000 - with_amounts))
    assert (monitor.report(cost_fp=4, cost_fn_share=1)["cost"] is None) == declines
    if declines:
        with pytest.raises(fourfold.Refused, match=r"share of the amount.*log `amount`"):
            monitor.threshold(cost_fp=4, cost_fn_share=1)
    else:
        assert monitor.threshold(cost_fp=4, cost_fn_share=1).best.recall > 0.9
