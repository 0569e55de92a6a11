"""The tables, and the version of their format."""

from fourfold_server.errors import DamagedData, StartupError, Unavailable
from fourfold_server.store.database import Database, Transaction

FORMAT = 1

# `monitor` is always the monitor's id. Ids are random, so that none is ever used twice.
TABLES = {
    # Writers lock their monitor's row, and every commit raises its version.
    "monitors": """(name TEXT PRIMARY KEY, id BIGINT NOT NULL, version BIGINT NOT NULL,
        settings {bytes} NOT NULL, state TEXT NOT NULL)""",
    "segments": "(monitor BIGINT PRIMARY KEY, combinations TEXT NOT NULL)",
    "producers": """(monitor BIGINT, name TEXT, seen BIGINT NOT NULL, ranges TEXT NOT NULL,
        digests {bytes} NOT NULL, PRIMARY KEY (monitor, name))""",
    # What commits added to the counts, until it has been folded into blocks.
    "journal": """(monitor BIGINT, position BIGINT, received BIGINT NOT NULL,
        entries BIGINT NOT NULL, counts {bytes} NOT NULL, PRIMARY KEY (monitor, position))""",
    # The counts of one time bucket and a few segments.
    "blocks": """(monitor BIGINT, shard BIGINT, bucket BIGINT, id BIGINT, entries BIGINT NOT NULL,
        counts {bytes} NOT NULL, PRIMARY KEY (monitor, shard, bucket, id))""",
    "ids": "(hash {bytes} PRIMARY KEY, record {bytes} NOT NULL) {keyed}",
    # The ids that each commit brought, so that expiry needs no second index.
    "arrivals": """(monitor BIGINT, received BIGINT, id BIGINT, hashes {bytes} NOT NULL,
        PRIMARY KEY (monitor, received, id))""",
    # Deleted monitors whose rows have yet to be cleared away.
    "deleted": "(monitor BIGINT PRIMARY KEY)",
}
# The tables in which each row is one monitor's, and is found by its id.
MONITOR_TABLES = ("segments", "producers", "journal", "blocks", "arrivals")


def prepare(database: Database) -> None:
    """Create the tables if there are none. Change nothing in a store that is not ours."""
    try:
        with database.read() as transaction:
            exists = has_format(transaction, database.name)
        with database.write() as transaction:
            transaction.run("{alone}")
            if not exists and not has_format(transaction, database.name):
                create(transaction)
    except (DamagedData, Unavailable) as error:
        raise StartupError(f"cannot open {database.name}: {error}") from error


def try_writing(database: Database) -> None:
    """Commit a write that changes nothing, to learn whether the store takes any."""
    with database.write() as transaction:
        for _ in range(2):  # SQLite would skip an update to the same value.
            transaction.run("UPDATE fourfold SET format = -format")


def create(transaction: Transaction) -> None:
    transaction.run("CREATE TABLE fourfold (format BIGINT NOT NULL)")
    transaction.run("INSERT INTO fourfold VALUES (?)", FORMAT)
    for name, columns in TABLES.items():
        transaction.run(f"CREATE TABLE {name} {columns}")
    transaction.run("{as_is}")


def has_format(transaction: Transaction, name: str) -> bool:
    """True for a store of this format and False for an empty one. Any other is an error."""
    tables = {table for (table,) in transaction.all("{tables}")}
    if not tables:
        return False
    if "fourfold" not in tables:
        raise StartupError(f"{name} holds another program's tables; give fourfold an empty one")
    (found,) = transaction.one("SELECT format FROM fourfold")
    if found != FORMAT:
        raise StartupError(
            f"{name} has store format {found} and this fourfold reads format {FORMAT}; upgrade it"
        )
    return True
