"""A tally with the options that it is read under, and the sums that its metrics share."""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from fourfold_server.metrics import decided, drift, resampling, scales
from fourfold_server.metrics.calibration import Probabilities
from fourfold_server.metrics.confusion import Confusion
from fourfold_server.metrics.costs import Costs, require_amounts
from fourfold_server.metrics.estimate import NotApplicable, Undefined
from fourfold_server.metrics.grouped import GroupedAuc, Weighting, grouped_auc
from fourfold_server.metrics.label_bias import Blind
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.outcomes import Observation, Outcomes
from fourfold_server.metrics.scores import Scores, Strata
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.label_sets import class_decisions
from fourfold_server.tally.tally import Tally

DEFAULT_BETA = 2.0


@dataclass(frozen=True)
class MetricOptions:
    """All that a monitor's declaration and a request say about how metrics are computed."""

    classes: tuple[str, ...] = ()
    positive_class: int | None = None  # Of two, where the one score is for it.
    cutoffs: tuple[int, ...] = ()
    # Thresholds are on the histograms' scale, and so are negated where lower scores mean positive.
    declared_threshold: float | None = None
    threshold: float | None = None  # Decides every row anew.
    beta: float = DEFAULT_BETA
    costs: Costs | None = None
    costs_are_declared: bool = True  # So the tally's cheapest decisions were made by them.
    group_weighting: Weighting = Weighting.ROWS
    abstains: bool = False
    has_label_sets: bool = False  # A row may have any number of classes, each decided on its own.
    class_costs: tuple[Costs | None, ...] = ()  # Of those decisions.
    unit_costs: tuple[float, float] | None = None  # Of a prediction that is over, and under.
    judged_only: bool = False
    has_had_labels: bool = False  # The monitor has, whether or not these rows have any.
    observation: Observation = Observation()  # noqa: RUF009


@dataclass
class Segments:
    """What a total's metrics need to know of its segments. A text says why one lacks it."""

    # Each has the fields of `Strata`.
    strata: list[list[float] | str] = field(default_factory=list)
    # By metric, and for each class: the rate, the ends of its interval, and its rows.
    rates: dict[str, list[list[list[float]] | str]] = field(default_factory=dict)


