"""Fills in the messages that several answers share. What is not finite is left out."""

import math
from collections.abc import Mapping

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.points import Points
from fourfold_server.metrics.readings import Reading
from fourfold_server.query.result import Slice

_POINT_FIELDS = "threshold tp fp fn tn precision recall false_positive_rate flag_rate".split()  # noqa: SIM905


def put_value(out: pb.Value, reading: Reading) -> None:
    if reading.value is None:
        out.undefined = reading.undefined
        return
    out.value = reading.value
    if reading.interval:
        out.ci_low, out.ci_high = reading.interval
    if reading.bounds:
        out.bound_low, out.bound_high = reading.bounds


def put_range(out: pb.Slice | pb.Curves | pb.GetThresholdResponse, rows: Slice) -> None:
    if rows.start is not None:
        out.start.seconds = rows.start
    if rows.end is not None:
        out.end.seconds = rows.end


def slice_header(rows: Slice) -> pb.Slice:
    """Which rows these are and how many, with no metrics yet."""
    out = pb.Slice(
        segments=rows.segments,
        predictions=rows.tally.predictions,
        labelled=rows.tally.labelled,
        mature=rows.mature,
    )
    put_range(out, rows)
    return out


def finite(fields: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in fields.items() if math.isfinite(value)}


def point_messages(points: Points, costs: Costs | None = None) -> list[pb.Point]:
    columns = {name: getattr(points, name).tolist() for name in _POINT_FIELDS}
    if costs:
        columns["cost"] = points.cost(costs).tolist()
    rows = zip(*columns.values(), strict=True)
    return [pb.Point(**finite(dict(zip(columns, row, strict=True)))) for row in rows]
