"""Commits messages' rows with their partitions' positions, until the server has them all."""

import logging
from collections import Counter
from collections.abc import Mapping

import click
import numpy as np

from fourfold import InvalidInput, Monitor, PositionMoved, TooLarge
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.consuming import witness
from fourfold_cli.consuming.messages import MessageReader, Parsed
from fourfold_cli.consuming.topic import Polled, Restart, Topic
from fourfold_cli.consuming.waiting import Waiter
from fourfold_cli.output import printable
from fourfold_cli.sending.calls import Call
from fourfold_server.limits import SPANS

logger = logging.getLogger("fourfold.consume")


MOST_MESSAGES = 10_000  # In one commit. An ack names as many rejected rows.
_MOST_DROPPED = 2**32 - 1  # What a batch can report.
_WITNESS = "last-"  # Before a partition's number, in the name of a source.
_MADE_ANEW = "If the topic was made anew, give a new --source"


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
        self._witnesses: Mapping[int, int] = {}

    def starts(self, topic: Topic, partitions: list[int]) -> Mapping[int, int]:
        """Where to read partitions from: at their witnesses, where Kafka still has those.

        What it has deleted unread is reported as dropped.
        """
        self._refresh()
        for partition, end in topic.offsets(partitions, last=True).items():
            if (position := self.positions.get(partition, 0)) > end:
                raise click.ClickException(
                    f"partition {partition} of {topic.name} ends at offset {end}, but has been "
                    f"counted up to {position}. {_MADE_ANEW}"
                )
        firsts = topic.offsets(partitions, last=False)
        for partition, first in firsts.items():
            while 0 < (position := self.positions.get(partition, 0)) < first:
                if self._commit({partition: first}, None, min(first - position, _MOST_DROPPED)):
                    self.outcomes["expired"] += first - position
                    lost = f"offsets {position} to {first - 1} of partition {partition}"
                    logger.warning("Kafka has deleted %s before they were read.", lost)
        places = ", ".join(f"{p} from {self.positions.get(p, 0)}" for p in partitions)
        logger.info("Reading %s, partitions: %s.", topic.name, places or "none")
        lasts = {p: witness.offset_of(held) for p, held in self._witnesses.items()}
        return {**self.positions, **{p: at for p, at in lasts.items() if at >= firsts.get(p, 0)}}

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
                if len(ends) > SPANS // 2:  # Each may have a witness.
                    raise TooLarge
                if ack := self._commit(ends, parsed, len(parsed.bad)):
                    self._report(parsed, ack)
                    return
            except TooLarge:
                if len(parsed.polled.values) != 1 or parsed.polled.ends:
                    self._deliver_in_halves(parsed.polled)
                    return
                parsed = Parsed(parsed.polled, None, {0: "it is over 1 MiB"})
            except InvalidInput as error:
                if not (parsed.call and _names_no_class(parsed.call, error)):
                    raise
                bad = dict.fromkeys(parsed.call.numbers.tolist(), "it names no class")
                parsed = parsed._replace(call=None, bad=bad | parsed.bad)

    def _deliver_in_halves(self, polled: Polled) -> None:
        if count := len(polled.values):
            self.most_messages = min(self.most_messages, max(count // 2, 100))
            first = np.arange(count) < count // 2
            for half in (first, ~first):
                self.deliver(self._reader.read(polled.only(half, {})))
        nothing, ends = np.zeros(count, bool), list(polled.ends.items())
        for start in range(0, len(ends), most := SPANS // 2):
            self.deliver(Parsed(polled.only(nothing, dict(ends[start : start + most])), None, {}))

    def _uncounted(self, polled: Polled) -> tuple[np.ndarray, dict[int, int]]:
        """Which messages are new, and the positions after them. A rebalance can repeat some."""
        fresh, ends = np.zeros(len(polled.values), bool), {}
        for partition in np.unique(polled.partitions).tolist():
            own = np.flatnonzero(polled.partitions == partition)
            offsets = polled.offsets[own]
            self._check_witness(polled, partition, own)
            reached = np.maximum.accumulate(np.r_[self.positions.get(partition, 0), offsets + 1])
            fresh[own], ends[partition] = offsets >= reached[:-1], int(reached[-1])
        # A partition may end in offsets that hold no message, such as a transaction's marker.
        ends |= {p: max(end, ends.get(p, 0)) for p, end in polled.ends.items()}
        return fresh, {p: end for p, end in ends.items() if end > self.positions.get(p, 0)}

    def _check_witness(self, polled: Polled, partition: int, places: np.ndarray) -> None:
        held = self._witnesses.get(partition, 0)
        for place in places[polled.offsets[places] == witness.offset_of(held)].tolist():
            if witness.of_message(polled, place) != held:
                raise click.ClickException(
                    f"partition {partition} has another message at offset {polled.offsets[place]} "
                    f"than the one that was counted. {_MADE_ANEW}"
                )

    def _commit(
        self, ends: Mapping[int, int], parsed: Parsed | None, dropped: int
    ) -> pb.Ack | None:
        """None if the positions have been moved: by another owner, or by a call with no ack."""
        spans = {f"{self._prefix}{p}": (self.positions.get(p, 0), end) for p, end in ends.items()}
        witnesses = _last_witnesses(parsed.polled) if parsed else {}
        for partition, last in witnesses.items():
            spans[f"{self._prefix}{_WITNESS}{partition}"] = self._witnesses.get(partition, 0), last
        commit, call = self._monitor.commit(spans, dropped=dropped), parsed and parsed.call
        try:
            ack = self._waiter.call(lambda: call.on(commit) if call else commit.skip())
        except PositionMoved:
            self._refresh()
            return None
        self.positions = {**self.positions, **ends}
        self._witnesses = {**self._witnesses, **witnesses}
        return ack

    def _refresh(self) -> None:
        held = self._waiter.call(lambda: self._monitor.positions(self._prefix))
        earlier = self.positions
        self.positions = _by_partition(held, self._prefix)
        self._witnesses = _by_partition(held, self._prefix + _WITNESS)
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
        self.outcomes.update(counted=len(polled.values) - parsed.left_out - len(bad), bad=len(bad))


def _by_partition(positions: Mapping[str, int], prefix: str) -> dict[int, int]:
    numbered = {name.removeprefix(prefix): at for name, at in positions.items()}
    return {int(name): at for name, at in numbered.items() if name.isdecimal()}


def _last_witnesses(polled: Polled) -> dict[int, int]:
    partitions, from_end = np.unique(polled.partitions[::-1], return_index=True)
    lasts = (witness.of_message(polled, -1 - place) for place in from_end.tolist())
    return {p: last for p, last in zip(partitions.tolist(), lasts, strict=True) if last}


def _names_no_class(call: Call, error: InvalidInput) -> bool:
    """Whether a monitor that has yet to learn its classes found none in these predictions.

    It is the one refusal of a whole batch that is its messages' fault. Any other would be the
    same for the next batch, and passing over them all would use up the topic.
    """
    is_unscored = "predicted" in call.arguments and "scores" not in call.arguments
    return is_unscored and "predictions that name them" in str(error)
