"""Classes that come and go, against scikit-learn."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score

import fourfold
import support


@pytest.fixture
def monitor(shared_client):
    return shared_client.monitor(support.unique_name())


def classes(client, monitor):
    return list(client.get_monitor(monitor.name).monitor.classes)


@pytest.mark.parametrize(
    "predicted", [["cat", "dog", "bird"], [1, 0, 7], [1, 2, 3], ["Yes", "no", "maybe"], [0, -1, 1]]
)
@pytest.mark.parametrize("cuts", [(), (1,), (2,), (1, 2), "logged"])
def test_undeclared_classes_grow_whatever_the_batching(shared_client, monitor, predicted, cuts):
    ids, labels = ["a", "b", "c"], [predicted[0], predicted[2], predicted[2]]
    if cuts == "logged":
        for id_, name in zip(ids, predicted, strict=True):
            monitor.log(predicted=name, id=id_)
        assert shared_client.flush()
    else:
        for start, stop in itertools.pairwise([0, *cuts, 3]):
            assert not monitor.send(predicted=predicted[start:stop], ids=ids[start:stop]).rejected
            assert monitor.report().predictions == stop
    monitor.send_labels(ids, labels)
    report = monitor.report()
    assert sorted(classes(shared_client, monitor)) == sorted(map(str, predicted))
    assert report["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    for name in (predicted[0], predicted[2]):
        expected = f1_score(labels, predicted, labels=[name], average="macro")
        assert report[f"f1[{name}]"] == pytest.approx(expected)


def test_what_is_no_class_does_not_become_one(shared_client, monitor):
    shared_client.apply_monitor(monitor.name, abstain=["review"])
    result = monitor.send(predicted=["cat", "Review", "dog", "x" * 200], ids=list("abcd"))
    assert monitor.send(predicted=[" CAT"]).accepted == 1
    assert (result.rejected, monitor.send_labels(["a"], ["catt"]).rejected) == (1, 1)
    assert classes(shared_client, monitor) == ["cat", "dog"]
    shared_client.apply_monitor(monitor.name, classes=["dog", "cat"])
    assert "unknown class 'fox'" in monitor.send(predicted=["fox"]).errors[0].reason


def test_a_scored_binary_monitor_stays_binary(monitor):
    monitor.send([0.9], predicted=[1])
    assert monitor.send(predicted=[0, 2]).rejected == 1


def test_history_stays_as_score_columns_come_and_go(server, client, clock):
    rng, monitor, eras = np.random.default_rng(0), client.monitor("m", classes=list("abc")), []
    many = [f"new-{number}" for number in range(70)]  # Too many for the bins and shards there were.
    for era, names in enumerate([list("abc"), list("dcba"), list("bcd"), ["b", *many]]):
        scores = dict(zip(names, rng.dirichlet(np.ones(len(names)), 3_000).T, strict=True))
        ids, shops = [f"{era}-{row}" for row in range(3_000)], np.arange(3_000) % 8
        assert not monitor.send(class_scores=scores, ids=ids, segments={"shop": shops}).rejected
        eras.append((ids, rng.choice(list("abcd"), 3_000), scores))
        clock.advance(700)
        server.run_upkeep()
    for ids, labels, _ in eras:
        monitor.send_labels(ids, labels)

    report = monitor.report(where={"shop": 7})
    assert classes(client, monitor) == [*"abcd", *many]
    for name in "abcd":
        rows = [(labels[7::8] == name, s[name][7::8]) for _, labels, s in eras if name in s]
        expected = roc_auc_score(*map(np.concatenate, zip(*rows, strict=True)))
        assert report[f"roc_auc[{name}]"] == pytest.approx(expected)
        assert report[f"scored[{name}]"] == 375 * len(rows)
    assert "750 for 'a'" in {found.code: found.text for found in report.findings}["partly_scored"]
    assert "no score for their true class" in report.value("log_loss").undefined
    right = [np.array([*s])[np.argmax([*s.values()], axis=0)] == labels for _, labels, s in eras]
    assert monitor.report()["accuracy"] == pytest.approx(np.mean(right))
    assert set(monitor.lookup("2-0").predictions[0].class_scores) == set("bcd")


def test_a_class_that_some_rows_leave_out_takes_no_metric_from_the_rest(shared_client, monitor):
    rng, first = np.random.default_rng(0), shared_client.monitor(support.unique_name())
    eras, everyone = [], list("abcd")
    for version, names in {"1": "abc", "2": "bcd"}.items():
        scores = rng.dirichlet(np.ones(3), 400)
        labels = [rng.choice(list(names), p=row) for row in scores]
        for to in (monitor, first) if version == "1" else (monitor,):
            by_class = dict(zip(names, scores.T, strict=True))
            to.send(class_scores=by_class, labels=labels, segments={"version": version})
        eras.append((labels, np.insert(scores, 3 if version == "1" else 0, 0, axis=1)))
    labels, scores = map(np.concatenate, zip(*eras, strict=True))

    report = monitor.report(by="version", reference=first.name, bootstrap=50)
    slices = [
        (report, slice(None)),
        (report.slices[0], slice(400)),
        (report.slices[1], slice(400, None)),
    ]
    for part, rows in slices:
        errors = scores[rows] - (labels[rows, None] == everyone)
        assert part["brier"] == pytest.approx((errors**2).sum(axis=1).mean())
        assert part["log_loss"] == pytest.approx(
            log_loss(labels[rows], scores[rows], labels=everyone)
        )
        assert 0 < part["ece"] < 0.1 and part["psi"] < 0.1 and part["psi[d]"] is None
    second = report.slices[1]
    assert (second["scored[a]"], second["roc_auc[a]"]) == (0, None)
    assert second["roc_auc[d]"] == pytest.approx(
        roc_auc_score(labels[400:] == "d", scores[400:, 3])
    )
    assert "no row has a score" in monitor.curves(class_name="a").total.undefined["roc"]
    with pytest.raises(fourfold.Refused):
        monitor.threshold(class_name="a", rule="youden")


def test_another_models_classes_are_refused(shared_client, monitor):
    monitor.send(class_scores={"cat": [0.5], "dog": [0.3], "fox": [0.2]})
    with pytest.raises(fourfold.Refused, match="none of the classes"):
        monitor.send(class_scores={"spam": [0.5], "ham": [0.5]})
    with pytest.raises(fourfold.Refused, match="list them beside those"):
        shared_client.apply_monitor(monitor.name, classes=["spam", "ham"])
    assert classes(shared_client, monitor) == ["cat", "dog", "fox"]


@pytest.mark.parametrize("cuts", [(), (1,), (3,)])
@pytest.mark.parametrize("predicted", [["cat", "dog", "fox", "owl"], ["no", "yes", "yes", "maybe"]])
def test_early_labels_count_whatever_the_batching(monitor, predicted, cuts):
    ids = list("wxyz")
    monitor.send_labels(ids, predicted[::-1])
    for start, stop in itertools.pairwise([0, *cuts, 4]):
        monitor.send(predicted=predicted[start:stop], ids=ids[start:stop])
    report = monitor.report()
    assert (report.labelled, report["accuracy"]) == (4, accuracy_score(predicted[::-1], predicted))


@pytest.mark.parametrize("cuts", [(), (1,)])
def test_rows_with_scores_name_no_class_whatever_the_batching(shared_client, monitor, cuts):
    predicted, labels = list("ada"), list("daa")
    for start, stop in itertools.pairwise([0, *cuts, 3]):
        scores = {name: [0.3] * (stop - start) for name in "abc"}
        monitor.send(
            class_scores=scores, predicted=predicted[start:stop], labels=labels[start:stop]
        )
    assert (monitor.report().predictions, classes(shared_client, monitor)) == (1, list("abc"))
