"""What thresholds do to the rows: the confusion matrix at each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.scores import running_sum
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Array, Floats


@dataclass(frozen=True)
class Points:
    """The confusion matrix at each of some thresholds.

    The last axis runs over the thresholds, which fall. Matrices are [actual, decided, ...].
    """

    threshold: Floats  # NaN for decisions that no threshold made.
    weight: Floats
    amount: Floats
    flag_rate: Floats  # Of all rows, labelled or not.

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
        total: Floats = np.einsum("ad,ad...->...", costs.fixed, self.weight)
        if costs.share is not None:
            total += np.einsum("ad,ad...->...", costs.share, self.amount)
        return total

    def take(self, positions: Sequence[int] | Array) -> "Points":
        return Points(*(array[..., positions] for array in self._arrays))

    def including(self, other: "Points") -> "Points":
        """These points with another, in its place by threshold."""
        place = np.count_nonzero(self.threshold > other.threshold[0])
        pairs = zip(self._arrays, other._arrays, strict=True)
        return Points(*(np.insert(ours, [place], theirs, axis=-1) for ours, theirs in pairs))

    def at_prevalence(self, prevalence: float | None) -> "Points":
        """With the classes reweighed, keeping the total. Rows of no known class drop out."""
        if prevalence is None:
            return self
        negatives, positives = self.weight[..., :1].sum(axis=1, keepdims=True)
        total = negatives + positives
        factor = np.array([(1 - prevalence) * total / negatives, prevalence * total / positives])
        weight = self.weight * factor
        flag_rate = weight[:, 1].sum(axis=0) / weight.sum(axis=(0, 1))
        return replace(self, weight=weight, amount=self.amount * factor, flag_rate=flag_rate)

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.threshold, self.weight, self.amount, self.flag_rate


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


def point_of(decisions: Decisions, positive: int, threshold: float | None) -> Points:
    """The single point of some decisions, with one class against the rest."""
    flagged, labelled = decisions.decided == positive, decisions.labelled
    cell = (2 * (decisions.actual == positive) + flagged)[labelled]
    weight, amount = (
        np.bincount(cell, values[labelled], 4).astype(float).reshape(2, 2, 1)
        for values in (decisions.sums.weight, decisions.sums.amount)
    )
    flag_rate = decisions.sums.weight[flagged].sum() / decisions.sums.weight.sum()
    thresholds = np.array([np.nan if threshold is None else threshold])
    return Points(thresholds, weight, amount, np.array([flag_rate]))
