"""A list that was judged irrelevant differs from one that was never judged."""

import pytest
import pytrec_eval

import support

GRADES = {"a": {"u": 0, "v": 2}, "b": {"u": 0}, "c": {"x": 1}}
RUN = {name: {"u": 3.0, "v": 2.0, "w": 1.0} for name in "abcde"}


def test_judged_only_equals_trec_eval_and_can_change_at_any_time(shared_client):
    monitor = shared_client.monitor(support.unique_name())
    monitor.send_lists([["u", "v", "w"]] * 5, ids=list(RUN), segments={"id": list(RUN)})
    assert "no list has been judged" in monitor.report().reason("ndcg")
    rows = [(id_, item, grade) for id_, each in GRADES.items() for item, grade in each.items()]
    monitor.send_judgements(*zip(*rows, strict=True))
    results = pytrec_eval.RelevanceEvaluator(GRADES, {"ndcg", "map"}).evaluate(RUN)
    for judged_only, lists, unjudged in [(False, len(RUN), 0), (True, len(results), None)]:
        shared_client.apply_monitor(monitor.name, ranking={"judged_only": judged_only})
        report = monitor.report(by="id")
        assert (report.labelled, report["coverage"]) == (3, 3 / 5)
        for name in ("ndcg", "map"):
            assert report[name] == pytest.approx(sum(r[name] for r in results.values()) / lists)
        assert report["head_precision"] == pytest.approx(1 / 3 / lists)
        assert [part["mrr"] for part in report.slices] == [0.5, 0, 0, unjudged, unjudged]
    monitor.send_judgements(["b"], ["u"], retract=True)
    monitor.send_lists(relevance=[[0, 0], [0, 0]])
    assert monitor.report()["coverage"] == 4 / 7


def test_a_list_that_brought_zeros_is_unjudged_once_all_its_items_are_retracted(shared_client):
    shared_client.apply_monitor(name := support.unique_name(), ranking={"judged_only": True})
    monitor = shared_client.monitor(name)
    monitor.send_lists([["u", "v"]] * 2, relevance=[[1, 0], [1, 0]], ids=["kept", "retracted"])
    for item, labelled, mrr in [("u", 2, 0.5), ("v", 1, 1)]:
        monitor.send_judgements(["retracted"], [item], retract=True)
        report = monitor.report()
        assert (report.labelled, report["mrr"]) == (labelled, mrr)


@pytest.mark.parametrize("retracted_first", [False, True])
def test_only_the_items_that_came_with_a_zero_need_retracting(shared_client, retracted_first):
    monitor = shared_client.monitor(support.unique_name())
    ids, grades = ["part", "whole", "one left"], [[0, float("nan")], [0, 0], [0, 0]]
    steps = [
        lambda: monitor.send_lists([["u", "v"]] * 3, relevance=grades, ids=ids),
        lambda: monitor.send_judgements([*ids, "whole"], ["u", "u", "u", "v"], retract=True),
    ]
    for step in reversed(steps) if retracted_first else steps:
        step()
    assert (monitor.report().predictions, monitor.report().labelled) == (3, 1)


def test_pairs_leave_out_the_lists_that_were_never_judged(shared_client):
    name = support.unique_name()
    shared_client.apply_monitor(name, ranking={"judged_only": True})
    versions = [shared_client.monitor(name, version=v, shadow=v == "2") for v in "12"]
    for version, items in zip(versions, (["u", "v"], ["v", "u"]), strict=True):
        version.send_lists([items] * 5, ids=list(RUN))
    versions[0].send_judgements(["a", "b"], ["v", "u"], [1, 0])
    comparison = shared_client.compare(*(v.select() for v in versions), metrics=["mrr"])
    assert (comparison.pairing.labelled, comparison["mrr"].difference.value) == (2, 0.25)
