"""Answers GetThreshold: the best threshold for a goal, beside the one in use."""

from dataclasses import replace

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers import options
from fourfold_server.answers.messages import point_messages, put_range
from fourfold_server.answers.versions import of_one_version, version_findings
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import decided
from fourfold_server.metrics.curves import cost_curve
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.points import Points, point_of
from fourfold_server.metrics.thresholds import Candidates, Constraints, Goal, Rule
from fourfold_server.names import quoted
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tasks.registry import task_of

_RULES = {
    pb.RULE_COST: Rule.COST,
    pb.RULE_YOUDEN: Rule.YOUDEN,
    pb.RULE_F_BETA: Rule.F_BETA,
    pb.RULE_BAYES: Rule.BAYES,
    pb.RULE_PREVALENCE: Rule.PREVALENCE,
}


@np.errstate(all="ignore")
def threshold(queries: Queries, request: pb.GetThresholdRequest) -> pb.GetThresholdResponse:
    count = options.points_of(request)
    bootstrap = options.bootstrap_of(request.bootstrap) if request.HasField("bootstrap") else None
    by = tuple(request.by)
    result, version = of_one_version(queries, request.selection, by, request.pool_versions)
    chooser = _Chooser(result, request)
    goal, current = chooser.goal, chooser.current(result.total)
    try:
        candidates = chooser.candidates(result.total, current)
        position, best = candidates.best(goal)
    except Undefined as error:
        empty = not result.total.tally.predictions
        shadows = version_findings(queries, request.selection, (), result) if empty else ()
        hint = "".join(f". {finding.text}" for finding in shadows)
        whose = f" for version {quoted(version)}" if version else ""
        raise Conflict(f"there is no best threshold{whose}: {error}{hint}") from None

    out = pb.GetThresholdResponse(mature=result.total.mature, version=version)
    put_range(out, result.total)
    chooser.put(out, best, current)
    points = candidates.points
    cost = points.cost(goal.costs) if goal.costs else None
    shown = cost_curve(points, cost, position, count)
    out.curve.extend(point_messages(points.take(shown), goal.costs))
    out.curve[int(np.searchsorted(shown, position))].CopyFrom(out.best)
    if goal.costs:
        out.near_best.low, out.near_best.high = candidates.near(position, best, goal)
    if bootstrap and (interval := candidates.interval(best, goal, bootstrap)):
        out.interval.low, out.interval.high = interval
    for number, rule in _RULES.items():
        try:
            point = candidates.best(replace(goal, rule=rule))[1]
            out.rules.add(rule=number, point=point_messages(point, goal.costs)[0])
        except Undefined as error:
            out.rules.add(rule=number, undefined=str(error))
    out.slices.extend(chooser.slice(rows) for rows in result.slices)
    return out


@np.errstate(all="ignore")
def best_threshold(result: Result, rows: SlicedTally) -> pb.SliceThreshold | None:
    """The least-cost threshold by a monitor's declared costs. None if it has none."""
    if options.outcome_costs(result.monitor.costs) is None:
        return None

    def choose() -> pb.SliceThreshold:
        return _Chooser(result, pb.GetThresholdRequest()).slice(rows)

    inputs = result.monitor, result.threshold_number, rows.segments, rows.clash
    return remembered(rows.tally, best_threshold, inputs, choose)


class _Chooser:
    """Finds the best and the current threshold of each slice, for one request."""

    def __init__(self, result: Result, request: pb.GetThresholdRequest) -> None:
        self._result = result
        self._class = task_of(result.monitor).class_against_rest(request.class_name, "threshold")
        self._taken_as_current = options.threshold_of(request)
        self.goal = _goal(result.monitor, request)

    def slice(self, rows: SlicedTally) -> pb.SliceThreshold:
        stop_if_abandoned()
        out, current, best = pb.SliceThreshold(segments=rows.segments), self.current(rows), None
        try:
            best = self.candidates(rows, current).best(self.goal)[1]
        except Undefined as error:
            out.undefined = str(error)
        self.put(out, best, current)
        return out

    def candidates(self, rows: SlicedTally, current: Points | None) -> Candidates:
        if not rows.tally.histograms:
            raise Undefined(decided.NO_SCORES)
        if rows.clash:
            raise Undefined(rows.clash)
        return Candidates(rows.tally.histograms[self._class or 0], self.goal.prevalence, current)

    def current(self, rows: SlicedTally) -> Points | None:
        tally, monitor, taken = rows.tally, self._result.monitor, self._taken_as_current
        if not tally.histograms or not len((histogram := tally.histograms[self._class or 0]).edges):
            return None
        if rows.clash:
            return None
        try:
            if taken is not None:
                exact = decided.exact_threshold(histogram, taken)
                return point_of(decided.at_threshold(histogram, exact), 1, exact)
            declared = monitor.threshold if monitor.HasField("threshold") else None
            decisions, cut = decided.in_use(
                tally, self._class, declared, self._result.threshold_number
            )
        except Undefined:
            return None
        return point_of(decisions, 1 if self._class is None else self._class, cut)

    def put(
        self,
        out: pb.GetThresholdResponse | pb.SliceThreshold,
        best: Points | None,
        current: Points | None,
    ) -> None:
        goal = self.goal
        current = current and current.at_prevalence(goal.prevalence)
        if current and np.isfinite(current.weight).all():
            out.current.CopyFrom(point_messages(current, goal.costs)[0])
        if best:
            out.best.CopyFrom(point_messages(best, goal.costs)[0])
            out.infeasible = _infeasible(best, goal.constraints)
        if out.best.HasField("cost") and out.current.HasField("cost"):
            out.saving = out.current.cost - out.best.cost


def _goal(monitor: pb.Monitor, request: pb.GetThresholdRequest) -> Goal:
    costs = options.outcome_costs(request.costs if request.HasField("costs") else monitor.costs)
    given = {f.name: options.in_range(f.name, v, 0, 1) for f, v in request.constraints.ListFields()}
    rule = options.one_of("rule", request.rule, {pb.RULE_UNSPECIFIED: Rule.COST, **_RULES})
    if not request.rule and given and not costs:
        rule = Rule.FEWEST_FALSE_POSITIVES if list(given) == ["min_recall"] else Rule.MOST_RECALL
    if not costs and rule in (Rule.COST, Rule.BAYES, Rule.PREVALENCE):
        raise Invalid(
            "say what a false positive and a false negative cost, here or on the monitor; "
            "or choose the rule youden or f_beta, or a constraint such as a least recall"
        )
    prevalence = request.prevalence if request.HasField("prevalence") else None
    if prevalence is not None:
        options.in_range("prevalence", prevalence, 1e-12, 0.999999)
    return Goal(rule, costs, options.beta_of(request), Constraints(**given), prevalence)


def _infeasible(best: Points, constraints: Constraints) -> str:
    """Which constraints the best point misses, as a sentence. Empty if it keeps them all."""
    missed = []
    for name, shortfall in constraints.shortfalls(best).items():
        if shortfall[0] > 0:
            rate, limit = name.partition("_")[2], constraints.given()[name]
            reached = np.nan_to_num(getattr(best, rate)[0])
            missed.append(f"{rate.replace('_', ' ')} {reached:.4g} for {name} {limit:g}")
    if not missed:
        return ""
    return f"no threshold keeps every constraint; the nearest has {' and '.join(missed)}"
