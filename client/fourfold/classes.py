"""How classes are spelt, and what their names say about a monitor that has declared none."""

import re
import unicodedata
from collections.abc import Iterable

TRUTH = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "-1", "false", "no"], False)
"""The ways to spell the two classes of a binary monitor, in lower case."""


def plain(name: str) -> str:
    """A name without the differences that exports introduce: case, spaces, 2.0 for 2."""
    composed = unicodedata.normalize("NFC", name)  # An accent may be a character of its own.
    return re.sub(r"^(-?\d+)\.0+$", r"\1", composed.strip().casefold())


def infer_classes(names: Iterable[str]) -> list[str]:
    """The classes to declare for these names, or none if they only spell yes and no.

    >>> infer_classes(["dog", "cat", ""]), infer_classes(["Yes", "0"])
    (['cat', 'dog'], [])
    >>> infer_classes(["-1", "0", "1"])  # Side by side, -1 and 0 cannot both mean no.
    ['-1', '0', '1']
    """
    seen = set(names) - {""}
    is_binary = all(name.lower() in TRUTH for name in seen) and not {"0", "-1"} <= seen
    return [] if is_binary else sorted(seen)
