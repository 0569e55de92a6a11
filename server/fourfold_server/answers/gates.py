"""Judges gates: whether a metric keeps its limits, on enough rows to tell, and in every segment."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.divisions import Division
from fourfold_server.answers.losses import Losses
from fourfold_server.answers.slices import Reporter
from fourfold_server.errors import Invalid
from fourfold_server.metrics.estimate import ROUNDING, widening
from fourfold_server.metrics.evaluation import Evaluation, MetricValue, evaluate, resample
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.resampling import Bootstrap
from fourfold_server.metrics.sample import Sample
from fourfold_server.query.plan import Every, selected_version
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tasks.settings import version_key
from fourfold_server.tasks.task import put_value

DEFAULT_MIN_SUPPORT = 30  # Rows. With fewer, one row moves a rate by more than three points.

ACROSS = "*"  # As a segment's value: a gate that compares segments was judged across this key's.

_WORST_LAST = [pb.VERDICT_PASS, pb.VERDICT_TOO_LITTLE_DATA, pb.VERDICT_FAIL]
_QUICK = Bootstrap(resamples=200, seed=0)


class Judged(NamedTuple):
    result: pb.GateResult
    sample: Sample
    among: int = 1  # How many segments it was judged in.


class Gatekeeper:
    """Judges a reporter's gates on the rows of one query."""

    def __init__(
        self,
        queries: Queries,
        reporter: Reporter,
        selection: pb.Selection,
        result: Result,
        every: Every | None = None,
        for_gauges: bool = False,  # Their mature windows end earlier, and they show no intervals.
    ) -> None:
        self._queries, self._reporter, self._formulas = queries, reporter, reporter.formulas
        self._selection, self._result, self._for_gauges = selection, result, for_gauges
        any_lost = result.status.rejected or result.status.dropped
        self._losses = Losses(queries, selection, every, for_gauges) if any_lost else None
        self._of_slices = [gate for gate in reporter.gates if not self._compares_segments(gate)]

    def _compares_segments(self, gate: pb.Gate) -> bool:
        return any(metric.of_segments for metric in self._formulas.metrics_for([gate.metric]))

    def of_slice(self, rows: SlicedTally, evaluation: Evaluation) -> list[Judged]:
        return [self._judged(gate, rows, evaluation) for gate in self._of_slices]

    def of_total(self, evaluation: Evaluation, is_divided: bool = False) -> list[Judged]:
        """A gate that compares segments takes each gauge key's, unless the total has some."""
        judged, total = [], self._result.total
        for gate in self._reporter.gates:
            by_key = not is_divided and self._compares_segments(gate) and self._by_each_key
            for key, each in (by_key or {"": evaluation}).items():
                judged.append(self._judged(gate, total, each))
                judged[-1].result.segments.update({key: ACROSS} if key else {})
        return judged

    def failing_segments(self, is_live: Callable[[str], bool] = lambda _: True) -> Iterator[Judged]:
        """Each gate that fails in a gauge segment, or in a served version that `is_live`."""
        if not self._of_slices:
            return
        monitor, keys = self._result.monitor, self._gauge_keys
        versions = version_key(monitor)
        if self._result.has_many_versions and selected_version(monitor, self._selection) is None:
            keys = list(dict.fromkeys([versions, *keys]))
        names, spans = [gate.metric for gate in self._of_slices], not self._for_gauges
        for key in keys:
            divided = self._divided(key)
            slices = divided.slices if len(divided.slices) > 1 else []
            turns = self._reporter.evaluate_slices(divided, slices, names, spans)
            evaluations = chain.from_iterable(turn.evaluations for turn in turns)
            for rows, evaluation in zip(slices, evaluations, strict=True):
                for each in self.of_slice(rows, evaluation):
                    if each.result.verdict == pb.VERDICT_FAIL and (
                        key != versions or is_live(rows.segments[key])
                    ):
                        each.result.segments.update(rows.segments)
                        yield each._replace(among=len(divided.slices))

    def is_breached(self, judged: Judged, looks: float) -> bool:
        """Whether a gate fails with its whole interval, widened for being looked at so often."""
        gate, sample = judged.result.gate, judged.sample
        if judged.result.verdict != pb.VERDICT_FAIL:
            return False

        def with_interval() -> MetricValue:
            evaluation = evaluate(sample, metrics := self._formulas.metrics_for([gate.metric]))
            if not self._formulas.value(gate.metric, evaluation).interval:
                resample(evaluation, _QUICK, metrics)
            return self._formulas.value(gate.metric, evaluation)

        inputs = self._formulas.monitor, sample.cache_key, weakref.ref(sample.all_rows.tally)
        metric = remembered(
            sample.tally, (Judged, gate.metric, *judged.result.segments), inputs, with_interval
        )
        return _is_outside(gate, *metric.widened(widening(looks * judged.among)))

    @property
    def _gauge_keys(self) -> list[str]:
        known = self._result.segment_keys
        return [key for key in self._result.monitor.gauges.segments if key in known]

    def _divided(self, key: str) -> Result:
        return self._queries.select(
            self._selection,
            [key],
            served_only=key == version_key(self._result.monitor),
            lagged=self._for_gauges,
        )

    @cached_property
    def _by_each_key(self) -> dict[str, Evaluation]:
        reporter, result = self._reporter, self._result
        names, evaluations = [gate.metric for gate in reporter.gates], {}
        for key in self._gauge_keys:
            segments = Division.of(reporter, self._divided(key)).segments
            evaluations[key] = reporter.evaluate(result, result.total, segments, names)
        return evaluations

    def _judged(self, gate: pb.Gate, rows: SlicedTally, evaluation: Evaluation) -> Judged:
        formula, metric = (
            self._formulas.find(gate.metric),
            self._formulas.value(gate.metric, evaluation),
        )
        support = 0 if isinstance(formula, Invalid) else evaluation.support(formula)
        out = pb.GateResult(gate=gate, support=support, verdict=pb.VERDICT_TOO_LITTLE_DATA)
        put_value(out.value, metric)
        least = gate.min_support if gate.HasField("min_support") else DEFAULT_MIN_SUPPORT
        if metric.value is None or isinstance(formula, Invalid):
            out.reason = metric.undefined
        elif support < least:
            out.reason = f"it rests on {support:,.0f} rows, and needs {least:,}"
        elif any(not term.metric.is_smooth for term in formula) and (
            reason := self._too_close_to_tell(gate, evaluation.sample)
        ):
            out.reason = reason
        elif _is_outside(gate, metric.value, metric.value):
            out.verdict = pb.VERDICT_FAIL
        else:
            needs_labels = any(term.metric.needs_labels for term in formula)
            if self._losses:
                silent = self._reporter.options.observation.silent_class
                out.reason = self._losses.too_many(rows, support if needs_labels else None, silent)
            out.verdict = out.verdict if out.reason else pb.VERDICT_PASS
        return Judged(out, evaluation.sample)

    def _too_close_to_tell(self, gate: pb.Gate, sample: Sample) -> str:
        """Why a binned quantile has no verdict, if the gate's limit lies between its bounds."""
        evaluation = evaluate(sample, self._formulas.metrics_for([gate.metric]))
        low, high = self._formulas.value(gate.metric, evaluation).bounds or (0, 0)
        if _is_outside(gate, low, low) == _is_outside(gate, high, high):
            return ""
        return (
            f"its bins only show that it lies from {low:.7g} to {high:.7g}; "
            "move the limit out of that range, or use a monitor with a larger `max_bins`"
        )


