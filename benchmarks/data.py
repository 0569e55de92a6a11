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


def by_class(scores):
    return {str(number): column for number, column in enumerate(scores.T)}


def tags(rows, classes):
    """Scores and true sets, for classes that 1% to 30% of rows have."""
    random = np.random.default_rng(0)
    truth = random.random((rows, classes)) < np.geomspace(0.01, 0.3, classes)
    return 1 / (1 + np.exp(2 - 3 * truth - random.normal(size=truth.shape))), truth


def arrival_times(rows):
    """Predicted and true minutes."""
    random = np.random.default_rng(0)
    truth = random.lognormal(3, 0.5, rows)
    return truth * random.lognormal(0, 0.2, rows), truth


def lists(count, length):
    """The items, grades and scores of ranked lists, from a catalogue of 100,000."""
    random = np.random.default_rng(0)
    grades = random.choice(4, (count, length), p=[0.85, 0.08, 0.05, 0.02]).astype(float)
    scores = random.normal(grades, 1.5)
    catalogue = np.array([f"item-{number}" for number in range(100_000)], object)
    items = catalogue[(random.integers(0, 100_000, (count, 1)) + np.arange(length) * 997) % 100_000]
    return items, grades, scores
