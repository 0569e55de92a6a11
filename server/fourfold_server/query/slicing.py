"""Gives each tally the range that it covers, and its mature part."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from fourfold_server.query.plan import FOREVER, Plan, Shape, edges, mature_before
from fourfold_server.query.result import SlicedTally
from fourfold_server.query.sums import RunningSum
from fourfold_server.state import StoredMonitor
from fourfold_server.tally.tally import Tally

type Place = tuple[int, tuple[str, ...]]  # Of a slice: its period, and its segment values.
WHOLE: Place = (0, ())


@lru_cache(maxsize=64)  # The same tally each time, so that its metrics are remembered.
def _empty_tally(shape: Shape) -> Tally:
    return RunningSum(shape).empty_tally()


class Slicer:
    def __init__(self, monitor: StoredMonitor, plan: Plan, now: float) -> None:
        state = monitor.state
        buckets = state.buckets(now)
        self._plan, self._mature_before = plan, mature_before(monitor.settings, now)
        self._start, self._end = plan.start or None, plan.end if plan.end < FOREVER else None
        if state.first_bucket is not None and state.last_bucket is not None:
            self._start = self._start or min(edges(buckets, state.first_bucket)[0], plan.end)
            if self._end is None:
                self._end = max(edges(buckets, state.last_bucket)[1], plan.start)

    def slice(self, place: Place, tally: Tally | None = None) -> SlicedTally:
        """The rows of one place. Without a tally, it has none."""
        (period, values), plan = place, self._plan
        start, end, minutes = self._start, self._end, (plan.start, plan.end)
        if plan.periods:
            start, end = minutes = max(period, plan.start), min(plan.periods.end(period), plan.end)
        return SlicedTally(
            tally or _empty_tally(plan.shape),
            segments=dict(zip(plan.by, values, strict=False)),
            start=None if start is None else 60 * start,
            end=None if end is None else 60 * end,
            minutes=minutes,
            mature=(FOREVER if end is None else end) <= self._mature_before,
        )


def with_mature_rows(
    everything: Mapping[Place, SlicedTally],
    mature: Mapping[Place, SlicedTally],
    slicers: tuple[Slicer, Slicer],
    are_part: bool,
) -> dict[Place, SlicedTally]:
    """Each slice with its mature rows. Unless they `are_part` of it, they are an earlier window."""
    joined = {}
    for place in {**everything, **mature}:
        rows, old = (
            slices.get(place) or slicer.slice(place)
            for slices, slicer in zip((everything, mature), slicers, strict=True)
        )
        are_all = are_part and old.tally.predictions == rows.tally.predictions
        joined[place] = replace(rows, mature=True) if are_all else replace(rows, mature_rows=old)
    return joined
