"""Commits messages' rows with their partitions' positions, until the server has them all."""

import logging
from collections import Counter
from collections.abc import Mapping

import click
import numpy as np

from fourfold import Monitor, PositionMoved, TooLarge
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.consuming.messages import MessageReader, Parsed
from fourfold_cli.consuming.topic import Polled, Restart, Topic
from fourfold_cli.consuming.waiting import Waiter
from fourfold_cli.output import printable
from fourfold_server.limits import SPANS

logger = logging.getLogger("fourfold.consume")


MOST_MESSAGES = 10_000  # In one commit. An ack names as many rejected rows.
_MOST_DROPPED = 2**32 - 1  # What a batch can report.


class Delivery:
    """One thread uses it at a time. Others may read its attributes, which are never half-made."""

    def __init__(
        self, monitor: Monitor, source: str, reader: MessageReader, waiter: Waiter
    ) -> None:
        self.positions: Mapping[int, int] = {}
        self.outcomes = Counter(counted=0, bad=0, expired=0)
        self.most_messages = MOST_MESSAGES
        self._monitor, self._reader, self._waiter = monitor, reader, waiter
        self._prefix = f"{source}/"

    def starts(self, topic: Topic, partitions: list[int]) -> Mapping[int, int]:
        """Where to read partitions from. What Kafka has deleted unread is reported as dropped."""
        self._refresh()
        for partition, end in topic.offsets(partitions, last=True).items():
            if (position := self.positions.get(partition, 0)) > end:
                raise click.ClickException(
                    f"partition {partition} of {topic.name} ends at offset {end}, but has been "
                    f"counted up to {position}. If the topic was made anew, give a new --source"
                )
        for partition, first in topic.offsets(partitions, last=False).items():
            while 0 < (position := self.positions.get(partition, 0)) < first:
                if self._commit({partition: first}, None, min(first - position, _MOST_DROPPED)):
                    self.outcomes["expired"] += first - position
                    lost = f"offsets {position} to {first - 1} of partition {partition}"
                    logger.warning("Kafka has deleted %s before they were read.", lost)
        return self.positions

    def deliver(self, parsed: Parsed) -> None:
        """Counts those of the messages that nobody has counted yet."""
        while True:
            polled = parsed.polled
            fresh, ends = self._uncounted(polled)
            if not ends:
                return
            if not fresh.all():
                parsed = self._reader.read(polled.only(fresh, polled.ends))
            try:
                if len(ends) > SPANS:
                    raise TooLarge
                if ack := self._commit(ends, parsed, len(parsed.bad)):
                    self._report(parsed, ack)
                    return
            except TooLarge:
                if len(parsed.polled.values) != 1:
                    self._deliver_in_halves(parsed.polled)
                    return
                parsed = Parsed(parsed.polled._replace(ends={}), None, {0: "it is over 1 MiB"})

    def _deliver_in_halves(self, polled: Polled) -> None:
        if count := len(polled.values):
            self.most_messages = min(self.most_messages, max(count // 2, 100))
            first = np.arange(count) < count // 2
            for half in (first, ~first):
                self.deliver(self._reader.read(polled.only(half, {})))
        nothing, ends = np.zeros(count, bool), list(polled.ends.items())
        for start in range(0, len(ends), SPANS):
            self.deliver(Parsed(polled.only(nothing, dict(ends[start : start + SPANS])), None, {}))

    def _uncounted(self, polled: Polled) -> tuple[np.ndarray, dict[int, int]]:
        """Which messages are new, and the positions after them. A rebalance can repeat some."""
        fresh, ends = np.zeros(len(polled.values), bool), {}
        for partition in np.unique(polled.partitions).tolist():
            own = np.flatnonzero(polled.partitions == partition)
            offsets = polled.offsets[own]
            reached = np.maximum.accumulate(np.r_[self.positions.get(partition, 0), offsets + 1])
            fresh[own], ends[partition] = offsets >= reached[:-1], int(reached[-1])
        # A partition may end in offsets that hold no message, such as a transaction's marker.
        ends |= {p: max(end, ends.get(p, 0)) for p, end in polled.ends.items()}
        return fresh, {p: end for p, end in ends.items() if end > self.positions.get(p, 0)}

    def _commit(
        self, ends: Mapping[int, int], parsed: Parsed | None, dropped: int
    ) -> pb.Ack | None:
        """None if the positions have been moved: by another owner, or by a call with no ack."""
        spans = {f"{self._prefix}{p}": (self.positions.get(p, 0), end) for p, end in ends.items()}
        commit, call = self._monitor.commit(spans, dropped=dropped), parsed and parsed.call
        try:
            ack = self._waiter.call(lambda: call.on(commit) if call else commit.skip())
        except PositionMoved:
            self._refresh()
            return None
        self.positions = {**self.positions, **ends}
        return ack

    def _refresh(self) -> None:
        held = self._waiter.call(lambda: self._monitor.positions(self._prefix))
        numbered = {name.removeprefix(self._prefix): at for name, at in held.items()}
        earlier = self.positions
        self.positions = {int(name): at for name, at in numbered.items() if name.isdecimal()}
        if any(self.positions.get(partition, 0) < at for partition, at in earlier.items()):
            raise Restart("the monitor has been deleted, or its store has been put back")

    def _report(self, parsed: Parsed, ack: pb.Ack) -> None:
        polled, bad = parsed.polled, dict(parsed.bad)
        reasons = {error.row: error.reason for error in ack.errors}
        for row in ack.rejected_rows:
            assert parsed.call
            bad[int(parsed.call.numbers[row])] = reasons.get(row, "the server rejected its row")
        for place, reason in sorted(bad.items()):
            where = polled.partitions[place], polled.offsets[place]
            logger.warning(
                "Bad message in partition %d at offset %d: %s", *where, printable(reason)
            )
        self.outcomes.update(counted=len(polled.values) - len(bad), bad=len(bad))
