"""The released server and client, taken from the repository's history, meet the present ones."""

import io
import json
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
import psycopg
import pytest
from sklearn.metrics import confusion_matrix

import fourfold
import support
from fourfold_server import LocalServer
from fourfold_server.store import connect, open_store
from fourfold_server.store.backup import backup, restore
from fourfold_server.store.ids import merging
from fourfold_server.store.migrations import from_format_1
from store import wire
from store.small_steps import runs_of, small_steps_in

RELEASE = "e0372631722d7bfb907adef1bfc3043730232ddb"
PACKAGES = ("client", "server")

# Simulated rows. In turn, an id's label comes with it, corrects that, comes first, or is awaited.
IDS = np.arange(12_000)
SCORES, TRUTH = np.random.default_rng(0).random(len(IDS)), IDS % 3 % 2
INLINE, CORRECTED, EARLY, AWAITED = (turn == IDS % 4 for turn in range(4))
SENT, BATCHES = IDS < 11_000, 22


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment in which Python finds the released packages."""
    folder, command = tmp_path_factory.mktemp("released"), [support.program("git"), "archive"]
    archive = subprocess.check_output([*command, RELEASE, *PACKAGES], cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder)
    return {"PYTHONPATH": ":".join(str(folder / package) for package in PACKAGES)}


@pytest.fixture
def old_server(store, released, tmp_path):
    with support.ServerProcess(tmp_path, "--store", store, environment=released) as server:
        with fourfold.Client(server.address) as client:
            label(client, EARLY)
            for ids in np.array_split(IDS[SENT], BATCHES):
                predict(client, ids)
            label(client, CORRECTED & SENT)
        assert progress(store) == (1, None)
        yield server


def predict(client, ids):
    inline = np.where(INLINE, TRUTH, np.where(CORRECTED, 1 - TRUTH, np.nan))
    result = client.monitor("m").send(SCORES[ids], inline[ids], ids=ids)
    ids = ids[ids % 10 < 2]
    lists = client.monitor("lists").send_lists([list("abcdefghij")] * len(ids), ids=ids)
    return result.duplicates, lists.duplicates


def label(client, chosen):
    client.monitor("m").send_labels(IDS[chosen], TRUTH[chosen])
    ids = IDS[chosen & (IDS % 10 < 2)]
    client.monitor("lists").send_judgements(ids, np.where(TRUTH[ids], "a", "j"), [1] * len(ids))


def progress(store):
    """The store's format, and how far its migration has come if it is under way."""
    with closing(connect(store, read_only=True)) as database, database.read() as transaction:
        is_under_way = ("migration",) in transaction.all("{tables}")
        text = transaction.one("SELECT progress FROM migration")[0] if is_under_way else "null"
        return transaction.one("SELECT format FROM fourfold")[0], json.loads(text)


def finish_and_check(store):
    """Replay every prediction, and send the rest."""
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        status = client.monitor("m").report().status
        assert status.waiting == sum(AWAITED & SENT)
        assert status.unmatched_labels == sum(EARLY & ~SENT)
        assert predict(client, IDS) == (11_000, 2_200)
        label(client, AWAITED | (CORRECTED & ~SENT))
        report, lists = (client.monitor(name).report() for name in ("m", "lists"))
    expected = confusion_matrix(TRUTH, SCORES >= 0.5).ravel().tolist()
    assert [report[name] for name in ("tn", "fp", "fn", "tp")] == expected
    assert (report.status.waiting, report.status.unmatched_labels) == (0, 0)
    reciprocal_ranks = np.where(INLINE, 0, np.where(TRUTH, 1, 0.1))[IDS % 10 < 2]
    assert (lists.predictions, lists["mrr"]) == (2_400, pytest.approx(reciprocal_ranks.mean()))


