"""Which batches each producer has had counted."""

import json
import struct
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field

from fourfold_server import limits
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.store.database import Transaction

_DIGEST = struct.Struct("<QI")
_DIGESTS_KEPT = 128


@dataclass
class Producer:
    # Where each run of counted sequence numbers starts and stops, in turn.
    ranges: list[int] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=dict)  # Of the latest batches.

    def has(self, sequence: int, digest: int) -> bool:
        if self.digests.get(sequence, digest) != digest:
            raise Invalid(f"this producer has already used sequence {sequence} for another batch")
        return bisect_right(self.ranges, sequence) % 2 == 1

    def add(self, sequence: int, digest: int) -> None:
        place = bisect_right(self.ranges, sequence)
        joins_earlier = place > 0 and self.ranges[place - 1] == sequence
        joins_later = place < len(self.ranges) and self.ranges[place] == sequence + 1
        ends = [sequence] * (not joins_earlier) + [sequence + 1] * (not joins_later)
        if len(ends) == 2 and len(self.ranges) > 2 * limits.SEQUENCE_GAPS:
            raise OverLimit(
                f"this producer has left {limits.SEQUENCE_GAPS:,} gaps in its sequence numbers;"
                " number the batches to each monitor 1, 2, 3 and so on"
            )
        self.ranges[place - joins_earlier : place + joins_later] = ends
        self.digests[sequence] = digest


def load(transaction: Transaction, monitor: int, name: str) -> Producer:
    row = transaction.one(
        "SELECT ranges, digests FROM producers WHERE monitor = ? AND name = ?", monitor, name
    )
    return Producer(json.loads(row[0]), dict(_DIGEST.iter_unpack(row[1]))) if row else Producer()


def save(transaction: Transaction, monitor: int, named: Mapping[str, Producer], now: float) -> None:
    def digests(producer: Producer) -> bytes:
        latest = list(producer.digests.items())[-_DIGESTS_KEPT:]
        return b"".join([_DIGEST.pack(*pair) for pair in latest])

    transaction.run_many(
        """INSERT INTO producers VALUES (?, ?, ?, ?, ?) ON CONFLICT (monitor, name) DO UPDATE
        SET seen = excluded.seen, ranges = excluded.ranges, digests = excluded.digests""",
        [(monitor, name, int(now), json.dumps(p.ranges), digests(p)) for name, p in named.items()],
    )


def forget(transaction: Transaction, monitor: int, seen_before: int) -> None:
    transaction.run("DELETE FROM producers WHERE monitor = ? AND seen < ?", monitor, seen_before)
