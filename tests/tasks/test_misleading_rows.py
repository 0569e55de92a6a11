"""Rows and labels that would give a wrong value if they were taken at face value. All simulated."""

import numpy as np
import pytest
from sklearn import metrics

import fourfold
import support
from operations.rig import Scrape

CLASSES = ["hate", "spam", "nude"]
IDS = np.arange(1_000)


def tags():
    random = np.random.default_rng(0)
    truth = random.random((len(IDS), 3)) < [0.05, 0.3, 0.1]
    return truth, (1 / (1 + np.exp(1.8 - 2.5 * truth - random.normal(size=truth.shape)))).round(3)


def by_class(matrix, classes=CLASSES):
    return dict(zip(classes, matrix.T, strict=False))


@pytest.fixture
def declare(shared_client):
    def new(kind, **settings):
        shared_client.apply_monitor(name := support.unique_name(), kind=kind, **settings)
        return shared_client.monitor(name)

    return new


@pytest.mark.parametrize("wild", ["label", "prediction"])
@pytest.mark.parametrize("rows", [50, 1_000])
def test_one_wild_row_does_not_make_a_bad_model_look_possibly_good(declare, wild, rows):
    random, monitor = np.random.default_rng(0), declare("regression", costs={"over": 1, "under": 1})
    truth = random.normal(40, 10, rows)
    predicted = truth + random.normal(20, 2, rows)
    (truth if wild == "label" else predicted)[0] = 1.8e9
    monitor.send(predicted, truth)
    report = monitor.report()
    for name in ("mae", "rmse", "expected_cost"):
        assert 17 < report.interval(name)[0] < 21
    assert report.interval("mape")[0] > 0.4
    assert report.interval("r2")[1] < 0.6
    low, high = report.interval("bias")
    assert high < 22 if wild == "label" else low > 17


def test_a_breached_gate_still_pages_after_a_wild_label(server, client):
    gates = ["mae<=3", "rmse<=4", "r2>=0.8", "both<=7"]
    both = {"name": "both", "weights": {"mae": 1, "rmse": 1}}
    client.apply_monitor("m", kind="regression", gates=gates, composites=[both])
    random = np.random.default_rng(0)
    truth = random.normal(30, 10, 1_000)
    client.monitor("m").send(truth + random.normal(20, 2, 1_000), np.r_[1.8e9, truth[1:]])
    assert [each.value for each in Scrape(server).find("gate_breached", window="1h")] == [1] * 4


@pytest.mark.parametrize(("shared_error", "exact_verdict"), [(5, "pass"), (5.001, "fail")])
def test_a_binned_quantile_has_no_verdict_on_a_limit_between_its_bounds(
    server, client, shared_error, exact_verdict
):
    random, gate = np.random.default_rng(0), "absolute_error_p90<=5"
    errors = np.where(random.random(2_000) < 0.15, shared_error, random.uniform(0, 5, 2_000))
    exact, binned = client.monitor("exact"), client.monitor("binned")
    for monitor, max_bins in [(exact, 2_048), (binned, 512)]:
        client.apply_monitor(monitor.name, kind="regression", max_bins=max_bins, gates=[gate])
        monitor.send(20 + errors, np.full(2_000, 20.0))
    assert exact.check(gate).verdict == exact_verdict
    check = binned.check()
    assert check.verdict == "too_little_data"
    (result,) = check.gates
    assert "from 5 to 5.03125" in result.reason and "`max_bins`" in result.reason
    assert binned.check("absolute_error_p90<=5.04").verdict == "pass"
    assert binned.check("absolute_error_p90<=4.99").verdict == "fail"
    gauge = Scrape(server).value("gate", monitor="binned", window="all", verdict="too_little_data")
    assert gauge == 1


def test_labels_that_come_sooner_for_small_predictions_are_declined(declare, shared_client):
    random, monitor = np.random.default_rng(0), declare("regression")
    predicted = random.uniform(15, 45, 2_000)
    truth = predicted * random.lognormal(0.15, 0.3, 2_000)
    arrived = truth < random.uniform(0, 60, 2_000)
    monitor.send(predicted, np.where(arrived, truth, np.nan))
    reason = monitor.report().reason("mae")
    assert "`label_delay`" in reason and "`unobserved: none`" in reason
    assert monitor.check("mae<=8").verdict == "too_little_data"
    assert monitor.curves().total.undefined["predicted_against_actual"] == reason
    shared_client.apply_monitor(monitor.name, unobserved="none")
    assert monitor.report()["mae"] == pytest.approx(abs(predicted - truth)[arrived].mean())
    with pytest.raises(fourfold.Error, match="can only be none"):
        declare("regression", unobserved="flagged")

    at_random = declare("regression")
    at_random.send(predicted, np.where(random.permutation(arrived), truth, np.nan))
    assert at_random.report()["mae"] == pytest.approx(abs(predicted - truth).mean(), rel=0.1)


