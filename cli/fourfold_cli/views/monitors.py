"""Monitors, their settings and their status."""

from rich.console import Group, RenderableType

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.monitor_files import write_monitor
from fourfold_cli.terminal import bullets, count, fitted, moment, table, text, word
from fourfold_cli.views.layout import sections

LISTED_VALUES = 12


def kind(monitor: pb.Monitor) -> str:
    return word(pb.Kind.Name(monitor.kind)) if monitor.kind else "not known yet"


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds / size:.3g}{unit}"
    return f"{seconds:.3g}s"


def render_list(response: pb.ListMonitorsResponse, width: int) -> RenderableType:
    if not response.monitors:
        return text("No monitors yet. `fourfold send NAME FILE` creates one.")
    rows = [
        [
            entry.monitor.name,
            kind(entry.monitor),
            count(entry.status.predictions),
            count(entry.status.rejected),
            moment(entry.status.last_prediction_time),
            count(entry.status.waiting),
            count(entry.status.dropped),
            moment(entry.status.last_label_time),
        ]
        for entry in response.monitors
    ]
    headers = ["monitor", "kind", "predictions", "rejected", "last sent (UTC)"]
    return fitted([*headers, "waiting", "dropped", "last label (UTC)"], rows, width)


def render_monitor(response: pb.GetMonitorResponse) -> RenderableType:
    status = response.status
    lag = f"median {span(status.label_lag_median_seconds)}"
    lag += f", 95% within {span(status.label_lag_p95_seconds)}"
    facts = {
        "predictions": count(status.predictions),
        "of those, removed or expired": count(status.removed),
        "rows accepted": count(status.accepted),
        "rows rejected": count(status.rejected),
        "rows dropped by clients": count(status.dropped),
        "duplicate ids": count(status.duplicates),
        "conflicts (among rejected)": count(status.conflicts),
        "ids waiting for a label": count(status.waiting),
        "labels without a prediction": count(status.unmatched_labels),
        "labels that expired unmatched": count(status.expired_labels),
        "label lag": lag if status.HasField("label_lag_median_seconds") else "-",
        "last prediction (UTC)": moment(status.last_prediction_time),
        "last label (UTC)": moment(status.last_label_time),
        "segment combinations": f"{status.segment_combinations:,}",
        "rows in the overflow segment": count(status.overflowed),
    }
    segments = [[key.name, _values(key)] for key in response.segments]
    errors = Group(text("Latest rejections", "dim"), bullets(status.recent_errors))
    return sections(
        [
            Group(*map(text, write_monitor(response.monitor).splitlines())),
            table(["status", ""], facts.items(), left=(0, 1)),
            table(["segment", "values"], segments, left=(0, 1)) if segments else None,
            errors if status.recent_errors else None,
        ]
    )


def describe_change(applied: pb.ApplyMonitorResponse, dry_run: bool) -> list[str]:
    """A line for the monitor, and one for each setting that changes."""
    name = applied.monitor.name
    if not dry_run:
        heading = f"Applied {name}."
    elif applied.changes or applied.created:
        heading = f"Would {'create' if applied.created else 'change'} {name}."
    else:
        heading = f"Would leave {name} as it is."
    changes = [
        f"  {change.setting}: {change.before or '(none)'} -> {change.after or '(none)'}"
        for change in (applied.changes if dry_run or not applied.created else ())
    ]
    warning = f"  Note that {applied.expires}." + " That needs --confirm." * dry_run
    return [heading, *changes, *[warning] * bool(applied.expires)]


def _values(key: pb.SegmentValues) -> str:
    more = len(key.values) - LISTED_VALUES
    return ", ".join(key.values[:LISTED_VALUES]) + (f" and {more:,} more" if more > 0 else "")
