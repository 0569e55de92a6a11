"""Backups, and stores from other versions."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import format_1
import fourfold
from fourfold_server import LocalServer
from fourfold_server.errors import StartupError
from fourfold_server.store import connect
from fourfold_server.store.backup import backup, restore


def test_a_store_of_format_1_and_its_backup_open_whole(store, tmp_path):
    kept = format_1.unpacked(format_1.STORE, tmp_path)
    backup(str(kept), tmp_path / "backup.db")
    restore(tmp_path / "backup.db", store)
    for location in (kept, store):
        format_1.finish_and_check(location)


def test_a_live_store_is_backed_up_and_moves_between_databases(store, postgres, tmp_path):
    clock = format_1.Clock()
    with LocalServer(store, clock=clock) as server:
        format_1.fill(server, clock)
        backup(store, tmp_path / "backup.db")
    for target in (postgres.new_database(), str(tmp_path / "restored.db")):
        restore(tmp_path / "backup.db", target)
        format_1.finish_and_check(target)


def test_nothing_is_overwritten(store, tmp_path):
    with LocalServer(store) as server, fourfold.Client(server.address) as client:
        client.apply_monitor("m")
    backup(store, tmp_path / "backup.db")
    with pytest.raises(StartupError, match="already exists"):
        backup(store, tmp_path / "backup.db")
    with pytest.raises(StartupError, match="already has monitors"):
        restore(tmp_path / "backup.db", store)


def test_a_newer_format_is_refused_untouched(store):
    with LocalServer(store):
        pass
    with closing(connect(store)) as database, database.write() as transaction:
        transaction.run("UPDATE fourfold SET format = 3")
        transaction.run("DROP TABLE id_pages")
    before = Path(store).read_bytes() if "://" not in store else None
    with pytest.raises(StartupError, match="store format 3"), LocalServer(store):
        pass
    with closing(connect(store, read_only=True)) as database, database.read() as transaction:
        assert ("id_pages",) not in transaction.all("{tables}")
    assert before is None or Path(store).read_bytes() == before


def test_another_programs_file_is_refused_untouched(tmp_path):
    database, text = tmp_path / "other.db", tmp_path / "notes.txt"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE orders (id)")
    text.write_text("not a database, but long enough to be mistaken for one" * 10)
    for path, cause in [(database, "another program's tables"), (text, "not a database")]:
        before = path.read_bytes()
        with pytest.raises(StartupError, match=cause), LocalServer(path):
            pass
        assert path.read_bytes() == before
