"""Choosing a threshold. Every candidate is the edge of a bin, so its counts are exact."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics import resampling
from fourfold_server.metrics.calibration import require_probabilities
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.decided import exact_threshold
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.goals import Choice, Goal, Rule, choose, shortfall_of
from fourfold_server.metrics.hidden import Gap
from fourfold_server.metrics.points import Points, sweep, with_flag_rates_of
from fourfold_server.metrics.scores import ONE_CLASS, joined
from fourfold_server.store_format import NEGATIVE, POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums

NEAR = 0.01  # The share of the best cost that counts as no difference.
# Distances in bins, each 15% more than the last, up to about 15,000.
_WIDENING_STEPS = np.round(1.15 ** np.arange(70)).astype(np.intp)
_QUICK = resampling.Bootstrap(resamples=60, seed=0)  # Enough for a mean or a standard error.
# Resamples start from a curve that already has a lucky dip, which holds their choice in place. In
# simulations, they show this share of the luck.
_LUCK_SHOWN = 0.6
_CHANCE_ROWS = 3  # Of the dearer class. By so many, one threshold beats another by chance.
_CLEAR_ERRORS = 3  # Standard errors. It is more than usual, since the best was picked out.


class Observed(NamedTuple):
    """The rows that estimates come from, in the same bins, and how many each stands for."""

    histogram: Histogram
    factor: Floats


class Candidates:
    """Every threshold whose counts are known, from one that flags nothing downward."""

    def __init__(
        self,
        histogram: Histogram,
        prevalence: float | None,
        current: Points | None = None,
        all_rows: Histogram | None = None,  # For flag rates, if `histogram` leaves some out.
        observed: Observed | None = None,  # If `histogram` has estimates.
    ) -> None:
        sums = histogram.sums
        if not (sums.weight[POSITIVE].any() and sums.weight[NEGATIVE].any()):
            raise Undefined(ONE_CLASS)
        self.histogram, self._prevalence, self._all_rows = histogram, prevalence, all_rows
        self._observed, points = observed, sweep(histogram)
        if observed:
            points = replace(points, observed=sweep(observed.histogram))
        elif current and np.isfinite(cut := current.threshold[0]) and _splits_a_bin(histogram, cut):
            points = points.including(current)  # No edge may do better than it does.
        self.points = self._adjusted(points)

    def _choose(self, points: Points, goal: Goal) -> Choice:
        if self._observed and goal.costs:
            slack = _CHANCE_ROWS * _dearest_row(self._observed.histogram, goal.costs)
            is_broken = _top_is_broken(self.points, goal.costs, slack)
            goal = replace(goal, slack=np.inf if is_broken else slack)
        return choose(points, goal)

    def _adjusted(self, points: Points) -> Points:
        if self._all_rows:
            points = with_flag_rates_of(points, self._all_rows)
        return points.at_prevalence(self._prevalence)

    def outside(self, gap: Gap, goal: Goal) -> Candidates | None:
        """Those on the side of a gap on which the least cost clearly lies, if there is one.

        Thresholds on one side decide the gap's rows alike, so their costs can be compared. If the
        cost clearly falls on leaving the gap, it would only rise further within it.
        """
        if goal.rule not in (Rule.COST, Rule.COST_WITH_REVIEW) or self._prevalence is not None:
            return None
        if goal.constraints.given().keys() - {"max_flag_rate"}:
            return None
        thresholds = self.points.threshold
        for is_below in (True, False):
            side = copy(self)
            kept = thresholds <= gap.low if is_below else thresholds > gap.high
            side.points = self.points.take(np.flatnonzero(kept))
            if kept.sum() > 1 and side._beats_its_end(goal, is_below):
                return side
        return None

    def _beats_its_end(self, goal: Goal, first: bool) -> bool:
        assert goal.costs
        gains = []
        for points, resampled in self._resamples(self.best(goal)[1], _QUICK):
            best, end = (
                self._choose(points, goal),
                np.array(0 if first else len(points.threshold) - 1),
            )
            moved = "flag" if first or best.review is None else "review"
            at_end = best._replace(**{moved: end})
            gain = at_end.cost(points, goal.costs) - best.cost(points, goal.costs)
            gains.append(at_end.cost(resampled, goal.costs) - best.cost(resampled, goal.costs))
        # A stretch that happens to hold no dear row shows too little variance. Were there no gain,
        # it would have held enough of them to make up for it.
        variance = np.concatenate(gains).var() + gain * _dearest_row(self.histogram, goal.costs)
        return bool(gain > _CLEAR_ERRORS * np.sqrt(variance))

    def best(self, goal: Goal) -> tuple[int, Points]:
        """The position of the best candidate, and its point."""
        if goal.rule in (Rule.BAYES, Rule.PREVALENCE):
            require_probabilities(self.histogram)
        flag, review, wanted = self._choose(self.points, goal)
        point = self.points.take([int(flag)])
        if review is not None:
            point = replace(point, or_reviewed=self.points.take([int(review)]))
        if wanted is not None and wanted != point.threshold[0]:
            if not np.isfinite(wanted):
                raise Undefined("the rule gives no finite threshold for these costs")
            exact = exact_threshold(self.histogram, float(wanted))
            threshold = min(exact, point.threshold[0]) if wanted < point.threshold[0] else wanted
            point = replace(point, threshold=np.array([threshold]))
        return int(flag), point

    def near(self, position: int, best: Points, goal: Goal) -> tuple[float, float]:
        """The run of allowed thresholds around one, that cost within `NEAR` of it."""
        assert goal.costs
        cost, shortfall = self.points.cost(goal.costs), shortfall_of(self.points, goal)
        far = np.abs(cost - cost[position]) > NEAR * abs(cost[position])
        breaks = np.flatnonzero(far | (shortfall > shortfall[position]))
        first = breaks[breaks < position].max(initial=-1) + 1
        last = breaks[breaks > position].min(initial=len(cost)) - 1
        ends = [*self.points.threshold[[first, last]], best.threshold[0]]
        return float(min(ends)), float(max(ends))

    def luck(self, best: Points, goal: Goal) -> float:
        """How much less the best costs on these rows than it can be expected to on others.

        This is the bootstrap's estimate of optimism (Efron, 1983): what each resample's choice
        seems to gain in that resample, less what it gains on the rows themselves.
        """
        assert goal.costs
        gains = []
        for points, resampled in self._resamples(best, _QUICK):
            ours, theirs = self._choose(points, goal), self._choose(resampled, goal)
            seeming, real = (
                ours.cost(each, goal.costs) - theirs.cost(each, goal.costs)
                for each in (resampled, points)
            )
            gains.append(np.nan_to_num(seeming - real))
        return max(float(np.concatenate(gains).mean()), 0) / _LUCK_SHOWN

    def interval(
        self, best: Points, goal: Goal, bootstrap: resampling.Bootstrap
    ) -> tuple[float, float] | None:
        """The middle 95% of the thresholds that the goal picks in resamples."""
        chosen, threshold = [], float(best.threshold[0])
        for _, points in self._resamples(best, bootstrap, resampling.merge_starts(self.histogram)):
            both_classes = np.isfinite(points.recall + points.false_positive_rate)[:, 0]
            flag, _, wanted = self._choose(points, goal)
            picked = points.threshold[flag] if wanted is None else wanted
            chosen.append(np.where(both_classes, picked, np.nan))
        low, _, high = resampling.percentiles(np.concatenate(chosen))
        if not np.isfinite([low, high]).all():
            return None
        return min(float(low), threshold), max(float(high), threshold)

    def _resamples(
        self, best: Points, bootstrap: resampling.Bootstrap, cuts: Array | None = None
    ) -> Iterator[tuple[Points, Points]]:
        """These candidates thinned, with some resamples of them. They stay finest near the best."""
        histogram, (highest, lowest) = self.histogram, self.points.threshold[[0, -1]]
        chosen = [best.threshold[0], (best.or_reviewed or best).threshold[0]]
        offsets = np.r_[-_WIDENING_STEPS, 0, _WIDENING_STEPS]
        nearby = np.searchsorted(histogram.edges, chosen)[:, None] + offsets
        ends = np.searchsorted(histogram.edges, [-np.inf, lowest, highest])
        starts = np.r_[nearby.ravel(), ends, ends if cuts is None else cuts]
        starts = np.unique(starts.clip(0, len(histogram.edges) - 1))
        sums = joined((self._observed or self).histogram.sums, starts)
        factor = self._observed and _thinned_factor(self._observed, starts)

        def swept(sums: Sums) -> Points:
            return sweep(Histogram(histogram.edges[starts], sums), histogram.upper_limits[-1])

        def points_of(sums: Sums) -> Points:
            points = swept(sums)
            if factor is not None:
                weighed = swept(
                    sums.map(lambda a: a * (factor if a.ndim == 2 else factor[:, None]))
                )
                points = replace(weighed, flag_rate=points.flag_rate, observed=points)
            kept = (points.threshold <= highest) & (points.threshold >= lowest)
            return self._adjusted(points if kept.all() else points.take(np.flatnonzero(kept)))

        thinned = points_of(sums)
        for draw in bootstrap.draws(3 * len(starts)):
            yield thinned, points_of(draw.of(sums))


def _top_is_broken(points: Points, costs: Costs, slack: float) -> bool:
    """Whether flagging observed rows clearly loses at the top scores, and gains below them.

    Risk then does not rise with the score, so the observed rows alone cannot rule out a point.
    """
    if not points.observed:
        return False
    to_best = points.observed.cost(costs)[: points.cost(costs).argmin() + 1]
    return bool(to_best.max() > max(to_best[0], to_best[-1]) + slack)


def _dearest_row(histogram: Histogram, costs: Costs) -> float:
    """What the decision on a typical row changes in cost, in the class where that is most."""
    sums = histogram.sums.map(lambda array: array[:UNLABELLED].sum(axis=1))
    at_stake = np.ptp(costs.fixed, axis=1) * sums.weight
    if costs.share is not None:
        at_stake += np.ptp(costs.share, axis=1) * sums.amount
    return float((at_stake / resampling.effective_rows(sums)).max())


def _thinned_factor(observed: Observed, starts: Array) -> Floats:
    """By outcome, how many rows an observed one stands for in each run of bins."""
    weight = observed.histogram.sums.weight
    stood_for, own = (
        np.add.reduceat(w, starts, axis=1) for w in (weight * observed.factor, weight)
    )
    return np.nan_to_num(stood_for / own)


def _splits_a_bin(histogram: Histogram, threshold: float) -> bool:
    return exact_threshold(histogram, threshold) != threshold
