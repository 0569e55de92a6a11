"""Ids as hashes, and their records as 64-bit words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_128_digest

from fourfold_server.ids import ROUNDED
from fourfold_server.store_format import HEAD_WORDS, ID_BYTES
from fourfold_server.tally.arrays import Array, spans, starts_of_runs, take_ragged

HASH = np.dtype(f"S{ID_BYTES}")
WORD = np.dtype("<u8")
_HALVES = np.dtype([("high", "<u8"), ("low", "<u4")])


def hash_ids(ids: Iterable[str]) -> Array:
    digests = b"".join(map(xxh3_128_digest, map(str.encode, ids)))
    return np.frombuffer(digests, "S16").astype(HASH)


def salted(hashes: Array, monitor: int) -> Array:
    """The hashes as they are stored, which differ from one monitor to the next."""
    mixed: Array = hashes.view((np.uint32, 3)) ^ hash_ids([str(monitor)]).view(np.uint32)
    return mixed.view(HASH).ravel()


NO_ID, ROUNDED_ID = hash_ids(["", ROUNDED])


class Keys(NamedTuple):
    """Hashes as two numbers each, which sort far faster than bytes do."""

    high: Array
    low: Array

    @classmethod
    def distinct(cls, hashes: Array) -> tuple[Self, Array]:
        """The distinct hashes in ascending order, and each given one's place among them."""
        halves = hashes.view(_HALVES)
        keys = cls(np.ascontiguousarray(halves["high"]), halves["low"].astype(WORD))
        order = np.argsort(keys.high)
        if (keys := keys.take(order)).share_high_halves():
            order = order[again := np.lexsort((keys.low, keys.high))]
            keys = keys.take(again)
        is_first, places = keys.starts(), np.empty(len(order), np.int64)
        places[order] = np.cumsum(is_first) - 1
        return keys if is_first.all() else keys.take(is_first), places

    def take(self, index: Array | slice) -> Self:
        return type(self)(self.high[index], self.low[index])

    def as_bytes(self) -> Array:
        """The hashes that `distinct` takes."""
        halves = np.empty(len(self.high), _HALVES)
        halves["high"], halves["low"] = self
        return halves.view(HASH)

    def starts(self) -> Array:
        """Which of sorted keys differ from the one before."""
        return starts_of_runs(self.high) | starts_of_runs(self.low)

    def share_high_halves(self) -> bool:
        """Whether two neighbours differ in their low halves alone. That takes billions of ids."""
        return bool(((self.high[1:] == self.high[:-1]) & (self.low[1:] != self.low[:-1])).any())


@dataclass(frozen=True)
class Records:
    """Records of any length. Most fit in their heads, which form a matrix and so are quick."""

    heads: Array  # Up to the first `HEAD_WORDS` of each, padded with zeros.
    tail_lengths: Array
    tails: Array  # The rest of each, end to end.

    def __len__(self) -> int:
        return len(self.heads)

    @classmethod
    def absent(cls, count: int) -> Self:
        return cls.of_matrix(np.zeros((count, 0), WORD))

    @classmethod
    def of_matrix(cls, words: Array) -> Self:
        """A record for each row. Zeros at the end of a row take no room."""
        rest = words[:, HEAD_WORDS:]
        if not rest.size:
            return cls(words[:, :HEAD_WORDS], np.zeros(len(words), np.int64), np.empty(0, WORD))
        used = rest != 0
        lengths = (rest.shape[1] - used[:, ::-1].argmax(axis=1)) * used.any(axis=1)
        return cls(
            words[:, :HEAD_WORDS], lengths, rest[np.arange(rest.shape[1]) < lengths[:, None]]
        )

    @classmethod
    def of_lengths(cls, lengths: Array, words: Array) -> Self:
        """Records that lie end to end. Whoever reads them must know their lengths."""
        starts, in_head = np.cumsum(lengths) - lengths, np.minimum(lengths, HEAD_WORDS)
        heads = np.zeros((len(lengths), HEAD_WORDS), WORD)
        heads[np.arange(HEAD_WORDS) < in_head[:, None]] = words[spans(starts, in_head)]
        return cls(heads, lengths - in_head, words[spans(starts + in_head, lengths - in_head)])

    def matrix(self, width: int) -> Array:
        """A row of so many words for each record, none of which may be longer."""
        rows = np.zeros((len(self), width), WORD)
        rows[:, : self.heads.shape[1]] = self.heads[:, :width]
        if len(self.tails):
            rest = rows[:, HEAD_WORDS:]
            rest[np.arange(rest.shape[1]) < self.tail_lengths[:, None]] = self.tails
        return rows

    def end_to_end(self) -> tuple[Array, Array]:
        """Where each record starts, and all the words. Each has a whole head."""
        lengths = HEAD_WORDS + self.tail_lengths
        starts, words = np.cumsum(lengths) - lengths, np.zeros(lengths.sum(), WORD)
        words[starts[:, None] + np.arange(self.heads.shape[1])] = self.heads
        words[spans(starts + HEAD_WORDS, self.tail_lengths)] = self.tails
        return starts, words

    def take(self, index: Array) -> Self:
        lengths, tails = self.tail_lengths[index], self.tails
        if len(tails):
            tails = take_ragged(tails, self.tail_lengths, index)
        return type(self)(self.heads.take(index, axis=0), lengths, tails)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        heads = np.zeros((sum(map(len, parts)), max(p.heads.shape[1] for p in parts)), WORD)
        for part, stop in zip(parts, accumulate(map(len, parts)), strict=True):
            heads[stop - len(part) : stop, : part.heads.shape[1]] = part.heads
        lengths = np.concatenate([part.tail_lengths for part in parts])
        return cls(heads, lengths, np.concatenate([part.tails for part in parts]))
