"""The mechanism of migrations, with a made-up format that follows the present one.

Its migration makes a table, and then adds one to each monitor's count of dropped rows, a monitor
at a time. So a step that is skipped or repeated shows in a report.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Barrier

import pytest

import fourfold
from fourfold_server import LocalServer, store_format
from fourfold_server.errors import StartupError
from fourfold_server.store import connect, open_store
from fourfold_server.store.backup import backup, restore
from fourfold_server.store.migrations.steps import MIGRATIONS, Migration

PRESENT = store_format.FORMAT
MONITORS = ("a", "b", "c")
STEPS = len(MONITORS) + 2
NOTES = "(note TEXT)"


class Killed(Exception):
    pass


def step(transaction, last):
    if last is None:
        transaction.run(f"CREATE TABLE notes {NOTES}")
        return ""
    row = transaction.one("SELECT name, state FROM monitors WHERE name > ? ORDER BY name", last)
    if row is None:
        return None
    name, state = row[0], json.loads(row[1])
    state["dropped"] += 1
    transaction.run("UPDATE monitors SET state = ? WHERE name = ?", json.dumps(state), name)
    return name


@contextmanager
def next_release(failing_at=None, formats=1):
    """Yields the progress that each step began from. A failure comes after its step's work."""
    begun = []

    def watched(transaction, last):
        begun.append(last)
        progress = step(transaction, last)
        if len(begun) == failing_at:
            raise Killed
        return progress

    def emptied(transaction, _):
        transaction.run("DELETE FROM notes")

    tables = {**store_format.TABLES, "notes": NOTES}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MIGRATIONS, PRESENT, Migration(store_format.TABLES, watched))
        if formats == 2:
            patch.setitem(MIGRATIONS, PRESENT + 1, Migration(tables, emptied))
        patch.setattr(store_format, "FORMAT", PRESENT + formats)
        patch.setattr(store_format, "TABLES", tables)
        yield begun


def fill(store):
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        for name in MONITORS:
            client.monitor(name).send([0.2, 0.9], [0, None], ids=["x", "y"])


@pytest.fixture
def old_store(store):
    fill(store)
    return store


def format_and_tables(store):
    with closing(connect(str(store), read_only=True)) as database, database.read() as transaction:
        tables = {name for (name,) in transaction.all("{tables}")} - {"fourfold"}
        return transaction.one("SELECT format FROM fourfold")[0], tables


def check_served(store, times_migrated):
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        for monitor in map(client.monitor, MONITORS):
            monitor.send_labels(["y"], [1])
            report = monitor.report()
            assert (report["tn"], report["tp"], report.status.dropped) == (1, 1, times_migrated)
    assert format_and_tables(store) == (store_format.FORMAT, set(store_format.TABLES))


@pytest.mark.parametrize("formats", [1, 2])
def test_a_server_migrates_at_its_start_and_only_once(old_store, formats):
    with next_release(formats=formats) as begun:
        check_served(old_store, times_migrated=1)
        open_store(old_store).close()
    assert begun == [None, "", *MONITORS]


def test_a_new_store_needs_no_migration(store):
    with next_release() as begun:
        open_store(store).close()
        assert format_and_tables(store) == (PRESENT + 1, set(store_format.TABLES))
    assert not begun


@pytest.mark.parametrize("failing_at", range(1, STEPS + 1))
def test_a_migration_resumes_at_the_step_that_failed(old_store, failing_at):
    with next_release(failing_at) as begun:
        with pytest.raises(Killed):
            open_store(old_store)
        check_served(old_store, times_migrated=1)
    assert len(begun) == STEPS + 1
    assert begun[failing_at] == begun[failing_at - 1]


def test_replicas_that_start_together_take_each_step_once(old_store):
    if "://" not in old_store:  # A file has one server, so the others must not touch it.
        with closing(connect(old_store)), next_release() as begun:
            with pytest.raises(StartupError, match="another fourfold server"):
                open_store(old_store)
            assert (begun, format_and_tables(old_store)[0]) == ([], PRESENT)
        return
    together = Barrier(4)

    def start(_):
        together.wait()
        open_store(old_store).close()
        return format_and_tables(old_store)

    with next_release() as begun, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [(PRESENT + 1, set(store_format.TABLES))] * 4
        check_served(old_store, times_migrated=1)
    assert begun == [None, "", *MONITORS]


def test_an_old_backup_is_migrated_on_restore_and_stays_as_it_was(store, tmp_path):
    fill(source := str(tmp_path / "source.db"))
    backup(source, kept := tmp_path / "kept.db")
    before = kept.read_bytes()
    with next_release():
        assert restore(kept, store) == []
        assert format_and_tables(store)[0] == PRESENT + 1
        check_served(store, times_migrated=1)
    assert kept.read_bytes() == before


def test_an_old_store_is_backed_up_in_its_own_format(old_store, tmp_path):
    with next_release() as begun:
        assert backup(old_store, tmp_path / "copy.db") == []
    assert not begun
    assert format_and_tables(old_store)[0] == PRESENT
    check_served(str(tmp_path / "copy.db"), times_migrated=0)


def test_a_half_migrated_store_is_backed_up_in_the_earlier_format(old_store, tmp_path):
    with next_release(failing_at=2):
        with pytest.raises(Killed):
            open_store(old_store)
        assert backup(old_store, tmp_path / "copy.db") == []
    with pytest.raises(StartupError, match=f"has store format {PRESENT + 1}"):
        open_store(old_store)
    check_served(str(tmp_path / "copy.db"), times_migrated=0)
