"""Fills in the messages that several answers share. What is not finite is left out."""

import math
from collections.abc import Mapping
from typing import Any

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.points import Points
from fourfold_server.metrics.sample import Sample
from fourfold_server.query.result import SlicedTally

_COUNTS, _RATES = (
    ("tp", "fp", "fn", "tn", "flag_rate"),
    ("precision", "recall", "false_positive_rate"),
)


def put_rows(
    out: pb.Slice | pb.Curves | pb.GetThresholdResponse, rows: SlicedTally, sample: Sample
) -> None:
    """Say which rows an answer rests on."""
    if estimates := sample.outcomes.estimates:
        out.estimated = estimates.rows
    if mature := rows.mature_rows:
        out.mature_rows.end.seconds = 60 * mature.minutes[1]
        out.mature_rows.predictions = mature.tally.predictions
        out.mature_rows.labelled = mature.tally.labelled
    if rows.start is not None:
        out.start.seconds = rows.start
    if rows.end is not None:
        out.end.seconds = rows.end


def slice_header(rows: SlicedTally, sample: Sample) -> pb.Slice:
    put_header(out := pb.Slice(), rows, sample)
    return out


def put_header(out: pb.Slice, rows: SlicedTally, sample: Sample) -> None:
    """Say which rows a slice has, and how many."""
    for key, value in rows.segments.items():
        out.segments[key] = value
    out.predictions, out.labelled = rows.tally.predictions, rows.tally.labelled
    out.mature = rows.mature
    put_rows(out, rows, sample)


def finite(fields: Mapping[str, float]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if math.isfinite(value)}


def point_messages(
    points: Points, sign: int, costs: Costs | None = None, are_whole: bool = True
) -> list[pb.Point]:
    """Unless the counts `are_whole`, no rate or cost is given. `sign` is the histogram's."""
    names = _COUNTS + _RATES * are_whole
    columns = {name: getattr(points, name).tolist() for name in names}
    columns["threshold"] = (sign * points.threshold + 0.0).tolist()
    if costs and are_whole:
        columns["cost"] = points.cost(costs).tolist()
    rows = zip(*columns.values(), strict=True)
    messages = []
    for row in rows:
        fields = dict(zip(columns, row, strict=True))
        messages.append(pb.Point(**(fields if math.isfinite(sum(row)) else finite(fields))))
    if points.or_reviewed:
        (out,), (wider,) = messages, point_messages(points.or_reviewed, sign)
        out.review.positives, out.review.negatives = wider.tp - out.tp, wider.fp - out.fp
        out.review.rate, out.fn, out.tn = wider.flag_rate - out.flag_rate, wider.fn, wider.tn
        if wider.HasField("threshold"):
            out.review.threshold = wider.threshold
    return messages
