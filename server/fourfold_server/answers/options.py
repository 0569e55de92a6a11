"""The options that requests share, checked and put in the terms of `metrics`."""

from collections.abc import Mapping

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import cost_table
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.outcomes import Observation
from fourfold_server.metrics.resampling import Bootstrap
from fourfold_server.metrics.sample import DEFAULT_BETA, MetricOptions
from fourfold_server.query.plan import (
    FOREVER,
    HIDING_DECISIONS,
    Every,
    may_hide_outcomes,
    silent_class,
)
from fourfold_server.tasks.task import Task

_DEFAULT_POINTS = 200
_MOST_MONTHS = 120
_DEFAULT_RESAMPLES = 1_000
_FEWEST_RESAMPLES = 40  # So that each tail of 2.5% has one.


def in_range(what: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise Invalid(f"{what} must be from {low:,g} to {high:,g}, not {value:,g}")
    return value


def one_of[N: int, T](what: str, number: N, meanings: Mapping[N, T]) -> T:
    if number not in meanings:
        raise Invalid(f"unknown {what} {number}; this server knows 0 to {max(meanings)}")
    return meanings[number]


def declared_options(task: Task) -> MetricOptions:
    """What metrics depend on, as it is declared and before any request changes it."""
    monitor, costs = task.settings, None
    for declared in (monitor.costs, *monitor.class_costs.values()):
        check_costs(declared, task)
    if monitor.HasField("costs"):
        costs = outcome_costs(monitor.costs)
    elif monitor.HasField("cost_matrix") and monitor.classes:
        costs = matrix_costs(monitor.cost_matrix, monitor)
    return MetricOptions(
        task.class_names,
        task.positive_class,
        tuple(monitor.ranking.cutoffs or monitor.top_k),
        declared_threshold=threshold_of(monitor, monitor),
        costs=costs,
        abstains=bool(monitor.abstain),
        has_label_sets=bool(of_classes := task.class_monitors()),
        class_costs=tuple(outcome_costs(each.costs) for each in of_classes),
        unit_costs=unit_costs(monitor.costs),
        judged_only=monitor.ranking.judged_only,
        observation=Observation(
            is_trusted=not may_hide_outcomes(task),
            hiding_decision=HIDING_DECISIONS.get(monitor.unobserved),
            silent_class=silent_class(task),
            label_sets=task.class_names if of_classes else (),
            has_classes="classes" in task.own_settings,
        ),
    )


def check_costs(costs: pb.Costs, task: Task) -> None:
    for field, value in costs.ListFields():
        in_range(f"the cost `{field.name}`", value, -limits.COST, limits.COST)
        if field.name not in task.cost_names:
            known = ", ".join(f"`{name}`" for name in sorted(task.cost_names))
            raise Invalid(f"a {task.name} monitor has no cost `{field.name}`; it has {known}")


def unit_costs(costs: pb.Costs) -> tuple[float, float] | None:
    """What each unit over and under costs, or None if neither costs anything."""
    return (costs.over, costs.under) if costs.over or costs.under else None


def outcome_costs(costs: pb.Costs) -> Costs | None:
    """The costs of a binary decision's four outcomes, or None if nothing costs anything."""
    fixed = np.array([[costs.tn, costs.fp], [costs.fn, costs.tp]])
    share = np.array([[costs.tn_share, costs.fp_share], [costs.fn_share, costs.tp_share]])
    review = costs.review if costs.HasField("review") else None
    if share.any():
        return Costs(fixed, share, review)
    return Costs(fixed, None, review) if fixed.any() else None


def requested_costs(passed: pb.Costs, monitor: pb.Monitor) -> Costs | None:
    """Costs replace the monitor's, unless they give only that of a review."""
    costs = pb.Costs()
    if [field.name for field, _ in passed.ListFields()] == ["review"]:
        costs.CopyFrom(monitor.costs)
    costs.MergeFrom(passed)
    return outcome_costs(costs)


def check_cost_matrix(matrix: pb.CostMatrix) -> None:
    for cost in (matrix.default_mistake, *(entry.cost for entry in matrix.entries)):
        in_range("a cost in `cost_matrix`", cost, -limits.COST, limits.COST)


def matrix_costs(matrix: pb.CostMatrix, monitor: pb.Monitor) -> Costs:
    check_cost_matrix(matrix)
    return Costs(cost_table(matrix, monitor.classes))


def beta_of(request: pb.GetReportRequest | pb.GetThresholdRequest) -> float:
    return in_range("beta", request.beta, 1e-3, 1e3) if request.HasField("beta") else DEFAULT_BETA


def threshold_of(
    source: pb.GetReportRequest | pb.GetThresholdRequest | pb.Monitor, monitor: pb.Monitor
) -> float | None:
    """The source's threshold, on the scale of the monitor's histograms."""
    if not np.isfinite(source.threshold):
        raise Invalid("the threshold must be a finite number")
    sign = -1 if monitor.lower_is_positive else 1
    return sign * source.threshold if source.HasField("threshold") else None


def every_of(request: pb.GetReportRequest) -> Every | None:
    if not request.HasField("every"):
        months = int(in_range("every_months", request.every_months, 0, _MOST_MONTHS))
        return Every(months=months) if months else None
    if request.every_months:
        raise Invalid("give `every` or `every_months`, not both")
    seconds = request.every.seconds
    if request.every.nanos or seconds % 60 or not 0 < seconds <= FOREVER:
        raise Invalid("`every` must be a whole number of minutes, at least one")
    return Every(seconds)


def points_of(request: pb.GetCurvesRequest | pb.GetThresholdRequest) -> int:
    return int(in_range("points", request.points or _DEFAULT_POINTS, 2, limits.CURVE_POINTS))


def bootstrap_of(message: pb.Bootstrap, cells: int = 1) -> Bootstrap:
    """The requested bootstrap, if it is not too much work at `cells` numbers a resample."""
    resamples = message.resamples or _DEFAULT_RESAMPLES
    in_range("resamples", resamples, _FEWEST_RESAMPLES, limits.RESAMPLES)
    if resamples * cells > limits.RESAMPLED_CELLS:
        fitting = limits.RESAMPLED_CELLS // cells
        fix = f"at most {fitting:,} resamples, or " if fitting >= _FEWEST_RESAMPLES else ""
        raise OverLimit(
            f"{resamples:,} resamples of these slices and classes are too much work; "
            f"ask for {fix}fewer slices"
        )
    return Bootstrap(resamples, message.seed)
