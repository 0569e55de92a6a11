"""Tells whether too many of the rows that a gate should rest on were rejected or dropped."""

from functools import cached_property

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.query.lost import LostRows
from fourfold_server.query.plan import Every, without_segments
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import SlicedTally
from fourfold_server.tally.tally import Tally

_MOST_LOST = 0.01


class Losses:
    """A lost row has a time and no segment, so its range's share holds for every segment."""

    def __init__(
        self, queries: Queries, selection: pb.Selection, every: Every | None, lagged: bool
    ) -> None:
        self._queries, self._selection, self._every, self._lagged = (
            queries,
            selection,
            every,
            lagged,
        )

    def too_many(self, rows: SlicedTally, needs_labels: bool, silent_class: int | None) -> str:
        """A sentence if too many were lost in these rows' range, and otherwise ""."""
        minutes = (rows.for_labels if needs_labels else rows).minutes
        labels, others = self._lost.between(*minutes)
        labels *= needs_labels
        if not (labels or others) or (tally := self._counted.get(minutes)) is None:
            return ""
        share = others / (others + tally.predictions) if others else 0
        if labels:
            share += (1 - share) * _share_of_labels(labels, tally, silent_class)
        if share <= _MOST_LOST:
            return ""
        return (
            f"{share:.1%} of the rows that it should rest on were rejected, dropped or in "
            "conflict; mend the cause, and select later rows or remove that range and send it again"
        )

    @cached_property
    def _lost(self) -> LostRows:
        return self._queries.lost_rows(self._selection.monitor)

    @cached_property
    def _counted(self) -> dict[tuple[int, int], Tally]:
        """The rows of every segment together, by their range."""
        everyone = without_segments(self._selection, lambda _: False)
        result = self._queries.select(everyone, every=self._every, lagged=self._lagged)
        slices = (
            each for rows in (result.total, *result.slices) for each in (rows.for_labels, rows)
        )
        return {rows.minutes: rows.tally for rows in slices}


def _share_of_labels(lost: float, tally: Tally, silent_class: int | None) -> float:
    decisions, labelled = tally.decisions, tally.labelled
    if silent_class is not None:  # Silence would hide the loss among its own labels.
        labelled -= decisions.sums.rows[decisions.actual == silent_class].sum()
    elif len(decisions.actual):  # A label that has been sent again is lost no longer.
        lost = min(lost, tally.predictions - labelled)
    return float(np.nan_to_num(np.float64(lost) / (lost + labelled)))