def test_a_version_with_no_click_scores_zero_and_fails_its_gate(declare, shared_client):
    monitor = declare("ranking", gates=["ndcg@3>=0.1"])
    for version in "12":
        ids = [f"{version}-{number}" for number in range(100)]
        shared_client.monitor(monitor.name, version=version).send_lists([["a", "b"]] * 100, ids=ids)
    assert "no list has been judged" in monitor.report().reason("ndcg@3")
    monitor.send_judgements([f"1-{number}" for number in range(60)], ["a"] * 60, [1] * 60)
    report = monitor.report(version="2")
    assert (report["ndcg@3"], report["coverage"]) == (0, 0)
    assert monitor.check().verdict == "fail"


def test_an_empty_mapping_of_grades_is_no_judgement(declare, shared_client):
    monitor = declare("ranking", ranking={"judged_only": True})
    for relevance in ({}, {"a": 1}, {}, {"a": 0}, None):
        monitor.log_list(["a"], relevance=relevance)
    assert shared_client.flush()
    report = monitor.report()
    assert (report.predictions, report.labelled, report["ndcg"]) == (5, 2, 0.5)


def test_a_new_class_leaves_the_rows_that_never_scored_it_alone(declare, shared_client):
    (truth, scores), monitor = tags(), declare("multilabel", costs={"fp": 1, "fn": 1})
    old, new = (shared_client.monitor(monitor.name, version=version) for version in "12")
    old.send(class_scores=by_class(scores[:500, :2]), labels=truth[:500, :2])
    old.send(class_scores=by_class(scores[:100, :2]))
    new.send(class_scores=by_class(scores[500:]), labels=truth[500:])
    wrong = truth != (scores >= 0.5)
    assert monitor.report(version="1")["hamming_loss"] == pytest.approx(wrong[:500, :2].mean())
    total, own = monitor.report(), monitor.report(version="2")
    assert total["hamming_loss"] == pytest.approx((wrong.sum() - wrong[:500, 2].sum()) / 2_500)
    for name in ("flag_rate", "specificity", "accuracy", "prevalence", "tn", "expected_cost"):
        assert total[f"{name}[nude]"] == pytest.approx(own[f"{name}[nude]"])


def test_a_new_class_does_not_make_a_version_look_worse(declare, shared_client):
    (truth, scores), monitor = tags(), declare("multilabel")
    old, new = (shared_client.monitor(monitor.name, version=version) for version in "12")
    old.send(class_scores=by_class(scores[:, :2]), labels=truth[:, :2])
    new.send(class_scores=by_class(scores), labels=truth)
    comparison = shared_client.compare(
        old, new, ["accuracy", "f1_macro", "f1[spam]", "accuracy[spam]"]
    )
    for name in ("accuracy", "f1_macro"):
        assert "only one side has 'nude'" in comparison[name].difference.undefined
    with pytest.raises(fourfold.Error, match="of 'nude' for version '1': no rows have scores"):
        old.threshold(class_name="nude", cost_fp=1, cost_fn=1)
    for name in ("f1[spam]", "accuracy[spam]"):
        assert comparison[name].difference.HasField("value")
        assert comparison[name].difference.value == 0


@pytest.mark.parametrize(("rare_rows", "is_chance"), [(2, True), (40, False)])
def test_a_rare_class_that_one_side_lacks_by_chance_leaves_them_comparable(
    declare, shared_client, rare_rows, is_chance
):
    (truth, scores), monitor = tags(), declare("multilabel")
    old, new = (shared_client.monitor(monitor.name, version=version) for version in "12")
    for version in (old, new):  # Each row has scores only for its likely classes.
        version.send(class_scores=by_class(scores[:, :2]), labels=truth[:, :2])
    new.send(class_scores=by_class(scores[:rare_rows]), labels=truth[:rare_rows])
    difference = shared_client.compare(old, new, ["f1_micro"])["f1_micro"].difference
    assert difference.HasField("value") == is_chance


def test_a_true_class_with_no_score_is_a_miss_and_moves_no_share_of_rows(declare):
    (truth, scores), monitor = tags(), declare("multilabel")
    monitor.send(class_scores=by_class(scores[:500]), labels=truth[:500])
    monitor.send(class_scores=by_class(scores[500:, :2]), labels=by_class(truth[500:]))
    report, flagged = monitor.report(), scores[:500, 2] >= 0.5
    assert report["fn[nude]"] == truth[:, 2].sum() - (flagged & truth[:500, 2]).sum()
    assert report["flag_rate[nude]"] == pytest.approx(flagged.mean())
    assert report["prevalence[nude]"] == pytest.approx(truth[:500, 2].mean())


@pytest.mark.parametrize("scored", [0, 100])
def test_a_version_cannot_raise_its_averages_by_leaving_out_a_class(declare, scored):
    (truth, scores), monitor = tags(), declare("multilabel", classes=CLASSES)
    monitor.send(class_scores=by_class(scores[:scored]), labels=truth[:scored])
    monitor.send(class_scores=by_class(scores[scored:, :2]), labels=by_class(truth[scored:]))
    report = monitor.report()
    for name in ("roc_auc", "average_precision"):
        for average in ("macro", "micro"):
            assert "'nude' have no score" in report.reason(f"{name}_{average}")
    assert report["roc_auc[spam]"] == pytest.approx(
        metrics.roc_auc_score(truth[:, 1], scores[:, 1])
    )


