"""SQLite: one server for each file, one writing connection, and any number of reading ones."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import filelock

from fourfold_server.errors import DamagedData, StartupError
from fourfold_server.store.database import Database, StoreFailed, Transaction

_LOG_BYTES = 256 << 20
_OLDEST_VERSION = (3, 34)  # That of RHEL 9, and the oldest that is tested.


class _Transaction(Transaction):
    dialect = {  # noqa: RUF012
        "numbers": "json_each(?)",
        "listed": "json_group_array",
        "bytes": "BLOB",
        "locked": "",
        "row_key": "INTEGER",
        "fence": "SELECT 1",
        "retire": "DROP TABLE",
        "tables": "SELECT name FROM sqlite_master WHERE type = 'table'",
        "as_is": "SELECT 1",
        "impatient": "SELECT 1",
        "alone": "SELECT 1",
    }

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.purges_log = False

    def run(self, sql: str, *parameters: object) -> int:
        return self.each(sql, *parameters).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql.format_map(self.dialect), rows)

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return self.each(sql, *parameters).fetchall()

    def each(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._connection.execute(sql.format_map(self.dialect), parameters)

    def shred(self, sql: str, *parameters: object) -> int:
        # Only for this statement: it would double what the journal of counts writes.
        self.run("PRAGMA secure_delete = ON")
        try:
            return self.run(sql, *parameters)
        finally:
            self.run("PRAGMA secure_delete = FAST")

    def purge_log(self) -> None:
        self.purges_log = True

    def joined(self, rows: str, *parameters: object) -> bytes:
        if sqlite3.sqlite_version_info < (3, 37):  # Its group_concat stops at the first zero byte.
            (text,) = self.one(f"SELECT group_concat(hex(data), '') FROM {rows}", *parameters)
            return bytes.fromhex(text or "")
        return (
            self.one(f"SELECT CAST(group_concat(data, '') AS BLOB) FROM {rows}", *parameters)[0]
            or b""
        )

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with _failures():
            self.run("SAVEPOINT attempt")
            try:
                yield
            except BaseException:
                if self._connection.in_transaction:  # A full disk undoes the whole of it.
                    self.run("ROLLBACK TO attempt")
                raise
            self.run("RELEASE attempt")


class Sqlite(Database):
    def __init__(self, path: str, read_only: bool) -> None:
        _check_library()
        self.name = path
        self._path = Path(path).resolve()
        self._readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        self._writer: sqlite3.Connection | None = None
        self._writing = threading.Lock()
        self._resources = ExitStack()
        self._log = Path(f"{self._path}-wal")
        self._is_purge_due = self._log.exists()  # A server may have been killed before its purge.
        if read_only:
            return
        if not self._path.parent.is_dir():
            raise StartupError(f"cannot open the store {path}: its folder does not exist")
        try:
            lock = filelock.FileLock(f"{self._path}-lock", blocking=False, thread_local=False)
            self._resources.enter_context(lock)
            self._connect("rwc").close()
        except filelock.Timeout as error:
            raise StartupError(f"another fourfold server is using the store {path}") from error
        except (OSError, sqlite3.Error) as error:
            self.close()
            raise StartupError(f"cannot open the store {path}: {error}") from error

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with _failures():
            try:
                connection = self._readers.get_nowait()
            except Empty:
                connection = self._connect("ro")
            try:
                connection.execute("BEGIN")
                yield _Transaction(connection)
                connection.rollback()  # A commit would fail if a damaged page has been read.
            except BaseException:
                # A cursor left half read would pin this view for the next reader.
                connection.close()
                raise
            self._readers.put(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._writing, _failures():
            # Opened late, because these settings change a file that might turn out not to be ours.
            if self._writer is None:
                writer = self._connect("rw")
                self._resources.callback(writer.close)
                writer.executescript(
                    "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    f"PRAGMA cache_size = -32000; PRAGMA journal_size_limit = {_LOG_BYTES};"
                    "PRAGMA wal_autocheckpoint = 4000; PRAGMA temp_store = MEMORY;"
                    "PRAGMA busy_timeout = 500; PRAGMA secure_delete = FAST"
                )
                self._writer = writer
            self._writer.execute("BEGIN IMMEDIATE")
            with self._writer:
                yield (transaction := _Transaction(self._writer))
                self._is_purge_due |= transaction.purges_log

    def is_synchronous(self) -> None:
        return None

    def tidy(self) -> None:
        with self._writing, _failures():
            if not (self._writer and self._log.exists()):
                return
            if self._is_purge_due:
                [(is_busy, *_)] = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._is_purge_due = bool(is_busy)
            elif self._log.stat().st_size > _LOG_BYTES:
                # While readers overlap, the log never gets its chance to start over.
                self._writer.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def reclaim(self, size: int) -> None:
        """SQLite uses free pages again by itself."""

    def close(self) -> None:
        while not self._readers.empty():
            self._readers.get().close()
        with self._writing:
            self._resources.close()


def _check_library() -> None:
    """Raise unless the SQLite that this Python was built with can run every statement here."""
    found, way_out = f"this Python has SQLite {sqlite3.sqlite_version}", "use another Python"
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        oldest = ".".join(map(str, _OLDEST_VERSION))
        raise StartupError(f"{found}, and fourfold needs {oldest} or later; {way_out}")
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT * FROM json_each('[]')")
    except sqlite3.OperationalError:
        raise StartupError(f"{found}, built without its JSON functions; {way_out}") from None


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        # The other subclasses are mistakes in the SQL, not trouble with the file.
        if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
            raise
        name = getattr(error, "sqlite_errorname", "")
        # Text that is not UTF-8 is found by Python, and so has no name.
        if not name or name.startswith(("SQLITE_CORRUPT", "SQLITE_IOERR_READ")):
            raise DamagedData(f"a page of the store is damaged: {error}") from error
        raise StoreFailed(f"the store failed: {error}") from error
