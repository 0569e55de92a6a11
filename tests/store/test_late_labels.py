import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fourfold
import support

DAY = 86_400


def assert_scores_equal(part, rows):
    truth, score = rows.employed, rows.predicted_probability
    counts = metrics.confusion_matrix(truth, rows.prediction, labels=[0, 1]).ravel().tolist()
    assert [part[name] for name in ("tn", "fp", "fn", "tp")] == counts
    if truth.nunique() == 2:
        fpr, tpr, _ = metrics.roc_curve(truth, score)
        assert part["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, score), abs=1e-6)
        assert part["ks"] == pytest.approx(abs(tpr - fpr).max(), abs=5e-4)
        precision = metrics.average_precision_score(truth, score)
        assert part["average_precision"] == pytest.approx(precision, abs=5e-4)


@pytest.mark.parametrize("labels_first", [False, True])
def test_census_equals_a_pandas_join_across_a_kill(reference_data, store, tmp_path, labels_first):
    predictions, labels = (
        pd.read_csv(reference_data / f"nannyml_census_{name}.csv").sample(frac=1, random_state=seed)
        for seed, name in enumerate(["predictions", "labels"])
    )
    steps = [
        lambda census: census.send(
            predictions.predicted_probability,
            predicted=predictions.prediction,
            ids=predictions.id,
            segments={"sex": predictions.SEX, "race": predictions.RAC1P},
        ),
        lambda census: census.send_labels(labels.id, labels.employed),
    ]
    first, second = steps[::-1] if labels_first else steps
    with support.ServerProcess(tmp_path, "--store", store) as server:
        with fourfold.Client(server.address) as client:
            first(client.monitor("census"))
        server.kill()
        server.start()
        with fourfold.Client(server.address) as client:
            second(client.monitor("census"))
            report = client.monitor("census").report(by=["sex", "race"])
    joined = predictions.merge(labels, on="id")
    assert report.labelled == len(joined) == 69_126
    assert (report.status.waiting, report.status.unmatched_labels) == (0, 0)
    assert_scores_equal(report, joined)
    groups = {(str(sex), str(race)): rows for (sex, race), rows in joined.groupby(["SEX", "RAC1P"])}
    assert len(report.slices) == len(groups)
    for part in report.slices:
        assert_scores_equal(part, groups[part.segments["sex"], part.segments["race"]])


def test_a_repeated_id_counts_once_and_the_last_label_wins(client):
    fraud = client.monitor("fraud")
    assert fraud.send([0.9, 0.9], ids=["tx", "tx"]).duplicates == 1
    assert fraud.send([0.9], ids=["tx"]).duplicates == 1
    fraud.label("tx", 0)
    fraud.label("tx", 1)
    client.flush()
    report = fraud.report()
    assert (report.predictions, report["tp"], report["fp"], report.status.duplicates) == (
        1,
        1,
        0,
        2,
    )


def test_ids_belong_to_their_monitor_and_go_with_it(client, server):
    client.monitor("a").send([0.9], ids=["007"])
    client.monitor("a").send_labels(["7"], [1])
    client.monitor("b").send_labels(["007"], [1])
    assert client.monitor("a").report().labelled == 0
    client.delete_monitor("b")
    server.run_upkeep()
    client.monitor("b").send([0.9], ids=["007"])
    assert client.monitor("b").report().labelled == 0
    client.monitor("a").send_labels(["007"], [1])
    assert client.monitor("a").report().labelled == 1


def test_labels_sent_before_the_monitor_has_classes_wait_by_name(client):
    random = np.random.default_rng(1)
    names = np.array(["cat", "dog", "fox"])
    scores, truth = random.dirichlet([1, 1, 1], 300), random.integers(0, 3, 300)
    ids = [f"row-{n}" for n in range(300)]
    pets = client.monitor("pets")
    pets.send_labels([*ids, "stray"], [*names[truth], "cow"])
    assert pets.report().status.unmatched_labels == 301
    pets.send(class_scores=dict(zip(names, scores.T, strict=True)), ids=ids)
    pets.send(class_scores={"fox": [1], "dog": [0], "cat": [0]}, ids=["stray"])
    report = pets.report()
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(truth, scores.argmax(axis=1)))
    expected = metrics.roc_auc_score(truth, scores, multi_class="ovr")
    assert report["roc_auc_macro"] == pytest.approx(expected, abs=1e-12)
    assert (report.predictions, report.labelled, report.status.rejected) == (301, 300, 1)
    assert "unknown class 'cow'" in report.status.recent_errors[0]


def test_label_lag_is_measured_from_the_event(client, clock):
    fraud = client.monitor("fraud")
    fraud.send([0.5] * 100, ids=range(100))
    clock.advance(2 * DAY)
    fraud.send_labels(range(90), [0] * 90)
    clock.advance(28 * DAY)
    fraud.send_labels(range(90, 100), [1] * 10)
    status = fraud.report().status
    assert status.label_lag_median_seconds == pytest.approx(2 * DAY, rel=0.1)
    assert status.label_lag_p95_seconds == pytest.approx(30 * DAY, rel=0.1)


def test_a_correction_is_taken_from_the_decision_that_was_made_at_the_time(client):
    fraud = client.monitor("fraud")
    client.apply_monitor("fraud", threshold=0.3)
    fraud.send([0.4], [0], ids=["tx"])
    client.apply_monitor("fraud", threshold=0.8)
    fraud.send_labels(["tx"], [1])
    report = fraud.report()
    assert [report[name] for name in ("tp", "fp", "fn", "tn")] == [1, 0, 0, 0]


def test_an_item_keeps_its_highest_grade_until_it_is_retracted(client):
    client.apply_monitor("feed", ranking={"min_relevance": 2})
    feed = client.monitor("feed")
    feed.send_lists([["a", "b"]], ids=["list"])
    feed.send_judgements(["list"] * 3, ["a", "a", "b"], [3, 1, 2])
    assert feed.report()["mrr"] == 1
    with feed.upload() as upload:
        upload.send_judgements(["list"], ["a"], retract=True)
        upload.send_judgements(["list"], ["a"], [1])
    assert feed.report()["mrr"] == 0.5


def test_a_label_without_a_time_follows_one_from_a_clock_that_is_ahead(client, clock):
    fraud, search = client.monitor("fraud"), client.monitor("search")
    fraud.send([0.9], ids=["a"])
    fraud.send_labels(["a"], [0], times=[clock() + 600])
    assert fraud.send_labels(["a"], [1]).labels_changed == 1
    assert fraud.report()["tp"] == 1
    search.send_lists([["x"]], ids=["a"])
    search.send_judgements(["a"], ["x"], [1], times=[clock() + 600])
    search.send_judgements(["a"], ["x"], retract=True)
    assert search.report().labelled == 0
