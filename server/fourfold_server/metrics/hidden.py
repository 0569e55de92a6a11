"""Estimates the outcomes that a decision hid, from the observed rows of like score.

The observed rows are cut by score into strata of about ten. Each stratum's rows are weighed up to
stand for the unlabelled rows among them (Horvitz and Thompson, 1952), so every metric and interval
follows from the weights. That is sound if, among rows of one score, chance decides which are
observed, as with a hold-out or an audit sample.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourfold_server.store_format import ABSTAINED, NEGATIVE, POSITIVE, SUMS, UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums
from fourfold_server.tally.tally import Tally

_STRATUM_ROWS = 10  # Fewer make the weights uneven, and more blur the scores.
_BY_RISING_SCORE = (0, ABSTAINED, 1)  # Decisions.
# A run of unlabelled rows is too long to bridge if it holds one of these shares of them all, and
# the rows around it would lead one to expect more than so many labels in it.
_TOO_LONG = {0.5: 0, 0.25: 14, 0.01: 25}


class Gap(NamedTuple):
    """A stretch of scores in which no outcome was observed."""

    low: float
    high: float
    rows: float


class Estimated(NamedTuple):
    """A tally in which unlabelled rows have their estimated outcomes, but for those of a gap."""

    tally: Tally
    rows: float  # How many were estimated.
    gap: Gap | None
    unknown_decisions: frozenset[int]  # Those that have rows in a gap.
    # The same with half an observed row more of each class. A few observed rows that all agree show
    # no variance, though each stands for many. Intervals reach as far as these do.
    alternatives: tuple[Tally, ...]
    factor: Floats | None  # For each bin of scores, how many rows an observed one stands for.


class _Filled(NamedTuple):
    """What the unlabelled rows of each bin are estimated to be, as [outcome, bin]."""

    histogram: Histogram
    added: Sums
    in_gap: Array
    factor: Floats  # For each bin, how many rows an observed one stands for.

    @classmethod
    def of(cls, histogram: Histogram, shortest_gap: float) -> _Filled:
        sums = histogram.sums
        observed = (sums.rows * (sums.weight > 0))[:UNLABELLED].sum(axis=0)
        in_gap = _in_gap(observed, sums.rows[UNLABELLED], shortest_gap)
        stratum = _strata(histogram.edges, observed)

        def in_stratum(values: Floats) -> Floats:
            by_stratum: Floats = np.array([np.bincount(stratum, line) for line in values], float)
            return by_stratum.take(stratum, axis=1)

        hidden = sums.weight[UNLABELLED] * ~in_gap
        seen, unseen = in_stratum(np.array([sums.weight[:UNLABELLED].sum(axis=0), hidden]))
        factor, share = 1 + np.nan_to_num(unseen / seen), np.nan_to_num(hidden / unseen)
        added = {}
        for name in {*sums.arrays, "weight", "weight_squared"} - {"without_amount"}:
            # The estimates rest on no more rows than were observed.
            growth = factor ** SUMS[name] - 1 if SUMS[name] else 1 - 1 / factor
            added[name] = in_stratum(sums[name][:UNLABELLED]) * growth * share
        return cls(histogram, Sums(added), in_gap, factor)

    def with_half_a_row(self, outcome: int) -> _Filled:
        """With half a typical observed row more, amid the rows that are estimated most boldly."""
        sums, hidden = self.histogram.sums, self.added.weight.sum(axis=0)
        doubt = np.cumsum(hidden * self.factor)
        place = np.searchsorted(doubt, doubt[-1] / 2)
        like = [outcome] if sums.weight[outcome].any() else [NEGATIVE, POSITIVE]
        added = {name: array.copy() for name, array in self.added.arrays.items()}
        for name, array in added.items():
            typical = sums[name][like].sum() / sums.rows[like].sum()
            array[outcome, place] += typical * (self.factor[place] - 1) ** SUMS[name] / 2
        return self._replace(added=Sums(added))

    def completed(self) -> Histogram:
        sums = self.histogram.sums
        arrays = {
            name: np.vstack([sums[name][:UNLABELLED] + added, sums[name][UNLABELLED] * self.in_gap])
            for name, added in self.added.arrays.items()
        }
        return replace(self.histogram, sums=Sums(arrays))

    def decided(self, decisions: Decisions) -> tuple[Decisions, frozenset[int]]:
        """The decisions with their unlabelled rows estimated, and those that have rows in a gap.

        Of the unlabelled rows, the flagged ones are taken to be those of the highest scores.
        """
        hidden = self.histogram.sums.weight[UNLABELLED]
        below, start = np.cumsum(hidden) - hidden, 0.0
        kept = decisions.take(decisions.labelled)
        keys = [np.array([kept.actual, kept.decided, kept.decided_by])]
        sums, unknown = {name: [kept.sums[name]] for name in self.added.arrays}, set()
        for decision in _BY_RISING_SCORE:
            own = ~decisions.labelled & (decisions.decided == decision)
            if not (weight := decisions.sums.weight[own].sum()):
                continue
            overlap = np.minimum(below + hidden, start + weight) - np.maximum(below, start)
            share, start = np.nan_to_num(overlap / hidden).clip(0, 1), start + weight
            if (hidden * share)[self.in_gap].sum() > 1e-9 * weight:
                unknown.add(decision)
            by = decisions.decided_by[own][0]
            keys.append(np.array([[NEGATIVE, POSITIVE], [decision] * 2, [by] * 2]))
            for name, added in self.added.arrays.items():
                sums[name].append(added @ share)
        actual, decided, decided_by = np.hstack(keys)
        joined = Sums({name: np.concatenate(parts) for name, parts in sums.items()})
        return Decisions(2, actual, decided, decided_by, joined), frozenset(unknown)


def estimated(tally: Tally, hiding_decision: int) -> Estimated:
    """Estimate the unlabelled rows of a binary tally that has both labelled and unlabelled ones."""
    decisions, histogram = tally.decisions, tally.histograms[0]
    hiding_rows = decisions.sums.rows[decisions.decided == hiding_decision].sum()
    shortest_gap = min(hiding_rows or _STRATUM_ROWS, _STRATUM_ROWS)
    of_scores = _Filled.of(histogram, shortest_gap) if len(histogram.edges) else None
    all_scored = histogram.sums.rows.sum() == tally.predictions
    of_decisions = of_scores if of_scores and all_scored else _Filled.of(_as_scores(decisions), 1)

    def completed(scores: _Filled | None, decided: _Filled) -> Tally:
        histograms = (scores.completed(),) if scores else tally.histograms
        return replace(tally, histograms=histograms, decisions=decided.decided(decisions)[0])

    gap, unknown = None, of_decisions.decided(decisions)[1]
    if of_scores and len(bins := np.flatnonzero(of_scores.in_gap)):
        rows = histogram.sums.rows[UNLABELLED, bins].sum()
        gap = Gap(histogram.edges[bins[0]], histogram.upper_limits[bins[-1]], rows)
    rows = of_decisions.histogram.sums.rows[UNLABELLED, ~of_decisions.in_gap].sum()
    alternatives = tuple(
        completed(of_scores and of_scores.with_half_a_row(o), of_decisions.with_half_a_row(o))
        for o in ((NEGATIVE, POSITIVE) if rows else ())
    )
    factor = of_scores.factor if of_scores else None
    return Estimated(completed(of_scores, of_decisions), rows, gap, unknown, alternatives, factor)


def _as_scores(decisions: Decisions) -> Histogram:
    """Rows that lack scores are alike if they were decided alike."""
    outcome = np.where(decisions.labelled, decisions.actual, UNLABELLED)
    place = np.array([_BY_RISING_SCORE.index(each) for each in decisions.decided.tolist()])
    slots = 3 * outcome + place
    sums = decisions.sums.map(
        lambda array: np.bincount(slots, array, 9).astype(float).reshape(3, 3)
    )
    return Histogram(np.arange(3.0), sums)


def _strata(edges: Floats, observed: Floats) -> Array:
    """Each bin's stratum. A bin with no observed row joins that of the nearest that has one."""
    if not len(held := np.flatnonzero(observed)):
        return np.zeros(len(edges), np.intp)
    counts = observed[held]
    tens, is_enough = (np.cumsum(counts) - counts) // _STRATUM_ROWS, counts >= _STRATUM_ROWS
    begins = (np.diff(tens) > 0) | is_enough[1:] | is_enough[:-1]
    nearest = np.searchsorted(edges[held[:-1]] / 2 + edges[held[1:]] / 2, edges)
    return np.r_[0, np.cumsum(begins)].take(nearest)


