"""A monitor's row: its settings, and the running state that every commit updates."""

import json
import secrets
from dataclasses import dataclass, field

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import quoted
from fourfold_server.errors import NotFound, OverLimit
from fourfold_server.monitors import check_name
from fourfold_server.store.database import Raced, Transaction
from fourfold_server.tally.decisions import DEFAULT_THRESHOLD

# Label lags are counted in bins that grow by this factor.
LAG_GROWTH = 1.2


def new_id() -> int:
    return secrets.randbits(63)


@dataclass
class State:
    """Stored as JSON, so a field can be added with a default. Times are Unix seconds."""

    declared: bool = False  # By ApplyMonitor, rather than by a batch.
    classes_used: bool = False  # Some row's class has been counted.
    early_labels: list[str] = field(default_factory=list)  # Those sent before any prediction.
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
    folded: int = 0  # Blocks hold the journal up to this version.
    trimmed: int = 0  # The journal up to this version is gone.
    backlog: int = 0  # Entries in the journal that are not folded.
    widest_record: int = 0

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


_SELECT = "SELECT settings, state, id, version FROM monitors"


def _parse(settings: bytes, state: str, id_: int, version: int) -> StoredMonitor:
    return StoredMonitor(pb.Monitor.FromString(settings), State(**json.loads(state)), id_, version)


def load(transaction: Transaction, name: str) -> StoredMonitor:
    check_name("the monitor's name", name)
    row = transaction.one(f"{_SELECT} WHERE name = ?", name)
    if row is None:
        raise NotFound(f"there is no monitor named {quoted(name)}")
    return _parse(*row)


def load_all(transaction: Transaction) -> list[StoredMonitor]:
    monitors = (_parse(*row) for row in transaction.all(_SELECT))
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
    load(transaction, name)
    monitor = lock(transaction, name)
    transaction.run("DELETE FROM monitors WHERE name = ?", name)
    for table in ("segments", "producers", "journal", "blocks"):
        transaction.run(f"DELETE FROM {table} WHERE monitor = ?", monitor.id)
    transaction.run("INSERT INTO deleted VALUES (?)", monitor.id)
