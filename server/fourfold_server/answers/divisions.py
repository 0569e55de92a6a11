"""What a total's metrics and findings need to know of the segments that it divides into."""

from collections.abc import Mapping, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.slices import Reporter
from fourfold_server.metrics import findings
from fourfold_server.metrics.estimate import Z95, widening
from fourfold_server.metrics.evaluation import Evaluation, Term
from fourfold_server.metrics.findings import AUCS, Segment
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.metric import Metric
from fourfold_server.metrics.sample import Segments
from fourfold_server.metrics.screening import shortfalls
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.query.segment_scores import SegmentScores
from fourfold_server.store.segments import OVERFLOW_VALUE
from fourfold_server.tally.bins import fitting_coarseness
from fourfold_server.tally.table import Floats, factorize
from fourfold_server.tasks.settings import version_key

_SCREENING_BINS = 64  # They give an AUC to about 0.01, which the exact one then corrects.
_SCREENED_HISTOGRAMS = 50_000  # Segments times classes. Past this, only `by` finds weak segments.
_SUSPECTS = 5  # As many as a finding names.


def segment_name(segments: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value!r}" for key, value in segments.items())


class Division:
    """Collects a little of each segment, so that only one segment's sums are held at a time."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self.segments = reporter, Segments()
        self.by_name: dict[str, Segment] = {}
        compared = [m.name for m in reporter.formulas.metrics if m.of_segments]
        self._rates = reporter.formulas.metrics_for(
            n.removesuffix("_ratio") for n in compared if n.endswith("_ratio")
        )
        self.needs = [*AUCS, *(rate.name for rate in self._rates)]

    @classmethod
    def of(cls, reporter: Reporter, result: Result) -> "Division":
        division = cls(reporter)
        for rows in result.slices:
            division.add(rows, reporter.evaluate(result, rows, only=division.needs))
        return division

    def add(self, rows: SlicedTally, evaluation: Evaluation) -> None:
        self.by_name[segment_name(rows.segments)] = Segment.of(evaluation)
        self.segments.strata += evaluation.sample.as_strata()
        is_group = not {"", OVERFLOW_VALUE}.intersection(rows.segments.values())
        for rate in self._rates:
            known = self.segments.rates.setdefault(rate.name, [])
            known += [_rate(rate, evaluation)] if is_group else []


def _rate(metric: Metric, evaluation: Evaluation) -> Floats | str:
    sample = evaluation.sample
    if metric.needs_labels and sample.blind:
        return sample.blind.reason
    return np.array(
        [
            [each.value, *(each.interval or [None] * 2), evaluation.support({Term(metric, k): 1})]
            for k, each in enumerate(evaluation.by_metric[metric])
        ],
        float,
    )


def suspects(
    queries: Queries, reporter: Reporter, selection: pb.Selection, result: Result, by: Sequence[str]
) -> tuple[dict[str, Segment], int]:
    """The few segments, under any key but `by`, that may be weak, and how many were looked at."""
    keys = [key for key in result.segment_keys if key not in selection.where and [key] != [*by]]
    if not result.has_many_versions:
        keys = [key for key in keys if key != version_key(result.monitor)]
    histograms = [h.as_sent for h in result.total.for_labels.tally.histograms if len(h.edges)]
    size = len(histograms) * result.status.segment_combinations
    if not (keys and 0 < size <= _SCREENED_HISTOGRAMS):
        return {}, 0
    coarseness = max(fitting_coarseness(h.edges, h.coarseness, _SCREENING_BINS) for h in histograms)
    scores, combinations = queries.segment_scores(selection, keys, coarseness)
    weakest, seen = remembered(scores, suspects, keys, lambda: _weakest(scores, keys, combinations))
    found = {}
    for key, value in weakest:
        narrow = pb.Selection(where={key: value})
        narrow.MergeFrom(selection)
        own = queries.select(narrow)
        found[segment_name({key: value})] = Segment.of(reporter.evaluate(own, own.total, only=AUCS))
    return found, seen


def _weakest(
    scores: SegmentScores, keys: Sequence[str], combinations: Sequence[tuple[str, ...]]
) -> tuple[list[tuple[str, str]], int]:
    if not (table := scores.table):
        return [], 0
    bins, place = factorize(table.full("bin"))
    used = np.bincount(place, minlength=len(bins)) > 0
    rank = np.searchsorted(np.sort(bins[used]), bins).take(place)
    errors: dict[tuple[str, str], float] = {}
    for key, values in zip(keys, zip(*combinations, strict=True), strict=True):
        names, numbers = np.unique(np.array(values, object), return_inverse=True)
        segment = numbers.take(table.full("combination"))
        each = shortfalls(table, rank, segment, findings.WEAK_AUC_GAP, findings.FEWEST_FOR_DELONG)
        errors |= {(key, names[i]): each[i] for i in np.flatnonzero(np.isfinite(each))}
    least = Z95 * widening(max(len(errors), 1))
    weak = sorted((each for each in errors if errors[each] > least), key=lambda each: -errors[each])
    return weak[:_SUSPECTS], len(errors)
