"""Computes metrics on a sample of rows, as plain finite numbers with their intervals."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.metrics import catalogue
from fourfold_server.metrics.confusion import ROWS
from fourfold_server.metrics.estimate import (
    ROUNDING,
    Estimate,
    NotApplicable,
    Number,
    Span,
    Undefined,
)
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.metric import ANY_NUMBER, Among, Compute, Metric
from fourfold_server.metrics.resampling import Bootstrap, cells, reach
from fourfold_server.metrics.sample import Merged, Resampled, Sample
from fourfold_server.metrics.scores import SHARED_ROWS
from fourfold_server.metrics.stack import Stack, Together
from fourfold_server.tally.arrays import Floats

type Interval = tuple[float, float]


class MetricValue(NamedTuple):
    """A metric as it is reported: value, 95% interval and binning bounds, or why it has none."""

    value: float | None
    interval: Interval | None = None
    bounds: Interval | None = None
    undefined: str = ""
    applies: bool = True
    mature_only: bool = False  # It leaves out rows whose labels are still due.
    anchors: Interval | None = None  # As in `Estimate`.
    rows: float | None = None  # How many it rests on, if that has been worked out.

    def widened(self, factor: float) -> Interval:
        """The interval with each end so many times as far out. Without one, the value twice.

        >>> MetricValue(900.0, (19.0, 1000.0), anchors=(20.0, 900.0)).widened(2)
        (18.0, 1100.0)
        """
        assert self.value is not None
        point = self.value, self.value
        (low, high), (start, end) = self.interval or point, self.anchors or point
        return start + factor * (low - start), end + factor * (high - end)


# From all its fields, in a third of the time. A report may have a hundred thousand.
_quickly = partial(tuple.__new__, MetricValue)


class Term(NamedTuple):
    """A metric, and for one that has a value for each class, the class."""

    metric: Metric
    of_class: int | None = None


type Formula = Mapping[Term, float]  # A weighted sum.
# By function, because some metrics are others under another name.
type _Known = dict[Compute, list[MetricValue]]


@dataclass
class Evaluation:
    """The values of some metrics on one sample."""

    sample: Sample
    by_metric: dict[Metric, list[MetricValue]] = field(default_factory=dict)  # One, or one a class.
    resamples: dict[Metric, Floats] = field(default_factory=dict)  # Each minus the value.

    def __getitem__(self, term: Term) -> MetricValue:
        return self.by_metric[term.metric][term.of_class or 0]

    def of_slice(self) -> dict[str, MetricValue]:
        """By name, the metrics of the rows as a whole, with those of the positive class."""
        has_positive = self.sample.options.positive_class is not None
        return {
            metric.name: values[-1]
            for metric, values in self.by_metric.items()
            if values[-1].applies
            and (not metric.per_class or (has_positive and metric.of_positive_class))
        }

    def of_classes(self) -> dict[str, list[MetricValue]]:
        return {m.name: r for m, r in self.by_metric.items() if m.per_class and r[0].applies}

    def support(self, formula: Formula) -> float:
        """The fewest rows that any of the terms rests on."""

        def rows(term: Term) -> float:
            if (known := self[term].rows) is not None:
                return known
            with suppress(Undefined):
                if count := term.metric.compute(_rows_for(term.metric, self.sample)).rows:
                    return _floats(np.float64(count()))[term.of_class or 0]
            if not term.metric.needs_labels:
                return self.sample.all_rows.tally.predictions
            if term.of_class is None:
                return self.sample.tally.labelled
            return float(self.sample.truth.support[ROWS, term.of_class])

        return min(map(rows, formula))

    def combined(self, formula: Formula) -> MetricValue:
        """The value of a weighted sum of metrics, with its interval and bounds."""
        parts = [(self[term], weight) for term, weight in formula.items()]
        if len(parts) == 1 and parts[0][1] == 1:
            return parts[0][0]
        value, mature_only = 0.0, any(part.mature_only for part, _ in parts)
        for term, (part, weight) in zip(formula, parts, strict=True):
            if part.value is None:
                return MetricValue(None, undefined=f"{term.metric.name}: {part.undefined}")
            value += weight * part.value
        # Adding the ends of intervals allows for any correlation between the terms.
        interval = self._joint_interval(formula, value) or _add((r.interval, w) for r, w in parts)
        bounds = None
        if any(part.bounds for part, _ in parts):
            bounds = _add((r.bounds or (r.value or 0.0,) * 2, w) for r, w in parts)
        anchors = None
        if interval and any(part.anchors for part, _ in parts):
            anchors = _add((r.anchors or (r.value or 0.0,) * 2, w) for r, w in parts)
        return MetricValue(value, interval, bounds, mature_only=mature_only, anchors=anchors)

    def _joint_interval(self, formula: Formula, value: float) -> Interval | None:
        """A sum's bootstrap interval, if its terms are all metrics of decisions.

        Only those are drawn from the same resampled rows. Where a row may have several classes,
        each class is drawn on its own.
        """
        if not all(t.metric in self.resamples and t.metric in catalogue.DECISIONS for t in formula):
            return None
        if self.sample.options.has_label_sets and len({term.of_class for term in formula}) > 1:
            return None
        if len({_rows_for(term.metric, self.sample) for term in formula}) > 1:
            return None
        errors = sum(w * self.resamples[t.metric][:, t.of_class or 0] for t, w in formula.items())
        low, high = reach(np.asarray(errors))
        return (value + min(low, 0), value + max(high, 0)) if low < high else None


def evaluate(sample: Sample, metrics: Iterable[Metric], spans: bool = True) -> Evaluation:
    """These metrics and, with `spans`, their bounds and default intervals."""
    return evaluate_each(Together([sample]), list(metrics), spans)[0]


def evaluate_each(
    together: Together, metrics: Sequence[Metric], spans: bool = True
) -> list[Evaluation]:
    """As `evaluate`, for each of some samples."""
    known: dict[bool, list[_Known]] = {}
    for kind in {metric.needs_labels for metric in metrics}:
        samples = [s if kind else s.all_rows for s in together.samples]
        known[kind] = [
            remembered(s.tally, (evaluate, spans, kind), s.cache_key, dict) for s in samples
        ]
        own = {metric.compute: metric for metric in metrics if metric.needs_labels == kind}
        pairs = zip(samples, known[kind], strict=True)
        if lacking := {s: each for s, each in pairs if not own.keys() <= each.keys()}:
            _complete(lacking, together.stack_of(lacking), own.values(), spans)
    sources = [(metric, known[metric.needs_labels], metric.compute) for metric in metrics]
    return [
        Evaluation(sample, {metric: each[place][compute] for metric, each, compute in sources})
        for place, sample in enumerate(together.samples)
    ]


def _complete(
    known: Mapping[Sample, _Known], stack: Stack | None, metrics: Iterable[Metric], spans: bool
) -> None:
    """Add the metrics that each sample lacks."""
    members = stack.members if stack else []
    stacked = set(members)
    samples = [*members, *(sample for sample in known if sample not in stacked)]
    of_samples = [known[sample] for sample in samples]
    is_restricted = any(sample.blind or sample.due for sample in samples)
    for metric in metrics:
        stop_if_abandoned()
        compute = metric.compute
        found = _evaluate_stack(metric, stack, spans) if stack and metric.stacks else []
        found += [
            [] if compute in own else _evaluate_one(metric, sample, spans)
            for sample, own in zip(samples[len(found) :], of_samples[len(found) :], strict=True)
        ]
        if is_restricted and metric.needs_labels:
            pairs = zip(found, samples, strict=True)
            found = [values and _as_labels_allow(values, metric, s) for values, s in pairs]
        for own, values in zip(of_samples, found, strict=True):
            own.setdefault(compute, values)


def _evaluate_stack(metric: Metric, stack: Stack, spans: bool) -> list[list[MetricValue]]:
    """Each member's values, or nothing if they must be taken one by one."""
    try:
        estimate = metric.compute(stack)
    except NotApplicable as error:
        return [_absent(metric, stack, error)] * len(stack.members)
    except Undefined:
        return []
    if not spans:
        estimate = Estimate(estimate.value, estimate.undefined)
    values = metric_values(estimate, metric.range, with_rows=True)
    each = len(values) // len(stack.members)
    return [values[start : start + each] for start in range(0, len(values), each)]


