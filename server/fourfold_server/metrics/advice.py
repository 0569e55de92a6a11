"""Whether some rows can support a threshold, and which one decides them today."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fourfold_server.metrics import decided
from fourfold_server.metrics.costs import share_without_amounts
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.goals import Goal
from fourfold_server.metrics.points import Points, point_of, with_flag_rates_of
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.scores import Scores, roc_auc
from fourfold_server.metrics.thresholds import Candidates, Observed
from fourfold_server.store_format import DEFAULT_THRESHOLD
from fourfold_server.tally.histogram import Histogram

# Some rows are truly worth nothing, such as card checks. With this many missing by mistake, the
# chosen threshold still costs within about 2% of the least.
_MOST_WITHOUT_AMOUNTS = 0.25


def candidates_of(
    sample: Sample, of_class: int | None, goal: Goal, current: Points | None
) -> Candidates:
    """The thresholds to choose among. Raises `Undefined` if any choice would mislead.

    `of_class` is None in a binary monitor.
    """
    if sample.due and not sample.tally.predictions:
        raise Undefined(sample.due)
    histogram, blind, gap = sample.histograms[of_class or 0], sample.blind, sample.outcomes.gap
    if blind and not gap:
        raise Undefined(blind.reason)
    _check_amounts(sample, goal)
    all_rows = sample.all_rows.tally.histograms[of_class or 0] if sample.due else None
    observed = None
    if (estimates := sample.outcomes.estimates) and estimates.factor is not None:
        observed = Observed(sample.tally.histograms[0], estimates.factor)
    try:
        candidates = Candidates(histogram, goal.prevalence, current, all_rows, observed)
    except Undefined as error:
        raise Undefined(blind.reason if blind else str(error)) from None
    _check_direction(histogram, is_binary=of_class is None)
    if not (blind and gap):
        return candidates
    if (outside := candidates.outside(gap, goal)) is None:
        raise Undefined(f"it may lie where {blind.reason}")
    return outside


def _check_amounts(sample: Sample, goal: Goal) -> None:
    if goal.costs is None or (shares := goal.costs.share) is None:
        return
    if sample.options.positive_class is None:  # Any class may be on either side.
        lacking = float(not sample.tally.decisions.sums.amount.any())
    else:
        lacking = share_without_amounts(sample.tally.decisions, shares)
    if lacking > _MOST_WITHOUT_AMOUNTS:
        raise Undefined(
            f"the costs are a share of the amount, and {lacking:.0%} of the rows that need one "
            "have none; log `amount`, select the rows that have it, or give fixed costs"
        )


def _check_direction(histogram: Histogram, is_binary: bool) -> None:
    auc = roc_auc(Scores.of(histogram))
    if auc.value < 0.5 and auc.interval and auc.interval()[1] < 0.5:
        way_out = "check that each column of scores is under its own class"
        if is_binary:
            change = "declare" if histogram.sign > 0 else "take back"
            way_out = f"{change} `lower_is_positive`, or check that the labels are not swapped"
        raise Undefined(f"the scores run the wrong way (ROC-AUC {auc.value:.3f}); {way_out}")


def current_point(
    sample: Sample, of_class: int | None, taken: float | None, threshold_number: int
) -> Points | None:
    """What is decided today, or by the threshold that is `taken` for it. None if unknown."""
    with suppress(Undefined):
        if sample.blind and not sample.outcomes.gap:
            return None
        point = _current(sample, of_class, taken, threshold_number)
        if not sample.due:
            return point
        if np.isfinite(point.threshold[0]):
            return with_flag_rates_of(point, sample.all_rows.tally.histograms[of_class or 0])
        everyone = _current(sample.all_rows, of_class, taken, threshold_number)
        reviewed = point.or_reviewed and replace(
            point.or_reviewed, flag_rate=(everyone.or_reviewed or everyone).flag_rate
        )
        return replace(point, flag_rate=everyone.flag_rate, or_reviewed=reviewed)
    return None


def _current(
    sample: Sample, of_class: int | None, taken: float | None, threshold_number: int
) -> Points:
    histogram, declared = sample.histograms[of_class or 0], sample.options.declared_threshold
    hides = sample.options.observation.hiding_decision is not None
    if taken is None and hides and not sample.tally.decisions.abstained.any():
        # A hold-out is not what a new threshold would replace.
        by_default = DEFAULT_THRESHOLD in abs(sample.tally.decisions.decided_by)
        taken = decided.in_force(histogram, declared) if by_default else declared
    if taken is not None:
        exact = decided.exact_threshold(histogram, taken)
        return point_of(decided.at_threshold(histogram, exact), 1, exact)
    if sample.outcomes.estimates:
        if sample.tally.histograms[0].sums.rows.sum() < sample.tally.predictions:
            raise Undefined("some rows have a predicted class and no scores")
        return point_of(sample.decisions, 1, None)
    decisions, cut = decided.in_use(sample.tally, of_class, declared, threshold_number)
    return point_of(decisions, 1 if of_class is None else of_class, cut)
