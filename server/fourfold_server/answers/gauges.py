"""A monitor's series for Prometheus, the most important first, until its budget is spent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.gates import put_gates, worst
from fourfold_server.answers.gauge_names import STATUS
from fourfold_server.answers.options import outcome_costs
from fourfold_server.answers.slices import Reporter
from fourfold_server.answers.threshold import best_threshold
from fourfold_server.answers.versions import of_one_version
from fourfold_server.errors import OverLimit
from fourfold_server.metrics import confusion
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.evaluation import Evaluation, evaluate
from fourfold_server.metrics.sample import Sample
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tasks.registry import all_metrics
from fourfold_server.tasks.settings import version_key, window_seconds

T = TypeVar("T")

_VERDICTS = {
    pb.VERDICT_PASS: "pass",
    pb.VERDICT_FAIL: "fail",
    pb.VERDICT_TOO_LITTLE_DATA: "too_little_data",
}
_FIRST_OF_CLASSES = ("recall", "precision", "support", "f1")
# Drift is metric against a reference, and needs no labels.
_DRIFT = {m.name for m in all_metrics() if not m.needs_labels} - {"coverage", "flag_rate"}
_LIVE_SECONDS, _LATELY_SECONDS = 3_600, 86_400  # How lately a version has had rows.
_IDLE_VERSIONS = 3  # Enough to set a new version beside those that it replaced.


class Series(NamedTuple):
    name: str  # A key of `gauge_names.MEANINGS`.
    labels: dict[str, str]
    value: float


Block = list[Series]  # Kept or cut whole: a sum over some of the classes would mislead.


@np.errstate(all="ignore")
def gauges(queries: Queries, summary: pb.MonitorSummary) -> list[Series]:
    """All of a monitor's series that fit its `max_series`, and whether any were cut."""
    monitor, labels = summary.monitor, {"monitor": summary.monitor.name}
    kept, cut = [Series("monitor_up", labels, 1)], True

    def fit(blocks: Iterable[Block]) -> bool:
        for block in blocks:
            if len(kept) + len(block) >= monitor.gauges.max_series:
                return False
            kept.extend(block)
        return True

    with suppress(OverLimit):  # More segment values than a query takes.
        windows = _Windows(queries, monitor)
        cut = not fit(windows.blocks(status(summary)))
        if not cut:
            fit(windows.spare_blocks())
    return [*kept, Series("gauges_cut", labels, cut)]


def status(summary: pb.MonitorSummary) -> Block:
    labels, message = {"monitor": summary.monitor.name}, summary.status
    block = [Series("label_delay_seconds", labels, summary.monitor.label_delay.seconds)]
    for name, (field, _) in STATUS.items():
        if message.DESCRIPTOR.fields_by_name[field].has_presence and not message.HasField(field):  # type: ignore[arg-type]
            continue
        value = getattr(message, field)
        seconds = value.ToMilliseconds() / 1000 if isinstance(value, Timestamp) else value
        block.append(Series(name, labels, seconds))
    return block


class _Windows:
    """A monitor's windows, and their segments. Series past the budget are never evaluated."""

    def __init__(self, queries: Queries, monitor: pb.Monitor) -> None:
        self._queries, self._monitor, self._reporters = queries, monitor, _Reporters(queries)
        self._totals: list[_Rows] = []
        self._idle: list[list[_Rows]] = []  # For each total, the versions that are not live.
        for window in monitor.gauges.windows:
            last = Duration(seconds=length) if (length := window_seconds(window)) else None
            self._add(_Rows, pb.Selection(monitor=monitor.name, last=last, mature=True), window)
            if monitor.HasField("reference"):
                self._add(_DriftRows, pb.Selection(monitor=monitor.name, last=last), window)

    def _add(self, view: "type[_Rows]", selection: pb.Selection, window: str) -> None:
        source = _Source(self._queries, selection)
        labels = {"monitor": self._monitor.name, "window": window}
        reporter = self._reporters.of(source.result)
        self._totals.append(view(reporter, source, source.result.total, labels))

    def blocks(self, of_monitor: Block) -> Iterator[Block]:
        """The series that the monitor should have, by falling importance."""
        totals, asked = self._totals, self._monitor.gauges.segments
        yield from map(_gates, _by_labels(totals))
        yield of_monitor
        yield from ([series] for total in totals for series in total.metrics())
        yield from _interleaved([total.classes() for total in totals])

        divisions = []
        for total in totals:
            if total.result.has_many_versions and (key := version_key(self._monitor)) not in asked:
                live, idle = self._by_activity(total, self._divided(total, key))
                divisions.append(live)
                self._idle.append(idle)
                yield total.stratified(key, [])
            for key in (key for key in asked if key in total.result.segment_keys):
                divisions.append(parts := self._divided(total, key))
                yield total.stratified(key, parts)
        segments = _interleaved(divisions)
        yield from _of_segments(segments)
        yield from (total.confusion() for total in totals)
        yield from _interleaved([segment.classes() for segment in segments])

    def spare_blocks(self) -> Iterator[Block]:
        """After `blocks`, the series of idle versions, which only take the room that is left."""
        segments = _interleaved(self._idle)
        yield from _of_segments(segments)
        yield from _interleaved([segment.classes() for segment in segments])

    def _divided(self, total: "_Rows", key: str) -> list["_Rows"]:
        """The total's segments, the largest first."""
        source = _Source(self._queries, total.source.selection, [key])
        reporter, labels = self._reporters.of(source.result), {**total.labels, "segment_key": key}
        return [
            type(total)(
                reporter, source, rows, labels | {"segment": rows.segments[key]}, "segment_"
            )
            for rows in sorted(source.result.slices, key=lambda rows: -rows.tally.predictions)
        ]

    def _by_activity(
        self, total: "_Rows", versions: list["_Rows"]
    ) -> tuple[list["_Rows"], list["_Rows"]]:
        """The versions that have rows in the window's last hour, and the latest few others."""

        def active(seconds: int) -> set[str]:
            key, mature = version_key(self._monitor), total.source.selection.mature
            last = Duration(seconds=seconds)
            selection = pb.Selection(monitor=self._monitor.name, last=last, mature=mature)
            return {rows.segments[key] for rows in self._queries.select(selection, [key]).slices}

        by_name = {view.labels["segment"]: view for view in versions}
        live = active(_LIVE_SECONDS)
        idle = [n for n in ("", *total.result.versions) if n in by_name and n not in live]
        if len(idle) > _IDLE_VERSIONS:
            idle.sort(key=active(_LATELY_SECONDS).__contains__)
        return (
            [view for name, view in by_name.items() if name in live],
            [by_name[name] for name in idle[::-1][:_IDLE_VERSIONS]],
        )


