"""Ids that a spreadsheet or a database formatted as numbers: 1,001 or 101.00.

No one cell can tell, since 12.345 may as well be line 345 of order 12. Its column sometimes can.
"""

import re
from collections.abc import Iterable
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from fourfold_cli.files.numbers import OTHER_MARK
from fourfold_cli.files.source import Unreadable
from fourfold_cli.files.text import MISSING, as_text, is_text

type IdType = Literal["number", "text"]

_PLAIN = r"^-?\d+(\.0)?$"  # The server reads these itself.
_THOUSANDS = re.compile(r"-?\d{1,3}([^\d.]\d{3})+")
_SAMPLE = 16  # Enough to rule out most columns.


def _separator(mark: str) -> str:
    return rf"[{OTHER_MARK[mark]}'\x{{2019}}\pZ]"


def _formats(mark: str) -> tuple[str, str]:
    """Whole numbers with their thousands marked, and those with decimals that are all zero."""
    grouped = rf"^-?(0|[1-9]\d{{0,2}}({_separator(mark)}\d{{3}})*)([{mark}]0+)?$"
    return grouped, rf"^-?(0|[1-9]\d*)[{mark}]0+$"


def number_mark(columns: Iterable[pa.Array], id_type: IdType | None, usual: str) -> str | None:
    """The decimal mark if a column's ids are formatted numbers, and None if they stay as they are.

    >>> [number_mark([pa.array(ids)], None, ".") for ids in (["999", "1,000"], ["1000", "1,000"])]
    ['.', None]
    """
    if id_type == "text":
        return None
    fitting = {pattern: mark for mark in (usual, OTHER_MARK[usual]) for pattern in _formats(mark)}
    example, has_plain, are_floats = "", False, usual == ","
    for column in columns:
        if not is_text(column):
            return None
        for part in (column[:_SAMPLE], column):
            ids = as_text(part).unique()
            ids = ids.filter(pc.invert(pc.is_in(ids, pa.array(["", *MISSING]))))
            fitting = {pattern: mark for pattern, mark in fitting.items() if _all(ids, pattern)}
            if not fitting:
                return usual if id_type else None
        if len(formatted := ids.filter(pc.invert(pc.match_substring_regex(ids, _PLAIN)))):
            example = example or formatted[0].as_py()
        has_plain |= len(formatted) < len(ids)
        are_floats &= _all(ids, r"^-?\d+,0$")  # As pandas writes them with decimal commas.
    if not example:
        return None
    # A count runs on from 999 to 1,000, but 1 and 1.001 may be an order and its first line.
    is_count = has_plain and bool(_THOUSANDS.fullmatch(example))
    if not (id_type or are_floats or is_count):
        raise Unreadable(
            f"the id {example!r} could be a formatted number; add --id-type number if it is, "
            "or --id-type text to keep it as it is"
        )
    marks = list(fitting.values())
    return "." if is_count and "." in marks and not id_type else marks[0]


def _all(ids: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(ids, pattern).false_count


def as_ids(column: pa.Array, mark: str | None) -> pa.Array:
    """The ids as text. Given a decimal mark, a formatted whole number is its digits.

    >>> as_ids(pa.array(["1.000", "11,00", "1.5"]), ",").to_pylist()
    ['1000', '11', '1.5']
    """
    ids = as_text(column)
    if not is_text(column):
        mark = "." if pa.types.is_decimal(column.type) else None
    if mark is None:
        return ids
    digits = pc.replace_substring_regex(ids, rf"[{mark}]0+$|{_separator(mark)}", "")
    return pc.if_else(pc.match_substring_regex(ids, "|".join(_formats(mark))), digits, ids)
