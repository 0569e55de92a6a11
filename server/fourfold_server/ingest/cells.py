"""Where each row belongs: its event time, and its combination of segment values."""

from functools import cache

import numpy as np

from fourfold_server import limits
from fourfold_server.clock import TOLERANCE_SECONDS, Time, written
from fourfold_server.errors import Unavailable
from fourfold_server.names import name_problem, quoted
from fourfold_server.rows.batches import Batches, Memo
from fourfold_server.state import StoredMonitor
from fourfold_server.store import segments
from fourfold_server.store.database import Transaction
from fourfold_server.store.segments import OVERFLOW_VALUE
from fourfold_server.store_format import OVERFLOW, SEGMENT_PERIOD_SECONDS, UNSEGMENTED
from fourfold_server.tally.arrays import Array, first_rows, looked_up
from fourfold_server.tally.table import Table
from fourfold_server.tasks.settings import version_key

_FIXED = {(): UNSEGMENTED, (segments.OVERFLOW_MARK,): OVERFLOW}
_NO_ROOM = -1
# Years, a spreadsheet's serial days, 202611 and 20261103. As Unix seconds they are all in 1970.
_DATE_LIKE = (1_900, 31_536_000)
_TOO_MANY_VERSIONS = (
    f"the monitor already has {limits.EXTRA_VERSIONS:,} versions past its `max_segments`;"
    " raise that, or set `version_key` to a key that has few values"
)


def event_times(batches: Batches, time: Time) -> Array:
    """Each row's time in Unix seconds. Rejects dates as numbers, and times out of range."""
    now = np.asarray(time.now)
    if time.system != time.now:  # The clock has just jumped. Senders can tell if that was right.
        sides_with_clock = abs(_senders_clocks(batches) - time.system) <= TOLERANCE_SECONDS
        now = np.where(sides_with_clock, time.system, now)
    if (times := batches.numbers("times", np.nan)) is None:
        return now
    latest = max(time.latest, time.system)
    if (future := times > latest + limits.FUTURE_SECONDS).any():
        _check_clocks(batches, np.where(future, times, np.inf), time)
    bad = future | (times < 0) | ((times >= _DATE_LIKE[0]) & (times < _DATE_LIKE[1]))
    batches.reject(bad, lambda row: _time_problem(float(times[row]), latest))
    return np.where(bad | np.isnan(times), now, times)


def _senders_clocks(batches: Batches) -> Array:
    return batches.each_batch([r.sender_clock() if r.sender_clock else 0 for r in batches.receipts])


def _check_clocks(batches: Batches, future_times: Array, time: Time) -> None:
    """Raise, so that the sender keeps its rows, if they may be in the future by our fault alone."""
    ours, theirs = f"the server's clock reads {written(time.system)}", _senders_clocks(batches)
    if time.jump < 0 and (future_times < 2 * time.trusted).any():  # Further out are milliseconds.
        raise Unavailable(f"{ours}, but its store has seen {written(time.trusted)}; set the clock")
    if (future_times <= theirs + TOLERANCE_SECONDS).any():
        raise Unavailable(
            f"{ours}, and the sender's {written(float(theirs.max()))}; set the one that is wrong"
        )


def _time_problem(time: float, now: float) -> str:
    if time < 0:
        return f"the time {time:g} is before 1970"
    if time < _DATE_LIKE[1]:
        return f"the time {time:.15g} looks like a date, but as Unix seconds it is {written(time)}"
    if time < 2 * now:
        return (
            f"the time {written(time)} is more than an hour in the future by the server's clock,"
            f" which reads {written(now)}; check both clocks and the time zone"
        )
    return f"the time {time:.15g} is far in the future; were milliseconds sent as seconds?"


