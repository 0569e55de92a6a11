"""Answers that are easy to read and to print. Each has every field of its `message` too."""

from __future__ import annotations  # So that a signature can be inspected without pandas.

import difflib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from fourfold import tables
from fourfold.messages import enum_name
from fourfold.v1 import metrics_pb2 as pb

if TYPE_CHECKING:
    import pandas


class _Result[M: Message](ABC):
    def __init__(self, message: M) -> None:
        self.message = message

    def __getattr__(self, name: str) -> Any:
        """A field of the message. One that is absent is None, never 0."""
        if name == "message":  # Not set yet while unpickling.
            raise AttributeError(name)
        field = self.message.DESCRIPTOR.fields_by_name.get(name)
        if field is None:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        if field.has_presence and not self.message.HasField(name):
            return None
        value = getattr(self.message, name)
        return value.ToDatetime(UTC) if hasattr(value, "ToDatetime") else value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.message.DESCRIPTOR.fields_by_name]

    def to_pandas(self) -> pandas.DataFrame:
        """The answer as a DataFrame, with intervals. An undefined number is NaN, beside why."""
        return self._as_table().to_pandas()

    def _repr_html_(self) -> str:
        return self._as_table().to_html(self._notes())

    @abstractmethod
    def _as_table(self) -> tables.Table: ...

    def _notes(self) -> Sequence[str]:
        """What a reader of the table must know besides."""
        return ()


class Slice(_Result[pb.Slice]):
    """The metrics of some rows: `slice["roc_auc"]`, `slice["recall[fraud]"]`."""

    start: datetime | None
    end: datetime | None
    predictions: float
    labelled: float
    mature: bool
    mature_rows: pb.MatureRows | None
    """The rows that metrics of labels rest on, if others are too young for theirs."""

    def __getitem__(self, metric: str) -> float | None:
        """The metric's value, or None if it is undefined."""
        return _optional(self.value(metric), "value")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def value(self, metric: str) -> pb.Value:
        """The metric with its interval and bounds, or the reason why it is undefined."""
        if metric in self.message.metrics:
            return self.message.metrics[metric]
        name, _, class_name = metric.partition("[")
        for one in self.message.classes:
            if f"{one.name}]" == class_name and name in one.metrics:
                return one.metrics[name]
        close = difflib.get_close_matches(metric, self._values(), n=1)
        raise KeyError(f"no metric {metric!r}" + (f"; did you mean {close[0]!r}?" if close else ""))

    def interval(self, metric: str) -> tuple[float, float] | None:
        """The metric's 95% interval, if it has one."""
        value = self.value(metric)
        return (value.ci_low, value.ci_high) if value.HasField("ci_low") else None

    def reason(self, metric: str) -> str | None:
        """Why the metric is undefined, if it is."""
        return self.value(metric).undefined or None

    @property
    def segments(self) -> dict[str, str]:
        return dict(self.message.segments)

    @property
    def verdict(self) -> str | None:
        """One of "pass", "fail" and "too_little_data", or None without gates."""
        return enum_name(pb.Verdict, self.message.verdict) if self.message.verdict else None

    def _as_table(self) -> tables.Table:
        return tables.metrics([self.message])

    def _values(self) -> dict[str, pb.Value]:
        values = dict(sorted(self.message.metrics.items()))
        for one in self.message.classes:
            values.update((f"{name}[{one.name}]", v) for name, v in sorted(one.metrics.items()))
        return values

    def __repr__(self) -> str:
        return self._describe(_label(self.segments) or "all rows", ())

    def _describe(self, title: str, lead: Sequence[str]) -> str:
        names = dict.fromkeys([*lead, *sorted(self.message.metrics)])
        values = self._values()
        rows = [[name, *_value_cells(values[name])] for name in names if name in values]
        head = f"{title}: {self.predictions:,.0f} predictions, {self.labelled:,.0f} labelled"
        if self.mature_rows:
            head += f"; what needs labels uses the {self.mature_rows.predictions:,.0f} mature ones"
        if self.estimated:
            head += f"; {self.estimated:,.0f} outcomes are estimated"
        return f"{_printable(head)}\n{_table(rows)}"


