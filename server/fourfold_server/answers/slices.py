"""From the tally of one slice to its message."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers import checks, options
from fourfold_server.answers.formulas import Formulas
from fourfold_server.answers.gates import put_gates
from fourfold_server.answers.messages import put_value, slice_header
from fourfold_server.answers.references import References
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.classes import quoted
from fourfold_server.errors import Invalid
from fourfold_server.metrics import confusion, ranking
from fourfold_server.metrics.decided import exact_threshold
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.evidence import Evidence, Kind, Settings
from fourfold_server.metrics.grouped import Weighting
from fourfold_server.metrics.metric import UNIT
from fourfold_server.metrics.readings import Readings, plain, read, resample
from fourfold_server.metrics.resampling import Bootstrap
from fourfold_server.metrics.scores import Stratum
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Slice
from fourfold_server.tally.lists import ListSums

DENSE_CLASSES = 256  # The most for which the whole confusion matrix is given.
MISTAKES = 10

_WEIGHTINGS = {
    pb.GROUP_WEIGHTING_UNSPECIFIED: Weighting.ROWS,
    pb.GROUP_WEIGHTING_ROWS: Weighting.ROWS,
    pb.GROUP_WEIGHTING_POSITIVES: Weighting.POSITIVES,
    pb.GROUP_WEIGHTING_EQUAL: Weighting.EQUAL,
}


class Reporter:
    """Reports on slices of one monitor, under its settings and those of a request, if any."""

    def __init__(
        self, queries: Queries, monitor: pb.Monitor, request: pb.GetReportRequest | None = None
    ) -> None:
        request = request or pb.GetReportRequest()
        self.settings = _settings(monitor, request)
        self.formulas = Formulas(monitor, request.composites)
        checks.check_composites(request.composites, self.formulas)
        checks.check_gates(request.gates, self.formulas)
        self._gates = request.gates or monitor.gates
        self._references = References(queries, monitor, request)

    def evidence(self, rows: Slice, strata: Sequence[Stratum] = ()) -> Evidence:
        return Evidence(rows.tally, self.settings, self._references.of(rows.segments), strata)

    def read(
        self, rows: Slice, strata: Sequence[Stratum] = (), only: Sequence[str] = ()
    ) -> Readings:
        metrics = self.formulas.behind(only) if only else self.formulas.metrics
        return read(self.evidence(rows, strata), metrics)

    def message(
        self,
        rows: Slice,
        readings: Readings,
        bootstrap: Bootstrap | None = None,
        only: Sequence[str] = (),
    ) -> pb.Slice:
        stop_if_abandoned()
        if bootstrap:
            resample(readings, bootstrap, list(readings.by_metric))
        out, evidence = slice_header(rows), readings.evidence
        metrics = out.metrics
        if only:
            for name in only:
                put_value(metrics[name], self.formulas.read(name, readings))
            return out
        for name, reading in readings.of_slice().items():
            put_value(metrics[name], reading)
        for name in self.formulas.composites:
            put_value(metrics[name], self.formulas.read(name, readings))
        of_classes = readings.of_classes()
        for number, class_name in enumerate(self.settings.classes):
            metrics = out.classes.add(name=class_name).metrics
            for name, each in of_classes.items():
                put_value(metrics[name], each[number])
        put_gates(out, self._gates, self.formulas, readings)
        if rows.tally.lists:
            _put_positions(out, rows.tally.lists)
        elif self.settings.classes:
            with suppress(Undefined):
                _put_decisions(out, evidence)
        return out


def _settings(monitor: pb.Monitor, request: pb.GetReportRequest) -> Settings:
    settings = options.settings_of(monitor)
    needs = {"threshold": Kind.BINARY, "costs": Kind.BINARY, "cost_matrix": Kind.MULTICLASS}
    for field, _ in request.ListFields():
        if settings.kind and needs.get(field.name, settings.kind) is not settings.kind:
            raise Invalid(
                f"`{field.name}` is for {needs[field.name].value} monitors, "
                f"and {quoted(monitor.name)} is a {settings.kind.value} one"
            )
    if request.HasField("costs"):
        settings = replace(settings, costs=options.binary_costs(request.costs))
    if request.HasField("cost_matrix") and monitor.classes:
        costs = options.matrix_costs(request.cost_matrix, monitor)
        settings = replace(settings, costs=costs, costs_are_declared=costs == settings.costs)
    weighting = options.one_of("group_weighting", request.group_weighting, _WEIGHTINGS)
    decays = request.selection.HasField("half_life") or request.selection.log_decay
    return replace(
        settings,
        threshold=options.threshold_of(request),
        beta=options.beta_of(request),
        group_weighting=Weighting.RECENCY if decays and weighting is Weighting.EQUAL else weighting,
    )


def _put_decisions(out: pb.Slice, evidence: Evidence) -> None:
    names = evidence.settings.classes
    actual, decided, weights = confusion.cells(evidence.decisions, len(names))
    out.confusion.classes.extend(names)
    if len(names) <= DENSE_CLASSES:
        matrix = np.zeros((len(names), len(names)))
        matrix[actual, decided] = weights
        for counts in matrix.tolist():
            out.confusion.rows.add(counts=counts)
    mistakes = np.flatnonzero((actual != decided) & (weights > 0))
    for cell in mistakes[np.argsort(-weights[mistakes], kind="stable")[:MISTAKES]]:
        out.confusion.mistakes.add(
            actual=names[actual[cell]], predicted=names[decided[cell]], count=weights[cell]
        )
    if evidence.settings.threshold is not None:
        out.threshold = exact_threshold(evidence.histograms[0], evidence.settings.threshold)


def _put_positions(out: pb.Slice, lists: ListSums) -> None:
    rates = plain(ranking.relevance_by_position(lists), UNIT)
    for rank, (served, rate) in enumerate(zip(lists.served.tolist(), rates, strict=False), 1):
        put_value(out.positions.add(rank=rank, served=served).relevance_rate, rate)
