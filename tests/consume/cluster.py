"""librdkafka's mock cluster, which speaks Kafka's protocol on loopback, and consumers of it."""

import json
import subprocess
import tempfile

from confluent_kafka import Producer

from support import FOURFOLD

PARTITIONS = 4  # Of every topic that the mock cluster makes.
# So that a killed member is soon missed.
QUICK = ["-Xsession.timeout.ms=3000", "-Xheartbeat.interval.ms=200", "-Xfetch.wait.max.ms=50"]


class Cluster:
    """It lives as long as its producer. It keeps only the last 5 MiB of a partition."""

    def __init__(self, **settings):
        settings = {"test.mock.num.brokers": 3, "log_level": 3, **settings}
        self.producer = Producer(settings)
        brokers = self.producer.list_topics(timeout=10).brokers.values()
        self.brokers = ",".join(f"{broker.host}:{broker.port}" for broker in brokers)

    def write(self, topic, messages, partition=None, **options):
        """Dicts go as JSON. Without a partition, each takes the next in turn."""
        for number, message in enumerate(messages):
            value = json.dumps(message) if isinstance(message, dict) else message
            chosen = number % PARTITIONS if partition is None else partition
            self.producer.produce(topic, value, partition=chosen, **options)
            if number % 50_000 == 49_999:
                self.producer.flush(30)
        assert self.producer.flush(30) == 0

    def consume(self, server, monitor, topic, *options):
        places = ["--server", server, "--brokers", self.brokers, "--topic", topic]
        return Running([FOURFOLD, "consume", monitor, *places, *map(str, options)])


class Running(subprocess.Popen):
    """A process whose output can be read at any time, and which ends with its `with` block."""

    def __init__(self, command):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        super().__init__(command, stdout=self._log, stderr=self._log)

    @property
    def output(self):
        with open(self._log.name) as log:  # noqa: PTH123
            return log.read()

    def finish(self, exit=0):
        assert self.wait(120) == exit, self.output
        return self.output

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self._log.close()
