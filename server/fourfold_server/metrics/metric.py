"""The shape of a catalogue entry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from fourfold_server.metrics.estimate import Estimate
from fourfold_server.metrics.evidence import Evidence, Kind

Compute = Callable[[Evidence], Estimate]

BINARY = frozenset({Kind.BINARY})
MULTICLASS = frozenset({Kind.MULTICLASS})
RANKING = frozenset({Kind.RANKING})
CLASSIFIERS = BINARY | MULTICLASS

UNIT, SIGNED_UNIT = (0.0, 1.0), (-1.0, 1.0)
NOT_NEGATIVE, ANY_NUMBER = (0.0, math.inf), (-math.inf, math.inf)


class Direction(Enum):
    """Which way is better."""

    HIGHER = "higher"
    LOWER = "lower"
    NEITHER = ""


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    description: str  # One line.
    compute: Compute
    kinds: frozenset[Kind] = CLASSIFIERS
    direction: Direction = Direction.HIGHER
    range: tuple[float, float] = UNIT
    is_count: bool = False  # It grows with the rows, so selections are not compared by it.
    per_class: bool = False  # `compute` gives a value for each class.
    of_positive_class: bool = False  # A binary slice also shows its positive class's as its own.
    needs_labels: bool = True
    joins_classes: bool = False  # It counts a row in several classes' histograms.
    lean: float = 1.0  # How high it may lean, as a multiple of what resamples show.
    wary: bool = False  # Its default interval allows for the unseen, which resamples cannot show.
    at_cutoffs: Callable[[int], Compute] | None = None  # Gives "name@10" and the like.