def test_a_migration_survives_kills_and_can_be_backed_up_meanwhile(old_server, store, tmp_path):
    old_server.kill()
    environment = small_steps_in(tmp_path, pause=0.01)
    server = support.ServerProcess(tmp_path, "--store", store, environment=environment)

    def has_some_runs(name):
        assert server.process.poll() is None, server.log.read_text()
        _, step = progress(store)
        return step and step[0][:1] == [name] and len(runs_of(store, name)) > 1

    for name in ("lists", "m"):
        server.launch()
        try:
            support.wait_until(lambda name=name: has_some_runs(name))
        finally:
            server.kill()
        assert progress(store)[1]
    assert backup(store, tmp_path / "half.db") == []
    assert progress(str(tmp_path / "half.db")) == (1, None)
    restore(tmp_path / "half.db", restored := str(tmp_path / "restored.db"))
    for location in (store, restored):
        finish_and_check(location)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_migration_that_deadlocks_with_a_released_replica_tries_again(old_server, store):
    with ThreadPoolExecutor(1) as pool:
        with psycopg.connect(store) as replica:
            replica.execute("LOCK journal IN ACCESS SHARE MODE")
            start = pool.submit(lambda: open_store(store).close())
            waiting = (
                "SELECT count(*) FROM pg_locks WHERE relation = 'journal'::regclass AND NOT granted"
            )
            support.wait_until(lambda: replica.execute(waiting).fetchone()[0])
            replica.execute("LOCK monitors IN ROW EXCLUSIVE MODE")
        start.result()
    finish_and_check(store)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_replicas_migrate_together_while_a_released_one_acks_nothing(
    old_server, store, monkeypatch
):
    monkeypatch.setattr(from_format_1, "_IDS_AT_A_TIME", 1)
    monkeypatch.setattr(merging, "_STEP_BYTES", 1)
    stub, acked, refused_during = support.stub_for(old_server.address), [], []

    def is_refused():
        try:
            wire.send(stub, "live", predictions={"ids": [str(len(acked))], "scores": [0.9]})
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            return True
        acked.append(str(len(acked)))
        return False

    assert not is_refused()
    with ThreadPoolExecutor(3) as pool:
        starts = [pool.submit(lambda: open_store(store).close()) for _ in range(3)]
        while not all(start.done() for start in starts):
            refused_during.append(is_refused())
        for start in starts:
            start.result()
    assert any(refused_during) and is_refused()
    assert len(runs_of(store, "m")) < BATCHES
    finish_and_check(store)
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        ids = [*acked, str(len(acked))]
        assert client.monitor("live").send([0.9] * len(ids), ids=ids).duplicates == len(acked)
        assert client.monitor("live").report().predictions == len(ids)
    # Were it to clear this away, it would leave behind the pages that it does not know.
    support.run_sql(store, "SET fourfold.format = 2; INSERT INTO deleted VALUES (1)")
    with pytest.raises(psycopg.Error, match="the store has format 2"):
        support.run_sql(store, "DELETE FROM deleted")


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_the_released_client_works_with_this_server(server, released):
    program = """
import sys, fourfold
with fourfold.Client(sys.argv[1]) as client:
    monitor = client.monitor("m")
    for version, score in (("1", 0.9), ("2", 0.1)):
        monitor.log(score, id="a", segments={"version": version})
    monitor.label("a", 1)
    assert client.flush()
    repeats = monitor.send([0.9, 0.5], ids=["a", "a"], segments={"version": ["1", "2"]})
    slices = [part["tp"] for part in monitor.report(by="version").slices]
    print(fourfold.__file__, repeats.duplicates, repeats.rejected, *map(int, slices))
    print(int(monitor.report().predictions))
"""
    command = [sys.executable, "-c", program, server.address]
    path, *figures = subprocess.check_output(command, env=released, text=True, timeout=60).split()
    assert ("released" in path, figures) == (True, ["1", "1", "1", "0", "1"])


def test_ids_that_were_stored_as_spelt_still_meet_their_labels(store, released, tmp_path):
    upper = "123E4567-E89B-12D3-A456-426614174000"
    with (
        support.ServerProcess(tmp_path, "--store", store, environment=released) as old,
        fourfold.Client(old.address) as client,
    ):
        client.monitor("m").send([0.9, 0.1, 0.8], ids=["1.0", upper, "3"])
        client.monitor("m").send_labels(["2.0", "3.0"], [0, 1])
        client.monitor("lists").send_lists([["7.0", "8.0"]], ids=["1.0"])
        client.monitor("lists").send_judgements(["q", "q"], ["8.0", "9.0"], [1, 1])
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        monitor, lists = client.monitor("m"), client.monitor("lists")
        assert monitor.send([0.9, 0.2], ids=["1.0", "2.0"]).duplicates == 1
        monitor.send_labels(["1.0", upper, "3.0"], [1, 0, 1])
        assert [list(row.counts) for row in monitor.report().confusion.rows] == [[2, 0], [0, 2]]
        assert monitor.lookup(upper).predictions[0].score == 0.1
        assert monitor.remove(ids=["1.0"]).predictions == 1
        lists.send_judgements(["1.0"], ["8.0"], [1])
        lists.send_lists([["6.0", "7.0", "8.0", "9.0"]], ids=["q"])
        assert lists.report()["mrr"] == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_what_the_release_was_sent_can_be_mended_and_gain_classes(store, released, clock):
    day = (int(clock()) // 86_400 - 20) * 86_400
    rows = {"scores": [0.9] * 4, "ids": ["a", "", "b", ""], "times": [day] * 2 + [day + 86_400] * 2}
    script = f"""
import fourfold, fourfold_server
with fourfold_server.LocalServer({store!r}) as server, fourfold.Client(server.address) as client:
    with client.monitor("m").upload("file") as upload:
        upload.send(**{rows!r})
    client.apply_monitor("declared", classes=list("abc"))
    for name in ("open", "declared"):
        client.monitor(name).send(predicted=list("abc"))
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | released, check=True)
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        monitor = client.monitor("m")
        monitor.remove(until=day + 86_400, confirm=True)
        for restored in (2, 0):
            with monitor.upload("file") as upload:
                upload.send(**rows)
            assert (upload.result.restored, monitor.report().predictions) == (restored, 4)
        sent = [client.monitor(name).send(predicted=["d"]) for name in ("open", "declared")]
        assert [result.accepted for result in sent] == [1, 0]
