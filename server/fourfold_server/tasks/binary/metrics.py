"""A binary monitor's metrics."""

from collections.abc import Callable

import numpy as np

from fourfold_server.metrics import catalogue, confusion, drift, scores
from fourfold_server.metrics.catalogue import COVERAGE, FLAG_RATE_SHIFT, PSI
from fourfold_server.metrics.estimate import Estimate, NotApplicable, Number
from fourfold_server.metrics.metric import SIGNED_UNIT, Compute, Direction, Metric, count_metric
from fourfold_server.metrics.sample import Sample


def _stratified_auc(s: Sample) -> Estimate:
    if not s.strata:
        raise NotApplicable("it is given for the total of a report by segment, of rows with scores")
    return scores.stratified_auc(s.strata)


def _at_flag_rate(metric: Callable[[drift.Bands, Number], Estimate]) -> Compute:
    return lambda s: metric(s.calibration_bands, confusion.flag_rate(s.confusion).value[..., 1])


def _of_groups(name: str) -> Compute:
    return lambda s: Estimate(np.float64(getattr(s.groups, name)))


# fmt: off
_SCORES = (
    Metric("roc_auc", "The chance that a positive outscores a negative; a tie counts half.",
           lambda s: scores.roc_auc(s.scores)),
    Metric("gini", "Twice the ROC-AUC, less one.",
           lambda s: scores.gini(s.scores), range=SIGNED_UNIT),
    Metric("average_precision", "The area under the precision-recall curve, as a sum of steps.",
           lambda s: scores.average_precision(s.scores), keeps_interval=True),
    Metric("ks", "Kolmogorov-Smirnov: the most that recall exceeds the false positive rate.",
           lambda s: scores.ks(s.scores), bias=scores.KS_BIAS),
    Metric("roc_auc_stratified", "The mean ROC-AUC of a report's segments, weighted by their size.",
           _stratified_auc),
)
_ESTIMATES = (
    Metric("estimated_roc_auc", "An estimate of ROC-AUC, if scores mean what they did.",
           lambda s: drift.estimated_roc_auc(s.calibration_bands), needs_labels=False),
    Metric("estimated_precision", "An estimate of precision, if scores mean what they did.",
           _at_flag_rate(drift.estimated_precision), needs_labels=False),
    Metric("estimated_recall", "An estimate of recall, if scores mean what they did.",
           _at_flag_rate(drift.estimated_recall), needs_labels=False),
)
_GROUPS = (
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
    "Before labels arrive": (COVERAGE, PSI, FLAG_RATE_SHIFT, *_ESTIMATES),
    "Grouped AUC": _GROUPS,
}
