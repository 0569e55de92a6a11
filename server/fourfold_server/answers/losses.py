"""Tells whether too many of the rows that a gate should rest on were rejected or dropped."""

from functools import cached_property

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.query.lost import LostRows
from fourfold_server.query.plan import Every, without_segments
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import SlicedTally

_MOST_LOST = 0.01


class Losses:
    """A lost row has a time and no segment, so its range's share holds for every segment."""

    def __init__(
        self, queries: Queries, selection: pb.Selection, every: Every | None, lagged: bool
    ) -> None:
        self._queries, self._every, self._lagged = queries, every, lagged
        self._everyone = without_segments(selection, lambda _: False)

    def too_many(self, rows: SlicedTally, support: float | None, silent_class: int | None) -> str:
        """A sentence if too many were lost in these rows' range, and otherwise "".

        `support` is the labelled rows that the gate rests on, or None if it needs no labels.
        """
        needs_labels = support is not None
        own = rows.for_labels if needs_labels else rows
        if not any(self._lost.between(*own.minutes)):
            return ""
        ranges = [self._counted.get(own.minutes)]
        if self._everyone.HasField("half_life") and not self._every:
            ranges.append(self._heaviest(needs_labels))
        of_gate = support / own.tally.predictions if support else None
        share = max(
            (self._share(each, of_gate, silent_class) for each in ranges if each), default=0
        )
        if share <= _MOST_LOST:
            return ""
        return (
            f"{share:.1%} of the rows that it should rest on may have been rejected, dropped or in "
            "conflict; mend the cause, and select later rows or remove that range and send it again"
        )

    def _share(self, rows: SlicedTally, of_gate: float | None, silent_class: int | None) -> float:
        """`of_gate` is the share of the rows that a gate on labels rests on."""
        tally, (others, labels, with_labels) = rows.tally, self._lost.between(*rows.minutes)
        if of_gate is None:
            return _of(others + with_labels, tally.predictions)
        if silent_class is None and len(tally.decisions.actual):  # It may have been sent again.
            labels = min(labels, tally.predictions - tally.labelled)
        # A label that is spelt wrongly is of one class, which may be the rare one that counts.
        kept = 1 - _of(labels + with_labels, of_gate * tally.predictions)
        return 1 - kept * (1 - _of(others, tally.predictions))

    @cached_property
    def _lost(self) -> LostRows:
        return self._queries.lost_rows(self._everyone.monitor)

    @cached_property
    def _counted(self) -> dict[tuple[int, int], SlicedTally]:
        """The rows of every segment together, by their range."""
        result = self._queries.select(self._everyone, every=self._every, lagged=self._lagged)
        slices = result.total, *result.slices
        return {each.minutes: each for rows in slices for each in (rows.for_labels, rows)}

    def _heaviest(self, needs_labels: bool) -> SlicedTally:
        """The last two half-lives, which carry three quarters of the weight."""
        selection = self._everyone
        recent = pb.Selection(monitor=selection.monitor)
        recent.last.seconds = 2 * selection.half_life.seconds
        recent.mature = selection.mature or (needs_labels and not selection.early)
        if selection.HasField("until"):
            recent.until.CopyFrom(selection.until)
        return self._queries.select(recent).total


def _of(lost: float, kept: float) -> float:
    return lost / (lost + kept) if lost else 0.0
