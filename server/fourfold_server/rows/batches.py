"""Many batches read as one, so that small batches cost little more for each row than large ones."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xxhash import xxh3_64_intdigest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import PositionMoved, RequestError
from fourfold_server.removals import Delivery
from fourfold_server.rows.batch import Batch, TextColumn
from fourfold_server.tally.arrays import Array, looked_up

_ERRORS_IN_AN_ACK, _REJECTED_ROWS_IN_AN_ACK = 5, 10_000


class Reply(NamedTuple):
    """What a sender is told. It holds nothing of the batch, since it may wait long to be read."""

    ack: pb.Ack
    refusal: RequestError | None


@dataclass(slots=True)
class Receipt:
    """What one attempt at a commit has made of a batch."""

    batch: Batch
    sender_clock: Callable[[], float] | None
    refusal: RequestError | None = None
    resent: bool = False
    # When it came before, if some of its rows may have to count again; and whether it was the same.
    earlier: list[Delivery] = field(default_factory=list)
    is_altered: bool = False
    delivery: Delivery | None = None  # The one that it is part of now, unless it only repeats one.
    restored: int = 0
    rejected: int = 0
    duplicates: int = 0
    conflicts: int = 0
    labels_changed: int = 0
    errors: list[pb.RowError] = field(default_factory=list)
    rejected_rows: list[int] = field(default_factory=list)

    def reply(self) -> Reply:
        return Reply(self._ack(), self.refusal and self.refusal.copy())

    def _ack(self) -> pb.Ack:
        if self.refusal:
            return pb.Ack(
                sequence=self.batch.sequence,
                rejected=self.batch.rows,
                refused=str(self.refusal),
                position_moved=isinstance(self.refusal, PositionMoved),
            )
        return pb.Ack(
            sequence=self.batch.sequence,
            accepted=self.batch.rows - self.rejected,
            rejected=self.rejected,
            duplicates=self.duplicates,
            conflicts=self.conflicts,
            labels_changed=self.labels_changed,
            errors=sorted(self.errors, key=lambda error: error.row),
            rejected_rows=sorted(self.rejected_rows),
            resent=self.resent,
            restored=self.restored and self.restored - self.duplicates - self.conflicts,
        )


class Memo(dict[str, Any]):
    """Converts each distinct text once."""

    def __init__(self, convert: Callable[[str], Any]) -> None:
        self._convert = convert

    def __missing__(self, text: str) -> Any:
        value = self[text] = self._convert(text)
        return value


class Batches:
    """The columns of some batches, end to end. Where a batch lacks one, a filler stands in."""

    def __init__(self, receipts: Sequence[Receipt], per_item: bool = False) -> None:
        self.receipts = receipts
        self.batches = [receipt.batch for receipt in receipts]
        self._sizes = [batch.items if per_item else batch.rows for batch in self.batches]
        self._starts = [0, *accumulate(self._sizes)]
        self.size = self._starts[-1]
        self.rejected = np.zeros(self.size, bool)
        self.bad_labels: Array = np.zeros((), bool)  # Which rows were rejected for their label.
        self._skipped: Array | None = None

    def each_batch(self, values: Sequence[ArrayLike]) -> Array:
        """One value for each batch, spread over its rows; a scalar if they are all alike."""
        array = np.array(values)
        return np.asarray(array[0]) if (array == array[0]).all() else array.repeat(self._sizes)

    def has(self, name: str) -> Array:
        return self.each_batch([name in p.numbers or name in p.texts for p in self.batches])

    def numbers(self, name: str, filler: ArrayLike) -> Array | None:
        return self.joined([batch.numbers.get(name) for batch in self.batches], filler)

    def converted(self, name: str, convert: Callable[[str], Any], dtype: DTypeLike) -> Array | None:
        texts = [batch.texts.get(name) for batch in self.batches]
        return self.decoded(texts, Memo(convert), dtype)

    def decoded(
        self, texts: Sequence[TextColumn | None], memo: Memo, dtype: DTypeLike
    ) -> Array | None:
        def codes(values: list[str]) -> Array:
            return np.fromiter(map(memo.__getitem__, values), dtype, len(values))

        return self.joined([_by_row(text, codes) for text in texts], memo[""])

    def hashed(self, name: str, bits: int) -> Array | None:
        """`hash_texts` of each row's text."""
        hashes = partial(hash_texts, bits=bits)
        return self.joined([_by_row(p.texts.get(name), hashes) for p in self.batches], 0)

    def joined(self, arrays: Sequence[Array | None], filler: ArrayLike) -> Array | None:
        example = next((array for array in arrays if array is not None), None)
        if example is None or len(arrays) == 1:
            return example
        return np.concatenate(
            [
                np.full((size, *example.shape[1:]), filler, example.dtype) if a is None else a
                for a, size in zip(arrays, self._sizes, strict=True)
            ]
        )

    def text_at(self, name: str, row: int) -> str:
        batch = bisect_right(self._starts, row) - 1
        text = self.batches[batch].texts.get(name)
        return text.at(row - self._starts[batch]) if text else ""

    def texts_at(self, name: str, rows: Array) -> list[str]:
        each = [_by_row(p.texts.get(name), lambda v: np.array(v, object)) for p in self.batches]
        texts = self.joined(each, "")
        return [""] * len(rows) if texts is None else texts[rows].tolist()

    def reject(self, bad: Array, reason: Callable[[int], str], for_label: bool = False) -> None:
        """Reject rows. Each keeps the first reason that it is given."""
        if not bad.any():
            return
        if for_label:
            self.bad_labels = self.bad_labels | bad
        rows = np.flatnonzero(bad & ~self.rejected)
        self.rejected[rows] = True
        bounds = np.searchsorted(rows, self._starts)
        for batch in np.flatnonzero(np.diff(bounds)).tolist():
            receipt, own = self.receipts[batch], rows[bounds[batch] : bounds[batch + 1]]
            receipt.rejected += len(own)
            if receipt.batch.spans:
                room = _REJECTED_ROWS_IN_AN_ACK - len(receipt.rejected_rows)
                receipt.rejected_rows += (own[:room] - self._starts[batch]).tolist()
            for row in own[: _ERRORS_IN_AN_ACK - len(receipt.errors)].tolist():
                error = pb.RowError(row=row - self._starts[batch], reason=reason(row))
                receipt.errors.append(error)

    def per_batch(self, rows: Array) -> Iterator[tuple[Receipt, int]]:
        """The receipts of the batches that these rows are in, each with its count of them."""
        counts = np.bincount(np.searchsorted(self._starts, rows, "right") - 1)
        return (
            (self.receipts[batch], int(counts[batch])) for batch in np.flatnonzero(counts).tolist()
        )

    def to_count(self) -> Array:
        """The rows that are valid and new. A resent batch is only checked, to repeat its errors."""
        skipped = self.each_batch([r.resent and not r.earlier for r in self.receipts])
        skipped = skipped if self._skipped is None else skipped | self._skipped
        return ~(self.rejected | skipped) if skipped.any() else ~self.rejected

    def skip(self, rows: Array) -> None:
        """Leave these rows uncounted, though they are valid."""
        self._skipped = rows

    def each_receipt(self) -> Iterator[tuple[Receipt, slice]]:
        """Each batch's receipt, and where its rows are."""
        return zip(self.receipts, starmap(slice, pairwise(self._starts)), strict=True)

    def newly_rejected(self) -> Array:
        """The positions of the rejected rows, but for those of batches that were resent."""
        any_bad = any(receipt.rejected for receipt in self.receipts)
        return np.flatnonzero(any_bad and self.rejected & ~self._resent())

    def _resent(self) -> Array:
        return self.each_batch([receipt.resent for receipt in self.receipts])


def hash_texts(values: Iterable[str], bits: int) -> Array:
    """Hashes that are 0 only for the empty text."""
    full = np.fromiter(map(xxh3_64_intdigest, map(str.encode, values)), np.uint64)
    short = np.maximum((full >> np.uint64(64 - bits)).view(np.int64), 1)
    return np.where(full == xxh3_64_intdigest(b""), 0, short)


def _by_row(text: TextColumn | None, convert: Callable[[list[str]], Array]) -> Array | None:
    if text is None or not text.size:
        return None
    values = convert(text.values)
    if text.indices is None:
        return values
    if values.dtype.kind == "i" and np.array_equal(values, np.arange(len(values))):
        return text.indices.astype(values.dtype)
    return looked_up(values, text.indices)
