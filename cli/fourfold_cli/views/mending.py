"""What a removal takes, and what is held for an id."""

from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import RenderableType

from fourfold.removal import Removal
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import count, plural, table, text
from fourfold_cli.views.layout import sections


def describe_removal(monitor: str, removal: Removal) -> str:
    what = plural(removal.predictions, "prediction")
    what += f" and {plural(removal.shadows, 'shadow')}" if removal.shadows else ""
    if removal.end is None:
        what = f"{plural(removal.ids, 'id')}, with {what} and {plural(removal.labels, 'label')}"
    if removal.removed:
        sweeping = " The monitor is still going through its ids." if removal.sweeping else ""
        return f"Removed {what} from {monitor}.{sweeping}"
    if removal.end is None:
        return f"This would erase from {monitor} {what}."
    start = f"{removal.start:%Y-%m-%d %H:%M}" if removal.start else "its first row"
    return (
        f"This would remove {what} of {monitor}, from {start} to {removal.end:%Y-%m-%d %H:%M} UTC."
        + " That is wider than you asked, as rows are kept by the minute, hour or day."
        * removal.is_widened
    )


def render_lookup(response: pb.LookupResponse) -> RenderableType:
    facts, label = {}, response.label
    if response.HasField("label"):
        value = [repr(label.value)] * label.HasField("value")
        facts["label"] = ", ".join([*label.classes, *map(count, label.grades), *value]) or "(empty)"
        is_dated = label.HasField("time")
        facts["label's time"] = _time(label.time) if is_dated else "came with a prediction"
    elif response.predictions:
        facts["label"] = "none"
    if response.HasField("received"):
        facts |= {"received": _time(response.received), "kept until": _time(response.expires)}
    return sections(
        [
            text(response.absent[0].upper() + response.absent[1:] + ".")
            if response.absent
            else None,
            *(_prediction(prediction) for prediction in response.predictions),
            table(["", ""], facts.items(), left=(0, 1)) if facts else None,
        ]
    )


def _prediction(held: pb.HeldPrediction) -> RenderableType:
    facts = [("time", _time(held.time))]
    facts += [(f"segment {key}", value) for key, value in sorted(held.segments.items())]
    facts += [("other segments", "(overflow)")] * held.overflowed
    facts += [("score", repr(held.score))] * held.HasField("score")
    facts += [(f"score of {name}", repr(s)) for name, s in sorted(held.class_scores.items())]
    facts += [("predicted", held.predicted)] * bool(held.predicted)
    facts += [("flagged", ", ".join(held.flagged))] * bool(held.flagged)
    facts += [("grades by rank", ", ".join(map(count, held.relevance)))] * bool(held.relevance)
    facts += [("weight", repr(held.weight))] * (held.HasField("weight") and held.weight != 1)
    facts += [("amount", repr(held.amount))] * bool(held.amount)
    return table(["prediction", "served" if held.served else "shadow"], facts, left=(0, 1))


def _time(time: Timestamp) -> str:
    return f"{time.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC"
