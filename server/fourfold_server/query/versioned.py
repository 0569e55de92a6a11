"""Tells whether a monitor has more than one version, without summing its counts."""

import threading

from cachetools import LRUCache

from fourfold_server import limits
from fourfold_server.state import StoredMonitor
from fourfold_server.store import counts as stored
from fourfold_server.store import segments
from fourfold_server.store.database import Transaction
from fourfold_server.store_format import FIRST_SEGMENT, UNSEGMENTED, UNSEGMENTED_SHARD


class Versioned:
    """Rows with no version count as one: users often begin to name models with their second."""

    def __init__(self) -> None:
        # By monitor: a position in its journal, and whether it had rows with no segment by then.
        self._known = LRUCache[int, tuple[int, bool]](limits.MONITORS)
        self._lock = threading.Lock()

    def has_many(self, transaction: Transaction, monitor: StoredMonitor) -> bool:
        versions = segments.versions(transaction, monitor)
        if (named := len(versions.names) - 1) != 1:
            return named > 1
        all_are_named = versions.rank[FIRST_SEGMENT:].all()
        return not all_are_named or self._has_unsegmented_rows(transaction, monitor)

    def _has_unsegmented_rows(self, transaction: Transaction, monitor: StoredMonitor) -> bool:
        with self._lock:
            known = self._known.get(monitor.id)
        if known and stored.leads_on_from(transaction, monitor, known[0]):
            position, found = known
        else:
            blocks = stored.list_blocks(transaction, monitor.id)
            position = monitor.state.folded
            found = any(block.shard == UNSEGMENTED_SHARD for block in blocks)
        if not found:
            journal = stored.read_journal(
                transaction, monitor.id, position, monitor.state.journaled
            )
            tables = (table for c in journal for table in c.without({"lost"}).parts.values())
            found = sum(bool((table["segment"] == UNSEGMENTED).any()) for table in tables) > 0
        with self._lock:
            self._known[monitor.id] = monitor.state.journaled, found
        return found
