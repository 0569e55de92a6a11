"""Many slices' sums along one axis, so that a metric takes the same few NumPy calls for all."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from fourfold_server.metrics.calibration import Probabilities
from fourfold_server.metrics.confusion import Confusion
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.scores import Scores
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums

_NUMBERS_AT_ONCE = 1 << 18  # Bins and cells. More would not stay in the processor's cache.
_SLICES_AT_ONCE = 256
_APART = Undefined, "the slices must be taken one by one"


class Stack(Sample):
    """Samples of as many classes and the same beta, as one whose arrays have an axis of slices.

    It has their decisions and scores, and no tally. A part is `NotApplicable` if it is so for each
    of them. Any other `Undefined` means only that they must be taken one by one.
    """

    def __init__(self, members: Sequence[Sample]) -> None:
        self.members, self.options, self._segments = members, members[0].options, None
        self._lacking: dict[str, tuple[type[Undefined], str]] = {}

    def _of_each(self, part: str) -> list[Any]:
        if part not in self._lacking:
            found, reasons = [], set()
            for member in self.members:
                try:
                    found.append(getattr(member, part))
                except Undefined as error:
                    reasons.add((type(error), str(error)))
            if not reasons:
                return found
            self._lacking[part] = _APART if found or len(reasons) > 1 else reasons.pop()
        kind, reason = self._lacking[part]
        raise kind(reason)

    def _unstacked(self, part: str) -> NoReturn:
        self._of_each(part)
        self._lacking[part] = _APART
        raise Undefined

    @property
    def costs(self) -> NoReturn:
        self._unstacked("costs")

    @property
    def groups(self) -> NoReturn:
        self._unstacked("groups")

    @property
    def reference(self) -> NoReturn:
        self._unstacked("reference")

    @cached_property
    def decisions(self) -> Decisions:
        each, classes = self._of_each("decisions"), len(self.options.classes)
        actual = np.concatenate([one.actual for one in each])
        cell = (actual - NO_CLASS) * classes + np.concatenate([one.decided for one in each])
        cells = np.bincount(cell).nonzero()[0]
        slots = (np.arange(len(each)) * len(cells)).repeat([len(one.actual) for one in each])
        slots += cells.searchsorted(cell)
        sums: dict[str, Any] = {
            name: np.bincount(
                slots, np.concatenate([one.sums[name] for one in each]), len(each) * len(cells)
            ).reshape(len(each), -1)
            for name in {name for one in each for name in one.sums.arrays}
        }
        actual, decided = np.divmod(cells, classes)
        return Decisions(classes, actual + NO_CLASS, decided, np.zeros_like(decided), Sums(sums))

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion.of(self.decisions, len(self.options.classes))

    @cached_property
    def truth(self) -> Confusion:
        return self.confusion

    @cached_property
    def is_evenly_scored(self) -> bool:
        if not all(self._of_each("is_evenly_scored")):
            raise Undefined
        return True

    @cached_property
    def histograms(self) -> tuple[Histogram, ...]:
        return tuple(chain.from_iterable(self._of_each("histograms")))

    @cached_property
    def class_scores(self) -> Scores:
        return Scores.of_each(self.histograms, self._slices_and_classes)

    @cached_property
    def scores(self) -> Scores:
        return Scores.of_each(self.histograms, (len(self.members),))

    @cached_property
    def probabilities(self) -> Probabilities:
        return Probabilities(self.histograms, self._slices_and_classes)

    @property
    def _slices_and_classes(self) -> tuple[int, int]:
        return len(self.members), len(self.histograms) // len(self.members)


class Together:
    """Samples of as many classes and the same beta, which are stacked where that is possible."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self._stacks: dict[tuple[Sample, ...], Stack | None] = {}

    def stack_of(self, samples: Collection[Sample]) -> Stack | None:
        """Those of these samples that can be stacked, if they are several."""
        if len(samples) < 2:
            return None
        if (key := tuple(samples)) not in self._stacks:
            members = [sample for sample in samples if _can_be_stacked(sample)]
            self._stacks[key] = Stack(members) if len(members) > 1 else None
        return self._stacks[key]

    def each(
        self, compute: Callable[[Sample], Floats], samples: Iterable[Sample]
    ) -> dict[Sample, Any]:
        """For these of the samples, the remembered numbers of a function that can take a stack."""
        known = {s: remembered(s.tally, compute, s.cache_key, list[Any]) for s in samples}
        if stack := self.stack_of([sample for sample, kept in known.items() if not kept]):
            with suppress(Undefined):
                for member, numbers in zip(stack.members, compute(stack).tolist(), strict=True):
                    known[member][:] = [numbers]
        for sample, kept in known.items():
            kept[:] = kept or [compute(sample).tolist()]
        return {sample: kept[0] for sample, kept in known.items()}


def _can_be_stacked(sample: Sample) -> bool:
    """Whether each of its rows has one decided class, and its outcome as it came."""
    options, decided = sample.options, sample.tally.decisions.decided
    if options.has_label_sets or not options.classes:
        return False
    if sample.outcomes.estimates or sample.clash or sample.has_segments:
        return False
    return min(decided.tolist(), default=-1) >= 0


def in_turns(samples: Iterable[Sample]) -> Iterator[Together]:
    """The samples in order, so few at a time that their stack is small."""
    taken, largest = list[Sample](), 0
    for sample in samples:
        histograms = sample.all_rows.tally.histograms + sample.tally.histograms
        bins = max([len(histogram.edges) for histogram in histograms], default=0)
        size = bins * len(sample.tally.histograms) + len(sample.options.classes) ** 2
        is_full = (len(taken) + 1) * max(largest, size) > _NUMBERS_AT_ONCE
        if taken and (is_full or len(taken) == _SLICES_AT_ONCE):
            yield Together(taken)
            taken, largest = [], 0
        taken.append(sample)
        largest = max(largest, size)
    if taken:
        yield Together(taken)
