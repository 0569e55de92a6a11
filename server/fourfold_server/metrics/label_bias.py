"""Signs that a monitor's labels are no fair sample, where it does not declare why.

A sign must be both large and far beyond chance, so labels that are complete, or missing at random,
show none.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.estimate import Number
from fourfold_server.metrics.scores import running_sum
from fourfold_server.store_format import NEGATIVE, POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.label_sets import class_decisions
from fourfold_server.tally.table import Table
from fourfold_server.tally.tally import Tally

# Of the coverage on one side over that on the other. Below it, a threshold can cost 5% too much.
_UNEVEN = 0.8
_OBSERVED = 0.9  # The coverage from which a side's own metrics stand, whatever the other's is.
# Positives that show that no negative is labelled: among all rows, and among the hidden ones.
_FEWEST_POSITIVES, _FEWEST_SAMPLED = 30, 5
# Values of the G statistic that chance passes once in ten million, and once in a thousand. The
# second serves where even no difference at all would be odd.
_CERTAIN, _CLEAR = 28.4, 10.8
_DROP = 3  # How many times fewer positives make a cliff.
_STRAY = 0.1  # The share of the unflagged rows to be expected that may reach a queue anyway.
_FEWEST_SCORES = 2  # Distinct ones on each side of a cliff, or it may be the model's own step.
# Of the lowest rows, the first quarter of their range has a quarter at a cut, and a few in a tail.
_LOWEST_ROWS, _AT_A_CUT, _FEWEST_AT_A_CUT = 400, 0.17, 15
_RISK_AT_A_CUT = 0.25  # Their share of positives, over that of all rows.
_SATURATED = 0.01  # Scores that all lie this close together come from the model, not from a cut.
_SIGMOID_TWICE = (0.5, 0.7311)  # The range that this common fault gives to all scores.
_TAILS = 0.3 * 0.6 ** np.arange(14)  # Shares of the rows, down to 0.04%.

_FLAGGED = (
    "if flagged rows are blocked or declined, declare `unobserved: flagged`, and let a hold-out "
    "through"
)
_PASSED = (
    "if only flagged rows are reviewed, declare `unobserved: passed`, and audit a sample of the "
    "rest"
)
_LATE = "if one class's labels come first or alone, declare `label_delay` or `silence`"
_STILL_DUE = "declare `label_delay` if labels are still due"
_AUDIT = "label a random audit sample, tag it as a segment and select that"
_AS_THEY_COME = "`unobserved: none` takes the labels as they come"


class Blind(NamedTuple):
    """Why the metrics of labels are undefined, and which of them stand all the same."""

    reason: str
    # Metrics among the rows that were decided as these classes stand.
    observed_decisions: frozenset[int] = frozenset()
    classes_are_fair: bool = False  # Metrics among the rows of one class stand.


class _Counts(NamedTuple):
    """Some rows, and those of them that have a label or are positive."""

    hits: Number
    rows: Number

    @property
    def rate(self) -> Number:
        return self.hits / self.rows

    @property
    def odds(self) -> Number:
        """With half a row more on each side, so that they are never 0 or infinite."""
        return (self.hits + 0.5) / (self.rows - self.hits + 0.5)


def sign_of_bias(
    decisions: Decisions | None, histogram: Histogram | None, silent_class: int | None
) -> Blind | None:
    """The first sign that these rows show, in their decisions or their scores."""
    rows = np.zeros((3, 2))  # [outcome, passed or flagged]. Abstentions are on neither side.
    if decisions:
        made = decisions.take(decisions.decided >= 0)
        np.add.at(
            rows, (np.where(made.labelled, made.actual, UNLABELLED), made.decided), made.sums.rows
        )
    by_score = np.zeros((3, 0)) if histogram is None else histogram.sums.rows

    def signs() -> Iterator[Blind | None]:
        if rows[UNLABELLED].any() or by_score[UNLABELLED].any():
            yield _uneven_decisions(rows)
            yield _uneven_scores(by_score)
        if silent_class == NEGATIVE:
            yield _too_few_flagged(rows, by_score)
            yield _too_few_passed(rows, histogram)

    return next(filter(None, signs()), None)


def sign_in_sets(tally: Tally, classes: Sequence[str]) -> Blind | None:
    """The sign that empty sets are not sent, or else that flags decide which rows are labelled."""
    decisions = class_decisions(tally, len(classes), scored_only=True)
    by_class = decisions.sums.rows.reshape(len(classes), 2, 3)  # [class, decided, outcome].
    passed, flagged = (
        _Counts(rows[:, :UNLABELLED].sum(axis=1), rows.sum(axis=1))
        for rows in by_class.swapaxes(0, 1)
    )

    def covered(share: float) -> frozenset[int]:
        return frozenset(np.flatnonzero(flagged.hits >= share * flagged.rows).tolist())

    sets = tally.parts["overlaps"]
    empty = sets.full("rows")[sets.full("tp") + sets.full("fn") == 0].sum()
    if not empty and _FEWEST_POSITIVES <= tally.labelled < _UNEVEN * tally.predictions:
        return Blind(
            f"all {tally.labelled:,.0f} labels name a class, and "
            f"{tally.predictions - tally.labelled:,.0f} rows have no label; send the empty set for "
            f"a row that has no class, or {_STILL_DUE}; {_AS_THEY_COME}",
            covered(1),  # A flagged row that has no label is then likely a false positive.
        )
    if not len(uneven := np.flatnonzero(_is_uneven(passed, flagged))):
        return _only_flagged_sent(sets, empty, passed, flagged, covered(_OBSERVED))
    first = int(uneven[0])
    return Blind(
        f"{flagged.rate[first]:.0%} of the rows flagged for {classes[first]!r} have a label, but "
        f"{passed.rate[first]:.0%} of the others; {_AUDIT}, or {_STILL_DUE}; {_AS_THEY_COME}",
        covered(_OBSERVED),
    )


def _only_flagged_sent(
    sets: Table, empty: float, passed: _Counts, flagged: _Counts, covered: frozenset[int]
) -> Blind | None:
    """The sign that a review queue is all there is: rows with no class occur, but all have a flag.

    It is no sign where the classes are flagged so often that chance would leave no row without.
    """
    rows = sets.full("rows")
    unflagged = rows[sets.full("tp") + sets.full("fp") == 0].sum()
    by_chance = rows.sum() * np.nanprod(passed.hits / (passed.hits + flagged.hits))
    expected = min(empty, by_chance)
    if expected < _FEWEST_POSITIVES or unflagged > _STRAY * expected:
        return None
    return Blind(
        f"{rows.sum() - unflagged:,.0f} of the {rows.sum():,.0f} labelled rows were flagged for "
        f"some class, though {empty:,.0f} have none, so unflagged rows seem to be missing; send "
        f"those too, and {_AUDIT}; {_AS_THEY_COME}",
        covered,
    )


def sign_in_numbers(predictions: Histogram) -> Blind | None:
    """The sign that a predicted number bears on whether its row has a label."""
    rows = predictions.sums.rows
    if not (rows[UNLABELLED].any() and (sides := _uneven_sides(rows))):
        return None
    low, high = sides
    return Blind(
        f"{high.rate:.1%} of the {high.rows:,.0f} rows with the highest predictions have a label, "
        f"and {low.rate:.1%} of the rest; {_STILL_DUE}, or {_AUDIT}; {_AS_THEY_COME}"
    )


def _surprise(one: _Counts, other: _Counts) -> Number:
    """The likelihood-ratio statistic G, for two groups to have the same rate."""

    def fit(hits: Number, rows: Number) -> Number:
        return sum(np.nan_to_num(n * np.log(n / rows)) for n in (hits, rows - hits))

    return 2 * (fit(*one) + fit(*other) - fit(one.hits + other.hits, one.rows + other.rows))


def _is_uneven(one: _Counts, other: _Counts) -> Number:
    ratio = np.minimum(one.rate, other.rate) / np.maximum(one.rate, other.rate)
    return (ratio < _UNEVEN) & (_surprise(one, other) > _CERTAIN)


def only_positives(decisions: Decisions) -> Blind | None:
    """The sign that negatives are never labelled, or not yet."""
    rows = _by_outcome(decisions)
    if rows[NEGATIVE] or not _FEWEST_POSITIVES <= rows[POSITIVE] < rows[UNLABELLED]:
        return None
    seen = (
        f"all {rows[POSITIVE]:,.0f} labels are positive, and {rows[UNLABELLED]:,.0f} rows have none"
    )
    return Blind(f"{seen}; {_LATE}; {_AS_THEY_COME}", classes_are_fair=True)


def only_flagged_rows(tally: Tally) -> Blind | None:
    """The sign that a review queue is all there is: every row is flagged, from some score up.

    A model that has broken and flags everything shows no such cut. Its lowest scores thin out, or
    their positives do.
    """
    decisions, histogram = tally.decisions, tally.histograms[0]
    if (decisions.decided != 1).any() or _by_outcome(decisions)[NEGATIVE] < _FEWEST_POSITIVES:
        return None
    if not (histogram.as_sent.holds_probabilities and _begins_abruptly(histogram)):
        return None
    low, high = _risks(histogram)[[0, -1]]
    if high - low < _SATURATED or _SIGMOID_TWICE[0] <= low <= high <= _SIGMOID_TWICE[1]:
        return None
    return Blind(
        f"all {tally.predictions:,.0f} rows were flagged, and their scores begin abruptly, so "
        f"unflagged rows seem to be missing; send and select those too; {_PASSED}; "
        f"{_AS_THEY_COME}",
        frozenset({1} if tally.labelled >= _OBSERVED * tally.predictions else ()),
    )


def _risks(histogram: Histogram) -> Floats:
    """The edges as rising probabilities of being positive, even where lower scores are riskier."""
    return histogram.edges + float(histogram.sign < 0)


def _begins_abruptly(histogram: Histogram) -> bool:
    """Whether the lowest scores are nearly as dense at their start as further on, and risky."""
    rows, edges = np.cumsum(histogram.sums.rows.sum(axis=0)), _risks(histogram)
    if len(rows) < _FEWEST_AT_A_CUT:
        return False
    last = max(int(rows.searchsorted(min(rows[-1] / 4, _LOWEST_ROWS))), _FEWEST_AT_A_CUT - 1)
    width = edges[last] - edges[0]
    at_start = rows[edges.searchsorted(edges[0] + width / 4) - 1]
    is_end_of_scale = edges[0] < width
    if is_end_of_scale or at_start < max(_FEWEST_AT_A_CUT, _AT_A_CUT * rows[last]):
        return False
    positives = histogram.sums.rows[POSITIVE].cumsum()
    return bool(positives[last] / rows[last] > _RISK_AT_A_CUT * positives[-1] / rows[-1])


def no_flagged_positive(decisions: Decisions) -> str:
    """Why silence leaves no ground for a threshold, if it does. This needs no large numbers.

    With no positive among the flagged rows, the advice is to flag none of them, which does the most
    harm if they were blocked.
    """
    flagged, every = _by_outcome(decisions.take(decisions.decided == 1)), _by_outcome(decisions)
    if flagged[POSITIVE] or not (flagged[NEGATIVE] and every[POSITIVE]):
        return ""
    return (
        f"none of the {flagged[NEGATIVE]:,.0f} flagged rows is positive, so silence may be "
        f"labelling rows whose outcome is hidden; {_FLAGGED}; {_AS_THEY_COME}"
    )


def unfair_sample(decisions: Decisions, histogram: Histogram, hiding_decision: int) -> Blind | None:
    """The sign that hidden rows' labels come from appeals or reports, and not from a sample."""
    rows = _by_outcome(decisions.take(decisions.decided == hiding_decision))
    side, seen = ("passed", "flagged")[hiding_decision], ""
    # It is no wonder if an audit finds no positive.
    lone = not rows[NEGATIVE] or (hiding_decision and not rows[POSITIVE])
    if lone and _FEWEST_SAMPLED <= (labelled := rows[:UNLABELLED].sum()) < rows[UNLABELLED]:
        seen = f"the {labelled:,.0f} {side} rows that have a label all have the same one"
    elif rows[:UNLABELLED].any() and len(histogram.edges):
        flagged = decisions.sums.rows[decisions.decided == 1].sum()
        ranks = _FromTheTop(histogram.sums.rows, labelled_only=True)
        above, below = ranks.band(flagged / 2, flagged), ranks.band(flagged, 2 * flagged)
        if above.rate < _UNEVEN * below.rate and _surprise(above, below) > _CLEAR:
            seen = (
                f"{below.rate:.1%} of the labels just short of the threshold are positive, and "
                f"only {above.rate:.1%} of those just past it"
            )
    if not seen:
        return None
    return Blind(
        f"{seen}, so the labels of {side} rows are no fair sample; send none that an appeal or a "
        "report brought, or tag a random sample of all rows as a segment, and select that",
        frozenset([1 - hiding_decision]),
    )