def _in_gap(observed: Floats, unlabelled: Floats, shortest: float) -> Array:
    """The bins from the first run of unlabelled rows that is too long to bridge, to the last."""
    if not len(held := np.flatnonzero(observed)):
        return unlabelled > 0
    # Run `i` lies just below the bin `held[i]`, and the last one above them all.
    run = np.cumsum(observed > 0)
    rows = np.bincount(run, unlabelled * (observed == 0), len(held) + 1)
    seen, total = (np.r_[0, np.cumsum(each)] for each in (observed, observed + unlabelled))

    def coverage(first: Array, last: Array) -> Floats:
        start, stop = held.take(first, mode="clip"), held.take(last, mode="clip") + 1
        return (seen[stop] - seen[start]) / (total[stop] - total[start])  # type: ignore[no-any-return]

    runs = np.arange(len(rows))
    below, above = coverage(runs - _STRATUM_ROWS, runs - 1), coverage(runs, runs + _STRATUM_ROWS)
    share, missing = rows / unlabelled.sum(), rows * np.minimum(below, above)
    too_long = np.any([(share >= least) & (missing > n) for least, n in _TOO_LONG.items()], axis=0)
    too_long &= rows >= shortest
    in_gap = too_long[run] & (observed == 0) & (unlabelled > 0)
    return np.maximum.accumulate(in_gap) & np.maximum.accumulate(in_gap[::-1])[::-1]
