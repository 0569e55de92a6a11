"""A monitor's series for Prometheus, the most important first, until its budget is spent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.class_views import of_one_class
from fourfold_server.answers.divisions import Division
from fourfold_server.answers.gates import Gatekeeper, Judged, worst, written
from fourfold_server.answers.gauge_names import STATUS
from fourfold_server.answers.slices import Reporter
from fourfold_server.answers.threshold import best_threshold
from fourfold_server.answers.versions import of_one_version
from fourfold_server.errors import OverLimit
from fourfold_server.metrics import confusion
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.evaluation import Evaluation, evaluate, evaluate_each
from fourfold_server.metrics.metric import Metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.stack import in_turns
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tasks.settings import version_key, window_seconds

_VERDICTS = {
    pb.VERDICT_PASS: "pass",
    pb.VERDICT_FAIL: "fail",
    pb.VERDICT_TOO_LITTLE_DATA: "too_little_data",
}
_FIRST_OF_CLASSES = ("recall", "precision", "support", "f1")
_MAY_BE_ABSENT = {field.name for field in pb.MonitorStatus.DESCRIPTOR.fields if field.has_presence}
_HOUR, _DAY = 3_600, 86_400
_BREACHES = 20  # Of segments, for each window. More would only repeat the same page.
_IDLE_VERSIONS = 3  # Enough to set a new version beside those that it replaced.


class Series(NamedTuple):
    name: str  # A key of `gauge_names.MEANINGS`.
    labels: dict[str, str]
    value: float


# A `Series`, or a plain tuple where there are many, since that is made and read twice as fast.
type AnySeries = tuple[str, dict[str, str], float]
type Block = list[AnySeries]  # Kept or cut whole: a sum over some of the classes would mislead.


class _Loose(list[AnySeries]):
    """Series that may be cut anywhere."""


@np.errstate(all="ignore")
def gauges(queries: Queries, summary: pb.MonitorSummary, windows: Windows | None = None) -> Block:
    """All of a monitor's series that fit its `max_series`, and whether any were cut."""
    monitor, labels = summary.monitor, {"monitor": summary.monitor.name}
    kept: Block = [Series("monitor_up", labels, 1)]
    cut, most = True, monitor.gauges.max_series

    def fit(blocks: Iterable[Block]) -> bool:
        for block in blocks:
            if len(block) > (room := most - len(kept) - 1):
                kept.extend(block[: max(room, 0)] if isinstance(block, _Loose) else ())
                return False
            kept.extend(block)
        return True

    with suppress(OverLimit):  # More segment values than a query takes.
        windows = windows or windows_of(queries, [monitor])[0]
        cut = not fit(windows.blocks(status(summary)))
        if not cut:
            fit(windows.spare_blocks())
    return [*kept, Series("gauges_cut", labels, cut)]


@np.errstate(all="ignore")
def windows_of(queries: Queries, monitors: Sequence[pb.Monitor]) -> list[Windows]:
    """Each monitor's windows, with their totals summed and evaluated together."""
    selections = [[_last(m, window_seconds(w)) for w in m.gauges.windows] for m in monitors]
    results = iter(queries.select_each([*chain.from_iterable(selections)], lagged=True))
    windows = [
        Windows(queries, monitor, [(selection, next(results)) for selection in own])
        for monitor, own in zip(monitors, selections, strict=True)
    ]
    _evaluate_together(total for each in windows for total in each.totals)
    return windows


def _last(monitor: pb.Monitor, seconds: int | None) -> pb.Selection:
    return pb.Selection(monitor=monitor.name, last=Duration(seconds=seconds) if seconds else None)


def status(summary: pb.MonitorSummary) -> Block:
    labels, message = {"monitor": summary.monitor.name}, summary.status
    block: Block = [("label_delay_seconds", labels, summary.monitor.label_delay.seconds)]
    for name, (field, _) in STATUS.items():
        if field in _MAY_BE_ABSENT and not message.HasField(field):  # type: ignore[arg-type]
            continue
        value = getattr(message, field)
        seconds = value.ToMilliseconds() / 1000 if isinstance(value, Timestamp) else value
        block.append((name, labels, seconds))
    return block


