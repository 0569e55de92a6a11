"""Creating the tables, and telling which format a store has."""

from collections.abc import Mapping

from fourfold_server import store_format
from fourfold_server.errors import DamagedData, StartupError, Unavailable
from fourfold_server.store.database import Database, Transaction
from fourfold_server.store.migrations.steps import MIGRATIONS, migrate

# The tables in which each row is one monitor's, and is found by its id. Bundles are left out,
# as they can be made anew.
MONITOR_TABLES = ("segment_log", "producers", "positions", "journal", "blocks")


def tables_of(format_: int) -> Mapping[str, str]:
    return store_format.TABLES if format_ == store_format.FORMAT else MIGRATIONS[format_].tables


def prepare(database: Database) -> None:
    """Create the tables, or migrate them. Change nothing in a store that is not ours."""
    try:
        create_if_empty(database, store_format.FORMAT)
        try:
            migrate(database)
        except DamagedData as error:
            raise DamagedData(
                f"{error}; `fourfold backup` saves all that can be read, so serve or restore that"
            ) from error
    except (DamagedData, Unavailable) as error:
        raise StartupError(f"cannot open {database.name}: {error}") from error


def create_if_empty(database: Database, format_: int) -> None:
    with database.read() as transaction:
        if format_of(transaction, database.name):
            return
    with database.write() as transaction:
        transaction.run("{alone}")
        if not format_of(transaction, database.name):
            transaction.run("CREATE TABLE fourfold (format BIGINT NOT NULL)")
            transaction.run("INSERT INTO fourfold VALUES (?)", format_)
            for name, columns in tables_of(format_).items():
                transaction.run(f"CREATE TABLE {name} {columns}")
            transaction.run("{as_is}")


def try_writing(database: Database) -> None:
    """Commit a write that changes nothing, to learn whether the store takes any."""
    with database.write() as transaction:
        transaction.run("UPDATE monitors SET version = 0 WHERE false")  # Waits as a commit would.
        for _ in range(2):  # SQLite would skip an update to the same value.
            transaction.run("UPDATE fourfold SET format = -format")


def format_of(transaction: Transaction, name: str) -> int | None:
    """None for an empty store. One that this release cannot read is an error."""
    tables = {table for (table,) in transaction.all("{tables}")}
    if not tables:
        return None
    if "fourfold" not in tables:
        raise StartupError(f"{name} holds another program's tables; give fourfold an empty one")
    found: int = transaction.one("SELECT format FROM fourfold")[0]
    if found != (ours := store_format.FORMAT) and found not in MIGRATIONS:
        raise StartupError(
            f"{name} has store format {found} and this fourfold reads format {ours}; upgrade it"
        )
    return found
