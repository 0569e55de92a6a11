"""Cells that name any number of classes: `["a", "b"]`, `['a' 'b']`, `{a,b}` or `a|b`."""

import re
from collections.abc import Collection

import pyarrow as pa

from fourfold_cli.files.records import decode
from fourfold_cli.files.text import MISSING, as_names
from fourfold_server.classes import truth

_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|(?:set)?\((.*)\)", re.DOTALL)
_NAME = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^|;,]+))""")


def is_bracketed(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(cell))


def as_sets(column: pa.Array, classes: Collection[str], empty_is_set: bool) -> pa.Array:
    """Each cell's classes, or null for no label. A cell that is one of `classes` stays whole."""
    coded = as_names(column)
    sets = [
        [cell] if cell in classes else parse_set(cell) if _says_something(cell) else None
        for cell in coded.dictionary.to_pylist()
    ]
    sets = [[] if names is None and empty_is_set else names for names in sets]
    return pa.array(sets, pa.list_(pa.string())).take(coded.indices)


def _says_something(cell: str) -> bool:
    return bool(cell) and cell not in MISSING


def parse_set(cell: str) -> list[str]:
    """The classes that a cell names.

    >>> [parse_set(cell) for cell in ('["a,b", 2]', "['a' 'b']", "{a,b}", "a | b", "set()")]
    [['a,b', '2'], ['a', 'b'], ['a', 'b'], ['a', 'b'], []]
    """
    value = decode(cell)
    if isinstance(value, dict) and None not in (marks := [truth(str(v)) for v in value.values()]):
        value = [name for name, mark in zip(value, marks, strict=True) if mark]
    if isinstance(value, list):
        return [str(name).encode(errors="replace").decode() for name in value]
    inner = "".join(filter(None, m.groups())) if (m := _BRACKETED.fullmatch(cell)) else cell
    if m and re.fullmatch(r"[\d\s]+", inner):  # As NumPy prints numbers.
        return inner.split()
    return [name for found in _NAME.findall(inner) if (name := "".join(found).strip())]
