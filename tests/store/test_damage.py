"""A store that has changed behind a running server."""

import json
from contextlib import closing
from urllib.request import urlopen

import grpc
import pytest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.store import connect
from fourfold_server.store.backup import backup, restore


@pytest.fixture
def store(postgres):
    return postgres.new_database()


def run(store, sql, *parameters):
    with closing(connect(store)) as database, database.write() as transaction:
        return transaction.one(f"{sql} RETURNING state", *parameters)[0]


@pytest.mark.parametrize(
    ("column", "junk"), [("state", "{"), ("settings", b"\xff"), ("settings", b"")]
)
def test_a_damaged_monitor_harms_no_other(store, server, stub, client, clock, column, junk):
    for name in ("bad", "good"):
        client.monitor(name).send([0.9], ids=["a"])
    run(store, f"UPDATE monitors SET {column} = ? WHERE name = 'bad'", junk)
    clock.advance(100 * 86_400)
    server.run_upkeep()
    (good,) = stub.ListMonitors(pb.ListMonitorsRequest()).monitors
    assert (good.status.predictions, good.status.waiting) == (1, 0)
    with urlopen(f"{server.http_url}/metrics") as scrape:
        text = scrape.read().decode()
    assert 'fourfold_monitor_up{monitor="good"} 1' in text
    assert 'fourfold_monitor_up{monitor="bad"} 0' in text
    with pytest.raises(grpc.RpcError, match=r"UNAVAILABLE(?s:.*)'bad' is damaged"):
        stub.Send(pb.SendRequest(batch={"monitor": "bad", "predictions": {"scores": [0.9]}}))
    with pytest.raises(grpc.RpcError, match="'bad' is damaged"):
        stub.GetMonitor(pb.GetMonitorRequest(name="bad"))
    stub.DeleteMonitor(pb.DeleteMonitorRequest(name="bad"))
    assert client.monitor("bad").send([0.9], ids=["a"]).duplicates == 0


def test_state_that_a_later_version_added_is_kept(store, client):
    client.monitor("m").send([0.9])
    run(store, "UPDATE monitors SET state = state::jsonb || ?::jsonb", '{"added": 7}')
    client.monitor("m").send([0.9])
    state = json.loads(run(store, "UPDATE monitors SET name = name"))
    assert (state["predictions"], state["added"]) == (2, 7)


def test_a_running_replica_answers_from_a_restored_store(store, stub, client, tmp_path):
    monitor = client.monitor("m")
    monitor.send([0.9])
    backup(store, tmp_path / "backup")
    for _ in range(2):
        monitor.send([0.9] * 1_000)
        assert monitor.report().predictions > 1_000
        stub.DeleteMonitor(pb.DeleteMonitorRequest(name="m"))
        restore(tmp_path / "backup", store)
        for _ in range(5):
            monitor.send([0.9])
        assert monitor.report().predictions == 6
