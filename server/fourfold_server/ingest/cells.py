"""Where each row belongs: its event time, and its combination of segment values."""

import numpy as np

from fourfold_server import limits
from fourfold_server.classes import quoted
from fourfold_server.clock import TOLERANCE_SECONDS, Time, written
from fourfold_server.errors import Unavailable
from fourfold_server.ingest.columns import Columns, Memo
from fourfold_server.monitors import name_problem
from fourfold_server.store import segments
from fourfold_server.store.database import Transaction
from fourfold_server.store.monitors import StoredMonitor
from fourfold_server.store.segments import OVERFLOW, OVERFLOW_VALUE, UNSEGMENTED
from fourfold_server.tally.table import Array, Table, first_rows


def event_times(columns: Columns, time: Time) -> Array:
    """Each row's time in whole Unix seconds. Rejects those before 1970 or in the future."""
    times = columns.numbers("times", np.nan)
    if times is None:
        return np.array(int(time.now))
    given, latest = times, max(time.latest, time.system)
    future = given > latest + limits.FUTURE_SECONDS
    if future.any():
        _check_clocks(columns, given, future, time)
    bad = future | (given < 0)
    columns.reject(bad, lambda row: _time_problem(float(given[row]), latest))
    return np.where(bad | np.isnan(given), time.now, given).astype(np.int64)


def _check_clocks(columns: Columns, times: Array, future: Array, time: Time) -> None:
    """Raise, so that the sender keeps its rows, if they may be in the future by our fault alone."""
    ours = f"the server's clock reads {written(time.system)}"
    if time.jump < 0 and (future & (times < 2 * time.trusted)).any():
        raise Unavailable(f"{ours}, but its store has seen {written(time.trusted)}; set the clock")
    theirs = columns.each_batch(
        [r.sender_clock() if r.sender_clock else 0 for r in columns.receipts]
    )
    explained = future & (times <= theirs + limits.FUTURE_SECONDS)
    if (explained & (theirs > time.system + TOLERANCE_SECONDS)).any():
        raise Unavailable(
            f"{ours}, and the sender's {written(float(theirs.max()))}; set the one that is wrong"
        )


def _time_problem(time: float, now: float) -> str:
    if time < 0:
        return f"the time {time:g} is before 1970"
    if time < 2 * now:
        return (
            f"the time {written(time)} is more than an hour in the future by the server's clock,"
            f" which reads {written(now)}; check both clocks and the time zone"
        )
    return f"the time {time:.15g} is far in the future; were milliseconds sent as seconds?"


def segment_numbers(columns: Columns, transaction: Transaction, monitor: StoredMonitor) -> Array:
    """Each row's segment. Call it once every other check is done: new segments are stored."""
    keys = sorted({key for parcel in columns.parcels for key in parcel.segments})
    if not keys:
        return np.array(UNSEGMENTED, np.int16)
    coded = {key: _coded(columns, key) for key in keys}
    counted = columns.to_count()
    rows = Table(columns.size, **{f"={key}": codes for key, (_, codes) in coded.items()})
    rows = rows.take(counted)
    numbers = np.zeros(columns.size, np.int16)
    if not rows:
        return numbers
    index, slots = rows.number([f"={key}" for key in keys])
    first = first_rows(index, slots)
    firsts = np.sort(first[first >= 0])
    values = [
        [names[code] for code in rows.full(f"={key}")[firsts].tolist()]
        for key, (names, _) in coded.items()
    ]
    combinations = [
        tuple((key, value) for key, value in zip(keys, row, strict=True) if value)
        for row in zip(*values, strict=True)
    ]
    number_of_slot = np.zeros(slots, np.int16)
    number_of_slot[index[firsts]] = _register(combinations, transaction, monitor)
    numbers[counted if len(rows) < columns.size else slice(None)] = number_of_slot.take(index)
    return numbers


def _coded(columns: Columns, key: str) -> tuple[list[str], Array]:
    """One key's distinct values and each row's index into them. Rejects bad values."""
    memo: Memo = Memo(lambda _: len(memo))
    codes = columns.decoded([p.segments.get(key) for p in columns.parcels], memo, np.int32)
    if codes is None:
        return [""], np.zeros(columns.size, np.int32)
    values, found = list(memo), codes
    problems = [_value_problem(key, value) for value in values]
    if any(problems):
        bad = np.array([bool(problem) for problem in problems])
        columns.reject(bad[found], lambda row: str(problems[found[row]]))
    return values, codes


def _value_problem(key: str, value: str) -> str | None:
    if value == OVERFLOW_VALUE:
        return f"the segment value {quoted(value)} is reserved"
    return name_problem(f"the value of segment {key},", value) if value else None


def _register(
    combinations: list[segments.Combination], transaction: Transaction, monitor: StoredMonitor
) -> list[int]:
    known = segments.load(transaction, monitor.id)
    room = max(monitor.settings.max_segments - len(known), 0)
    new = [pairs for pairs in combinations if pairs and pairs not in known][:room]
    if new:
        segments.save(transaction, monitor.id, [*known, *new])
        known = {pairs: number for number, pairs in enumerate([*known, *new], segments.FIRST)}
        monitor.state.segment_combinations = len(known)
    return [known.get(pairs, OVERFLOW) if pairs else UNSEGMENTED for pairs in combinations]
