"""Finds the rows that drift is measured against."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.options import kind_of, settings_of
from fourfold_server.classes import quoted
from fourfold_server.errors import Conflict, Invalid, NotFound, OverLimit
from fourfold_server.metrics.evidence import Evidence
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result
from fourfold_server.tally.decisions import NO_CLASS
from fourfold_server.tally.tally import Tally


class References:
    """A segment is set against the same segment of the reference, or if it has none, against all.

    Otherwise a segment that has always differed from the rest would always seem to drift.
    """

    def __init__(self, queries: Queries, monitor: pb.Monitor, request: pb.GetReportRequest) -> None:
        self._queries, self._monitor, self._request = queries, monitor, request
        self._passed = request.HasField("reference")
        self._selection = pb.Selection()
        self._selection.CopyFrom(request.reference if self._passed else monitor.reference)
        self._selection.monitor = self._selection.monitor or monitor.name
        self._by_keys: dict[tuple[str, ...], dict[tuple[str, ...], Evidence]] = {}
        self._problem: str | None = None

    def of(self, segments: Mapping[str, str]) -> Evidence | str | None:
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

    def _matching(self, segments: Mapping[str, str]) -> Evidence:
        whole = self._whole
        keys = tuple(self._shared(segments, self._result))
        if not keys:
            return whole
        if keys not in self._by_keys:
            self._by_keys[keys] = {
                tuple(part.segments[key] for key in keys): self._evidence(part.tally)
                for part in self._queries.select(self._selection, keys).slices
            }
        return self._by_keys[keys].get(tuple(segments[key] for key in keys), whole)

    def _shared(self, segments: Mapping[str, str], result: Result) -> list[str]:
        return sorted(segments.keys() & set(result.segment_keys) - set(self._selection.where))

    @cached_property
    def _result(self) -> Result:
        result = self._queries.select(self._selection)
        ours, theirs = self._monitor, result.monitor
        same_classes = ours.kind == pb.KIND_BINARY or set(ours.classes) == set(theirs.classes)
        if kind_of(ours) and kind_of(theirs) and not (ours.kind == theirs.kind and same_classes):
            raise Conflict(f"{quoted(theirs.name)} is of another kind, or has other classes")
        if not result.total.tally.predictions:
            return result
        # A passed reference is taken at its word. A declared one follows the request's filter.
        where = {} if self._passed else dict(self._request.selection.where)
        if keys := self._shared(where, result):
            narrow = pb.Selection(where={key: where[key] for key in keys})
            narrow.MergeFrom(self._selection)
            if (narrowed := self._queries.select(narrow)).total.tally.predictions:
                self._selection = narrow
                return narrowed
        return result

    @cached_property
    def _whole(self) -> Evidence:
        return self._evidence(self._result.total.tally)

    def _evidence(self, tally: Tally) -> Evidence:
        ours, theirs = self._monitor, self._result.monitor
        if not (kind_of(ours) and kind_of(theirs)):
            raise Conflict(f"{quoted(theirs.name if kind_of(ours) else ours.name)} has no rows yet")
        if ours.kind == pb.KIND_MULTICLASS and ours.classes != theirs.classes:
            tally = _reordered(tally, [list(ours.classes).index(name) for name in theirs.classes])
        threshold = self._request.threshold if self._request.HasField("threshold") else None
        return Evidence(tally, replace(settings_of(theirs), threshold=threshold))


def _reordered(tally: Tally, places: list[int]) -> Tally:
    """The tally with class `i` renumbered `places[i]`."""
    number, decisions = np.array([*places, NO_CLASS]), tally.decisions
    histograms = sorted(zip(places, tally.histograms, strict=False), key=lambda pair: pair[0])
    return replace(
        tally,
        decisions=replace(
            decisions, actual=number[decisions.actual], decided=number[decisions.decided]
        ),
        histograms=tuple(histogram for _, histogram in histograms),
    )
