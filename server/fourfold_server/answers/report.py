"""Answers GetReport: the metrics of the selected rows and of each slice, with findings."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.slices import Reporter
from fourfold_server.answers.versions import version_findings
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.metrics.findings import AUCS, Finding, Segment, find
from fourfold_server.metrics.resampling import cells
from fourfold_server.metrics.scores import Stratum
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.store.segments import OVERFLOW_VALUE
from fourfold_server.tasks.settings import version_key


@np.errstate(all="ignore")
def report(queries: Queries, request: pb.GetReportRequest) -> pb.GetReportResponse:
    by, every = tuple(request.by), _every(request)
    result = queries.select(request.selection, by, every)
    reporter = Reporter(queries, result.monitor, request)
    brief = list(dict.fromkeys(request.slice_metrics))
    if len(brief) > limits.SLICE_METRICS:
        raise OverLimit(f"`slice_metrics` takes at most {limits.SLICE_METRICS} names")
    for name in brief:
        reporter.formulas.check(name)
    bootstrap = None
    if request.HasField("bootstrap"):
        size = sum(cells(rows.tally) for rows in (result.total, *result.slices))
        bootstrap = options.bootstrap_of(request.bootstrap, size)
    monitor, task = result.monitor, reporter.task
    response = pb.GetReportResponse(monitor=monitor.name, kind=monitor.kind, status=result.status)

    # One slice's sums are held at a time. Findings are taken before any resampling, so that a
    # seed cannot change them.
    segments = _Segments()
    may_hold_shadows = bool(result.versions) and version_key(monitor) in by
    slices_divide_total = not every and not may_hold_shadows
    for rows in result.slices:
        evaluation = reporter.evaluate(rows, only=brief and [*brief, *AUCS])
        if slices_divide_total:
            segments.add(rows, evaluation)
        response.slices.append(reporter.message(rows, evaluation, bootstrap, brief))
    if by and not slices_divide_total:
        for rows in queries.select(request.selection, by, served_only=True).slices:
            segments.add(rows, reporter.evaluate(rows, only=AUCS))
    total = reporter.evaluate(result.total, segments.strata)
    found = (
        _lost_rows(result, request),
        version_findings(queries, request.selection, by, result),
        find(task.checks, total, segments.by_name),
        _immature(result),
    )
    response.findings.extend(pb.Finding(code=code, text=text) for code, text in chain(*found))
    response.lead_metrics.extend(task.lead_metrics(total))
    defined = {name for name, metric in total.of_slice().items() if metric.value is not None}
    response.usual_metrics.extend(name for name in task.usual_metrics.split() if name in defined)
    response.panels.extend(task.panels.split())
    response.total.CopyFrom(reporter.message(result.total, total, bootstrap))
    return response


class _Segments:
    """What the total needs to know of its segments."""

    def __init__(self) -> None:
        self.by_name: dict[str, Segment] = {}
        self.strata: list[Stratum | str] = []

    def add(self, rows: SlicedTally, evaluation: Evaluation) -> None:
        name = " ".join(f"{key}={value!r}" for key, value in rows.segments.items())
        self.by_name[name] = Segment.of(evaluation)
        self.strata += evaluation.sample.as_strata()


def _every(request: pb.GetReportRequest) -> int | None:
    if request.every.nanos:
        raise Invalid("`every` must be a whole number of minutes")
    return request.every.seconds if request.HasField("every") else None


def _lost_rows(result: Result, request: pb.GetReportRequest) -> Iterator[Finding]:
    """Findings about rows that were dropped, rejected, or put where a filter cannot see them."""
    status = result.status
    if status.dropped:
        yield Finding(
            "rows_dropped",
            f"Clients have dropped {status.dropped:,.0f} of this monitor's rows before they could "
            "be sent. Those are in no metric.",
        )
    if status.rejected:
        latest = f" Among the reasons: {status.recent_errors[-1]}" if status.recent_errors else ""
        yield Finding(
            "rows_rejected",
            f"The server has rejected {status.rejected:,.0f} of this monitor's rows. "
            f"Those are in no metric.{latest}",
        )
    where = request.selection.where
    if status.overflowed and where and OVERFLOW_VALUE not in where.values():
        yield Finding(
            "filter_incomplete",
            f"The filter cannot see the {status.overflowed:,.0f} rows in the overflow segment, and "
            f"some may belong here. Raise max_segments from {result.monitor.max_segments:,}, or "
            "send fewer segment values.",
        )


def _immature(result: Result) -> Iterator[Finding]:
    """A finding if the range holds rows whose labels are not yet due."""
    delay = result.monitor.label_delay.seconds
    if delay and result.total.tally.predictions and not result.total.mature:
        units = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
        length = next(f"{delay // size}{unit}" for unit, size in units.items() if not delay % size)
        yield Finding(
            "immature",
            f"The range reaches into the last {length}, the monitor's label delay. The labels "
            "that arrive first may not be typical, so select only mature rows to rely on it.",
        )
