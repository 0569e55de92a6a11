"""Scores that are the probability of whichever class was predicted, and not of the positive one."""

import itertools

import click
import numpy as np
import pyarrow as pa

from fourfold.classes import plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.numbers import as_numbers
from fourfold_cli.files.reader import ParsedRows, Reader
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.files.text import MISSING, as_names
from fourfold_cli.sending.job import SendJob
from fourfold_server.classes import abstains, truth

CONFIDENCE_ADVICE = (
    "every score is 0.5 or more, whichever class was predicted; if it is the probability of the "
    "predicted class, give its column as --confidence"
)
_TELLING_ROWS = 30  # Fewer could all be 0.5 or more by chance.


def looks_like_confidence(reader: Reader) -> bool:
    """Whether all scores lie from 0.5 to 1, and no threshold parts the two predicted classes."""
    if not {"score", "predicted"} <= set(reader.positions) or "score" in reader.converter.elements:
        return False
    ranges: dict[str, tuple[float, float]] = {}
    rows = 0
    for raw, predicted in reader.scan(["score", "predicted"]):
        scores, names = as_numbers(raw, reader.converter.marks["score"]), as_names(predicted)
        if ((scores < 0.5) | (scores > 1)).any() or len(ranges) + len(names.dictionary) > 50:
            return False
        for code, name in enumerate(names.dictionary.to_pylist()):
            own = scores[(names.indices.to_numpy() == code) & ~np.isnan(scores)]
            if len(own) and name and name not in MISSING:
                low, high = ranges.get(plain(name), (1, 0))
                ranges[plain(name)] = min(low, own.min()), max(high, own.max())
                rows += len(own)
    if len(ranges) != 2 or rows < _TELLING_ROWS:
        return False
    (_, lower_top), (upper_bottom, _) = sorted(ranges.values())
    return lower_top > upper_bottom


def positive_class(job: SendJob, existing: pb.Monitor) -> str | None:
    """The class to declare as positive. Confidence needs one, so that the server can check it."""
    if "confidence" not in job.columns:
        return job.positive
    if existing.lower_is_positive or len(existing.classes) > 2 or len(job.classes) > 2:
        raise click.UsageError("--confidence is for two classes, with higher scores more positive")
    return job.positive or existing.positive or [*"1", *job.classes][-1]


def with_scores(
    rows: ParsedRows, positive: str, existing: pb.Monitor, rejections: Rejections
) -> ParsedRows:
    """The rows with the positive class's probability as their score."""
    predicted = rows.columns["predicted"]
    names, codes = predicted.dictionary.to_pylist(), predicted.indices.to_numpy()

    def is_positive(name: str) -> bool:
        meaning = truth(name)
        return plain(name) == plain(positive) or (
            meaning is not None and meaning == truth(positive)
        )

    undecided = np.array([not name or abstains(existing, name) for name in names])[codes]
    reasons = itertools.repeat("a confidence needs the class that was predicted")
    rejections.add_many(rows.numbers[undecided & rows.readable], reasons)
    confidence = rows.columns["confidence"].to_numpy()
    # Rounded, so that 1 - 0.9 ties with a 0.1 from another row.
    scores = np.where(
        np.array([*map(is_positive, names)])[codes], confidence, (1 - confidence).round(15)
    )
    columns = rows.columns.append_column("score", pa.array(scores))
    return ParsedRows(columns, rows.numbers, rows.readable & ~undecided)
