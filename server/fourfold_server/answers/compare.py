"""Answers Compare: how metrics differ between two selections, with intervals and p-values."""

from collections.abc import Iterator, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.formulas import Formulas
from fourfold_server.answers.messages import slice_header
from fourfold_server.answers.paired import PairedComparison
from fourfold_server.answers.slices import Reporter
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import catalogue, scales
from fourfold_server.metrics.advice import current_point
from fourfold_server.metrics.confusion import ROWS
from fourfold_server.metrics.difference import difference
from fourfold_server.metrics.evaluation import Evaluation, MetricValue, resample
from fourfold_server.metrics.resampling import cells
from fourfold_server.names import listed
from fourfold_server.query.plan import selected_version
from fourfold_server.query.queries import Queries
from fourfold_server.query.shared_ids import SharedIds
from fourfold_server.store_format import GIVEN
from fourfold_server.tasks.task import put_value

_INDEPENDENT = (
    "The two selections are treated as independent samples{why}. If they share rows, as when two "
    "models score the same traffic, the intervals are usually too wide and the p-values too large."
)
_PAIRED = (
    "The two versions are compared in pairs, on {ids} that both scored. Their other rows are left "
    "out, and ids are taken to be independent of each other."
)
_UNPAIRED = " A metric whose test is `independent` has no paired value, and rests on all the rows."
_UNCORRECTED = " No correction is made for comparing several metrics."
# With less than this, all the rows say more than the pairs do.
_LEAST_SHARED = 0.1  # Of the smaller side's rows.
_FEWEST_SAMPLED = 1_000
_COUNT = "it is a count, which has no sampling error"
_OF_DECISIONS = frozenset([*catalogue.DECISIONS, *catalogue.COSTS])
_OTHER_SCALES = (
    "the two sides' scores lie on different scales, but one threshold decided both; "
    "log each version with a `threshold` of its own, or compare by roc_auc"
)
_HELD_OUT = (
    " The {side} blocked none of these rows, as in a hold-out, so it is judged by what its "
    "threshold of {threshold:g} would have blocked."
)
_UNKNOWN_THRESHOLD = (
    "the {side} blocked none of these rows, as in a hold-out, and no threshold is known to explain "
    "what it blocks elsewhere; declare the monitor's `threshold`, or compare by roc_auc"
)
_OTHER_CLASSES = (
    "only one side has {classes}, which alone moves a figure over all classes; "
    "compare one class at a time, as in f1[{shared}]"
)
_BY_CHANCE = 1e-5  # That all of a class's rows fall on one side. There may be a thousand classes.
_NO_SPREAD = "the rows of a selection are too few, or too much alike, to show how it varies"