class Report(Slice):
    """The slice of all selected rows, with the rest of the response."""

    def __init__(self, response: pb.GetReportResponse) -> None:
        super().__init__(response.total)
        self.response = response
        self.total = Slice(response.total)
        self.slices = [Slice(one) for one in response.slices]
        self.status: pb.MonitorStatus = response.status
        self.findings: Sequence[pb.Finding] = response.findings
        self.lead_metrics: Sequence[str] = response.lead_metrics

    def _as_table(self) -> tables.Table:
        return tables.metrics(self.response.slices or [self.message])

    def _repr_html_(self) -> str:
        """The leading metrics alone, since a report has dozens."""
        shown = [*self.lead_metrics, *([] if self.slices else self.response.usual_metrics)]
        table = tables.metrics(self.response.slices or [self.message], shown)
        verdict = Check(self.message)._repr_html_() if self.verdict else ""
        return table.to_html(finding.text for finding in self.findings) + verdict

    def __repr__(self) -> str:
        sections = [self._describe(self.response.monitor, self.lead_metrics)]
        if self.slices:
            lead = self.lead_metrics[:3]
            rows = [["", "from", "predictions", *lead]]
            for one in self.slices:
                values, start = one._values(), f"{one.start:%Y-%m-%d %H:%M}" if one.start else ""
                cells = [_with_interval(values.get(name, pb.Value())) for name in lead]
                rows.append([_label(one.segments), start, _number(one.predictions), *cells])
            sections.append(_table(rows))
        if self.verdict:
            sections.append(repr(Check(self.message)))
        return "\n\n".join(sections + [_printable(finding.text) for finding in self.findings])


class Check(Slice):
    """The verdict of gates. True only if they pass."""

    def __bool__(self) -> bool:
        return self.message.verdict == pb.VERDICT_PASS

    def _as_table(self) -> tables.Table:
        return tables.gates([self.message])

    def __repr__(self) -> str:
        rows = []
        for result in self.message.gates:
            gate = result.gate
            limits = {">=": _optional(gate, "at_least"), "<=": _optional(gate, "at_most")}
            rule = " ".join(f"{sign} {at:g}" for sign, at in limits.items() if at is not None)
            verdict = enum_name(pb.Verdict, result.verdict)
            name = f"{_label(result.segments)} {gate.metric} {rule}".strip()
            rows.append([name, verdict, _with_interval(result.value), result.reason])
        return f"gates: {self.verdict}\n{_table(rows)}"


class Threshold(_Result[pb.GetThresholdResponse]):
    """The best threshold, beside the one in use."""

    best: pb.Point
    current: pb.Point | None
    saving: float | None
    """What to expect on as many new rows. `apparent_saving` is that on these."""
    infeasible: str
    version: str | None
    """The version that it is for. None if the rows have none, or if versions are pooled."""

    def to_pandas(self, curve: bool = False) -> pandas.DataFrame:
        """The best point and the current one, or with `curve`, the cost at every threshold."""
        return (tables.cost_curve(self.message) if curve else self._as_table()).to_pandas()

    def _as_table(self) -> tables.Table:
        return tables.thresholds(self.message)

    def _notes(self) -> Sequence[str]:
        return [self.message.unobserved]

    def __repr__(self) -> str:
        points = [("best", self.best), ("current", self.current)]
        points += [(_label(s.segments), s.best) for s in self.message.slices if s.HasField("best")]
        rows = [["", "threshold", "tp", "fp", "fn", "tn", "precision", "recall", "cost"]]
        for name, point in points:
            if point is not None:
                # In full, because a rounded threshold would flag other rows.
                threshold = repr(point.threshold) if point.HasField("threshold") else "-"
                counts = [point.tp, point.fp, point.fn, point.tn]
                numbers = [*counts, *(_optional(point, field) for field in rows[0][6:])]
                rows.append([name, threshold, *map(_number, numbers)])
        review, notes = self.best.review, [self.infeasible, self.message.unobserved]
        if self.best.HasField("review"):
            notes.insert(0, f"review: from {review.threshold!r}, {review.rate:.2%} of rows")
        saving = "" if self.saving is None else f"saving: {_number(self.saving)}"
        version = "" if self.version is None else _printable(f"version: {self.version or '(none)'}")
        return "\n".join(filter(None, [version, _table(rows), saving, *map(_printable, notes)]))


