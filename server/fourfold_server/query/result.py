"""What a query returns: the tallies of the selected rows, and what they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.label_bias import Blind
from fourfold_server.tally.tally import Tally


@dataclass(frozen=True)
class SlicedTally:
    tally: Tally
    segments: dict[str, str]  # The values of the keys that were grouped by.
    start: int | None  # Unix seconds; None if the range is open and the monitor has no rows.
    end: int | None
    minutes: tuple[int, int]  # The range as it was asked for, however far the rows reach.
    mature: bool
    # Present if the metrics of labels are to leave some rows out: the others.
    mature_rows: SlicedTally | None = None
    # The rows' scores alone, by version. Empty where there cannot be two versions among them.
    by_version: Mapping[str, Tally] = field(default_factory=dict)
    clash: str = ""  # Why the rows' scores cannot be pooled, if their versions' scales differ.
    blind: Blind | None = None  # For one class's view of some rows: why their labels mislead.

    @property
    def for_labels(self) -> SlicedTally:
        """The rows that whatever needs labels is taken of."""
        return self.mature_rows or self


@dataclass(frozen=True)
class Result:
    monitor: pb.Monitor  # With defaults filled in.
    status: pb.MonitorStatus
    segment_keys: tuple[str, ...]
    versions: tuple[str, ...]  # Those of the monitor, in the order in which it first saw them.
    has_many_versions: bool  # Two or more, where the rows that have none count as one.
    # The `Decisions.decided_by` of rows that the monitor's present threshold decides.
    threshold_number: int
    total: SlicedTally
    served: SlicedTally  # The total, but of the served rows if a version is selected.
    slices: list[SlicedTally]  # Those with rows, by time and then by segment values.
