"""Loading, locking and saving a monitor's row."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from google.protobuf.message import DecodeError

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.clock import Time
from fourfold_server.errors import DamagedData, NotFound, OverLimit
from fourfold_server.names import check_name, quoted
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store.database import Database, Raced, Transaction

_SELECT = "SELECT name, settings, state, id, version FROM monitors"


def _parse(name: str, settings: bytes, state: str, id_: int, version: int) -> StoredMonitor:
    try:
        monitor = StoredMonitor(
            pb.Monitor.FromString(settings), State.from_json(state), id_, version
        )
        if monitor.settings.name == name:
            return monitor
    except AttributeError, DecodeError, TypeError, ValueError:
        pass
    raise DamagedData(f"monitor {quoted(name)} is damaged; delete it, or restore a backup")


def load(transaction: Transaction, name: str) -> StoredMonitor:
    check_name("the monitor's name", name)
    row = transaction.one(f"{_SELECT} WHERE name = ?", name)
    if row is None:
        raise _not_found(name)
    return _parse(*row)


def _not_found(name: str) -> NotFound:
    return NotFound(f"there is no monitor named {quoted(name)}", name)


def names(transaction: Transaction) -> list[str]:
    return sorted(name for (name,) in transaction.all("SELECT name FROM monitors"))


def load_all(transaction: Transaction) -> list[StoredMonitor]:
    """Every monitor that can be read, by name. A damaged one must not hold up the others."""
    monitors = []
    try:
        with transaction.attempt():
            rows = transaction.all(_SELECT)
    except DamagedData:
        rows = []
        for name in names(transaction):
            with suppress(DamagedData), transaction.attempt():
                rows += transaction.all(f"{_SELECT} WHERE name = ?", name)
    for row in rows:
        with suppress(DamagedData):
            monitors.append(_parse(*row))
    return sorted(monitors, key=lambda monitor: monitor.settings.name)


def lock(transaction: Transaction, name: str) -> StoredMonitor:
    """The monitor, or a blank one, which no other writer can change until the commit."""
    row = transaction.one(f"{_SELECT} WHERE name = ? {{locked}}", name)
    return _parse(*row) if row else StoredMonitor(pb.Monitor(name=name))


@contextmanager
def changing(
    database: Database, seen: StoredMonitor, time: Time
) -> Iterator[tuple[Transaction, StoredMonitor]]:
    """Lock a monitor that was seen a moment ago, and save it when the block ends."""
    with database.write() as transaction:
        monitor = lock(transaction, seen.settings.name)
        if monitor.id != seen.id:
            raise Raced("the monitor has been deleted")
        monitor.state.advance_clock(time)
        yield transaction, monitor
        save(transaction, monitor)


def check_room(transaction: Transaction) -> None:
    if transaction.one("SELECT count(*) FROM monitors")[0] >= limits.MONITORS:
        raise OverLimit(f"there are already {limits.MONITORS:,} monitors, which is the limit")


def save(transaction: Transaction, monitor: StoredMonitor) -> None:
    """Write the monitor back, as its next version."""
    saved = transaction.run(
        """INSERT INTO monitors VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE
        SET version = excluded.version, settings = excluded.settings, state = excluded.state
        WHERE monitors.id = excluded.id""",
        monitor.settings.name,
        monitor.id,
        monitor.version + 1,
        monitor.settings.SerializeToString(),
        monitor.state.as_json(),
    )
    if not saved:
        raise Raced("another replica created the monitor at the same moment")
    monitor.version += 1


def delete(transaction: Transaction, name: str) -> None:
    """Remove the monitor's own row alone, which works however damaged the rest of it is."""
    check_name("the monitor's name", name)
    deleted = transaction.one("SELECT id FROM monitors WHERE name = ? {locked}", name)
    if deleted is None:
        raise _not_found(name)
    transaction.run("DELETE FROM monitors WHERE name = ?", name)
    transaction.run("INSERT INTO deleted VALUES (?)", *deleted)