@np.errstate(all="ignore")
def compare(queries: Queries, request: pb.CompareRequest) -> pb.CompareResponse:
    options.in_range("the number of metrics", len(request.metrics), 0, limits.COMPARED_METRICS)
    baseline, candidate = (_Side(queries, request, name) for name in ("baseline", "candidate"))
    ours, theirs = baseline.formulas.task, candidate.formulas.task
    if ours.is_settled and theirs.is_settled and type(ours) is not type(theirs):
        raise Conflict(f"a {ours.name} and a {theirs.name} monitor cannot be compared")
    for name in request.metrics:
        baseline.formulas.check(name)
        candidate.formulas.check(name)
    names = list(dict.fromkeys(request.metrics))
    if not names:
        offered = candidate.comparable()
        names = [name for name in baseline.comparable() if name in offered]
    if baseline.version != candidate.version:
        baseline.decide_hold_out()
        candidate.decide_hold_out()
    out = pb.CompareResponse(baseline=baseline.header, candidate=candidate.header)
    formulas = baseline.formulas
    entries = {
        name: _declined(name, baseline, candidate, why)
        for name, why in _unfair(baseline, candidate, names)
    }
    wanted = [name for name in names if name not in entries]
    of_labels = [n for n in wanted if any(m.needs_labels for m in formulas.metrics_for([n]))]
    samples = baseline.evaluation.sample, candidate.evaluation.sample
    # Where labels are due or hidden, their metrics cannot take the same pairs as the others.
    groups = [(wanted, True)]
    if any(sample.due or any(sample.outcomes) for sample in samples):
        groups = [([name for name in wanted if name not in of_labels], False), (of_labels, True)]
    for group, needs_labels in [each for each in groups if each[0]] or groups:
        entries |= _in_pairs(queries, request, baseline, candidate, group, needs_labels, out)
    rest = [name for name in names if name not in entries]
    out.assumption += _UNPAIRED * bool(rest and out.HasField("pairing")) + _UNCORRECTED
    for side in (baseline, candidate):
        if side.threshold is not None:
            out.assumption += _HELD_OUT.format(side=side.name, threshold=side.threshold)
    entries |= _independent(baseline, candidate, rest, request.bootstrap)
    for name in names:
        entry = entries[name]
        if entry.difference.HasField("value") and not entry.HasField("p_value"):
            is_count = all(metric.is_count for metric in formulas.metrics_for([name]))
            entry.untested = _COUNT if is_count else _NO_SPREAD
        out.differences.append(entry)
    return out


def _in_pairs(
    queries: Queries,
    request: pb.CompareRequest,
    baseline: _Side,
    candidate: _Side,
    names: Sequence[str],
    needs_labels: bool,
    out: pb.CompareResponse,
) -> dict[str, pb.Difference]:
    """The differences that can be taken in pairs. `out` is told what they rest on."""
    samples = [side.evaluation.sample for side in (baseline, candidate)]
    samples = samples if needs_labels else [sample.all_rows for sample in samples]
    ids, why = queries.shared_ids(request.baseline, request.candidate, needs_labels), None
    if ids is not None and (ids.baseline or ids.is_sampled):
        why = _why_not_paired(ids, min(sample.tally.predictions for sample in samples))
        if needs_labels and any(any(sample.outcomes) for sample in samples):
            why = "the outcomes of some of their rows are hidden"
        if not why:
            asked = request.bootstrap if request.HasField("bootstrap") else None
            pairing, entries = _paired(baseline, candidate, ids, names, asked)
            out.pairing.CopyFrom(pairing)
            used = f"a sample of {pairing.used:,.0f} of about" if ids.is_sampled else "the"
            out.assumption = _PAIRED.format(ids=f"{used} {pairing.shared:,.0f} ids")
            for entry in entries.values() if any(sample.due for sample in samples) else ():
                entry.baseline.mature_only = entry.candidate.mature_only = True
            return entries
    if not out.HasField("pairing"):
        out.assumption = _INDEPENDENT.format(why=f", since {why}" if why else "")
    return {}


def _declined(name: str, baseline: _Side, candidate: _Side, why: str) -> pb.Difference:
    before, after = (side.formulas.value(name, side.evaluation) for side in (baseline, candidate))
    return _entry(name, before, after, MetricValue(None, undefined=why), None, "")