def _by_outcome(decisions: Decisions) -> Floats:
    outcome = np.where(decisions.labelled, decisions.actual, UNLABELLED)
    return np.bincount(outcome, decisions.sums.rows, 3).astype(float)


def _uneven_decisions(rows: Floats) -> Blind | None:
    passed, flagged = (_Counts(side[:UNLABELLED].sum(), side.sum()) for side in rows.T)
    if not _is_uneven(passed, flagged):
        return None
    way_out = _FLAGGED if flagged.rate < passed.rate else f"{_PASSED}; {_LATE}"
    return Blind(
        f"{flagged.rate:.1%} of flagged rows have a label, and {passed.rate:.1%} of passed ones; "
        f"{way_out}; {_AS_THEY_COME}",
        frozenset(i for i, side in enumerate((passed, flagged)) if side.rate >= _OBSERVED),
    )


def _uneven_sides(by_score: Floats) -> tuple[_Counts, _Counts] | None:
    """The rows below and above the score at which coverage differs most surely, if it does."""
    labelled, rows = running_sum(np.array([by_score[:UNLABELLED].sum(0), by_score.sum(0)]))
    cuts = np.searchsorted(rows, rows[-1] * np.r_[_TAILS, 0.5, 1 - _TAILS])
    low = _Counts(labelled[cuts], rows[cuts])
    high = _Counts(labelled[-1] - low.hits, rows[-1] - low.rows)
    if not (uneven := _is_uneven(low, high)).any():
        return None
    at = np.where(uneven, _surprise(low, high), 0).argmax()
    return _Counts(low.hits[at], low.rows[at]), _Counts(high.hits[at], high.rows[at])


