"""Bulk calls and queries, through a real server."""

import numpy as np
import pytest
from sklearn import metrics

import fourfold
import support


@pytest.fixture
def monitor(shared_client):
    return shared_client.monitor(support.unique_name())


def simulate(rows):
    random = np.random.default_rng(0)
    scores = random.random(rows).round(3)
    return scores, random.random(rows) < scores


def test_errors_are_numbered_over_the_whole_call(monitor, caplog):
    scores, labels = simulate(600_000)
    bad = [3, 599_998]
    scores[bad] = np.nan
    result = monitor.send(scores=scores, labels=labels)
    assert (result.accepted, result.rejected) == (599_998, 2)
    assert [error.row for error in result.errors] == bad
    assert "2 rejected; row 3:" in caplog.text
    expected = metrics.roc_auc_score(np.delete(labels, bad), np.delete(scores, bad))
    assert monitor.report()["roc_auc"] == pytest.approx(expected, abs=1e-12)


def test_a_row_too_large_for_any_batch_is_rejected_alone(monitor):
    result = monitor.send(scores=[0.1, 0.2, 0.3], ids=["a", "b" * (5 << 20), "c"])
    assert (result.accepted, result.rejected, result.errors[0].row) == (2, 1, 1)


def test_nothing_to_send(monitor):
    assert monitor.send(scores=np.array([]), labels=[]) == fourfold.SendResult()


def test_labels_duplicates_and_retractions(monitor):
    assert monitor.send(scores=[0.9, 0.1, 0.9], ids=[1, 2, 1]).duplicates == 1
    monitor.send_labels(ids=["1", "2"], labels=[1, 0])
    assert monitor.report()["roc_auc"] == 1
    monitor.retract_labels(ids=np.array([1]))
    report = monitor.report()
    assert (report.predictions, report.labelled, report["roc_auc"]) == (2, 1, None)
    assert report.reason("roc_auc") in repr(report)


def test_an_interrupted_upload_can_be_repeated(monitor):
    scores, labels = simulate(3000)

    def upload(stop_after):
        with monitor.upload(key="file-1") as upload:
            for start in range(0, 3000, 1000):
                if start == stop_after:
                    support.wait_until(lambda: upload.result.accepted == stop_after)
                    raise KeyboardInterrupt
                upload.send(scores[start : start + 1000], labels[start : start + 1000])
        return upload.result

    with pytest.raises(KeyboardInterrupt):
        upload(stop_after=2000)
    assert upload(stop_after=None) == fourfold.SendResult(accepted=3000, resent=2000)
    assert monitor.report().predictions == 3000


def test_a_refused_batch_raises_and_the_next_call_works(monitor):
    monitor.send(scores=[0.5])
    with pytest.raises(fourfold.Refused):
        monitor.send_lists(items=[["a"]])
    monitor.send(scores=[0.5])
    assert monitor.report().predictions == 2


def test_named_classes_need_no_declaration(monitor):
    monitor.send(predicted=[*"aabb"], labels=[*"aabc"])
    report = monitor.report()
    assert (report["precision_macro"], report["recall[b]"]) == (0.5, 1)
    assert report["precision[c]"] is None
    with pytest.raises(KeyError, match="did you mean 'accuracy'"):
        report["acuracy"]


def test_lists_and_judgements(monitor, shared_client):
    shared_client.apply_monitor(monitor.name, ranking={"cutoffs": [2], "gains": {"click": 1}})
    monitor.send_lists(items=[["x", "a"]], scores=[[0.1, 0.9]], ids=["q"])
    monitor.send_judgements(ids=["q", "q"], items=["a", "b"], events=["click", "click"])
    assert monitor.report()["ndcg@2"] == pytest.approx(0.6131, abs=1e-4)
    monitor.send_judgements(ids=["q"], items=["b"], retract=True)
    assert monitor.report()["ndcg@2"] == 1


def test_threshold(monitor):
    monitor.send(scores=[0.2, 0.7, 0.1, 0.4, 0.5], labels=[1, 1, 0, 0, 0], amounts=[100] * 5)
    answer = monitor.threshold(cost_fp=1, cost_fn=5)
    assert (answer.best.threshold, answer.best.cost, answer.apparent_saving) == (0.2, 2, 4)
    assert repr(answer).splitlines()[1].split()[:6] == ["best", "0.2", "2", "2", "0", "1"]
    assert monitor.threshold(cost_fp=1, cost_fn_share=0.05).best == answer.best
    assert monitor.threshold(min_precision=1).best.threshold == 0.7
    assert monitor.threshold(rule="youden").saving is None


def test_slices_gates_curves_and_comparisons(monitor, shared_client):
    scores, labels = simulate(2000)
    version = np.arange(2000) % 2
    monitor.send(scores, labels, segments={"version": version, "app": "\u202eios"})
    aucs = [metrics.roc_auc_score(labels[version == v], scores[version == v]) for v in (0, 1)]

    report = monitor.report(since="1h", by=["app", "version"], gates="roc_auc>=0.6")
    assert [one["roc_auc"] for one in report.slices] == pytest.approx(aucs)
    low, high = report.interval("roc_auc")
    assert low < report["roc_auc"] < high
    assert "app=\\u202eios version=1" in repr(report)
    assert "roc_auc >= 0.6  pass" in repr(report)

    assert monitor.check("roc_auc>=0.6", "f1>=0.1")
    failed = monitor.check(gates=["roc_auc>=0.99"])
    assert (bool(failed), failed.verdict) == (False, "fail")
    assert 2 <= len(monitor.curves(points=10).total.roc) <= 10

    sides = [monitor.select(where={"version": v}) for v in (0, 1)]
    comparison = shared_client.compare(*sides, metrics="roc_auc")
    assert comparison["roc_auc"].difference.value == pytest.approx(aucs[1] - aucs[0])
    assert f"{aucs[0]:.4g}" in repr(comparison)


def test_watch(monitor):
    monitor.send(scores=[0.5])
    reports = monitor.watch(interval=0.1)
    assert next(reports).predictions == 1
    monitor.send(scores=[0.5])
    assert next(reports).predictions == 2


def test_managing_monitors(shared_client):
    name = support.unique_name()
    shared_client.apply_monitor(name, classes=["ok", "fraud"], positive="fraud", label_delay="1d")
    assert shared_client.get_monitor(name).monitor.label_delay.seconds == 86400
    assert name in [summary.monitor.name for summary in shared_client.list_monitors()]
    shared_client.delete_monitor(name)
    with pytest.raises(fourfold.NotFound, match=name):
        shared_client.get_monitor(name)