def segment_numbers(
    batches: Batches, times: Array, transaction: Transaction, monitor: StoredMonitor
) -> Array:
    """Each row's segment. Call it once every other check is done: new segments are stored."""
    keys = sorted({key for batch in batches.batches for key in batch.segments})
    if not keys:
        return np.array(UNSEGMENTED, np.int16)
    coded = {key: _coded(batches, key) for key in keys}
    counted = batches.to_count()
    columns = {f"={key}": codes for key, (_, codes) in coded.items()}
    rows = Table(batches.size, **columns, period=_periods(times)).take(counted)
    numbers = np.zeros(batches.size, np.int16)
    if not rows:
        return numbers
    numbering = rows.numbered([*columns, "period"])
    index, slots = numbering.index, numbering.slots
    first = first_rows(index, slots)
    firsts = np.sort(first[first >= 0])
    distinct = rows.take(firsts)
    values = [
        [names[code] for code in distinct.full(f"={key}").tolist()]
        for key, (names, _) in coded.items()
    ]
    spell = cache(segments.speller(transaction, monitor))
    combinations = [
        tuple((k, spelt) for k, value in zip(keys, row, strict=True) if (spelt := spell(k, value)))
        for row in zip(*values, strict=True)
    ]
    registered = _register(combinations, distinct.full("period").tolist(), transaction, monitor)
    number_of_slot = np.zeros(slots, np.int16)
    number_of_slot[index[firsts]] = registered
    numbers[counted if len(rows) < batches.size else slice(None)] = looked_up(number_of_slot, index)
    if _NO_ROOM in registered:
        batches.reject(numbers == _NO_ROOM, lambda _: _TOO_MANY_VERSIONS)
    return numbers


def _periods(times: Array) -> Array:
    first, last = (time // SEGMENT_PERIOD_SECONDS for time in (times.min(), times.max()))
    return np.asarray(first if first == last else times // SEGMENT_PERIOD_SECONDS, np.int16)


def lack_version(batches: Batches, monitor: StoredMonitor) -> Array:
    """Which rows name no version."""
    values, codes = _coded(batches, version_key(monitor.settings))
    return np.array([not value for value in values]).take(codes)


def _coded(batches: Batches, key: str) -> tuple[list[str], Array]:
    """One key's distinct values and each row's index into them. Rejects bad values."""
    memo: Memo = Memo(lambda _: len(memo))
    texts = [batch.segments.get(key) for batch in batches.batches]
    most = 1 + sum(len(text.values) for text in texts if text)
    codes = batches.decoded(texts, memo, np.min_scalar_type(-most))
    if codes is None:
        return [""], np.zeros(batches.size, np.int32)
    values, found = list(memo), codes
    problems = [_value_problem(key, value) for value in values]
    if any(problems):
        bad = np.array([bool(problem) for problem in problems])
        batches.reject(bad[found], lambda row: str(problems[found[row]]))
    return values, codes


def _value_problem(key: str, value: str) -> str | None:
    if value.strip() == OVERFLOW_VALUE:
        return f"the segment value {quoted(value)} is reserved"
    return name_problem(f"the value of segment {key},", value) if value else None


def _register(
    combinations: list[segments.Combination],
    periods: list[int],
    transaction: Transaction,
    monitor: StoredMonitor,
) -> list[int]:
    """The number of each combination. Past the cap, a new one keeps only its version.

    A slot is idle as of the new row's own time, so that a backfill is capped as live rows are.
    """
    slots, key = segments.Slots(transaction, monitor.id), version_key(monitor.settings)

    def has_room(period: int, extra: int) -> bool:
        in_use = slots.used_since(period - limits.IDLE_SEGMENT_PERIODS)
        return in_use < monitor.settings.max_segments + extra and (
            len(slots) < limits.SEGMENTS_EVER + extra
        )

    numbers = []
    for pairs, period in zip(combinations, periods, strict=True):
        if pairs and pairs not in slots and not has_room(period, 0):
            version = tuple(pair for pair in pairs if pair[0] == key)
            pairs = version if version == pairs else (segments.OVERFLOW_MARK, *version)
        if pairs in _FIXED:
            numbers.append(_FIXED[pairs])
        elif pairs in slots or has_room(period, limits.EXTRA_VERSIONS):
            numbers.append(slots.use(pairs, period))
        else:
            numbers.append(_NO_ROOM)
    slots.save()
    monitor.state.segment_combinations = len(slots)
    return numbers
