"""Every metric, once. Reports, gates, composites, comparisons, gauges and the docs read this."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fourfold_server.metrics import calibration, confusion, costs, derived, drift, ranking, scores
from fourfold_server.metrics.confusion import WEIGHT, Confusion
from fourfold_server.metrics.estimate import Estimate
from fourfold_server.metrics.evidence import Evidence, Kind
from fourfold_server.metrics.metric import (
    ANY_NUMBER,
    BINARY,
    MULTICLASS,
    NOT_NEGATIVE,
    RANKING,
    SIGNED_UNIT,
    Compute,
    Direction,
    Metric,
)

LOWER, NEITHER = Direction.LOWER, Direction.NEITHER

_count = partial(Metric, direction=NEITHER, range=NOT_NEGATIVE, is_count=True)
_per_class = partial(Metric, per_class=True)
_class_rate = partial(Metric, per_class=True, of_positive_class=True)
_class_count = partial(_count, per_class=True, of_positive_class=True)
_over_classes = partial(Metric, joins_classes=True)
_cost = partial(Metric, direction=LOWER, range=ANY_NUMBER, wary=True)
_estimate = partial(Metric, kinds=BINARY, needs_labels=False)
_psi = partial(Metric, direction=LOWER, range=NOT_NEGATIVE, needs_labels=False)


def _of_decisions(metric: Callable[[Confusion], Estimate]) -> Compute:
    return lambda e: metric(e.confusion)


def _accuracy(e: Evidence) -> Estimate:
    return confusion.accuracy(e.confusion)


def _averages(name: str, mean: Callable[[Confusion, bool], Estimate]) -> Iterator[Metric]:
    yield Metric(
        f"{name}_macro",
        f"The plain mean of the classes' {name}.",
        lambda e: mean(e.confusion, False),
        wary=True,
    )
    yield Metric(
        f"{name}_micro",
        f"The {name} of all classes' counts added up, which equals accuracy.",
        _accuracy,
    )
    yield Metric(
        f"{name}_weighted",
        f"The mean of the classes' {name}, weighted by support.",
        lambda e: mean(e.confusion, True),
    )


def _at_each_depth(name: str, description: str) -> Metric:
    def of(statistic: str) -> Compute:
        return lambda e: ranking.mean(e.lists, statistic)

    return Metric(name, description, of(name), RANKING, at_cutoffs=lambda k: of(f"{name}@{k}"))


def _number(read: Callable[[Evidence], float]) -> Compute:
    return lambda e: Estimate(np.float64(read(e)))


# The name and meaning on one line, and how it is computed on the next.
# fmt: off
DECISIONS = (
    Metric("accuracy", "The share of labelled rows that were decided rightly.",
           _accuracy),
    Metric("error_rate", "The share of labelled rows that were decided wrongly.",
           _of_decisions(confusion.error_rate), direction=LOWER),
    Metric("balanced_accuracy", "The mean recall of the classes that have labels.",
           _of_decisions(confusion.balanced_accuracy)),
    Metric("majority_baseline", "The accuracy of always predicting the commonest class.",
           lambda e: confusion.majority_baseline(e.truth), direction=NEITHER),
    Metric("mcc", "Matthews correlation between labels and decisions.",
           _of_decisions(confusion.mcc), range=SIGNED_UNIT),
    Metric("kappa", "Cohen's kappa: agreement of labels and decisions beyond chance.",
           _of_decisions(confusion.kappa), range=SIGNED_UNIT),
    _class_rate("precision", "Of labelled rows predicted as the class, the share that is right.",
                _of_decisions(confusion.precision)),
    _class_rate("recall", "Of rows of the class, the share predicted as it.",
                _of_decisions(confusion.recall)),
    _class_rate("specificity", "Of other classes' rows, the share not predicted as the class.",
                _of_decisions(confusion.specificity)),
    _class_rate("false_positive_rate", "Of other classes' rows, the share predicted as the class.",
                _of_decisions(confusion.false_positive_rate), direction=LOWER),
    _class_rate("f1", "The harmonic mean of precision and recall.",
                _of_decisions(confusion.f1)),
    _class_rate("f_beta", "Like F1, with recall mattering beta times as much (2 by default).",
                lambda e: confusion.f_beta(e.confusion, e.settings.beta)),
    _class_rate("prevalence", "The share of labelled rows that belong to the class.",
                lambda e: confusion.prevalence(e.truth), direction=NEITHER),
    _class_rate("flag_rate", "The share of all rows, labelled or not, predicted as the class.",
                _of_decisions(confusion.flag_rate), direction=NEITHER, needs_labels=False),
    _per_class("accuracy", "The accuracy of the class against the rest.",
               _of_decisions(confusion.class_accuracy)),
    *_averages("precision", partial(confusion.mean_of, confusion.precision)),
    *_averages("recall", partial(confusion.mean_of, confusion.recall)),
    *_averages("f1", confusion.mean_f1),
    _class_count("tp", "True positives: rows of the class, predicted as it.",
                 lambda e: Estimate(e.confusion.tp[WEIGHT])),
    _class_count("fp", "False positives: rows of other classes, predicted as the class.",
                 lambda e: Estimate(e.confusion.fp[WEIGHT])),
    _class_count("fn", "False negatives: rows of the class, predicted as another.",
                 lambda e: Estimate(e.confusion.fn[WEIGHT])),
    _class_count("tn", "True negatives: rows of other classes, not predicted as the class.",
                 lambda e: Estimate(e.confusion.tn[WEIGHT])),
    _count("support", "Rows labelled as the class.",
           lambda e: Estimate(e.truth.support[WEIGHT]), per_class=True),
)

SCORES = (
    Metric("roc_auc", "The chance that a positive outscores a negative; a tie counts half.",
           lambda e: scores.roc_auc(e.scores), BINARY),
    Metric("gini", "Twice the ROC-AUC, less one.",
           lambda e: scores.gini(e.scores), BINARY, range=SIGNED_UNIT),
    Metric("average_precision", "The area under the precision-recall curve, as a sum of steps.",
           lambda e: scores.average_precision(e.scores), BINARY, wary=True),
    Metric("ks", "Kolmogorov-Smirnov: the most that recall exceeds the false positive rate.",
           lambda e: scores.ks(e.scores), BINARY, lean=scores.KS_LEAN),
    Metric("roc_auc_stratified", "The mean ROC-AUC of a report's segments, weighted by their size.",
           derived.stratified_auc, BINARY),
    _per_class("roc_auc", "The ROC-AUC of the class against the rest.",
               lambda e: derived.each_class(e, scores.roc_auc), MULTICLASS),
    _per_class("gini", "The Gini coefficient of the class against the rest.",
               lambda e: derived.each_class(e, scores.gini), MULTICLASS, range=SIGNED_UNIT),
    _per_class("average_precision", "The average precision of the class against the rest.",
               lambda e: derived.each_class(e, scores.average_precision), MULTICLASS, wary=True),
    _per_class("ks", "The Kolmogorov-Smirnov statistic of the class against the rest.",
               lambda e: derived.each_class(e, scores.ks), MULTICLASS, lean=scores.KS_LEAN),
    _over_classes("roc_auc_macro", "The plain mean of the classes' ROC-AUC.",
                  lambda e: derived.mean_auc(e, by_support=False), MULTICLASS),
    _over_classes("roc_auc_weighted", "The mean of the classes' ROC-AUC, weighted by support.",
                  lambda e: derived.mean_auc(e, by_support=True), MULTICLASS),
    _over_classes("average_precision_macro", "The plain mean of the classes' average precision.",
                  lambda e: derived.mean_average_precision(e, by_support=False), MULTICLASS),
    _over_classes("average_precision_weighted", "The classes' mean average precision, by support.",
                  lambda e: derived.mean_average_precision(e, by_support=True), MULTICLASS),
)

CALIBRATION = (
    Metric("log_loss", "The mean negative natural log of the probability given to the true class.",
           lambda e: calibration.log_loss(e.probabilities), direction=LOWER, range=NOT_NEGATIVE),
    Metric("brier", "The mean squared error of the probability; multi-class, summed over classes.",
           lambda e: calibration.brier(e.probabilities),
           direction=LOWER, range=NOT_NEGATIVE, joins_classes=True),
    Metric("ece", "Expected calibration error in ten even bands; multi-class, the classes' mean.",
           lambda e: calibration.ece(e.probabilities), direction=LOWER, joins_classes=True),
)

COSTS = (
    _cost("cost", "The total cost of the decisions on labelled rows.",
          lambda e: costs.total(costs=e.costs, decisions=e.decisions), is_count=True),
    _cost("expected_cost", "The mean cost of a labelled row.",
          lambda e: costs.expected(costs=e.costs, decisions=e.decisions)),
    _cost("cost", "The total cost of the rows of the class.",
          derived.class_cost, MULTICLASS, is_count=True, per_class=True),
    _cost("expected_cost", "The mean cost of a row of the class.",
          derived.class_expected_cost, MULTICLASS, per_class=True),
    _cost("cheapest_cost", "The total cost had each row taken the class of least expected cost.",
          derived.cheapest_cost, MULTICLASS, is_count=True),
    _cost("cheapest_expected_cost", "The mean cost of a row under those cheapest decisions.",
          lambda e: costs.expected(e.cheapest, e.costs), MULTICLASS),
)

BEFORE_LABELS = (
    Metric("coverage", "The share of rows that have a label.",
           derived.coverage, frozenset(Kind), needs_labels=False),
    _psi("psi", "Population stability index of the scores; multi-class, the classes' largest.",
         derived.psi),
    _psi("psi", "Population stability index of the class's scores.",
         derived.class_psi, MULTICLASS, per_class=True),
    _class_rate("flag_rate_shift", "The flag rate minus that of the reference.",
                derived.flag_rate_shift, direction=NEITHER, range=SIGNED_UNIT, needs_labels=False),
    _estimate("estimated_roc_auc", "An estimate of ROC-AUC, if scores mean what they did.",
              lambda e: drift.estimated_roc_auc(e.calibration_bands)),
    _estimate("estimated_precision", "An estimate of precision, if scores mean what they did.",
              lambda e: derived.at_flag_rate(e, drift.estimated_precision)),
    _estimate("estimated_recall", "An estimate of recall, if scores mean what they did.",
              lambda e: derived.at_flag_rate(e, drift.estimated_recall)),
)

GROUPS = (
    Metric("gauc", "Grouped AUC: the mean ROC-AUC within groups that have both classes.",
           lambda e: e.groups.estimate(e.settings.group_weighting), BINARY),
    _count("gauc_groups_used", "The sampled groups that have both classes.",
           _number(lambda e: e.groups.used), BINARY),
    _count("gauc_groups_skipped", "The sampled groups whose labels are all of one class.",
           _number(lambda e: e.groups.skipped), BINARY),
    Metric("gauc_sample_rate", "The share of groups that is sampled; at 1, grouped AUC is exact.",
           _number(lambda e: e.groups.rate), BINARY, NEITHER, is_count=True),
)

LISTS = (
    _at_each_depth("ndcg", "Discounted cumulative gain, as a share of the ideal order's."),
    _at_each_depth("precision", "The share of positions that hold a relevant item."),
    _at_each_depth("recall", "The share of a list's relevant items that were served."),
    _at_each_depth("hit_rate", "The share of lists that serve a relevant item."),
    _at_each_depth("map", "Mean average precision, over all relevant items, served or not."),
    Metric("mrr", "The mean of one over the rank of the first relevant item.",
           lambda e: ranking.mean(e.lists, "mrr"), RANKING),
    Metric("head_precision", "The share of a list's first three items that is relevant.",
           lambda e: ranking.mean(e.lists, "head_precision", among="has_head"), RANKING),
    Metric("tail_precision", "The share of a list's items after the third that is relevant.",
           lambda e: ranking.mean(e.lists, "tail_precision", among="has_tail"), RANKING),
    Metric("has_relevant", "The share of lists that have a relevant item, served or not.",
           lambda e: ranking.mean(e.lists, "has_relevant"), RANKING),
    _count("lists_without_relevant", "Lists that have no relevant item, and so score 0.",
           lambda e: ranking.without_relevant(e.lists), RANKING),
)
# fmt: on

SECTIONS = {
    "Decisions": DECISIONS,
    "Scores": SCORES,
    "Calibration": CALIBRATION,
    "Costs": COSTS,
    "Before labels arrive": BEFORE_LABELS,
    "Grouped AUC": GROUPS,
    "Ranked lists": LISTS,
}
CATALOGUE = tuple(metric for section in SECTIONS.values() for metric in section)


@lru_cache(maxsize=256)
def metrics_of(kind: Kind | None, cutoffs: tuple[int, ...] = ()) -> tuple[Metric, ...]:
    """The metrics of such a monitor. One of no kind yet has those that every kind has."""
    chosen = []
    for metric in CATALOGUE:
        if kind in metric.kinds or len(metric.kinds) == len(Kind):
            chosen.append(metric)
            chosen += [_at_cutoff(metric, cutoff) for cutoff in cutoffs if metric.at_cutoffs]
    return tuple(chosen)


def lookup(name: str, kind: Kind | None = None, per_class: bool = False) -> Metric | None:
    """The entry behind a name in a report, such as "f1" or "ndcg@10". None for a composite."""
    base, at, depth = name.partition("@")
    matches = [m for m in CATALOGUE if m.name == base and (kind is None or kind in m.kinds)]
    if at:
        valid = depth.isascii() and depth.isdigit() and len(depth) < 11
        return next((_at_cutoff(m, int(depth)) for m in matches if m.at_cutoffs and valid), None)
    return min(matches, key=lambda metric: metric.per_class != per_class, default=None)


def _at_cutoff(metric: Metric, cutoff: int) -> Metric:
    assert metric.at_cutoffs
    return replace(
        metric,
        name=f"{metric.name}@{cutoff}",
        description=f"{metric.description} In the top {cutoff}.",
        compute=metric.at_cutoffs(cutoff),
        at_cutoffs=None,
    )
