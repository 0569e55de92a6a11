"""`fourfold consume` as a process, between a mock Kafka cluster and a real server.

The cluster takes three seconds to form a group, so each test runs its consumers side by side.
"""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import urlopen

import kubernetes_validate
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from sklearn.metrics import ndcg_score

import fourfold
from consume import faults
from consume.cluster import QUICK, Cluster
from consume.test_messages import deliver, polled
from fourfold_cli.commands.consume import consume
from fourfold_cli.main import main
from fourfold_cli.sending import SendJob
from support import ServerProcess, free_port, program, wait_until

K8S = Path(__file__).parents[2] / "k8s"
MONDAY = datetime(2024, 3, 4, 12, tzinfo=UTC)
UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.fixture(scope="module")
def cluster():
    return Cluster(**{"message.max.bytes": 3 << 20})


def test_counts_equal_the_topics_through_kills_and_with_two_owners():
    happened = faults.run(["kill server", "kill consumer"], seed=0, pause=0.5)
    assert happened["assignments"] > 3


def test_every_kind_of_message(cluster, server, client):
    def payment(id_, score, **more):
        return {"id": id_, "model": {"p": [1 - score, score]}, "country": "DE", **more}

    bad = [b"{broken", None, b"\xff\xfe", b"[1]", {"id": "x"}, payment("1.8E+18", 0.5)]
    bad += [payment("y", 0.5, label="maybe")] * 7 + [payment("z", 0.5, country="x" * (2 << 20))]
    framed = b"\0\0\0\0\1" + json.dumps(payment("\ud800", 0.75, label=True)).encode()
    good = [payment(101.0, 0.875), payment(UUID.upper(), 0.25), framed]
    at = int(MONDAY.timestamp() * 1000)
    cluster.write("payments", [good[0], *bad, *good[1:]], partition=2, timestamp=at)
    # The later label wins by its timestamp, whichever partition is read first.
    cluster.write("outcomes", [{"id": "101", "label": 1}, {"id": UUID, "label": 0}, {"id": 3}])
    cluster.write("outcomes", [{"id": 101, "label": 0}], partition=3, timestamp=at)
    lists = [
        {"q": "a", "docs": [1, 2, 3], "s": [0.1, 0.9, 0.5], "relevance": [2, None, 1]},
        {"q": "b", "docs": [1, 2], "s": [0.1]},
    ]
    cluster.write("served", lists, partition=0)
    animals = [
        {"said": "cat", "label": "cat"},
        {"said": "x" * 500},
        {"said": "dog", "label": "cat"},
    ]
    cluster.write("animals", animals, partition=1)

    with ExitStack() as stack:
        payments, outcomes, served, decided = (
            stack.enter_context(cluster.consume(server.address, *arguments.split(), "--until-end"))
            for arguments in [
                "fraud payments --score model.p[1] --segment country",
                "fraud outcomes --labels",
                "search served --list q --item docs --score s",
                "pets animals --predicted said",
            ]
        )
        output = payments.finish(exit=1)
        named = re.findall(r"Bad message in partition 2 at offset (\d+): (.*)", output)
        assert [int(offset) for offset, _ in named] == list(range(1, len(bad) + 1))
        assert "lost digits" in dict(named)["6"]
        assert "unknown class 'maybe'" in dict(named)["7"]
        assert f"Counted 3 messages in fraud; {len(bad)} were bad." in output
        assert "partition 2 at offset 0: it has no label" in outcomes.finish(exit=1)
        assert "offset 1: s is not an array of 2 numbers" in served.finish(exit=1)
        assert "partition 1 at offset 1" in decided.finish(exit=1)

    report = client.monitor("fraud").report(by="country", every="1d")
    assert [list(row.counts) for row in report.confusion.rows] == [[1, 0], [0, 2]]
    assert [(s.start.date(), s.segments) for s in report.slices] == [
        (MONDAY.date(), {"country": "DE"})
    ]
    assert report.status.dropped + report.status.rejected == len(bad) + 1
    expected = ndcg_score([[2, 0, 1]], [[0.1, 0.9, 0.5]])
    assert client.monitor("search").report()["ndcg"] == pytest.approx(expected)
    assert client.monitor("pets").report()["accuracy"] == 0.5


