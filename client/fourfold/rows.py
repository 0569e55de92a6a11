"""Turns logged rows into column sets, on the sending thread.

A logged row is a plain tuple, the cheapest thing for a caller to make: its Route, and then the
values that the route's `build` reads. A prediction has those of PREDICTION_COLUMNS, in their
order. Every other row begins with its id.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from types import NoneType
from typing import Any

from fourfold import column_sets, columns
from fourfold.column_sets import PREDICTION_COLUMNS, ColumnSet
from fourfold.errors import InvalidInput
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import to_name

type Row = tuple[Any, ...]
type OnBadRow = Callable[[Row, Exception], None]

_PLACES = {name: place for place, name in enumerate(PREDICTION_COLUMNS, 1)}  # In a prediction.


@dataclass(frozen=True)
class RowType:
    """One type of row."""

    shape: Mapping[int, Callable[[Any], Hashable]]
    """Functions of the values at some places in a row. Rows share a batch only if these agree, so
    that none can spoil another's columns."""
    build: Callable[[Sequence[Row], Route], ColumnSet]


@dataclass(frozen=True, eq=False)
class Route:
    """One type of row, to one monitor."""

    monitor: str
    declaration: pb.Declaration
    row_type: RowType
    replace: bool = False


def to_column_sets(rows: list[Row], on_bad_row: OnBadRow) -> Iterator[tuple[Route, ColumnSet]]:
    """Groups rows into few column sets. Labels have times, so only replacements need an order."""
    has_replacements = any(route.replace for route in set(map(itemgetter(0), rows)))
    for part in _without_repeats(rows, on_bad_row) if has_replacements else [rows]:
        by_route: dict[Route, list[Row]] = defaultdict(list)
        for row in part:
            by_route[row[0]].append(row)
        for route, group in by_route.items():
            for alike in _by_shape(group):
                yield from ((route, column_set) for column_set in _column_sets(alike, on_bad_row))


def _without_repeats(rows: list[Row], on_bad_row: OnBadRow) -> list[list[Row]]:
    """Cuts the rows before each prediction or list that repeats an id and version in its part."""
    parts: list[list[Row]] = [[]]
    seen: set[tuple[str, str, str]] = set()
    for row in rows:
        route = row[0]
        try:
            id = to_name(row[_PLACES["ids"] if route.row_type is PREDICTION else 1])
        except Exception as error:
            on_bad_row(row, error)
            continue
        if id and (route.row_type is PREDICTION or route.row_type is LIST):
            if (key := (route.monitor, route.declaration.version, id)) in seen:
                parts.append([])
                seen.clear()
            seen.add(key)
        parts[-1].append(row)
    return parts


def _by_shape(rows: list[Row]) -> list[list[Row]]:
    """Divides one route's rows into those that fill the same columns."""
    shape = rows[0][0].row_type.shape
    marks = [map(shape[place], column) for place in shape if (column := _column(rows, place))]
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for key, row in zip(zip(*marks, strict=True), rows, strict=False):
        groups[key].append(row)
    return list(groups.values()) or [rows]


def _build(rows: Sequence[Row]) -> ColumnSet:
    route: Route = rows[0][0]
    return route.row_type.build(rows, route)


def _column_sets(rows: list[Row], on_bad_row: OnBadRow) -> list[ColumnSet]:
    """Builds one column set from the rows that can be encoded, and reports the others."""
    try:
        return [_build(rows)]
    except Exception:  # Callers' objects can raise anything.
        good = _good_rows(rows, on_bad_row)
    try:
        return [_build(good)] if good else []
    except Exception as error:
        for row in good:
            on_bad_row(row, error)
        return []


def _good_rows(rows: list[Row], on_bad_row: OnBadRow) -> list[Row]:
    """Finds the rows that can be encoded, by halving, and reports the others."""
    try:
        _build(rows)
    except Exception as error:
        if len(rows) == 1:
            on_bad_row(rows[0], error)
            return []
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return [row for half in halves for row in _good_rows(half, on_bad_row)]
    return rows


def _columns(rows: Sequence[Row]) -> list[Any]:
    """Each value after the route as a column, or None where no row has it."""
    return [_column(rows, place) for place in range(1, len(rows[0]))]


