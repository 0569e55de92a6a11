"""Answers Compare: how metrics differ between two selections, with intervals and p-values."""

from collections.abc import Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.messages import slice_header
from fourfold_server.answers.slices import Reporter
from fourfold_server.errors import Conflict
from fourfold_server.metrics.difference import difference
from fourfold_server.metrics.evaluation import MetricValue, resample
from fourfold_server.metrics.resampling import cells
from fourfold_server.query.queries import Queries
from fourfold_server.tasks.task import put_value

ASSUMPTION = (
    "The two selections are treated as independent samples. If they share rows, as when two "
    "models score the same traffic, the intervals are usually too wide and the p-values too "
    "large. No correction is made for comparing several metrics."
)
_COUNT = "it is a count, which has no sampling error"
_NO_SPREAD = "the rows of a selection are too few, or too much alike, to show how it varies"


@np.errstate(all="ignore")
def compare(queries: Queries, request: pb.CompareRequest) -> pb.CompareResponse:
    options.in_range("the number of metrics", len(request.metrics), 0, limits.COMPARED_METRICS)
    baseline, candidate = _Side(queries, request.baseline), _Side(queries, request.candidate)
    ours, theirs = baseline.formulas.task, candidate.formulas.task
    if ours.is_settled and theirs.is_settled and type(ours) is not type(theirs):
        raise Conflict(f"a {ours.name} and a {theirs.name} monitor cannot be compared")
    for name in request.metrics:
        baseline.formulas.check(name)
        candidate.formulas.check(name)
    names = list(dict.fromkeys(request.metrics))
    if not names:
        offered = candidate.comparable()
        names = [name for name in baseline.comparable() if name in offered]
    out = pb.CompareResponse(
        baseline=baseline.header, candidate=candidate.header, assumption=ASSUMPTION
    )
    sides = [side.values(names, request.bootstrap) for side in (baseline, candidate)]
    for name, before, after in zip(names, *sides, strict=True):
        change, p_value = difference(before, after)
        entry = out.differences.add(metric=name, p_value=p_value)
        put_value(entry.baseline, before)
        put_value(entry.candidate, after)
        put_value(entry.difference, change)
        if change.value is not None and p_value is None:
            is_count = all(metric.is_count for metric in baseline.formulas.metrics_for([name]))
            entry.untested = _COUNT if is_count else _NO_SPREAD
    return out


class _Side:
    def __init__(self, queries: Queries, selection: pb.Selection) -> None:
        result = queries.select(selection)
        reporter = Reporter(queries, result.monitor, pb.GetReportRequest(selection=selection))
        self.header, self.formulas = slice_header(result.total), reporter.formulas
        self._evaluation = reporter.evaluate(result.total)

    def comparable(self) -> list[str]:
        counts = {metric.name for metric in self.formulas.metrics if metric.is_count}
        names = [name for name in self._evaluation.of_slice() if name not in counts]
        return [*names, *self.formulas.composites]

    def values(self, names: Sequence[str], message: pb.Bootstrap) -> list[MetricValue]:
        """The named metrics, each with an interval from its formula, or else by resampling."""
        evaluation = self._evaluation
        found = {name: self.formulas.value(name, evaluation) for name in names}
        unsure = [n for n in names if n in self.formulas.composites or not found[n].interval]
        wanted = self.formulas.metrics_for(unsure)
        bootstrap = options.bootstrap_of(message, cells(evaluation.sample.tally) if wanted else 1)
        resample(evaluation, bootstrap, wanted)
        found.update((name, self.formulas.value(name, evaluation)) for name in unsure)
        return list(found.values())
