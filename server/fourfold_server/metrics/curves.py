"""Curves thinned to a size, and scores gathered into bands."""

from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.calibration import TENTHS, middles, require_probabilities
from fourfold_server.metrics.decided import exact_threshold
from fourfold_server.metrics.estimate import NO_LABELS, ROUNDING, Undefined
from fourfold_server.metrics.hidden import Gap
from fourfold_server.metrics.points import Points
from fourfold_server.metrics.scores import NO_POSITIVES, ONE_CLASS, running_sum
from fourfold_server.store_format import NEGATIVE, POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.histogram import Histogram

DISTRIBUTION_BANDS = 50


class Band(NamedTuple):
    """The rows in one range of scores. A field that has no value is NaN."""

    low: float
    high: float
    positives: float
    negatives: float
    unlabelled: float
    mean_score: float
    positive_rate: float
    lift: float = np.nan
    gain: float = np.nan
    share: float = np.nan
    approval_rate: float = np.nan
    bad_rate: float = np.nan


def thinned(count: int, *axes: Floats) -> Array:
    """The positions of at most `count` points, evenly spaced along a curve, with both its ends.

    >>> thinned(3, np.array([0.0, 0.1, 0.2, 0.6, 1.0])).tolist()
    [0, 3, 4]
    """
    if len(axes[0]) <= count:
        return np.arange(len(axes[0]))
    travelled = running_sum(sum((np.abs(np.diff(axis)) for axis in axes), np.zeros(1)))
    inner = np.searchsorted(travelled, np.linspace(0, travelled[-1], count)[1:-1])
    return np.unique(np.r_[0, np.minimum(inner, len(travelled) - 1), len(travelled) - 1])


def _distinct(points: Points) -> Points:
    """Without the thresholds that only flag more unlabelled rows."""
    moves = (np.diff(points.tp, prepend=-1) > 0) | (np.diff(points.fp, prepend=-1) > 0)
    return points.take(np.flatnonzero(moves))


def roc(points: Points, count: int) -> Points:
    """At most `count` points of the ROC curve."""
    if not (points.tp[-1] and points.fp[-1]):
        raise Undefined(ONE_CLASS)
    points = _distinct(points)
    return points.take(thinned(count, points.recall, points.false_positive_rate))


def precision_recall(points: Points, count: int) -> Points:
    """At most `count` points of the precision-recall curve."""
    if not points.tp[-1]:
        raise Undefined(NO_POSITIVES)
    points = _distinct(points)
    points = points.take(np.flatnonzero(points.tp + points.fp))
    # Precision is a saw near the top, and following each tooth would spend most of the points.
    envelope = np.maximum.accumulate(points.precision[::-1])[::-1]
    return points.take(thinned(count, points.recall, envelope))


def cost_curve(points: Points, cost: Floats | None, best: int, count: int) -> Array:
    """The positions of at most `count` points to draw cost by, with `best` among them."""
    axes = [points.recall, points.false_positive_rate]
    if cost is not None and (spread := np.ptp(cost)) > 0:
        axes.append(np.sqrt((cost - cost.min()) / spread))  # Finest where the cost is least.
    kept = thinned(count, *axes)
    if best not in kept:
        inner = kept[1:-1] if len(kept) > 2 else kept
        kept = kept if len(kept) < count else kept[kept != inner[np.abs(inner - best).argmin()]]
    return np.union1d(kept, [best])


def distribution(histogram: Histogram, count: int) -> list[Band]:
    """The rows in bands of equal width, from the lowest score to the highest."""
    histogram = histogram.as_sent
    low, high = histogram.edges[0], histogram.upper_limits[-1]
    share = np.linspace(0, 1, min(count, DISTRIBUTION_BANDS) + 1)
    limits = np.unique((low * (1 - share) + high * share).clip(low, high))
    return _between(histogram, limits if len(limits) > 1 else np.array([low, high]))


