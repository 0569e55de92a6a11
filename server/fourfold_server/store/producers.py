"""Which batches each producer has had counted, and what its monitor was like at the time."""

import json
import struct
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from fourfold_server import limits
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.removals import Delivery
from fourfold_server.store.database import Transaction

_DIGEST = struct.Struct("<QI")
_DIGESTS_KEPT = 128
_DELIVERIES_KEPT = 16  # Past so many, those that are alike are merged.
_MOST_DELIVERIES = 64  # And past so many, the first are forgotten.
_NEVER = 1 << 32  # A time later than any row's.


@dataclass
class Producer:
    # Where each run of counted sequence numbers starts and stops, in turn.
    ranges: list[int] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=dict)  # Of the latest batches.
    deliveries: list[Delivery] = field(default_factory=list)

    def has(self, sequence: int) -> bool:
        return _within(self.ranges, sequence)

    def check_content(self, sequence: int, digest: int) -> None:
        if self.digests.get(sequence, digest) != digest:
            raise Invalid(f"this producer has already used sequence {sequence} for another batch")

    def add(self, sequence: int, digest: int) -> None:
        if not self.has(sequence):
            ranges = _including(self.ranges, sequence)
            if len(ranges) > 2 * limits.SEQUENCE_GAPS + 2:
                raise OverLimit(
                    f"this producer has left {limits.SEQUENCE_GAPS:,} gaps in its sequence numbers;"
                    " number the batches to each monitor 1, 2, 3 and so on"
                )
            self.ranges = ranges
        self.digests[sequence] = digest

    def deliveries_of(self, sequence: int) -> list[Delivery]:
        """Those in which a batch that has been counted came, in order."""
        found = [each for each in self.deliveries if _within(each.ranges, sequence)]
        if not found or found[0].is_repeat:
            found.insert(0, Delivery(0, 0, False, 0, _NEVER, full_at=0, is_vague=True))
        return found

    def deliver(self, sequence: int, new: Delivery) -> Delivery:
        """Add a batch to a delivery like `new` in the same minute, or else to that. Returns it."""
        for each in self.deliveries[-2:]:
            if each.found == new.found and each.first // 60 == new.first // 60:
                each.ranges, each.last = _including(each.ranges, sequence), max(each.last, new.last)
                return each
        new.ranges = [sequence, sequence + 1]
        self.deliveries.append(new)
        return new


def _fewer(deliveries: Sequence[Delivery]) -> list[Delivery]:
    """The deliveries, with those that are alike and nearest in time merged if there are many."""
    kept = list(deliveries)
    while len(kept) > _DELIVERIES_KEPT:
        pairs = enumerate(pairwise(kept))
        spans = [(b.last - a.first, place) for place, (a, b) in pairs if a.found == b.found]
        if not spans:
            break
        first, second = kept[place := min(spans)[1]], kept.pop(place + 1)
        first.first, first.last = min(first.first, second.first), max(first.last, second.last)
        # No batch is in both, so an edge that they share is none.
        first.ranges = sorted({*first.ranges} ^ {*second.ranges})
        first.segments = max(first.segments, second.segments)
        first.full_at = second.full_at if first.full_at is None else first.full_at
    return kept[-_MOST_DELIVERIES:]


def _within(ranges: Sequence[int], sequence: int) -> bool:
    return bisect_right(ranges, sequence) % 2 == 1


def _including(ranges: Sequence[int], sequence: int) -> list[int]:
    """The ranges with a sequence number that they lack."""
    place = bisect_right(ranges, sequence)
    joins_earlier = place > 0 and ranges[place - 1] == sequence
    joins_later = place < len(ranges) and ranges[place] == sequence + 1
    ends = [sequence] * (not joins_earlier) + [sequence + 1] * (not joins_later)
    return [*ranges[: place - joins_earlier], *ends, *ranges[place + joins_later :]]


def load(transaction: Transaction, monitor: int, name: str) -> Producer:
    sql = "SELECT ranges, digests, seen FROM producers WHERE monitor = ? AND name = ?"
    if (row := transaction.one(sql, monitor, name)) is None:
        return Producer()
    # The numbers of the ranges, and then a list for each delivery.
    items = json.loads(row[0])
    ranges = [item for item in items if isinstance(item, int)]
    deliveries = [Delivery(*item) for item in items if isinstance(item, list)]
    if not deliveries:  # Format 1 kept none. It had no removals, and added no classes.
        deliveries = [Delivery(0, 0, False, 0, row[2], full_at=0, ranges=ranges)]
    return Producer(ranges, dict(_DIGEST.iter_unpack(row[1])), deliveries)


def save(transaction: Transaction, monitor: int, named: Mapping[str, Producer], now: float) -> None:
    def digests(producer: Producer) -> bytes:
        latest = list(producer.digests.items())[-_DIGESTS_KEPT:]
        return b"".join([_DIGEST.pack(*pair) for pair in latest])

    def ranges(producer: Producer) -> str:
        deliveries = [[*vars(each).values()] for each in _fewer(producer.deliveries)]
        return json.dumps([*producer.ranges, *deliveries], separators=(",", ":"))

    transaction.run_many(
        """INSERT INTO producers VALUES (?, ?, ?, ?, ?) ON CONFLICT (monitor, name) DO UPDATE
        SET seen = excluded.seen, ranges = excluded.ranges, digests = excluded.digests""",
        [(monitor, name, int(now), ranges(p), digests(p)) for name, p in named.items()],
    )


def forget(transaction: Transaction, monitor: int, seen_before: int) -> None:
    transaction.run("DELETE FROM producers WHERE monitor = ? AND seen < ?", monitor, seen_before)
