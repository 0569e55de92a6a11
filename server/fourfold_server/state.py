"""A monitor as it is stored: its settings, and the running state that every commit updates."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.clock import Time
from fourfold_server.id_state import IdIndex, Run
from fourfold_server.removals import Removal
from fourfold_server.store_format import DEFAULT_THRESHOLD, LAG_GROWTH
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.buckets import Buckets

_PLAINLY_WRONG_SECONDS = 86_400  # More than replicas' clocks can differ by a wrong time zone.
_THRESHOLD_NUMBERS = 32_000  # They go round, so as to fit the 16 bits of `decided_by`.
_RECENT_ERRORS = 5


def new_id() -> int:
    return secrets.randbits(63)


@dataclass
class State:
    """Stored as JSON, so a field can be added with a default. Times are Unix seconds."""

    declared: bool = False  # By ApplyMonitor, rather than by a batch.
    classes_named: bool = False  # Someone has named them, so 0 and 1 are not just defaults.
    classes_used: bool = False  # Some row's class has been counted.
    # The labels that were sent before any prediction, each with its place in this order.
    early_labels: dict[str, int] = field(default_factory=dict)
    # How yes and no were spelled, for as long as a third class would make the monitor multi-class.
    spellings: list[str] | None = None
    thresholds_declared: int = 0
    # A digest of each setting that the server's file of monitors had when it was last applied.
    from_file: dict[str, str] = field(default_factory=dict)
    # The same of a file that has been applied by request since, where it differs. "" means unset.
    from_request: dict[str, str] = field(default_factory=dict)
    # Of the settings whose defaults follow other settings, those that were given a value.
    given_settings: list[str] = field(default_factory=list)

    predictions: int = 0
    accepted: int = 0
    rejected: int = 0
    dropped: int = 0
    duplicates: int = 0
    conflicts: int = 0
    labels_changed: int = 0
    expired_labels: int = 0
    overflowed: int = 0
    removed: int = 0
    segment_combinations: int = 0
    label_lags: list[int] = field(default_factory=list)
    recent_errors: list[str] = field(default_factory=list)
    last_prediction: float | None = None
    last_label: float | None = None
    ids: IdIndex = field(default_factory=IdIndex)
    # Format 1 hashed ids and items as they were spelt. None that was received after this is such.
    spelt_ids_until: int = 0

    first_bucket: int | None = None
    last_bucket: int | None = None
    clock: float = 0.0  # The latest time that buckets were rolled up for, by any replica.
    trusted_time: float = 0.0  # At the last commit, for the next start to check its clock against.
    journaled: int = 0  # The position of the journal's last row.
    folded: int = 0  # Blocks hold the journal up to this position.
    trimmed: int = 0  # The journal up to this position is gone.
    backlog: int = 0  # Entries in the journal that are not folded.
    rewritten: int = 0  # The journal's position when counts were last cut out.
    shard_width: int = 0  # Once classes have been added. Until then it follows from the settings.
    first_classes: int = 0  # How many there were before any was added, once one has been.
    history_from: int = 0  # The counts of earlier buckets have outlived `history_retention`.

    removals_made: int = 0
    removals: list[Removal] = field(default_factory=list)  # By range, and lately.
    last_erasure: int = 0  # The number of the latest removal by id.
    sweeping: bool = False  # The ids still have records of the last of `removals`.
    # Buckets whose pairs have entries of erased ids, each with the position that took them back.
    erased_pairs: list[list[int]] = field(default_factory=list)
    confirmed: list[str] = field(default_factory=list)  # The latest removals' confirmations.

    @property
    def holds_spelt_ids(self) -> bool:
        return self.spelt_ids_until > self.ids.expired_until

    def advance_clock(self, time: Time) -> None:
        """Record the time, and move on the one that roll-ups go by."""
        self.trusted_time, self.clock = time.trusted, self._bucket_time(time.earliest)

    def _bucket_time(self, now: float) -> float:
        """It never runs back, unless one of the two times is plainly wrong."""
        return self.clock if now < self.clock < now + _PLAINLY_WRONG_SECONDS else now

    def as_json(self) -> str:
        return json.dumps(vars(self) | {"ids": vars(self.ids)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Fields that a later version has added are kept, for the replicas that run it."""
        state, fields = cls(), json.loads(text)
        vars(state.ids).update(fields.pop("ids", {}))
        vars(state).update(fields)
        state.ids.runs = [Run(*run) for run in state.ids.runs]
        state.removals = [Removal(*removal) for removal in state.removals]
        return state

    def rolled_up(self, time: Time) -> Buckets:
        """The buckets that counts may be rolled up into by now."""
        self.advance_clock(time)
        return Buckets.at(self.clock)

    def buckets(self, now: float) -> Buckets:
        """Buckets for a query: none is shorter than those that the counts are stored in."""
        return Buckets.at(self._bucket_time(now))

    def leave_out_of_span(self, start: int, end: int) -> None:
        """Narrow the span of the buckets that have rows, now that a range of them has none."""
        first, last = self.first_bucket, self.last_bucket
        if first is not None and last is not None:
            first = end if start <= first < end else first
            last = start - 1 if start <= last < end else last
            self.first_bucket, self.last_bucket = (first, last) if first <= last else (None, None)

    def reject(self, rows: int, reasons: list[str]) -> None:
        self.rejected += rows
        self.recent_errors = list(dict.fromkeys([*reasons, *self.recent_errors]))[:_RECENT_ERRORS]

    def reject_accepted(self, rows: int, reasons: list[str]) -> None:
        """Reject rows that turn out to be bad only after their ack."""
        self.accepted -= rows
        self.reject(rows, reasons)

    def note_lags(self, seconds: Array) -> None:
        """Count these times from an event to its first label."""
        bins = (np.log1p(np.maximum(seconds, 0)) / np.log(LAG_GROWTH)).astype(np.intp)
        lags = np.bincount(bins, minlength=len(self.label_lags))
        lags[: len(self.label_lags)] += np.array(self.label_lags, np.int64)
        self.label_lags = lags.tolist()


@dataclass
class StoredMonitor:
    settings: pb.Monitor
    state: State = field(default_factory=State)
    id: int = field(default_factory=new_id)
    version: int = 0  # 0 until it has been saved.

    @property
    def threshold_number(self) -> int:
        """The `decided_by` of rows that the present threshold decides."""
        declared = self.state.thresholds_declared if _thresholds(self.settings) else 0
        return (DEFAULT_THRESHOLD + declared) * (-1 if self.settings.lower_is_positive else 1)

    def bucket(self, seconds: Array) -> Array:
        """The time bucket that rows of these Unix times are counted in now."""
        return Buckets.at(self.state.clock).start((seconds // 60).astype(np.int32))

    def change(self, settings: pb.Monitor) -> None:
        if (declared := _thresholds(settings)) and declared != _thresholds(self.settings):
            self.state.thresholds_declared = self.state.thresholds_declared % _THRESHOLD_NUMBERS + 1
        self.settings = settings


def _thresholds(settings: pb.Monitor) -> dict[str, float]:
    """Those that are declared, by class. The one for all other classes is under ""."""
    common = {"": settings.threshold} if settings.HasField("threshold") else {}
    return {**settings.class_thresholds, **common}
