"""Public files, sent as they are, give the values that their sources publish."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

YARDSTICK = {"f_meas": "f1", "kap": "kappa", "roc-auc": "roc_auc"}
TREC = {"recip_rank": "mrr", "P_": "precision@", "recall_": "recall@", "_cut_": "@"}


@pytest.fixture
def sets(reference_data):
    return {one["name"]: one for one in json.loads((reference_data / "expected.json").read_text())}


def published(entry):
    return pytest.approx(entry["value"], abs=entry["tolerance"])


def assert_yardstick(metrics, values, weighted):
    compared = 0
    for key, entry in values.items():
        metric, average, *weights = key.split()
        if bool(weights) == weighted and metric not in ("auc", "macro"):
            metric = YARDSTICK.get(metric, metric).replace("-", "_")
            suffix = "" if average in ("binary", "multiclass") else "_" + average.split("_")[-1]
            assert metrics[metric + suffix] == published(entry), key
            compared += 1
    assert compared >= 7


@pytest.mark.parametrize("weights", [(), ("--weight", "weight")])
def test_yardstick_two_classes(fourfold, name, reference_data, sets, weights):
    columns = ["--score", "Class1", "--label", "truth", "--positive", "Class1", *weights]
    fourfold("send", name, reference_data / "yardstick_two_class_example.csv", *columns)
    values = sets["yardstick_two_class_example"]["published"]
    assert_yardstick(fourfold.metrics(name), values, bool(weights))


@pytest.mark.parametrize("weights", [(), ("--weight", "weight")])
def test_yardstick_four_classes(fourfold, name, reference_data, sets, weights):
    columns = ["--label", "obs", "--predicted", "pred", *weights]
    columns += [f"--class-score={one}={one}" for one in ("VF", "F", "M", "L")]
    fourfold("send", name, reference_data / "yardstick_hpc_cv.csv", *columns)
    assert_yardstick(fourfold.metrics(name), sets["yardstick_hpc_cv"]["published"], bool(weights))


def test_riskr(fourfold, name, reference_data, sets):
    fourfold("send", name, reference_data / "riskr_ks.csv", "--label", "target")
    metrics = fourfold.metrics(name)
    for key, entry in sets["riskr_ks"]["published"].items():
        assert metrics[key.replace("auc", "roc_auc")] == published(entry)


def test_census_with_the_labels_first(fourfold, name, reference_data):
    predictions = reference_data / "nannyml_census_predictions.csv"
    labels = reference_data / "nannyml_census_labels.csv"
    fourfold("label", name, labels, "--label", "employed")
    columns = ["--score", "predicted_probability", "--predicted", "prediction", "--id", "id"]
    fourfold("send", name, predictions, *columns, "--segment", "SEX")
    joined = pd.read_csv(predictions).merge(pd.read_csv(labels))
    slices = fourfold.json("report", name, "--by", "SEX")["slices"]
    for part, (_, rows) in zip(slices, joined.groupby("SEX"), strict=True):
        matrix = pd.crosstab(rows.employed, rows.prediction).to_numpy().tolist()
        assert [row["counts"] for row in part["confusion"]["rows"]] == matrix
        auc = roc_auc_score(rows.employed, rows.predicted_probability)
        assert part["metrics"]["roc_auc"]["value"] == pytest.approx(auc, abs=1e-6)


@pytest.mark.parametrize("judgements_first", [False, True])
@pytest.mark.parametrize(("grades", "least"), [("binary", 1), ("graded", 2)])
def test_trec(fourfold, name, reference_data, sets, grades, least, judgements_first):
    cutoffs = [f"--cutoff={depth}" for depth in (5, 10, 20, 100, 1000)]
    fourfold("monitor", "apply", name, *cutoffs, "--min-relevance", least)
    steps = [("send", "trec_adhoc_run.csv"), ("label", f"trec_adhoc_qrels_{grades}.csv")]
    for command, file in reversed(steps) if judgements_first else steps:
        fourfold(command, name, reference_data / file, "--list", "query", "--item", "doc")
    metrics = fourfold.metrics(name)
    values = sets["trec_eval"]["published"]
    keys = [key for key in values if grades in key and key.endswith("query=all")]
    assert len(keys) > 20
    for key in keys:
        metric = key.split()[-2]
        for theirs, ours in TREC.items():
            metric = metric.replace(theirs, ours)
        assert metrics[metric] == published(values[key]), key