def test_a_multiclass_average_is_undefined_where_a_true_class_has_no_scores(declare):
    (_, scores), monitor = tags(), declare("multiclass", classes=CLASSES)
    monitor.send(class_scores=by_class(scores[:, :2]), labels=np.resize(CLASSES, len(IDS)))
    for name in ("roc_auc_macro", "average_precision_weighted"):
        assert "'nude' have no score" in monitor.report().reason(name)


def test_labels_that_are_never_the_empty_set_are_declined(declare):
    (truth, _), monitor = tags(), declare("multilabel")
    scores, sent = np.random.default_rng(1).random(truth.shape), truth.any(axis=1)
    monitor.send(class_scores=by_class(scores), ids=IDS)
    monitor.send_labels(IDS[sent], by_class(truth[sent]))
    for name in ("precision[spam]", "precision_micro"):
        assert "send the empty set" in monitor.report().reason(name)
    with pytest.raises(fourfold.Error, match="send the empty set"):
        monitor.threshold(class_name="spam", cost_fp=1, cost_fn=1)
    monitor.send_labels(IDS, by_class(truth))
    expected = metrics.precision_score(truth, scores >= 0.5, average="micro")
    assert monitor.report()["precision_micro"] == pytest.approx(expected)


@pytest.mark.parametrize("reviewed", [[1], [0, 1, 2]])
def test_a_review_queue_has_the_precision_of_the_classes_that_it_reviews(declare, reviewed):
    (truth, scores), monitor = tags(), declare("multilabel")
    flagged = scores >= 0.5
    seen = flagged[:, reviewed].any(axis=1)
    monitor.send(class_scores=by_class(scores), labels=np.where(seen[:, None], truth, np.nan))
    report, each = monitor.report(), metrics.precision_score(truth, flagged, average=None)
    expected = {f"precision[{CLASSES[n]}]": each[n] if n in reviewed else None for n in range(3)}
    for average in ("micro", "macro"):
        of_all = metrics.precision_score(truth, flagged, average=average)
        expected[f"precision_{average}"] = of_all if len(reviewed) == 3 else None
    expected |= {"recall[spam]": None, "precision_weighted": None}
    assert {name: report[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("reported", [0, 5])
def test_a_queue_that_sends_only_its_flagged_rows_has_no_recall(declare, shared_client, reported):
    (truth, scores), monitor = tags(), declare("multilabel")
    sent = (scores >= 0.5).any(axis=1) | (reported > IDS)
    monitor.send(class_scores=by_class(scores[sent]), labels=truth[sent])
    report, precision = monitor.report(), metrics.precision_score(truth[:, 1], scores[:, 1] >= 0.5)
    assert "unflagged rows seem to be missing" in report.reason("recall_micro")
    assert report["precision[spam]"] == pytest.approx(precision)
    with pytest.raises(fourfold.Error, match="seem to be missing"):
        monitor.threshold(class_name="spam", cost_fp=1, cost_fn=1)
    shared_client.apply_monitor(monitor.name, unobserved="none")
    assert monitor.report()["recall_micro"] > 0.8


def test_a_flag_on_every_row_is_no_queue_if_the_threshold_or_the_labels_explain_it(declare):
    (truth, scores), lax, genres = (
        tags(),
        declare("multilabel", threshold=0.02),
        declare("multilabel"),
    )
    lax.send(class_scores=by_class(scores), labels=truth)
    one_each = scores == scores.max(axis=1, keepdims=True)
    genres.send(class_scores=by_class(one_each * 1.0), labels=one_each | truth)
    assert None not in (lax.report()["recall_micro"], genres.report()["recall_micro"])


def test_a_table_of_labels_that_lacks_a_class_is_refused(declare):
    (truth, scores), monitor = tags(), declare("multilabel")
    with pytest.raises(fourfold.InvalidInput, match="no column for 'nude'"):
        monitor.send(class_scores=by_class(scores), labels=by_class(truth[:, :2]))
    monitor.send(class_scores=by_class(scores), ids=IDS)
    for columns in (["hate", "nude"], ["hate", "spma", "nude"]):
        with pytest.raises(fourfold.InvalidInput, match="no column for 'spam'"):
            monitor.send_labels(IDS, by_class(truth, columns))
    with pytest.raises(fourfold.InvalidInput, match="no column for 'spam', 'nude'"):
        monitor.commit({"labels/0": (0, 1)}).send_labels([0], {"hate": [1]})
    assert monitor.report().labelled == 0
    assert monitor.send_labels(IDS, by_class(truth, ["Hate", "spam ", "nude"])).accepted == len(IDS)
