"""The questions that a monitor answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from fourfold.connection import Connection
from fourfold.errors import InvalidInput
from fourfold.messages import selection, to_message
from fourfold.results import Check, Curves, Report, Threshold
from fourfold.v1 import metrics_pb2 as pb


class Rows(TypedDict, total=False):
    """Which rows to answer about. `since` is a time, or a duration such as "6h" to look back."""

    version: Any
    since: Any
    until: Any
    where: Mapping[str, Any] | None
    where_not: Mapping[str, Any] | None
    half_life: Any
    log_decay: bool | None
    mature: bool | None
    early: bool | None


class CostOptions(Rows, total=False):
    """The fields of Costs: a fixed cost for each outcome, and a share of the row's amount."""

    costs: Any
    cost_fp: float | None
    cost_fn: float | None
    cost_tp: float | None
    cost_tn: float | None
    cost_fp_share: float | None
    cost_fn_share: float | None
    cost_tp_share: float | None
    cost_tn_share: float | None
    cost_review: float | None
    cost_over: float | None
    cost_under: float | None


class ReportOptions(CostOptions, total=False):
    """The fields of GetReportRequest."""

    by: str | Sequence[str] | None
    every: Any
    threshold: float | None
    beta: float | None
    cost_matrix: Any
    composites: Any
    gates: Any
    reference: Any
    bootstrap: Any
    group_weighting: str | None
    slice_metrics: Sequence[str] | None


class ScoreOptions(Rows, total=False):
    """The fields that GetCurvesRequest and GetThresholdRequest share."""

    by: str | Sequence[str] | None
    class_name: Any
    points: int | None
    pool_versions: bool | None


class CurveOptions(ScoreOptions, total=False):
    """The fields of GetCurvesRequest."""

    band_cuts: Sequence[float] | None


class ThresholdOptions(CostOptions, ScoreOptions, total=False):
    """The fields of GetThresholdRequest and of its Constraints."""

    rule: str | None
    min_recall: float | None
    min_precision: float | None
    max_false_positive_rate: float | None
    max_flag_rate: float | None
    max_review_rate: float | None
    beta: float | None
    prevalence: float | None
    bootstrap: Any
    threshold: float | None


# Keywords that stand for a field of a request's inner message.
_NESTED = {
    **{name: ("constraints", name) for name in pb.Constraints.DESCRIPTOR.fields_by_name},
    **{f"cost_{name}": ("costs", name) for name in pb.Costs.DESCRIPTOR.fields_by_name},
    **{f"{side}_share": ("costs", f"{side}_share") for side in ("fp", "fn", "tp", "tn")},
}


class Queries:
    """Answers cover every row that has been acknowledged; `client.flush()` waits for that."""

    name: str
    version: str | None
    _connection: Connection

    def select(self, **rows: Unpack[Rows]) -> pb.Selection:
        """Some of this monitor's rows, for `client.compare` or as a `reference`."""
        if rows.get("version") is None:
            rows["version"] = self.version
        return selection(self.name, **rows)

    def report(self, **options: Unpack[ReportOptions]) -> Report:
        """Metrics, gates and findings."""
        request = to_message(pb.GetReportRequest, self._fields(options))
        return Report(self._connection.call("GetReport", request))

    def watch(self, interval: Any = None, **options: Unpack[ReportOptions]) -> Iterator[Report]:
        """The report now, and again each time it changes, at most once an `interval`."""
        report = to_message(pb.GetReportRequest, self._fields(options))
        request = to_message(pb.WatchReportRequest, {"report": report, "interval": interval})
        return (Report(response.report) for response in self._connection.watch(request))

    def check(self, *conditions: Any, **options: Unpack[ReportOptions]) -> Check:
        """The verdict of gates such as "f1_macro>=0.6", or else of the monitor's own."""
        if conditions:
            if options.get("gates"):
                raise InvalidInput("give gates by position or as gates=, not both")
            options["gates"] = conditions[0] if len(conditions) == 1 else conditions
        check = Check(self.report(**options).message)
        if check.verdict is None:
            raise InvalidInput(f"monitor {self.name!r} has no gates; give one such as 'f1>=0.6'")
        return check

    def curves(self, **options: Unpack[CurveOptions]) -> Curves:
        """ROC, precision-recall, score distribution, reliability and lift, for one `version`."""
        request = to_message(pb.GetCurvesRequest, self._fields(options))
        return Curves(self._connection.call("GetCurves", request))

    def threshold(self, **options: Unpack[ThresholdOptions]) -> Threshold:
        """The best threshold by a rule and under constraints, beside the one in use."""
        request = to_message(pb.GetThresholdRequest, self._fields(options))
        return Threshold(self._connection.call("GetThreshold", request))

    def _fields(self, options: Mapping[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in options.items() if value is not None}
        rows = {name: fields.pop(name) for name in Rows.__annotations__ if name in fields}
        for keyword in _NESTED.keys() & fields.keys():
            message, name = _NESTED[keyword]
            if options.get(message) is not None:
                raise InvalidInput(f"give {keyword} or {message}, not both")
            fields.setdefault(message, {})[name] = fields.pop(keyword)
        return {**fields, "selection": self.select(**rows)}
