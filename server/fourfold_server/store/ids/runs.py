"""How a run is laid out in pages.

A run's records are sorted by hash and cut into pages of about `_PAGE_RECORDS`. Hashes are evenly
spread, so the top of a hash says which page it is on, and no index is needed. An entry is the hash,
the length of the record's tail, and its head. Bytes that are the same in every entry of a run, such
as the top of a time or a weight of 1, are stored once.

Beside each page are `FILTER_WORDS` words of a Bloom filter. An id sets five bits of one word, so
one look at memory rules out about 199 in 200 of the ids that a run does not have.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from fourfold_server.errors import DamagedData
from fourfold_server.id_state import Run
from fourfold_server.rows.records import WORD, Keys, Records
from fourfold_server.state import new_id
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids.pages import Pages, Part
from fourfold_server.store_format import ID_BYTES
from fourfold_server.tally.arrays import Array, starts_of_runs

_PAGE_RECORDS = 32  # Larger pages make a scattered label read more, and smaller ones waste room.
FILTER_WORDS = 8  # Sixteen bits for an id.
FILTER_PAGE = 8  # The pages whose filter words are stored together.
_KEY_WORDS = 2  # The high half of the hash; then the low half, under the length of the tail.
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)


class Entries(NamedTuple):
    """Records with their keys, in the order of those. An id may have several."""

    keys: Keys
    records: Records

    def take(self, index: Array) -> Entries:
        return Entries(self.keys.take(index), self.records.take(index))

    @property
    def received(self) -> Array:
        """Every task's record begins with this."""
        return np.asarray(self.records.heads[:, 0] & _LOW_HALF, np.int64)


def tops(keys: Keys) -> Array:
    return (keys.high >> _HALF).view(np.int64)


def places(keys: Keys, count: int) -> Array:
    """Which of so many equal ranges of hashes each is in."""
    return np.asarray(tops(keys) * count >> 32)


def filter_bits(keys: Keys) -> Array:
    """The five bits that each id sets in its word. They are the same in every run."""
    bits = np.zeros(len(keys.low), WORD)
    for shift in range(0, 30, 6):
        bits |= np.uint64(1) << (keys.low >> np.uint64(shift) & np.uint64(63))
    return bits


def as_matrix(entries: Entries, width: int) -> Array:
    """A row of words for each entry, with a head of `width`."""
    (keys, records), matrix = entries, np.zeros((len(entries.records), _KEY_WORDS + width), WORD)
    matrix[:, 0], matrix[:, 1] = keys.high, keys.low | records.tail_lengths.astype(WORD) << _HALF
    matrix[:, _KEY_WORDS : _KEY_WORDS + records.heads.shape[1]] = records.heads
    return matrix