def _column(rows: Sequence[Row], place: int) -> list[Any] | None:
    column = list(map(itemgetter(place), rows))
    return None if column[0] is None and set(map(type, column)) == {NoneType} else column


def _by_key(mappings: list[Any] | None) -> Any:
    """Turns a column of mappings into a mapping of columns, and leaves any other as it is."""
    if mappings is None or not isinstance(mappings[0], dict):
        return mappings
    return {key: list(map(itemgetter(key), mappings)) for key in mappings[0]}


def _keys(mapping: Any) -> Hashable:
    """A mapping's keys, and for any other value whether it is absent."""
    return tuple(mapping) if isinstance(mapping, dict) else mapping is None


def _is_set(label: Any) -> bool:
    """A monitor that takes no sets refuses a whole batch of them, so they travel apart."""
    return isinstance(label, list | dict)


def _predictions(rows: Sequence[Row], route: Route) -> ColumnSet:
    by_name = {
        name: column if name == "labels" else _by_key(column)  # Each label has keys of its own.
        for name, column in zip(PREDICTION_COLUMNS, _columns(rows), strict=True)
    }
    column_set = column_sets.predictions(
        route.declaration.classes, replace=route.replace, **by_name
    )
    column_set.classes = []  # Which rows share a batch is chance, so it must not order the classes.
    return column_set


def _form_of_grades(relevance: Any) -> type:
    """The type of a list's grades. An empty mapping judges no item, and so is the same as None."""
    return NoneType if relevance == {} else type(relevance)


def _lists(rows: Sequence[Row], route: Route) -> ColumnSet:
    ids, items, scores, relevance, times, segments = _columns(rows)
    unserved = None
    if relevance and _form_of_grades(relevance[0]) is NoneType:
        relevance = None
    elif relevance and isinstance(relevance[0], dict):
        judged = map(_with_unserved, items, scores or [None] * len(rows), relevance, strict=True)
        items, padded, relevance, unserved = zip(*judged, strict=True)
        scores = scores and padded
    return column_sets.lists(
        items=items,
        relevance=relevance,
        scores=scores,
        unserved=unserved,
        ids=ids,
        times=times,
        segments=_by_key(segments),
        replace=route.replace,
    )


def _with_unserved(items: Any, scores: Any, grades: Mapping[Any, float]) -> tuple[Any, ...]:
    """Lines grades up with a list's items, and adds the graded items that were not served."""
    served = columns.names(items)
    grades = dict(zip(columns.names(list(grades)), grades.values(), strict=True))
    missed = sorted(grades.keys() - set(served))
    return (
        served + missed,
        [*(scores or ()), *[0.0] * len(missed)],
        [grades.get(item, 0.0) for item in served + missed],
        [False] * len(served) + [True] * len(missed),
    )


def _labels(rows: Sequence[Row], route: Route) -> ColumnSet:
    _, ids, labels, times = zip(*rows, strict=True)
    return column_sets.labels(ids=ids, labels=labels, times=times)


def _retractions(rows: Sequence[Row], route: Route) -> ColumnSet:
    _, ids, times = zip(*rows, strict=True)
    return column_sets.labels(ids=ids, times=times, retract=True)


def _judgements(rows: Sequence[Row], route: Route) -> ColumnSet:
    ids, items, relevance, events, times = _columns(rows)
    if ids is None or items is None:
        raise InvalidInput("a judgement needs a list's id and an item")
    return column_sets.judgements(
        ids=ids, items=items, relevance=relevance, events=events, times=times
    )


_GAPLESS = [_PLACES[name] for name, one in PREDICTION_COLUMNS.items() if not one.may_have_gaps]

PREDICTION = RowType(dict.fromkeys(_GAPLESS, _keys) | {_PLACES["labels"]: _is_set}, _predictions)
# Items, scores, grades and segments.
LIST = RowType({2: type, 3: type, 4: _form_of_grades, 6: _keys}, _lists)
LABEL = RowType({2: _is_set}, _labels)
JUDGEMENT = RowType({3: _keys, 4: _keys}, _judgements)  # Relevance and event.
RETRACTION = RowType({}, _retractions)
