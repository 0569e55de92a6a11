"""What is kept, and the SQL that keeps it. The same statements run on SQLite and PostgreSQL."""

import re

from fourfold_server.errors import StartupError
from fourfold_server.store import schema
from fourfold_server.store.database import Database
from fourfold_server.store.sqlite import Sqlite


def connect(location: str, read_only: bool = False) -> Database:
    # A mistyped URL must not become a file's name, which messages show, password and all.
    if not re.search(r"://|^postgres(ql)?:|(^| )(dbname|password) *=", location):
        return Sqlite(location, read_only)
    if not location.startswith(("postgresql://", "postgres://")):
        raise StartupError("the store must be a file's path or a postgresql:// URL")
    try:
        from fourfold_server.store.postgres import Postgres
    except ImportError as error:
        raise StartupError(
            "PostgreSQL needs fourfold installed with its `postgres` extra"
        ) from error
    return Postgres(location, read_only)


def open_store(location: str) -> Database:
    """The store, ready for use: created if it is new, refused untouched if it is not ours."""
    database = connect(location)
    try:
        schema.prepare(database)
    except BaseException:
        database.close()
        raise
    return database
