"""Answers as plain tables, for DataFrames, notebooks and CSV. An undefined number is None."""

from __future__ import annotations  # So that a signature can be inspected without pandas.

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from fourfold.errors import Error, InvalidInput
from fourfold.messages import enum_name
from fourfold.v1 import metrics_pb2 as pb

if TYPE_CHECKING:
    import pandas

type Cell = str | float | bool | datetime | None
type Row = dict[str, Cell]
type Columns = dict[str, type]

_TYPES = {1: float, 8: bool, 9: str, 13: float}  # By the numbers of protobuf's field types.
_DTYPES = {float: "float64", bool: "boolean", str: "object", datetime: "datetime64[us, UTC]"}
_RANGE: Columns = {"start": datetime, "end": datetime}
_SHOWN_ROWS = 200


class Table(NamedTuple):
    """Named columns, each of one type, and rows that may leave some of them out."""

    columns: Columns
    rows: list[Row]

    def to_pandas(self) -> pandas.DataFrame:
        try:
            import pandas
        except ImportError:
            raise Error("to_pandas() needs pandas: pip install pandas") from None
        return pandas.DataFrame(
            {
                name: pandas.Series([row.get(name) for row in self.rows], dtype=_DTYPES[kind])
                for name, kind in self.columns.items()
            }
        )

    def to_html(self, notes: Iterable[str] = ()) -> str:
        """The first rows, without the columns that are empty. All text is escaped."""
        rows = self.rows[:_SHOWN_ROWS]
        names = [name for name in self.columns if any(row.get(name) is not None for row in rows)]
        lines = ["".join(f"<th>{html.escape(name)}</th>" for name in names)]
        lines += ["".join(f"<td>{_shown(n, row.get(n))}</td>" for n in names) for row in rows]
        more = [f"{len(self.rows) - len(rows):,} more rows are in to_pandas()."]
        notes = [*more * (len(rows) < len(self.rows)), *filter(None, notes)]
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        # These classes keep a notebook from reading "$5 to $9" as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{below}</div>'


def _shown(column: str, cell: Cell) -> str:
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M}"
    # A threshold is shown in full, because a rounded one would flag other rows.
    if isinstance(cell, float) and "threshold" not in column:
        return f"{cell:,.0f}" if cell.is_integer() or abs(cell) >= 1000 else f"{cell:.4g}"
    return "" if cell is None else html.escape(str(cell))


def _columns(descriptor: Descriptor, prefix: str = "") -> Columns:
    """A message's fields, with those of an inner message as `review_rate`."""
    columns: Columns = {}
    for field in descriptor.fields:
        if field.message_type:
            columns |= _columns(field.message_type, f"{prefix}{field.name}_")
        else:
            columns[prefix + field.name] = _TYPES[field.type]
    return columns


def _cells(message: Message, prefix: str = "") -> Row:
    """A row under `_columns`."""
    row: Row = {}
    for field in message.DESCRIPTOR.fields:
        if not field.has_presence or message.HasField(field.name):
            value, name = getattr(message, field.name), prefix + field.name
            row |= _cells(value, f"{name}_") if field.message_type else {name: value}
    return {name: cell for name, cell in row.items() if cell != ""}