def _absent(metric: Metric, sample: Sample, error: Undefined) -> list[MetricValue]:
    absent = MetricValue(None, None, None, str(error), not isinstance(error, NotApplicable))
    return [absent] * (len(sample.options.classes) if metric.per_class else 1)


def _rows_for(metric: Metric, sample: Sample) -> Sample:
    return sample if metric.needs_labels else sample.all_rows


def _evaluate_one(metric: Metric, sample: Sample, spans: bool) -> list[MetricValue]:
    if metric.per_class and not sample.options.classes:
        return [MetricValue(None, undefined="the monitor has no classes yet", applies=False)]
    try:
        estimate = metric.compute(sample)
    except Undefined as error:
        return _absent(metric, sample, error)
    if not spans:
        estimate = Estimate(estimate.value, estimate.undefined)
    elif estimate.interval and metric.among is not Among.NONE and sample.alternatives:
        others = (metric.compute(other).interval for other in sample.alternatives)
        lows, highs = zip(estimate.interval(), *(span() for span in others if span), strict=True)
        estimate = estimate._replace(interval=lambda: (np.fmin.reduce(lows), np.fmax.reduce(highs)))
    return metric_values(estimate, metric.range)


def _as_labels_allow(
    values: list[MetricValue], metric: Metric, sample: Sample
) -> list[MetricValue]:
    """A metric of labels, undefined where those are not yet due or are no fair sample."""
    blind = sample.blind
    if not (blind or sample.due) or not values[0].applies:
        return values

    def allowed(of_class: int, value: MetricValue) -> MetricValue:
        classes = [of_class] if metric.per_class else range(len(sample.options.classes))
        if sample.due and not sample.tally.predictions:
            return MetricValue(None, undefined=sample.due)
        if (
            blind is None
            or metric.among is Among.NONE
            or (metric.among is Among.DECIDED and blind.observed_decisions.issuperset(classes))
            or (metric.among is Among.EACH_CLASS and blind.classes_are_fair)
        ):
            return value
        return MetricValue(None, undefined=blind.reason)

    return [allowed(*pair)._replace(mature_only=bool(sample.due)) for pair in enumerate(values)]


