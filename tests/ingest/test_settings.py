"""Changing settings: only what is named, atomically, and nothing lost without a confirmation."""

import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import fourfold
from fourfold.messages import to_message
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer

DAY = 86_400
FRAUD = {
    "costs": {"fp": 4, "fn": 50},
    "silence": {"after": "30d", "label": "0"},
    "gates": ["recall>=0.8"],
    "id_retention": "400d",
}


def test_a_change_touches_only_what_it_names(client):
    expected = client.apply_monitor("m", **FRAUD)
    expected.threshold, expected.costs.fp = 0.03, 5
    assert client.apply_monitor("m", threshold=0.03, costs={"fp": 5}, gates=None) == expected
    assert client.apply_monitor("m") == expected
    assert client.apply_monitor("m", threshold=0.5, dry_run=True).threshold == 0.5
    assert client.get_monitor("m").monitor == expected
    cleared = client.apply_monitor("m", reset=["threshold", "costs.fn"], gates=[])
    assert (cleared.HasField("threshold"), cleared.costs, cleared.gates) == (
        False,
        pb.Costs(fp=5),
        [],
    )
    with pytest.raises(fourfold.Error, match="no setting 'cost'"):
        client.apply_monitor("m", reset="cost")


def test_changes_made_at_once_are_all_kept(client):
    outcomes = [f"{name}{share}" for name in ("fp", "fn", "tp", "tn") for share in ("", "_share")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: client.apply_monitor("m", costs={name: 2}), outcomes))
    assert client.get_monitor("m").monitor.costs == pb.Costs(**dict.fromkeys(outcomes, 2))


def test_a_change_that_would_expire_ids_must_be_confirmed(server, client, clock):
    client.apply_monitor("m", **FRAUD)
    client.monitor("m").send([0.9], ids=["a"])
    clock.advance(100 * DAY)
    client.apply_monitor("m", id_retention="200d")
    replacing_all = pb.ApplyMonitorRequest(monitor={"name": "m", "threshold": 0.03})
    with pytest.raises(fourfold.Refused, match="`id_retention` expires the ids received before"):
        client.call("ApplyMonitor", replacing_all)
    server.run_upkeep()
    assert client.monitor("m").lookup("a").predictions
    client.apply_monitor("m", id_retention="50d", confirm=True)
    server.run_upkeep()
    assert "outlived `id_retention`" in client.monitor("m").lookup("a").absent


def test_a_start_applies_what_the_file_has_changed_and_reports_what_it_cannot(store, caplog):
    def start(*entries, then=lambda client: None):
        file = tuple(to_message(pb.Monitor, entry) for entry in entries)
        with LocalServer(store, monitors=file) as server, fourfold.Client(server.address) as client:
            then(client)
            with urllib.request.urlopen(f"{server.http_url}/metrics") as response:
                lines = response.read().decode().splitlines()
            failed = [line for line in lines if line.startswith("fourfold_monitor_unapplied")]
            return {each.monitor.name: each.monitor for each in client.list_monitors()}, failed

    def deploy(client):
        client.apply_monitor("fraud", threshold=0.03, costs={"fp": 9})
        client.monitor("fraud").send([0.9], [1])
        client.monitor("pets").send(predicted=["cat"])

    fraud = {"name": "fraud", "threshold": 0.5, **FRAUD}
    pets = {"name": "pets", "classes": ["cat", "dog", "fox"]}
    deployed, _ = start(fraud, pets, then=deploy)
    assert start(fraud, pets) == (deployed, [])

    fraud |= {"costs": {"fp": 4, "fn": 60}, "gates": None}
    found, _ = start(fraud, pets | {"classes": ["ant", "cat", "dog", "fox"]})
    assert (found["fraud"].threshold, found["fraud"].gates) == (0.03, [])
    assert found["fraud"].costs == pb.Costs(fp=9, fn=60)
    assert found["pets"].classes == ["cat", "dog", "fox", "ant"]

    found, failed = start(pets | {"max_bins": 99}, fraud | {"threshold": 0.2})
    assert (found["fraud"].threshold, found["pets"].max_bins) == (0.2, 16_384)
    assert failed == ['fourfold_monitor_unapplied{monitor="pets"} 1.0']
    assert "'pets' was not applied" in caplog.text and "max_bins cannot change" in caplog.text


@pytest.mark.parametrize("is_given", [True, False])
def test_only_a_value_that_was_never_given_follows_another(client, is_given):
    given = {"label_delay": "30d", "id_retention": "90d"} if is_given else {}
    client.apply_monitor("m", silence={"after": "30d", "label": "0"}, **given)
    now = client.apply_monitor("m", silence={"after": "60d", "label": "0"})
    days = now.label_delay.seconds / DAY, now.id_retention.seconds / DAY
    assert days == ((30, 90) if is_given else (60, 120))


def test_a_start_does_not_apply_again_a_file_that_was_applied_by_request(store):
    def start(threshold, then=lambda client: None):
        file = (pb.Monitor(name="m", threshold=threshold),)
        with LocalServer(store, monitors=file) as server, fourfold.Client(server.address) as client:
            then(client)
            return client.get_monitor("m").monitor.threshold

    def deploy(client):
        edited = pb.ApplyMonitorsRequest(monitors=[{"name": "m", "threshold": 0.4}])
        client.call("ApplyMonitors", edited)
        client.apply_monitor("m", threshold=0.45)

    start(0.3, then=deploy)
    assert [start(each) for each in (0.3, 0.4, 0.3, 0.4)] == [0.45, 0.45, 0.3, 0.4]


def test_the_cells_of_a_cost_matrix_change_one_by_one(client):
    first = {"a": {"b": 50, "c": 2}, "default_mistake": 3}
    client.apply_monitor("m", classes=list("abc"), cost_matrix=first)
    matrix = client.apply_monitor("m", cost_matrix={"a": {"c": 9}}).cost_matrix
    assert ([entry.cost for entry in matrix.entries], matrix.default_mistake) == ([50, 9], 3)
    assert not client.apply_monitor("m", cost_matrix={"entries": []}).cost_matrix.entries


def test_replacing_all_as_the_released_client_does_keeps_what_it_cannot_say(client):
    newer = {"lower_is_positive": True, "unobserved": "flagged", "abstain": ["review"]}
    newer |= {"version_key": "", "history_retention": "730d"}
    expected = client.apply_monitor("m", threshold=600, costs={"fp": 1, "review": 2}, **newer)
    client.apply_monitor("m", gates=["recall>=0.8"])
    expected.threshold, expected.costs.fp = 620, 3
    monitor = pb.Monitor(name="m", threshold=620, costs={"fp": 3})
    assert client.call("ApplyMonitor", pb.ApplyMonitorRequest(monitor=monitor)).monitor == expected
    from_file = client.call("ApplyMonitors", pb.ApplyMonitorsRequest(monitors=[monitor]))
    assert not from_file.applied[0].monitor.lower_is_positive