def test_a_champion_and_its_shadows_each_read_the_whole_topic(cluster, server, client):
    def start(field, version, *more):
        options = ["--score", field, "--tag", f"version={version}", "--until-end", *more, *QUICK]
        return cluster.consume(server.address, "m", "scored", *options)

    cluster.write("scored", [{"id": n, "a": 0.1, "b": 0.2, "c": 0.3} for n in range(20)])
    with start("a", 1) as a, start("b", 2, "--shadow") as b, start("c", 3, "--shadow") as c:
        assert all("Counted 20 messages" in each.finish() for each in (a, b, c))
    cluster.write("scored", [{"id": 20, "a": 0.1, "b": 0.2}])
    with start("b", 2) as promoted, start("b", 4, "--shadow") as retrained:
        assert "0 from 5, 1 from 5" in promoted.finish()
        assert "Counted 1 messages" in retrained.finish()
    assert [s.predictions for s in client.monitor("m").report(by="version").slices] == [
        20,
        21,
        20,
        1,
    ]


def test_a_removed_day_is_replayed_without_ids(cluster, server, client):
    def run(*options, exit=0):
        with cluster.consume(server.address, "m", "days", "--time", "at", *options, *QUICK) as one:
            return one.finish(exit)

    times = ["2024-03-03T23:59:59", "2024-03-04", "2024-03-04T23:59:59", "2024-03-05"]
    rows = [{"wrong": 0.1, "right": 0.9, "label": 1, "at": at} for at in times]
    cluster.write("days", [*rows, b"{broken", {"at": "2024-03-05"}])
    run("--score", "wrong", "--until-end", exit=1)
    client.monitor("m").remove(since="2024-03-04", until="2024-03-05", confirm=True)
    for counted in (2, 0):
        output = run("--score", "right", "--replay", "2024-03-04", "2024-03-05")
        assert f"Counted {counted} messages in m; 0 were bad" in output
    report = client.monitor("m").report(every="1d")
    assert [(day.predictions, day["recall"]) for day in report.slices] == [(1, 0), (2, 1), (1, 0)]


def test_a_replay_takes_no_part_in_the_group_of_the_usual_consumer(cluster, server, client):
    def start(monitor, *options):
        common = ["--time", "at", "-Xgroup.id=ours", *QUICK]
        return cluster.consume(server.address, monitor, "grouped", *common, *options)

    cluster.write("grouped", [{"score": 0.9, "at": "2024-03-04"}] * 20)
    client.apply_monitor("m")
    with start("m"):
        wait_until(lambda: client.monitor("m").report().predictions == 20)
        client.monitor("m").remove(since="2024-03-04", until="2024-03-05", confirm=True)
        with start("m", "--replay", "2024-03-04", "2024-03-05") as replay:
            assert "Counted 20 messages" in replay.finish()


def test_a_shadows_gauges_are_told_from_those_of_the_served_version(cluster, server):
    cluster.write("shadowed", [{"id": 1, "score": 0.9}])
    address = f"127.0.0.1:{free_port()}"
    options = ["--tag", "version=2", "--shadow", "--http", address, *QUICK]
    with cluster.consume(server.address, "m", "shadowed", *options) as shadow:
        wait_until(lambda: "Reading shadowed" in shadow.output)
        with urlopen(f"http://{address}/metrics", timeout=15) as page:
            series = re.findall(r"^fourfold_consumer_.*", page.read().decode(), re.MULTILINE)
    assert series and all('shadow="true"' in each for each in series)


@pytest.fixture
def mortal(tmp_path):
    with ServerProcess(tmp_path) as server, fourfold.Client(server.address) as client:
        yield server, client


