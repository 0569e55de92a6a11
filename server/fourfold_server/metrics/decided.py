"""Which decisions a slice is judged by: those that were made, or those of a threshold.

Thresholds here are on the histogram's scale, and so are negated where lower scores mean positive.
"""

import numpy as np

from fourfold_server.metrics.estimate import Undefined
from fourfold_server.store_format import DEFAULT_THRESHOLD, GIVEN
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.label_sets import OUTCOMES
from fourfold_server.tally.tally import Tally

NO_SCORES = "no rows have scores"


def exact_threshold(histogram: Histogram, threshold: float) -> float:
    """The least threshold at or above this one that cuts through no bin."""
    below = int(np.searchsorted(histogram.edges, threshold)) - 1
    if below < 0 or threshold > (limit := float(histogram.upper_limits[below])):
        return threshold
    if limit == np.finfo(float).max:
        raise Undefined("the threshold lies among the largest numbers there are; pass a lower one")
    return limit


def at_threshold(histogram: Histogram, threshold: float) -> Decisions:
    """The decisions of `exact_threshold` on the rows that have scores."""
    if not len(histogram.edges):
        raise Undefined(NO_SCORES)
    cut = np.searchsorted(histogram.edges, exact_threshold(histogram, threshold))
    sums = histogram.sums.map(lambda a: np.concatenate([a[:, :cut].sum(1), a[:, cut:].sum(1)]))
    return Decisions(2, OUTCOMES[:, 0], OUTCOMES[:, 1], np.full(len(OUTCOMES), GIVEN), sums)


def stand_as_made(tally: Tally) -> bool:
    """False if some decisions rest on 0.5 for scores outside [0, 1], or run backwards."""
    if not (deciders := set(tally.decisions.decided_by.tolist()) - {GIVEN}):
        return True
    histogram = tally.histograms[0]
    by_default = DEFAULT_THRESHOLD in map(abs, deciders)
    runs_backwards = any(number * histogram.sign < 0 for number in deciders)
    return not runs_backwards and (not by_default or histogram.as_sent.holds_probabilities)


def in_force(histogram: Histogram, declared: float | None) -> float:
    """The declared threshold, or else the default one if it means anything."""
    if declared is None and not histogram.as_sent.holds_probabilities:
        raise Undefined(
            "scores leave [0, 1], so the default threshold of 0.5 means nothing; "
            "declare a threshold on the monitor, or pass one"
        )
    return histogram.sign * 0.5 if declared is None else declared


def as_made(tally: Tally, declared: float | None) -> Decisions:
    """The decisions of the time, or where those do not stand, the present threshold's."""
    decisions = tally.decisions
    if stand_as_made(tally):
        return decisions
    histogram = tally.histograms[0]
    threshold = in_force(histogram, declared)
    if GIVEN in decisions.decided_by or exact_threshold(histogram, threshold) != threshold:
        raise Undefined(
            f"some rows arrived before the threshold {histogram.sign * threshold:g} was declared, "
            "and cannot be decided by it exactly; pass a threshold, or select later rows"
        )
    return at_threshold(histogram, threshold)


def in_use(
    tally: Tally, scored_class: int | None, declared: float | None, declared_number: int
) -> tuple[Decisions, float | None]:
    """What is decided today for the rows that have scores, and the threshold, if one does it.

    `scored_class` is None in a binary monitor.
    """
    histogram, decisions = tally.histograms[scored_class or 0], tally.decisions
    given = decisions.decided_by == GIVEN
    unscored = tally.predictions - float(histogram.sums.rows.sum())
    if scored_class is not None:
        if unscored:
            raise Undefined("some rows have a predicted class, and no score for this class")
        return decisions, None
    if unscored and unscored == decisions.sums.rows[given].sum():
        decisions, unscored = decisions.take(~given), 0
    deciders = set(decisions.decided_by.tolist())
    if deciders == {GIVEN} and not unscored:
        return decisions, None
    threshold = in_force(histogram, declared)
    if deciders <= {GIVEN, declared_number} and not unscored:
        return decisions, None if GIVEN in deciders else threshold
    return at_threshold(histogram, threshold), exact_threshold(histogram, threshold)
