"""Whatever is asked of whatever monitor, the answer is sound or the error is the caller's."""

import math
import random
import re

import grpc
import numpy as np
import pytest

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LARGEST = np.finfo(float).max
USUAL = [0.0, 0.01, 0.3, 0.5, 0.9, 1.0]
ODD = [-1.0, 40.0, 5e-324, 1e15, -1e15, LARGEST, -LARGEST, math.inf, math.nan]
METRICS = ["accuracy", "recall[1]", "f1_macro", "log_loss", "psi", "cost", "coverage", "mcc", "r2"]
ODD_METRICS = [
    "",
    "roc_auc",
    "ndcg@10",
    "ndcg@",
    "ndcg@٣",
    "recall[",
    "f1[x]",
    "gauc",
    "tp",
    "mine",
]
CALLERS = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
}


@pytest.fixture(scope="module")
def monitors(shared_client):
    rng, names = np.random.default_rng(0), []

    def declared(**settings):
        names.append(support.unique_name())
        shared_client.apply_monitor(names[-1], **settings)
        return shared_client.monitor(names[-1])

    def rows(count):
        return {"labels": rng.integers(0, 2, count), "segments": {"k": rng.integers(0, 2, count)}}

    for empty in ({}, {"kind": "multiclass"}, {"kind": "ranking"}, {"positive": "1"}):
        declared(**empty)
    declared(classes=list("012"))
    declared().send([0.5])
    declared().send([0.0, 1.0], [1, 0], groups=["g", "g"])
    declared().send(predicted=[0, 1, 1], **rows(3))
    declared(threshold=1).send([-LARGEST, LARGEST, 0, 5e-324], [0, 1, 1, 0])
    declared(max_bins=16).send([LARGEST, -LARGEST, *rng.normal(size=198) * 1e307], **rows(200))
    for weights in ([0.0], [5e-324, 1e-200], [1e15, 1e-15, 0]):
        columns = {"weights": rng.choice(weights, 120), "groups": rng.integers(1, 9, 120)}
        declared(reference={}).send(rng.random(120), **columns, **rows(120))
    declared(max_bins=600, costs={"fp": 1, "fn_share": 1}).send(
        rng.random(900), amounts=rng.choice([0, 1e15], 900), **rows(900)
    )
    scores = dict(zip("012", rng.dirichlet([1, 1, 1], 120).T, strict=True))
    declared(cost_matrix={"default_mistake": 2}).send(class_scores=scores, **rows(120))
    declared().send(class_scores={"0": [9.0], "1": [-4.0], "2": [0.0]})
    some = {"labels": rng.choice([0, 1, np.nan], 300), "segments": {"k": rng.integers(0, 2, 300)}}
    for side, decisions in (("flagged", None), ("passed", rng.choice(["0", "1", "?"], 300))):
        mirrored = {"lower_is_positive": side == "passed", "abstain": ["?"], "max_bins": 64}
        hiding = declared(unobserved=side, label_delay="1h", **mirrored)
        hiding.send(
            rng.random(300), predicted=decisions, times=rng.choice([1e9, np.nan], 300), **some
        )
    declared(unobserved="flagged").send(predicted=rng.integers(0, 2, 300), **some)
    declared().send_lists(relevance=[[1, 0, 2, 0], [], [0]], segments={"k": [0, 1, 1]})
    for kind in ("multilabel", "regression"):
        declared(kind=kind)
    for weights in ([1.0], [0.0], [5e-324, 1e-200], [1e15, 1e-15, 0]):
        common = {"weights": rng.choice(weights, 120), "segments": {"k": rng.integers(0, 2, 120)}}
        tags = declared(kind="multilabel", reference={}, class_costs={"1": {"fp": 1, "fn": 2}})
        tags.send(class_scores=scores, labels=rng.random((120, 3)) < [0, 0.5, 1], **common)
        numbers = declared(kind="regression", reference={}, costs={"over": 1e15}, max_bins=16)
        numbers.send(*rng.choice([-1e30, 1e30, 5e-324, 1e-15, 3], (2, 120)), **common)
    declared(kind="multilabel").send(class_scores={"0": [0.5], "1": [0.1]})
    declared(kind="regression").send([0.0], [0.0])
    return names


