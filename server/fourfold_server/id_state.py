"""The part of a monitor's state that says which ids it holds: its runs, and a ledger by age."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fourfold_server.tally.arrays import Array

ALL_HASHES = 1 << 32  # Ranges of hashes are given by their top 32 bits.
# Ids expire a ledger entry at a time, and so up to this share of their retention late.
_LEDGER_ENTRIES = 64


class Run(NamedTuple):
    """Some records that are stored in the order of their hashes. Times are Unix seconds."""

    token: int  # Random, so that no other run ever has it, even in a store that is put back.
    pages: int
    template: str  # In hexadecimal: an entry, with the bytes that all have in common.
    varying: str  # In hexadecimal: a bit for each byte in which entries differ.
    number: int = 0  # Part of its pages' keys.
    records: int = 0
    tail_bytes: int = 0
    longest: int = 0  # Of its tails, in bytes.
    written: int = 0  # When its oldest part was.
    newest: int = 0  # The latest time that any of its ids was received.
    # The hashes that it answers for. That is all of them, except during a merge.
    start: int = 0
    stop: int = ALL_HASHES
    merges_into: int = 0  # The token of the target, during a merge.
    erased: int = 0  # Those of `records` that have been erased since.
    unswept: bool = False  # It is older than the removal that is being swept out of the ids.


@dataclass
class IdIndex:
    space: int | None = None  # Part of all its pages' keys, from the first run on.
    runs: list[Run] = field(default_factory=list)  # Oldest first.
    last_number: int = 0
    # For each span of time in order: when its first and last ids were received, how many of them
    # wait for a label, and how many for a prediction. So expiry need not read a single record.
    ledger: list[list[int]] = field(default_factory=list)
    expired_until: int = 0  # Records received by then count as absent, until a merge drops them.

    @property
    def waiting(self) -> int:
        return sum(waiting for _, _, waiting, _ in self.ledger)

    @property
    def unmatched_labels(self) -> int:
        return sum(unmatched for *_, unmatched in self.ledger)

    def admit(self, now: float, retention: int) -> int:
        """Make sure that the ledger covers this time, and return it as a record's `received`."""
        received = max(int(now), self.expired_until + 1)
        place = bisect_right(self.ledger, received, key=lambda entry: entry[0])
        entry = self.ledger[place - 1] if place else None
        if entry and received <= max(entry[1], entry[0] + retention // _LEDGER_ENTRIES):
            entry[1] = max(entry[1], received)
        else:
            self.ledger.insert(place, [received, received, 0, 0])
        return received

    def note_held(self, received: Array, predicted: Array, labelled: Array, sign: int) -> None:
        """Note ids that are now held (sign 1) or no longer held (-1) in these states."""
        starts = [entry[0] for entry in self.ledger]
        for column, held in ((2, predicted & ~labelled), (3, labelled & ~predicted)):
            if held.any():
                counts = np.bincount(np.searchsorted(starts, received[held], "right") - 1)
                for entry, count in zip(self.ledger, counts.tolist(), strict=False):
                    entry[column] += sign * count

    def mark_unswept(self, unswept: bool) -> None:
        self.runs = [run._replace(unswept=unswept) for run in self.runs]

    def any_expired(self, before: float) -> bool:
        return bool(self.ledger) and self.ledger[0][1] < before

    def expire(self, before: float) -> int:
        """Forget the ids received before a time. Returns how many had a label and no prediction."""
        unmatched = 0
        while self.any_expired(before):
            _, self.expired_until, _, count = self.ledger.pop(0)
            unmatched += count
        return unmatched
