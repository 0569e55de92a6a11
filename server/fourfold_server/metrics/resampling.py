"""The bootstrap, drawn from counts: its time depends on the number of cells, not of rows.

Each cell's count is redrawn from a Poisson distribution, which for any ratio is the same as
drawing rows with replacement. A cell of unequal weights is drawn as the number of equal rows
that has the same mean and variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.metrics.calibration import TENTHS, middles
from fourfold_server.metrics.estimate import Span
from fourfold_server.metrics.scores import joined
from fourfold_server.store_format import NEGATIVE, POSITIVE
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums
from fourfold_server.tally.tally import Tally

MERGED_BINS = 500  # About the most that `merge_starts` leaves.

_CELLS_AT_ONCE = 100_000  # Keeps each array of a draw under a megabyte.
_NUMBERS_PER_CLASS = 50  # About what a class's counts and metrics take in one resample.
# Bins are merged between these quantiles of each class: even steps, then ever finer at the top.
_STEPS = 128
_HALVINGS = 0.5 ** np.arange(1, 24, 0.5)
_SHARES = np.concatenate([np.arange(1, _STEPS) / _STEPS, 1 - _HALVINGS])
# And between these scores, for ECE's bands and for log loss, which is steep near 0 and 1.
_PROBABILITIES = np.concatenate([TENTHS, _HALVINGS[::4] ** 2, 1 - _HALVINGS[::4] ** 2])


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    seed: int

    def draws(self, size: int) -> Iterator[Draw]:
        """All the resamples, a few at a time so that memory stays bounded."""
        generator = np.random.default_rng(self.seed)
        step = max(_CELLS_AT_ONCE // max(size, 1), 1)
        for done in range(0, self.resamples, step):
            stop_if_abandoned()
            yield Draw(generator, min(step, self.resamples - done))


@dataclass(frozen=True)
class Draw:
    """A batch of `count` resamples."""

    generator: np.random.Generator
    count: int

    def of(self, sums: Sums) -> Sums:
        """The sums redrawn, with an axis of resamples before their last."""
        rows = effective_rows(sums)[..., None, :]
        drawn = self.generator.poisson(rows, (*rows.shape[:-2], self.count, rows.shape[-1]))
        if len(sums.arrays) == 1:
            return Sums({"rows": drawn.astype(float)})
        factor = drawn / np.where(rows > 0, rows, 1)
        arrays = {name: array[..., None, :] * factor for name, array in sums.arrays.items()}
        if "amount" in arrays:
            # The amounts within a cell are taken to follow a gamma distribution.
            scale = np.nan_to_num(amount_spread(sums) / sums.amount, posinf=0)[..., None, :]
            shape = np.nan_to_num(arrays["amount"] / scale, posinf=0)
            arrays["amount"] = np.where(scale, self.generator.gamma(shape, scale), arrays["amount"])
        return Sums(arrays)


def cells(tally: Tally) -> int:
    """About how many numbers one resample takes, with the metrics of each class."""
    bins = sum(min(len(histogram.edges), MERGED_BINS) for histogram in tally.histograms)
    decisions = len(tally.decisions.actual) + len(tally.cheapest.actual)
    return 2 * bins + decisions + _NUMBERS_PER_CLASS * tally.decisions.classes


def effective_rows(sums: Sums) -> Floats:
    """For each cell, the number of equal rows that carry as much information (Kish, 1965).

    >>> weights = {"weight": np.array([4.0]), "weight_squared": np.array([10.0])}  # 1 and 3.
    >>> effective_rows(Sums({"rows": np.array([2.0]), **weights})).tolist()
    [1.6]
    """
    return np.fmin(sums.weight**2 / sums.weight_squared, sums.rows)


def amount_spread(sums: Sums) -> Floats:
    """The variance that unequal amounts bring to each cell's sum of them."""
    if_equal = sums.weight_squared * (sums.amount / sums.weight) ** 2
    return np.fmax(sums["amount_squared"] - if_equal, 0)


def merge_starts(histogram: Histogram) -> Array:
    """Where to cut so that no run of bins holds much of either class, least of all at the top."""
    if len(histogram.edges) <= MERGED_BINS:
        return np.arange(len(histogram.edges))
    running = np.cumsum(histogram.sums.weight[[NEGATIVE, POSITIVE]], axis=1)
    cuts = [np.searchsorted(line, line[-1] * _SHARES) for line in running]
    cuts.append(np.searchsorted(histogram.edges, _PROBABILITIES))
    starts: Array = np.unique(np.concatenate([[0], *cuts]))
    return starts[starts < len(histogram.edges)]


def merged(histogram: Histogram) -> Histogram:
    """A small histogram that varies as this one does. Each bin lies at its rows' mean score."""
    if not len(starts := merge_starts(histogram)):
        return histogram
    scores, weight = middles(histogram), histogram.sums.weight[:2].sum(axis=0)
    means = np.add.reduceat(scores * weight, starts) / np.add.reduceat(weight, starts)
    ends = np.append(starts[1:], len(scores)) - 1
    edges = np.fmin(np.fmax(means, scores[starts]), scores[ends])
    sums = Sums({name: a for name, a in histogram.sums.arrays.items() if "amount" not in name})
    return Histogram(edges, joined(sums, starts))


def percentiles(resampled: Floats) -> Floats:
    """2.5%, 50% and 97.5% of the defined resamples, by the first axis. NaN if most are not."""
    ordered = np.sort(resampled, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    outside = np.floor(0.025 * last).astype(np.intp)
    found = np.take_along_axis(ordered, np.stack([outside, last // 2, last - outside]), axis=0)
    return np.where(2 * last >= len(ordered), found, np.nan)


def reach(errors: Floats, bias: float = 1.0) -> Span:
    """How far below and above a value its interval ends, given each resample minus the value.

    A metric such as ECE is biased upward in the sample, and as much again in the resamples. Both
    biases are taken off. At the lower end, the sample's may be `bias` times the resamples'.
    """
    low, middle, high = percentiles(errors)
    return low - 2 * middle - (bias - 1) * np.maximum(middle, 0), high - 2 * middle
