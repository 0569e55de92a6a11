"""The loop that polls and parses, while a second thread waits for the server."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

from fourfold import Client
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.consuming.delivery import Delivery
from fourfold_cli.consuming.messages import MessageReader, Period
from fourfold_cli.consuming.topic import Restart, Topic
from fourfold_cli.consuming.waiting import Stopped, Waiter
from fourfold_cli.sending import calls
from fourfold_cli.sending.confidence import positive_class
from fourfold_cli.sending.job import SendJob

logger = logging.getLogger("fourfold.consume")

_PUBLISH_SECONDS = 5.0
_RESTART_SECONDS = 1.0


class Consumer:
    """Counts a topic's messages in a monitor, until `stop` is set."""

    def __init__(
        self, client: Client, job: SendJob, source: str, period: Period | None = None
    ) -> None:
        self.waiter = Waiter()
        described = self.waiter.call(lambda: calls.describe(client, job.monitor))
        existing, job = described.monitor if described else pb.Monitor(), job.for_monitor(described)
        monitor = client.monitor(
            job.monitor,
            classes=job.classes,
            positive=positive_class(job, existing),
            threshold=job.threshold,
            version=job.shadow_version(existing),
            shadow=job.shadow,
        )
        self.stop = self.waiter.stop
        self._reader = MessageReader(job, existing, period)
        self.delivery = Delivery(monitor, source, self._reader, self.waiter)
        self._topic: Topic | None = None
        self._sending: Future[None] | None = None

    def run(self, name: str, settings: Mapping[str, str], timeout: float, until_end: bool) -> None:
        with suppress(Stopped), ThreadPoolExecutor(1) as sender:
            try:
                while not self.stop.is_set():
                    with closing(Topic(name, settings, self._starts, timeout)) as self._topic:
                        try:
                            self._read(self._topic, sender, until_end)
                            return
                        except Restart as cause:
                            logger.warning("Starting again from the positions: %s.", cause)
                    with suppress(Restart):
                        self._finish_sending()
                    self.stop.wait(_RESTART_SECONDS)
            finally:
                self.stop.set()

    @property
    def assigned(self) -> list[int]:
        return self._topic.assigned if self._topic else []

    def _read(self, topic: Topic, sender: ThreadPoolExecutor, until_end: bool) -> None:
        published = time.monotonic()
        while not (self.stop.is_set() or (until_end and topic.is_at_end)):
            polled = topic.poll(self.delivery.most_messages)
            parsed = self._reader.read(polled) if polled.values or polled.ends else None
            self._finish_sending()
            if parsed:
                self._sending = sender.submit(self.delivery.deliver, parsed)
            if time.monotonic() > published + _PUBLISH_SECONDS:
                topic.publish(self.delivery.positions)
                published = time.monotonic()
        self._finish_sending()
        topic.publish(self.delivery.positions)

    def _starts(self, topic: Topic, partitions: list[int]) -> Mapping[int, int]:
        self._finish_sending()
        return self.delivery.starts(topic, partitions)

    def _finish_sending(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.result()
