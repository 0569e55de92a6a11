"""Whatever a message holds, it is counted or passed over, and alike however it is polled."""

import json
import random

import numpy as np
import pytest

from fourfold import InvalidInput
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.consuming.consumer import Consumer
from fourfold_cli.consuming.messages import MessageReader, Period
from fourfold_cli.consuming.topic import Polled
from fourfold_cli.sending import SendJob
from fourfold_server.limits import SPANS
from support import unique_name

ODD = [None, "", " ", True, -1, 1e308, 10**30, "NaN", "\0", "\ud800", "é" * 200, "0,5", [], [0.5]]
ODD += [[None, "x"], {}, {"size": 2}, [[[1]]], "9999-12-31T00:00:00Z", "0001-01-01", "2024-02-30"]
GOOD = {"score": 0.75, "label": 1, "predicted": 0, "t": "2024-01-02 10:00", "k": "a", "w": 0.25}
GOOD |= {"items": ["a", "b"], "ranks": [2, 1], "relevance": [None, 1], "set": ["a"], "number": 3.5}
JOBS = {
    "binary": {"time": "t", "segment:k": "k", "weight": "w", "group": "k"},
    "ranking": {"list": "id", "item": "items", "rank": "ranks", "segment:k": "k"},
    "multilabel": {"class-score:a": "score", "class-score:b": "w", "label": "set"},
    "regression": {"label": "number", "time": "t"},
}


def messages(kind):
    chance = random.Random(kind)
    for number in range(60):
        message = {"id": number, **GOOD, **({} if kind == "binary" else {"predicted": None})}
        for field in chance.sample(sorted(message.keys() - {"id"}), chance.randrange(4)):
            message[field] = chance.choice(ODD)
        yield json.dumps(message).encode()
    yield b'{"score": ' + b"[" * 900 + b"]" * 900 + b"}"


@pytest.mark.parametrize("kind", JOBS)
def test_odd_messages(shared_client, kind):
    values, outcomes = list(messages(kind)), []
    for size in (1, len(values)):
        shared_client.apply_monitor(name := unique_name(), kind=kind)
        described = shared_client.get_monitor(name)
        job = SendJob(name, False, JOBS[kind], timezone="Asia/Tokyo").for_monitor(described)
        reader = MessageReader(job, described.monitor)
        delivery = Consumer(shared_client, job, "topic").delivery
        for start in range(0, len(values), size):
            offsets = np.arange(start, start + size)
            polled = Polled(offsets * 0, offsets, offsets + 1.7e9, values[start : start + size], {})
            delivery.deliver(reader.read(polled))
        report = shared_client.monitor(name).report()
        assert delivery.positions == {0: len(values)}
        assert 20 < report.predictions == delivery.outcomes["counted"] < len(values)
        assert report.labelled > 20
        outcomes.append({metric: report[metric] for metric in report})
    assert outcomes[0] == pytest.approx(outcomes[1])


@pytest.mark.parametrize("kind", JOBS)
def test_two_periods_divide_the_odd_messages_between_them(kind):
    values, job = list(messages(kind)), SendJob("m", False, JOBS[kind])
    offsets = np.arange(len(values))
    everything = Polled(offsets * 0, offsets, offsets + 1.7e9, values, {})
    whole, *halves = (
        MessageReader(job, pb.Monitor(), period).read(everything)
        for period in (None, Period(-np.inf, 1.7e9 + 30), Period(1.7e9 + 30, np.inf))
    )
    assert sum(half.left_out for half in halves) == len(values)
    assert halves[0].bad | halves[1].bad == whole.bad
    rows = [number for half in halves if half.call for number in half.call.numbers]
    assert sorted(rows) == sorted(whole.call.numbers)


def polled(values, start=0):
    offsets = np.arange(start, start + len(values))
    encoded = [json.dumps(value).encode() for value in values]
    return Polled(offsets * 0, offsets, offsets + 1.7e9, encoded, {})


def deliver(client, job, *polls, source="topic"):
    """As a consumer that has just started."""
    delivery = Consumer(client, job, source).delivery
    reader = MessageReader(job, pb.Monitor())
    for each in polls:
        delivery.deliver(reader.read(each))
    return delivery


@pytest.mark.parametrize("first", [None, "", "x" * 500])
def test_a_first_message_that_names_no_class_does_not_block(shared_client, first):
    shared_client.apply_monitor(name := unique_name(), kind="multiclass")
    with pytest.raises(InvalidInput):  # A wrong option must not use up the topic.
        deliver(shared_client, SendJob(name, False, {}), polled([{"score": 0.5}]))
    job = SendJob(name, False, {"predicted": "p"})
    delivery = deliver(shared_client, job, polled([{"p": first}]), polled([{"p": "cat"}], 1))
    assert (delivery.outcomes["bad"], shared_client.monitor(name).report().predictions) == (1, 1)


def test_one_message_beside_the_ends_of_many_partitions(shared_client):
    ends = dict.fromkeys(range(1, SPANS + 2), 1)
    job = SendJob(unique_name(), False, {})
    delivery = deliver(shared_client, job, polled([{"score": 0.5}])._replace(ends=ends))
    assert (delivery.outcomes["counted"], len(delivery.positions)) == (1, len(ends) + 1)
