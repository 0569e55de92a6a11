"""Checks of the names and numbers that callers give, and how messages quote them."""

import re
from collections.abc import Iterable

from fourfold_server import limits
from fourfold_server.errors import Invalid

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_QUOTED_CHARACTERS, _LISTED_NAMES = 60, 8  # So that a message stays about a line long.


def name_problem(what: str, name: str) -> str | None:
    """Why this cannot be a name, or None if it can. `what` begins the sentence."""
    if not name:
        return f"{what} is empty"
    if len(name) > limits.NAME_LENGTH:
        return f"{what} {quoted(name)} is longer than {limits.NAME_LENGTH} characters"
    if control := _CONTROL.search(name):
        character = "NUL" if control[0] == "\0" else "a control character"
        return f"{what} {quoted(name)} contains {character}"
    return None


def check_name(what: str, name: str) -> None:
    if problem := name_problem(what, name):
        raise Invalid(problem)


def check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise Invalid(f"{what} must be from {low:,.0f} to {high:,.0f}, not {value:,}")


def quoted(text: str) -> str:
    """A caller's text, short and printable enough for an error message."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[: _QUOTED_CHARACTERS - 3] + "...")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED_NAMES} more" if len(names) > _LISTED_NAMES else ""
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + more