def plan_run(count: int, examples: Array, varying: Array | None = None) -> Run:
    """A run for up to `count` entries that vary no more than these, and in the `varying` bytes."""
    differences = np.bitwise_or.reduce(examples ^ examples[0], axis=0).view(np.uint8)
    varies = (differences != 0) | (np.arange(len(differences)) < ID_BYTES)
    if varying is not None:
        varies |= varying
    template = np.where(varies, 0, examples[0].view(np.uint8)).astype(np.uint8)
    return Run(
        token=new_id(),
        pages=-(-count // _PAGE_RECORDS),
        template=template.tobytes().hex(),
        varying=np.packbits(varies).tobytes().hex(),
    )


class Layout:
    """Packs a run's entries into bytes, and back."""

    def __init__(self, template: str, varying: str) -> None:
        self.template = np.frombuffer(bytes.fromhex(template), WORD)
        self.varies = np.unpackbits(np.frombuffer(bytes.fromhex(varying), np.uint8)) == 1
        self.width = len(self.template) - _KEY_WORDS
        starts, stops = np.flatnonzero(np.diff(np.r_[0, self.varies, 0])).reshape(-1, 2).T
        # Copying between two structured types moves each stretch of varying bytes in one step.
        fields = {"names": [*map(str, starts)], "formats": [f"V{size}" for size in stops - starts]}
        self._packed = np.dtype(fields)  # type: ignore[call-overload]
        self._spread = np.dtype(fields | {"offsets": [*starts], "itemsize": self.template.nbytes})  # type: ignore[call-overload]
        self.entry_bytes = int(self.varies.sum())

    def pack(self, matrix: Array) -> bytes:
        packed: Array = matrix.view(self._spread).ravel().astype(self._packed)
        return packed.tobytes()

    def packed(self, data: bytes) -> Array:
        if len(data) % self.entry_bytes:
            raise DamagedData("a page of ids is damaged")
        return np.frombuffer(data, self._packed)

    def keys(self, packed: Array) -> Keys:
        """Those of packed entries, without unpacking the rest."""
        halves = {"names": ["high", "low"], "formats": ["<u8", "<u4"], "itemsize": self.entry_bytes}
        view = packed.view(np.dtype(halves))  # type: ignore[call-overload]
        return Keys(np.ascontiguousarray(view["high"]), view["low"])

    def unpack(self, packed: Array) -> Entries:
        """The entries, as yet without their tails."""
        matrix = np.empty((len(packed), len(self.template)), WORD)
        matrix[:] = self.template
        matrix.view(self._spread).ravel()[:] = packed
        keys, lengths = Keys(matrix[:, 0].copy(), matrix[:, 1] & _LOW_HALF), matrix[:, 1] >> _HALF
        return Entries(
            keys, Records(matrix[:, _KEY_WORDS:], lengths.view(np.int64), np.empty(0, WORD))
        )


layout_of = lru_cache(maxsize=1_024)(Layout)


class Stretch(NamedTuple):
    """Some pages of a run, ready to be stored."""

    start: int
    heads: tuple[Array, bytes]  # Each page's size, and the pages end to end.
    tails: tuple[Array, bytes]
    filter: Array

    @classmethod
    def of(cls, run: Run, start: int, stop: int, entries: Entries, matrix: Array) -> Self:
        """The pages from `start`, a multiple of `FILTER_PAGE`, up to `stop`."""
        layout, (keys, records) = layout_of(run.template, run.varying), entries
        word = places(keys, run.pages * FILTER_WORDS) - start * FILTER_WORDS
        page, words = word // FILTER_WORDS, np.zeros((stop - start) * FILTER_WORDS, WORD)
        if len(word):
            firsts = np.flatnonzero(starts_of_runs(word))
            words[word[firsts]] = np.bitwise_or.reduceat(filter_bits(keys), firsts)
        head_sizes = np.bincount(page) * layout.entry_bytes
        tail_sizes = np.bincount(page, records.tail_lengths).astype(np.int64) * WORD.itemsize
        heads, tails = (head_sizes, layout.pack(matrix)), (tail_sizes, records.tails.tobytes())
        return cls(start, heads, tails, words)

    def store(self, transaction: Transaction, space: int, run: int) -> None:
        Pages(transaction, space, run, Part.HEADS).write(self.start, *self.heads)
        Pages(transaction, space, run, Part.TAILS).write(self.start, *self.tails)
        sizes = np.bincount(np.arange(len(self.filter)) // (FILTER_PAGE * FILTER_WORDS))
        pages = Pages(transaction, space, run, Part.FILTER)
        pages.write(self.start // FILTER_PAGE, sizes * WORD.itemsize, self.filter.tobytes())


def with_tails(entries: Entries, data: bytes) -> Entries:
    """The entries of whole pages, with those pages' tails."""
    if len(data) != entries.records.tail_lengths.sum() * WORD.itemsize:
        raise DamagedData("a page of ids is damaged")
    return Entries(entries.keys, replace(entries.records, tails=np.frombuffer(data, WORD)))
