"""Simulated model outputs."""

import uuid

import numpy as np
from xxhash import xxh3_128_digest


def fraud(count, seed=0, prevalence=0.02):
    """Probabilities from a good model of a rare class, and the labels."""
    random = np.random.default_rng(seed)
    labels = random.random(count) < prevalence
    return 1 / (1 + np.exp(-random.normal(4.0 * labels - 5, 2))), labels


def multiclass(count, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(0, classes, count)
    logits = random.normal(0, 1.5, (count, classes))
    logits[np.arange(count), labels] += 3
    scores = np.exp(logits, out=logits)
    return scores / scores.sum(axis=1, keepdims=True), labels


def segments(count, countries=20, channels=5, seed=0):
    random = np.random.default_rng(seed)
    return {
        "country": random.integers(0, countries, count),
        "channel": random.integers(0, channels, count),
    }


def uuids(count, seed=0):
    data = np.random.default_rng(seed).bytes(16 * count)
    return [str(uuid.UUID(bytes=data[n : n + 16], version=4)) for n in range(0, len(data), 16)]


def uuids_at(numbers):
    """Random-looking UUIDs, each always the same for its number, so that none need be kept."""
    digests = b"".join(map(xxh3_128_digest, numbers.astype("<i8").view("V8").tolist()))
    digits = np.frombuffer(digests.hex().encode(), np.uint8).reshape(-1, 32)
    return np.insert(digits, [8, 12, 16, 20, 32], [*b"---- "], axis=1).tobytes().decode().split()
