"""Public predictions give the values that their sources publish."""

import json

import pandas as pd
import pytest

YARDSTICK_NAMES = {
    "f_meas": "f1",
    "kap": "kappa",
    "roc-auc": "roc_auc",
    "average-precision": "average_precision",
}
YARDSTICK_AVERAGES = {"binary": "", "multiclass": "", "macro_weighted": "_weighted"}
TREC_NAMES = {"P": "precision", "ndcg_cut": "ndcg", "map_cut": "map", "recall": "recall"}


@pytest.fixture
def published(reference_data):
    sets = json.loads((reference_data / "expected.json").read_text())
    return {each["name"]: each["published"] for each in sets}


@pytest.fixture
def read(reference_data):
    return lambda name: pd.read_csv(reference_data / f"{name}.csv")


def assert_published(actual, expected, key):
    assert actual == pytest.approx(expected["value"], abs=expected["tolerance"]), key


def assert_yardstick(report, published, weighted):
    other_names = {"auc (from pROC)": "roc_auc", "macro AP": "average_precision_macro"}
    keys = [key for key in published if key.endswith("case_weight") == weighted]
    assert len(keys) >= 7
    for key in keys:
        metric, average = key.split()[:2]
        name = YARDSTICK_NAMES.get(metric, metric) + YARDSTICK_AVERAGES.get(average, f"_{average}")
        assert_published(report[other_names.get(key, name)], published[key], key)


@pytest.mark.parametrize("weighted", [False, True])
def test_yardstick_two_classes(new_monitor, read, published, weighted):
    rows, monitor = read("yardstick_two_class_example"), new_monitor(positive="Class1")
    weights = rows.weight if weighted else None
    monitor.send(rows.Class1, rows.truth, predicted=rows.predicted, weights=weights)
    assert_yardstick(monitor.report(), published["yardstick_two_class_example"], weighted)


@pytest.mark.parametrize("weighted", [False, True])
def test_yardstick_four_classes(monitor, read, published, weighted):
    rows = read("yardstick_hpc_cv")
    monitor.send(
        labels=rows.obs,
        predicted=rows.pred,
        class_scores={name: rows[name] for name in ("VF", "F", "M", "L")},
        weights=rows.weight if weighted else None,
    )
    assert_yardstick(monitor.report(), published["yardstick_hpc_cv"], weighted)


def test_riskr(monitor, read, published):
    rows = read("riskr_ks")
    monitor.send(rows.score, rows.target)
    report = monitor.report()
    for key, name in {"ks": "ks", "auc": "roc_auc", "gini": "gini"}.items():
        assert_published(report[name], published["riskr_ks"][key], key)


@pytest.mark.parametrize("judged_first", [False, True])
@pytest.mark.parametrize(("grading", "least"), [("binary", 1), ("graded", 2)])
def test_trec(new_monitor, read, published, grading, least, judged_first):
    monitor = new_monitor(ranking={"cutoffs": [5, 10, 20, 100, 1000], "min_relevance": least})
    run = read("trec_adhoc_run").groupby("query").agg(list)
    judged, ids = read(f"trec_adhoc_qrels_{grading}"), [str(query) for query in run.index]
    steps = [
        lambda: monitor.send_lists(
            list(run.doc), scores=list(run.score), ids=ids, segments={"query": ids}
        ),
        lambda: monitor.send_judgements(judged["query"].astype(str), judged.doc, judged.relevance),
    ]
    for step in steps[::-1] if judged_first else steps:
        step()

    report = monitor.report(by="query")
    slices = {"all": report, **{each.segments["query"]: each for each in report.slices}}
    keys = [key for key in published["trec_eval"] if key.split()[1] == grading]
    assert len(keys) == 4 * 23
    for key in keys:
        measure, query = key.split()[-2:]
        base, _, depth = measure.rpartition("_")
        name = f"{TREC_NAMES[base]}@{depth}" if depth.isdigit() else measure
        value = slices[query.removeprefix("query=")][name.replace("recip_rank", "mrr")]
        assert_published(value, published["trec_eval"][key], key)