class Curves(_Result[pb.GetCurvesResponse]):
    """ROC, precision-recall and the bands of scores: `curves.total.roc`."""

    total: pb.Curves
    slices: Sequence[pb.Curves]
    version: str | None
    """As in Threshold."""

    def to_pandas(self, *curves: str) -> pandas.DataFrame:
        """The points or bands of the curves that are named, such as "roc", or else of all."""
        return tables.curves(self.message, curves).to_pandas()

    def _as_table(self) -> tables.Table:
        return tables.curves(self.message)

    def _repr_html_(self) -> str:
        names = dict.fromkeys(str(row["curve"]) for row in self._as_table().rows)
        each = {name: tables.curves(self.message, [name]).to_html() for name in names}
        return "".join(f"<details><summary>{n}</summary>{t}</details>" for n, t in each.items())

    def __repr__(self) -> str:
        sizes = [[name, str(len(getattr(self.total, name)))] for name in tables.CURVES]
        return _table([["curve", "points"], *sizes])


class Comparison(_Result[pb.CompareResponse]):
    """How two selections differ: `comparison["roc_auc"].p_value`."""

    pairing: pb.Pairing | None
    """The ids that both sides scored, if they were compared in pairs."""

    def __getitem__(self, metric: str) -> pb.Difference:
        return {one.metric: one for one in self.message.differences}[metric]

    def __iter__(self) -> Iterator[str]:
        return (one.metric for one in self.message.differences)

    def _as_table(self) -> tables.Table:
        return tables.differences(self.message)

    def _notes(self) -> Sequence[str]:
        pairing = [] if self.pairing is None else describe_pairing(self.pairing)
        return [*pairing, self.message.assumption]

    def __repr__(self) -> str:
        rows = [["", "baseline", "candidate", "test", "p", "difference", ""]]
        for one in self.message.differences:
            sides = [_optional(side, "value") for side in (one.baseline, one.candidate)]
            test = [one.test or "-", _number(_optional(one, "p_value"))]
            rows.append([one.metric, *map(_number, sides), *test, *_value_cells(one.difference)])
        pairing = [] if self.pairing is None else describe_pairing(self.pairing)
        return "\n".join([*pairing, _table(rows), _printable(self.message.assumption)])


def describe_pairing(pairing: pb.Pairing) -> list[str]:
    """What a paired comparison rests on, in sentences.

    >>> describe_pairing(pb.Pairing(shared=9000, used=4000, labelled=300))
    ['Paired on a sample of 4,000 of about 9,000 shared ids; 300 are labelled.']
    """
    sample = f"a sample of {pairing.used:,.0f} of about " if pairing.used < pairing.shared else ""
    lines = [
        f"Paired on {sample}{pairing.shared:,.0f} shared ids; {pairing.labelled:,.0f} are labelled."
    ]
    if pairing.HasField("only_baseline_right"):
        lines.append(
            f"Only the baseline got {pairing.only_baseline_right:,.0f} right, "
            f"and only the candidate {pairing.only_candidate_right:,.0f}."
        )
    return lines


def _optional(message: Any, field: str) -> float | None:
    return float(getattr(message, field)) if message.HasField(field) else None


def _number(number: float | None) -> str:
    if number is None:
        return "-"
    return f"{number:,.0f}" if number.is_integer() or abs(number) >= 1000 else f"{number:.4g}"


def _value_cells(value: pb.Value) -> list[str]:
    if value.HasField("ci_low"):
        return [_number(value.value), f"[{_number(value.ci_low)}, {_number(value.ci_high)}]"]
    return [_number(_optional(value, "value")), value.undefined]


def _with_interval(value: pb.Value) -> str:
    cells = _value_cells(value)
    return " ".join(cells) if value.HasField("ci_low") else cells[0]


def _label(segments: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(segments.items()))


def _printable(text: str) -> str:
    """Keeps the control characters in users' names away from the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _table(rows: list[list[str]]) -> str:
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)