def test_lag_and_positions_that_the_topic_no_longer_has(cluster, mortal):
    server, client = mortal
    cluster.write("long", [{"score": 0.5, "pad": os.urandom(400_000).hex()}] * 10, partition=0)
    client.monitor("behind").commit({"kafka/predictions/long/0": (0, 1)}).skip()
    client.monitor("ahead").commit({"kafka/predictions/long/0": (0, 99)}).skip()
    # One monitor has counted the start of this topic, and one as much of an earlier topic.
    scores, at = [{"score": 0.25}, {"score": 0.5}, {"score": 0.75}], MONDAY.timestamp()
    cluster.write("anew", scores, partition=0, timestamp=int(at * 1000))
    for name, time in [("same", at), ("other", at - 60)]:
        job = SendJob(name, False, {})
        earlier = polled(scores[:2])._replace(times=np.full(2, time))
        deliver(client, job, earlier, source="kafka/predictions/anew")
    address = f"127.0.0.1:{free_port()}"

    def scraped():
        with urlopen(f"http://{address}/metrics", timeout=15) as page:
            return page.read().decode()

    with (
        cluster.consume(server.address, "ahead", "long") as ahead,
        cluster.consume(server.address, "behind", "long", "--http", address, *QUICK) as behind,
        cluster.consume(server.address, "same", "anew", "--until-end") as same,
        cluster.consume(server.address, "other", "anew", "--until-end") as other,
    ):
        assert "Counted 1 messages" in same.finish()
        assert "give a new --source" in other.finish(exit=2)
        assert [client.monitor(name).report().predictions for name in ("same", "other")] == [3, 2]
        assert "give a new --source" in ahead.finish(exit=2)
        wait_until(lambda: client.monitor("behind").positions()["kafka/predictions/long/0"] == 10)
        for series in re.findall(
            r"fourfold_consumer_\w+", (K8S / "monitoring/alerts.yaml").read_text()
        ):
            assert f"{series}{{" in scraped()
        (last,) = re.findall(r"deleted offsets 1 to (\d+) of partition 0", behind.output)
        status = client.get_monitor("behind").status
        assert (status.dropped, status.predictions) == (int(last), 9 - int(last))
        lag = 'fourfold_consumer_lag_messages{monitor="behind",partition="0",topic="long"}'
        wait_until(lambda: f"{lag} 0.0" in scraped())
        client.delete_monitor("behind")  # Its positions go with it, so the topic is read again.
        cluster.write("long", [{"score": 0.5}], partition=0)
        wait_until(client.monitor("behind").positions)
        wait_until(lambda: f"{lag} 0.0" in scraped())
        assert client.get_monitor("behind").status.predictions == status.predictions + 1
        server.kill()
        cluster.write("long", [{"score": 0.5}] * 7, partition=0)
        assert f"{lag} 7.0" in scraped()
        behind.terminate()
        behind.finish()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--topic absent", "topic 'absent'"),
        ("--topic t -X enable.auto.commit=true", "sets enable.auto.commit itself"),
        ("--topic t -X sasl.mechanizm=PLAIN", "sasl.mechanizm"),
        ("--topic t --replay 2d 1d", "is not a time"),
        ("--topic t --replay 2024-03-05 2024-03-04", "earlier time first"),
        ("--topic t --labels --score p", "--labels takes no --score"),
        ("--topic t --kafka-config {file} --timeout 0.5", "SSL"),
    ],
)
def test_a_mistake_is_named(cluster, shared_server, tmp_path, options, cause):
    """The mock cluster has no TLS, so that asking for it shows that the settings arrive."""
    (file := tmp_path / "kafka.properties").write_text("# TLS\nsecurity.protocol = SSL\n")
    places = ["--server", shared_server.address, "--brokers", cluster.brokers]
    result = CliRunner().invoke(main, ["consume", "m", *places, *options.format(file=file).split()])
    assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_the_manifest_is_valid_and_has_the_commands_own_options():
    text = subprocess.check_output([program("kustomize"), "build", K8S / "kafka"])
    (deployment,) = (each for each in yaml.safe_load_all(text) if each["kind"] == "Deployment")
    kubernetes_validate.validate(deployment, "1.30", strict=True)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"fourfold:{fourfold.__version__}"
    command, _monitor, *arguments = container["args"]
    flags = {flag for option in consume.params for flag in option.opts}
    assert command == "consume"
    assert {argument.partition("=")[0] for argument in arguments} <= flags
