"""The options that requests share, checked and put in the terms of `metrics`."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, cost_table, listed, quoted
from fourfold_server.errors import Conflict, Invalid, OverLimit
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.evidence import DEFAULT_BETA, Kind, Settings
from fourfold_server.metrics.resampling import Bootstrap

N = TypeVar("N", bound=int)
T = TypeVar("T")

_KINDS = {
    pb.KIND_BINARY: Kind.BINARY,
    pb.KIND_MULTICLASS: Kind.MULTICLASS,
    pb.KIND_RANKING: Kind.RANKING,
}


def in_range(what: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise Invalid(f"{what} must be from {low:,g} to {high:,g}, not {value:,g}")
    return value


def one_of(what: str, number: N, meanings: Mapping[N, T]) -> T:
    if number not in meanings:
        raise Invalid(f"unknown {what} {number}; this server knows 0 to {max(meanings)}")
    return meanings[number]


def kind_of(monitor: pb.Monitor) -> Kind | None:
    """None while the kind, or a multi-class monitor's classes, have yet to arrive."""
    if monitor.kind == pb.KIND_MULTICLASS and not monitor.classes:
        return None
    return _KINDS.get(monitor.kind)


def class_names(monitor: pb.Monitor) -> tuple[str, ...]:
    return tuple(name or f"not {monitor.positive}" for name in monitor.classes)


def class_number(monitor: pb.Monitor, name: str) -> int:
    names = class_names(monitor)
    number = names.index(name) if name in names else class_finder(monitor)(name)
    if number is None:
        raise Invalid(f"unknown class {quoted(name)}; the classes are {listed(names)}")
    return number


def settings_of(monitor: pb.Monitor) -> Settings:
    """As declared, before any request changes them."""
    costs = None
    if monitor.HasField("costs"):
        costs = binary_costs(monitor.costs)
    elif monitor.HasField("cost_matrix") and monitor.classes:
        costs = matrix_costs(monitor.cost_matrix, monitor)
    return Settings(
        kind_of(monitor),
        class_names(monitor),
        tuple(monitor.ranking.cutoffs),
        declared_threshold=monitor.threshold if monitor.HasField("threshold") else None,
        costs=costs,
    )


def binary_costs(costs: pb.Costs) -> Costs | None:
    """None if nothing costs anything."""
    for field, value in costs.ListFields():
        in_range(f"the cost `{field.name}`", value, -limits.COST, limits.COST)
    fixed = np.array([[costs.tn, costs.fp], [costs.fn, costs.tp]])
    share = np.array([[costs.tn_share, costs.fp_share], [costs.fn_share, costs.tp_share]])
    if share.any():
        return Costs(fixed, share)
    return Costs(fixed) if fixed.any() else None


def check_cost_matrix(matrix: pb.CostMatrix) -> None:
    for cost in (matrix.default_mistake, *(entry.cost for entry in matrix.entries)):
        in_range("a cost in `cost_matrix`", cost, -limits.COST, limits.COST)


def matrix_costs(matrix: pb.CostMatrix, monitor: pb.Monitor) -> Costs:
    check_cost_matrix(matrix)
    return Costs(cost_table(matrix, monitor.classes))


def beta_of(request: pb.GetReportRequest | pb.GetThresholdRequest) -> float:
    return in_range("beta", request.beta, 1e-3, 1e3) if request.HasField("beta") else DEFAULT_BETA


def threshold_of(request: pb.GetReportRequest | pb.GetThresholdRequest) -> float | None:
    if not np.isfinite(request.threshold):
        raise Invalid("the threshold must be a finite number")
    return request.threshold if request.HasField("threshold") else None


def points_of(request: pb.GetCurvesRequest | pb.GetThresholdRequest) -> int:
    return int(in_range("points", request.points or 200, 2, limits.CURVE_POINTS))


def bootstrap_of(message: pb.Bootstrap, cells: int = 1) -> Bootstrap:
    """`cells` is how many numbers one resample takes."""
    resamples = int(in_range("resamples", message.resamples or 1_000, 40, limits.RESAMPLES))
    if resamples * cells > limits.RESAMPLED_CELLS:
        fitting = limits.RESAMPLED_CELLS // cells
        fix = f"at most {fitting:,} resamples, or " if fitting >= 40 else ""
        raise OverLimit(
            f"{resamples:,} resamples of these slices and classes are too much work; "
            f"ask for {fix}fewer slices"
        )
    return Bootstrap(resamples, message.seed)


def scored_class(monitor: pb.Monitor, class_name: str, what: str) -> int | None:
    """The class that a multi-class monitor sets against the rest. None if it is not one."""
    name = quoted(monitor.name)
    if monitor.kind == pb.KIND_RANKING:
        raise Conflict(f"{name} is a ranking monitor, so it has no {what}; ask for a report")
    if kind_of(monitor) is Kind.MULTICLASS:
        if not class_name:
            raise Invalid(
                f"{name} is a multi-class monitor; name the class to set against the rest "
                f"(`class_name`), one of {listed(monitor.classes)}"
            )
        return class_number(monitor, class_name)
    if class_name and monitor.classes and class_number(monitor, class_name) != 1:
        raise Invalid(
            f"the scores of {name} are for {quoted(monitor.positive)}; name no other class"
        )
    return None