class _Side:
    """The baseline or the candidate, with its metrics."""

    def __init__(self, queries: Queries, request: pb.CompareRequest, name: str) -> None:
        selection: pb.Selection = getattr(request, name)
        result = queries.select(selection)
        if selection.version and selection.version not in result.versions:
            known = ", ".join(map(repr, result.versions[:20])) or "none"
            raise Invalid(f"the monitor has no version {selection.version!r}; it has {known}")
        self.name, self.version = name, selected_version(result.monitor, selection)
        self.is_held_out = False
        self.threshold: float | None = None  # What decides its rows anew, if they are held out.
        self._queries, self._selection, self._result = queries, selection, result
        self._evaluate()

    def _evaluate(self) -> None:
        request = pb.GetReportRequest(selection=self._selection, threshold=self.threshold)
        self._reporter = Reporter(self._queries, self._result.monitor, request)
        self.formulas = self._reporter.formulas
        self.evaluation = self._reporter.evaluate(self._result, self._result.total)
        self.header = slice_header(self._result.total, self.evaluation.sample)

    def decide_hold_out(self) -> None:
        """If a blocking version let all these rows through, judge it by its threshold instead.

        Its logged decisions would give it a recall of 0, which any other version beats.
        """
        sample, tally = self.evaluation.sample, self._result.total.tally
        if sample.options.observation.hiding_decision != 1 or tally.shadows:
            return
        made = tally.decisions.take(tally.decisions.sums.rows > 0)
        were_passed = (made.decided == 0) & (made.decided_by == GIVEN)
        self.is_held_out = bool(len(tally.histograms[0].edges) and were_passed.all())
        if self.is_held_out and self._blocks_by_the_monitors_threshold():
            self.threshold = self._result.monitor.threshold
            self._evaluate()

    def _blocks_by_the_monitors_threshold(self) -> bool:
        """Whether that explains the version's decisions in all segments of the same period."""
        everywhere = pb.Selection()
        everywhere.CopyFrom(self._selection)
        everywhere.ClearField("where")
        everywhere.ClearField("where_not")
        if self.version is not None:
            everywhere.version = self.version
        result = self._queries.select(everywhere)
        sample = self._reporter.sample(result, result.total).all_rows
        point = current_point(sample, None, None, result.threshold_number)
        is_known = point is not None and bool(np.isfinite(point.threshold[0]))
        return is_known and result.monitor.HasField("threshold")

    def classes(self) -> dict[str, float]:
        """Where rows have sets of classes, at least how many score or are labelled with each."""
        sample = self.evaluation.sample
        if not (sample.options.has_label_sets and sample.tally.labelled):
            return {}
        rows = np.maximum(sample.tally.scored_rows.sum(axis=1), sample.confusion.support[ROWS])
        counts = zip(sample.options.classes, rows.tolist(), strict=True)
        return {name: count for name, count in counts if count}

    def comparable(self) -> list[str]:
        counts = {metric.name for metric in self.formulas.metrics if metric.is_count}
        names = [name for name in self.evaluation.of_slice() if name not in counts]
        return [*names, *self.formulas.composites]


