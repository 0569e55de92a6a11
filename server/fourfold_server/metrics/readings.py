"""Evaluates the catalogue on some evidence, into plain finite numbers."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics import catalogue
from fourfold_server.metrics.confusion import ROWS
from fourfold_server.metrics.estimate import Estimate, NotApplicable, Span, Undefined
from fourfold_server.metrics.evidence import Evidence, Kind, Merged, Resampled
from fourfold_server.metrics.metric import ANY_NUMBER, Metric
from fourfold_server.metrics.resampling import Bootstrap, percentiles
from fourfold_server.metrics.scores import SHARED_ROWS
from fourfold_server.tally.table import Floats

Interval = tuple[float, float]


class Reading(NamedTuple):
    value: float | None
    interval: Interval | None = None
    bounds: Interval | None = None
    undefined: str = ""
    applies: bool = True


class Term(NamedTuple):
    """A metric, and for one that has a value for each class, the class."""

    metric: Metric
    of_class: int | None = None


Formula = Mapping[Term, float]  # A weighted sum.


@dataclass
class Readings:
    evidence: Evidence
    by_metric: dict[Metric, list[Reading]] = field(default_factory=dict)  # One, or one a class.
    resamples: dict[Metric, Floats] = field(default_factory=dict)  # Each minus the value.

    def __getitem__(self, term: Term) -> Reading:
        return self.by_metric[term.metric][term.of_class or 0]

    def of_slice(self) -> dict[str, Reading]:
        binary = self.evidence.settings.kind is Kind.BINARY
        return {
            metric.name: readings[-1]
            for metric, readings in self.by_metric.items()
            if readings[-1].applies
            and (not metric.per_class or (binary and metric.of_positive_class))
        }

    def of_classes(self) -> dict[str, list[Reading]]:
        return {m.name: r for m, r in self.by_metric.items() if m.per_class and r[0].applies}

    def support(self, formula: Formula) -> float:
        """The fewest rows that any of the terms rests on."""

        def rows(term: Term) -> float:
            if not term.metric.needs_labels:
                return self.evidence.tally.predictions
            if term.of_class is None:
                return self.evidence.tally.labelled
            return float(self.evidence.truth.support[ROWS, term.of_class])

        return min(map(rows, formula))

    def combined(self, formula: Formula) -> Reading:
        parts = [(self[term], weight) for term, weight in formula.items()]
        if len(parts) == 1 and parts[0][1] == 1:
            return parts[0][0]
        value = 0.0
        for term, (part, weight) in zip(formula, parts, strict=True):
            if part.value is None:
                return Reading(None, undefined=f"{term.metric.name}: {part.undefined}")
            value += weight * part.value
        # Adding the ends of intervals allows for any correlation between the terms.
        interval = self._joint_interval(formula, value) or _add((r.interval, w) for r, w in parts)
        bounds = None
        if any(part.bounds for part, _ in parts):
            bounds = _add((r.bounds or (r.value or 0.0,) * 2, w) for r, w in parts)
        return Reading(value, interval, bounds)

    def _joint_interval(self, formula: Formula, value: float) -> Interval | None:
        """Only metrics of decisions are all drawn from the same resampled rows."""
        if not all(t.metric in self.resamples and t.metric in catalogue.DECISIONS for t in formula):
            return None
        errors = sum(w * self.resamples[t.metric][:, t.of_class or 0] for t, w in formula.items())
        low, high = percentiles(np.asarray(errors))
        return (value + min(low, 0), value + max(high, 0)) if low < high else None


def read(
    evidence: Evidence, metrics: Iterable[Metric] | None = None, spans: bool = True
) -> Readings:
    """These metrics, or all of the monitor's; with `spans`, their bounds and default intervals."""
    settings, readings = evidence.settings, Readings(evidence)
    for metric in (
        catalogue.metrics_of(settings.kind, settings.cutoffs) if metrics is None else metrics
    ):
        try:
            estimate = metric.compute(evidence)
            wanted = estimate if spans else Estimate(estimate.value, estimate.undefined)
            readings.by_metric[metric] = plain(wanted, metric.range)
        except Undefined as error:
            absent = Reading(None, None, None, str(error), not isinstance(error, NotApplicable))
            readings.by_metric[metric] = [absent] * (
                len(settings.classes) if metric.per_class else 1
            )
    return readings