def worst(judged: Iterable[Judged]) -> pb.Verdict.ValueType:
    verdicts = (each.result.verdict for each in judged)
    return max(verdicts, key=_WORST_LAST.index, default=pb.VERDICT_UNSPECIFIED)


def written(gate: pb.Gate) -> str:
    """Like "f1_macro>=0.6". Gates that differ at all are written differently."""
    signs = {"at_least": ">=", "at_most": "<=", "min_support": "min_support="}
    terms = [
        signs[field.name] + str(value).removesuffix(".0")
        for field, value in gate.ListFields()
        if field.name in signs
    ]
    return gate.metric + ",".join(terms)


def failing_value(result: pb.GateResult) -> str:
    """A failed gate's value, with enough digits to show that it fails.

    >>> gate = pb.Gate(at_least=0.9)
    >>> failing_value(pb.GateResult(gate=gate, value=pb.Value(value=0.8999612)))
    '0.89996'
    """
    texts = [f"{result.value.value:.{digits}g}" for digits in range(4, 18)]
    failing = (text for text in texts if _is_outside(result.gate, float(text), float(text)))
    return next(failing, texts[-1])


def _is_outside(gate: pb.Gate, low: float, high: float) -> bool:
    """Whether all values from `low` to `high` miss the gate's limits."""
    slack = ROUNDING * abs(high)  # So that 3/5, however it was summed, passes a limit of 0.6.
    too_low = gate.HasField("at_least") and high + slack < gate.at_least
    return too_low or (gate.HasField("at_most") and low - slack > gate.at_most)