class Windows:
    """A monitor's windows, and their segments. Series past the budget are never evaluated."""

    def __init__(
        self, queries: Queries, monitor: pb.Monitor, totals: Sequence[tuple[pb.Selection, Result]]
    ) -> None:
        self._queries, self._monitor, self._reporters = queries, monitor, _Reporters(queries)
        self.totals: list[_Rows] = []
        self._idle: list[list[_Rows]] = []  # For each total, the versions that are not live.
        for window, (selection, result) in zip(monitor.gauges.windows, totals, strict=True):
            source = _Source(queries, self._reporters, selection, result)
            labels = {"monitor": monitor.name, "window": window}
            self.totals.append(_Rows(source, result.total, labels))

    def blocks(self, of_monitor: Block) -> Iterator[Block]:
        """The series that the monitor should have, by falling importance."""
        totals, asked = self.totals, self._monitor.gauges.segments
        for total in totals:
            yield from self._gates(total) if total.source.reporter.gates else ()
        yield of_monitor
        yield from (_Loose(total.metrics()) for total in totals)
        yield from _interleaved([total.classes() for total in totals])

        divisions = []
        for total in totals:
            if total.result.has_many_versions and (key := version_key(self._monitor)) not in asked:
                live, idle = self._by_activity(total, self._divided(total, key))
                divisions.append(live)
                self._idle.append(idle)
                yield total.of_segments(key)
            for key in (key for key in asked if key in total.result.segment_keys):
                divisions.append(self._divided(total, key))
                yield total.of_segments(key)
        segments = _interleaved(divisions)
        yield from (segment.gates() + segment.metrics() for segment in segments)
        yield from (total.confusion() for total in totals)
        yield from chain.from_iterable(total.class_thresholds() for total in totals)
        yield from _interleaved([segment.classes() for segment in segments])

    def spare_blocks(self) -> Iterator[Block]:
        """After `blocks`, the series of idle versions, which only take the room that is left."""
        segments = _interleaved(self._idle)
        yield from (segment.gates() + segment.metrics() for segment in segments)
        yield from _interleaved([segment.classes() for segment in segments])

    def _gates(self, total: _Rows) -> Iterator[Block]:
        """A window's verdicts, and what is breached. A short window is judged often in a day."""
        gatekeeper, seconds = total.source.gatekeeper, window_seconds(total.labels["window"])
        looks = max(_DAY / (seconds or _DAY), 1)
        judged = gatekeeper.of_total(total.evaluation)
        breached = {written(e.result.gate) for e in judged if gatekeeper.is_breached(e, looks)}
        failing = list(gatekeeper.failing_segments(self._serves_lately))
        block = total.verdicts(judged, worst(judged + failing))
        for gate in dict.fromkeys(written(each.result.gate) for each in judged):
            block += total.one("gate_breached", gate in breached, gate=gate)
        yield block
        breaches = {
            (written(each.result.gate), *next(iter(each.result.segments.items()))): None
            for each in sorted(failing, key=lambda each: -each.result.support)
            if gatekeeper.is_breached(each, looks)
        }
        for gate, key, value in islice(breaches, _BREACHES):
            labels = total.labels | {"gate": gate, "segment_key": key, "segment": value}
            yield [Series("segment_gate_breached", labels, 1)]

    def _serves_lately(self, version: str) -> bool:
        latest = self._queries.version_in_service(_last(self._monitor, None))
        return version == latest or version in self._active(_DAY, served_only=True)

    def _active(self, seconds: int, served_only: bool = False) -> set[str]:
        """The versions that have rows in so many of the last seconds, mature or not."""
        key = version_key(self._monitor)
        result = self._queries.select(
            _last(self._monitor, seconds), [key], None, served_only, lagged=not served_only
        )
        return {rows.segments[key] for rows in result.slices}

    def _divided(self, total: _Rows, key: str) -> list[_Rows]:
        """The total's segments, the largest first."""
        selection = total.source.selection
        result = self._queries.select(selection, [key], lagged=True)
        source = _Source(self._queries, self._reporters, selection, result, [key])
        labels = {**total.labels, "segment_key": key}
        return [
            _Rows(source, rows, labels | {"segment": rows.segments[key]}, "segment_")
            for rows in sorted(source.result.slices, key=lambda rows: -rows.tally.predictions)
        ]

    def _by_activity(self, total: _Rows, versions: list[_Rows]) -> tuple[list[_Rows], list[_Rows]]:
        """The versions that have rows in the window's last hour, and the latest few others."""
        by_name = {view.labels["segment"]: view for view in versions}
        live = self._active(_HOUR)
        idle = [n for n in ("", *total.result.versions) if n in by_name and n not in live]
        if len(idle) > _IDLE_VERSIONS:
            idle.sort(key=self._active(_DAY).__contains__)
        return (
            [view for name, view in by_name.items() if name in live],
            [by_name[name] for name in idle[::-1][:_IDLE_VERSIONS]],
        )


