"""Answers GetReport: the metrics of the selected rows and of each slice, with findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.divisions import Division, segment_name, suspects
from fourfold_server.answers.gates import Gatekeeper, Judged, failing_value, worst, written
from fourfold_server.answers.samples import label_delay
from fourfold_server.answers.slices import Reporter
from fourfold_server.answers.versions import version_findings
from fourfold_server.errors import OverLimit
from fourfold_server.garbage import full_collections_put_off
from fourfold_server.metrics.findings import Finding, Segment, auc_of, find, some
from fourfold_server.metrics.resampling import cells
from fourfold_server.metrics.sample import Sample
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result
from fourfold_server.store.segments import OVERFLOW_VALUE
from fourfold_server.tasks.settings import version_key

_FAILURES_LISTED = 100  # Of gates in segments, those that rest on the most rows.


@np.errstate(all="ignore")
@full_collections_put_off()
def report(queries: Queries, request: pb.GetReportRequest) -> pb.GetReportResponse:
    by, every = tuple(request.by), options.every_of(request)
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

    gatekeeper = Gatekeeper(queries, reporter, request.selection, result, every)

    # A few slices' sums are held at a time. Findings are taken before any resampling, so that a
    # seed cannot change them.
    division = Division(reporter)
    may_hold_shadows = bool(result.versions) and version_key(monitor) in by
    slices_divide_total = not every and not may_hold_shadows
    needed = brief and [*brief, *division.needs * slices_divide_total]
    for evaluated in reporter.evaluate_slices(result, result.slices, needed):
        if slices_divide_total:
            division.add(evaluated)
        for rows, evaluation in zip(evaluated.slices, evaluated.evaluations, strict=True):
            reporter.put_slice(out := response.slices.add(), rows, evaluation, bootstrap, brief)
            if not brief:
                _put_gates(out, gatekeeper.of_slice(rows, evaluation))
    if by and not slices_divide_total:
        division = Division.of(reporter, queries.select(request.selection, by, served_only=True))
    total = reporter.evaluate(result, result.total, division.segments)
    weak, seen = dict[str, Segment](), 0
    if auc_of(total).value is not None:
        weak, seen = suspects(queries, reporter, request.selection, result, by)
    of_metrics = find(task.checks, total, division.by_name | weak, len(division.by_name) + seen)
    response.lead_metrics.extend(task.lead_metrics(total))
    defined = {name for name, metric in total.of_slice().items() if metric.value is not None}
    response.usual_metrics.extend(name for name in task.usual_metrics.split() if name in defined)
    response.panels.extend(task.panels.split())
    reporter.put_slice(response.total, result.total, total, bootstrap)
    failing = sorted(gatekeeper.failing_segments(), key=lambda each: -each.result.support)
    _put_gates(response.total, gatekeeper.of_total(total, bool(by)) + failing[:_FAILURES_LISTED])
    found = (
        _failing_gates(response.total.gates),
        _lost_rows(result, request),
        task.status_findings(result.status),
        version_findings(queries, request.selection, by, result),
        _unfair_labels(result, total.sample),
        of_metrics,
    )
    response.findings.extend(pb.Finding(code=code, text=text) for code, text in chain(*found))
    return response


def _put_gates(out: pb.Slice, judged: Sequence[Judged]) -> None:
    out.gates.extend(each.result for each in judged)
    out.verdict = worst(judged)


def _failing_gates(results: Sequence[pb.GateResult]) -> Iterator[Finding]:
    """A finding for each gate that fails, with where it does."""
    places = defaultdict(list)
    for each in results:
        if each.verdict == pb.VERDICT_FAIL:
            where = segment_name(each.segments) or "all rows"
            places[written(each.gate)].append(f"{where} ({failing_value(each)})")
    for gate, failures in places.items():
        yield Finding("gate_fails", f"The gate {gate} fails in {some(failures)}.")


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


def _unfair_labels(result: Result, sample: Sample) -> Iterator[Finding]:
    """Findings about labels that are no fair sample, or are used before they are due."""
    if sample.blind:
        text = f"Most metrics of labels are undefined: {sample.blind.reason}."
        yield Finding("outcomes_hidden", text)
    total = result.total
    if total.tally.predictions and not (total.mature or total.mature_rows):
        yield Finding(
            "immature",
            f"The range reaches into the last {label_delay(result)}, the monitor's label delay. "
            "The labels that arrive first may not be typical, so leave out `early` to rely on it.",
        )
