"""The bootstrap, drawn from counts: its time depends on the number of cells, not of rows.

Each cell's count is redrawn from a Poisson distribution, which for any ratio is the same as
drawing rows with replacement. A cell of unequal weights is drawn as the number of equal rows
that has the same mean and variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fourfold_server.metrics.calibration import TENTHS, middles
from fourfold_server.metrics.estimate import Span
from fourfold_server.tally.histogram import NEGATIVE, POSITIVE, Histogram
from fourfold_server.tally.table import Array, Floats, Sums
from fourfold_server.tally.tally import Tally

MERGED_BINS = 500  # About the most that `merge_starts` leaves.

_CELLS_AT_ONCE = 100_000
_STEPS = 128
_HALVINGS = 0.5 ** np.arange(1, 24, 0.5)
_SHARES = np.concatenate([np.arange(1, _STEPS) / _STEPS, 1 - _HALVINGS])
_PROBABILITIES = np.concatenate([TENTHS, _HALVINGS[::4] ** 2, 1 - _HALVINGS[::4] ** 2])


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    seed: int

    def draws(self, size: int) -> Iterator["Draw"]:
        """All the resamples, a few at a time so that memory stays bounded."""
        generator = np.random.default_rng(self.seed)
        step = max(_CELLS_AT_ONCE // max(size, 1), 1)
        for done in range(0, self.resamples, step):
            yield Draw(generator, min(step, self.resamples - done))


@dataclass(frozen=True)
class Draw:
    generator: np.random.Generator
    count: int

    def of(self, sums: Sums) -> Sums:
        """The sums redrawn, with an axis of resamples before their last."""
        rows = effective_rows(sums)[..., None, :]
        drawn = self.generator.poisson(rows, (*rows.shape[:-2], self.count, rows.shape[-1]))
        if len(sums.arrays) == 1:
            return Sums({"rows": drawn.astype(float)})
        factor = drawn / np.maximum(rows, 1)
        arrays = {name: array[..., None, :] * factor for name, array in sums.arrays.items()}
        if (spread := arrays.pop("amount_spread", None)) is not None:
            noise = np.sqrt(spread) * self.generator.standard_normal(spread.shape)
            arrays["amount"] = np.maximum(arrays["amount"] + noise, 0)
        return Sums(arrays)


def cells(tally: Tally) -> int:
    """About how many numbers one resample takes, with the metrics of each class."""
    bins = sum(min(len(histogram.edges), MERGED_BINS) for histogram in tally.histograms)
    decisions = len(tally.decisions.actual) + len(tally.cheapest.actual)
    return 2 * bins + decisions + 50 * tally.decisions.classes


def effective_rows(sums: Sums) -> Floats:
    return np.fmin(np.maximum(sums.weight**2 / sums.weight_squared, 1), sums.rows)


def merge_starts(histogram: Histogram) -> Array:
    """Where to cut so that no run of bins holds much of either class, least of all at the top."""
    if len(histogram.edges) <= MERGED_BINS:
        return np.arange(len(histogram.edges))
    running = np.cumsum(histogram.sums.weight[[NEGATIVE, POSITIVE]], axis=1)
    cuts = [np.searchsorted(line, line[-1] * _SHARES) for line in running]
    cuts.append(np.searchsorted(histogram.edges, _PROBABILITIES))
    starts = np.unique(np.concatenate([[0], *cuts]))
    return starts[starts < len(histogram.edges)]


def merged_sums(histogram: Histogram, starts: Array) -> Sums:
    sums = histogram.sums
    return Sums({n: np.add.reduceat(array, starts, axis=1) for n, array in sums.arrays.items()})


def with_amount_spread(histogram: Histogram, starts: Array) -> Sums:
    """`merged_sums`, keeping the variance that unequal amounts in the merged bins would bring."""

    def variance(sums: Sums) -> Floats:
        return sums.amount**2 / np.maximum(effective_rows(sums), 1)

    merged = merged_sums(histogram, starts)
    if "amount" not in merged.arrays:
        return merged
    lost = np.add.reduceat(variance(histogram.sums), starts, axis=1) - variance(merged)
    return Sums({**merged.arrays, "amount_spread": np.maximum(lost, 0)})


def merged(histogram: Histogram) -> Histogram:
    """A small histogram that varies as this one does. Each bin lies at its rows' mean score."""
    starts = merge_starts(histogram)
    scores, weight = middles(histogram), histogram.sums.weight[:2].sum(axis=0)
    means = np.add.reduceat(scores * weight, starts) / np.add.reduceat(weight, starts)
    ends = np.append(starts[1:], len(scores)) - 1
    edges = np.fmin(np.fmax(means, scores[starts]), scores[ends])
    return Histogram(edges, merged_sums(histogram, starts))


def percentiles(resampled: Floats) -> Floats:
    """2.5%, 50% and 97.5% of the defined resamples, by the first axis. NaN if most are not."""
    ordered = np.sort(resampled, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    outside = np.floor(0.025 * last).astype(np.intp)
    found = np.take_along_axis(ordered, np.stack([outside, last // 2, last - outside]), axis=0)
    return np.where(2 * last >= len(ordered), found, np.nan)


def reach(errors: Floats) -> Span:
    """How far below and above a value its interval ends, given each resample minus the value.

    A maximum such as KS leans high in the sample, and as much again in the resamples. Both
    leans are taken off.
    """
    low, lean, high = percentiles(errors)
    return low - 2 * lean, high - 2 * lean
