"""A binary monitor's metrics."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fourfold_server.metrics import catalogue, confusion, drift, parity, scores
from fourfold_server.metrics.catalogue import ABSTAIN_RATE, COVERAGE, FLAG_RATE_SHIFT, PSI
from fourfold_server.metrics.estimate import Estimate, NotApplicable, Number, stacked
from fourfold_server.metrics.metric import (
    SIGNED_UNIT,
    Among,
    Compute,
    Direction,
    Metric,
    count_metric,
    stackable,
)
from fourfold_server.metrics.sample import Sample


def _stratified_auc(s: Sample) -> Estimate:
    if (strata := s.strata) is None:
        raise NotApplicable("it is given for the total of a report by segment, of rows with scores")
    return scores.stratified_auc(strata)


def _ratio(rate: str, meaning: str, needs_labels: bool = True) -> Metric:
    def compute(s: Sample) -> Estimate:
        by_class = s.segment_rates(rate).swapaxes(0, 1)
        return stacked([parity.lowest_over_highest(segments) for segments in by_class])

    return Metric(
        f"{rate}_ratio",
        f"The lowest {meaning} of a report's segments, as a share of the highest.",
        compute,
        per_class=True,
        of_positive_class=True,
        needs_labels=needs_labels,
        of_segments=True,
    )


def _at_flag_rate(metric: Callable[[drift.Bands, Number], Estimate]) -> Compute:
    return lambda s: metric(s.calibration_bands, confusion.flag_rate(s.confusion).value[..., 1])


def _of_groups(name: str) -> Compute:
    return lambda s: Estimate(np.float64(getattr(s.groups, name)))


_ranking = partial(Metric, among=Among.EACH_CLASS)

# fmt: off
_SCORES = stackable(
    _ranking("roc_auc", "The chance that a positive outscores a negative; a tie counts half.",
             lambda s: scores.roc_auc(s.scores)),
    _ranking("gini", "Twice the ROC-AUC, less one.",
             lambda s: scores.gini(s.scores), range=SIGNED_UNIT),
    Metric("average_precision", "The area under the precision-recall curve, as a sum of steps.",
           lambda s: scores.average_precision(s.scores), keeps_interval=True),
    _ranking("ks", "Kolmogorov-Smirnov: the greatest gap between recall and false positive rate.",
             lambda s: scores.ks(s.scores), bias=scores.KS_BIAS),
    Metric("roc_auc_stratified", "The mean ROC-AUC of a report's segments, weighted by their size.",
           _stratified_auc, of_segments=True),
)
_ESTIMATES = stackable(
    Metric("estimated_roc_auc", "An estimate of ROC-AUC, if scores mean what they did.",
           lambda s: drift.estimated_roc_auc(s.calibration_bands), needs_labels=False),
    Metric("estimated_precision", "An estimate of precision, if scores mean what they did.",
           _at_flag_rate(drift.estimated_precision), needs_labels=False),
    Metric("estimated_recall", "An estimate of recall, if scores mean what they did.",
           _at_flag_rate(drift.estimated_recall), needs_labels=False),
)
_PARITY = stackable(
    _ratio("flag_rate", "flag rate", needs_labels=False),
    _ratio("recall", "recall"),
    _ratio("false_positive_rate", "false positive rate"),
)
_GROUPS = stackable(
    Metric("gauc", "Grouped AUC: the mean ROC-AUC within groups that have both classes.",
           lambda s: s.groups.estimate(s.options.group_weighting)),
    count_metric("gauc_groups_used", "The sampled groups that have both classes.",
                 _of_groups("used")),
    count_metric("gauc_groups_skipped", "The sampled groups whose labels are all of one class.",
                 _of_groups("skipped")),
    Metric("gauc_sample_rate", "The share of groups that is sampled; at 1, grouped AUC is exact.",
           _of_groups("rate"), Direction.NEITHER, is_count=True),
)
# fmt: on

SECTIONS = {
    "Decisions": catalogue.DECISIONS,
    "Scores": _SCORES,
    "Calibration": catalogue.CALIBRATION,
    "Costs": catalogue.COSTS,
    "Before labels arrive": (COVERAGE, PSI, FLAG_RATE_SHIFT, ABSTAIN_RATE, *_ESTIMATES),
    "Fairness": _PARITY,
    "Grouped AUC": _GROUPS,
}
