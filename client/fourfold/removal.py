"""A removal of rows, which is shown first and made once it is confirmed."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from fourfold.errors import Refused
from fourfold.v1 import metrics_pb2 as pb

_IDS_IN_A_REQUEST = 10_000  # The server's limit. With ids of any usual length, they fit a message.
_COUNTS = ("predictions", "shadows", "ids", "labels")


class Removal:
    """What `Monitor.remove` would take. Nothing goes until `confirm` is called."""

    predictions: int
    """Served predictions or lists."""
    shadows: int
    """Those that were not served."""
    ids: int
    """By id: how many of the ids have anything held."""
    labels: int
    """By id: how many of them have a label."""
    start: datetime | None
    """By range: where it starts, snapped outward to the edge of a time bucket."""
    end: datetime | None
    """By range: where it ends, exclusive."""
    removed: bool
    """Whether the rows are gone."""
    sweeping: bool
    """Whether the monitor was still going through its ids when `confirm` returned."""

    def __init__(
        self,
        call: Callable[[str, pb.RemoveRequest], Any],
        selection: pb.Selection,
        ids: Sequence[str],
        despite_expiry: bool = False,
    ) -> None:
        self._call = call
        self._requests = [
            pb.RemoveRequest(
                selection=selection,
                ids=ids[start : start + _IDS_IN_A_REQUEST],
                despite_expiry=despite_expiry,
            )
            for start in range(0, max(len(ids), 1), _IDS_IN_A_REQUEST)
        ]
        self._answers = [self._call("Remove", request) for request in self._requests]
        self._add_up()

    def __repr__(self) -> str:
        return f"<fourfold.Removal: {self}>"

    def __str__(self) -> str:
        text = f"{self.predictions:,} predictions"
        text += f" and {self.shadows:,} shadows" if self.shadows else ""
        if self.end is None:
            text += f", with {self.labels:,} labels, of {self.ids:,} ids"
        else:
            text += f" from {self.start:%Y-%m-%d %H:%M}" if self.start else ""
            text += f" before {self.end:%Y-%m-%d %H:%M} UTC"
        return f"removed {text}" if self.removed else f"would remove {text}, once confirmed"

    @property
    def is_widened(self) -> bool:
        """Whether the range reaches beyond the one that was asked for, to whole time buckets."""
        asked, answer = self._requests[0].selection, self._answers[-1]
        return (
            asked.HasField("last")
            or (asked.HasField("since") and asked.since != answer.start)
            or (asked.HasField("until") and asked.until != answer.end)
        )

    def confirm(self) -> Self:
        """Removes the rows. Raises `Refused` if that would now take more than was shown."""
        for place, (request, shown) in enumerate(zip(self._requests, self._answers, strict=True)):
            if shown.removed:
                continue
            if place:  # The earlier parts have outdated this one's confirmation.
                now = self._call("Remove", request)
                if any(getattr(now, name) > getattr(shown, name) for name in _COUNTS):
                    raise Refused(
                        f"the first {place * _IDS_IN_A_REQUEST:,} ids were removed, but more is"
                        " held for the rest than was shown; ask again, to see what would go now"
                    )
                shown = now
            confirmed = pb.RemoveRequest(confirmation=shown.confirmation)
            confirmed.MergeFrom(request)
            self._answers[place] = self._call("Remove", confirmed)
        self._add_up()
        return self

    def _add_up(self) -> None:
        for name in _COUNTS:
            setattr(self, name, int(sum(getattr(answer, name) for answer in self._answers)))
        last = self._answers[-1]
        self.start, self.end = (
            getattr(last, edge).ToDatetime(UTC) if last.HasField(edge) else None
            for edge in ("start", "end")
        )
        self.removed, self.sweeping = last.removed, last.sweeping
