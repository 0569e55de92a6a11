"""Numbers as people write them: 0.5, 0,5, 50%, $1,234.50, 1 234,50."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold_cli.files.source import Unreadable
from fourfold_cli.files.text import as_text, is_text

OTHER_MARK = {".": ",", ",": "."}
VOTERS = 1000  # The numbers of each chunk that decide a column's decimal mark.


def as_numbers(column: pa.Array, mark: str = ".") -> NDArray[np.float64]:
    """The values, with NaN for whatever is not a number. `mark` is the decimal mark.

    >>> as_numbers(pa.array(["1.234,5", "50%", "many"]), mark=",").tolist()
    [1234.5, 0.5, nan]
    """
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return _floats(column)
    if pa.types.is_nested(kind):
        return np.full(len(column), np.nan)
    if not is_text(column):
        column, mark = as_text(column), "."
    # Arrow is slow to fail, so see whether the first few are plain.
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            _floats(column[:16])
            return _floats(column)
    text = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"^[\s\pZ]+|[\pZ\s]*\p{Sc}[\pZ\s]*|[\s\pZ]+$", "")
    separator = rf"[{OTHER_MARK[mark]}'\x{{2019}}\pZ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    number = rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+|\pZ?%)?$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring_regex(text, separator, "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "%", "e-2")
    return _floats(text)


def _floats(column: pa.Array) -> NDArray[np.float64]:
    values: NDArray[np.float64] = column.cast(pa.float64(), safe=False).to_numpy(False)
    return values


def decimal_marks(chunks: Iterable[Sequence[pa.Array]], count: int, usual: str | None) -> list[str]:
    """Each column's decimal mark, from the first chunk with a number that can be read one way only.

    A column without such a number follows the others. `usual` is the mark to assume if all that
    the file has are numbers like 1.234.
    """
    doubtful = None
    for columns in chunks:
        votes = [Counter[str]() for _ in columns]
        for column, vote in zip(columns, votes, strict=True):
            for mark in OTHER_MARK if is_text(column) else ():
                marked = column.filter(pc.match_substring(column, mark))[:VOTERS]
                marked = marked.filter(pc.match_substring_regex(marked, rf"[{mark}]\d[^.,]*$"))
                grouped = pc.match_substring_regex(
                    marked, rf"^[^\d.,]*[1-9]\d?\d?([{mark}]\d{{3}})+\D*$"
                )
                vote[mark] = len(marked) - grouped.true_count
                if grouped.true_count and mark != usual:
                    doubtful = doubtful or marked.filter(grouped)[0].as_py()
        if total := sum(votes, Counter[str]()):
            return [(vote if vote.total() else total).most_common(1)[0][0] for vote in votes]
        if not any(map(is_text, columns)):
            break
    if doubtful:
        raise Unreadable(
            f"{doubtful!r} could have decimals or thousands; add --decimal point or --decimal comma"
        )
    return ["."] * count
