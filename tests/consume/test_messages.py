"""Whatever a message holds, it is counted or passed over, and alike however it is polled."""

import json
import random

import numpy as np
import pytest

from fourfold_cli.consuming.consumer import Consumer
from fourfold_cli.consuming.messages import MessageReader
from fourfold_cli.consuming.topic import Polled
from fourfold_cli.sending import SendJob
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
