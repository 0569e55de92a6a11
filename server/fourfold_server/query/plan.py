"""From a selection to the cells that it means right now, and how they are weighed and sliced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.errors import Invalid, OverLimit
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import DAY
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.buckets import Buckets, aged_before
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.settings import version_key
from fourfold_server.tasks.task import Task

FOREVER = 2**31 - 1  # As a bucket: the open end of a range.
HIDING_DECISIONS = {pb.UNOBSERVED_PASSED: 0, pb.UNOBSERVED_FLAGGED: 1}
_FIRST_MONDAY = 4 * DAY  # The Unix epoch fell on a Thursday.


@dataclass(frozen=True)
class Decay:
    """Weights that fall with age: by half in each half-life, or as 1 / (1 + ln(1 + days))."""

    buckets: Buckets
    now: int  # The minute at which rows have their full weight.
    half_life: float | None  # In minutes; None for logarithmic decay.

    def factor(self, bucket: Array) -> Floats:
        middle = self.buckets.start(bucket) + self.buckets.width(bucket) / 2
        age = np.maximum(self.now - middle, 0)
        if self.half_life:
            return np.asarray(0.5 ** (age / self.half_life))
        return np.asarray(1 / (1 + np.log1p(age / DAY)))


@dataclass(frozen=True)
class Periods:
    """Periods of one length, counted from a Monday's midnight, whose edges snap to buckets."""

    buckets: Buckets
    minutes: int

    def start(self, bucket: Array) -> Array:
        last = self.buckets.end(bucket).astype(np.int64) - 1
        return self.buckets.start(last - (last - _FIRST_MONDAY) % self.minutes)

    def end(self, start: int) -> int:
        after = int(self.buckets.end(start))
        return int(self.buckets.start(after + (_FIRST_MONDAY - after) % self.minutes))


AS_STORED = Periods(Buckets(0, 0), 1)  # Leaves each bucket as it is, and never changes.


@dataclass(frozen=True)
class Months:
    """Periods of so many calendar months, counted from a January. No bucket reaches across two."""

    months: int

    def start(self, bucket: Array) -> Array:
        """The first minute of each bucket's period.

        >>> (Months(1).start(np.array([45 * DAY])) // DAY).tolist()
        [31]
        """
        return self._edge(bucket, 0)

    def end(self, start: int) -> int:
        return int(self._edge(np.array(start), self.months))

    def _edge(self, bucket: Array, later: int) -> Array:
        month = bucket.astype("M8[m]").astype("M8[M]").astype(np.int64)
        month = np.asarray(month - month % self.months + later)
        return month.astype("M8[M]").astype("M8[m]").astype(np.int64)


class Every(NamedTuple):
    """The length of a report's periods, in one of two units."""

    seconds: int = 0
    months: int = 0


@dataclass(frozen=True)
class Shape:
    """What fixes the size of a monitor's tallies."""

    classes: int
    scored_classes: range
    max_bins: int
    is_mirrored: bool = False  # Lower scores mean positive.


@dataclass(frozen=True)
class Plan:
    """Which cells to sum, and how. Two equal plans ask for the same sum. Times are in minutes."""

    monitor: int
    shape: Shape
    start: int
    end: int
    where: tuple[tuple[str, str], ...]
    where_not: frozenset[tuple[str, str]]
    by: tuple[str, ...]
    shadows: bool  # Whether predictions that were not served are counted too.
    periods: Periods | Months | None
    decay: Decay | None
    silent_class: int | None
    silent_before: int
    hiding_decision: int | None  # Silence skips the rows that were decided so.
    of_lost_rows: bool = False  # In place of those that were counted.

    def as_stored(self) -> Plan:
        """The same rows by their stored buckets, with no decay and no label from silence."""
        return replace(self, periods=AS_STORED, decay=None, silent_class=None, silent_before=0)


