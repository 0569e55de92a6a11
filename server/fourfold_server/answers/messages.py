"""Fills in the messages that several answers share. What is not finite is left out."""

import math
from collections.abc import Mapping
from typing import Any

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.points import Points
from fourfold_server.query.result import SlicedTally

_POINT_FIELDS = "threshold tp fp fn tn precision recall false_positive_rate flag_rate".split()  # noqa: SIM905


def put_range(out: pb.Slice | pb.Curves | pb.GetThresholdResponse, rows: SlicedTally) -> None:
    if rows.start is not None:
        out.start.seconds = rows.start
    if rows.end is not None:
        out.end.seconds = rows.end


def slice_header(rows: SlicedTally) -> pb.Slice:
    """Which rows these are and how many, with no metrics yet."""
    out = pb.Slice(
        segments=rows.segments,
        predictions=rows.tally.predictions,
        labelled=rows.tally.labelled,
        mature=rows.mature,
    )
    put_range(out, rows)
    return out


def finite(fields: Mapping[str, float]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if math.isfinite(value)}


def point_messages(points: Points, costs: Costs | None = None) -> list[pb.Point]:
    columns = {name: getattr(points, name).tolist() for name in _POINT_FIELDS}
    if costs:
        columns["cost"] = points.cost(costs).tolist()
    rows = zip(*columns.values(), strict=True)
    return [pb.Point(**finite(dict(zip(columns, row, strict=True)))) for row in rows]