def fill(message, monitors, dice):
    """Sets some fields at random: mostly to usual values, so that many requests are answered."""

    def pick(usual, odd):
        return dice.choice(odd if dice.random() < 0.12 else usual)

    def value(field):
        if field.name in ("metric", "metrics"):
            return pick(METRICS, ODD_METRICS)
        if field.enum_type:
            return pick(list(field.enum_type.values_by_number), [-1, 99])
        if field.type == field.TYPE_UINT32:
            return pick([40, 50], [1, 2, 3, 2**32 - 1])
        if field.type == field.TYPE_BOOL:
            return dice.random() < 0.5
        if field.type == field.TYPE_STRING:
            return "k" if field.name == "by" else pick(["1"], ["0", "2", "", "mine"])
        return pick(USUAL, ODD)

    if isinstance(message, pb.Selection):
        message.monitor = dice.choice(monitors)
        message.early = dice.random() < 0.3
        if dice.random() < 0.2:
            message.half_life.seconds = dice.choice([1, 3_600])
        return
    if isinstance(message, pb.Composite):
        message.name = "mine"
        message.weights.update({pick(METRICS, ODD_METRICS): pick(USUAL, ODD) for _ in range(2)})
        return
    needed = {"selection", "baseline", "candidate", "metric", "at_least", "resamples", "fn"}
    if isinstance(message, pb.GetThresholdRequest) and dice.random() < 0.7:
        needed.add("costs")
    for field in message.DESCRIPTOR.fields:
        if field.name == "every" or (field.name not in needed and dice.random() > 0.3):
            continue
        if re.search("review|share|over|under", field.name) and dice.random() > 0.3:
            continue  # Most monitors and options rule these out.
        target = getattr(message, field.name)
        if field.message_type:
            fill(target.add() if field.is_repeated else target, monitors, dice)
        elif field.is_repeated:
            target.append(value(field))
        else:
            setattr(message, field.name, value(field))


def assert_sound(message):
    if isinstance(message, pb.Value):
        assert message.HasField("value") != bool(message.undefined)
        if message.HasField("ci_low"):
            assert message.ci_low <= message.value <= message.ci_high
        if message.HasField("bound_low"):
            assert message.bound_low <= message.value <= message.bound_high
    for field, content in message.ListFields():
        items = content if field.is_repeated else [content]
        for item in items.values() if hasattr(items, "values") else items:
            if isinstance(item, float):
                assert math.isfinite(item), field.full_name
            elif hasattr(item, "ListFields"):
                assert_sound(item)


@pytest.mark.parametrize("method", ["GetReport", "GetThreshold", "GetCurves", "Compare"])
def test_random_requests(shared_stub, monitors, method):
    dice, answered = random.Random(1), 0
    for _ in range(500 if method == "GetThreshold" else 250):  # Most of those are declined.
        request = getattr(pb, f"{method}Request")()
        if method == "Compare":
            request.bootstrap.resamples = 40
        fill(request, monitors, dice)
        try:
            response = getattr(shared_stub, method)(request, timeout=30)
        except grpc.RpcError as error:
            assert error.code() in CALLERS, request
        else:
            assert_sound(response)
            answered += 1
    assert answered > 20


def test_work_past_the_limits_is_refused(monitor, rng):
    monitor.send(
        rng.random(40_000), rng.integers(0, 2, 40_000), segments={"k": np.arange(40_000) % 40}
    )
    with pytest.raises(fourfold.Error, match=r"at most [\d,]+ resamples, or fewer slices"):
        monitor.report(by="k", bootstrap={"resamples": 10_000})
    with pytest.raises(fourfold.Error, match=r"at most [\d,]+ points, or fewer slices"):
        monitor.curves(by="k", points=20_000)


def test_a_ranking_monitor_has_no_threshold(monitor):
    monitor.send_lists(relevance=[[1, 0]])
    with pytest.raises(fourfold.Error, match="ranking monitor"):
        monitor.threshold(rule="youden")
