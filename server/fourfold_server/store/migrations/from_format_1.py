"""From format 1 to 2: ids move from one B-tree for all monitors into each monitor's sorted runs.

Counts and producers stay as they are, and each monitor's segments begin its log of them. Format 1
listed the ids of each commit in `arrivals`, so they can be moved in the order that they came in.
"""

import json
from typing import Any

import numpy as np

from fourfold_server import store_format
from fourfold_server.id_state import IdIndex
from fourfold_server.rows.records import HASH, Keys, Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, segments
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids import index, merging
from fourfold_server.store.ids.runs import Entries
from fourfold_server.store_format import FIRST_SEGMENT, ID_BYTES, SEGMENT_PERIOD_SECONDS
from fourfold_server.tally.arrays import Array
from fourfold_server.tasks.registry import task_of

_NEW_TABLES = ("id_spaces", "id_pages", "segment_log", "positions", "bundles")
TABLES = {name: sql for name, sql in store_format.TABLES.items() if name not in _NEW_TABLES} | {
    "segments": "(monitor BIGINT PRIMARY KEY, combinations TEXT NOT NULL)",
    "ids": "(hash {bytes} PRIMARY KEY, record {bytes} NOT NULL)",
    "arrivals": """(monitor BIGINT, received BIGINT, id BIGINT, hashes {bytes} NOT NULL,
        PRIMARY KEY (monitor, received, id))""",
}

_IDS_AT_A_TIME, _ARRIVALS_AT_A_TIME, _PART_BYTES = 100_000, 2_000, 16 << 20
_WANTED = (
    "{numbers} AS n CROSS JOIN ids WHERE hash = substr(?, CAST(n.value * 12 + 1 AS INTEGER), 12)"
)
_BEGINNING = [-1, 0]  # Before every arrival's time and id.


def step(transaction: Transaction, progress: Any) -> Any:
    """`progress` is the names of the monitors that are left, and the first one's last arrival."""
    if progress is None:
        transaction.run("{fence}")
        for name in _NEW_TABLES:
            transaction.run(f"CREATE TABLE {name} {store_format.TABLES[name]}")
        transaction.run("{as_is}")
        everyone = monitors.load_all(transaction)
        for monitor in everyone:
            _move_segments(transaction, monitor)
        return [[monitor.settings.name for monitor in everyone], _BEGINNING]
    names, after = progress
    if not names:
        for name in ("ids", "arrivals", "segments"):
            transaction.run(f"{{retire}} {name}")
        return None
    monitor = monitors.lock(transaction, names[0])
    if after == _BEGINNING:  # A backup of a half-migrated store has runs without their pages.
        monitor.state.ids = IdIndex()
        # Clients declared the classes that they had merely seen. One that means it does so again.
        if task_of(monitor.settings).positive_class is None:
            monitor.state.classes_named &= monitor.state.declared
    if merge := merging.work_out(transaction, monitor):
        merging.apply(transaction, monitor, merge)
    else:
        after = _move_ids(transaction, monitor, after)
    monitors.save(transaction, monitor)
    return [names, after] if after else [names[1:], _BEGINNING]


def _move_segments(transaction: Transaction, monitor: StoredMonitor) -> None:
    """Format 1 did not say when each was last used, so all count as used with the latest row."""
    if row := transaction.one("SELECT combinations FROM segments WHERE monitor = ?", monitor.id):
        added = [tuple(pairs.items()) for pairs in json.loads(row[0])]
        period = 60 * (monitor.state.last_bucket or 0) // SEGMENT_PERIOD_SECONDS
        used = dict.fromkeys(range(FIRST_SEGMENT, FIRST_SEGMENT + len(added)), period)
        segments.append(transaction, monitor.id, added, used)


def _move_ids(
    transaction: Transaction, monitor: StoredMonitor, after: list[int]
) -> list[int] | None:
    """Move the ids of the next arrivals. Returns the last of those, or None if there were none."""
    later = "FROM arrivals WHERE monitor = ? AND (received, id) > (?, ?)"
    sql = f"SELECT received, id, length(hashes) {later} ORDER BY received, id LIMIT ?"
    if not (arrivals := transaction.all(sql, monitor.id, *after, _ARRIVALS_AT_A_TIME)):
        return None
    enough = np.searchsorted(np.cumsum([size for *_, size in arrivals]), _IDS_AT_A_TIME * ID_BYTES)
    *last, _ = arrivals[min(int(enough), len(arrivals) - 1)]
    rows = f"(SELECT hashes AS data {later} AND (received, id) <= (?, ?)) AS a"
    hashes = np.unique(np.frombuffer(transaction.joined(rows, monitor.id, *after, *last), HASH))
    sql = f"SELECT CAST({{listed}}(n.value + ({1 << 32} * length(record))) AS TEXT) FROM {_WANTED}"
    (found,) = transaction.one(sql, json.dumps([*range(len(hashes))]), hashes.tobytes())
    lengths, places = np.divmod(np.array(json.loads(found or "[]"), np.int64), 1 << 32)
    order = np.argsort(places)
    parts = min(int(lengths.max(initial=0)) * len(order) // _PART_BYTES + 1, len(order))
    for part in (order[first::parts] for first in range(parts)):
        rows = f"(SELECT record AS data FROM {_WANTED}) AS r"
        data = transaction.joined(rows, json.dumps(places[part].tolist()), hashes.tobytes())
        records = task_of(monitor.settings).upgraded(lengths[part], np.frombuffer(data, np.uint8))
        _put(transaction, monitor, hashes[places[part]], records, until=last[0])
    return list(last)


def _put(
    transaction: Transaction, monitor: StoredMonitor, hashes: Array, records: Records, until: int
) -> None:
    keys, places = Keys.distinct(hashes)
    entries = Entries(keys, records.take(np.argsort(places)))
    # An id whose prediction followed its label arrived twice, and moves at the second time.
    moves = entries.received <= until
    moves[index.get(transaction, monitor, keys)[1]] = False
    if not moves.any():
        return
    entries, ids = entries.take(np.flatnonzero(moves)), monitor.state.ids
    for received in np.unique(entries.received).tolist():
        ids.admit(received, monitor.settings.id_retention.seconds)
    # A label that waits has its retention renewed once, when its prediction comes.
    monitor.state.spelt_ids_until = until + monitor.settings.id_retention.seconds
    held = task_of(monitor.settings).records(monitor, entries.records)
    ids.note_held(held.received, held.predicted, held.labelled, 1)
    index.put(transaction, monitor, entries, int(entries.received.min()))
