"""Builds any message of the contract from plain Python values, by walking its descriptor."""

import difflib
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.message import Message

from fourfold.errors import InvalidInput
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import DURATION, parse_duration, to_duration_seconds, to_name, to_unix_seconds

__all__ = ["enum_name", "parse_duration", "selection", "to_message"]


_MONTHS = re.compile(r"\s*([1-9]\d*)\s*mo\s*", re.IGNORECASE)
_GATE = re.compile(r"\s*(.*\S)\s*(>=|<=)\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*")


def to_message[M: Message](message_class: type[M], mapping: Any) -> M:
    """Makes a message from a mapping of its field names. None leaves a field out.

    >>> to_message(pb.Monitor, {"label_delay": "1h"}).label_delay.seconds
    3600
    """
    message = message_class()
    _fill(message, mapping, "")
    return message


def selection(
    monitor: str,
    since: Any = None,
    until: Any = None,
    where: Mapping[str, Any] | None = None,
    half_life: Any = None,
    log_decay: bool | None = None,
    mature: bool | None = None,
    version: Any = None,
    early: bool | None = None,
    where_not: Mapping[str, Any] | None = None,
) -> pb.Selection:
    """Some of a monitor's rows. `since` is a time, or a duration to look back."""
    fields = {"since": since, "until": until, "half_life": half_life}
    fields |= {"where": where, "where_not": where_not}
    flags = {"log_decay": log_decay or None, "mature": mature or None, "early": early or None}
    return to_message(pb.Selection, {"monitor": monitor, "version": version, **fields, **flags})


def enum_name(enum: Any, number: int) -> str:
    """The short name of an enum value: "too_little_data" for VERDICT_TOO_LITTLE_DATA."""
    return {value: name for name, value in _enum_values(enum.DESCRIPTOR).items()}[number]


def _enum_values(enum: Any) -> dict[str, int]:
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in enum.values}


class _FieldError(InvalidInput):
    """Already names its field."""


def _fill(message: Any, value: Any, path: str) -> None:
    descriptor = message.DESCRIPTOR
    if isinstance(value, type(message)):
        message.CopyFrom(value)
        return
    value = _SHORTHANDS.get(descriptor.name, lambda value: value)(value)
    if not isinstance(value, Mapping):
        raise InvalidInput(f"expected a mapping, not {reprlib.repr(value)}")
    for key, item in value.items():
        field = descriptor.fields_by_name.get(key) if isinstance(key, str) else None
        if field is None:
            known = list(descriptor.fields_by_name)
            close = difflib.get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
            raise _FieldError(f"unknown key {path + str(key)!r}; {hint}")
        if item is None:
            continue
        try:
            _set_field(message, field, item, f"{path}{key}.")
        except _FieldError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise _FieldError(f"{path}{key}: {error}") from None


def _set_field(message: Any, field: Any, value: Any, path: str) -> None:
    oneof = field.containing_oneof
    if oneof and (other := message.WhichOneof(oneof.name)):
        raise InvalidInput(f"give this or {other}, not both")
    target = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        if not isinstance(value, Mapping):
            raise InvalidInput(f"expected a mapping, not {reprlib.repr(value)}")
        value_field = field.message_type.fields_by_name["value"]
        for key, item in value.items():
            if value_field.message_type:
                _fill(target[to_name(key)], item, path)
            else:
                target[to_name(key)] = _scalar(value_field, item)
    elif isinstance(target, Message):
        target.SetInParent()
        _fill(target, value, path)
    elif not field.is_repeated:
        setattr(message, field.name, _scalar(field, value))
    elif field.message_type:
        for item in _items(field, value):
            _fill(target.add(), item, path)
    else:
        target.extend([_scalar(field, item) for item in _items(field, value)])


def _items(field: Any, value: Any) -> Iterable[Any]:
    if field.name == "composites" and isinstance(value, Mapping):
        return [{"name": name, "weights": weights} for name, weights in value.items()]
    if field.name == "where_not" and isinstance(value, Mapping):
        return [{"name": key, "values": values} for key, values in value.items()]
    is_single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [value] if is_single else value


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type:
        return _enum(field.enum_type, value)
    if field.type == field.TYPE_STRING:
        return to_name(value)
    if field.type == field.TYPE_DOUBLE:
        return float(value)
    if field.type == field.TYPE_BOOL and value not in (True, False):
        raise InvalidInput(f"expected true or false, not {reprlib.repr(value)}")
    return bool(value) if field.type == field.TYPE_BOOL else value


def _enum(enum: Any, value: Any) -> int:
    if value in enum.values_by_number:
        return int(value)
    if value in enum.values_by_name:
        return int(enum.values_by_name[value].number)
    values = _enum_values(enum)
    name = str(value).lower().replace("multi-", "multi")
    if name not in values:
        raise InvalidInput(f"{reprlib.repr(value)} is not one of {', '.join(list(values)[1:])}")
    return values[name]


def _seconds_and_nanos(seconds: float) -> dict[str, int]:
    whole, micros = divmod(round(seconds * 1_000_000), 1_000_000)
    return {"seconds": whole, "nanos": micros * 1000}


def _duration(value: Any) -> Any:
    seconds = to_duration_seconds(value)
    if seconds < 0:
        raise InvalidInput("a duration cannot be negative")
    return _seconds_and_nanos(seconds)


def _gate(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := _GATE.fullmatch(value)):
        raise InvalidInput(f"{value!r} is not a gate such as 'f1_macro>=0.6' or 'log_loss<=0.3'")
    metric, sign, limit = match.groups()
    return {"metric": metric, "at_least" if sign == ">=" else "at_most": limit}


def _cost_matrix(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    rows = {actual: row for actual, row in value.items() if isinstance(row, Mapping)}
    entries = [
        {"actual": actual, "predicted": predicted, "cost": cost}
        for actual, row in rows.items()
        for predicted, cost in row.items()
    ]
    rest = {key: item for key, item in value.items() if key not in rows}
    return {**rest, "entries": [*rest.get("entries", ()), *entries]}


def _selection(value: Any) -> Any:
    if isinstance(value, str):
        return {"monitor": value}
    since = value.get("since") if isinstance(value, Mapping) else None
    if isinstance(since, timedelta) or (isinstance(since, str) and DURATION.fullmatch(since)):
        return {**value, "since": None, "last": since}
    return value


def _report(value: Any) -> Any:
    every = value.get("every") if isinstance(value, Mapping) else None
    if isinstance(every, str) and (months := _MONTHS.fullmatch(every)):
        return {**value, "every": None, "every_months": int(months[1])}
    return value


def _bootstrap(value: Any) -> Any:
    if value is True:
        return {}
    return {"resamples": value} if isinstance(value, int) else value


# By message name: turns a shorter way to write the message into a mapping of its fields.
_SHORTHANDS: dict[str, Callable[[Any], Any]] = {
    "Bootstrap": _bootstrap,
    "CostMatrix": _cost_matrix,
    "Duration": _duration,
    "Gate": _gate,
    "GetReportRequest": _report,
    "Selection": _selection,
    "Timestamp": lambda value: _seconds_and_nanos(to_unix_seconds(value)),
}