def metric_values(
    estimate: Estimate, limits: Interval = ANY_NUMBER, with_rows: bool = False
) -> list[MetricValue]:
    """An estimate as a `MetricValue` for each class, kept within limits despite rounding.

    >>> metric_values(Estimate(np.array([1.0000001, np.nan])), limits=(0.0, 1.0))[0].value
    1.0
    """
    values = _within(estimate.value, limits)
    if not (estimate.interval or estimate.bounds or estimate.rows):
        none = MetricValue(None, undefined=estimate.undefined)
        return [
            _quickly((value, None, None, "", True, False, None, None))
            if math.isfinite(value)
            else none
            for value in values
        ]
    any_defined = any(map(math.isfinite, values))
    nothing = [None] * len(values)
    intervals, bounds, anchors = (
        _pairs(span()) if span and any_defined else nothing
        for span in (estimate.interval, estimate.bounds, estimate.anchors)
    )
    rows = _floats(estimate.rows()) if with_rows and estimate.rows else nothing
    results, why = [], estimate.undefined
    for value, interval, bound, anchor, count in zip(
        values, intervals, bounds, anchors, rows, strict=True
    ):
        if not math.isfinite(value):
            results.append(MetricValue(None, None, None, why, True, False, None, count))
            continue
        interval = interval and _around(value, interval, limits)
        bound = bound and _around(value, bound, limits)
        anchor = interval and anchor
        results.append(_quickly((value, interval, bound, "", True, False, anchor, count)))
    return results


