"""Finds the rows that drift is measured against."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from fourfold.classes import plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.options import declared_options, threshold_of
from fourfold_server.answers.samples import sample_of
from fourfold_server.errors import Conflict, Invalid, NotFound, OverLimit
from fourfold_server.metrics.sample import Sample
from fourfold_server.names import quoted
from fourfold_server.query.plan import selected_version
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.store_format import ABSTAINED, NO_CLASS
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.tally import Tally
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.settings import version_key


class References:
    """The reference rows for each slice of a report.

    A segment is set against the same segment of the reference, or if it has none, against all.
    Otherwise a segment that has always differed from the rest would always seem to drift.
    """

    def __init__(self, queries: Queries, monitor: pb.Monitor, request: pb.GetReportRequest) -> None:
        self._queries, self._monitor, self._request = queries, monitor, request
        self._passed = request.HasField("reference")
        self._selection = pb.Selection()
        self._selection.CopyFrom(request.reference if self._passed else monitor.reference)
        self._selection.monitor = self._selection.monitor or monitor.name
        self._by_keys: dict[tuple[str, ...], dict[tuple[str, ...], Sample]] = {}
        self._by_plain_keys: dict[tuple[str, ...], dict[tuple[str, ...], Sample]] = {}
        self._problem: str | None = None

    def of(self, segments: Mapping[str, str]) -> Sample | str | None:
        """The reference, or why the declared one cannot be read. None if there is none."""
        if not (self._passed or self._monitor.HasField("reference")):
            return None
        try:
            return self._problem or self._matching(segments)
        except (Conflict, Invalid, NotFound, OverLimit) as error:
            if self._passed:
                raise error.copy("reference: ") from None
            self._problem = f"the reference cannot be used: {error}"
            return self._problem

    def _matching(self, segments: Mapping[str, str]) -> Sample:
        whole = self._whole
        keys = tuple(self._shared(segments, self._result))
        if not keys:
            return whole
        if keys not in self._by_keys:
            divided = self._queries.select(self._selection, keys)
            self._by_keys[keys] = {
                tuple(part.segments[key] for key in keys): self._sample(divided, part)
                for part in divided.slices
            }
            # Another monitor keeps whichever spelling of a value it saw first.
            self._by_plain_keys[keys] = {
                self._plain(keys, values): sample for values, sample in self._by_keys[keys].items()
            }
        values = tuple(segments[key] for key in keys)
        if values in self._by_keys[keys]:
            return self._by_keys[keys][values]
        return self._by_plain_keys[keys].get(self._plain(keys, values), whole)

    def _plain(self, keys: tuple[str, ...], values: tuple[str, ...]) -> tuple[str, ...]:
        exact = version_key(self._result.monitor)
        return tuple(v if k == exact else plain(v) for k, v in zip(keys, values, strict=True))

    def _shared(self, segments: Mapping[str, str], result: Result) -> list[str]:
        fixed = _filter(result.monitor, self._selection)
        return sorted(segments.keys() & set(result.segment_keys) - set(fixed))

    @cached_property
    def _result(self) -> Result:
        result = self._queries.select(self._selection)
        ours, theirs = task_of(self._monitor), task_of(result.monitor)
        if ours.is_settled and theirs.is_settled and theirs.class_order_in(ours) is None:
            raise Conflict(
                f"{quoted(result.monitor.name)} is of another kind, or has other classes"
            )
        if result.monitor.lower_is_positive != self._monitor.lower_is_positive:
            raise Conflict(f"{quoted(result.monitor.name)} differs in `lower_is_positive`")
        if not result.total.tally.predictions:
            return result
        # A passed reference is taken at its word. A declared one follows the request's filter.
        where = {} if self._passed else _filter(self._monitor, self._request.selection)
        if keys := self._shared(where, result):
            narrow = pb.Selection(where={key: where[key] for key in keys})
            narrow.MergeFrom(self._selection)
            if (narrowed := self._queries.select(narrow)).total.tally.predictions:
                self._selection = narrow
                return narrowed
        return result

    @cached_property
    def _whole(self) -> Sample:
        return self._sample(self._result, self._result.total)

    def _sample(self, result: Result, rows: SlicedTally) -> Sample:
        ours, theirs = task_of(self._monitor), task_of(self._result.monitor)
        for task in (ours, theirs):
            if not task.is_settled:
                raise Conflict(f"{quoted(task.settings.name)} has no rows yet")
        places, classes = theirs.class_order_in(ours) or [], len(ours.class_names)
        options = declared_options(theirs)
        if places != [*range(classes)]:
            options = replace(options, classes=ours.class_names, costs=None)
            mature = rows.mature_rows and replace(
                rows.mature_rows, tally=_reordered(rows.mature_rows.tally, places, classes)
            )
            rows = replace(rows, tally=_reordered(rows.tally, places, classes), mature_rows=mature)
        threshold = threshold_of(self._request, self._monitor)
        return sample_of(result, rows, replace(options, threshold=threshold))


def _filter(monitor: pb.Monitor, selection: pb.Selection) -> dict[str, str]:
    """The segment values that a selection keeps, its version among them."""
    version = selected_version(monitor, selection)
    return dict(selection.where) | ({} if version is None else {version_key(monitor): version})


def _reordered(tally: Tally, places: list[int], classes: int) -> Tally:
    """The tally with class `i` renumbered `places[i]`, among so many classes."""
    number, decisions = np.array([*places, ABSTAINED, NO_CLASS]), tally.decisions
    histograms = dict(zip(places, tally.histograms, strict=True))
    parts = tally.parts.map(
        lambda table: (
            table.replace(of_class=number[table["of_class"]]) if "of_class" in table else table
        )
    )
    return replace(
        tally,
        parts=parts,
        decisions=replace(
            decisions,
            classes=classes,
            actual=number[decisions.actual],
            decided=number[decisions.decided],
        ),
        histograms=tuple(histograms.get(number, Histogram.empty()) for number in range(classes)),
    )