class Sample:
    """The rows of one slice, as metric functions are given them.

    It holds their tally, the options and the reference, and works out what several metrics share
    only once. A part that cannot be had raises `Undefined`.
    """

    def __init__(
        self,
        tally: Tally,
        options: MetricOptions,
        reference: Sample | str | None = None,  # Or why the reference cannot be read.
        segments: Segments | None = None,
        clash: str = "",  # Why the scores cannot be pooled, if their versions' scales differ.
        outcomes: Outcomes = Outcomes(),  # noqa: B008
        all_rows: Sample | None = None,  # For metrics that need no labels, if they have others.
        due: str = "",  # If only the mature rows are here: why, should there be none.
    ) -> None:
        self.tally, self.options, self.clash = tally, options, clash
        self.outcomes, self.due, self._all_rows = outcomes, due, all_rows
        self._reference, self._segments = reference, segments
        # The tally with any hidden outcomes estimated.
        self.completed = outcomes.estimates.tally if outcomes.estimates else tally

    @property
    def all_rows(self) -> Sample:
        return self._all_rows or self

    @property
    def has_segments(self) -> bool:
        return bool(self._segments and (self._segments.strata or self._segments.rates))

    @property
    def cache_key(self) -> tuple[object, ...]:
        """All that metrics depend on besides the tally."""
        reference: object = self._reference
        if isinstance(reference, Sample):
            sides = reference, reference.all_rows
            reference = [(weakref.ref(side.tally), side.cache_key) for side in sides]
        segments = object() if self.has_segments else None
        return self.options, self.clash, self.outcomes.blind, self.due, reference, segments

    @cached_property
    def alternatives(self) -> list[Sample]:
        """The same rows under other plausible estimates of their hidden outcomes."""
        tallies = self.outcomes.estimates.alternatives if self.outcomes.estimates else ()
        return [Sample(each, self.options, self._reference, self._segments) for each in tallies]

    @cached_property
    def blind(self) -> Blind | None:
        """Why most metrics of labels are undefined, if they are."""
        blind, gap, threshold = self.outcomes.blind, self.outcomes.gap, self.options.threshold
        if blind is None or threshold is None:
            return blind
        sides = (gap.low >= threshold, gap.high < threshold) if gap else ()
        return blind._replace(observed_decisions=frozenset(np.flatnonzero(sides).tolist()))

    @cached_property
    def decisions(self) -> Decisions:
        if self.options.threshold is None and decided.stand_as_made(self.tally):
            if self.completed is self.tally:
                return self.tally.decisions
        else:
            self._require_one_scale()
        if self.options.threshold is not None:
            return decided.at_threshold(self.completed.histograms[0], self.options.threshold)
        return decided.as_made(self.completed, self.options.declared_threshold)

    @property
    def exact_threshold(self) -> float | None:
        """What the threshold that decides every row anew has become, so as to split no bin."""
        if self.options.threshold is None:
            return None
        histogram = self.histograms[0]
        return histogram.sign * decided.exact_threshold(histogram, self.options.threshold)

    @cached_property
    def confusion(self) -> Confusion:
        if self.options.has_label_sets:
            scored = self.scored_confusion
            if self.tally.scored_rows.sum() == self.tally.predictions * len(self.options.classes):
                return scored
            decisions = class_decisions(self.tally, len(self.options.classes))
            with_misses = Confusion.of_each_class(self._redrawn(decisions))
            return replace(with_misses, flagged=scored.flagged, passed=scored.passed)
        return Confusion.of(self.decisions, len(self.options.classes))

    @cached_property
    def scored_confusion(self) -> Confusion:
        """Where rows have sets of classes: each class's counts of the rows that scored it."""
        decisions = class_decisions(self.tally, len(self.options.classes), scored_only=True)
        return Confusion.of_each_class(self._redrawn(decisions))

    @cached_property
    def truth(self) -> Confusion:
        """The counts for metrics of labels alone, defined even where decisions are not."""
        decisions = self.completed.decisions
        with suppress(Undefined):
            if not decisions.abstained.any():
                return self.confusion
        anyhow = replace(decisions, decided=np.zeros_like(decisions.decided))
        return Confusion.of(self._redrawn(anyhow), len(self.options.classes))

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        if any(len(histogram.edges) for histogram in self.tally.histograms):
            self._require_one_scale()
            return self.completed.histograms
        raise (NotApplicable if self.tally.predictions else Undefined)(decided.NO_SCORES)

    def histogram_of(self, number: int) -> Histogram:
        """That of one class, which the rows may have no scores for."""
        if not len((histogram := self.histograms[number]).edges):
            raise Undefined("no row has a score for the class")
        return histogram

    @cached_property
    def is_evenly_scored(self) -> bool:
        """Whether every row that has scores has one for each class."""
        if len(self.tally.histograms) <= 1:
            return True
        return len(set(self.tally.scored_rows.sum(axis=1).tolist())) == 1

    @cached_property
    def class_scores(self) -> Scores:
        return Scores.of_each(self.histograms, (len(self.histograms),))

    @cached_property
    def scores(self) -> Scores:
        """Those of the positive class."""
        return Scores.of(self.histograms[0])

    @property
    def strata(self) -> Strata | None:
        if not (self._segments and self._segments.strata):
            return None
        return Strata(*np.array(_of_every_segment(self._segments.strata)).T)

    def segment_rates(self, metric: str) -> Floats:
        """Indexed [segment, class], and then as in `Segments.rates`."""
        if not (self._segments and self._segments.rates):
            raise NotApplicable("it is given for the total of a report by segment")
        if not self._segments.rates[metric]:
            raise Undefined("no segment has the rate")
        return np.array(_of_every_segment(self._segments.rates[metric]))

    @cached_property
    def probabilities(self) -> Probabilities:
        return Probabilities(self.histograms, (len(self.histograms),))

    @property
    def costs(self) -> Costs:
        if self.options.costs is None:
            raise NotApplicable("no costs are declared or passed")
        require_amounts(self.tally.decisions, self.options.costs)
        return self.options.costs

    @cached_property
    def cheapest(self) -> Decisions:
        if not (self.options.costs_are_declared and len(self.tally.cheapest.actual)):
            raise NotApplicable("it needs a declared cost matrix, and class probabilities")
        return self._redrawn(self.tally.cheapest)

    @property
    def groups(self) -> GroupedAuc:
        if not len(self.tally.groups.group) and self.tally.groups.rate == 1:
            raise NotApplicable("no rows have a group")
        self._require_one_scale()
        observation = self.options.observation
        if self.outcomes.estimates or (
            observation.hiding_decision is not None and observation.silent_class is not None
        ):
            raise Undefined("hidden outcomes cannot be estimated within a group")
        return remembered(self.tally, GroupedAuc, None, lambda: grouped_auc(self.tally.groups))

    @property
    def reference(self) -> Sample:
        if self._reference is None:
            raise NotApplicable("no reference is declared or passed")
        if isinstance(self._reference, str):
            raise Undefined(self._reference)
        return self._reference

    @cached_property
    def decile_bands(self) -> list[drift.Bands | None]:
        """For each class, or None if it has too few scores here or in the reference."""
        pairs = zip(_histograms_of(self.reference.all_rows), self.histograms, strict=True)
        of_scores = islice(pairs, max(len(self.options.classes), 1))  # Any others are of errors.
        if not any(bands := [drift.decile_bands(ours, theirs) for theirs, ours in of_scores]):
            raise Undefined(drift.TOO_FEW_FOR_PSI)
        return bands

    @cached_property
    def calibration_bands(self) -> drift.Bands:
        if blind := self.reference.blind:
            raise Undefined(f"in the reference, {blind.reason}")
        reference = _histograms_of(self.reference)[0]
        if scales.ranges_differ(self.histograms[0], reference):
            raise Undefined(
                "the reference scores on another scale, as only one of the two keeps to [0, 1]; "
                "choose a reference of the same version"
            )
        return drift.calibration_bands(self.histograms[0], reference)

    def _require_one_scale(self) -> None:
        if self.clash:
            raise Undefined(self.clash)

    def _redrawn(self, decisions: Decisions) -> Decisions:
        return decisions


