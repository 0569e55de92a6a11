"""Answers GetCurves: ROC, precision-recall, score distribution, reliability and score bands."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.class_views import of_named_class
from fourfold_server.answers.messages import finite, point_messages, put_rows
from fourfold_server.answers.samples import sample_of
from fourfold_server.answers.versions import of_one_version
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.metrics import curves as shapes
from fourfold_server.metrics.costs import require_amounts
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.points import Points, sweep, with_flag_rates_of
from fourfold_server.metrics.sample import Sample
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import SlicedTally
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tasks.registry import task_of


@np.errstate(all="ignore")
def curves(queries: Queries, request: pb.GetCurvesRequest) -> pb.GetCurvesResponse:
    count = options.points_of(request)
    by = tuple(request.by)
    result, version = of_one_version(queries, request.selection, by, request.pool_versions)
    result, request = of_named_class(result, request)
    monitor, task = result.monitor, task_of(result.monitor)
    number = task.class_against_rest(request.class_name, "curves") or 0
    if (len(result.slices) + 1) * count > limits.POINTS_IN_ALL_SLICES:
        raise OverLimit(
            f"{len(result.slices):,} slices of {count:,} points are too many; ask for at most "
            f"{limits.POINTS_IN_ALL_SLICES // (len(result.slices) + 1):,} points, or fewer slices"
        )
    options.in_range("the number of band cuts", len(request.band_cuts), 0, limits.BAND_CUTS)
    if not np.isfinite(cuts := np.array(request.band_cuts)).all():
        raise Invalid("band cuts must be finite numbers")
    declared = options.declared_options(task)

    def of(rows: SlicedTally) -> pb.Curves:
        stop_if_abandoned()
        out, sample = pb.Curves(segments=rows.segments), sample_of(result, rows, declared)
        put_rows(out, rows, sample)
        of_scores = _Curves(sample, number, count, cuts, monitor.costs).makers()
        for name, make in (task.own_curves(sample, count) or of_scores).items():
            try:
                getattr(out, name).extend(make())
            except Undefined as error:
                out.undefined[name] = str(error)
        return out

    return pb.GetCurvesResponse(
        total=of(result.total), slices=map(of, result.slices), version=version
    )


class _Curves:
    """The curves of one slice, for one class."""

    def __init__(
        self, sample: Sample, number: int, count: int, cuts: Floats, costs: pb.Costs
    ) -> None:
        self._sample, self._number, self._count, self._cuts = sample, number, count, cuts
        self._costs = options.outcome_costs(costs)
        try:
            if self._costs:
                require_amounts(sample.tally.decisions, self._costs)
        except Undefined:
            self._costs = None

    def makers(self) -> dict[str, Callable[[], Sequence[pb.Point | pb.Band]]]:
        return {
            "roc": lambda: self._points(shapes.roc),
            "precision_recall": lambda: self._points(shapes.precision_recall),
            "distribution": lambda: _bands(shapes.distribution(self._all_rows, self._count)),
            "reliability": lambda: _bands(shapes.reliability(self._labelled())),
            "deciles": lambda: _bands(shapes.deciles(self._labelled())),
            **({"bands": self._chosen_bands} if len(self._cuts) else {}),
        }

    @property
    def _all_rows(self) -> Histogram:
        return self._sample.all_rows.histogram_of(self._number)

    def _labelled(self, despite_gap: bool = False) -> Histogram:
        sample = self._sample
        if sample.due and not sample.tally.predictions:
            raise Undefined(sample.due)
        if sample.blind and not (despite_gap and sample.outcomes.gap):
            raise Undefined(sample.blind.reason)
        return sample.histogram_of(self._number)

    @cached_property
    def _sweep(self) -> Points:
        points = sweep(self._labelled())
        return with_flag_rates_of(points, self._all_rows) if self._sample.due else points

    def _points(self, shape: Callable[[Points, int], Points]) -> list[pb.Point]:
        return point_messages(shape(self._sweep, self._count), self._all_rows.sign, self._costs)

    def _chosen_bands(self) -> list[pb.Band]:
        labelled, gap = self._labelled(despite_gap=True), self._sample.outcomes.gap
        return _bands(shapes.score_bands(labelled, self._all_rows, labelled.sign * self._cuts, gap))


def _bands(bands: list[shapes.Band]) -> list[pb.Band]:
    return [pb.Band(**finite(band._asdict())) for band in bands]
