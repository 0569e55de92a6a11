"""How a monitor gets its settings: declared outright, or from its first batches."""

from collections.abc import Callable
from itertools import islice

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, listed, plain, quoted
from fourfold_server.errors import Conflict, Invalid, OverLimit
from fourfold_server.ingest.parcel import Parcel
from fourfold_server.monitors import KIND_NAMES, can_be_negative, check_name, completed
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Raced
from fourfold_server.store.monitors import StoredMonitor

_RANKED = ("lists", "judgements")
_NO_DECLARATION = pb.Declaration()


def apply_monitor(
    database: Database, declared: pb.Monitor, check: Callable[[pb.Monitor], None]
) -> pb.Monitor:
    """Create the monitor or replace its settings, if `check` finds no fault in them."""
    check_name("the monitor's name", declared.name)
    if declared.ByteSize() > limits.MONITOR_BYTES:
        raise OverLimit("a monitor's settings are limited to 1 MiB")
    try:
        with database.write() as transaction:
            monitor = monitors.lock(transaction, declared.name)
            if not monitor.version:
                monitors.check_room(transaction)
            monitor.change(_applied(monitor, declared))
            check(monitor.settings)
            state = monitor.state
            state.declared = True
            kept = state.classes_named and state.predictions > 0
            state.classes_named = kept or names_classes(declared)
            monitors.save(transaction, monitor)
    except Raced:
        return apply_monitor(database, declared, check)
    return monitor.settings


def _applied(monitor: StoredMonitor, declared: pb.Monitor) -> pb.Monitor:
    """The settings after ApplyMonitor. What the counts already depend on cannot change."""
    old, state, new = monitor.settings, monitor.state, _copy(declared)
    if state.predictions:
        _keep_unless_given(old, new)
    new = completed(new)
    fixed: dict[str, tuple[object, object]] = {}
    if state.unmatched_labels and (old.kind == pb.KIND_RANKING) != (new.kind == pb.KIND_RANKING):
        fixed["kind"] = KIND_NAMES[old.kind], KIND_NAMES[new.kind]
    if state.predictions:
        fixed["kind"] = KIND_NAMES[old.kind], KIND_NAMES[new.kind]
        fixed["max_bins"] = old.max_bins, new.max_bins
        for name in ("cutoffs", "exponential_gain", "min_relevance"):
            fixed[f"ranking.{name}"] = getattr(old.ranking, name), getattr(new.ranking, name)
        if state.classes_used or old.kind == pb.KIND_MULTICLASS:
            fixed["classes"] = old.classes, _with_unknown_negative_of(old, new)
    for name, (was, wanted) in fixed.items():
        if was != wanted:
            raise Conflict(
                f"monitor {quoted(old.name)} already has rows, so its {name} cannot change from"
                f" {str(was)[:200]}; use a new monitor, or delete this one first"
            )
    return new


def _keep_unless_given(old: pb.Monitor, new: pb.Monitor) -> None:
    new.kind = new.kind or old.kind
    if new.kind != old.kind:
        return
    new.max_bins = new.max_bins or old.max_bins
    if new.positive in ("", old.positive) and set(new.classes) <= set(old.classes):
        if len(new.classes) in (0, len(old.classes)):
            new.classes[:], new.positive = old.classes, old.positive
    elif new.classes and old.positive in new.classes:
        new.positive = new.positive or old.positive
    if old.kind == pb.KIND_RANKING:
        new.ranking.cutoffs[:] = new.ranking.cutoffs[:] or old.ranking.cutoffs[:]
        new.ranking.exponential_gain |= old.ranking.exponential_gain
        if old.ranking.HasField("min_relevance") and not new.ranking.HasField("min_relevance"):
            new.ranking.min_relevance = old.ranking.min_relevance


def _with_unknown_negative_of(old: pb.Monitor, new: pb.Monitor) -> list[str]:
    """The new classes, for comparing with the old: naming the negative class is no change."""
    return ["", *new.classes[1:]] if old.classes[:1] == [""] else new.classes[:]


def names_classes(declared: pb.Monitor | pb.Declaration | None) -> bool:
    return declared is not None and bool(declared.classes or declared.positive)


