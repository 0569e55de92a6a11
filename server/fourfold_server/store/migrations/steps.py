"""Brings a store of an earlier format up to date, in short transactions that survive a kill.

The first transaction raises the format's number, so that no earlier release opens a store that is
half migrated, and makes a table for the progress. Replicas that start together take turns at steps.
A migration leaves the earlier format whole until its last step, so a backup can be made meanwhile.
"""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fourfold_server import store_format
from fourfold_server.store.database import Database, Raced, Transaction
from fourfold_server.store.migrations import from_format_1

_log = logging.getLogger(__name__)

PROGRESS_TABLE = "migration"


class Migration(NamedTuple):
    """From one format to the next."""

    tables: Mapping[str, str]  # Those of the earlier format, so that it can still be backed up.
    # Does a second's work or so. It is given what it last returned, at first None, and returns
    # None when it has finished. What it returns is kept as JSON.
    step: Callable[[Transaction, Any], Any]


# By the format that each starts from.
MIGRATIONS = {1: Migration(from_format_1.TABLES, from_format_1.step)}


def migrate(database: Database) -> None:
    has_more = True
    while has_more:
        with suppress(Raced):  # Changing tables can deadlock with a replica that still uses them.
            has_more = _take_step(database)


def _take_step(database: Database) -> bool:
    """Returns whether there was one to take."""
    with database.write() as transaction:
        transaction.run("{alone}")
        (found,) = transaction.one("SELECT format FROM fourfold")
        if (PROGRESS_TABLE,) not in transaction.all("{tables}"):
            if found == store_format.FORMAT:
                return False
            _log.info("migrating %s from format %d to %d", database.name, found, found + 1)
            transaction.run(f"CREATE TABLE {PROGRESS_TABLE} (progress TEXT NOT NULL)")
            transaction.run(f"INSERT INTO {PROGRESS_TABLE} VALUES ('null')")
            transaction.run("UPDATE fourfold SET format = ?", found := found + 1)
        (progress,) = transaction.one(f"SELECT progress FROM {PROGRESS_TABLE}")
        if (progress := MIGRATIONS[found - 1].step(transaction, json.loads(progress))) is None:
            transaction.run(f"DROP TABLE {PROGRESS_TABLE}")
        else:
            transaction.run(f"UPDATE {PROGRESS_TABLE} SET progress = ?", json.dumps(progress))
    return True
