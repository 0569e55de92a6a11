"""Which batches each producer has had counted, and what its monitor was like at the time."""

import json
import struct
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fourfold_server import limits
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.removals import Delivery
from fourfold_server.store.database import Transaction

_DIGEST = struct.Struct("<QI")
_DIGESTS_KEPT = 128
_DELIVERIES_KEPT = 16  # A batch that came before these never counts again.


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
        """Those in which a batch had rows counted, in order. Empty if the first is forgotten."""
        found = [each for each in self.deliveries if _within(each.ranges, sequence)]
        return found if found and not found[0].is_repeat else []

    def deliver(self, sequence: int, new: Delivery) -> None:
        """Add a batch to the delivery that is like `new`, or else to that."""
        for place, each in enumerate(self.deliveries):
            if each.is_like(new):
                ranges = _including(each.ranges, sequence)
                self.deliveries[place] = each._replace(ranges=ranges, last=max(each.last, new.last))
                return
        self.deliveries.append(new._replace(ranges=[sequence, sequence + 1]))
        del self.deliveries[:-_DELIVERIES_KEPT]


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
    row = transaction.one(
        "SELECT ranges, digests FROM producers WHERE monitor = ? AND name = ?", monitor, name
    )
    if row is None:
        return Producer()
    # The numbers of the ranges, and then a list for each delivery.
    items = json.loads(row[0])
    return Producer(
        [item for item in items if isinstance(item, int)],
        dict(_DIGEST.iter_unpack(row[1])),
        [Delivery(*item) for item in items if isinstance(item, list)],
    )


def save(transaction: Transaction, monitor: int, named: Mapping[str, Producer], now: float) -> None:
    def digests(producer: Producer) -> bytes:
        latest = list(producer.digests.items())[-_DIGESTS_KEPT:]
        return b"".join([_DIGEST.pack(*pair) for pair in latest])

    transaction.run_many(
        """INSERT INTO producers VALUES (?, ?, ?, ?, ?) ON CONFLICT (monitor, name) DO UPDATE
        SET seen = excluded.seen, ranges = excluded.ranges, digests = excluded.digests""",
        [
            (monitor, name, int(now), json.dumps([*p.ranges, *p.deliveries]), digests(p))
            for name, p in named.items()
        ],
    )


def forget(transaction: Transaction, monitor: int, seen_before: int) -> None:
    transaction.run("DELETE FROM producers WHERE monitor = ? AND seen < ?", monitor, seen_before)