def _unfair(baseline: _Side, candidate: _Side, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The metrics whose difference would not be the models' doing, each with the reason."""
    of_decisions = _OTHER_SCALES if _share_a_threshold_across_scales(baseline, candidate) else ""
    for side in (baseline, candidate):
        if side.is_held_out and side.threshold is None:
            of_decisions = _UNKNOWN_THRESHOLD.format(side=side.name)
    of_all_classes = _why_classes_differ(baseline, candidate)
    for name in names:
        metrics = baseline.formulas.metrics_for([name])
        if of_decisions and _OF_DECISIONS.intersection(metrics):
            yield name, of_decisions
        elif of_all_classes and any(not m.per_class and m != catalogue.COVERAGE for m in metrics):
            yield name, of_all_classes


def _why_classes_differ(*sides: _Side) -> str:
    """Names the classes that only one side has, unless they are so rare that it may be chance."""
    ours, theirs = classes = [side.classes() for side in sides]
    if not (shared := ours.keys() & theirs.keys()):
        return ""
    sizes = [side.evaluation.sample.tally.predictions for side in sides]
    one_sided = sorted(
        name
        for own, size in zip(classes, sizes, strict=True)
        for name in own.keys() - shared
        if (size / sum(sizes)) ** own[name] < _BY_CHANCE
    )
    return _OTHER_CLASSES.format(classes=listed(one_sided), shared=min(shared)) if one_sided else ""


def _share_a_threshold_across_scales(*sides: _Side) -> bool:
    """Whether one monitor's threshold decided both sides' scores, though their ranges differ."""
    one, other = (side.evaluation.sample.all_rows.tally for side in sides)
    return (
        len({side.formulas.monitor.name for side in sides}) == 1
        and len(one.histograms) == len(other.histograms) == 1
        and all(
            side.threshold is not None or (tally.decisions.decided_by != GIVEN).any()
            for side, tally in zip(sides, (one, other), strict=True)
        )
        and scales.ranges_differ(one.histograms[0], other.histograms[0])
    )


def _why_not_paired(ids: SharedIds, smaller_side: float) -> str | None:
    used, shared = len(ids.baseline), ids.stands_for.sum()
    if ids.is_sampled and used < _FEWEST_SAMPLED:
        return f"the stored sample of ids that several versions scored holds {used:,} of theirs"
    if shared < _LEAST_SHARED * smaller_side:
        return f"they share only {shared:,.0f} ids, and the smaller has {smaller_side:,.0f} rows"
    return None


def _independent(
    baseline: _Side, candidate: _Side, names: Sequence[str], bootstrap: pb.Bootstrap
) -> dict[str, pb.Difference]:
    sides = (_values(s.formulas, s.evaluation, names, bootstrap) for s in (baseline, candidate))
    return {
        name: _entry(name, before, after, *difference(before, after), "independent")
        for name, before, after in zip(names, *sides, strict=True)
    }


def _paired(
    baseline: _Side,
    candidate: _Side,
    ids: SharedIds,
    names: Sequence[str],
    bootstrap: pb.Bootstrap | None,
) -> tuple[pb.Pairing, dict[str, pb.Difference]]:
    """The differences in those metrics that have a value on the shared ids and on all rows."""
    formulas = baseline.formulas
    chosen = baseline.evaluation.sample.options, candidate.evaluation.sample.options
    comparison = PairedComparison(formulas.monitor, chosen, ids, formulas.metrics_for(names))
    evaluations = baseline.evaluation, candidate.evaluation, *comparison.evaluations
    defined = {
        name: formula
        for name in names
        if not isinstance(formula := formulas.find(name), Invalid)
        and all(term.metric.is_smooth for term in formula)
        and all(each.combined(formula).value is not None for each in evaluations)
    }
    # The tests need no interval of either side, so the sides are resampled only on request.
    sides = [
        [formulas.value(name, each) for name in defined]
        if bootstrap is None
        else _values(formulas, each, [*defined], bootstrap)
        for each in comparison.evaluations
    ]
    tests = comparison.tests(
        {
            name: formula
            for name, formula in defined.items()
            if any(term.metric.is_cost or not term.metric.is_count for term in formula)
        }
    )
    entries = {}
    for name, before, after in zip(defined, *sides, strict=True):
        if tested := tests.get(name):
            change = MetricValue(tested.difference, tested.interval)
            entries[name] = _entry(name, before, after, change, tested.p_value, tested.test)
        else:
            entries[name] = _entry(name, before, after, *difference(before, after), test="")
    return comparison.message(), entries


def _values(
    formulas: Formulas, evaluation: Evaluation, names: Sequence[str], message: pb.Bootstrap
) -> list[MetricValue]:
    """The named metrics, each with an interval from its formula, or else by resampling."""
    found = {name: formulas.value(name, evaluation) for name in names}
    unsure = [n for n in names if n in formulas.composites or not found[n].interval]
    wanted = formulas.metrics_for(unsure)
    bootstrap = options.bootstrap_of(message, cells(evaluation.sample.tally) if wanted else 1)
    resample(evaluation, bootstrap, wanted)
    found.update((name, formulas.value(name, evaluation)) for name in unsure)
    return list(found.values())


def _entry(
    name: str,
    before: MetricValue,
    after: MetricValue,
    change: MetricValue,
    p_value: float | None,
    test: str,
) -> pb.Difference:
    entry = pb.Difference(metric=name, p_value=p_value, test=test)
    put_value(entry.baseline, before)
    put_value(entry.candidate, after)
    put_value(entry.difference, change)
    return entry