def reliability(histogram: Histogram) -> list[Band]:
    """The bands of a reliability diagram: each tenth of [0, 1] that has labelled rows."""
    require_probabilities(histogram)
    bands = _between(histogram, np.r_[0, TENTHS, 1])
    if not (labelled := [band for band in bands if band.positives + band.negatives]):
        raise Undefined(NO_LABELS)
    return labelled


def deciles(histogram: Histogram) -> list[Band]:
    """Each tenth of the labelled rows, by falling score, with its lift and cumulative gain.

    Rows of one score stay together, so there may be fewer than ten.
    """
    weight = histogram.sums.weight
    labelled, positives = weight[NEGATIVE] + weight[POSITIVE], weight[POSITIVE].sum()
    if not positives:
        raise Undefined(NO_POSITIVES)
    running = np.cumsum(labelled[::-1])
    ends = np.searchsorted(running, running[-1] * TENTHS * (1 - ROUNDING))
    cuts = np.unique(len(labelled) - 1 - ends[running[ends] < running[-1]])
    limits = np.r_[0, cuts, len(labelled)]
    lows, highs = histogram.edges[limits[:-1]], histogram.upper_limits[limits[1:] - 1]
    bands = _bands(histogram, limits, lows, highs)[::-1]
    gains = np.minimum(np.cumsum([band.positives for band in bands]) / positives, 1)
    return [
        band._replace(lift=band.positive_rate * running[-1] / positives, gain=gain)
        for band, gain in zip(bands, gains, strict=True)
    ]


def score_bands(
    histogram: Histogram, all_rows: Histogram, cuts: Floats, gap: Gap | None
) -> list[Band]:
    """The bands between chosen scores, with what a cut-off just after each would approve.

    Shares are those of `all_rows`. No rate is given that rests on the rows of a `gap`.
    """
    exact = np.unique([exact_threshold(all_rows, cut) for cut in cuts])
    lowest, highest = min(all_rows.edges[0], exact[0]), max(all_rows.upper_limits[-1], exact[-1])
    limits = np.r_[lowest, exact, highest]
    bands = _between(histogram, limits)
    sizes = np.array([b.positives + b.negatives + b.unlabelled for b in _between(all_rows, limits)])
    positives, negatives = np.cumsum([(b.positives, b.negatives) for b in bands], axis=0).T
    unknown = np.array([bool(gap and band.unlabelled) for band in bands])
    bad_rates = np.where(np.cumsum(unknown), np.nan, positives / (positives + negatives))
    return [
        band._replace(
            positive_rate=np.nan if unknown[i] else band.positive_rate,
            share=sizes[i] / sizes.sum(),
            approval_rate=sizes[: i + 1].sum() / sizes.sum(),
            bad_rate=bad_rates[i],
        )
        for i, band in enumerate(bands)
    ]


def _between(histogram: Histogram, scores: Floats) -> list[Band]:
    limits = np.r_[0, np.searchsorted(histogram.edges, scores[1:-1]), len(histogram.edges)]
    return _bands(histogram, limits, scores[:-1], scores[1:])


def _bands(histogram: Histogram, limits: Array, lows: Floats, highs: Floats) -> list[Band]:
    weight, scores = histogram.sums.weight, middles(histogram)
    bands = []
    for start, end, low, high in zip(limits[:-1], limits[1:], lows, highs, strict=True):
        totals = weight[:, start:end].sum(axis=1)
        labelled = totals[POSITIVE] + totals[NEGATIVE]
        shares = weight[:2, start:end].sum(axis=0) / labelled
        mean = (shares * scores[start:end]).sum() if labelled else np.nan
        counts = totals[POSITIVE], totals[NEGATIVE], totals[UNLABELLED]
        low, high = sorted((histogram.sign * low, histogram.sign * high))
        bands.append(Band(low, high, *counts, histogram.sign * mean, totals[POSITIVE] / labelled))
    return bands
