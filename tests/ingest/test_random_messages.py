"""Seeded random messages to every RPC: no crash, hang or INTERNAL, and no harm to a bystander."""

import logging
import math
import os
import random
import time

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass

import support
from fourfold.v1 import metrics_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["MetricsService"]
MONITORS = ["binary", "multi", "ranking", "new", "tags", "eta"]
WORDS = ["", "0", "1", "a", "b", "c", "k", "roc_auc", "recall[a]", "ndcg@3", "1h", "all"]
ODD_WORDS = ["\0", "é" * 200, "(overflow)", "'; --", "{x}", " "]
NUMBERS = [0.0, 0.1, 0.5, 0.9, 1.0, 2.0, 60.0]
ODD_NUMBERS = [-1.0, 5e-324, 1e15, 1.7e308, -1.7e308, math.inf, math.nan, time.time()]
WHOLE_NUMBERS = [0, 1, 2, 3, 60, 3_600]
CALLERS_FAULT = {"INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"}


def scalar(field, rng):
    odd = rng.random() < 0.05
    if field.type == Field.TYPE_STRING:
        is_monitor = field.name == "monitor" or field.full_name.endswith(
            ("Request.name", "Monitor.name")
        )
        return rng.choice(ODD_WORDS if odd else MONITORS if is_monitor else WORDS)
    if field.type == Field.TYPE_DOUBLE:
        return rng.choice(ODD_NUMBERS if odd else NUMBERS)
    if field.type == Field.TYPE_BOOL:
        return rng.random() < 0.3
    if field.type == Field.TYPE_BYTES:
        return bytes(rng.choices([0, 1, 255 if odd else 0], k=rng.randint(0, 3)))
    if field.type == Field.TYPE_ENUM:
        return 99 if odd else rng.choice(field.enum_type.values).number
    if field.name in ("indices", "lengths", "label_counts") and not odd:
        return rng.choice([0, 1, 1, 1])
    extremes = {Field.TYPE_INT64: [-(2**63), 2**63 - 1], Field.TYPE_INT32: [-1, 2**31 - 1]}
    extremes[Field.TYPE_SFIXED32] = [-(2**31), -1, 2**31 - 1]
    return rng.choice(extremes.get(field.type, [2**32 - 1]) if odd else WHOLE_NUMBERS)


def fill(message, rng, rows):
    """Columns mostly have the same length, so that many batches get past the first checks."""
    needed = {
        "batch",
        "monitor",
        "name",
        "selection",
        "report",
        "baseline",
        "candidate",
        "values",
        "column",
    }
    chance = rng.choice([0.05, 0.15, 0.4])
    for field in message.DESCRIPTOR.fields:
        likely = field.containing_type.name in ("Labels", "Lists", "Judgements", "ClassScores")
        if rng.random() > (0.98 if field.name in needed else 0.6 if likely else chance):
            continue
        value, count = (
            getattr(message, field.name),
            rows if rng.random() < 0.95 else rng.randrange(5),
        )
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, entry = field.message_type.fields
            if entry.message_type:
                fill(value[scalar(key, rng)], rng, rows)
            else:
                value[scalar(key, rng)] = scalar(entry, rng)
        elif field.message_type:
            for inner in (
                [value.add() for _ in range(rng.choice([1, 3]))] if field.is_repeated else [value]
            ):
                inner.SetInParent()
                fill(inner, rng, rows)
        elif field.is_repeated:
            value.extend(scalar(field, rng) for _ in range(count))
        else:
            setattr(message, field.name, scalar(field, rng))
    return message


def call(channel, method, data):
    path = f"/{SERVICE.full_name}/{method.name}"
    try:
        if method.client_streaming:
            list(channel.stream_stream(path)(iter([data] * 2), timeout=30))
        elif method.server_streaming:
            stream = channel.unary_stream(path)(data, timeout=30)
            next(stream)
            stream.cancel()
        else:
            channel.unary_unary(path)(data, timeout=30)
    except grpc.RpcError as error:
        assert error.code().name in CALLERS_FAULT, error
        return False
    return True


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOURFOLD_FUZZ_SEEDS", 1))))
def test_random_messages_do_no_harm(server, client, clock, caplog, seed):
    rng, succeeded = random.Random(seed), set()
    bystander = client.monitor("bystander")
    bystander.send([0.9, 0.1], [1, 0])
    before = bystander.report().message
    with support.channel_to(server.address) as channel:
        for turn in range(20):
            # Few random requests are valid, so a method may need more turns to have had one.
            if turn >= 6 and len(succeeded) == len(SERVICE.methods):
                break
            client.apply_monitor("binary", costs={"fp": 1, "fn": 5})
            client.monitor("binary").send([0.2, 0.7], [0, 1], segments={"k": "a"})
            client.monitor("multi").send(
                class_scores={"a": [0.2], "b": [0.3], "c": [0.5]}, labels=["a"]
            )
            for name, kind in {"tags": "multilabel", "eta": "regression"}.items():
                client.apply_monitor(name, kind=kind)
            client.monitor("tags").send(class_scores={"a": [0.2], "b": [0.7]}, labels=[["a"]])
            client.monitor("eta").send([0.2, 0.7], [0.5, 1])
            client.monitor("ranking").send_lists([["a", "b"]], [[0, 1]])
            methods = [m for m in SERVICE.methods if m.name != "DeleteMonitor"]
            for method in [*rng.choices([*methods, *methods[:2] * 4], k=250), *SERVICE.methods]:
                request = fill(GetMessageClass(method.input_type)(), rng, rng.randint(1, 3))
                data = request.SerializeToString()
                if rng.random() < 0.05:
                    data = data[: rng.randrange(len(data) + 1)] + rng.randbytes(3)
                if call(channel, method, data):
                    succeeded.add(method.name)
                assert not [r for r in caplog.records if r.levelno >= logging.ERROR], request
            clock.advance(4 * 3_600)
            server.run_upkeep()
            for name in MONITORS:
                call(
                    channel,
                    SERVICE.methods_by_name["DeleteMonitor"],
                    pb.DeleteMonitorRequest(name=name).SerializeToString(),
                )
    assert succeeded == set(SERVICE.methods_by_name)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert bystander.report().message.metrics == before.metrics
