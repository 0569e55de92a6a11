"""Copying a whole store, as it stood at one moment. A backup is itself an SQLite store.

Damage costs only what it touches: the rest is copied, and the caller is told what was left out.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fourfold_server import store_format
from fourfold_server.errors import DamagedData, StartupError, Unavailable
from fourfold_server.id_state import IdIndex
from fourfold_server.names import quoted
from fourfold_server.state import StoredMonitor
from fourfold_server.store import connect, monitors, open_store, schema
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids.pages import keys_of_space
from fourfold_server.store.migrations.steps import PROGRESS_TABLE
from fourfold_server.store_format import ID_BYTES
from fourfold_server.tally import codec

_PORTION_BYTES = 8 << 20
_BYTES_PER_ROW = 200  # What Python takes for a row, beside its last and largest value.
_HASHES = 1 << 8 * ID_BYTES
# About a page's worth of ids in a store that holds a hundred million.
_NARROWEST_RANGE = _HASHES >> 20


def backup(store: str, target: Path) -> list[str]:
    """Copy a store, which may be in use, to a new file that appears only when complete.

    Returns what had to be left out for damage.
    """
    if target.exists():
        raise StartupError(f"{target} already exists; a backup never overwrites a file")
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".fourfold-") as folder:
            partial = Path(folder, "backup.db")
            left_out = _copy(store, str(partial))
            partial.rename(target)
    except OSError as error:
        raise StartupError(f"cannot write {target}: {error.strerror}") from error
    return left_out


def restore(source: Path, store: str) -> list[str]:
    """Copy a backup into a store that has no monitors, in one transaction.

    Returns what had to be left out for damage.
    """
    with _reading(str(source)) as (_, format_):
        pass
    if format_ == store_format.FORMAT:
        return _copy(str(source), store)
    with TemporaryDirectory() as folder:  # Migrated in a copy, so that the backup stays as it is.
        left_out = _copy(str(source), migrated := str(Path(folder, "migrated.db")))
        open_store(migrated).close()
        return left_out + _copy(migrated, store)


@contextmanager
def _reading(source: str) -> Iterator[tuple[Transaction, int]]:
    """One view of a store, and its format."""
    if "://" not in source and not Path(source).is_file():
        raise StartupError(f"there is no store at {source}")
    try:
        with closing(connect(source, read_only=True)) as origin, origin.read() as reading:
            if not (format_ := schema.format_of(reading, origin.name)):
                raise StartupError(f"{origin.name} is empty")
            is_half_migrated = (PROGRESS_TABLE,) in reading.all("{tables}")
            yield reading, format_ - is_half_migrated
    except (DamagedData, Unavailable) as error:
        raise StartupError(f"nothing was copied: {error}") from error


def _copy(source: str, target: str) -> list[str]:
    """The copy has the source's format, so the release that wrote that can still open it."""
    with _reading(source) as (reading, format_), closing(connect(target)) as destination:
        schema.create_if_empty(destination, format_)
        with destination.write() as writing:
            if writing.one("SELECT 1 FROM monitors LIMIT 1"):
                raise StartupError(f"{destination.name} already has monitors")
            if schema.format_of(writing, destination.name) != format_:
                raise StartupError(f"{destination.name} is of an earlier format; give an empty one")
            return _Copier(reading, writing).copy_all(schema.tables_of(format_))


class _Copier:
    def __init__(self, reading: Transaction, writing: Transaction) -> None:
        self._reading, self._writing = reading, writing

    def copy_all(self, tables: Collection[str]) -> list[str]:
        for table in tables:
            self._writing.run(f"DELETE FROM {table}")
        readable = {m.settings.name: m for m in monitors.load_all(self._reading)}
        left_out = []
        for name in monitors.names(self._reading):
            if name not in readable or not self._copy_monitor(readable[name], tables):
                left_out.append(f"monitor {quoted(name)}")
            elif "id_pages" in tables and not self._copy_runs(readable[name]):
                left_out.append(f"the ids of monitor {quoted(name)}")
        if "ids" in tables and (lost := self._copy_ids(0, _HASHES)):
            left_out.append(f"{100 * lost / _HASHES:.2g}% of the ids of every monitor")
        return left_out

    def _copy_monitor(self, monitor: StoredMonitor, tables: Collection[str]) -> bool:
        of_any_format = (*schema.MONITOR_TABLES, "segments", "arrivals")
        own = [table for table in of_any_format if table in tables]
        rows = [(table, "monitor = ?", monitor.id) for table in own]
        return self._copy(("monitors", "name = ?", monitor.settings.name), *rows)

    def _copy_runs(self, monitor: StoredMonitor) -> bool:
        """Older runs alone would bring back outdated records, so it is all of them or none."""
        if (space := monitor.state.ids.space) is None or self._copy(
            ("id_spaces", "space = ?", space),
            ("id_pages", "key BETWEEN ? AND ? ORDER BY key", *keys_of_space(space)),
        ):
            return True
        monitor.state.ids = IdIndex()
        monitors.save(self._writing, monitor)
        return False

    def _copy_ids(self, start: int, stop: int) -> int:
        """Copy a range of format 1's ids, narrowing in on any damage. Returns how much is lost."""
        first, last = (number.to_bytes(ID_BYTES) for number in (start, stop - 1))
        if self._copy(("ids", "hash BETWEEN ? AND ?", first, last)):
            return 0
        if stop - start <= _NARROWEST_RANGE:
            return stop - start
        middle = (start + stop) // 2
        return self._copy_ids(start, middle) + self._copy_ids(middle, stop)

    def _copy(self, *selections: tuple[Any, ...]) -> bool:
        """Copy all of these rows, or none if any is damaged.

        Each selection is a table, a condition and its parameters.
        """
        try:
            with self._writing.attempt(), self._reading.attempt():
                for table, condition, *parameters in selections:
                    sql = f"SELECT * FROM {table} WHERE {condition}"
                    self._insert(table, self._reading.each(sql, *parameters))
        except DamagedData:
            return False
        return True

    def _insert(self, table: str, rows: Iterable[Any]) -> None:
        for portion in _in_portions(rows):
            if table in ("journal", "blocks"):
                for *_, counts in portion:
                    codec.verify(counts)
            marks = ", ".join("?" * len(portion[0]))
            self._writing.run_many(f"INSERT INTO {table} VALUES ({marks})", portion)


def _in_portions(rows: Iterable[Any]) -> Iterator[list[Any]]:
    portion, size = [], 0
    for row in rows:
        portion.append(row)
        size += _BYTES_PER_ROW + (len(row[-1]) if isinstance(row[-1], bytes | str) else 0)
        if size > _PORTION_BYTES:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
