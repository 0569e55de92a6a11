"""PostgreSQL, shared by any number of replicas."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self
from uuid import uuid4

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from fourfold_server.errors import DamagedData, StartupError
from fourfold_server.store.database import Database, Raced, StoreFailed, StoreTimedOut, Transaction
from fourfold_server.store_format import FORMAT

_SESSION = f"""
    SET fourfold.format = {FORMAT};
    -- An ack must mean durable. `remote_apply` already waits for more than that.
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET lock_timeout = '30s';
    SET statement_timeout = '120s';
    -- A frozen replica must not keep a monitor locked.
    SET idle_in_transaction_session_timeout = '10s';
    -- Every statement here goes by primary key, whatever a young table's statistics suggest.
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off; SET jit = off
"""
_NETWORK = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
# The table of ids is vacuumed once so much of it is dead. A large one is left to autovacuum.
_FEWEST_DEAD_BYTES, _DEAD_SHARE, _LARGEST_VACUUMED = 16 << 20, 0.05, 8 << 30
# Only these can hold every name. SQL_ASCII keeps the bytes that it is given.
_ENCODINGS = ("UTF8", "SQL_ASCII")


class _Transaction(Transaction):
    dialect = {  # noqa: RUF012
        "numbers": "(SELECT n - 1 AS key, value FROM "
        "unnest(translate(?, '[]', '{}')::bigint[]) WITH ORDINALITY AS e(value, n))",
        "listed": "json_agg",
        "bytes": "BYTEA",
        "locked": "FOR UPDATE",
        "row_key": "BIGINT",
        # The first release takes this error for an outage, and a missing table for a bad batch.
        "fence": f"""CREATE OR REPLACE FUNCTION fourfold_fence() RETURNS trigger AS $$ BEGIN
                IF current_setting('fourfold.format', true) IS DISTINCT FROM '{FORMAT}' THEN
                    RAISE insufficient_privilege USING MESSAGE = 'the store has format {FORMAT}';
                END IF;
                RETURN NULL;
            END $$ LANGUAGE plpgsql;
            DROP TRIGGER IF EXISTS fence ON monitors;
            CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON monitors
                EXECUTE FUNCTION fourfold_fence();
            DROP TRIGGER IF EXISTS fence ON deleted;
            CREATE TRIGGER fence BEFORE DELETE ON deleted EXECUTE FUNCTION fourfold_fence()""",
        "retire": "TRUNCATE",
        "tables": "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()",
        "as_is": "ALTER TABLE journal ALTER counts SET STORAGE EXTERNAL;"
        "ALTER TABLE blocks ALTER counts SET STORAGE EXTERNAL;"
        "ALTER TABLE IF EXISTS bundles ALTER counts SET STORAGE EXTERNAL;"
        "ALTER TABLE IF EXISTS id_pages ALTER data SET STORAGE EXTERNAL,"
        " SET (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05)",
        "impatient": "SET LOCAL lock_timeout = '50ms'",
        "alone": "SELECT pg_advisory_xact_lock(hashtext('fourfold'))",
    }

    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection

    def _native(self, sql: str) -> bytes:
        return sql.format_map(self.dialect).replace("?", "%s").encode()

    def run(self, sql: str, *parameters: object) -> int:
        return self._connection.execute(self._native(sql), parameters).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.cursor().executemany(self._native(sql), rows)

    def all(self, sql: str, *parameters: object) -> list[Any]:
        return self._connection.execute(self._native(sql), parameters, binary=True).fetchall()

    def each(self, sql: str, *parameters: object) -> Iterator[Any]:
        with self._connection.cursor(uuid4().hex, binary=True) as cursor:
            cursor.execute(self._native(sql), parameters)
            # Rows may be huge or tiny, so the size of a fetch follows that of the last.
            count = 8
            while rows := cursor.fetchmany(count):
                yield from rows
                if len(rows) < count:
                    break
                size = sum(len(v) if isinstance(v, bytes) else 8 for row in rows for v in row)
                count = max(1, min(count * 4, count * (8 << 20) // size, 20_000))

    def joined(self, rows: str, *parameters: object) -> bytes:
        return self.one(f"SELECT string_agg(data, '') FROM {rows}", *parameters)[0] or b""

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with _failures(), self._connection.transaction():
            yield


class _ToPrimary(psycopg.Connection[Any]):
    """Connects to the host that takes writes, or else to a read-only primary, for queries' sake.

    Never to a standby, which could answer without rows that have been acknowledged.
    """

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        options["target_session_attrs"] = "read-write"
        try:
            return super().connect(conninfo, **options)
        except psycopg.OperationalError as error:
            if "read-only" not in str(error):
                raise
        options["target_session_attrs"] = "primary"
        return super().connect(conninfo, **options)


class Postgres(Database):
    def __init__(self, url: str, read_only: bool) -> None:
        try:
            options: dict[str, Any] = {**_NETWORK, **conninfo_to_dict(url)}
        except psycopg.Error:
            # The parser's own message quotes the URL, password and all.
            raise StartupError(
                "the PostgreSQL URL is malformed; percent-encode its password"
            ) from None
        if "@" in f"{options.get('host')}{options.get('port')}{options.get('dbname')}":
            raise StartupError("the PostgreSQL URL has a stray @; percent-encode its password")
        self.name = f"PostgreSQL database {options.get('dbname', '')}".strip()
        connection_class = psycopg.Connection if read_only else _ToPrimary
        options |= {"autocommit": True, "client_encoding": "utf8"}
        try:
            with connection_class.connect(**options) as connection:
                encoding = connection.info.parameter_status("server_encoding")
                is_new = not _Transaction(connection).all("{tables}")
        except psycopg.Error as error:
            raise StartupError(f"cannot connect to PostgreSQL: {_first_line(error)}") from None
        if is_new and encoding not in _ENCODINGS:
            raise StartupError(f"{self.name} is in {encoding}; create it with ENCODING 'UTF8'")
        self._dead_bytes = 0
        self._pool = ConnectionPool(
            connection_class=connection_class,
            kwargs=options,
            min_size=1,
            max_size=8,
            timeout=5,
            configure=_configure,
            check=ConnectionPool.check_connection,
            # Past this the pool gives up backing off, and the next request tries afresh.
            reconnect_timeout=3,
            open=True,
        )

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.write() as transaction:
            transaction.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            transaction.run("SET LOCAL idle_in_transaction_session_timeout = '120s'")
            yield transaction

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with _failures(), self._pool.connection() as connection:
            try:
                with connection.transaction():
                    yield _Transaction(connection)
            except errors.ReadOnlySqlTransaction:
                connection.close()  # It leads to a former primary. The pool will dial again.
                raise

    def is_synchronous(self) -> bool:
        with self.read() as transaction:
            standbys, fsync = transaction.one(
                "SELECT current_setting('synchronous_standby_names'), current_setting('fsync')"
            )
        return bool(standbys) and fsync == "on"

    def tidy(self) -> None:
        """Autovacuum does it."""

    def reclaim(self, size: int) -> None:
        """Autovacuum looks once a minute, in which a bulk load rewrites a small table twice."""
        self._dead_bytes += size
        if self._dead_bytes < _FEWEST_DEAD_BYTES:
            return
        with _failures(), self._pool.connection() as connection:
            (table,) = _Transaction(connection).one("SELECT pg_relation_size('id_pages')")
            if table < _LARGEST_VACUUMED and self._dead_bytes > table * _DEAD_SHARE:
                self._dead_bytes = 0
                connection.execute("VACUUM (SKIP_LOCKED, TRUNCATE false) id_pages")

    def close(self) -> None:
        self._pool.close()


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (errors.DataCorrupted, errors.IndexCorrupted) as error:
        raise DamagedData(f"a page of the store is damaged: {_first_line(error)}") from error
    except (errors.LockNotAvailable, errors.QueryCanceled) as error:
        raise StoreTimedOut(f"the store timed out: {_first_line(error)}") from error
    except errors.DeadlockDetected as error:
        raise Raced("another replica needed the same locks") from error
    except errors.ProgramLimitExceeded:
        raise  # It comes of one statement, and says nothing of the store.
    except (
        psycopg.OperationalError,
        psycopg.InternalError,
        errors.InsufficientPrivilege,
        errors.InvalidSchemaName,
        errors.UndefinedTable,  # While a dump is being restored.
    ) as error:
        raise StoreFailed(f"the store failed: {_first_line(error)}") from error


def _configure(connection: psycopg.Connection) -> None:
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    connection.execute(_SESSION)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
