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
    with serving() as (server, client):
        for topic, title in [("plain", "without ids"), ("named", "with ids")]:

            def message(number, topic=topic):
                first = {"id": f"tx-{number}"} if topic == "named" else {}
                row = {"score": round(scores[number], 6), "label": int(labels[number])}
                return first | row | {"country": ("DE", "FR", "US")[number % 3]}

            cluster.write(topic, map(message, range(MESSAGES)))
            ours, theirs = [], []
            for _ in range(3):
                name = uuid.uuid4().hex
                arguments = [
                    cluster.brokers,
                    topic,
                    name,
                    str(MESSAGES),
                    json.dumps(DEFAULT_SETTINGS),
                ]
                loop = Running([sys.executable, "-c", LOOP, *arguments])
                theirs.append(_rate(loop, lambda process: "Counted" in process.output))
                consumer = cluster.consume(server.address, name, topic, "--segment", "country")
                positions = client.monitor(name).positions
                ours.append(_rate(consumer, lambda _, at=positions: _counted(at()) == MESSAGES))
                assert client.get_monitor(name).status.predictions == MESSAGES
            rates = statistics.median(ours), "polling and json.loads", statistics.median(theirs)
            yield faster(f"Kafka to durable, {title}", *rates, 0.5)
