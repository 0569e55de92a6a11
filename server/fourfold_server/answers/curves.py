"""Answers GetCurves: ROC, precision-recall, score distribution, reliability and deciles."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.messages import finite, point_messages, put_range
from fourfold_server.answers.versions import of_one_version
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import OverLimit
from fourfold_server.metrics import curves as shapes
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.decided import NO_SCORES
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.points import sweep
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import SlicedTally
from fourfold_server.tasks.registry import task_of

_CURVES = ("roc", "precision_recall", "distribution", "reliability", "deciles")


@np.errstate(all="ignore")
def curves(queries: Queries, request: pb.GetCurvesRequest) -> pb.GetCurvesResponse:
    count = options.points_of(request)
    by = tuple(request.by)
    result, version = of_one_version(queries, request.selection, by, request.pool_versions)
    monitor = result.monitor
    number = task_of(monitor).class_against_rest(request.class_name, "curves") or 0
    if (len(result.slices) + 1) * count > limits.POINTS_IN_ALL_SLICES:
        raise OverLimit(
            f"{len(result.slices):,} slices of {count:,} points are too many; ask for at most "
            f"{limits.POINTS_IN_ALL_SLICES // (len(result.slices) + 1):,} points, or fewer slices"
        )
    costs = options.outcome_costs(monitor.costs)
    return pb.GetCurvesResponse(
        total=_curves(result.total, number, count, costs),
        slices=[_curves(rows, number, count, costs) for rows in result.slices],
        version=version,
    )


def _curves(rows: SlicedTally, number: int, count: int, costs: Costs | None) -> pb.Curves:
    stop_if_abandoned()
    out = pb.Curves(segments=rows.segments)
    put_range(out, rows)
    if not rows.tally.histograms or not len((histogram := rows.tally.histograms[number]).edges):
        out.undefined.update(dict.fromkeys(_CURVES, NO_SCORES))
        return out
    if rows.clash:
        out.undefined.update(dict.fromkeys(_CURVES, rows.clash))
        return out
    points = sweep(histogram)
    makers = (
        lambda: point_messages(shapes.roc(points, count), costs),
        lambda: point_messages(shapes.precision_recall(points, count), costs),
        lambda: _bands(shapes.distribution(histogram, count)),
        lambda: _bands(shapes.reliability(histogram)),
        lambda: _bands(shapes.deciles(histogram)),
    )
    for name, make in zip(_CURVES, makers, strict=True):
        try:
            getattr(out, name).extend(make())  # type: ignore[no-untyped-call]
        except Undefined as error:
            out.undefined[name] = str(error)
    return out


def _bands(bands: list[shapes.Band]) -> list[pb.Band]:
    return [pb.Band(**finite(band._asdict())) for band in bands]
