"""What thresholds do to the rows: the confusion matrix at each of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.scores import running_sum
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram


@dataclass(frozen=True)
class Points:
    """The confusion matrix at each of some thresholds.

    The last axis runs over the thresholds, which fall. Matrices are [actual, decided, ...].
    """

    threshold: Floats  # NaN for decisions that no threshold made.
    weight: Floats
    amount: Floats
    flag_rate: Floats  # Of all rows, labelled or not.
    # For a single point at which some rows are reviewed: the point that flags those rows too.
    or_reviewed: Points | None = None
    # Where outcomes are estimated: the same thresholds on the observed rows alone.
    observed: Points | None = None

    @property
    def tp(self) -> Floats:
        return self.weight[1, 1, ...]

    @property
    def fp(self) -> Floats:
        return self.weight[0, 1, ...]

    @property
    def fn(self) -> Floats:
        return self.weight[1, 0, ...]

    @property
    def tn(self) -> Floats:
        return self.weight[0, 0, ...]

    @property
    def precision(self) -> Floats:
        return self.tp / (self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return self.tp / (self.tp + self.fn)

    @property
    def false_positive_rate(self) -> Floats:
        return self.fp / (self.fp + self.tn)

    def cost(self, costs: Costs) -> Floats:
        if self.or_reviewed:
            of_flag, of_review = costs.of_two_thresholds()
            return replace(self, or_reviewed=None).cost(of_flag) + self.or_reviewed.cost(of_review)
        total: Floats = np.einsum("ad,ad...->...", costs.fixed, self.weight)
        if costs.share is not None:
            total += np.einsum("ad,ad...->...", costs.share, self.amount)
        return total

    def take(self, positions: Sequence[int] | Array) -> Points:
        taken = _of_arrays(array[..., positions] for array in self._arrays)
        return replace(taken, observed=self.observed.take(positions)) if self.observed else taken

    def including(self, other: Points) -> Points:
        """These points with another, in its place by threshold."""
        place = np.count_nonzero(self.threshold > other.threshold[0])
        pairs = zip(self._arrays, other._arrays, strict=True)
        return _of_arrays(np.insert(ours, [place], theirs, axis=-1) for ours, theirs in pairs)

    def at_prevalence(self, prevalence: float | None) -> Points:
        """With the classes reweighed, keeping the total. Rows of no known class drop out."""
        if prevalence is None:
            return self
        negatives, positives = self.weight[..., :1].sum(axis=1, keepdims=True)
        total = negatives + positives
        factor = np.array([(1 - prevalence) * total / negatives, prevalence * total / positives])
        weight = self.weight * factor
        flag_rate = weight[:, 1].sum(axis=0) / weight.sum(axis=(0, 1))
        reviewed = self.or_reviewed and self.or_reviewed.at_prevalence(prevalence)
        return Points(self.threshold, weight, self.amount * factor, flag_rate, reviewed)

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.threshold, self.weight, self.amount, self.flag_rate


def _of_arrays(arrays: Iterable[Floats]) -> Points:
    threshold, weight, amount, flag_rate = arrays
    return Points(threshold, weight, amount, flag_rate)


def sweep(histogram: Histogram, top: float | None = None) -> Points:
    """The confusion matrix at every threshold: just above the top score, and at each bin's edge.

    >>> from fourfold_server.tally.table import Table
    >>> rows = Table(3, score=[0.2, 0.5, 0.9], outcome=[1, 0, 1])
    >>> points = sweep(Histogram.of(rows, max_bins=8))
    >>> points.tp.tolist(), points.fp.tolist()
    ([0.0, 1.0, 1.0, 2.0], [0.0, 0.0, 1.0, 1.0])
    """

    def split(values: Floats) -> Floats:
        # Each side is summed from its own end, so that a small side is not lost in a large total.
        return np.stack([running_sum(values)[..., ::-1], running_sum(values[..., ::-1])], axis=1)

    sums = histogram.sums
    above = np.nextafter(histogram.upper_limits[-1] if top is None else top, np.inf)
    weight = split(sums.weight)
    passed, flagged = weight.sum(axis=0)
    has_amounts = "amount" in sums.arrays
    points = Points(
        np.append(above, histogram.edges[::-1]),
        weight[:2],
        split(sums.amount[:2]) if has_amounts else np.broadcast_to(0.0, weight[:2].shape),
        flagged / (flagged + passed),
    )
    return points if np.isfinite(above) else points.take(np.arange(1, len(points.threshold)))


def with_flag_rates_of(points: Points, histogram: Histogram) -> Points:
    """The points with the share of other rows that each flags. A bin that is split counts whole."""
    above = running_sum(histogram.sums.weight.sum(axis=0)[::-1])[::-1]
    first = np.minimum(
        np.searchsorted(histogram.edges, points.threshold),
        np.searchsorted(histogram.upper_limits, points.threshold, "right"),
    )
    reviewed = points.or_reviewed and with_flag_rates_of(points.or_reviewed, histogram)
    return replace(points, flag_rate=above[first] / above[0], or_reviewed=reviewed)


def point_of(decisions: Decisions, positive: int, threshold: float | None) -> Points:
    """The single point of some decisions, with one class against the rest."""
    flagged = decisions.decided == positive
    point = _point(decisions, positive, flagged, threshold)
    if not decisions.abstained.any():
        return point
    reviewed = _point(decisions, positive, flagged | decisions.abstained, None)
    return replace(point, or_reviewed=reviewed)


def _point(decisions: Decisions, positive: int, flagged: Array, threshold: float | None) -> Points:
    labelled = decisions.labelled
    cell = (2 * (decisions.actual == positive) + flagged)[labelled]
    weight, amount = (
        np.bincount(cell, values[labelled], 4).astype(float).reshape(2, 2, 1)
        for values in (decisions.sums.weight, decisions.sums.amount)
    )
    flag_rate = decisions.sums.weight[flagged].sum() / decisions.sums.weight.sum()
    thresholds = np.array([np.nan if threshold is None else threshold])
    return Points(thresholds, weight, amount, np.array([flag_rate]))