def adopted(monitor: StoredMonitor, parcel: Parcel) -> pb.Monitor:
    """The settings under which a batch is counted. Raises if it does not fit the monitor."""
    settings, declaration = monitor.settings, parcel.declaration or _NO_DECLARATION
    if not monitor.state.predictions:
        settings = _first_settings(monitor, parcel, declaration)
    elif parcel.declaration and settings.kind == pb.KIND_BINARY:
        overlaid = _overlaid(monitor, declaration)
        settings = settings if overlaid == settings else completed(overlaid)
    _check_fit(monitor, settings, parcel)
    if declaration.positive and class_finder(settings)(declaration.positive) != 1:
        raise Conflict(
            f"the batch says that {quoted(declaration.positive)} is positive, but monitor"
            f" {quoted(settings.name)} has {quoted(settings.positive)}"
        )
    if settings.kind == pb.KIND_BINARY and not settings.classes[0]:
        settings = _with_negative(settings, parcel, list(monitor.state.early_labels))
    return settings


def _first_settings(
    monitor: StoredMonitor, parcel: Parcel, declaration: pb.Declaration
) -> pb.Monitor:
    settings = _overlaid(monitor, declaration)
    if parcel.sort in _RANKED:
        settings.kind = settings.kind or pb.KIND_RANKING
    elif parcel.sort == "predictions" and settings.kind != pb.KIND_RANKING:
        settings.classes[:] = settings.classes[:] or list(parcel.class_scores)
        if not settings.classes and settings.kind == pb.KIND_MULTICLASS:
            raise Invalid("a multi-class monitor needs `classes`, or class scores that name them")
        if "scores" in parcel.numbers or not settings.classes:
            settings.kind = settings.kind or pb.KIND_BINARY
    return completed(settings)


def _overlaid(monitor: StoredMonitor, declaration: pb.Declaration) -> pb.Monitor:
    """The settings, with the declaration's in place of those that are only defaults."""
    settings = _copy(monitor.settings)
    settled = monitor.state.classes_named or monitor.state.classes_used
    if names_classes(declaration) and settings.classes in ([], ["0", "1"]) and not settled:
        if class_finder(settings)(declaration.positive) != 1:
            settings.classes[:], settings.positive = declaration.classes, declaration.positive
    elif settings.classes[:1] == [""] and settings.positive in declaration.classes:
        settings.classes[:] = declaration.classes
    if declaration.HasField("threshold") and not settings.HasField("threshold"):
        settings.threshold = declaration.threshold
    return settings


def _check_fit(monitor: StoredMonitor, settings: pb.Monitor, parcel: Parcel) -> None:
    ranking = settings.kind == pb.KIND_RANKING
    if parcel.sort and (parcel.sort in _RANKED) != ranking:
        kind = KIND_NAMES[settings.kind]
        raise Conflict(f"{quoted(settings.name)} is a {kind} monitor, and takes no {parcel.sort}")
    if ranking and monitor.state.early_labels and monitor.state.unmatched_labels:
        raise Conflict(f"{quoted(settings.name)} holds class labels, and takes no {parcel.sort}")
    if settings.kind == pb.KIND_MULTICLASS:
        if "scores" in parcel.numbers:
            raise Conflict(
                f"{quoted(settings.name)} is a multi-class monitor, so it needs a score for each"
                " class; for one score, declare which class is `positive`"
            )
        if "groups" in parcel.texts:
            raise Conflict("groups are for binary monitors only")


def _with_negative(settings: pb.Monitor, parcel: Parcel, early_labels: list[str]) -> pb.Monitor:
    """Take the one name that is not the positive class for the negative class."""

    def others(names: list[str]) -> list[str]:
        possible = (name for name in sorted(set(names)) if can_be_negative(name, settings.positive))
        # Two are already too many, so a column of free text need not be read to its end.
        return list({plain(name): name.strip() for name in islice(possible, 1_000)}.values())

    texts = (parcel.texts[name] for name in ("labels", "predicted") if name in parcel.texts)
    names = others([*parcel.class_scores, *(name for text in texts for name in text.used())])
    if len(names) > 1:
        raise Invalid(
            f"{quoted(settings.positive)} is the positive class, and {listed(names)} cannot all be"
            " the negative one; declare the two `classes`"
        )
    if len(names := names or others(early_labels)) == 1:
        settings = _copy(settings)
        settings.classes[0] = names[0]
    return settings


def _copy(settings: pb.Monitor) -> pb.Monitor:
    return pb.Monitor.FromString(settings.SerializeToString())
