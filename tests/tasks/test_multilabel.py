"""Multi-label monitors against scikit-learn, on simulated rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import fourfold
import support

CLASSES = ["hate", "spam", "scam", "nsfw"]
THRESHOLDS = np.array([0.3, 0.6, 0.6, 0.6])


def simulated(rows=600, seed=0, skill=2.0):
    random = np.random.default_rng(seed)
    truth = random.random((rows, 4)) < [0.05, 0.4, 0.15, 0.1]
    scores = 1 / (1 + np.exp(1 - skill * truth - random.normal(size=truth.shape)))
    return truth, scores.round(3), random.uniform(0.1, 3, rows)


def by_class(matrix):
    return dict(zip(CLASSES, matrix.T, strict=True))


def names_of(truth):
    return [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in truth]


@pytest.fixture
def declare(shared_client):
    def new(**settings):
        thresholds = {"threshold": 0.6, "class_thresholds": {"hate": 0.3}}
        name = support.unique_name()
        shared_client.apply_monitor(name, kind="multilabel", **thresholds | settings)
        return shared_client.monitor(name)

    return new


def expected_of(truth, scores, weights=None):
    flagged, options = scores >= THRESHOLDS, {"sample_weight": weights}
    expected = {
        "accuracy": metrics.accuracy_score(truth, flagged, **options),
        "hamming_loss": metrics.hamming_loss(truth, flagged, **options),
    }
    for average in ("micro", "macro", "weighted", "samples", None):
        *rates, _ = metrics.precision_recall_fscore_support(
            truth, flagged, average=average, zero_division=np.nan, **options
        )
        found = dict(zip(["precision", "recall", "f1"], rates, strict=True))
        if average in ("micro", "macro", None):
            found["roc_auc"] = metrics.roc_auc_score(truth, scores, average=average, **options)
            found["average_precision"] = metrics.average_precision_score(
                truth, scores, average=average, **options
            )
        for name, value in found.items():
            if average:
                expected[f"{name}_{average}"] = value
            else:
                expected |= {f"{name}[{each}]": one for each, one in by_class(value).items()}
    matrices = metrics.multilabel_confusion_matrix(truth, flagged, **options)
    for each, cells in zip(CLASSES, matrices.reshape(-1, 4), strict=True):
        expected |= {
            f"{n}[{each}]": c for n, c in zip(["tn", "fp", "fn", "tp"], cells, strict=True)
        }
    return expected


def assert_equal(report, expected):
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_equals_scikit_learns_in_total_and_by_segment(declare, weighted):
    truth, scores, weights = simulated()
    monitor, shop = declare(), np.arange(len(truth)) % 2
    given = weights if weighted else None
    monitor.send(
        class_scores=by_class(scores), labels=truth, weights=given, segments={"shop": shop}
    )
    monitor.send(class_scores=by_class(scores[:50]))
    report = monitor.report(by="shop")
    assert (report.predictions, report.labelled) == (650, 600)
    assert_equal(report, expected := expected_of(truth, scores, given))
    assert all(report.interval(name) for name in expected if not name.startswith(("t", "fp", "fn")))
    own = shop == 1
    assert_equal(
        report.slices[-1], expected_of(truth[own], scores[own], weights[own] if weighted else None)
    )
    if not weighted:
        flags = np.r_[scores[:, 0], scores[:50, 0]] >= 0.3
        assert report["flag_rate[hate]"] == pytest.approx(flags.mean())
        resampled = monitor.report(bootstrap=50)
        assert resampled.interval("f1_macro") == pytest.approx(report.interval("f1_macro"))
        assert resampled.interval("f_beta[spam]")


FORMS = {
    "lists": names_of,
    "sets": lambda truth: map(set, names_of(truth)),
    "mappings": lambda truth: [by_class(row) for row in truth],
    "series": lambda truth: pd.Series(map(np.array, names_of(truth))),
    "arrow": lambda truth: pa.array(names_of(truth)),
    "frame": lambda truth: pd.DataFrame(by_class(truth.astype(float))),
    "table": lambda truth: pa.table(by_class(truth)),
    "plain columns": lambda truth: {n: c.tolist() for n, c in by_class(truth.astype(int)).items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_late_labels_in_any_form_replace_earlier_ones(declare, form):
    truth, scores, _ = simulated(120)
    monitor, ids = declare(classes=CLASSES), np.arange(120)
    monitor.send_labels(ids[:40], names_of(~truth[:40]))
    monitor.send(class_scores=by_class(scores), ids=ids)
    assert monitor.send_labels(ids, FORMS[form](truth)).labels_changed == 40
    expected = metrics.f1_score(
        truth, scores >= THRESHOLDS, average="samples", zero_division=np.nan
    )
    assert monitor.report()["f1_samples"] == pytest.approx(expected)


def test_the_empty_set_is_a_label_and_none_is_not(declare, shared_client):
    monitor = declare()
    for id_, label in enumerate([["spam"], [], None, {"spam": 1, "hate": 1}, "hate", ()]):
        monitor.log(class_scores={"hate": 0.1, "spam": 0.9}, label=label, id=id_)
    monitor.label(5, {"spam"})
    monitor.send(class_scores={"hate": [0.1], "spam": [0.1]}, labels={"hate": [None], "spam": [1]})
    assert shared_client.flush()
    report = monitor.report()
    assert (report.predictions, report.labelled, report["accuracy"]) == (7, 5, 2 / 5)
    empty, unlabelled = monitor.lookup(1), monitor.lookup(2)
    assert empty.HasField("label") and not unlabelled.HasField("label")
    assert (empty.label.classes, empty.predictions[0].flagged) == ([], ["spam"])


def test_labels_of_one_time_do_not_depend_on_their_order(declare):
    found = []
    for order in (1, -1):
        monitor = declare(classes=["hate", "spam"][::order])
        for label in [["hate"], [], ["spam"]][::order]:
            monitor.send_labels(["a"], [label], times=[1e9])
        found.append(set(monitor.lookup("a").label.classes))
    assert found[0] == found[1]


def test_each_class_has_the_costs_curves_and_threshold_of_a_binary_monitor(declare, shared_client):
    truth, scores, _ = simulated()
    amounts, dear = np.arange(len(truth)), {"fp": 1, "fn_share": 0.1}
    monitor = declare(costs={"fp": 2, "fn": 3}, class_costs={"hate": dear})
    monitor.send(class_scores=by_class(scores), labels=truth, amounts=amounts)
    alone = shared_client.monitor(support.unique_name())
    shared_client.apply_monitor(alone.name, threshold=0.3, costs=dear)
    alone.send(scores[:, 0], truth[:, 0], amounts=amounts)

    ours, theirs = monitor.threshold(class_name="hate"), alone.threshold()
    assert (ours.best.threshold, ours.current.threshold) == (theirs.best.threshold, 0.3)
    assert (ours.best.cost, ours.current.cost) == pytest.approx(
        (theirs.best.cost, theirs.current.cost)
    )
    assert monitor.curves(class_name="hate").total.roc == alone.curves().total.roc
    flagged = scores >= THRESHOLDS
    fp, fn = flagged & ~truth, truth & ~flagged
    of_hate = fp[:, 0].sum() + 0.1 * amounts @ fn[:, 0]
    report = monitor.report()
    assert report["cost[hate]"] == pytest.approx(of_hate)
    assert report["cost"] == pytest.approx(of_hate + 2 * fp[:, 1:].sum() + 3 * fn[:, 1:].sum())
    assert monitor.report(cost_fp=1)["expected_cost"] == pytest.approx(fp.sum() / len(truth))
    with pytest.raises(fourfold.Error, match="name the class"):
        monitor.threshold()

    shared_client.apply_monitor(monitor.name, class_thresholds={"hate": 0.8})
    now = monitor.threshold(class_name="hate").current
    assert (now.threshold, now.tp) == (0.8, (truth[:, 0] & (scores[:, 0] >= 0.8)).sum())


def test_a_class_can_be_added_and_earlier_rows_corrected(declare):
    truth, scores, _ = simulated(200)
    monitor, ids = declare(), np.arange(200)
    three = {name: column[:100] for name, column in by_class(scores).items() if name != "nsfw"}
    monitor.send(class_scores=three, labels=[["hate"]] * 100, ids=ids[:100])
    monitor.send(class_scores=by_class(scores[100:]), ids=ids[100:])
    monitor.send_labels(ids, by_class(truth))
    report = monitor.report()
    auc = metrics.roc_auc_score(truth[100:, 3], scores[100:, 3])
    scores[:100, 3] = 0
    of_decisions = {
        n: v for n, v in expected_of(truth, scores).items() if "auc" not in n and "average" not in n
    }
    undecided = (~truth[:100, 3]).sum()  # These rows neither scored the class nor have it.
    of_decisions["tn[nsfw]"] -= undecided
    of_decisions["hamming_loss"] *= truth.size / (truth.size - undecided)
    assert_equal(report, of_decisions | {"roc_auc[nsfw]": auc})


def test_versions_are_compared_in_pairs(declare, shared_client):
    (truth, old, _), (_, new, _) = simulated(skill=2), simulated(skill=2.3)
    name, ids = declare().name, np.arange(len(truth))
    versions = [shared_client.monitor(name, version=v, shadow=v == "2") for v in "12"]
    for version, scores in zip(versions, (old, new), strict=True):
        version.send(class_scores=by_class(scores), ids=ids)
    versions[0].send_labels(ids, by_class(truth))
    tests = {"f1_micro": "jackknife", "roc_auc_macro": "jackknife", "roc_auc[spam]": "delong"}
    comparison = shared_client.compare(*(v.select() for v in versions), metrics=list(tests))
    before, after = expected_of(truth, old), expected_of(truth, new)
    for metric, test in tests.items():
        found = comparison[metric]
        assert found.difference.value == pytest.approx(after[metric] - before[metric])
        assert (found.test, found.p_value < 0.01) == (test, True)


def test_drift_is_measured_against_the_same_class_in_any_order(declare):
    _, scores, _ = simulated()
    reference, monitor = declare(classes=CLASSES[::-1]), declare(classes=CLASSES)
    reference.send(class_scores=by_class(scores))
    monitor.send(class_scores=by_class(scores) | {"scam": np.ones(len(scores))})
    report = monitor.report(reference=reference.name)
    assert (report["psi[hate]"], report["flag_rate_shift[hate]"]) == (0, 0)
    assert report["flag_rate_shift[scam]"] == pytest.approx((scores[:, 2] < 0.6).mean())
    assert report["psi"] == report["psi[scam]"] > 1


def test_labels_of_flagged_rows_alone_give_no_recall_and_no_threshold(declare, shared_client):
    truth, scores, _ = simulated(1_500)
    monitor, audited = declare(costs={"fp": 1, "fn": 5}), np.arange(1_500) % 5 == 0
    reviewed = audited | (scores >= THRESHOLDS)[:, 1]
    labels = np.where(reviewed[:, None], truth, np.nan)
    monitor.send(class_scores=by_class(scores), labels=labels, segments={"audit": audited})
    assert "flagged for 'spam' have a label" in monitor.report().reason("recall_micro")
    assert monitor.check("recall[spam]>=0.1").verdict == "too_little_data"
    with pytest.raises(fourfold.Error, match="audit sample"):
        monitor.threshold(class_name="hate")
    assert_equal(
        monitor.report(where={"audit": True}), expected_of(truth[audited], scores[audited])
    )
    assert monitor.threshold(class_name="hate", where={"audit": True}).best.tp
    shared_client.apply_monitor(monitor.name, unobserved="none")
    assert_equal(monitor.report(), expected_of(truth[reviewed], scores[reviewed]))


def test_bad_rows_are_rejected_alone_and_with_the_way_out(declare):
    monitor = declare(threshold=None)
    result = monitor.send(
        class_scores={"hate": [7, 0.1, np.nan, 0.1, 0.1], "spam": [0.9, -2, 0.1, 0.1, 0.1]},
        labels=[["spam"], [], [], ["spam", "eggs"], [0, 1]],
    )
    reasons = ["declare `threshold`", "'hate' is NaN", "unknown class 'eggs'", "a mapping by class"]
    assert result.accepted == 1
    assert all(text in error.reason for text, error in zip(reasons, result.errors, strict=True))
    with pytest.raises(fourfold.Error, match="a score for each class"):
        monitor.send([0.5])
    with pytest.raises(fourfold.InvalidInput, match="expected 0 or 1, not 2"):
        monitor.send_labels(["a"], {"hate": np.array([2]), "spam": [0]})
    with pytest.raises(fourfold.Error, match="class_thresholds: unknown class 'hate'"):
        declare(classes=["cat", "dog"])
    with pytest.raises(fourfold.Error, match="no classes yet"):
        declare().send_labels(["a"], [["hate"]])
    assert declare().report()["f1_micro"] is None


def test_waiting_labels_keep_their_classes_and_their_kind(declare, shared_client):
    monitor = declare(classes=["hate", "spam"])
    monitor.send_labels(["a"], [["spam"]])
    shared_client.apply_monitor(monitor.name, classes=["scam", "spam", "hate"])
    assert monitor.lookup("a").label.classes == ["spam"]
    with pytest.raises(fourfold.Error, match="kind cannot change"):
        shared_client.apply_monitor(monitor.name, kind="regression")