def _uneven_scores(by_score: Floats) -> Blind | None:
    if not (sides := _uneven_sides(by_score)):
        return None
    low, high = sides
    way_out = f"{_FLAGGED if high.rate < low.rate else _PASSED}; {_LATE}"
    return Blind(
        f"{high.rate:.1%} of the {high.rows:,.0f} rows that score as most likely positive "
        f"have a label, and {low.rate:.1%} of the rest; {way_out}; {_AS_THEY_COME}"
    )


class _FromTheTop:
    """The rows in bands by their rank in falling score. A bin is never split."""

    def __init__(self, by_score: Floats, labelled_only: bool = False) -> None:
        counted = by_score[:UNLABELLED] if labelled_only else by_score
        lines = np.array([by_score[POSITIVE], counted.sum(axis=0), by_score.sum(axis=0)])
        self._positives, self._rows, self._ranks = running_sum(lines[:, ::-1])

    def cut(self, rank: Number) -> Number:
        return np.minimum(np.searchsorted(self._ranks, rank), len(self._ranks) - 1)

    def band(self, start: Number, stop: Number) -> _Counts:
        first, last = self.cut(start), self.cut(stop)
        return _Counts(*(sums[last] - sums[first] for sums in (self._positives, self._rows)))


def _too_few_flagged(rows: Floats, by_score: Floats) -> Blind | None:
    """Silence makes blocked rows negative, so positives rise with the score and then vanish."""
    passed, flagged = (_Counts(side[POSITIVE], side.sum()) for side in rows.T)
    suspects = [(flagged, passed, _CLEAR)]
    if total := by_score.sum():
        ranks, suspects = _FromTheTop(by_score), []
        depths = [(flagged, _CLEAR)]
        if not flagged.rate > passed.rate:  # The real decision may not have been logged.
            depths += [(ranks.band(0, rank), _CERTAIN) for rank in total * _TAILS]
        for top, needed in depths:
            for reach in (2, 5):
                below = ranks.band(top.rows, reach * top.rows)
                if not below.rate <= ranks.band(reach * top.rows, total).rate:
                    suspects.append((top, below, needed))
    for top, below, needed in suspects:
        if _DROP * top.rate < below.rate and _surprise(top, below) > needed:
            return Blind(
                f"{top.rate:.1%} of the {top.rows:,.0f} rows at the top are positive, and "
                f"{below.rate:.1%} of those just below, so silence may be labelling rows whose "
                f"outcome is hidden; {_FLAGGED}; {_AS_THEY_COME}"
            )
    return None


