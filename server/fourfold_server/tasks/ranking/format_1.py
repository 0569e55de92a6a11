"""A list's id record as store format 1 had it: a head of two words, and grades without times."""

import numpy as np

from fourfold_server.rows.records import WORD, Records
from fourfold_server.store_format import label_time
from fourfold_server.tally.arrays import Array, spans


def upgraded(lengths: Array, data: Array) -> Records:
    """From records of these lengths in bytes, end to end."""
    # A class label that was retracted before the monitor had a kind left only a `received`.
    whole = np.maximum(lengths, 16)
    padded = np.zeros(whole.sum(), np.uint8)
    padded[spans(np.cumsum(whole) - whole, lengths)] = data
    data, lengths = padded, whole
    words, starts = data.view(WORD), (np.cumsum(lengths) - lengths) // 8
    served = (words[starts + 1] >> np.uint64(32)).astype(np.int64)
    judged = (lengths // 8 - 2 - served) // 2
    new_lengths = 3 + served + 3 * judged
    new, new_starts = np.empty(new_lengths.sum(), WORD), np.cumsum(new_lengths) - new_lengths
    new[new_starts], new[new_starts + 1], new[new_starts + 2] = (
        words[starts],
        words[starts + 1],
        judged,
    )
    new[spans(new_starts + 3, served)] = words[spans(starts + 2, served)]
    pairs = words[spans(starts + 2 + served, 2 * judged)].reshape(-1, 2)
    # A grade is dated by its list's arrival, so that a replay of older ones does not replace it.
    received = (words[starts] & np.uint64(0xFFFFFFFF)).astype(np.int64).repeat(judged)
    times = label_time(received * 1_000_000).astype(WORD)[:, None]
    new[spans(new_starts + 3 + served, 3 * judged)] = np.hstack([pairs, times]).ravel()
    return Records.of_lengths(new_lengths, new)
