"""Each fault is named, and costs no other row, batch or producer."""

import math
import time

import grpc
import pytest

from fourfold.v1 import metrics_pb2 as pb


def text(*values):
    return {"values": values}


def ingest(stub, *batches):
    requests = [pb.IngestRequest(batch=pb.Batch(**{"monitor": "m", **b})) for b in batches]
    return [response.ack for response in stub.Ingest(iter(requests))]


GOOD = {"predictions": {"scores": [0.9, 0.1], "labels": text("1", "0")}}
GOOD_LIST = {"lists": {"lengths": [1, 1], "relevance": [1, 0]}}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"scores": [0.9, math.nan, 0.1]}, "the score is NaN"),
        ({"scores": [0.9, -math.inf, 0.1]}, "the score is infinite"),
        ({"labels": text("1", "maybe", "0")}, "unknown class 'maybe'"),
        ({"predicted": text("1", "2", "0")}, "unknown class '2'"),
        ({"labels": text("1", "a\0b", "0")}, "contains NUL"),
        ({"weights": [1, -1, 1]}, "the weight is negative"),
        ({"weights": [1, math.inf, 1]}, "the weight is above 1e15"),
        ({"amounts": [1, math.nan, 1]}, "the amount is NaN"),
        ({"times": [1, time.time() * 1000, 1]}, "milliseconds sent as seconds"),
        ({"times": [1, time.time() + 86_400, 1]}, "more than an hour in the future"),
        ({"times": [1, -5, 1]}, "before 1970"),
        ({"segments": [{"name": "k", "column": text("a", "b\0", "")}]}, "contains NUL"),
        ({"segments": [{"name": "k", "column": text("a", "b" * 200, "")}]}, "longer than 128"),
        ({"scores": [], "predicted": text("1", "", "0")}, "no score and no predicted class"),
    ],
)
def test_a_bad_row_is_rejected_alone(stub, client, columns, cause):
    rows = {"scores": [0.9, 0.5, 0.1], "labels": text("1", "1", "0"), **columns}
    before, ack, after = ingest(stub, GOOD, {"predictions": rows}, GOOD)
    assert (before.accepted, ack.accepted, ack.rejected, after.accepted) == (2, 2, 1, 2)
    assert [(error.row, cause in error.reason) for error in ack.errors] == [(1, True)]
    report = client.monitor("m").report()
    assert (report.predictions, report["accuracy"], report["roc_auc"]) == (6, 1, 1)
    assert report.status.rejected == 1


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"predictions": {"scores": [1, 2], "labels": text("1")}}, "scores has 2, labels has 1"),
        ({"predictions": {"scores": [1], "labels": {"values": ["1"], "indices": [1]}}}, "index 1"),
        ({"predictions": {"labels": text("1")}}, "need scores"),
        ({"predictions": {"scores": [0.5] * 600_000}}, "too large"),
        ({"predictions": {"class_scores": [{"name": "1", "scores": [1]}]}}, "lacks '0'"),
        ({"predictions": {"scores": [1], "segments": [{"name": "\0"}]}}, "contains NUL"),
        ({**GOOD, "monitor": "a\0"}, "contains NUL"),
        ({**GOOD, "monitor": ""}, "name is empty"),
        ({**GOOD, "producer": "a\0", "sequence": 1}, "contains NUL"),
        ({**GOOD, "producer": "p"}, "needs a sequence number"),
        ({**GOOD, "declaration": {"positive": "0"}}, "says that '0' is positive"),
        ({"labels": {"ids": ["a"]}}, "exactly one of labels and retract"),
        (GOOD_LIST, "is a binary monitor, and takes no lists"),
    ],
)
def test_a_malformed_batch_is_refused_whole_and_the_stream_lives(stub, client, batch, cause):
    ingest(stub, GOOD)
    before, ack, after = ingest(stub, GOOD, batch, GOOD)
    assert cause in ack.refused
    assert (before.accepted, ack.accepted, after.accepted) == (2, 0, 2)
    assert client.monitor("m").report().predictions == 6
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Send(pb.SendRequest(batch=pb.Batch(**{"monitor": "m", **batch})))
    assert refusal.value.details() == ack.refused


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"lists": {"lengths": [1, 1], "scores": [1, math.nan]}}, "a score is not finite"),
        ({"lists": {"lengths": [1, 1], "relevance": [1, math.inf]}}, "a relevance is above"),
        ({"lists": {"lengths": [1, 1], "items": text("a", "")}}, "an item's id is empty"),
        ({"lists": {"lengths": [1, 10_001]}}, "over 10,000 items"),
        ({"judgements": {"ids": ["a", ""], "items": text("x", "y"), "relevance": [1, 1]}}, "empty"),
        (
            {
                "judgements": {
                    "ids": ["a", "a"],
                    "items": text("x", "y"),
                    "events": text("Buy", "z"),
                }
            },
            "no gain for 'z'; its events are 'buy'",
        ),
    ],
)
def test_a_bad_list_or_judgement_is_rejected_alone(stub, client, batch, cause):
    client.apply_monitor("m", ranking={"gains": {"buy": 3}})
    ack, after = ingest(stub, batch, GOOD_LIST)
    assert (ack.accepted, ack.rejected, after.accepted) == (1, 1, 2)
    assert [(error.row, cause in error.reason) for error in ack.errors] == [(1, True)]


def test_a_message_too_large_to_read_ends_only_its_own_stream(stub):
    with pytest.raises(grpc.RpcError, match="larger than max"):
        ingest(stub, {"predictions": {"scores": [0.5] * 1_200_000}})
    assert ingest(stub, GOOD)[0].accepted == 2


def test_an_ack_names_only_the_first_few_bad_rows(stub):
    (ack,) = ingest(stub, {"predictions": {"scores": [math.nan] * 100_000}})
    assert (ack.rejected, [error.row for error in ack.errors]) == (100_000, [0, 1, 2, 3, 4])


def test_batches_with_different_columns_share_a_commit(stub, client):
    shapes = [
        {"scores": [0.9], "labels": text("1")},
        {"predicted": text("1"), "labels": text("1"), "weights": [2]},
        {"scores": [0.9], "ids": ["late"], "amounts": [5], "groups": text("g")},
        {"scores": [0.1], "predicted": text("yes"), "labels": text("TRUE"), "times": [9]},
    ]
    label = {"labels": {"ids": ["late"], "labels": text("1.0")}}
    acks = ingest(stub, *[{"predictions": shape} for shape in shapes] * 50, label)
    assert sum(ack.duplicates for ack in acks) == 49
    report = client.monitor("m").report()
    assert (report.predictions, report["tp"]) == (151, 201)
