"""Means and sums over classes, with intervals that allow for the classes sharing their rows."""

from collections.abc import Callable

import numpy as np

from fourfold_server.metrics import confusion, costs, scores
from fourfold_server.metrics.catalogue import require_scored_positives
from fourfold_server.metrics.confusion import WEIGHT, WEIGHT_SQUARED, Confusion
from fourfold_server.metrics.estimate import (
    Z95,
    Estimate,
    NotApplicable,
    Number,
    Span,
    dot,
    stacked,
)
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.scores import Scores
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.label_sets import class_decisions, of_one_class
from fourfold_server.tally.table import concatenate
from fourfold_server.tasks.multilabel.overlaps import Overlaps

_NO_CLASSES = "no labelled row has a class or was flagged"


def _interval_of_sum(
    s: Sample, values: Floats, spans: Span, shares: Floats, is_biased: bool = True
) -> Span:
    """The interval of a weighted sum of the classes' values, from each one's own interval."""
    used = shares > 0
    (lows, highs), values, shares = (end[used] for end in spans), values[used], shares[used]
    # The classes' errors partly cancel, but any small-sample biases add up.
    middles = (lows + highs) / 2 if is_biased else values
    reaches = shares * np.array([middles - lows, highs - middles])
    down, up = np.sqrt(Overlaps.of(s).design_effect * dot(reaches, reaches))
    least, most = sorted([dot(shares, values), dot(shares, middles)])
    return max(least - down, dot(shares, lows)), min(most + up, dot(shares, highs))


def of_decisions(metric: Callable[[Confusion], Estimate], by_support: bool, s: Sample) -> Estimate:
    """The classes' mean of a rate. Where it is undefined for a class that occurs, it counts 0."""
    c = s.confusion
    each, weights = metric(c), confusion.class_weights(c, by_support)
    values, shares = np.nan_to_num(each.value), weights / weights.sum()
    mean = dot(values, shares) if weights.any() else np.float64("nan")

    def interval() -> Span:
        assert each.interval
        lows, highs = each.interval()
        spans = np.nan_to_num(lows, nan=0), np.nan_to_num(highs, nan=1)
        low, high = _interval_of_sum(s, values, spans, shares)
        if not by_support:
            return low, high
        # The supports are themselves a sample.
        variance = dot(c.support[WEIGHT_SQUARED], (values - mean) ** 2) / weights.sum() ** 2
        reach = Z95 * np.sqrt(Overlaps.of(s).design_effect * variance)
        return mean - np.hypot(mean - low, reach), mean + np.hypot(high - mean, reach)

    return Estimate(mean, _NO_CLASSES, interval, rows=lambda: _rows_with_a_class(s))


def _rows_with_a_class(s: Sample) -> Number:
    o = Overlaps.of(s)
    return o.sums.rows[o.tp + o.fn > 0].sum()


def of_scores(metric: Callable[[Scores], Estimate], s: Sample) -> Estimate:
    """The plain mean over the classes for which a metric of scores is defined."""
    require_scored_positives(s)
    parts = metric(s.class_scores)
    mean = scores.mean(parts, np.ones(parts.value.shape), parts.undefined)

    def interval() -> Span:
        assert parts.interval
        defined = np.isfinite(parts.value)
        lows, highs = (end[defined] for end in parts.interval())
        spans = np.nan_to_num(lows, nan=0).clip(0, 1), np.nan_to_num(highs, nan=1).clip(0, 1)
        shares, is_biased = np.full(len(lows), 1 / len(lows)), metric is not scores.roc_auc
        return _interval_of_sum(s, parts.value[defined], spans, shares, is_biased)

    return mean._replace(interval=interval, rows=lambda: _rows_with_a_class(s))


def of_pooled_scores(metric: Callable[[Scores], Estimate], s: Sample) -> Estimate:
    """A metric of every class's scores and outcomes taken as one list."""
    require_scored_positives(s)
    histograms = s.histograms

    def pooled() -> Scores:
        entries = concatenate([histogram.entries() for histogram in histograms])
        return Scores.of(Histogram.of(entries, max_bins=len(entries)))

    found = metric(remembered(s.tally, of_pooled_scores, None, pooled))

    def interval() -> Span:
        assert found.interval
        (low, high), wider = found.interval(), np.sqrt(Overlaps.of(s).design_effect)
        return found.value + wider * (low - found.value), found.value + wider * (high - found.value)

    return found._replace(interval=interval, rows=lambda: _rows_with_a_class(s))


def class_costs(s: Sample) -> Estimate:
    """The total cost of each class's decisions on the labelled rows."""
    if not any(s.options.class_costs):
        raise NotApplicable("no costs are declared or passed")
    return remembered(s.tally, class_costs, s.options.class_costs, lambda: _class_costs(s))


def _class_costs(s: Sample) -> Estimate:
    decisions, each = class_decisions(s.tally, len(s.options.classes)), []
    unknown = np.float64("nan")
    for number, prices in enumerate(s.options.class_costs):
        own = of_one_class(decisions, number)
        if prices:
            costs.require_amounts(own, prices)
        is_priced = prices and own.labelled.any()
        each.append(
            costs.total(own, prices)
            if prices and is_priced
            else Estimate(unknown, interval=lambda: (unknown, unknown))
        )
    rows = np.full(len(each), s.tally.labelled)
    undefined = "the class has no costs" if s.tally.labelled else "no rows have labels"
    return stacked(each)._replace(undefined=undefined, rows=lambda: rows)


def total_cost(s: Sample) -> Estimate:
    """The sum of the costs of the classes that have any."""
    each = class_costs(s)
    priced = np.isfinite(each.value).astype(float)

    def interval() -> Span:
        assert each.interval
        return _interval_of_sum(s, each.value, each.interval(), priced)

    return Estimate(np.nansum(each.value) if priced.any() else np.float64("nan"), interval=interval)


def cost_per_row(s: Sample) -> Estimate:
    decisions = s.tally.decisions
    weight = decisions.sums.weight[decisions.labelled].sum()
    return total_cost(s).mapped(lambda spent: spent / weight)


def class_costs_per_row(s: Sample) -> Estimate:
    """Each class's cost for each labelled row that scored it or has it."""
    c = s.confusion
    return class_costs(s).mapped(lambda spent: spent / (c.tp + c.fp + c.fn + c.tn)[WEIGHT])