def make_plan(
    monitor: StoredMonitor,
    selection: pb.Selection,
    by: Sequence[str],
    every: Every | None,
    now: float,
    served_only: bool = False,
) -> Plan:
    """Check a selection, and fix its range to the edges of buckets as they are at `now`."""
    settings, task = monitor.settings, task_of(monitor.settings)
    buckets = monitor.state.buckets(now)
    until = _seconds(selection.until) if selection.HasField("until") else None
    if selection.mature and settings.label_delay.seconds:
        until = min(60 * mature_before(settings, now), np.inf if until is None else until)
    since = _since(selection, now if until is None else until)
    if since is not None and until is not None and since >= until:
        end = "the end of the mature rows" if selection.mature else "`until`"
        raise Invalid(f"the range is empty: `since` is not before {end}")
    if len(by) + len(selection.where) + len(selection.where_not) > 2 * limits.SEGMENT_KEYS:
        raise OverLimit(f"a query takes at most {2 * limits.SEGMENT_KEYS} segment keys")
    where, key = dict(selection.where), version_key(settings) or None
    if selection.HasField("version"):
        if key is None:
            raise Invalid("the monitor has no `version_key`, so no version can be selected")
        if where.setdefault(key, selection.version) != selection.version:
            raise Invalid("`version` and `where` name different versions")
    silent = silent_class(task)
    return Plan(
        monitor=monitor.id,
        shape=Shape(
            len(settings.classes),
            task.scored_classes,
            settings.max_bins,
            settings.lower_is_positive,
        ),
        start=0 if since is None else edges(buckets, _minute(since // 60))[0],
        end=FOREVER if until is None else edges(buckets, _minute(-(-until // 60)) - 1)[1],
        where=tuple(sorted(where.items())),
        where_not=frozenset((key.name, v) for key in selection.where_not for v in key.values),
        by=tuple(dict.fromkeys(by)),
        shadows=key in where or (key in by and not served_only),
        periods=every
        and (Months(every.months) if every.months else Periods(buckets, every.seconds // 60)),
        decay=_decay(selection, buckets, now if until is None else until),
        silent_class=silent,
        silent_before=0 if silent is None else aged_before(now, settings.silence.after.seconds),
        hiding_decision=HIDING_DECISIONS.get(settings.unobserved),
    )


@lru_cache(maxsize=4_096)  # NumPy takes long over a single number.
def edges(buckets: Buckets, minute: int) -> tuple[int, int]:
    """The start and the end of a minute's bucket."""
    return int(buckets.start(minute)), int(buckets.end(minute))


def silent_class(task: Task) -> int | None:
    """The class that silence gives, if the monitor declares one and has met it."""
    settings = task.settings
    return task.class_finder()(settings.silence.label) if settings.HasField("silence") else None


def may_hide_outcomes(task: Task) -> bool:
    return "unobserved" in task.own_settings and task.settings.unobserved != pb.UNOBSERVED_NONE


def mature_before(settings: pb.Monitor, now: float) -> int:
    """The minute from which rows are too young for their labels to be due."""
    delay = settings.label_delay.seconds
    return aged_before(now, delay) if delay else FOREVER


def mature_part(plan: Plan, monitor: StoredMonitor, now: float) -> Plan | None:
    """The plan of those rows that are mature, or None if it can have no others."""
    end = mature_before(monitor.settings, now)
    if plan.end <= end or (monitor.state.last_bucket or 0) < end:
        return None
    # Ages run from there, or a short half-life would leave every mature row without weight.
    return replace(
        plan, end=max(end, plan.start), decay=plan.decay and replace(plan.decay, now=end)
    )


def without_segments(selection: pb.Selection, keep: Callable[[str], bool]) -> pb.Selection:
    """The selection with no version, and with only some of its keys."""
    wider = pb.Selection()
    wider.CopyFrom(selection)
    for name in ("version", "where", "where_not"):
        wider.ClearField(name)
    wider.where.update({key: value for key, value in selection.where.items() if keep(key)})
    wider.where_not.extend(values for values in selection.where_not if keep(values.name))
    return wider


def selected_version(settings: pb.Monitor, selection: pb.Selection) -> str | None:
    """The version that a selection keeps, by its `version` or by its `where`."""
    if selection.HasField("version"):
        return selection.version
    return selection.where.get(key) if (key := version_key(settings)) else None


def _seconds(time: Timestamp | Duration) -> float:
    return time.seconds + time.nanos / 1e9


def _minute(minute: float) -> int:
    """A whole minute, far enough below `FOREVER` that its bucket's end fits 32 bits."""
    return int(min(max(minute, 0), FOREVER - 2 * DAY))


def _since(selection: pb.Selection, until: float) -> float | None:
    if not selection.HasField("last"):
        return _seconds(selection.since) if selection.HasField("since") else None
    if selection.HasField("since"):
        raise Invalid("give `since` or `last`, not both")
    if _seconds(selection.last) <= 0:
        raise Invalid("`last` must be longer than zero")
    return until - _seconds(selection.last)


def _decay(selection: pb.Selection, buckets: Buckets, now: float) -> Decay | None:
    if selection.HasField("half_life"):
        if _seconds(selection.half_life) < 60:
            raise Invalid("the half-life must be at least a minute")
        return Decay(buckets, _minute(now // 60), _seconds(selection.half_life) / 60)
    return Decay(buckets, _minute(now // 60), None) if selection.log_decay else None
