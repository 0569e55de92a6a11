"""GetReport."""

from collections.abc import Iterator

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.slices import Reporter
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.metrics.findings import Finding, findings, lead_metrics
from fourfold_server.metrics.readings import resample
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, Slice
from fourfold_server.store.segments import OVERFLOW_VALUE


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
    parts = [reporter.read(reporter.evidence(rows)) for rows in result.slices]
    segments = list(zip(result.slices, parts, strict=True)) if by else []
    if by and every:
        whole_range = queries.select(request.selection, by).slices
        segments = [(rows, reporter.read(reporter.evidence(rows))) for rows in whole_range]
    strata = [readings.evidence for _, readings in segments] if by else None
    total = reporter.read(reporter.evidence(result.total, strata))

    # Findings rest on the default intervals, so that a seed cannot change them.
    found = [
        *_lost_rows(result, request),
        *findings(total, {_name(rows): readings for rows, readings in segments}),
        *_immature(result),
    ]
    response = pb.GetReportResponse(
        monitor=result.monitor.name,
        kind=result.monitor.kind,
        status=result.status,
        findings=[pb.Finding(code=code, text=text) for code, text in found],
        lead_metrics=lead_metrics(total),
    )
    bootstrap = None
    if request.HasField("bootstrap"):
        cells = sum(readings.evidence.cells for readings in (total, *parts))
        bootstrap = options.bootstrap_of(request.bootstrap, cells)
    outs = [response.total, *(response.slices.add() for _ in parts)]
    for out, rows, readings in zip(
        outs, [result.total, *result.slices], [total, *parts], strict=True
    ):
        if bootstrap:
            resample(readings, bootstrap, reporter.formulas.metrics)
        if brief and readings is not total:
            out.CopyFrom(reporter.brief(rows, readings, brief))
        else:
            out.CopyFrom(reporter.message(rows, readings))
        readings.resamples.clear()
    return response


def _every(request: pb.GetReportRequest) -> int | None:
    if request.every.nanos:
        raise Invalid("`every` must be a whole number of minutes")
    return request.every.seconds if request.HasField("every") else None


def _name(rows: Slice) -> str:
    return " ".join(f"{key}={value!r}" for key, value in rows.segments.items())


def _lost_rows(result: Result, request: pb.GetReportRequest) -> Iterator[Finding]:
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
    delay = result.monitor.label_delay.seconds
    if delay and result.total.tally.predictions and not result.total.mature:
        units = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
        length = next(f"{delay // size}{unit}" for unit, size in units.items() if not delay % size)
        yield Finding(
            "immature",
            f"The range reaches into the last {length}, the monitor's label delay. The labels "
            "that arrive first may not be typical, so end the range earlier before you rely on it.",
        )
