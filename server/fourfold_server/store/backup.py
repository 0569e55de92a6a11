"""Copying a whole store, as it stood at one moment. A backup is itself an SQLite store."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fourfold_server.errors import StartupError, Unavailable
from fourfold_server.store import connect, schema
from fourfold_server.store.database import Transaction


def backup(store: str, target: Path) -> None:
    """Copy a store, which may be in use, to a new file. The file appears only when complete."""
    if target.exists():
        raise StartupError(f"{target} already exists; a backup never overwrites a file")
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".fourfold-") as folder:
            partial = Path(folder, "backup.db")
            _copy(store, str(partial))
            partial.rename(target)
    except OSError as error:
        raise StartupError(f"cannot write {target}: {error.strerror}") from error


def restore(source: Path, store: str) -> None:
    """Copy a backup into a store that has no monitors, in one transaction."""
    _copy(str(source), store)


def _copy(source: str, target: str) -> None:
    if "://" not in source and not Path(source).is_file():
        raise StartupError(f"there is no store at {source}")
    try:
        with closing(connect(source, read_only=True)) as origin, origin.read() as reading:
            if not schema.has_format(reading, origin.name):
                raise StartupError(f"{origin.name} is empty")
            with closing(connect(target)) as destination:
                schema.prepare(destination)
                with destination.write() as writing:
                    if writing.one("SELECT 1 FROM monitors LIMIT 1"):
                        raise StartupError(f"{destination.name} already has monitors")
                    for table in schema.TABLES:
                        _copy_table(table, reading, writing)
    except Unavailable as error:
        raise StartupError(f"nothing was copied: {error}") from error


def _copy_table(table: str, reading: Transaction, writing: Transaction) -> None:
    writing.run(f"DELETE FROM {table}")
    for rows in _in_portions(reading.each(f"SELECT * FROM {table}")):
        writing.run_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _in_portions(rows: Iterator[Any]) -> Iterator[list[Any]]:
    portion, size = [], 0
    for row in rows:
        portion.append(row)
        size += 200 + (len(row[-1]) if isinstance(row[-1], bytes | str) else 0)
        if size > 8 << 20:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
