"""The best threshold beside the one in use."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from fourfold.messages import enum_name
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import terminal
from fourfold_cli.terminal import ABSENT, Cell, bullets, count, fitted, optional, period, text
from fourfold_cli.views.layout import ROW_LIMIT, basis, chosen_version, left_out, sections, title

RATES = ("precision", "recall", "flag_rate")


def exact(point: pb.Point) -> str:
    """The threshold with every digit, since a rounded one could decide some rows the other way."""
    return repr(point.threshold) if point.HasField("threshold") else "as sent"


def short(point: pb.Point) -> str:
    return terminal.score(point.threshold) if point.HasField("threshold") else "as sent"


def point_table(
    heading: str, points: Sequence[tuple[Cell, pb.Point]], width: int
) -> RenderableType:
    costed = any(point.HasField("cost") for _, point in points)
    reviews = any(point.HasField("review") for _, point in points)
    rows = [
        [
            name,
            short(point),
            *([optional(point, "cost", count)] if costed else []),
            *([terminal.rate(point.review.rate)] if reviews else []),
            *(optional(point, f) for f in RATES),
            *map(count, (point.fp, point.fn, point.tp, point.tn)),
        ]
        for name, point in points
    ]
    headers = [heading, "threshold", *["cost"] * costed, *["review_rate"] * reviews, *RATES]
    return fitted([*headers, "fp", "fn", "tp", "tn"], rows, width)


def advice(response: pb.GetThresholdResponse) -> RenderableType:
    if response.infeasible:
        return Group(
            text(f"No threshold fits: {response.infeasible}", "bold red"),
            text(f"The nearest is {exact(response.best)}."),
        )
    best, reaches = response.best, "<=" if response.lower_is_positive else ">="
    lines = [text(f"Flag a row when score {reaches} {exact(best)}", "bold")]
    if best.review.rate:
        lines.append(text(f"Else review it when score {reaches} {best.review.threshold!r}", "bold"))
    elif best.HasField("review"):
        lines.append(text("No row is worth its review."))
    if response.HasField("saving"):
        lines.append(_saving(response))
    if response.unobserved:
        lines.append(text(f"There is no total cost, as {response.unobserved}.", "yellow"))
    if response.HasField("near_best") and (near := response.near_best).low < near.high:
        lines.append(
            text(f"From {near.low:.6g} to {near.high:.6g}, the cost is within 1% of the best.")
        )
    if response.HasField("interval"):
        low, high = response.interval.low, response.interval.high
        lines.append(text(f"The 95% interval of the best threshold is {low:.6g} to {high:.6g}."))
    if not response.mature:
        lines.append(text("Labels are still due, so the counts lean to the early ones.", "yellow"))
    return Group(*lines)


def _saving(response: pb.GetThresholdResponse) -> Text:
    saving, apparent, cost = response.saving, response.apparent_saving, response.current.cost
    if saving > 0:
        share = f" ({terminal.percent(saving, cost)})" if saving <= cost else ""
        return text(f"That should save {count(saving)}{share} on as many new rows.", "green")
    if apparent < 0:
        return text(f"That costs {count(-apparent)} more on these rows.", "yellow")
    if apparent > 0:
        return text(
            f"The threshold in use is as good: a saving of {count(apparent)} could be luck."
        )
    return text("The threshold in use costs the same.")


def best_and_current(response: pb.GetThresholdResponse, width: int) -> RenderableType:
    current = [("current", response.current)] if response.HasField("current") else []
    best = text("nearest" if response.infeasible else "best", "bold")
    return point_table("", [*current, (best, response.best)], width)


def render_threshold(
    request: pb.GetThresholdRequest, response: pb.GetThresholdResponse, width: int, show_all: bool
) -> RenderableType:
    rules = [(enum_name(pb.Rule, choice.rule), choice) for choice in response.rules]
    chosen = [(name, choice.point) for name, choice in rules if choice.HasField("point")]
    undefined = [f"{name}: {choice.undefined}" for name, choice in rules if choice.undefined]
    version, range_ = chosen_version(request, response), period(response.start, response.end)
    heading = title(request.selection, version, request.class_name, range_)
    return sections(
        [
            Group(heading, *basis(response)),
            advice(response),
            best_and_current(response, width),
            point_table("by rule", chosen, width) if chosen else None,
            bullets(undefined) if undefined and show_all else None,
            _slices(request, response, width, show_all) if response.slices else None,
        ]
    )


def _slices(
    request: pb.GetThresholdRequest, response: pb.GetThresholdResponse, width: int, show_all: bool
) -> RenderableType:
    by_saving = sorted(response.slices, key=lambda part: -part.saving)
    shown = by_saving if show_all else by_saving[:ROW_LIMIT]
    rows, notes, reviews = [], [], response.best.HasField("review")
    for part in shown:
        name, best = terminal.segment_name(part.segments, request.by), part.best
        rows.append(
            [
                name,
                exact(best) if part.HasField("best") else ABSENT,
                *([repr(best.review.threshold) if best.review.rate else ABSENT] * reviews),
                optional(best, "cost", count),
                optional(part, "saving", count),
                *(optional(best, f) for f in RATES),
            ]
        )
        if part.undefined or part.infeasible:
            notes.append(f"{name}: {part.undefined or part.infeasible}")
    headers = [
        ", ".join(request.by),
        "best threshold",
        *["review from"] * reviews,
        "cost",
        "saving",
        *RATES,
    ]
    return Group(
        fitted(headers, rows, width),
        *left_out(shown, len(response.slices), "that save most"),
        *([bullets(notes)] if notes else []),
    )
