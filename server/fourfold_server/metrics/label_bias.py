"""Signs that a binary monitor's labels are no fair sample, where it does not declare why.

A sign must be both large and far beyond chance, so labels that are complete, or missing at random,
show none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.estimate import Number
from fourfold_server.metrics.scores import running_sum
from fourfold_server.store_format import NEGATIVE, POSITIVE, UNLABELLED
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Floats

# Of the coverage on one side over that on the other. Below it, a threshold can cost 5% too much.
_UNEVEN = 0.8
_OBSERVED = 0.9  # The coverage from which a side's own metrics stand, whatever the other's is.
# Positives that show that no negative is labelled: among all rows, and among the hidden ones.
_FEWEST_POSITIVES, _FEWEST_SAMPLED = 30, 5
# Values of the G statistic that chance passes once in ten million, and once in a thousand. The
# second serves where even no difference at all would be odd.
_CERTAIN, _CLEAR = 28.4, 10.8
_DROP = 3  # How many times fewer positives make a cliff.
_FEWEST_SCORES = 5  # Distinct ones on each side of a cliff, or it may be the model's own step.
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
_AS_THEY_COME = "`unobserved: none` takes the labels as they come"


class Blind(NamedTuple):
    """Why the metrics of labels are undefined, and which of them stand all the same."""

    reason: str
    observed_decisions: frozenset[int] = frozenset()  # Metrics among these rows stand.
    classes_are_fair: bool = False  # Metrics among the rows of one class stand.


class _Counts(NamedTuple):
    """Some rows, and those of them that have a label or are positive."""

    hits: Number
    rows: Number

    @property
    def rate(self) -> Number:
        return self.hits / self.rows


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


def only_positives_sampled(decisions: Decisions, hiding_decision: int) -> Blind | None:
    """The sign that the labels of hidden rows are complaints or reports, and no random sample."""
    side = decisions.take(decisions.decided == hiding_decision)
    rows = _by_outcome(side)
    if rows[NEGATIVE] or not _FEWEST_SAMPLED <= rows[POSITIVE] < rows[UNLABELLED]:
        return None
    return Blind(
        f"the {rows[POSITIVE]:,.0f} {'flagged' if hiding_decision else 'passed'} rows that have a "
        "label are all positive, and so no fair sample of those that have none; label a random "
        "sample of them whatever its outcomes, or log a hold-out with the other decision",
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


def _uneven_scores(by_score: Floats) -> Blind | None:
    labelled, rows = running_sum(np.array([by_score[:UNLABELLED].sum(0), by_score.sum(0)]))
    cuts = np.searchsorted(rows, rows[-1] * np.r_[_TAILS, 0.5, 1 - _TAILS])
    low = _Counts(labelled[cuts], rows[cuts])
    high = _Counts(labelled[-1] - low.hits, rows[-1] - low.rows)
    if not (uneven := _is_uneven(low, high)).any():
        return None
    at = np.where(uneven, _surprise(low, high), 0).argmax()
    way_out = f"{_FLAGGED if high.rate[at] < low.rate[at] else _PASSED}; {_LATE}"
    return Blind(
        f"{high.rate[at]:.1%} of the {high.rows[at]:,.0f} rows that score as most likely positive "
        f"have a label, and {low.rate[at]:.1%} of the rest; {way_out}; {_AS_THEY_COME}"
    )


class _FromTheTop:
    """The rows in bands by their rank in falling score. A bin is never split."""

    def __init__(self, by_score: Floats) -> None:
        self._positives, self._rows = running_sum(
            np.array([by_score[POSITIVE], by_score.sum(axis=0)])[:, ::-1]
        )

    def cut(self, rank: Number) -> Number:
        return np.minimum(np.searchsorted(self._rows, rank), len(self._rows) - 1)

    def band(self, start: Number, stop: Number) -> _Counts:
        first, last = self.cut(start), self.cut(stop)
        return _Counts(*(sums[last] - sums[first] for sums in (self._positives, self._rows)))


def _too_few_flagged(rows: Floats, by_score: Floats) -> Blind | None:
    """Silence makes blocked rows negative, so positives rise with the score and then vanish."""
    passed, flagged = (_Counts(side[POSITIVE], side.sum()) for side in rows.T)
    suspects = [(flagged, passed, _CLEAR)]
    if total := by_score.sum():
        ranks, suspects = _FromTheTop(by_score), []
        # The decision may not have been logged, so other depths are tried too.
        depths = [(flagged, _CLEAR), *((ranks.band(0, n), _CERTAIN) for n in total * _TAILS)]
        for top, needed in depths:
            for reach in (2, 5):
                below = ranks.band(top.rows, reach * top.rows)
                if below.rate > ranks.band(reach * top.rows, total).rate:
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
    if histogram is None:
        is_cliff = not passed.hits and flagged.rate < _OBSERVED
        is_cliff = is_cliff and _surprise(passed, flagged) > _CERTAIN and flagged.hits >= _CLEAR
    else:
        is_cliff = _ends_abruptly(histogram, flagged.rows, passed.hits)
    if not is_cliff:
        return None
    return Blind(
        "positives all but end where flagging does, so silence may be labelling rows whose outcome "
        f"is hidden; {_PASSED}; {_AS_THEY_COME}",
        frozenset([1]),
    )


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

    def odds(band: _Counts) -> Number:
        return (band.hits + 0.5) / (band.rows - band.hits + 0.5)

    least_odds = odds(above) / max(_DROP, odds(higher) / odds(above))
    plausible = _Counts(above.rows * least_odds / (1 + least_odds), above.rows)
    below = _Counts(min(below.hits, passed_positives), below.rows)
    return bool(below.rate < plausible.rate and _surprise(below, plausible) > _CLEAR)
