"""A multi-class monitor's metrics. Scores are judged for each class against the rest."""

from functools import lru_cache, partial

import numpy as np

from fourfold_server.metrics import catalogue, costs, scores
from fourfold_server.metrics.catalogue import ABSTAIN_RATE, COVERAGE, FLAG_RATE_SHIFT, PSI
from fourfold_server.metrics.confusion import WEIGHT
from fourfold_server.metrics.estimate import Estimate, Number, Undefined
from fourfold_server.metrics.metric import Metric, cost_metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.tasks.multiclass.ranks import DEFAULT_TOP_K, top_k_accuracy


def _class_weights(s: Sample, by_support: bool) -> Number:
    support = s.class_scores.positive_weight
    return support if by_support else support > 0


def _mean_auc(s: Sample, by_support: bool) -> Estimate:
    catalogue.require_scored_positives(s)
    return scores.mean_class_auc(s.class_scores, _class_weights(s, by_support))


def _mean_average_precision(s: Sample, by_support: bool) -> Estimate:
    catalogue.require_scored_positives(s)
    parts = scores.average_precision(s.class_scores)
    return scores.mean(parts, _class_weights(s, by_support), "no row with scores has a label")


def _class_cost(s: Sample) -> Estimate:
    spent = costs.by_class(costs=s.costs, decisions=s.decisions)
    return Estimate(spent if s.tally.labelled else spent * np.nan)


def _class_expected_cost(s: Sample) -> Estimate:
    mean = _class_cost(s).value / s.confusion.support[WEIGHT]
    return Estimate(mean, "no row is labelled as the class")


def _cheapest_cost(s: Sample) -> Estimate:
    prices, cheapest = s.costs, s.cheapest
    if s.tally.cheapest.sums.rows.sum() != s.tally.predictions:
        raise Undefined(
            "some rows arrived without class probabilities, or before the cost matrix; "
            "see cheapest_expected_cost, or select later rows"
        )
    return costs.total(cheapest, prices)


_over_classes = partial(Metric, joins_classes=True, stacks=True)

# fmt: off
_SCORES = (
    *catalogue.CLASS_SCORES,
    _over_classes("roc_auc_macro", "The plain mean of the classes' ROC-AUC.",
                  partial(_mean_auc, by_support=False)),
    _over_classes("roc_auc_weighted", "The mean of the classes' ROC-AUC, weighted by support.",
                  partial(_mean_auc, by_support=True)),
    _over_classes("average_precision_macro", "The plain mean of the classes' average precision.",
                  partial(_mean_average_precision, by_support=False)),
    _over_classes("average_precision_weighted", "The classes' mean average precision, by support.",
                  partial(_mean_average_precision, by_support=True)),
)
_COSTS = (
    cost_metric("cost", "The total cost of the rows of the class.",
                _class_cost, is_count=True, per_class=True),
    cost_metric("expected_cost", "The mean cost of a row of the class.",
                _class_expected_cost, per_class=True),
    cost_metric("cheapest_cost",
                "The total cost had each row taken the class of least expected cost.",
                _cheapest_cost, is_count=True),
    cost_metric("cheapest_expected_cost", "The mean cost of a row under those cheapest decisions.",
                lambda s: costs.expected(s.cheapest, s.costs)),
)
_TOP_K = Metric("accuracy", "The share of labelled rows whose class has one of the K top scores.",
                partial(top_k_accuracy, 1), at_cutoffs=lambda k: partial(top_k_accuracy, k),
                only_at_cutoffs=True)
# fmt: on

SECTIONS = {
    "Decisions": catalogue.DECISIONS,
    "Scores": (*_SCORES, _TOP_K),
    "Calibration": catalogue.CALIBRATION,
    "Costs": (*catalogue.COSTS, *_COSTS),
    "Before labels arrive": (COVERAGE, PSI, catalogue.CLASS_PSI, FLAG_RATE_SHIFT, ABSTAIN_RATE),
}


@lru_cache(maxsize=256)  # The same objects each time, since results are remembered by metric.
def metrics_at(top_k: tuple[int, ...]) -> list[Metric]:
    """A monitor's metrics, given its `top_k`."""
    usual = [metric for section in SECTIONS.values() for metric in section if metric is not _TOP_K]
    return [*usual, *map(_TOP_K.at_cutoff, top_k or DEFAULT_TOP_K)]
