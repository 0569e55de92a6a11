"""JSON objects as columns of text, whether they are a file's lines or a topic's messages.

Numbers keep their spelling, so a long id loses no digits and a field may change its type.
"""

import json
import secrets
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

type Record = dict[str, Any]

_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
# Stands between documents that are decoded together, so that two halves cannot pass for a whole.
_FENCE = secrets.token_hex(6)
# Levels of objects and arrays. The decoder takes far more than the code that reads its values can.
_DEEPEST = 100


def decode(content: str) -> Any:
    """The value of a JSON document, or None if it is not one or is nested too deeply."""
    return _unless_too_deep(_parsed(content), content)


def decode_all(documents: Sequence[str]) -> list[Any]:
    """As `decode` for each. One call for all of them is twice as fast.

    >>> decode_all(['{"a": 1}', '{"a": [2', '3]}', '4, 5'])
    [{'a': '1'}, None, None, None]
    """
    values = _parsed("[" + f',"{_FENCE}",'.join(documents) + "]") or []
    if len(values) == 2 * len(documents) - 1 and values[1::2] == [_FENCE] * (len(documents) - 1):
        return list(map(_unless_too_deep, values[::2], documents, strict=True))
    return list(map(decode, documents))


def _parsed(content: str) -> Any:
    try:
        return _JSON.decode(content)
    except ValueError, RecursionError:
        return None


def _unless_too_deep(value: Any, content: str) -> Any:
    if not _has_many_brackets(content):
        return value
    level = [value] if type(value) in (dict, list) else []
    for _ in range(_DEEPEST):
        members = (outer.values() if type(outer) is dict else outer for outer in level)
        level = [inner for inner in chain.from_iterable(members) if type(inner) in (dict, list)]
        if not level:
            return value
    return None


def _has_many_brackets(content: str) -> bool:
    return len(content) > 2 * _DEEPEST and content.count("{") + content.count("[") > _DEEPEST


def why_no_record(content: str) -> str:
    """What to say of a document that did not decode to an object."""
    depth = f" of at most {_DEEPEST} levels" if _has_many_brackets(content) else ""
    return f"is not one JSON object{depth}"


def field_names(record: Record, prefix: str = "") -> Iterator[str]:
    """The name of each field, however deep.

    >>> list(field_names({"id": "a", "model": {"score": "0.9"}}))
    ['id', 'model', 'model.score']
    """
    for key, value in record.items():
        yield prefix + key
        if type(value) is dict:
            yield from field_names(value, f"{prefix}{key}.")


def field_values(records: Sequence[Record], name: str) -> list[Any]:
    """Each record's value of a field, or None. Dots in the name lead into nested objects."""
    if "." not in name:
        return [record.get(name) for record in records]
    return [_nested(record, name) for record in records]


def _nested(record: Record, name: str) -> Any:
    if name in record:
        return record[name]
    dot = -1
    while (dot := name.find(".", dot + 1)) >= 0:
        if type(inner := record.get(name[:dot])) is dict:
            return _nested(inner, name[dot + 1 :])
    return None


def as_column(values: list[Any]) -> pa.Array:
    """The values as text. Whatever is not a string or a number is written as JSON again."""
    try:
        return pa.array(values, pa.string())
    except pa.ArrowTypeError, UnicodeEncodeError:
        return pa.array(map(_text, values), pa.string(), size=len(values))


def _text(value: Any) -> str | None:
    if value is None or type(value) is bool:
        return None if value is None else "true" if value else "false"
    text = value if type(value) is str else json.dumps(value)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