def plain(estimate: Estimate, limits: Interval = ANY_NUMBER) -> list[Reading]:
    least, most = limits
    values = _floats(estimate.value)
    if not any(map(math.isfinite, values)):
        return [Reading(None, undefined=estimate.undefined)] * len(values)
    values = [
        min(max(value, least), most) if math.isfinite(value) else math.nan for value in values
    ]
    absent = [None] * len(values)
    intervals = _around(values, estimate.interval(), limits) if estimate.interval else absent
    bounds = _around(values, estimate.bounds(), limits) if estimate.bounds else absent
    return [
        Reading(None, undefined=estimate.undefined)
        if math.isnan(value)
        else Reading(value, ci, ends)
        for value, ci, ends in zip(values, intervals, bounds, strict=True)
    ]


def resample(readings: Readings, bootstrap: Bootstrap, metrics: Collection[Metric]) -> None:
    """Give these metrics bootstrap intervals, where resampling the counts can tell their error."""
    evidence = readings.evidence
    merged = Merged(evidence)
    # Merging bins moves a metric a little, so errors are measured from the merged value.
    centres = {m: m.compute(merged).value for m in metrics if _can_resample(m, readings)}
    errors: dict[Metric, list[Floats]] = {metric: [] for metric in centres}
    for draw in bootstrap.draws(evidence.cells):
        resampled = Resampled(merged, draw)
        for metric, centre in centres.items():
            value = metric.compute(resampled).value
            if np.ndim(value) > np.ndim(centre):
                errors[metric].append((value - centre).reshape(draw.count, -1))
    for metric in [metric for metric, parts in errors.items() if parts]:
        drawn = readings.resamples[metric] = np.concatenate(errors.pop(metric))
        over_classes = evidence.settings.kind is Kind.MULTICLASS and not metric.per_class
        if over_classes and metric in catalogue.SCORES + catalogue.CALIBRATION:
            drawn *= math.sqrt(SHARED_ROWS)
        before = readings.by_metric[metric]
        values = [math.nan if reading.value is None else reading.value for reading in before]
        low, high = percentiles(drawn)
        # Resamples that all agree show only that the rows are few or alike.
        ends = np.where(low < high, [low + values, high + values], np.nan)
        readings.by_metric[metric] = [
            reading._replace(interval=interval or reading.interval)
            for reading, interval in zip(
                before, _around(values, tuple(ends), metric.range), strict=True
            )
        ]


def _can_resample(metric: Metric, readings: Readings) -> bool:
    costs = readings.evidence.settings.costs
    if metric in catalogue.COSTS:
        # The matrix of decisions has the sum of amounts, and not how much they vary.
        if costs and costs.share is not None:
            return False
    elif metric.is_count:
        return False
    return any(reading.value is not None for reading in readings.by_metric[metric])


def _floats(numbers: Floats | float) -> list[float]:
    if isinstance(numbers, np.ndarray) and numbers.ndim:
        return numbers.tolist()  # type: ignore[no-any-return]
    return [float(numbers)]


def _around(values: list[float], span: Span, limits: Interval) -> list[Interval | None]:
    """Each value's span, holding the value and within the metric's range."""
    return [
        (max(min(low, value), limits[0]), min(max(high, value), limits[1]))
        if math.isfinite(low + high + value)
        else None
        for value, low, high in zip(values, _floats(span[0]), _floats(span[1]), strict=True)
    ]


def _add(spans: Iterable[tuple[Interval | None, float]]) -> Interval | None:
    low = high = 0.0
    for span, weight in spans:
        if span is None:
            return None
        ends = span[0] * weight, span[1] * weight
        low, high = low + min(ends), high + max(ends)
    return low, high