def _optional(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _range(message: Any) -> Row:
    return {end: getattr(message, end).ToDatetime(UTC) for end in _RANGE if message.HasField(end)}


def _by_segment(columns: Columns, rows: Iterable[tuple[Mapping[str, str], Row]]) -> Table:
    """Puts a column for each segment key first. A key that is taken becomes `segment.KEY`."""
    keys: Columns = {}
    whole = []
    for segments, row in rows:
        named = {f"segment.{k}" if k in columns else k: v for k, v in sorted(segments.items())}
        keys |= dict.fromkeys(named, str)
        whole.append({**named, **row})
    return Table(keys | columns, whole)


def metrics(slices: Sequence[pb.Slice], only: Sequence[str] = ()) -> Table:
    """A row for each metric of each slice. `only` has names such as "f1" or "recall[fraud]"."""

    def rows() -> Iterator[tuple[Mapping[str, str], Row]]:
        for one in slices:
            shared = _range(one) | {"predictions": one.predictions, "labelled": one.labelled}
            for of, values in [(None, one.metrics), *((c.name, c.metrics) for c in one.classes)]:
                for name, value in sorted(values.items()):
                    if not only or (name if of is None else f"{name}[{of}]") in only:
                        yield one.segments, shared | {"metric": name, "class": of} | _cells(value)

    columns = _RANGE | {"predictions": float, "labelled": float, "metric": str, "class": str}
    return _by_segment(columns | _columns(pb.Value.DESCRIPTOR), rows())


def gates(slices: Sequence[pb.Slice]) -> Table:
    """A row for each gate's result in each slice."""

    def row(one: pb.Slice, result: pb.GateResult) -> Row:
        limits = {limit: _optional(result.gate, limit) for limit in ("at_least", "at_most")}
        outcome = {"verdict": enum_name(pb.Verdict, result.verdict), "support": result.support}
        gate = {"metric": result.gate.metric, "reason": result.reason or None}
        return {**_range(one), **gate, **limits, **outcome, **_cells(result.value)}

    columns = _RANGE | {"metric": str, "at_least": float, "at_most": float, "verdict": str}
    columns |= {"support": float, "reason": str} | _columns(pb.Value.DESCRIPTOR)
    rows = [({**one.segments, **r.segments}, row(one, r)) for one in slices for r in one.gates]
    return _by_segment(columns, rows)


def thresholds(response: pb.GetThresholdResponse) -> Table:
    """The best point and the current one, of all rows and then of each slice."""

    def rows() -> Iterator[tuple[Mapping[str, str], Row]]:
        parts: list[Any] = [response, *response.slices]
        for part in parts:
            segments, version = getattr(part, "segments", {}), _optional(response, "version")
            best: Row = {"point": "best", "version": version, "saving": _optional(part, "saving")}
            best |= _cells(part.best) if part.HasField("best") else {"undefined": part.undefined}
            best |= {"infeasible": part.infeasible or None}
            for field, name in (("interval", "threshold_ci"), ("near_best", "near_best_threshold")):
                if hasattr(part, field) and part.HasField(field):
                    best |= _cells(getattr(part, field), f"{name}_")
            yield segments, best
            if part.HasField("current"):
                yield segments, {"point": "current", "version": version, **_cells(part.current)}

    columns = {"point": str, "version": str, "threshold": float}
    columns |= _columns(pb.Range.DESCRIPTOR, "threshold_ci_") | _columns(pb.Point.DESCRIPTOR)
    columns |= _columns(pb.Range.DESCRIPTOR, "near_best_threshold_")
    return _by_segment(columns | {"saving": float, "infeasible": str, "undefined": str}, rows())


def cost_curve(response: pb.GetThresholdResponse) -> Table:
    """A row for each point of the cost curve."""
    return Table(_columns(pb.Point.DESCRIPTOR), list(map(_cells, response.curve)))


CURVES = {
    field.name: field.message_type
    for field in pb.Curves.DESCRIPTOR.fields
    if field.message_type
    and not field.has_presence
    and not field.message_type.GetOptions().map_entry
}


def curves(response: pb.GetCurvesResponse, names: Sequence[str] = ()) -> Table:
    """A row for each point or band of these curves, or of all. One that is undefined has one."""
    if unknown := set(names) - set(CURVES):
        raise InvalidInput(f"there is no curve {min(unknown)!r}; there are {', '.join(CURVES)}")
    parts = response.slices or [response.total]
    names = names or [n for n in CURVES if any(getattr(p, n) or n in p.undefined for p in parts)]

    def rows() -> Iterator[tuple[Mapping[str, str], Row]]:
        for part in parts:
            for name in names:
                shared = {"curve": name, "version": _optional(response, "version")}
                yield from ((part.segments, shared | _cells(p)) for p in getattr(part, name))
                if name in part.undefined:
                    yield part.segments, shared | {"undefined": part.undefined[name]}

    columns: Columns = {"curve": str, "version": str}
    for name in names:
        columns |= _columns(CURVES[name])
    return _by_segment(columns | {"undefined": str}, rows())


def differences(response: pb.CompareResponse) -> Table:
    """A row for each metric: both sides and their difference, each with its interval."""
    table = Table(_columns(pb.Difference.DESCRIPTOR), list(map(_cells, response.differences)))
    short = {f"{side}_value": side for side in ("baseline", "candidate", "difference")}
    return Table(
        {short.get(name, name): kind for name, kind in table.columns.items()},
        [{short.get(name, name): cell for name, cell in row.items()} for row in table.rows],
    )
