"""Pages of an SQLite file that are overwritten, as by a failing disk."""

import sqlite3
import subprocess
from contextlib import closing

import grpc
import numpy as np
import pytest

import format_1_wide
import fourfold
import support
from format_1 import unpacked
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.errors import StartupError
from operations.rig import Scrape

ROWS, PAGE = 20_000, 8_192
IDS = np.arange(ROWS)


@pytest.fixture
def store(tmp_path):
    """`bad` has counts that run over many pages, and `good` has a few."""
    path = tmp_path / "fourfold.db"
    with LocalServer(path) as server, fourfold.Client(server.address) as client:
        client.monitor("bad").send(np.random.default_rng(0).random(ROWS))
        client.monitor("good").send(np.full(ROWS, 0.9), ids=IDS)
    return path


def overwrite(path, content, place, junk):
    """Put `junk` at `place` in the page that holds the middle of a value that `content` selects."""
    with closing(sqlite3.connect(path)) as connection:
        (value,) = connection.execute(content).fetchone()
    data = bytearray(path.read_bytes())
    sample = value if len(value) < 100 else value[len(value) // 2 :][:16]
    start = data.rindex(sample) // PAGE * PAGE + place
    data[start : start + len(junk)] = junk
    path.write_bytes(data)


def back_up(store):
    target = store.with_name(support.unique_name())
    command = [support.FOURFOLD, "backup", target, "--store", store]
    return target, subprocess.run(command, capture_output=True, text=True, timeout=60)


def labelled_after_labelling(store):
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        client.monitor("good").send_labels(IDS, np.ones(ROWS, int))
        return client.monitor("good").report().labelled, len(client.list_monitors())


@pytest.mark.parametrize("place", [0, 100], ids=["its link to the next", "its content"])
def test_a_damaged_page_of_one_monitor_costs_no_other(store, place):
    overwrite(store, "SELECT counts FROM journal ORDER BY length(counts) DESC", place, b"\xff" * 8)
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        with pytest.raises(grpc.RpcError, match="DATA_LOSS"):
            support.stub_for(server.address).GetReport(
                pb.GetReportRequest(selection={"monitor": "bad"})
            )
        scrape = Scrape(server)
        assert scrape.value("predictions", monitor="good", window="all") == ROWS
        assert (scrape.value("monitor_up", monitor="bad"), scrape.value("store_up")) == (0, 1)

        partial, outcome = back_up(store)
        assert outcome.returncode == 2
        assert "left out: monitor 'bad'" in outcome.stderr

        client.delete_monitor("bad")
        server.run_upkeep()
        whole, outcome = back_up(store)
        assert outcome.returncode == 0
        client.monitor("bad").send([0.9])
        assert client.monitor("bad").report().predictions == 1
    assert labelled_after_labelling(partial) == labelled_after_labelling(whole) == (ROWS, 1)


def test_a_damaged_page_of_ids_costs_a_backup_only_that_monitors_ids(store):
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        client.monitor("bad").send(np.full(ROWS, 0.9), ids=IDS)
    overwrite(store, "SELECT data FROM id_pages ORDER BY key DESC LIMIT 1 OFFSET 400", 0, b"\xff")
    copy, outcome = back_up(store)
    assert outcome.returncode == 2
    assert "left out: the ids of monitor 'bad'" in outcome.stderr
    assert labelled_after_labelling(copy) == (ROWS, 2)
    with LocalServer(copy) as server, fourfold.Client(server.address) as client:
        assert client.monitor("bad").send([0.9], ids=[0]).duplicates == 0
        report = client.monitor("bad").report()
    assert (report.predictions, report.status.waiting) == (2 * ROWS + 1, 1)


def test_damaged_ids_of_format_1_stop_the_migration_and_a_backup_saves_the_rest(
    tmp_path, tmp_path_factory
):
    def waiting(store):
        with (
            LocalServer(store, clock=lambda: format_1_wide.END) as server,
            fourfold.Client(server.address) as client,
        ):
            return sum(client.monitor(m).report().status.waiting for m in format_1_wide.MONITORS)

    before = waiting(unpacked(format_1_wide.STORE, tmp_path_factory.mktemp("whole")))
    store = unpacked(format_1_wide.STORE, tmp_path)
    overwrite(store, "SELECT CAST(hash || record AS BLOB) FROM ids LIMIT 1 OFFSET 999", 0, b"\xff")
    with pytest.raises(StartupError, match=r"damaged.*`fourfold backup`"):
        waiting(store)
    copy, outcome = back_up(store)
    assert outcome.returncode == 2
    assert "% of the ids of every monitor" in outcome.stderr
    assert 0.8 * before < waiting(copy) < before
