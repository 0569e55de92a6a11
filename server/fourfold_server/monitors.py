"""A monitor's settings: their defaults, and what makes them valid."""

import math
import re

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, cost_table, listed, quoted, truth, unknown_class
from fourfold_server.errors import Invalid
from fourfold_server.tally.lists import ListScoring

KIND_NAMES = {
    pb.KIND_UNSPECIFIED: "new",
    pb.KIND_BINARY: "binary",
    pb.KIND_MULTICLASS: "multi-class",
    pb.KIND_RANKING: "ranking",
}
DEFAULT_BINS = 16_384
_CENTURY = 100 * 365 * 86_400
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNITS = {"m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def name_problem(what: str, name: str) -> str | None:
    if not name:
        return f"{what} is empty"
    if len(name) > limits.NAME_LENGTH:
        return f"{what} {quoted(name)} is longer than {limits.NAME_LENGTH} characters"
    if control := _CONTROL.search(name):
        character = "NUL" if control[0] == "\0" else "a control character"
        return f"{what} {quoted(name)} contains {character}"
    return None


def check_name(what: str, name: str) -> None:
    if problem := name_problem(what, name):
        raise Invalid(problem)


def window_seconds(window: str) -> int | None:
    """The length of a gauge window; None for all time."""
    if window == "all":
        return None
    if match := re.fullmatch(r"([1-9][0-9]{0,3})([mhdw])", window):
        return int(match[1]) * _UNITS[match[2]]
    raise Invalid(f"gauge window {quoted(window)} is not like 15m, 1h, 7d, 4w or all")


def list_scoring(monitor: pb.Monitor) -> ListScoring:
    ranking = monitor.ranking
    least = ranking.min_relevance if ranking.HasField("min_relevance") else None
    return ListScoring(tuple(ranking.cutoffs), ranking.exponential_gain, least)


def scored_classes(monitor: pb.Monitor) -> range:
    """The classes that have a score histogram."""
    return range(1, 2) if monitor.kind == pb.KIND_BINARY else range(len(monitor.classes))


def completed(declared: pb.Monitor) -> pb.Monitor:
    """The settings with every default filled in that can be known yet. Raises if they are bad."""
    monitor = pb.Monitor()
    monitor.CopyFrom(declared)
    monitor.DiscardUnknownFields()
    check_name("the monitor's name", monitor.name)
    _complete_classes(monitor)
    if monitor.kind == pb.KIND_RANKING:
        _complete_ranking(monitor.ranking)
    elif monitor.kind:
        _complete_bins(monitor)
    _complete_times(monitor)
    _complete_gauges(monitor.gauges)
    monitor.max_segments = monitor.max_segments or 2_000
    _check_range("max_segments", monitor.max_segments, 1, limits.SEGMENT_COMBINATIONS)
    if not math.isfinite(monitor.threshold):
        raise Invalid("the threshold must be a finite number")
    if monitor.classes and monitor.HasField("cost_matrix"):
        cost_table(monitor.cost_matrix, monitor.classes)
    return monitor


def _complete_classes(monitor: pb.Monitor) -> None:
    classes = list(monitor.classes)
    if monitor.positive and classes == ["", monitor.positive]:
        classes = []  # The negative class has yet to be seen.
    _check_range("the number of classes", len(classes), 0, limits.CLASSES)
    for name in (*classes, *filter(None, [monitor.positive])):
        check_name("the class name", name)
    if len(set(classes)) < len(classes) or len(classes) == 1:
        raise Invalid(f"classes must be two or more different names, not {listed(classes)}")
    yes_and_no = len(classes) == 2 and set(map(truth, classes)) == {True, False}
    monitor.kind = monitor.kind or _implied_kind(monitor, classes, yes_and_no)
    _check_settings_fit_kind(monitor)
    if monitor.kind == pb.KIND_BINARY:
        monitor.classes[:] = _negative_and_positive(monitor, classes, yes_and_no)
        monitor.positive = monitor.classes[1]


def _implied_kind(monitor: pb.Monitor, classes: list[str], yes_and_no: bool) -> pb.Kind.ValueType:
    if monitor.HasField("ranking"):
        return pb.KIND_RANKING
    if len(classes) > 2 or monitor.HasField("cost_matrix"):
        return pb.KIND_MULTICLASS
    if monitor.positive or yes_and_no or monitor.HasField("threshold") or monitor.HasField("costs"):
        return pb.KIND_BINARY
    return pb.KIND_MULTICLASS if classes else pb.KIND_UNSPECIFIED


def _check_settings_fit_kind(monitor: pb.Monitor) -> None:
    if monitor.kind not in KIND_NAMES:
        raise Invalid(f"unknown kind {monitor.kind}")
    binary_only = {"positive", "threshold", "costs"}
    misfits = {
        pb.KIND_UNSPECIFIED: set(),
        pb.KIND_BINARY: {"cost_matrix", "ranking"},
        pb.KIND_MULTICLASS: {*binary_only, "ranking"},
        pb.KIND_RANKING: {*binary_only, "classes", "cost_matrix", "silence", "max_bins"},
    }[monitor.kind]
    for field, _ in monitor.ListFields():
        if field.name in misfits:
            raise Invalid(f"a {KIND_NAMES[monitor.kind]} monitor has no `{field.name}`")


def _negative_and_positive(monitor: pb.Monitor, classes: list[str], yes_and_no: bool) -> list[str]:
    positive = monitor.positive
    if not classes:
        if not positive:
            return ["0", "1"]
        silent = monitor.silence.label
        return [silent if silent and can_be_negative(silent, positive) else "", positive]
    if len(classes) != 2:
        raise Invalid(f"a binary monitor has two classes, not {listed(classes)}")
    if not positive and not yes_and_no:
        raise Invalid(f"say which of {listed(classes)} is `positive`")
    number = class_finder(monitor)(positive or "1")
    if number is None:
        raise Invalid(f"`positive` is {quoted(positive)}, but the classes are {listed(classes)}")
    return [classes[1 - number], classes[number]]


def can_be_negative(name: str, positive: str) -> bool:
    """Whether it is safe to take `name` for the other class. A stray "yes" is not."""
    known = class_finder(pb.Monitor(kind=pb.KIND_BINARY, classes=["", positive]))(name) is not None
    says_yes = truth(name) is True and truth(positive) is None and not positive.isdigit()
    return bool(name.strip()) and not known and not says_yes and not name_problem("", name)


def _complete_bins(monitor: pb.Monitor) -> None:
    if histograms := len(scored_classes(monitor)):
        monitor.max_bins = monitor.max_bins or max(min(DEFAULT_BINS, (1 << 18) // histograms), 256)
        _check_range("max_bins", monitor.max_bins, 16, min(limits.BINS // histograms, 1 << 18))


def _complete_ranking(ranking: pb.Ranking) -> None:
    ranking.cutoffs[:] = sorted(set(ranking.cutoffs)) or [1, 3, 5, 10, 20]
    _check_range("the number of cutoffs", len(ranking.cutoffs), 1, limits.CUTOFFS)
    for cutoff in ranking.cutoffs:
        _check_range("a cutoff", cutoff, 1, limits.LIST_ITEMS)
    _check_range("the number of gains", len(ranking.gains), 0, 100)
    for event, gain in ranking.gains.items():
        check_name("the event name", event)
        _check_range(f"the gain of {quoted(event)}", gain, 0, highest_grade(ranking))
    if ranking.HasField("min_relevance") and not 0 < ranking.min_relevance <= limits.GRADE:
        raise Invalid("min_relevance must be above zero")


def highest_grade(ranking: pb.Ranking) -> float:
    return limits.EXPONENTIAL_GRADE if ranking.exponential_gain else limits.GRADE


def _complete_times(monitor: pb.Monitor) -> None:
    if monitor.HasField("silence"):
        check_name("silence.label", monitor.silence.label)
        _check_range("silence.after, in seconds,", monitor.silence.after.seconds, 1, _CENTURY)
        if monitor.classes and class_finder(monitor)(monitor.silence.label) is None:
            raise Invalid(f"silence.label: {unknown_class(monitor.silence.label, monitor)}")
        if not monitor.HasField("label_delay"):
            monitor.label_delay.CopyFrom(monitor.silence.after)
    _check_range("label_delay, in seconds,", monitor.label_delay.seconds, 0, _CENTURY)
    if not monitor.HasField("id_retention"):
        # Ids must outlast the wait for their labels.
        monitor.id_retention.seconds = max(
            90 * 86_400, min(2 * monitor.label_delay.seconds, _CENTURY)
        )
    _check_range("id_retention, in seconds,", monitor.id_retention.seconds, 1, _CENTURY)


def _complete_gauges(gauges: pb.Gauges) -> None:
    gauges.windows[:] = list(dict.fromkeys(gauges.windows)) or ["1h", "24h", "all"]
    _check_range("the number of gauge windows", len(gauges.windows), 1, limits.GAUGE_WINDOWS)
    for window in gauges.windows:
        window_seconds(window)
    gauges.segments[:] = list(dict.fromkeys(gauges.segments))
    _check_range("the number of gauge segments", len(gauges.segments), 0, limits.SEGMENT_KEYS)
    for key in gauges.segments:
        check_name("the segment key", key)
    gauges.max_series = gauges.max_series or 2_000
    _check_range("gauges.max_series", gauges.max_series, 1, limits.GAUGE_SERIES)


def _check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise Invalid(f"{what} must be from {low:,.0f} to {high:,.0f}, not {value:,}")
