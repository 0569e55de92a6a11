"""Clearing away the rows of deleted monitors, a little in each transaction."""

from collections.abc import Iterator
from contextlib import suppress

from fourfold_server.errors import DamagedData
from fourfold_server.store.database import Database, Transaction
from fourfold_server.store.ids.pages import keys_of_space
from fourfold_server.store.schema import MONITOR_TABLES

_PAGES_AT_A_TIME = 10_000  # Keeps other writers waiting for a fraction of a second.


def monitor_ids(transaction: Transaction) -> list[int]:
    return [monitor for (monitor,) in transaction.all("SELECT monitor FROM deleted")]


def clear(database: Database, monitor: int) -> Iterator[None]:
    """Yields between transactions. Rows on damaged pages cannot be removed, and stay unused."""
    for table in (*MONITOR_TABLES, "bundles", "id_pages", "deleted"):
        with suppress(DamagedData):
            while _clear_some(database, monitor, table):
                yield


def _clear_some(database: Database, monitor: int, table: str) -> bool:
    """Returns whether the table may have more."""
    with database.write() as transaction:
        # Another replica may have finished, or a restore may have brought the monitor back.
        if not transaction.one("SELECT 1 FROM deleted WHERE monitor = ? {locked}", monitor):
            return False
        if table != "id_pages":
            transaction.run(f"DELETE FROM {table} WHERE monitor = ?", monitor)
            return False
        if not (row := transaction.one("SELECT space FROM id_spaces WHERE monitor = ?", monitor)):
            return False
        some = "SELECT key FROM id_pages WHERE key BETWEEN ? AND ? LIMIT ?"
        sql = f"DELETE FROM id_pages WHERE key IN ({some})"
        if transaction.shred(sql, *keys_of_space(*row), _PAGES_AT_A_TIME):
            return True
        transaction.run("DELETE FROM id_spaces WHERE monitor = ?", monitor)
        return False
