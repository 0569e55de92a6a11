"""A tally with the options that it is read under, and the sums that its metrics share."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fourfold_server.metrics import decided, drift, resampling, scales
from fourfold_server.metrics.calibration import Probabilities
from fourfold_server.metrics.confusion import Confusion
from fourfold_server.metrics.costs import Costs
from fourfold_server.metrics.estimate import NotApplicable, Undefined
from fourfold_server.metrics.grouped import GroupedAuc, Weighting, grouped_auc
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.scores import Scores, Stratum
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.tally import Tally

DEFAULT_BETA = 2.0


@dataclass(frozen=True)
class MetricOptions:
    """All that a monitor's declaration and a request say about how metrics are computed."""

    classes: tuple[str, ...] = ()
    positive_class: int | None = None  # Of two, where the one score is for it.
    cutoffs: tuple[int, ...] = ()
    declared_threshold: float | None = None
    threshold: float | None = None  # Decides every row anew.
    beta: float = DEFAULT_BETA
    costs: Costs | None = None
    costs_are_declared: bool = True  # So the tally's cheapest decisions were made by them.
    group_weighting: Weighting = Weighting.ROWS


class Sample:
    """The rows of one slice, as metric functions are given them.

    It holds their tally, the options and the reference, and works out what several metrics share
    only once. A part that cannot be had raises `Undefined`.
    """

    def __init__(
        self,
        tally: Tally,
        options: MetricOptions,
        reference: "Sample | str | None" = None,  # Or why the reference cannot be read.
        strata: Sequence[Stratum | str] = (),  # The same rows by segment, from `as_strata`.
        clash: str = "",  # Why the scores cannot be pooled, if their versions' scales differ.
    ) -> None:
        self.tally, self.options, self.clash = tally, options, clash
        self._reference, self._strata = reference, strata

    @property
    def cache_key(self) -> tuple[object, ...]:
        """All that metrics depend on besides the tally."""
        reference: object = self._reference
        if isinstance(reference, Sample):
            reference = weakref.ref(reference.tally), reference.options, reference.clash
        return self.options, self.clash, reference, object() if self._strata else None

    @cached_property
    def decisions(self) -> Decisions:
        if self.options.threshold is not None or not decided.stand_as_made(self.tally):
            self._require_one_scale()
        if self.options.threshold is not None:
            return decided.at_threshold(self.tally.histograms[0], self.options.threshold)
        return decided.as_made(self.tally, self.options.declared_threshold)

    @property
    def exact_threshold(self) -> float | None:
        """What the threshold that decides every row anew has become, so as to split no bin."""
        if self.options.threshold is None:
            return None
        return decided.exact_threshold(self.histograms[0], self.options.threshold)

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion(self.decisions, len(self.options.classes))

    @cached_property
    def truth(self) -> Confusion:
        """The counts for metrics of labels alone, defined even where decisions are not."""
        try:
            return self.confusion
        except Undefined:
            return Confusion(self._redrawn(self.tally.decisions), len(self.options.classes))

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        if self.tally.histograms and len(self.tally.histograms[0].edges):
            self._require_one_scale()
            return self.tally.histograms
        raise (NotApplicable if self.tally.predictions else Undefined)(decided.NO_SCORES)

    @cached_property
    def class_scores(self) -> list[Scores]:
        return [Scores.of(histogram) for histogram in self.histograms]

    @property
    def scores(self) -> Scores:
        """Those of the positive class."""
        return self.class_scores[0]

    def as_strata(self) -> list[Stratum | str]:
        """These rows as one segment of a stratified AUC, or as the reason why it has no value.

        Empty if they have no such AUC.
        """
        scored = self.options.positive_class and len(self.tally.histograms[0].edges)
        return [self.clash or Stratum.of(self.scores)] if scored else []

    @property
    def strata(self) -> list[Stratum]:
        for stratum in self._strata:
            if isinstance(stratum, str):
                raise Undefined(f"in a segment, {stratum}")
        return [stratum for stratum in self._strata if isinstance(stratum, Stratum)]

    @cached_property
    def probabilities(self) -> list[Probabilities]:
        return [Probabilities(histogram) for histogram in self.histograms]

    @property
    def costs(self) -> Costs:
        if self.options.costs is None:
            raise NotApplicable("no costs are declared or passed")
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
        return remembered(self.tally, GroupedAuc, None, lambda: grouped_auc(self.tally.groups))

    @property
    def reference(self) -> "Sample":
        if self._reference is None:
            raise NotApplicable("no reference is declared or passed")
        if isinstance(self._reference, str):
            raise Undefined(self._reference)
        return self._reference

    @cached_property
    def decile_bands(self) -> list[drift.Bands]:
        pairs = zip(self._reference_histograms, self.histograms, strict=True)
        return [drift.decile_bands(ours, theirs) for theirs, ours in pairs]

    @cached_property
    def calibration_bands(self) -> drift.Bands:
        reference = self._reference_histograms[0]
        if scales.ranges_differ(self.histograms[0], reference):
            raise Undefined(
                "the reference scores on another scale, as only one of the two keeps to [0, 1]; "
                "choose a reference of the same version"
            )
        return drift.calibration_bands(self.histograms[0], reference)

    @property
    def _reference_histograms(self) -> tuple[Histogram, ...]:
        reference = self.reference
        try:
            return reference.histograms
        except Undefined:
            if reference.clash:
                raise Undefined(f"in the reference, {reference.clash}") from None
            raise Undefined("the reference has no rows with scores") from None

    def _require_one_scale(self) -> None:
        if self.clash:
            raise Undefined(self.clash)

    def _redrawn(self, decisions: Decisions) -> Decisions:
        return decisions


class Merged(Sample):
    """The same rows in few enough bins to resample quickly."""

    def __init__(self, whole: Sample) -> None:
        super().__init__(whole.tally, whole.options, whole._reference, whole._strata, whole.clash)
        self.whole = whole

    @cached_property
    def decisions(self) -> Decisions:
        return self.whole.decisions

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        return tuple(map(resampling.merged, self.whole.histograms))

    @cached_property
    def decile_bands(self) -> list[drift.Bands]:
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
        return Resampled(Merged(self.whole.reference), self._draw)

    @cached_property
    def decile_bands(self) -> list[drift.Bands]:
        return [bands.resampled(self._draw) for bands in self.whole.decile_bands]

    @cached_property
    def calibration_bands(self) -> drift.Bands:
        return self.whole.calibration_bands.resampled(self._draw)

    def _redrawn(self, decisions: Decisions) -> Decisions:
        return replace(decisions, sums=self._draw.of(decisions.sums))
