"""Whether some rows can support a threshold, and which one decides them today."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fourfold_server.metrics import decided
from fourfold_server.metrics.costs import require_amounts
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.goals import Goal
from fourfold_server.metrics.label_bias import no_flagged_positive
from fourfold_server.metrics.points import Points, point_of, with_flag_rates_of
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.scores import Scores, roc_auc
from fourfold_server.metrics.thresholds import Candidates, Observed
from fourfold_server.store_format import GIVEN, NEGATIVE
from fourfold_server.tally.histogram import Histogram

_LARGEST_HOLD_OUT = 0.25  # Of the rows that reach the threshold.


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
    if goal.costs:
        require_amounts(sample.tally.decisions, goal.costs)
    all_rows = sample.all_rows.tally.histograms[of_class or 0] if sample.due else None
    observed = None
    if (estimates := sample.outcomes.estimates) and estimates.factor is not None:
        observed = Observed(sample.tally.histograms[0], estimates.factor)
    try:
        candidates = Candidates(histogram, goal.prevalence, current, all_rows, observed)
    except Undefined as error:
        raise Undefined(blind.reason if blind else str(error)) from None
    _check_direction(histogram, is_binary=of_class is None)
    observation = sample.options.observation
    is_unsaid = not observation.is_trusted and observation.hiding_decision is None
    is_silent = observation.silent_class == NEGATIVE and decided.stand_as_made(sample.tally)
    if is_unsaid and is_silent and (why := no_flagged_positive(sample.tally.decisions)):
        raise Undefined(why)
    if not (blind and gap):
        return candidates
    if (outside := candidates.outside(gap, goal)) is None:
        raise Undefined(f"it may lie where {blind.reason}")
    return outside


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


def _threshold_but_for_a_hold_out(sample: Sample) -> float | None:
    """The monitor's threshold, if it decided some of these rows, or flags about as many as were."""
    decisions, histogram = sample.tally.decisions, sample.tally.histograms[0]
    declared = sample.options.declared_threshold
    if decisions.abstained.any():
        return None
    if (decisions.decided_by != GIVEN).any():
        return decided.in_force(histogram, declared)
    if declared is None:
        return None
    by_it = point_of(decided.at_threshold(histogram, declared), 1, None).flag_rate[0]
    share = point_of(decisions, 1, None).flag_rate[0] / by_it
    return declared if 1 - _LARGEST_HOLD_OUT <= share <= 1 / (1 - _LARGEST_HOLD_OUT) else None


def is_comparable(sample: Sample, best: Points, current: Points) -> bool:
    """Whether the two points' difference in cost is what deploying the best would save."""
    gap, cut = sample.outcomes.gap, current.threshold[0]
    if gap:  # Its rows must add as much to both.
        return bool(cut <= gap.low if best.threshold[0] <= gap.low else cut > gap.high)
    # Decisions as they were sent include the hold-out's, which a new threshold would not end.
    return bool(np.isfinite(cut)) or sample.options.observation.hiding_decision != 1


def _current(
    sample: Sample, of_class: int | None, taken: float | None, threshold_number: int
) -> Points:
    histogram, declared = sample.histograms[of_class or 0], sample.options.declared_threshold
    if taken is None and sample.options.observation.hiding_decision is not None:
        taken = _threshold_but_for_a_hold_out(sample)
    if taken is not None:
        exact = decided.exact_threshold(histogram, taken)
        return point_of(decided.at_threshold(histogram, exact), 1, exact)
    if sample.outcomes.estimates:
        if sample.tally.histograms[0].sums.rows.sum() < sample.tally.predictions:
            raise Undefined("some rows have a predicted class and no scores")
        return point_of(sample.decisions, 1, None)
    decisions, cut = decided.in_use(sample.tally, of_class, declared, threshold_number)
    return point_of(decisions, 1 if of_class is None else of_class, cut)
