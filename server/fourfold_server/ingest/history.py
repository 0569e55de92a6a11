"""Expires the counts that have outlived their monitor's `history_retention`."""

from fourfold_server.clock import Time
from fourfold_server.ingest.sweeping import begin_sweep
from fourfold_server.removals import Removal
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors
from fourfold_server.store.cutting import Cut
from fourfold_server.store.database import Database, Raced
from fourfold_server.store_format import DAY

_EXPIRED_AT_A_TIME = 30 * DAY


def kept_from(retention_seconds: int, now: float) -> int:
    """The first bucket whose counts are kept: a midnight, or 0 if they are kept for ever."""
    return max(int(now - retention_seconds) // 60 // DAY * DAY, 0) if retention_seconds else 0


def expire_history(database: Database, name: str, time: Time) -> bool:
    """Expire some days, or note that the retention has grown. Returns whether either was due."""
    with database.read() as transaction:
        seen = monitors.load(transaction, name)
        start, was = _next_start(seen, time), seen.state.history_from
        if start == was or (start < was and seen.state.sweeping):
            return False
        (cut := Cut(Removal(0, start))).work_out(transaction, seen)
    with monitors.changing(database, seen, time) as (transaction, monitor):
        state = monitor.state
        if monitor.settings != seen.settings or state.history_from != was:
            raise Raced("the monitor's history has changed meanwhile")
        if start > was:
            state.removed += sum(cut.work_out(transaction, monitor))
            cut.apply(transaction, monitor)
        elif state.sweeping:
            raise Raced("a removal has begun meanwhile")
        else:  # Earlier rows may come again, so the ids must forget those that lost their counts.
            begin_sweep(state, Removal(0, was), time)
        state.history_from = start
    return True


def _next_start(monitor: StoredMonitor, time: Time) -> int:
    state = monitor.state
    wanted = kept_from(monitor.settings.history_retention.seconds, time.earliest)
    if state.first_bucket is None:
        return wanted
    return min(
        wanted, max(state.first_bucket // DAY * DAY, state.history_from) + _EXPIRED_AT_A_TIME
    )
