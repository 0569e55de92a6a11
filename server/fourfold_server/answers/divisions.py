"""What a total's metrics and findings need to know of the segments that it divides into."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.slices import Evaluated, Reporter
from fourfold_server.metrics import findings
from fourfold_server.metrics.confusion import ROWS
from fourfold_server.metrics.estimate import Z95, widening
from fourfold_server.metrics.evaluation import Evaluation, Term
from fourfold_server.metrics.findings import AUCS, Segment, auc_of
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.metric import Metric
from fourfold_server.metrics.sample import Sample, Segments
from fourfold_server.metrics.scores import Strata
from fourfold_server.metrics.screening import shortfalls
from fourfold_server.metrics.stack import Together
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result
from fourfold_server.query.segment_scores import SegmentScores
from fourfold_server.store.segments import OVERFLOW_VALUE
from fourfold_server.tally.arrays import Floats, factorize
from fourfold_server.tally.bins import fitting_coarseness
from fourfold_server.tasks.settings import version_key

_NO_GROUPS = frozenset({"", OVERFLOW_VALUE})  # As a segment's values.
_SCREENING_BINS = 64  # They give an AUC to about 0.01, which the exact one then corrects.
_SCREENED_HISTOGRAMS = 50_000  # Segments times classes. Past this, only `by` finds weak segments.
_SUSPECTS = 5  # As many as a finding names.


def segment_name(segments: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value!r}" for key, value in segments.items())


class Division:
    """Collects a little of each segment, so that only a few segments' sums are held at a time."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self.segments = reporter, Segments()
        self.by_name: dict[str, Segment] = {}
        compared = [m.name for m in reporter.formulas.metrics if m.of_segments]
        self._rates = reporter.formulas.metrics_for(
            n.removesuffix("_ratio") for n in compared if n.endswith("_ratio")
        )
        self.needs = [*AUCS, *(rate.name for rate in self._rates)]

    @classmethod
    def of(cls, reporter: Reporter, result: Result) -> Division:
        division = cls(reporter)
        for evaluated in reporter.evaluate_slices(result, result.slices, division.needs):
            division.add(evaluated)
        return division

    def add(self, evaluated: Evaluated) -> None:
        slices, together, evaluations = evaluated
        for rows, segment in zip(slices, _segments(together, evaluations), strict=True):
            self.by_name[segment_name(rows.segments)] = segment
        self.segments.strata += _strata(together)
        groups = [
            evaluation
            for rows, evaluation in zip(slices, evaluations, strict=True)
            if _NO_GROUPS.isdisjoint(rows.segments.values())
        ]
        for rate in self._rates:
            self.segments.rates.setdefault(rate.name, []).extend(_rate(rate, e) for e in groups)


def _segments(together: Together, evaluations: Sequence[Evaluation]) -> list[Segment]:
    aucs = {evaluation.sample: auc_of(evaluation) for evaluation in evaluations}
    rows = together.each(_rarer_rows, [sample for sample, auc in aucs.items() if auc.interval])
    return [Segment(auc, rows.get(sample, 0)) for sample, auc in aucs.items()]


def _rarer_rows(sample: Sample) -> Floats:
    support: Floats = np.sort(sample.truth.support[ROWS])
    return support[..., -2]


def _strata(together: Together) -> list[list[float] | str]:
    """Each sample's part in a stratified AUC, or why it has no value, if it has such an AUC."""
    lacking = {
        s: s.clash or (s.blind and s.blind.reason)
        for s in together.samples
        if s.options.positive_class and len(s.tally.histograms[0].edges)
    }
    found = together.each(_stratum, [sample for sample, why in lacking.items() if not why])
    return [why or found[sample] for sample, why in lacking.items()]


def _stratum(sample: Sample) -> Floats:
    return np.array(Strata.of(sample.scores)).T


def _rate(metric: Metric, evaluation: Evaluation) -> list[list[float]] | str:
    sample = evaluation.sample
    if metric.needs_labels and sample.blind:
        return sample.blind.reason
    return [
        [
            math.nan if each.value is None else each.value,
            *(each.interval or (math.nan, math.nan)),
            each.rows or evaluation.support({Term(metric, number): 1}),
        ]
        for number, each in enumerate(evaluation.by_metric[metric])
    ]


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
        ((_, together, evaluations),) = reporter.evaluate_slices(own, [own.total], AUCS)
        (found[segment_name({key: value})],) = _segments(together, evaluations)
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
