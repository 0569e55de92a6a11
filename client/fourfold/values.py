"""What one Python value means as a name, a time or a duration."""

import math
import numbers
import re
import reprlib
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from fourfold.errors import InvalidInput

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*")
_EXACT_FLOATS = 2**53  # From here on, a float cannot hold every whole number.
DURATION = re.compile(rf"\s*(?:{_DURATION_PART.pattern})+")


def is_missing(value: Any) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return True
    pandas = sys.modules.get("pandas")
    return value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None)


def to_name(value: Any) -> str:
    """The text of a class, id or segment value. A missing value is "".

    >>> [to_name(value) for value in (1.0, 2.5, True, None, "007")]
    ['1', '2.5', 'true', '', '007']
    """
    if isinstance(value, Enum):
        return to_name(value.value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | UUID):
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, float | Decimal):
        if isinstance(value, float) and _EXACT_FLOATS <= abs(value) < math.inf:
            return f"{value:.16E}"  # Written so, the server sees that an id has lost digits.
        return str(int(value)) if math.isfinite(value) and value == int(value) else str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return _from_bytes(value)
    if getattr(value, "ndim", None) == 0 and type(item := value.item()) is not type(value):
        return to_name(item)
    raise InvalidInput(f"{reprlib.repr(value)} is not text, a number or a boolean")


def _from_bytes(value: bytes) -> str:
    """Sixteen bytes are a UUID if they have a UUID's version, or are no text."""
    if len(value) == 16:
        text, uuid = value.decode(errors="surrogateescape"), UUID(bytes=value)
        if uuid.version in range(1, 9) or not text.isprintable():
            return str(uuid)
    return value.decode()


def to_unix_seconds(value: Any) -> float:
    """Reads a time; NaN if missing. Without a zone, a datetime is local time and the rest UTC.

    >>> to_unix_seconds("1970-01-02")
    86400.0
    """
    if is_missing(value):
        return math.nan
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, str | date):
        try:
            moment = datetime.fromisoformat(str(value).strip())
        except ValueError:
            raise InvalidInput(
                f"{reprlib.repr(value)} is not a time such as 2026-03-01 or 2026-03-01T12:00:00Z"
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.datetime64):
        return float((value - numpy.datetime64(0, "s")) / numpy.timedelta64(1, "s"))
    raise InvalidInput(f"{reprlib.repr(value)} is not a time")


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "90s", "15m", "6h", "30d" or "2w".

    >>> parse_duration("1h30m")
    5400.0
    """
    if text.strip() == "0":
        return 0.0
    if not DURATION.fullmatch(text):
        raise InvalidInput(f"{reprlib.repr(text)} is not a duration such as 90s, 15m, 6h or 30d")
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _DURATION_PART.findall(text))


def to_duration_seconds(value: Any) -> float:
    """Reads text, a timedelta or a number of seconds."""
    if isinstance(value, str):
        return parse_duration(value)
    return value.total_seconds() if isinstance(value, timedelta) else float(value)
