"""`fourfold consume`."""

import gc
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from fourfold import Client
from fourfold.values import to_unix_seconds
from fourfold_cli import options
from fourfold_cli.commands import send
from fourfold_cli.output import Exit, printable

FOR_LABELS = {"id", "label", "class-label", "list", "item", "relevance", "event", "time"}
OF_PREDICTIONS = ("tags", "shadow", "replace", "positive", "threshold", "classes")
OUTPUTS = ("score", "confidence", "class-score", "rank", "item", "predicted")
# More objects than two polls make. Searching those for cycles would take a third of the time.
COLLECT_AFTER = 200_000
SOURCE_LENGTH = 100  # Leaves room in a source's name for its kind and its partition.


def _read_settings(path: Path | None) -> dict[str, str]:
    """Lines of KEY=VALUE. No message quotes the file, which may hold a password."""
    settings = {}
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines() if path else (), 1):
        key, equals, value = map(str.strip, line.partition("="))
        if line.strip() and not key.startswith("#"):
            if not (key and equals):
                raise click.UsageError(f"{path}, line {number}: expected KEY=VALUE")
            settings[key] = value
    return settings


def _check_options(labels: bool, columns: dict[str, str], job: dict[str, Any]) -> None:
    roles = {role.partition(":")[0] for role in columns}
    if labels:
        given = options.given(**{name: job[name] for name in OF_PREDICTIONS})
        flags = {{"tags": "tag", "classes": "class"}.get(name, name) for name in given}
        if others := (roles - FOR_LABELS) | flags:
            raise click.UsageError(f"--labels takes no --{min(others)}")
    elif "event" in roles or job["value"] or job["retract"]:
        raise click.UsageError("--event, --value and --retract need --labels")


def _default_source(topic: str, columns: dict[str, str], shadow: bool) -> str:
    """A shadow may read the served version's messages, and so needs positions of its own.

    It is told by the field that it reads, since a new version in that field must not start over.
    """
    if not shadow:
        return topic
    roles = (role for kind in OUTPUTS for role in columns if role.partition(":")[0] == kind)
    return f"{topic}.shadow.{columns.get(next(roles, 'score'), 'score')}"


@contextmanager
def _logging() -> Iterator[None]:
    logger, handler = logging.getLogger("fourfold.consume"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield
    logger.removeHandler(handler)


def _export(address: str, collector: Any) -> None:
    from prometheus_client import CollectorRegistry, start_http_server

    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65_536):
        raise click.UsageError(f"--http {address!r} is not HOST:PORT")
    (registry := CollectorRegistry()).register(collector)
    start_http_server(int(port), host.strip("[]"), registry)


@click.command()
@options.monitor
@click.option("--brokers", metavar="HOST:PORT", help="One or more, with commas between them.")
@click.option("--topic", required=True, metavar="NAME")
@click.option("--labels", is_flag=True, help="The messages are labels or grades.")
@send.prediction_columns
@click.option("--event", metavar="COLUMN", help="Ranking: an event that has a gain.")
@send.prediction_options
@send.value
@send.retract
@send.label_type
@send.empty_label
@send.id_type
@send.decimal
@send.date_order
@send.timezone
@click.option("--kafka", "-X", "settings", **options.pairs(), help="A librdkafka setting.")
@click.option("--kafka-config", type=options.FILE, help="A file of such settings, one a line.")
@click.option(
    "--source",
    metavar="NAME",
    help="Under which the monitor keeps positions. [default: the topic, or TOPIC.shadow.COLUMN]",
)
@click.option("--until-end", is_flag=True, help="Stop once the partitions have been read.")
@click.option(
    "--replay",
    nargs=2,
    metavar="SINCE UNTIL",
    help="Count the messages between two times again, once their rows have been removed, and stop.",
)
@click.option("--http", metavar="HOST:PORT", help="Export the lag and counts at /metrics.")
@options.connection
def consume(
    client: Client,
    brokers: str | None,
    topic: str,
    labels: bool,
    columns: dict[str, str],
    event: str | None,
    settings: dict[str, str],
    kafka_config: Path | None,
    source: str | None,
    until_end: bool,
    replay: tuple[str, str] | None,
    http: str | None,
    **job: Any,
) -> None:
    """Count a Kafka topic's JSON messages, each exactly once.

    A COLUMN is a message's field, such as model.score. Without --time, a row has its message's
    timestamp. Several of the same command share the topic. A bad message is named and passed over.
    """
    if not find_spec("confluent_kafka"):
        raise click.ClickException("consume needs an extra: pip install 'fourfold[kafka]'")
    from fourfold_cli.consuming.consumer import Consumer
    from fourfold_cli.consuming.gauges import Gauges
    from fourfold_cli.consuming.messages import Period
    from fourfold_cli.consuming.topic import FIXED_SETTINGS
    from fourfold_cli.sending import SendJob

    _check_options(labels, columns := columns | options.given(event=event), job)
    source = source or _default_source(topic, columns, job["shadow"])
    of_period = ""
    if period := replay and Period(*map(to_unix_seconds, replay)):
        if not period.since < period.until:
            raise click.UsageError("--replay takes the earlier time first")
        of_period, until_end = f".{period.since:.0f}-{period.until:.0f}", True
    if len(source + of_period) > SOURCE_LENGTH:
        raise click.UsageError(f"the source {source!r} is too long; give a shorter --source")
    content = "labels" if labels else "predictions"
    settings = _read_settings(kafka_config) | settings
    settings |= {"bootstrap.servers": brokers} if brokers else {}
    settings.setdefault("group.id", f"fourfold.{job['monitor']}.{content}.{source}")
    # In the usual consumer's group, a replay would be given only some of the partitions.
    settings["group.id"] += of_period
    if "bootstrap.servers" not in settings:
        raise click.UsageError("give --brokers HOST:PORT")
    if fixed := [key for key, value in FIXED_SETTINGS.items() if settings.get(key, value) != value]:
        raise click.UsageError(f"fourfold sets {fixed[0]} itself; leave it out")

    sending = SendJob(labels_only=labels, columns=columns, **job)
    context = click.get_current_context()
    context.with_resource(_logging())
    consumer = Consumer(client, sending, f"kafka/{content}/{source}{of_period}", period)
    if http:
        _export(http, Gauges(consumer, sending, topic, settings))
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier = signal.signal(number, lambda *_: consumer.stop.set())
        context.call_on_close(partial(signal.signal, number, earlier))
    context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(COLLECT_AFTER)
    consumer.run(topic, settings, client.timeout, until_end)
    counted, bad = (consumer.delivery.outcomes[outcome] for outcome in ("counted", "bad"))
    click.echo(printable(f"Counted {counted:,} messages in {sending.monitor}; {bad:,} were bad."))
    context.exit(Exit.FAILED if until_end and bad else Exit.OK)
