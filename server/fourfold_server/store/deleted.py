"""Clearing away the rows of deleted monitors, a little in each transaction."""

from collections.abc import Iterator

from fourfold_server.errors import DamagedData
from fourfold_server.store import ids
from fourfold_server.store.database import Database, Transaction
from fourfold_server.store.schema import MONITOR_TABLES


def monitor_ids(transaction: Transaction) -> list[int]:
    return [monitor for (monitor,) in transaction.all("SELECT monitor FROM deleted")]


def clear(database: Database, monitor: int) -> Iterator[None]:
    """Yields between transactions. Rows on damaged pages cannot be removed, and stay unused."""
    for table in MONITOR_TABLES:
        try:
            while _clear_some(database, monitor, table):
                yield
        except DamagedData:
            yield
    with database.write() as transaction:
        transaction.run("DELETE FROM deleted WHERE monitor = ?", monitor)


def _clear_some(database: Database, monitor: int, table: str) -> bool:
    """Returns whether the table may have more."""
    with database.write() as transaction:
        # Another replica may have finished, or a restore may have brought the monitor back.
        if not transaction.one("SELECT 1 FROM deleted WHERE monitor = ? {locked}", monitor):
            return False
        if table != "arrivals":
            transaction.run(f"DELETE FROM {table} WHERE monitor = ?", monitor)
            return False
        return ids.expire(transaction, monitor, 2**62, lambda records: records.lengths > 0, None)
