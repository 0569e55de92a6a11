"""From the tally of one slice to its message."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers import checks, options
from fourfold_server.answers.formulas import Formulas
from fourfold_server.answers.messages import put_header
from fourfold_server.answers.references import References
from fourfold_server.answers.samples import sample_of, with_status
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import Invalid
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.evaluation import Evaluation, evaluate, evaluate_each, resample
from fourfold_server.metrics.grouped import Weighting
from fourfold_server.metrics.resampling import Bootstrap
from fourfold_server.metrics.sample import MetricOptions, Sample, Segments
from fourfold_server.metrics.stack import Together, in_turns
from fourfold_server.names import quoted
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tasks.registry import names_of_tasks
from fourfold_server.tasks.task import Task, put_value

_WEIGHTINGS = {
    pb.GROUP_WEIGHTING_UNSPECIFIED: Weighting.ROWS,
    pb.GROUP_WEIGHTING_ROWS: Weighting.ROWS,
    pb.GROUP_WEIGHTING_POSITIVES: Weighting.POSITIVES,
    pb.GROUP_WEIGHTING_EQUAL: Weighting.EQUAL,
}


class Evaluated(NamedTuple):
    """Some slices, their samples, and an evaluation of each."""

    slices: Sequence[SlicedTally]
    together: Together
    evaluations: list[Evaluation]


class Reporter:
    """Reports on slices of one monitor, under its settings and those of a request, if any."""

    def __init__(
        self, queries: Queries, monitor: pb.Monitor, request: pb.GetReportRequest | None = None
    ) -> None:
        request = request or pb.GetReportRequest()
        self.formulas = Formulas(monitor, request.composites)
        self.task = self.formulas.task
        self.options = _options(self.task, request)
        checks.check_composites(request.composites, self.formulas)
        checks.check_gates(request.gates, self.formulas)
        self.gates = request.gates or monitor.gates
        self._references = References(queries, monitor, request)

    def sample(self, result: Result, rows: SlicedTally, segments: Segments | None = None) -> Sample:
        self.options = with_status(self.options, result)  # Once, and not for each slice.
        return sample_of(result, rows, self.options, self._references.of(rows.segments), segments)

    def evaluate(
        self,
        result: Result,
        rows: SlicedTally,
        segments: Segments | None = None,
        only: Sequence[str] = (),
    ) -> Evaluation:
        """The slice's metrics: all of them, or those that the names in `only` need."""
        metrics = self.formulas.metrics_for(only) if only else self.formulas.metrics
        return evaluate(self.sample(result, rows, segments), metrics)

    def evaluate_slices(
        self,
        result: Result,
        slices: Sequence[SlicedTally],
        only: Sequence[str] = (),
        spans: bool = True,
    ) -> Iterator[Evaluated]:
        """As `evaluate`, for as many of the slices at a time as fit in a little memory."""
        metrics = self.formulas.metrics_for(only) if only else self.formulas.metrics
        remaining = iter(slices)
        for together in in_turns(self.sample(result, rows) for rows in slices):
            own = list(islice(remaining, len(together.samples)))
            yield Evaluated(own, together, evaluate_each(together, metrics, spans))

    def put_slice(
        self,
        out: pb.Slice,
        rows: SlicedTally,
        evaluation: Evaluation,
        bootstrap: Bootstrap | None = None,
        only: Sequence[str] = (),
    ) -> None:
        """Fill in a slice, but for its gates. With `only`, it holds just those names."""
        stop_if_abandoned()
        if bootstrap:
            resample(evaluation, bootstrap, list(evaluation.by_metric))
        put_header(out, rows, sample := evaluation.sample)
        metrics = out.metrics
        if only:
            for name in only:
                put_value(metrics[name], self.formulas.value(name, evaluation))
            return
        for name, value in evaluation.of_slice().items():
            put_value(metrics[name], value)
        for name in self.formulas.composites:
            put_value(metrics[name], self.formulas.value(name, evaluation))
        of_classes = evaluation.of_classes()
        for number, class_name in enumerate(self.options.classes):
            metrics = out.classes.add(name=class_name).metrics
            for name, each in of_classes.items():
                put_value(metrics[name], each[number])
        with suppress(Undefined):
            self.task.put_details(out, sample)


def _options(task: Task, request: pb.GetReportRequest) -> MetricOptions:
    """The monitor's declared options, with those of the request in their place."""
    chosen, monitor = options.declared_options(task), task.settings
    for option in (field.name for field, _ in request.ListFields() if task.is_settled):
        owners = names_of_tasks(lambda other: option in other.own_options)  # noqa: B023
        if owners and option not in task.own_options:
            name = quoted(monitor.name)
            raise Invalid(f"`{option}` is for {owners} monitors, and {name} is a {task.name} one")
    if request.HasField("costs"):
        options.check_costs(request.costs, task)
        chosen = replace(
            chosen,
            costs=options.requested_costs(request.costs, monitor),
            class_costs=tuple(
                options.requested_costs(request.costs, m) for m in task.class_monitors()
            ),
            unit_costs=options.unit_costs(request.costs),
        )
    if request.HasField("cost_matrix") and monitor.classes:
        costs = options.matrix_costs(request.cost_matrix, monitor)
        chosen = replace(chosen, costs=costs, costs_are_declared=costs == chosen.costs)
    weighting = options.one_of("group_weighting", request.group_weighting, _WEIGHTINGS)
    decays = request.selection.HasField("half_life") or request.selection.log_decay
    return replace(
        chosen,
        threshold=options.threshold_of(request, monitor),
        beta=options.beta_of(request),
        group_weighting=Weighting.RECENCY if decays and weighting is Weighting.EQUAL else weighting,
    )