def _of_segments(segments: Sequence["_Rows"]) -> Iterator[Block]:
    for same in _by_labels(segments):
        yield _gates(same) + [series for view in same for series in view.metrics()]


def _by_labels(views: Sequence["_Rows"]) -> list[list["_Rows"]]:
    """Puts the rows that drift is read from with the mature ones of their window and segment."""
    groups = defaultdict(list)
    for view in views:
        groups[tuple(view.labels.values())].append(view)
    return list(groups.values())


def _gates(views: Sequence["_Rows"]) -> Block:
    """A series of 0 or 1 for each possible verdict, of each gate and of all together."""
    first, block = views[0], []
    verdicts = {_written(gate): pb.VERDICT_TOO_LITTLE_DATA for gate in first.result.monitor.gates}
    for view in views if verdicts else ():
        verdicts.update((_written(each.gate), each.verdict) for each in view.gates())
    for number, verdict in _VERDICTS.items() if verdicts else ():
        block += first.one("verdict", worst(verdicts.values()) == number, verdict=verdict)
        for gate, given in verdicts.items():
            block += first.one("gate", given == number, gate=gate, verdict=verdict)
    return block


def _interleaved(groups: Sequence[Sequence[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on.

    >>> _interleaved(["abc", "x"])
    ['a', 'x', 'b', 'c']
    """
    return [item for items in zip_longest(*groups) for item in items if item is not None]


class _Reporters:
    """One reporter reads the reference once for all windows, unless the monitor has changed."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._last: Reporter | None = None

    def of(self, result: Result) -> Reporter:
        if self._last is None or self._last.formulas.monitor != result.monitor:
            self._last = Reporter(self._queries, result.monitor)
        return self._last


class _Source:
    """One window's rows, in total or by one segment key."""

    def __init__(self, queries: Queries, selection: pb.Selection, by: Sequence[str] = ()) -> None:
        self._queries, self.selection, self._by = queries, selection, by
        self.result = queries.select(selection, by)

    def thresholds(self, rows: SlicedTally) -> tuple[pb.SliceThreshold | None, str | None]:
        """What GetThreshold says of these rows by the declared costs, and the version it names."""
        monitor = self.result.monitor
        may_mix = self.result.has_many_versions and version_key(monitor) not in self._by
        if not may_mix or outcome_costs(monitor.costs) is None:
            return best_threshold(self.result, rows), None
        result, version, slices = self._in_service
        if (own := slices.get(tuple(rows.segments.values()))) is None:
            return None, None
        return best_threshold(result, own), version

    @cached_property
    def _in_service(self) -> tuple[Result, str | None, dict[tuple[str, ...], SlicedTally]]:
        result, version = of_one_version(self._queries, self.selection, self._by)
        slices = {tuple(rows.segments.values()): rows for rows in (result.total, *result.slices)}
        return result, version, slices


class _Rows:
    """One window, or one segment of it. Segments have names of their own, apart from totals."""

    def __init__(
        self,
        reporter: Reporter,
        source: _Source,
        rows: SlicedTally,
        labels: dict[str, str],
        prefix: str = "",
    ) -> None:
        self.source, self.result, self.labels = source, source.result, labels
        self._formulas, self._rows, self._prefix = reporter.formulas, rows, prefix
        self.sample = reporter.sample(rows)

    @cached_property
    def _evaluation(self) -> Evaluation:
        monitor = self.result.monitor
        names = [*self._formulas.composites, *(gate.metric for gate in monitor.gates)]
        used = set(self._formulas.metrics_for(filter(self._judges, names)))
        wanted = [m for m in self._formulas.metrics if self._shows(m.name) or m in used]
        return evaluate(self.sample, wanted, spans=False)

    def _shows(self, metric: str) -> bool:
        return metric not in _DRIFT

    def _judges(self, name: str) -> bool:
        """A gate or a composite waits for labels, unless it is about drift alone."""
        return not all(metric.name in _DRIFT for metric in self._formulas.metrics_for([name]))

    def _composites(self) -> Iterator[Series]:
        for name in filter(self._judges, self._formulas.composites):
            value = self._formulas.value(name, self._evaluation).value
            yield from self.one("composite", value, name=name)

    def _of_catalogue(self) -> Iterator[Series]:
        prefix, by_depth = self._prefix, {m.name for m in self._formulas.metrics if m.at_cutoffs}
        for written, metric in self._evaluation.of_slice().items():
            name, _, cutoff = written.partition("@")
            if metric.value is not None and self._shows(name):
                labels = self.labels | {"cutoff": cutoff or "all"} if name in by_depth else None
                yield Series(prefix + name, labels or self.labels, metric.value)

    def one(self, name: str, value: float | None, /, **labels: str) -> Block:
        return [] if value is None else [Series(self._prefix + name, self.labels | labels, value)]

    def gates(self) -> Sequence[pb.GateResult]:
        out, gates = pb.Slice(), [g for g in self.result.monitor.gates if self._judges(g.metric)]
        put_gates(out, gates, self._formulas, self._evaluation)
        return out.gates

    def metrics(self) -> Block:
        tally = self._rows.tally
        block = self.one("predictions", tally.predictions) + self.one("labelled", tally.labelled)
        block += chain(self._of_catalogue(), self._composites())
        choice, version = self.source.thresholds(self._rows)
        if choice is None:
            return block
        for name, point in (("best", choice.best), ("current", choice.current)):
            for field, value in point.ListFields():
                if field.name in ("threshold", "cost"):
                    block += self.one(f"{name}_{field.name}", value)
        if version and not self._prefix:
            block += self.one("threshold_version", 1, version=version)
        return block

    def stratified(self, key: str, parts: Sequence["_Rows"]) -> Block:
        """The mean AUC of a key's segments. Versions enter it by their served rows alone."""
        tally, options = self._rows.tally, self.sample.options
        samples = [part.sample for part in parts]
        if key == version_key(self.result.monitor) and self.result.has_many_versions:
            samples = [Sample(each, options) for each in self._rows.by_version.values()]
        strata = [stratum for sample in samples for stratum in sample.as_strata()]
        metrics = self._formulas.metrics_for(["roc_auc_stratified"])
        values = evaluate(Sample(tally, options, strata=strata), metrics, spans=False).of_slice()
        return [s for name, v in values.items() for s in self.one(name, v.value, segment_key=key)]

    def classes(self) -> list[Block]:
        of_classes, names = self._evaluation.of_classes(), self.sample.options.classes
        labels = [{**self.labels, "class": name} for name in names]
        return [
            [
                Series(f"{self._prefix}class_{metric}", of_class, each.value)
                for of_class, each in zip(labels, of_classes[metric], strict=True)
                if each.value is not None
            ]
            for metric in sorted(of_classes, key=lambda metric: metric not in _FIRST_OF_CLASSES)
            if self._shows(metric)
        ]

    def confusion(self) -> Block:
        """The cells that have rows. With a positive class, they are its tp, fp, fn and tn."""
        if self.sample.options.positive_class or not (names := self.sample.options.classes):
            return []
        try:
            cells = confusion.cells(self.sample.decisions, len(names))
        except Undefined:
            return []
        return [
            Series("confusion", {**self.labels, "actual": names[a], "predicted": names[p]}, weight)
            for a, p, weight in zip(*(column.tolist() for column in cells), strict=True)
            if weight > 0
        ]


class _DriftRows(_Rows):
    """Drift is the warning that comes before labels, so its windows do not wait for them."""

    def _shows(self, metric: str) -> bool:
        return metric in _DRIFT

    def _judges(self, name: str) -> bool:
        return not super()._judges(name)

    def metrics(self) -> Block:
        return [
            *self.one("drift_predictions", self._rows.tally.predictions),
            *self._of_catalogue(),
            *self._composites(),
        ]

    def confusion(self) -> Block:
        return []

    def stratified(self, key: str, parts: Sequence[_Rows]) -> Block:
        return []


def _written(gate: pb.Gate) -> str:
    """Like "f1_macro>=0.6". Gates that differ at all are written differently."""
    signs = {"at_least": ">=", "at_most": "<=", "min_support": "min_support="}
    terms = [
        signs[field.name] + str(value).removesuffix(".0")
        for field, value in gate.ListFields()
        if field.name in signs
    ]
    return gate.metric + ",".join(terms)
