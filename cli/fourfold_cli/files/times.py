"""Times as people and programs write them, as Unix seconds."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.numbers import as_numbers
from fourfold_cli.files.source import Unreadable
from fourfold_cli.files.text import as_text, is_text

# A column has many times of day and few dates. So the clock is read as numbers, and each distinct
# date goes through strptime once.
PARTS = (
    r"(?i)^(?P<date>.*?\d)(?:(?:T|[\s\pZ,_:]+|\s+at\s+)"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\pZ]*(?P<half>[ap]\.?m\.?)?\s*(?P<utc>Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?(?: [A-Z]+)?)?)?$"
)
COMPACT = r"^((?:19|20)\d{6})T?(\d\d)(\d\d)(\d\d)(Z|[+-]\d{4})?$"
CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
# 1979 to 2286. In this range, a number's size tells seconds from milli-, micro- and nanoseconds.
UNIX_RANGE = (3e8, 1e10)
# 1970 to 2099, in the days that a spreadsheet shows for a date that has lost its format.
SERIAL_RANGE = (25_569, 73_051)
SERIAL = r"^\d{5}([.,]\d+)?$"
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def as_times(column: pa.Array, order: str | None, zone: str) -> NDArray[np.float64]:
    """Unix seconds, with NaN for whatever is not a time. `zone` is for times that name none.

    >>> as_times(pa.array(["2 Jan 1970 1:00 pm", "soon"]), None, "UTC").tolist()
    [133200.0, nan]
    """
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(column.type):
        return _seconds(column, zone)
    if is_text(column):
        column = as_text(column)
        for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            with suppress(pa.ArrowInvalid):
                column[:16].cast(kind)  # Arrow is slow to fail on a whole column.
                return _seconds(column.cast(kind), zone)
    numbers = as_numbers(column)
    times = np.full(len(column), np.nan)
    for unit in PER_SECOND.values():
        scaled = numbers / unit
        times = np.where((scaled >= UNIX_RANGE[0]) & (scaled < UNIX_RANGE[1]), scaled, times)
    if (rest := np.isnan(times)).any():
        text = as_text(column.filter(rest))
        times[rest] = np.fmax(_spelled(text, order, zone), _serial(text, zone))
    return times


def date_order(columns: Iterable[pa.Array]) -> str | None:
    """The order of day, month and year that the file's dates leave possible, if they need one."""
    possible, example = set(ORDERS), None
    for column in columns:
        if not is_text(column):
            break
        for date in pc.unique(_parts(as_text(column)).field("date")).drop_null().to_pylist():
            fits = {order for order in ORDERS if not np.isnan(_midnight(date, order))}
            if fits and np.isnan(_midnight(date, None)):
                example = example or date
                possible &= fits
                if not possible:
                    raise Unreadable(
                        f"the date {date!r} has day and month in another order than earlier ones; "
                        "write all dates one way"
                    )
        if not example or len(possible) == 1:
            break
    if example and len(possible) > 1:
        fixes = " or ".join(f"--date-order {order}" for order in sorted(possible))
        raise Unreadable(f"the date {example!r} is ambiguous; add {fixes}")
    return possible.pop() if example else None


def _seconds(stamps: pa.Array, zone: str) -> NDArray[np.float64]:
    if stamps.type.tz is None and zone != "UTC":
        stamps = pc.assume_timezone(stamps, zone, ambiguous="earliest", nonexistent="latest")
    unit = stamps.type.unit
    seconds: NDArray[np.float64] = as_numbers(stamps.cast(pa.int64())) / PER_SECOND[unit]
    return seconds


def _parts(text: pa.Array) -> pa.StructArray:
    return pc.extract_regex(pc.replace_substring_regex(text, COMPACT, r"\1 \2:\3:\4\5"), PARTS)


def _spelled(text: pa.Array, order: str | None, zone: str) -> NDArray[np.float64]:
    found = _parts(text)
    parts = {field.name: as_text(pc.struct_field(found, field.name)) for field in found.type}

    def starts(name: str, prefix: str) -> NDArray[np.bool_]:
        return np.asarray(pc.starts_with(pc.utf8_lower(parts[name]), prefix))

    def number(name: str) -> NDArray[np.float64]:
        return as_numbers(pc.utf8_lpad(pc.replace_substring(parts[name], ",", "."), 1, "0"))

    dates = parts["date"].dictionary_encode()
    midnights = np.array([_midnight(date, order) for date in dates.dictionary.to_pylist()])
    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve_hour = starts("half", "a") | starts("half", "p")
    valid = (hour <= np.where(twelve_hour, 12, 23)) & (minute < 60) & (second < 61)
    hour = np.where(twelve_hour, hour % 12 + 12 * starts("half", "p"), hour)
    clock = np.where(valid, hour * 3600 + minute * 60 + second, np.nan)
    local = midnights[dates.indices.to_numpy()] + clock

    offset = number("zone_hours") * 3600 + number("zone_minutes") * 60
    stated = local - np.where(starts("sign", "-"), -offset, offset)
    has_zone = np.asarray(pc.or_(pc.not_equal(parts["utc"], ""), pc.not_equal(parts["sign"], "")))
    times: NDArray[np.float64] = np.where(has_zone, stated, _in_zone(local, zone))
    return times


def _serial(text: pa.Array, zone: str) -> NDArray[np.float64]:
    text = pc.if_else(pc.match_substring_regex(text, SERIAL), text, None)
    days, (first, end) = as_numbers(pc.replace_substring(text, ",", ".")), SERIAL_RANGE
    # A fraction of a day is seldom exact, and noon must not become 11:59:59.999.
    local = np.round((days - first) * 86_400)
    return _in_zone(np.where((days >= first) & (days < end), local, np.nan), zone)


def _in_zone(local: NDArray[np.float64], zone: str) -> NDArray[np.float64]:
    """Unix seconds, from the seconds since 1970 on a zone's own clocks."""
    whole = np.floor(np.nan_to_num(local))
    return _seconds(pa.array(whole.astype("datetime64[s]")), zone) + (local - whole)


@lru_cache(maxsize=1 << 14)
def _midnight(date: str, order: str | None) -> float:
    """The Unix time at which a date begins in UTC, or NaN if it is no date in this order."""
    date = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", date.lower())
    date = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", date).replace("sept ", "sep ")
    words = " ".join(re.findall(r"[^\s,./-]+", date))
    for layout in CLEAR_DATES + ORDERS.get(order or "", ()):
        with suppress(ValueError):
            day = datetime.strptime(words, layout).replace(tzinfo=UTC)
            # 31/12/24 is not in 2031.
            if "%Y" in layout or day.year <= datetime.now(UTC).year + 1:
                return day.timestamp()
    return np.nan
