"""Answers GetThreshold: the best threshold for a goal, beside the one in use."""

from dataclasses import replace

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers import options
from fourfold_server.answers.class_views import of_named_class
from fourfold_server.answers.messages import point_messages, put_rows
from fourfold_server.answers.samples import sample_of
from fourfold_server.answers.versions import of_one_version, version_findings
from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics.advice import candidates_of, current_point, is_comparable
from fourfold_server.metrics.curves import cost_curve
from fourfold_server.metrics.estimate import ROUNDING, Undefined
from fourfold_server.metrics.goals import Constraints, Goal, Rule
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.points import Points
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.thresholds import Candidates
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
    of_class = f" of {quoted(request.class_name)}" if request.class_name else ""
    result, request = of_named_class(result, request)
    chooser = _Chooser(result, request)
    goal, sample = chooser.goal, chooser.sample(result.total)
    current = chooser.current(sample)
    try:
        candidates = chooser.candidates(sample, current)
        position, best = candidates.best(goal)
    except Undefined as error:
        empty = not result.total.tally.predictions
        shadows = version_findings(queries, request.selection, (), result) if empty else ()
        hint = "".join(f". {finding.text}" for finding in shadows)
        whose = f" for version {quoted(version)}" if version else ""
        raise Conflict(f"there is no best threshold{of_class}{whose}: {error}{hint}") from None

    sign, is_whole = candidates.histogram.sign, not sample.blind
    out = pb.GetThresholdResponse(
        mature=result.total.for_labels.mature,
        version=version,
        lower_is_positive=sign < 0,
        unobserved=sample.blind.reason if sample.blind else "",
    )
    put_rows(out, result.total, sample)
    if (saving := chooser.put(out, sample, candidates, best, current)) is not None:
        out.apparent_saving = saving
    points = candidates.points
    cost = points.cost(goal.costs) if goal.costs else None
    shown = cost_curve(points, cost, position, count)
    out.curve.extend(point_messages(points.take(shown), sign, goal.costs, is_whole))
    if not best.or_reviewed:
        out.curve[int(np.searchsorted(shown, position))].CopyFrom(out.best)
        if goal.costs and is_whole:
            _put_range(out.near_best, candidates.near(position, best, goal), sign)
    if bootstrap and is_whole and (interval := candidates.interval(best, goal, bootstrap)):
        _put_range(out.interval, interval, sign)
    for number, rule in _RULES.items() if is_whole else ():
        try:
            point = candidates.best(replace(goal, rule=rule))[1]
            out.rules.add(rule=number, point=point_messages(point, sign, goal.costs)[0])
        except Undefined as error:
            out.rules.add(rule=number, undefined=str(error))
    out.slices.extend(chooser.slice(rows) for rows in result.slices)
    return out


def _put_range(out: pb.Range, ends: tuple[float, float], sign: int) -> None:
    out.low, out.high = sorted(sign * end for end in ends)


@np.errstate(all="ignore")
def best_threshold(result: Result, rows: SlicedTally) -> pb.SliceThreshold | None:
    """The least-cost threshold by the declared costs, with no saving. None without costs."""
    if not (result.monitor.HasField("costs") and options.outcome_costs(result.monitor.costs)):
        return None
    chooser = _Chooser(result, pb.GetThresholdRequest(), with_savings=False)
    sample = chooser.sample(rows)
    inputs = result.monitor, result.threshold_number, rows.segments, sample.cache_key
    return remembered(sample.tally, best_threshold, inputs, lambda: chooser.slice(rows))


