"""Ids as hashes, and their records as bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from xxhash import xxh3_128_digest

from fourfold_server.store_format import ID_BYTES
from fourfold_server.tally.table import Array

HASH = np.dtype(f"S{ID_BYTES}")


def hash_ids(ids: Iterable[str]) -> Array:
    digests = b"".join(map(xxh3_128_digest, map(str.encode, ids)))
    return np.frombuffer(digests, "S16").astype(HASH)


def salted(hashes: Array, monitor: int) -> Array:
    """The hashes as they are stored, which differ from one monitor to the next."""
    mixed: Array = hashes.view((np.uint32, 3)) ^ hash_ids([str(monitor)]).view(np.uint32)
    return mixed.view(HASH).ravel()


(NO_ID,) = hash_ids([""])


@dataclass(frozen=True)
class Records:
    """Byte strings end to end. An id that has no record has length 0."""

    lengths: Array
    data: Array

    @classmethod
    def absent(cls, count: int) -> Self:
        return cls(np.zeros(count, np.int64), np.empty(0, np.uint8))

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths  # type: ignore[no-any-return]

    def padded(self, width: int) -> Array:
        """A row for each record, cut or padded with zeros."""
        rows = np.zeros((len(self.lengths), width), np.uint8)
        starts = self.starts
        for length in np.unique(self.lengths[self.lengths > 0]):
            chosen, kept = np.flatnonzero(self.lengths == length), min(length, width)
            windows = np.lib.stride_tricks.sliding_window_view(self.data, kept)
            rows[chosen, :kept] = windows[starts[chosen]]
        return rows
