"""Steps on whole arrays that NumPy lacks, or takes slowly: grouping, ordering and adding up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]

CACHE_ROWS = 1 << 15  # So few that the arrays of several steps stay in the processor's cache.
DIRECT_RANGE = 1 << 17  # Numbers this close together serve as their own indices.
FEW_SLOTS = 8  # Up to this many, a pass for each slot is faster than one pass that scatters.
_ONE = np.ones((), np.int32)  # Rows are counted in these, which take half the cache of floats.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over it, for Knuth's Fibonacci hashing.
_FEW_TO_SORT = 4096  # Below this many numbers, sorting them is faster than hashing.
_MOST_HASH_BITS = 18  # A table of 2 MB, which stays in the processor's cache.
_HEAD_ROWS = 32  # For each slot. So many rows nearly always meet every slot that is common.


def added_up(index: Array, slots: int, values: Array = _ONE) -> Array:
    """As `np.bincount`, but in parts that stay in the cache, and with no search for the range."""
    sums = np.zeros(slots, float if values.ndim else np.int32)
    for start in range(0, len(index), CACHE_ROWS):
        part = slice(start, start + CACHE_ROWS)
        added = values[part].astype(float, copy=False) if values.ndim else values
        np.add.at(sums, index[part].astype(np.intp, copy=False), added)
    return sums


def looked_up(values: Array, index: Array) -> Array:
    """As `values[index]`, but with no copy of a long index in wider integers."""
    if index.size <= CACHE_ROWS:
        return np.asarray(values.take(index))
    found = np.empty(len(index), values.dtype)
    for start in range(0, len(index), CACHE_ROWS):
        found[start : start + CACHE_ROWS] = values.take(index[start : start + CACHE_ROWS])
    return found


def widened(vectors: Floats, width: int, padding: float) -> Floats:
    """A matrix with columns of `padding` added, up to this width."""
    missing = width - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing)), constant_values=padding) if missing else vectors


def spans(starts: Array, lengths: Array) -> Array:
    """The positions in all these ranges, one range after another.

    >>> spans(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())  # type: ignore[no-any-return]


def take_ragged(values: Array, lengths: Array, index: Array) -> Array:
    """Of groups of values that lie end to end and have these lengths, the chosen ones."""
    return values[spans((np.cumsum(lengths) - lengths)[index], lengths[index])]


def starts_of_runs(values: Array) -> Array:
    """Which values differ from the one before."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def running_max(values: Array, starts: Array) -> Array:
    """The greatest value so far, beginning anew at each of `starts`.

    >>> running_max(np.array([2, 1, 3, 1, 0]), np.array([1, 0, 0, 1, 0]) == 1).tolist()
    [2, 2, 3, 1, 1]
    """
    run, greatest, reach = np.cumsum(starts), values.copy(), 1
    while (same := run[reach:] == run[:-reach]).any():  # Each pass doubles how far back it sees.
        greatest[reach:] = np.where(
            same, np.maximum(greatest[reach:], greatest[:-reach]), greatest[reach:]
        )
        reach *= 2
    return greatest


def stable_order(numbers: Array, limit: int = 1 << 39) -> Array:
    """A stable argsort of integers from 0 to `limit`. Sorting values is several times faster."""
    bits = len(numbers).bit_length()
    if limit << bits > 1 << 63:
        return np.argsort(numbers, kind="stable")
    packed = numbers.astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(numbers))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def mixed(words: Array, places: Array) -> Array:
    """A hash of each 64-bit word with its place. Their sum is a hash of the sequence."""
    words = (words ^ words >> np.uint64(32)) + (places + 1).astype(np.uint64) * _GOLDEN_RATIO
    for _ in range(2):
        words *= _GOLDEN_RATIO
        words ^= words >> np.uint64(29)
    return words


def first_rows(index: Array, slots: int) -> Array:
    """For each slot, the first row that is in it; -1 if there is none."""
    if slots == 1 and len(index):
        return np.zeros(1, np.intp)
    if slots <= FEW_SLOTS and len(index):
        first = np.array([np.argmax(index == slot) for slot in range(slots)])
        return np.where(index[first] == np.arange(slots), first, -1)
    first = np.full(slots, -1)
    head = min(len(index), _HEAD_ROWS * slots)
    first[index[:head][::-1]] = np.arange(head - 1, -1, -1)  # The last assignment wins.
    if head < len(index) and (first < 0).any():
        later = np.flatnonzero(looked_up(first < 0, index))[::-1]
        first[index[later]] = later
    return first


def factorize(numbers: Array) -> tuple[Array, Array]:
    """Distinct `values` and an `index` such that `values[index]` is `numbers`, without sorting.

    Some values may be unused, and they come in no particular order.

    >>> values, index = factorize(np.array([70, 5, 70]))
    >>> values[index].tolist()
    [70, 5, 70]
    """
    low, high = int(numbers.min()), int(numbers.max())
    if high - low < min(DIRECT_RANGE, 4 * len(numbers) + 16):
        narrow = numbers.dtype.kind == "i" and high - low > np.iinfo(numbers.dtype).max
        offsets = numbers.astype(np.int64) if narrow else numbers
        return low + np.arange(high - low + 1), offsets - low
    numbers = numbers.astype(np.int64, copy=False)
    if len(numbers) < _FEW_TO_SORT:
        return np.unique(numbers, return_inverse=True)
    # A hash table in whole-array steps, in linear time: the last number to land in a slot owns
    # it. The few that are displaced by another are sorted, and numbered after the owners.
    bits = min(len(numbers).bit_length(), _MOST_HASH_BITS)
    slot = numbers.view(np.uint64) * _GOLDEN_RATIO
    slot >>= np.uint64(64 - bits)
    slot = slot.view(np.int64)
    owners = np.full(1 << bits, low)
    owners[slot] = numbers
    displaced = np.flatnonzero(owners[slot] != numbers)
    owned = owners != low  # `low` marks an empty slot, so its own slot is added by hand.
    owned[(low * int(_GOLDEN_RATIO) % 2**64) >> (64 - bits)] = True
    index = (np.cumsum(owned) - 1)[slot]
    others, other_index = np.unique(numbers[displaced], return_inverse=True)
    index[displaced] = other_index + np.count_nonzero(owned)
    return np.concatenate([owners[owned], others]), index


def ranked(numbers: Array) -> tuple[Array, Array]:
    """As `factorize`, with the values in ascending order."""
    values, index = factorize(numbers)
    if (values[1:] > values[:-1]).all():
        return values, index
    order, ranks = np.argsort(values), np.empty(len(values), np.intp)
    ranks[order] = np.arange(len(values))
    return values.take(order), ranks.take(index)
