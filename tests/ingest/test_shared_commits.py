"""Batches that share a commit count just as they would with a commit each."""

import threading
import tracemalloc

import grpc
import pytest

import support
from fourfold.v1 import metrics_pb2 as pb

RANKED_WELL = {"scores": [0.9, 0.1], "labels": {"values": ["1", "0"]}}


class Gate(support.Clock):
    """A clock that can keep the writer waiting, while batches pile up behind it."""

    def __init__(self):
        super().__init__()
        self.reached, self.open = threading.Event(), threading.Event()
        self.open.set()

    def __call__(self):
        if threading.current_thread().name == "fourfold-writer":
            self.reached.set()
            self.open.wait(30)
        return super().__call__()


@pytest.fixture
def clock():
    return Gate()


@pytest.fixture
def together(server, stub, clock):
    intake = server._running.service.intake

    def requests(batches):
        clock.reached.clear()
        clock.open.clear()
        yield pb.IngestRequest(batch={"monitor": "ahead"})
        clock.reached.wait(30)
        for batch in batches:
            waiting = intake.uncommitted.used
            yield pb.IngestRequest(batch={"monitor": "m", **batch})
            support.wait_until(lambda waiting=waiting: intake.uncommitted.used > waiting)
        clock.open.set()

    return lambda *batches: [response.ack for response in stub.Ingest(requests(batches))][1:]


def send(stub, **batch):
    return stub.Send(pb.SendRequest(batch={"monitor": "m", **batch})).ack


def test_a_later_batch_cannot_change_the_positive_class_of_an_earlier_one(together, stub, client):
    send(stub, predictions={"scores": [0.5]})
    other = {"declaration": {"positive": "0"}, "predictions": {"scores": [0.5]}}
    first, second = together({"predictions": RANKED_WELL}, other)
    assert first.accepted == 2
    assert "says that '0' is positive" in second.refused
    assert client.monitor("m").report()["roc_auc"] == 1


@pytest.mark.parametrize("named_by", ["settings", "batch"])
def test_a_positive_class_that_was_named_is_kept_before_any_label(stub, client, named_by):
    if named_by == "settings":
        client.apply_monitor("m", classes=["0", "1"], positive="1")
    send(stub, predictions={"scores": [0.5]})
    declaration = {"positive": "1"} if named_by == "batch" else None
    send(stub, declaration=declaration, predictions={"scores": [0.9, 0.1], "ids": ["a", "b"]})
    labels = {"ids": ["a", "b"], "labels": RANKED_WELL["labels"]}
    with pytest.raises(grpc.RpcError, match="says that '0' is positive"):
        send(stub, declaration={"positive": "0"}, labels=labels)


def test_labels_are_not_lost_to_lists_that_follow_them(together, client):
    labels, lists = together(
        {"labels": {"ids": ["a"], "labels": {"values": ["1"]}}}, {"lists": {"lengths": [1]}}
    )
    assert labels.accepted == 1
    assert "holds class labels" in lists.refused
    client.monitor("m").send([0.9], ids=["a"])
    assert client.monitor("m").report()["tp"] == 1


CLASSES = [f"c{number}" for number in range(500)]


@pytest.mark.parametrize(
    "small",
    [
        [{"class_scores": [{"name": name, "scores": [0.5]} for name in CLASSES]}],
        [
            {
                "predicted": {"values": ["c1"]},
                "segments": [
                    {"name": f"{batch}-{key}", "column": {"values": ["x"]}} for key in range(16)
                ],
            }
            for batch in range(20)
        ],
    ],
    ids=["class scores", "segment keys"],
)
def test_a_large_batch_is_not_padded_with_the_columns_of_small_ones(together, stub, client, small):
    client.apply_monitor("m", classes=CLASSES)
    send(stub, predictions={"predicted": {"values": ["c1"]}})
    large = {"predicted": {"values": ["c1"], "byte_indices": bytes(100_000)}}
    tracemalloc.start()
    try:
        acks = together(*({"predictions": rows} for rows in [*small, large]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(ack.accepted for ack in acks) == 100_000 + len(small)
    assert peak < 50e6