def resample(evaluation: Evaluation, bootstrap: Bootstrap, metrics: Collection[Metric]) -> None:
    """Give these metrics bootstrap intervals, where resampling the counts can tell their error."""
    for sample in dict.fromkeys([evaluation.sample, evaluation.sample.all_rows]):
        own = [metric for metric in metrics if _rows_for(metric, evaluation.sample) is sample]
        if own := [metric for metric in own if _can_resample(metric, evaluation)]:
            _resample(evaluation, sample, bootstrap, own)


def _resample(
    evaluation: Evaluation, sample: Sample, bootstrap: Bootstrap, metrics: Collection[Metric]
) -> None:
    merged = Merged(sample)
    # Merging bins moves a metric a little, so errors are taken from the merged value.
    centres = {m: m.compute(merged).value for m in metrics}
    errors: dict[Metric, list[Floats]] = {metric: [] for metric in centres}
    for draw in bootstrap.draws(cells(sample.tally)):
        resampled = Resampled(merged, draw)
        for metric, centre in centres.items():
            value = metric.compute(resampled).value
            if np.ndim(value) > np.ndim(centre):
                errors[metric].append((value - centre).reshape(draw.count, -1))
    for metric in [metric for metric, parts in errors.items() if parts]:
        drawn = evaluation.resamples[metric] = np.concatenate(errors.pop(metric))
        if metric.joins_classes and len(sample.tally.histograms) > 1:
            if evaluation.by_metric[metric][0].interval:  # Its own knows more of the shared rows.
                continue
            drawn *= math.sqrt(SHARED_ROWS)
        keep = metric.keeps_interval or bool(sample.alternatives)
        pairs = zip(evaluation.by_metric[metric], _pairs(reach(drawn, metric.bias)), strict=True)
        evaluation.by_metric[metric] = [_with_errors(*pair, metric, keep) for pair in pairs]


def _with_errors(result: MetricValue, errors: Interval, metric: Metric, keep: bool) -> MetricValue:
    """The result with its bootstrap interval, which ends at these distances from the value.

    With `keep`, it is no narrower than the interval that the result had.
    """
    value, (down, up) = result.value, errors
    # Resamples that all agree show only that the rows are few or alike.
    if value is None or not up - down > ROUNDING * abs(value):
        return result
    low, high = value + down, value + up
    if keep and result.interval:
        low, high = min(low, result.interval[0]), max(high, result.interval[1])
    return result._replace(interval=_around(value, (low, high), metric.range))


def _can_resample(metric: Metric, evaluation: Evaluation) -> bool:
    if not metric.resamples or (metric.is_count and not metric.is_cost):
        return False
    return any(result.value is not None for result in evaluation.by_metric[metric])


def _within(numbers: Number, limits: Interval) -> list[float]:
    """The numbers kept within limits, but for those that are not finite."""
    least, most = limits
    return [
        value
        if least <= value <= most or not math.isfinite(value)
        else min(max(value, least), most)
        for value in _floats(numbers)
    ]


def _floats(numbers: Number) -> list[float]:
    return [float(numbers)] if isinstance(numbers, float) else numbers.reshape(-1).tolist()


def _pairs(span: Span) -> list[Interval]:
    return list(zip(_floats(span[0]), _floats(span[1]), strict=True))


def _around(value: float, span: Interval, limits: Interval) -> Interval | None:
    """The span, holding the value and within the metric's range."""
    (low, high), (least, most) = span, limits
    if least < low <= value <= high < most:
        return span
    if not math.isfinite(low + high):
        return None
    return max(min(low, value), least), min(max(high, value), most)


def _add(spans: Iterable[tuple[Interval | None, float]]) -> Interval | None:
    """The span of a weighted sum, from each term's span and weight. None if a term has none."""
    low = high = 0.0
    for span, weight in spans:
        if span is None:
            return None
        ends = span[0] * weight, span[1] * weight
        low, high = low + min(ends), high + max(ends)
    return low, high
