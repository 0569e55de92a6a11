"""Up to 16,384 distinct scores, every metric equals scikit-learn's."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve


def decision_metrics(labels, decided, weights):
    rows, weighed = (labels, decided), {"sample_weight": weights}
    expected = {
        "accuracy": sk.accuracy_score(*rows, **weighed),
        "error_rate": sk.zero_one_loss(*rows, **weighed),
        "balanced_accuracy": sk.balanced_accuracy_score(*rows, **weighed),
        "mcc": sk.matthews_corrcoef(*rows, **weighed),
        "kappa": sk.cohen_kappa_score(*rows, **weighed),
    }
    for average in ("macro", "micro", "weighted"):
        values = sk.precision_recall_fscore_support(*rows, average=average, **weighed)[:3]
        expected |= dict(
            zip([f"{n}_{average}" for n in ("precision", "recall", "f1")], values, strict=True)
        )
    f_beta = sk.fbeta_score(*rows, beta=2, average=None, **weighed)
    precision, recall, f1, support = sk.precision_recall_fscore_support(
        *rows, average=None, **weighed
    )
    for i, ((tn, fp), (fn, tp)) in enumerate(sk.multilabel_confusion_matrix(*rows, **weighed)):
        of_class = {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "support": support[i], "f1": f1[i]}
        of_class |= {"precision": precision[i], "recall": recall[i], "f_beta": f_beta[i]}
        of_class |= {"specificity": tn / (tn + fp), "accuracy": (tp + tn) / (tp + fp + fn + tn)}
        expected |= {f"{name}[{i}]": value for name, value in of_class.items()}
    return expected


def assert_equal(report, expected):
    assert {name: report[name] for name in expected} == approx(expected, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "decimals"), [(60, 1), (3_000, 2), (16_384, 17)])
def test_binary(monitor, calibrated, rng, rows, decimals, weighted):
    scores, labels = calibrated(rows, centre=-1)
    scores, weights = scores.round(decimals), rng.lognormal(size=rows) if weighted else None
    monitor.send(scores, labels, weights=weights)

    weighed = {"sample_weight": weights}
    fpr, tpr, _ = sk.roc_curve(labels, scores, **weighed)
    tenth = np.digitize(scores, np.arange(1, 10) / 10)
    each = np.ones(rows) if weights is None else weights
    expected = {
        "roc_auc": sk.roc_auc_score(labels, scores, **weighed),
        "gini": 2 * sk.auc(fpr, tpr) - 1,
        "average_precision": sk.average_precision_score(labels, scores, **weighed),
        "ks": (tpr - fpr).max(),
        "log_loss": sk.log_loss(labels, scores, **weighed),
        "brier": sk.brier_score_loss(labels, scores, **weighed),
        "ece": np.abs(np.bincount(tenth, each * (labels - scores))).sum() / each.sum(),
        "f1": sk.f1_score(labels, scores >= 0.5, **weighed),
    }
    assert_equal(monitor.report(), expected | decision_metrics(labels, scores >= 0.5, weights))
    assert_equal(monitor.report(threshold=0.3), decision_metrics(labels, scores >= 0.3, weights))


@pytest.mark.parametrize("weighted", [False, True])
def test_multiclass(monitor, rng, weighted):
    scores = rng.dirichlet([3, 1, 1, 0.6], 3_000)
    labels = (scores.cumsum(axis=1) < rng.random((3_000, 1))).sum(axis=1)
    weights = rng.lognormal(size=3_000) if weighted else None
    monitor.send(
        labels=labels, class_scores=dict(zip("0123", scores.T, strict=True)), weights=weights
    )

    one_hot, weighed = np.eye(4)[labels], {"sample_weight": weights}
    expected = decision_metrics(labels, scores.argmax(axis=1), weights)
    expected["log_loss"] = sk.log_loss(labels, scores, **weighed)
    expected["brier"] = np.average(((scores - one_hot) ** 2).sum(axis=1), weights=weights)
    oracles = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
    for name, oracle in oracles.items():
        for average in ("macro", "weighted"):
            expected[f"{name}_{average}"] = oracle(one_hot, scores, average=average, **weighed)
        for i, value in enumerate(oracle(one_hot, scores, average=None, **weighed)):
            expected[f"{name}[{i}]"] = value
    assert_equal(monitor.report(), expected)

    roc = monitor.curves(class_name="2", points=5_000).total.roc
    area = sk.auc([p.false_positive_rate for p in roc], [p.recall for p in roc])
    assert area == approx(expected["roc_auc[2]"])


def test_a_thousand_classes(new_monitor, rng):
    monitor = new_monitor(classes=[str(i) for i in range(1_000)])
    labels = rng.integers(0, 1_000, 30_000)
    decided = np.where(rng.random(30_000) < 0.7, labels, rng.integers(0, 1_000, 30_000))
    monitor.send(labels=labels, predicted=decided)
    report = monitor.report()
    assert report["f1_macro"] == approx(sk.f1_score(labels, decided, average="macro"), abs=1e-12)
    assert report["mcc"] == approx(sk.matthews_corrcoef(labels, decided), abs=1e-12)
    assert (len(report.confusion.rows), len(report.confusion.mistakes)) == (0, 10)


@pytest.mark.parametrize("every", [None, "1h"])
def test_stratified_auc_is_the_mean_over_segments_by_size(monitor, calibrated, rng, every):
    scores, labels = calibrated(2_000)
    segment = np.where(scores > 0.8, "high", rng.choice(["a", "b"], 2_000))
    monitor.send(scores, labels, segments={"k": segment})
    monitor.send([0.5], [1], segments={"k": ["one class"]})
    parts = [segment == name for name in ("high", "a", "b")]
    expected = sum(part.mean() * sk.roc_auc_score(labels[part], scores[part]) for part in parts)
    assert monitor.report(by="k", every=every)["roc_auc_stratified"] == approx(expected, abs=1e-12)
    assert "roc_auc_stratified" not in list(monitor.report())


def test_curves(monitor, calibrated):
    scores, labels = calibrated(5_000, centre=-1)
    monitor.send(scores, labels)
    monitor.send(np.full(7, 0.123))
    whole, thin = (monitor.curves(points=points).total for points in (6_000, 40))

    fpr, tpr, cuts = sk.roc_curve(labels, scores, drop_intermediate=False)
    assert [p.threshold for p in whole.roc][1:] == list(cuts[1:])
    assert np.allclose([(p.false_positive_rate, p.recall) for p in whole.roc], np.c_[fpr, tpr])
    precision, recall, _ = sk.precision_recall_curve(labels, scores)
    points = [(p.precision, p.recall) for p in whole.precision_recall]
    assert np.allclose(points[::-1], np.c_[precision, recall][:-1])

    assert 30 <= len(thin.roc) <= 40 and 30 <= len(thin.precision_recall) <= 40
    area = sk.auc([p.false_positive_rate for p in thin.roc], [p.recall for p in thin.roc])
    assert area == approx(sk.auc(fpr, tpr), abs=2e-3)

    rate, mean = calibration_curve(labels, scores, n_bins=10, strategy="uniform")
    assert np.allclose(
        [(b.positive_rate, b.mean_score) for b in thin.reliability], np.c_[rate, mean]
    )
    tenths = labels[np.argsort(-scores)].reshape(10, -1)
    assert [b.lift for b in thin.deciles] == approx(tenths.mean(axis=1) / labels.mean())
    assert [b.gain for b in thin.deciles] == approx(tenths.sum(axis=1).cumsum() / labels.sum())
    limits = [b.low for b in thin.distribution] + [thin.distribution[-1].high]
    assert [b.positives for b in thin.distribution] == list(
        np.histogram(scores[labels == 1], limits)[0]
    )
    assert sum(b.unlabelled for b in thin.distribution) == 7


def test_a_cost_matrix_and_the_cheapest_decisions(new_monitor, rng):
    costs = np.array([[0, 1, 1], [1, 0, 1], [20, 5, -1]])
    entries = [
        {"actual": "c", "predicted": p, "cost": c}
        for p, c in zip("abc", costs[2].tolist(), strict=True)
    ]
    monitor = new_monitor(classes=list("abc"), cost_matrix={"entries": entries})
    scores = rng.dirichlet([2, 2, 1], 1_000)
    labels = (scores.cumsum(axis=1) < rng.random((1_000, 1))).sum(axis=1)
    monitor.send(
        labels=np.array(list("abc"))[labels], class_scores=dict(zip("abc", scores.T, strict=True))
    )

    spent, least = costs[labels, scores.argmax(1)], costs[labels, (scores @ costs).argmin(1)]
    expected = {"cost": spent.sum(), "expected_cost": spent.mean()}
    expected |= {"cost[c]": spent[labels == 2].sum(), "expected_cost[c]": spent[labels == 2].mean()}
    expected |= {"cheapest_cost": least.sum(), "cheapest_expected_cost": least.mean()}
    report = monitor.report()
    assert_equal(report, expected)
    assert report.lead_metrics[0] == "expected_cost"
    assert "cheapest_cost" not in list(monitor.report(cost_matrix={"default_mistake": 2}))