def _too_few_passed(rows: Floats, histogram: Histogram | None) -> Blind | None:
    """Silence makes rows that nobody reviews negative, so positives end at the threshold."""
    passed, flagged = (_Counts(side[POSITIVE], side.sum()) for side in rows.T)
    is_cliff = _leaves_too_few(histogram, flagged, passed)
    is_cliff = is_cliff or bool(histogram and _ends_abruptly(histogram, flagged.rows, passed.hits))
    if not is_cliff:
        return None
    return Blind(
        "positives all but end where flagging does, so silence may be labelling rows whose outcome "
        f"is hidden; {_PASSED}; {_AS_THEY_COME}",
        frozenset([1]),
    )


def _leaves_too_few(histogram: Histogram | None, flagged: _Counts, passed: _Counts) -> bool:
    """Whether all passed rows have far fewer positives than the flagged ones' slope points to."""
    upper = _FromTheTop(histogram.sums.rows).band(0, flagged.rows / 2) if histogram else flagged
    lower = _Counts(flagged.hits - upper.hits, flagged.rows - upper.rows)
    if lower.rows <= 0:  # There is no slope to go by.
        return bool(
            not passed.hits
            and flagged.hits >= _FEWEST_POSITIVES
            and flagged.rate < _OBSERVED
            and passed.rows > flagged.rows
        )
    # The odds fall as fast again in as many rows below. The rows below those could only add more.
    odds = lower.odds * min(lower.odds / upper.odds, 1)
    expected, seen = min(lower.rows, passed.rows) * odds / (1 + odds), passed.hits
    surprise = 2 * (expected - seen + np.nan_to_num(seen * np.log(seen / expected)))
    return bool(lower.rate < _OBSERVED and _DROP * seen < expected and surprise > _CLEAR)


def _ends_abruptly(histogram: Histogram, flagged: float, passed_positives: float) -> bool:
    """Whether the odds fall far faster across the threshold than they do just above it."""
    ranks, limits = _FromTheTop(histogram.sums.rows), flagged * np.array([0.4, 0.7, 1, 1.3])
    higher, above, below = (ranks.band(*limits[i : i + 2]) for i in range(3))
    _, first, cut, last = ranks.cut(limits)
    if min(cut - first, last - cut) < _FEWEST_SCORES:
        return False
    falling = histogram.edges[::-1]
    if falling[cut - 1] - falling[cut] > falling[first] - falling[cut - 1]:
        return False

    least_odds = above.odds / max(_DROP, higher.odds / above.odds)
    plausible = _Counts(above.rows * least_odds / (1 + least_odds), above.rows)
    below = _Counts(min(below.hits, passed_positives), below.rows)
    return bool(below.rate < plausible.rate and _surprise(below, plausible) > _CLEAR)
