"""The settings that every kind of monitor has: their defaults, and what makes them valid."""

import re
from collections.abc import Callable

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import unknown_class
from fourfold_server.errors import Invalid
from fourfold_server.names import check_name, check_range, listed, quoted

COMMON_SETTINGS = {"name", "kind", "label_delay", "id_retention", "max_segments", "gauges"}
COMMON_SETTINGS |= {"composites", "gates", "reference", "version_key", "history_retention"}

_CENTURY = 100 * 365 * 86_400  # Longer than anyone means, and still within a 32-bit time.
_DEFAULT_RETENTION = 90 * 86_400  # Most chargebacks come within it.
_DEFAULT_SEGMENTS = _DEFAULT_SERIES = 2_000
_UNITS = {"m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def copied(settings: pb.Monitor) -> pb.Monitor:
    return pb.Monitor.FromString(settings.SerializeToString())


def version_key(settings: pb.Monitor) -> str:
    """The segment key that names the model. Empty if the monitor knows no versions."""
    return settings.version_key if settings.HasField("version_key") else "version"


def window_seconds(window: str) -> int | None:
    """The length of a gauge window; None for all time."""
    if window == "all":
        return None
    if match := re.fullmatch(r"([1-9][0-9]{0,3})([mhdw])", window):
        return int(match[1]) * _UNITS[match[2]]
    raise Invalid(f"gauge window {quoted(window)} is not like 15m, 1h, 7d, 4w or all")


def named_classes(settings: pb.Monitor) -> list[str]:
    """The classes, or none while a positive class has yet to meet its negative one."""
    classes = list(settings.classes)
    return [] if settings.positive and classes == ["", settings.positive] else classes


def check_classes(settings: pb.Monitor) -> None:
    classes = named_classes(settings)
    check_range("the number of classes", len(classes), 0, limits.CLASSES)
    for name in (*classes, *filter(None, [settings.positive])):
        check_name("the class name", name)
    if len(set(classes)) < len(classes):
        raise Invalid(f"classes must be different names, not {listed(classes)}")


def default_id_retention(settings: pb.Monitor) -> int:
    """In seconds. Ids must outlast the wait for their labels."""
    delay = settings.label_delay if settings.HasField("label_delay") else settings.silence.after
    return max(_DEFAULT_RETENTION, min(2 * delay.seconds, _CENTURY))


def complete_common(settings: pb.Monitor, find_class: Callable[[str], int | None]) -> None:
    if settings.HasField("silence"):
        silence = settings.silence
        check_name("silence.label", silence.label)
        check_range("silence.after, in seconds,", silence.after.seconds, 1, _CENTURY)
        if settings.classes and find_class(silence.label) is None:
            raise Invalid(f"silence.label: {unknown_class(silence.label, settings.classes)}")
        if not settings.HasField("label_delay"):
            settings.label_delay.CopyFrom(silence.after)
    delay = settings.label_delay.seconds
    check_range("label_delay, in seconds,", delay, 0, _CENTURY)
    if not settings.HasField("id_retention"):
        settings.id_retention.seconds = default_id_retention(settings)
    check_range("id_retention, in seconds,", settings.id_retention.seconds, 1, _CENTURY)
    if settings.HasField("history_retention"):
        kept = settings.history_retention.seconds
        check_range("history_retention, in seconds,", kept, _UNITS["d"], _CENTURY)
        if kept <= delay:
            raise Invalid("history_retention must be longer than label_delay, or no row matures")
    _complete_gauges(settings.gauges)
    if settings.version_key:
        check_name("the version key", settings.version_key)
    settings.max_segments = settings.max_segments or _DEFAULT_SEGMENTS
    check_range("max_segments", settings.max_segments, 1, limits.SEGMENT_COMBINATIONS)


def _complete_gauges(gauges: pb.Gauges) -> None:
    gauges.windows[:] = list(dict.fromkeys(gauges.windows)) or ["1h", "24h", "all"]
    check_range("the number of gauge windows", len(gauges.windows), 1, limits.GAUGE_WINDOWS)
    for window in gauges.windows:
        window_seconds(window)
    gauges.segments[:] = list(dict.fromkeys(gauges.segments))
    check_range("the number of gauge segments", len(gauges.segments), 0, limits.SEGMENT_KEYS)
    for key in gauges.segments:
        check_name("the segment key", key)
    gauges.max_series = gauges.max_series or _DEFAULT_SERIES
    check_range("gauges.max_series", gauges.max_series, 1, limits.GAUGE_SERIES)
