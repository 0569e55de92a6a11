"""Metrics that draw on several parts of the evidence, or on several classes' scores."""

from collections.abc import Callable

import numpy as np

from fourfold_server.metrics import confusion, costs, drift, scores
from fourfold_server.metrics.confusion import WEIGHT
from fourfold_server.metrics.estimate import (
    Estimate,
    NotApplicable,
    Number,
    Span,
    Undefined,
    difference_interval,
    stacked,
    wilson,
)
from fourfold_server.metrics.evidence import Evidence
from fourfold_server.metrics.scores import Scores


def coverage(e: Evidence) -> Estimate:
    rows = np.float64(e.tally.predictions)
    share = e.tally.labelled / rows
    # Every list counts as labelled, so there is no doubt about those.
    interval = None if e.tally.lists else lambda: wilson(share, rows)
    return Estimate(share, "there are no rows", interval)


def each_class(e: Evidence, metric: Callable[[Scores], Estimate]) -> Estimate:
    return stacked([metric(one) for one in e.class_scores])


def _class_weights(e: Evidence, by_support: bool) -> list[Number]:
    return [s.positive_weight if by_support else s.positive_weight > 0 for s in e.class_scores]


def mean_auc(e: Evidence, by_support: bool) -> Estimate:
    return scores.mean_auc(
        [scores.roc_auc(one) for one in e.class_scores],
        _class_weights(e, by_support),
        lambda: [scores.SHARED_ROWS * sum(one.auc_variances) for one in e.class_scores],
    )


def mean_average_precision(e: Evidence, by_support: bool) -> Estimate:
    parts = [scores.average_precision(one) for one in e.class_scores]
    return scores.mean(parts, _class_weights(e, by_support), "no row with scores has a label")


def stratified_auc(e: Evidence) -> Estimate:
    if not e.strata:
        raise NotApplicable("it is given for the total of a report by segment, of rows with scores")
    return scores.stratified_auc(e.strata)


def class_cost(e: Evidence) -> Estimate:
    prices = e.costs
    spent = costs.by_class(e.decisions, prices)
    return Estimate(spent if e.tally.labelled else spent * np.nan)


def class_expected_cost(e: Evidence) -> Estimate:
    spent = class_cost(e).value
    return Estimate(spent / e.confusion.support[WEIGHT], "no row is labelled as the class")


def cheapest_cost(e: Evidence) -> Estimate:
    prices, cheapest = e.costs, e.cheapest
    if e.tally.cheapest.sums.rows.sum() != e.tally.predictions:
        raise Undefined(
            "some rows arrived without class probabilities, or before the cost matrix; "
            "see cheapest_expected_cost, or select later rows"
        )
    return costs.total(cheapest, prices)


def class_psi(e: Evidence) -> Estimate:
    return stacked([drift.psi(bands) for bands in e.decile_bands])


def psi(e: Evidence) -> Estimate:
    each = class_psi(e)
    return each._replace(value=each.value.max(axis=-1))


def flag_rate_shift(e: Evidence) -> Estimate:
    reference = e.reference
    now = confusion.flag_rate(e.confusion)
    try:
        then = confusion.flag_rate(reference.confusion)
    except Undefined as error:
        raise Undefined(f"in the reference, {error}") from None

    def interval() -> Span:
        assert now.interval and then.interval
        return difference_interval(now.value, now.interval(), then.value, then.interval())

    return Estimate(now.value - then.value, "there are no rows here or in the reference", interval)


def at_flag_rate(e: Evidence, metric: Callable[[drift.Bands, Number], Estimate]) -> Estimate:
    bands = e.calibration_bands
    return metric(bands, confusion.flag_rate(e.confusion).value[..., 1])
