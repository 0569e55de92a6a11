"""Bins cut from the bits of a float, so that they fit scores of any scale with no set range.

At coarseness `d`, a score is rounded down by clearing `d` low bits of its mantissa. On [0.5, 1]
it is `1 - score` that is rounded, up, so that both tails of a probability stay sharp. Bins are
numbered in the order of their scores, and from `d = 1` on, halving a number gives its bin at
`d + 1`. At `d = 0` every distinct score has its own bin.

No bin reaches across 0 or 1, so the bins show whether all the scores are probabilities.
"""

import numpy as np

from fourfold_server.tally.arrays import Array, Floats, starts_of_runs

COARSEST = 52  # One bin for each power of two.

# As bits, in the layout of IEEE 754. An octave is the distance from one power of two to the next.
_HALF = int(np.float64(0.5).view(np.int64))
_ONE = int(np.float64(1.0).view(np.int64))
_OCTAVE = 1 << 52
_SIGN = np.int64(-(1 << 63))
_SAMPLE = 4_096  # Scores that a guess looks at: few enough to sort in no time.
_SAMPLE_BINS = _SAMPLE // 16  # So few that the sample shows what share of the scores each has.
_OVERSHOOT = 1.2  # A guess aims at this many times the bins, since one too coarse is wasted.
_LARGEST = np.finfo(np.float64).max


def _ordered(bits: Array) -> Array:
    """Between a float's sign and magnitude and an integer of the same order, either way."""
    if not bits.size or bits.min() >= 0:
        return bits
    sign = bits >> 63
    return ((bits & ~_SIGN) ^ sign) - sign


def _from_ordered(numbers: Array) -> Floats:
    if not numbers.size or numbers.min() >= 0:
        return numbers.view(np.float64)
    return np.copysign(np.abs(numbers).view(np.float64), numbers)


def bin_numbers(scores: Floats, coarseness: int) -> Array:
    """The number of each score's bin. Numbers rise with scores.

    >>> numbers = bin_numbers(np.array([0.13, 0.2, 0.3, 0.8, 0.9]), COARSEST)
    >>> lower_edges(numbers, COARSEST).tolist()
    [0.125, 0.125, 0.25, 0.75, 0.875]
    """
    if coarseness == 0:
        return _ordered(scores.view(np.int64))
    # Floats that are not negative compare as their bits do, and integers compare faster.
    bits = _ordered(scores.view(np.int64))
    # Up to a half, a score's place is its bits. From there to 1, it rises as the bits of
    # `1 - score` fall. Past 1 it rises with the bits again, after a gap that keeps 1 apart.
    numbers: Array = bits >> coarseness
    if len(upper := (bits > _HALF).nonzero()[0]):
        bits, from_one = bits.take(upper), (1.0 - scores.take(upper)).view(np.int64)
        if bits.max() <= _ONE:
            numbers[upper] = (2 * _HALF - from_one) >> coarseness
        else:
            past_one = np.where(bits > _ONE, bits - _ONE + _OCTAVE, 0) >> coarseness
            numbers[upper] = ((2 * _HALF - np.maximum(from_one, 0)) >> coarseness) + past_one
    return numbers


def lower_edges(numbers: Array, coarseness: int) -> Floats:
    """The least score in each bin."""
    if coarseness == 0:
        return _from_ordered(numbers)
    half, one = _HALF >> coarseness, 2 * _HALF >> coarseness
    past_one = one + (_OCTAVE >> coarseness)
    edges = _from_ordered(np.minimum(numbers, half) << coarseness)
    if len(upper := np.flatnonzero(numbers > half)):
        numbers = numbers.take(upper)
        below = 1 - (np.maximum(one - numbers, 0) << coarseness).view(np.float64)
        above = (np.maximum((numbers - past_one) << coarseness, 1) + _ONE).view(np.float64)
        edges[upper] = np.where(numbers >= past_one, above, below)
    return np.clip(edges, -_LARGEST, _LARGEST, out=edges)


def upper_limits(edges: Floats, coarseness: int) -> Floats:
    """For each bin, named by its lower edge, a value that none of its scores exceeds."""
    if coarseness == 0:
        return edges
    following = lower_edges(bin_numbers(edges, coarseness) + 1, coarseness)
    return np.where(edges == 1, 1.0, following)


def fitting_coarseness(scores: Floats, at_least: int, max_bins: int) -> int:
    """The least coarseness at which these sorted, distinct scores fill at most `max_bins`."""
    if len(scores) <= max_bins:
        return at_least
    start = max(at_least, 1)
    numbers = bin_numbers(scores, start).view(np.uint64)
    # Two neighbours share a bin once the highest bit in which they differ is shifted out.
    differences = numbers[1:] ^ numbers[:-1]
    differences &= ~(differences >> np.uint64(1))  # So that none rounds up to a power of two.
    _, bit_lengths = np.frexp(differences.astype(np.float64))
    bins_after_shifting = len(scores) - np.cumsum(np.bincount(bit_lengths))
    return min(start + int(np.argmax(bins_after_shifting <= max_bins)), COARSEST)


def too_fine_guess(scores: Floats, rows: int, max_bins: int) -> int:
    """A coarseness at which `rows` scores like these fill a little over `max_bins`, or else 0."""
    if rows <= _OVERSHOOT * max_bins:
        return 0
    # An odd step, so that it does not keep time with rows that were laid out in turns.
    sample, repeats = np.unique(scores[:: len(scores) // _SAMPLE | 1], return_counts=True)
    once, twice = np.count_nonzero(repeats == 1), np.count_nonzero(repeats == 2)
    distinct = len(sample) + once * once / (2 * twice + 1)  # After Chao (1984).
    if distinct <= max_bins:
        return 0
    coarseness = fitting_coarseness(sample, 1, min(_SAMPLE_BINS, max_bins))
    starts = np.flatnonzero(starts_of_runs(bin_numbers(sample, coarseness)))
    in_each = np.add.reduceat(repeats, starts) * (rows / repeats.sum())
    # Split each bin in two, until enough would be filled if its rows fell evenly among them.
    parts = 1
    while coarseness and -parts * np.expm1(-in_each / parts).sum() < _OVERSHOOT * max_bins:
        coarseness, parts = coarseness - 1, 2 * parts
    return coarseness
