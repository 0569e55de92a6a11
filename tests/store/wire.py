"""Batches as they go over the wire, for tests that need every field and the whole ack."""

import math

from fourfold.v1 import metrics_pb2 as pb


def text(values):
    return {"values": ["" if value is None else str(value) for value in values]}


def segments(**columns):
    return [{"name": name, "column": text(values)} for name, values in columns.items()]


def times(values):
    return [math.nan if value is None else value for value in values]


def send(stub, monitor, declaration=None, **rows):
    """Send one batch, and return its ack."""
    batch = pb.Batch(monitor=monitor, declaration=declaration, **rows)
    return stub.Send(pb.SendRequest(batch=batch)).ack
