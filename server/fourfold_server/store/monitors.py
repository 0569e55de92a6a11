"""A monitor's row: its settings, and the running state that every commit updates."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import quoted
from fourfold_server.clock import Time
from fourfold_server.errors import DamagedData, NotFound, OverLimit
from fourfold_server.monitors import check_name
from fourfold_server.store.database import Raced, Transaction
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tally.decisions import DEFAULT_THRESHOLD

# Label lags are counted in bins that grow by this factor.
LAG_GROWTH = 1.2
_PLAINLY_WRONG_SECONDS = 86_400  # More than replicas' clocks can differ by a wrong time zone.


def new_id() -> int:
    return secrets.randbits(63)


@dataclass
class State:
    """Stored as JSON, so a field can be added with a default. Times are Unix seconds."""

    declared: bool = False  # By ApplyMonitor, rather than by a batch.
    classes_named: bool = False  # Someone has named them, so 0 and 1 are not just defaults.
    classes_used: bool = False  # Some row's class has been counted.
    # The labels that were sent before any prediction, each with its place in this order.
    early_labels: dict[str, int] = field(default_factory=dict)
    thresholds_declared: int = 0

    predictions: int = 0
    accepted: int = 0
    rejected: int = 0
    dropped: int = 0
    duplicates: int = 0
    waiting: int = 0
    unmatched_labels: int = 0
    expired_labels: int = 0
    overflowed: int = 0
    segment_combinations: int = 0
    label_lags: list[int] = field(default_factory=list)
    recent_errors: list[str] = field(default_factory=list)
    last_prediction: float | None = None
    last_label: float | None = None

    first_bucket: int | None = None
    last_bucket: int | None = None
    clock: float = 0.0  # The latest time that buckets were rolled up for, by any replica.
    journaled: int = 0  # The position of the journal's last row.
    folded: int = 0  # Blocks hold the journal up to this position.
    trimmed: int = 0  # The journal up to this position is gone.
    backlog: int = 0  # Entries in the journal that are not folded.

    def advance_clock(self, time: Time) -> None:
        """Move on the time that roll-ups go by. It runs back only if it was plainly wrong."""
        was_wrong = self.clock > time.trusted + _PLAINLY_WRONG_SECONDS
        self.clock = time.earliest if was_wrong else max(self.clock, time.earliest)

    def buckets(self, now: float) -> Buckets:
        """Buckets for a query: none is shorter than those that the counts are stored in."""
        return Buckets.at(self.clock if now < self.clock < now + _PLAINLY_WRONG_SECONDS else now)

    def reject(self, rows: int, reasons: list[str]) -> None:
        self.rejected += rows
        self.recent_errors = list(dict.fromkeys([*reasons, *self.recent_errors]))[:5]


@dataclass
class StoredMonitor:
    settings: pb.Monitor
    state: State = field(default_factory=State)
    id: int = field(default_factory=new_id)
    version: int = 0  # 0 until it has been saved.

    @property
    def threshold_number(self) -> int:
        """The `decided_by` of rows that the present threshold decides."""
        declared = self.state.thresholds_declared if self.settings.HasField("threshold") else 0
        return DEFAULT_THRESHOLD + declared

    def change(self, settings: pb.Monitor) -> None:
        old = self.settings
        if settings.HasField("threshold") and (
            not old.HasField("threshold") or old.threshold != settings.threshold
        ):
            self.state.thresholds_declared = self.state.thresholds_declared % 32_000 + 1
        self.settings = settings


_SELECT = "SELECT name, settings, state, id, version FROM monitors"


def _parse(name: str, settings: bytes, state: str, id_: int, version: int) -> StoredMonitor:
    try:
        monitor = StoredMonitor(pb.Monitor.FromString(settings), State(), id_, version)
        # Fields that a later version has added are kept, for the replicas that run it.
        vars(monitor.state).update(json.loads(state))
        if monitor.settings.name == name:
            return monitor
    except (DecodeError, TypeError, ValueError):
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
        json.dumps(vars(monitor.state)),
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