def _histograms_of(reference: Sample) -> tuple[Histogram, ...]:
    try:
        return reference.histograms
    except Undefined:
        if why := reference.clash or (not reference.tally.predictions and reference.due):
            raise Undefined(f"in the reference, {why}") from None
        raise Undefined("the reference has no rows with scores") from None


def _of_every_segment[T](parts: list[T | str]) -> list[T]:
    for part in parts:
        if isinstance(part, str):
            raise Undefined(f"in a segment, {part}")
    return [part for part in parts if not isinstance(part, str)]


class Merged(Sample):
    """The same rows in few enough bins to resample quickly."""

    def __init__(self, whole: Sample) -> None:
        super().__init__(
            whole.tally,
            whole.options,
            whole._reference,
            whole._segments,
            whole.clash,
            whole.outcomes,
        )
        self.whole = whole

    @cached_property
    def decisions(self) -> Decisions:
        return self.whole.decisions

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        return tuple(map(resampling.merged, self.whole.histograms))

    @cached_property
    def decile_bands(self) -> list[drift.Bands | None]:
        return self.whole.decile_bands

    @cached_property
    def calibration_bands(self) -> drift.Bands:
        return self.whole.calibration_bands


class Resampled(Merged):
    """Some resamples of the rows. Lists, groups and strata keep their own intervals instead."""

    def __init__(self, merged: Merged, draw: resampling.Draw) -> None:
        super().__init__(merged.whole)
        self._merged, self._draw = merged, draw

    @cached_property
    def decisions(self) -> Decisions:
        return self._redrawn(self.whole.decisions)

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        return tuple(replace(h, sums=self._draw.of(h.sums)) for h in self._merged.histograms)

    @property
    def reference(self) -> Sample:
        return Resampled(Merged(self.whole.reference.all_rows), self._draw)

    @cached_property
    def decile_bands(self) -> list[drift.Bands | None]:
        return [bands and bands.resampled(self._draw) for bands in self.whole.decile_bands]

    @cached_property
    def calibration_bands(self) -> drift.Bands:
        return self.whole.calibration_bands.resampled(self._draw)

    def _redrawn(self, decisions: Decisions) -> Decisions:
        return replace(decisions, sums=self._draw.of(decisions.sums))
