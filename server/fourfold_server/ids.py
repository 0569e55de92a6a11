"""One spelling for each id, however a program, a database or a spreadsheet wrote it."""

import re
import string
import unicodedata
from decimal import Decimal

import numpy as np

# Stands for every id that has lost digits. Nobody can send it, since it has outer spaces.
ROUNDED = " rounded "
ROUNDED_PROBLEM = (
    "has lost digits: it was rounded as a number, as in 1.8E+18; export or send it as text"
)

_EXACT_FLOATS = 2**53  # From here on, a float cannot hold every whole number.
_PRINTF_DIGITS = 6  # What %g rounds to.
_HEX_DIGITS = string.hexdigits.encode()
_HEX = [f"([0-9a-f]{{{digits}}})" for digits in (8, 4, 4, 4, 12)]
_DASHED = "-".join(_HEX)
_UUID = re.compile("|".join([_DASHED, "".join(_HEX), rf"\{{{_DASHED}\}}", f"urn:uuid:{_DASHED}"]))
_UUID_LENGTH, _OTHER_UUID_LENGTHS = 36, {32, 38, 45}
# Only the one zero of a float. 11.00, 11,0 and 12.345 may each name an order and its line.
# An exponent needs a point or a plus, so that hexadecimal ids such as 12e4 stay text.
_FLOAT = re.compile(
    r"-?(?:0|[1-9]\d*)\.0|-?(?P<mantissa>\d[.,]\d+|\d(?=[eE]\+))(?P<e>[eE]\+?)\d{1,3}",
    re.ASCII,
)


def canonical_id(text: str) -> str:
    """An id without outer spaces, a whole number as its digits, and a UUID in lower case.

    >>> [canonical_id(text) for text in ("101.0", "1.01e+02", "1,001", "007", "12e4", "1.8E+18")]
    ['101', '101', '1,001', '007', '12e4', ' rounded ']
    >>> canonical_id("{123E4567-E89B-12D3-A456-426614174000}")
    '123e4567-e89b-12d3-a456-426614174000'
    """
    text = text.strip()
    if text.isdecimal() and not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    if len(text) >= 32 and (uuid := _UUID.fullmatch(text.lower())):
        return "-".join(filter(None, uuid.groups()))
    if not (match := _FLOAT.fullmatch(text)):
        return text
    if (number := Decimal(text.replace(",", "."))) != number.to_integral_value():
        return text
    if number.copy_abs() >= _EXACT_FLOATS:
        return ROUNDED
    digits = str(int(number))
    written = sum(map(str.isdigit, match["mantissa"] or digits))
    # Java writes 1.0E7 and R writes 1e+05 for exact numbers. Spreadsheets and %g round.
    may_be_rounded = match["e"] == "E+" or (match["e"] == "e+" and written == _PRINTF_DIGITS)
    return ROUNDED if may_be_rounded and written < len(digits.lstrip("-")) else digits


def canonical_ids(ids: list[str]) -> list[str]:
    """`canonical_id` of each. It returns the very same list if none changes, most often at once."""
    text, lengths = "".join(ids), set(map(len, ids))
    if (
        text.isascii()
        and not any(mark in text for mark in ".,+ \t\n\v\f\r\x1c\x1d\x1e\x1f")
        and lengths.isdisjoint(_OTHER_UUID_LENGTHS)
        and (_UUID_LENGTH not in lengths or text == text.lower())
    ):
        return ids
    if lengths == {32} and text.isascii() and not text.encode().translate(None, _HEX_DIGITS):
        # UUIDs without hyphens, and MD5 digests, are too common to go one at a time.
        digits = np.frombuffer(text.lower().encode(), np.uint8).reshape(-1, 32)
        dashed = np.insert(digits, [8, 12, 16, 20, 32], list(b"---- "), axis=1)
        return dashed.tobytes().decode().split()
    canonical = list(map(canonical_id, ids))
    return ids if canonical == ids else canonical
