"""The shape of a catalogue entry."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from fourfold_server.metrics.estimate import Estimate
from fourfold_server.metrics.sample import Sample

type Compute = Callable[[Sample], Estimate]

UNIT, SIGNED_UNIT = (0.0, 1.0), (-1.0, 1.0)
NOT_NEGATIVE, ANY_NUMBER = (0.0, math.inf), (-math.inf, math.inf)


class Direction(Enum):
    """Which way is better."""

    HIGHER = "higher"
    LOWER = "lower"
    NEITHER = ""


class Among(Enum):
    """The rows that a metric's value for a class is taken among, and so must be a fair sample."""

    ALL = auto()
    DECIDED = auto()  # Those decided as the class.
    EACH_CLASS = auto()  # Each class's own, whatever the classes' sizes are.
    NONE = auto()  # It is about the labels as they came.


@dataclass(frozen=True, eq=False)
class Metric:
    """A named metric: how it is computed, and what reports and gates need to know of it."""

    name: str
    description: str  # One line.
    compute: Compute
    direction: Direction = Direction.HIGHER
    range: tuple[float, float] = UNIT
    is_count: bool = False  # It grows with the rows, so selections are not compared by it.
    is_cost: bool = False
    per_class: bool = False  # `compute` gives a value for each class.
    of_positive_class: bool = False  # A slice shows its positive class's, if any, as its own.
    needs_labels: bool = True  # So it is taken of mature rows only.
    among: Among = Among.ALL
    of_segments: bool = False  # It sets a report's segments side by side.
    joins_classes: bool = False  # It counts a row in several classes' histograms.
    bias: float = 1.0  # Its upward bias at most, as a multiple of what resamples show.
    keeps_interval: bool = False  # Its own interval allows for outcomes that no resample has.
    at_cutoffs: Callable[[int], Compute] | None = None  # Gives "name@10" and the like.
    only_at_cutoffs: bool = False  # Another metric has its plain name.
    resamples: bool = True  # If not, it has an interval of its own that a bootstrap cannot better.
    is_smooth: bool = True  # Unlike a quantile, whose error the jackknife cannot tell.
    stacks: bool = False  # It reads only what a `Stack` has, and keeps its axis of slices.

    @property
    def gauge(self) -> str:
        """The name of its gauge, on which any cutoff is a label."""
        name = self.name.partition("@")[0]
        return f"top_k_{name}" if self.only_at_cutoffs else name

    def at_cutoff(self, cutoff: int) -> Metric:
        assert self.at_cutoffs
        name, description = f"{self.name}@{cutoff}", f"{self.description} In the top {cutoff}."
        compute = self.at_cutoffs(cutoff)
        return replace(self, name=name, description=description, compute=compute, at_cutoffs=None)


def stackable(*metrics: Metric) -> tuple[Metric, ...]:
    """These metrics, marked as fit to be computed for many slices at once."""
    return tuple(replace(metric, stacks=True) for metric in metrics)


count_metric = partial(Metric, direction=Direction.NEITHER, range=NOT_NEGATIVE, is_count=True)
cost_metric = partial(
    Metric, direction=Direction.LOWER, range=ANY_NUMBER, keeps_interval=True, is_cost=True
)