def _evaluate_together(views: Iterable[_Rows]) -> None:
    """Give each its `evaluation`, faster than it would come by that on its own."""
    alike = defaultdict(list)
    for view in views:
        reporter = view.source.reporter
        alike[len(reporter.options.classes), *reporter.formulas.metrics].append(view)
    for members in alike.values():
        metrics = members[0].source.reporter.formulas.metrics
        turns = in_turns(view.sample for view in members)
        evaluations = chain.from_iterable(evaluate_each(turn, metrics, False) for turn in turns)
        for view, evaluation in zip(members, evaluations, strict=True):
            view.evaluation = evaluation


def _interleaved[T](groups: Sequence[Sequence[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on.

    >>> _interleaved(["abc", "x"])
    ['a', 'x', 'b', 'c']
    """
    return [item for items in zip_longest(*groups) for item in items if item is not None]


@lru_cache(maxsize=64)
def _gauge_names(prefix: str, *metrics: Metric) -> dict[str, tuple[str, str]]:
    """By a metric's name, that of its gauge and any cutoff."""
    by_depth = {metric.name for metric in metrics if metric.at_cutoffs}
    return {
        m.name: (prefix + m.gauge, m.name.partition("@")[2] or "all" * (m.name in by_depth))
        for m in metrics
    }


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
    """One window's rows, in total or by one segment key. Its mature rows end a label delay ago."""

    def __init__(
        self,
        queries: Queries,
        reporters: _Reporters,
        selection: pb.Selection,
        result: Result,
        by: Sequence[str] = (),
    ) -> None:
        self.queries, self.selection, self.result, self._by = queries, selection, result, by
        self.reporter = reporters.of(self.result)

    @cached_property
    def gatekeeper(self) -> Gatekeeper:
        return Gatekeeper(self.queries, self.reporter, self.selection, self.result, for_gauges=True)

    def thresholds(
        self, rows: SlicedTally, of_class: int | None = None
    ) -> tuple[pb.SliceThreshold | None, str | None]:
        """What GetThreshold says of these rows by the declared costs, and the version it names.

        Classes that are decided on their own each have a threshold, and the whole has none.
        """
        result, version, options = self.result, None, self.reporter.options
        costs = options.costs if of_class is None else options.class_costs[of_class]
        if options.has_label_sets and (of_class is None or costs is None):
            return None, None
        if costs and result.has_many_versions and version_key(result.monitor) not in self._by:
            result, version, slices = self._in_service
            if (own := slices.get(tuple(rows.segments.values()))) is None:
                return None, None
            rows = own
        if of_class is not None:
            alone = replace(result, total=rows, slices=[])
            result = of_one_class(alone, of_class, self._class_monitors[of_class], options)
            rows = result.total
        return best_threshold(result, rows), version

    @cached_property
    def _class_monitors(self) -> list[pb.Monitor]:
        return self.reporter.task.class_monitors()

    @cached_property
    def _in_service(self) -> tuple[Result, str | None, dict[tuple[str, ...], SlicedTally]]:
        result, version = of_one_version(self.queries, self.selection, self._by, lagged=True)
        slices = {tuple(rows.segments.values()): rows for rows in (result.total, *result.slices)}
        return result, version, slices


class _Rows:
    """One window, or one segment of it. Segments have names of their own, apart from totals."""

    def __init__(
        self, source: _Source, rows: SlicedTally, labels: dict[str, str], prefix: str = ""
    ) -> None:
        self.source, self.result, self.labels = source, source.result, labels
        self._formulas, self._rows, self._prefix = source.reporter.formulas, rows, prefix

    @cached_property
    def sample(self) -> Sample:
        return self.source.reporter.sample(self.result, self._rows)

    @cached_property
    def evaluation(self) -> Evaluation:
        return evaluate(self.sample, self._formulas.metrics, spans=False)

    def _composites(self) -> Iterator[AnySeries]:
        for name in self._formulas.composites:
            value = self._formulas.value(name, self.evaluation).value
            yield from self.one("composite", value, name=name)

    def _of_catalogue(self) -> Block:
        names, labels = _gauge_names(self._prefix, *self._formulas.metrics), self.labels
        return [
            (gauge, labels | {"cutoff": cutoff} if cutoff else labels, metric.value)
            for name, metric in self.evaluation.of_slice().items()
            if metric.value is not None
            for gauge, cutoff in [names[name]]
        ]

    def one(self, name: str, value: float | None, /, **labels: str) -> Block:
        return [] if value is None else [Series(self._prefix + name, self.labels | labels, value)]

    def gates(self) -> Block:
        judged = self.source.gatekeeper.of_slice(self._rows, self.evaluation)
        return self.verdicts(judged, worst(judged))

    def verdicts(self, judged: Sequence[Judged], overall: pb.Verdict.ValueType) -> Block:
        """A series of 0 or 1 for each possible verdict, of each gate and of all together."""
        block, by_gate = [], defaultdict(list)
        for each in judged:
            by_gate[written(each.result.gate)].append(each)
        for number, verdict in _VERDICTS.items() if judged else ():
            block += self.one("verdict", overall == number, verdict=verdict)
            for gate, own in by_gate.items():
                block += self.one("gate", worst(own) == number, gate=gate, verdict=verdict)
        return block

    def metrics(self) -> Block:
        monitor, rows, mature = self.result.monitor, self._rows.tally, self._rows.for_labels.tally
        block = self.one("predictions", rows.predictions) + self.one("labelled", mature.labelled)
        if monitor.label_delay.seconds:
            block += self.one("mature_predictions", mature.predictions)
        if monitor.HasField("reference"):
            block += self.one("drift_predictions", rows.predictions)
        if self.sample.blind:
            block += self.one("outcomes_hidden", 1)
        block += chain(self._of_catalogue(), self._composites())
        choice, version = self.source.thresholds(self._rows)
        if choice is None:
            return block
        block += self._of_choice(choice)
        if choice.best.HasField("review"):
            block += self.one("best_review_threshold", choice.best.review.threshold)
        if version and not self._prefix:
            block += self.one("threshold_version", 1, version=version)
        return block

    def _of_choice(self, choice: pb.SliceThreshold, prefix: str = "", **labels: str) -> Block:
        return [
            series
            for name, point in (("best", choice.best), ("current", choice.current))
            for field, value in point.ListFields()
            if field.name in ("threshold", "cost")
            for series in self.one(f"{prefix}{name}_{field.name}", value, **labels)
        ]

    def class_thresholds(self) -> Iterator[Block]:
        """Of the classes that are decided on their own, and have costs."""
        options = self.sample.options
        for number, name in enumerate(options.classes if options.has_label_sets else ()):
            if choice := self.source.thresholds(self._rows, number)[0]:
                yield self._of_choice(choice, "class_", **{"class": name})

    def of_segments(self, key: str) -> Block:
        """The metrics that set a key's segments side by side. Shadows have no part in them."""
        source, names = self.source, [m.name for m in self._formulas.metrics if m.of_segments]
        if is_version := key == version_key(self.result.monitor):
            names = [name for name in names if not name.endswith("_ratio")]  # They are no groups.
        if not names:
            return []
        divided = source.queries.select(source.selection, [key], None, is_version, lagged=True)
        segments = Division.of(source.reporter, divided).segments
        evaluation, block = source.reporter.evaluate(self.result, self._rows, segments, names), []
        for name, metric in evaluation.of_slice().items():
            block += self.one(name, metric.value, segment_key=key)
        for name, values in evaluation.of_classes().items():
            for of_class, metric in zip(self.sample.options.classes, values, strict=True):
                block += self.one(
                    f"class_{name}", metric.value, segment_key=key, **{"class": of_class}
                )
        return block

    def classes(self) -> list[Block]:
        of_classes, names = self.evaluation.of_classes(), self.sample.options.classes
        labels, prefix = [{**self.labels, "class": name} for name in names], f"{self._prefix}class_"
        return [
            [
                (gauge, of_class, each.value)
                for of_class, each in zip(labels, of_classes[metric], strict=True)
                if each.value is not None
            ]
            for metric in sorted(of_classes, key=_FIRST_OF_CLASSES.__contains__, reverse=True)
            for gauge in [prefix + metric]
        ]

    def confusion(self) -> Block:
        """The cells that have rows. With a positive class, they are its tp, fp, fn and tn."""
        options = self.sample.options
        if options.positive_class or options.has_label_sets or not (names := options.classes):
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
