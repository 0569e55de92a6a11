"""What a consumer exports to Prometheus."""

import threading
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fourfold_cli.consuming.consumer import Consumer
from fourfold_cli.consuming.topic import connect, offsets
from fourfold_cli.sending import SendJob


class Gauges(Collector):
    """Asks the brokers at each scrape, so that the lag grows even while the consumer is held up."""

    def __init__(
        self, consumer: Consumer, job: SendJob, topic: str, settings: Mapping[str, str]
    ) -> None:
        self._consumer, self._topic = consumer, topic
        self._labels = {"monitor": job.monitor, "topic": topic}
        if job.shadow:  # It may read the served version's topic, and must not pass for its reader.
            self._labels["shadow"] = "true"
        # A connection of its own, which joins no group: the one that polls is never free.
        self._kafka, self._lock = connect(settings), threading.Lock()

    def _lags(self) -> dict[int, int]:
        with self._lock:
            self._kafka.poll(0)  # Clears its queue of events.
            ends = offsets(self._kafka, self._topic, self._consumer.assigned, last=True)
            counted = self._consumer.delivery.positions
            firsts = offsets(self._kafka, self._topic, ends.keys() - counted.keys(), last=False)
        return {p: max(end - counted.get(p, firsts.get(p, 0)), 0) for p, end in ends.items()}

    def collect(self) -> Iterator[Metric]:
        delivery = self._consumer.delivery
        names, values = list(self._labels), list(self._labels.values())
        lag = GaugeMetricFamily(
            "fourfold_consumer_lag_messages",
            "Offsets of an assigned partition that the server has yet to count.",
            labels=[*names, "partition"],
        )
        for partition, behind in self._lags().items():
            lag.add_metric([*values, str(partition)], behind)
        messages = CounterMetricFamily(
            "fourfold_consumer_messages",
            "Messages that were counted, that were bad, or that Kafka deleted unread.",
            labels=[*names, "outcome"],
        )
        for outcome, count in delivery.outcomes.items():
            messages.add_metric([*values, outcome], count)
        up = GaugeMetricFamily(
            "fourfold_consumer_server_up",
            "Whether the server answered the last call.",
            labels=names,
        )
        up.add_metric(values, self._consumer.waiter.is_server_up)
        yield from (lag, messages, up)
