"""One member of a consumer group, which reads its partitions from positions that it is told."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import click
import confluent_kafka as kafka
import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from numpy.typing import NDArray

logger = logging.getLogger("fourfold.consume")

# librdkafka would rest for a second whenever its queue is full, and so starve a quick reader.
DEFAULT_SETTINGS = {"fetch.queue.backoff.ms": "10"}
# Counting once depends on these.
FIXED_SETTINGS = {
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
}
_NEED_A_PERSON = {
    KafkaError._AUTHENTICATION,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
}
_POLL_SECONDS = 0.1
_QUERY_SECONDS = 4.0  # Within a scrape's usual timeout.


class Restart(Exception):
    """What has been fetched may not follow on from the positions, so it must be fetched anew."""


class Polled(NamedTuple):
    """Messages as columns."""

    partitions: NDArray[np.int64]
    offsets: NDArray[np.int64]
    times: NDArray[np.float64]
    values: list[bytes | None]
    ends: Mapping[int, int]
    """The partitions that were read to their end, each with that offset."""

    def only(self, keep: NDArray[np.bool_], ends: Mapping[int, int]) -> Polled:
        values = [self.values[at] for at in np.flatnonzero(keep).tolist()]
        return Polled(self.partitions[keep], self.offsets[keep], self.times[keep], values, ends)


def connect(settings: Mapping[str, Any]) -> kafka.Consumer:
    try:
        return kafka.Consumer({**DEFAULT_SETTINGS, **settings, **FIXED_SETTINGS})
    except KafkaException as error:
        raise click.ClickException(f"Kafka: {error.args[0].str()}") from None


def offsets(
    consumer: kafka.Consumer, topic: str, partitions: Collection[int], last: bool
) -> dict[int, int]:
    """Where partitions begin, or where they end, as far as the brokers answer."""
    edge = kafka.OFFSET_END if last else kafka.OFFSET_BEGINNING
    if asked := [TopicPartition(topic, partition, edge) for partition in partitions]:
        with suppress(KafkaException):
            found = consumer.offsets_for_times(asked, _QUERY_SECONDS)
            return {one.partition: one.offset for one in found if one.offset >= 0}
    return {}


class Topic:
    """`starts` is given the partitions that the group assigns, and says where to read each from."""

    def __init__(
        self,
        name: str,
        settings: Mapping[str, str],
        starts: Callable[[Topic, list[int]], Mapping[int, int]],
        timeout: float,
    ) -> None:
        self.name, self._starts = name, starts
        self.assigned: list[int] = []
        self._unfinished: set[int] | None = None
        self._last_error, self._has_answered, self._rebalances = "", False, 0
        self._consumer = connect({**settings, "error_cb": self._error})
        try:
            self._check_exists(timeout)
        except BaseException:
            self._consumer.close()
            raise
        self._has_answered = True
        self._consumer.subscribe([name], on_assign=self._assign, on_revoke=self._revoke)

    @property
    def is_at_end(self) -> bool:
        """Whether every assigned partition has been read to its end, at some time."""
        return self._unfinished == set()

    def close(self) -> None:
        self.assigned = []
        self._consumer.close()

    def poll(self, most: int) -> Polled:
        rebalances = self._rebalances
        messages, ends = self._consumer.consume(most, _POLL_SECONDS), {}
        if events := list(filter(Message.error, messages)):
            messages = [message for message in messages if message.error() is None]
            ends = dict(filter(None, map(self._end_of, events)))
        if rebalances != self._rebalances:  # An end may have outlived the messages before it.
            ends = {}
        partitions, places = (
            np.fromiter(map(field, messages), np.int64, len(messages))
            for field in (Message.partition, Message.offset)
        )
        stamps = np.array([stamp for _, stamp in map(Message.timestamp, messages)], np.float64)
        times = np.where(stamps > 0, stamps / 1000, np.nan)
        return Polled(partitions, places, times, list(map(Message.value, messages)), ends)

    def offsets(self, partitions: Collection[int], last: bool) -> dict[int, int]:
        return offsets(self._consumer, self.name, partitions, last)

    def publish(self, positions: Mapping[int, int]) -> None:
        """Copies positions to the group's offsets, for Kafka's own tools. They are never read."""
        own = [TopicPartition(self.name, p, positions[p]) for p in self.assigned if p in positions]
        with suppress(KafkaException):
            if own:
                self._consumer.commit(offsets=own, asynchronous=True)

    def _check_exists(self, timeout: float) -> None:
        try:
            problem = self._consumer.list_topics(self.name, timeout).topics[self.name].error
        except KafkaException as error:
            self._consumer.poll(0)  # Serves the callback, which has the cause.
            cause = self._last_error or error.args[0].str()
            raise click.ClickException(f"Kafka does not answer: {cause}") from None
        if problem and problem.code() != KafkaError.LEADER_NOT_AVAILABLE:
            raise click.ClickException(f"topic {self.name!r}: {problem.str()}")

    def _assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        numbers = sorted(one.partition for one in partitions)
        starts = self._starts(self, numbers)
        for one in partitions:
            one.offset = starts.get(one.partition) or kafka.OFFSET_BEGINNING
        consumer.assign(partitions)
        self.assigned, self._unfinished = numbers, set(numbers)

    def _revoke(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self.assigned, self._unfinished = [], None
        self._rebalances += 1

    def _end_of(self, event: Any) -> tuple[int, int] | None:
        """A partition and its end, if that is what the event says."""
        if (code := event.error().code()) == KafkaError._PARTITION_EOF:
            if self._unfinished:
                self._unfinished.discard(event.partition())
            return event.partition(), event.offset()
        if code == KafkaError._AUTO_OFFSET_RESET:
            raise Restart(event.error().str())
        self._error(event.error())
        return None

    def _error(self, error: KafkaError) -> None:
        if error.fatal() or error.code() in _NEED_A_PERSON:
            raise click.ClickException(f"Kafka: {error.str()}")
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()
        if self._has_answered:  # Until then, the last one is the cause that is reported.
            logger.warning("Kafka: %s", error.str())
