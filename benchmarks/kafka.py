"""One consumer beside a loop that only polls the same topic and parses its JSON.

The topic is on librdkafka's mock cluster, and its messages are simulated. Both sides run as their
own processes, and are timed from being assigned their partitions to having all the messages.
"""

import json
import os
import statistics
import sys
import time
import uuid
from pathlib import Path

from tests import support

from benchmarks import data
from benchmarks.harness import faster, serving
from fourfold_cli.consuming.topic import DEFAULT_SETTINGS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from consume.cluster import Cluster, Running

# The mock cluster keeps 20 MiB of a topic, which is this many when they are compressed.
MESSAGES = int(os.environ.get("MESSAGES", 800_000))
LOOP = """
import json, sys
from confluent_kafka import Consumer
brokers, topic, group, count, settings = sys.argv[1:]
settings = {"bootstrap.servers": brokers, "group.id": group, **json.loads(settings)}
consumer = Consumer({**settings, "auto.offset.reset": "earliest", "enable.auto.commit": False})
consumer.subscribe([topic], on_assign=lambda *_: print("Reading", flush=True))
left = int(count)
while left:
    for message in consumer.consume(min(left, 10_000), 0.1):
        json.loads(message.value())
        left -= 1
print("Counted", flush=True)
consumer.close()
"""


def _counted(positions: dict[str, int]) -> int:
    return sum(at for source, at in positions.items() if "/last-" not in source)


def _rate(process, is_done):
    def wait_for(condition):
        while not condition():
            assert process.poll() is None or condition(), process.output
            time.sleep(0.02)
        return time.perf_counter()

    with process:
        started = wait_for(lambda: "Reading" in process.output)
        return MESSAGES / (wait_for(lambda: is_done(process)) - started)


def run():
    cluster = Cluster(**{"compression.type": "zstd", "linger.ms": 100})
    scores, labels = (column.tolist() for column in data.fraud(MESSAGES))
    with support.Postgres() as postgres:
        stores = {"": [], "PostgreSQL: ": ["--store", postgres.new_database()]}
        for topic, title in [("plain", "without ids"), ("named", "with ids")]:

            def message(number, topic=topic):
                first = {"id": f"tx-{number}"} if topic == "named" else {}
                row = {"score": round(scores[number], 6), "label": int(labels[number])}
                return first | row | {"country": ("DE", "FR", "US")[number % 3]}

            cluster.write(topic, map(message, range(MESSAGES)))
            theirs = statistics.median(_polling(cluster, topic) for _ in range(3))
            for store, arguments in stores.items():
                with serving(*arguments) as (server, client):
                    runs = (_consuming(cluster, topic, server, client) for _ in range(3))
                    rates = statistics.median(runs), "polling and json.loads", theirs
                yield faster(f"{store}Kafka to durable, {title}", *rates, None if store else 0.5)


def _polling(cluster, topic):
    settings = json.dumps(DEFAULT_SETTINGS)
    arguments = [cluster.brokers, topic, uuid.uuid4().hex, str(MESSAGES), settings]
    loop = Running([sys.executable, "-c", LOOP, *arguments])
    return _rate(loop, lambda process: "Counted" in process.output)


def _consuming(cluster, topic, server, client):
    monitor = client.monitor(uuid.uuid4().hex)
    consumer = cluster.consume(server.address, monitor.name, topic, "--segment", "country")
    rate = _rate(consumer, lambda _: _counted(monitor.positions()) == MESSAGES)
    assert client.get_monitor(monitor.name).status.predictions == MESSAGES
    return rate