class _Chooser:
    """Finds the best and the current threshold of each slice, for one request."""

    def __init__(
        self, result: Result, request: pb.GetThresholdRequest, with_savings: bool = True
    ) -> None:
        task = task_of(result.monitor)
        self._result, self._with_savings = result, with_savings
        self._class = task.class_against_rest(request.class_name, "threshold")
        self._options = options.declared_options(task)
        self._taken_as_current = options.threshold_of(request, result.monitor)
        options.check_costs(request.costs, task)
        self.goal = _goal(result.monitor, request)

    def sample(self, rows: SlicedTally) -> Sample:
        return sample_of(self._result, rows, self._options)

    def slice(self, rows: SlicedTally) -> pb.SliceThreshold:
        stop_if_abandoned()
        out, sample = pb.SliceThreshold(segments=rows.segments), self.sample(rows)
        current = self.current(sample)
        try:
            candidates = self.candidates(sample, current)
            self.put(out, sample, candidates, candidates.best(self.goal)[1], current)
        except Undefined as error:
            out.undefined = str(error)
            self._put_current(out, sample, current)
        return out

    def candidates(self, sample: Sample, current: Points | None) -> Candidates:
        return candidates_of(sample, self._class, self.goal, current)

    def current(self, sample: Sample) -> Points | None:
        taken, number = self._taken_as_current, self._result.threshold_number
        return current_point(sample, self._class, taken, number)

    def put(
        self,
        out: pb.GetThresholdResponse | pb.SliceThreshold,
        sample: Sample,
        candidates: Candidates,
        best: Points,
        current: Points | None,
    ) -> float | None:
        """Fill in both points and the saving. Returns the saving on these very rows, if any."""
        goal = self.goal
        out.best.CopyFrom(self._message(best, sample))
        out.infeasible = _infeasible(best, goal.constraints)
        current = self._put_current(out, sample, current)
        if not (self._with_savings and current and goal.costs):
            return None
        if not is_comparable(sample, best, current):
            return None
        if not np.isfinite(saving := float((current.cost(goal.costs) - best.cost(goal.costs))[0])):
            return None
        pairs = (best, current), (best.or_reviewed or best, current.or_reviewed or current)
        is_in_use = all(np.allclose(ours.weight, theirs.weight, 1e-12, 0) for ours, theirs in pairs)
        if is_in_use and abs(saving) <= ROUNDING * abs(best.cost(goal.costs)[0]):
            saving = 0.0
        out.saving = saving - candidates.luck(best, goal) if saving or not is_in_use else 0
        return saving

    def _put_current(
        self,
        out: pb.GetThresholdResponse | pb.SliceThreshold,
        sample: Sample,
        current: Points | None,
    ) -> Points | None:
        current = current and current.at_prevalence(self.goal.prevalence)
        if not (current and np.isfinite(current.weight).all()):
            return None
        out.current.CopyFrom(self._message(current, sample))
        return current

    def _message(self, point: Points, sample: Sample) -> pb.Point:
        sign = sample.tally.histograms[0].sign
        return point_messages(point, sign, self.goal.costs, not sample.blind)[0]


def _goal(monitor: pb.Monitor, request: pb.GetThresholdRequest) -> Goal:
    passed = request.costs if request.HasField("costs") else monitor.costs
    costs = options.requested_costs(passed, monitor)
    given = {f.name: options.in_range(f.name, v, 0, 1) for f, v in request.constraints.ListFields()}
    max_review_rate = given.pop("max_review_rate", None)
    rule = options.one_of("rule", request.rule, {pb.RULE_UNSPECIFIED: Rule.COST, **_RULES})
    if not request.rule and given and not costs:
        rule = Rule.FEWEST_FALSE_POSITIVES if list(given) == ["min_recall"] else Rule.MOST_RECALL
    if not costs and rule in (Rule.COST, Rule.BAYES, Rule.PREVALENCE):
        raise Invalid(
            "say what a false positive and a false negative cost, here or on the monitor; "
            "or choose the rule youden or f_beta, or a constraint such as a least recall"
        )
    if costs and costs.review is not None and rule is Rule.COST and not given:
        rule = Rule.COST_WITH_REVIEW
    elif max_review_rate is not None or request.costs.HasField("review"):
        raise Invalid(
            "two thresholds need the costs of mistakes and of a review (`cost_review`), and take "
            "no other rule, and no constraint but `max_review_rate`"
        )
    prevalence = request.prevalence if request.HasField("prevalence") else None
    if prevalence is not None:
        options.in_range("prevalence", prevalence, 1e-12, 0.999999)
    goal = Goal(rule, costs, options.beta_of(request), Constraints(**given), prevalence)
    return goal if max_review_rate is None else replace(goal, max_review_rate=max_review_rate)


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
