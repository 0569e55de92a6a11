"""Reads the tally of rows that have a set of classes, each of which is decided on its own.

The part "decisions" counts every row once, and says only whether it is labelled. The part "classes"
counts a row under each class that it has or was flagged for. Under the other classes that it
has a score for, a row was rightly passed, so those counts are what is left over of each class's
histogram. A class that a row neither has nor scored was not decided, and the row is in none of its
counts.
"""

from dataclasses import replace

import numpy as np

from fourfold_server.store_format import GIVEN, NEGATIVE, NO_CLASS, POSITIVE, UNLABELLED
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.table import Sums
from fourfold_server.tally.tally import Tally

# What is actual and what was decided in a binary decision: a histogram's outcomes, passed and then
# flagged.
OUTCOMES = np.array([(actual, decided) for decided in (0, 1) for actual in (0, 1, NO_CLASS)])
_TN, _FN, _UNLABELLED_PASSED, _FP, _TP, _UNLABELLED_FLAGGED = range(len(OUTCOMES))
_MANY_THRESHOLDS = np.iinfo(np.int16).max  # As `decided_by`. No declared threshold has this number.


def class_decisions(tally: Tally, classes: int, scored_only: bool = False) -> Decisions:
    """The binary decisions of every class: an entry for each of `OUTCOMES`, class after class.

    A true class that has no score is a miss. `scored_only` leaves such misses out, as a share of
    rows must, since their labels chose them.
    """
    entries, rows, sums = tally.parts["classes"], tally.decisions, {}
    outcome = entries.full("actual") % 3 + 3 * entries.full("decided")
    slots = entries.full("of_class").astype(np.intp) * len(OUTCOMES) + outcome
    partly_scored = np.flatnonzero(tally.scored_rows.sum(axis=1) < tally.predictions).tolist()
    for name, of_rows in rows.sums.arrays.items():
        flat = np.bincount(slots, entries.full(name), classes * len(OUTCOMES))
        table = flat.astype(float).reshape(classes, len(OUTCOMES))
        table[:, _TN] = of_rows[rows.labelled].sum() - table[:, [_FN, _FP, _TP]].sum(axis=1)
        table[:, _UNLABELLED_PASSED] = of_rows[~rows.labelled].sum() - table[:, _UNLABELLED_FLAGGED]
        sums[name] = table.ravel()
        for number in partly_scored:
            own, scored = table[number], tally.histograms[number].sums
            if name == "without_amount":  # Histograms lack it, so it can only be bounded.
                np.minimum(own, sums["rows"].reshape(table.shape)[number], out=own)
                continue
            by_outcome = scored[name].sum(axis=1)
            own[_TN] = by_outcome[NEGATIVE] - own[_FP]
            own[_UNLABELLED_PASSED] = by_outcome[UNLABELLED] - own[_UNLABELLED_FLAGGED]
            if scored_only:
                own[_FN] = by_outcome[POSITIVE] - own[_TP]
    deciders = set(rows.decided_by.tolist()) or {GIVEN}
    decided_by = deciders.pop() if len(deciders) == 1 else _MANY_THRESHOLDS
    actual, decided = np.tile(OUTCOMES.T, classes)
    return Decisions(2, actual, decided, np.full(len(actual), decided_by), Sums(sums).settled())


def of_one_class(decisions: Decisions, number: int) -> Decisions:
    """One class's share of what `class_decisions` gave."""
    is_own = np.arange(len(decisions.actual)) // len(OUTCOMES) == number
    return decisions.take(is_own & (decisions.sums.rows > 0))


def as_binary(tally: Tally, decisions: Decisions, number: int) -> Tally:
    """The tally that a binary monitor of one class would have, given the `class_decisions`."""
    histograms = tally.histograms[number : number + 1]
    return replace(
        tally, decisions=of_one_class(decisions, number), histograms=histograms, parts=Counts()
    )
