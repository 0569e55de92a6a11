"""Changing monitors' settings on request: some of them or all, in one transaction."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from xxhash import xxh3_64_hexdigest

from fourfold.settings import ADDING, SETTINGS_WITH_PARTS
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, names_classes
from fourfold_server.clock import Time, written
from fourfold_server.errors import Conflict, Invalid, OverLimit, RequestError, Unavailable
from fourfold_server.ingest.declaring import change_settings
from fourfold_server.ingest.history import kept_from
from fourfold_server.names import check_name, quoted
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Raced, Transaction
from fourfold_server.tasks.registry import TASKS, completed, kind_name, task_of
from fourfold_server.tasks.settings import copied, default_id_retention

_SHOWN_CHARACTERS = 200  # Of a setting in a message. It may be a list of a thousand classes.
_FOLLOWING = {"label_delay", "id_retention", "max_bins"}  # Their defaults follow other settings.
# For `Monitor` and the parts of it that have grown: the number of the last field in release 0.1.0.
_LAST_RELEASED_FIELD = {"": 17, "costs": 8, "ranking": 4, "reference": 8}

type Check = Callable[[pb.Monitor], None]  # Raises for a fault that only the answers' code can see.


class Change(NamedTuple):
    """What is asked of one monitor."""

    declared: pb.Monitor
    paths: Sequence[str] | None = None  # The settings to take from it. None means all.
    # It is from the server's file, and only what the file has changed since last time is taken.
    at_start: bool = False
    # It may be from a client of release 0.1.0, so taking all does not clear what that cannot say.
    keeps_newer: bool = False


class _DryRun(Exception):
    """Undoes the transaction."""


def apply_changes(
    database: Database,
    changes: Sequence[Change],
    check: Check,
    time: Time,
    dry_run: bool = False,
    confirm: bool = False,
) -> list[pb.ApplyMonitorResponse]:
    """Make all the changes, or raise and make none."""
    names = [change.declared.name for change in changes]
    for name, count in Counter(names).items():
        check_name("the monitor's name", name)
        if count > 1:
            raise Invalid(f"monitor {quoted(name)} is declared {count} times")
    applied = {}
    try:
        with suppress(_DryRun), database.write() as transaction:
            # In the order in which commits lock monitors, so that the two cannot deadlock.
            for change in sorted(changes, key=lambda change: change.declared.name):
                name = change.declared.name
                try:
                    applied[name] = _apply(transaction, change, check, time, dry_run or confirm)
                except RequestError as error:
                    is_named = len(changes) == 1 or isinstance(error, Unavailable)
                    raise error.copy("" if is_named else f"{quoted(name)}: ") from error
            if dry_run:
                raise _DryRun
    except Raced:
        return apply_changes(database, changes, check, time, dry_run, confirm)
    return [applied[name] for name in names]


def _apply(
    transaction: Transaction, change: Change, check: Check, time: Time, may_expire: bool
) -> pb.ApplyMonitorResponse:
    declared, paths = change.declared, change.paths
    monitor = monitors.lock(transaction, declared.name)
    old, state = monitor.settings, monitor.state
    if created := not monitor.version:
        monitors.check_room(transaction)
    if change.at_start:
        paths = _changed_in_file(state, _digests(declared))
    elif paths is None and not change.keeps_newer:
        digests = dict.fromkeys(state.from_file, "") | _digests(declared)
        state.from_request = {p: d for p, d in digests.items() if d != state.from_file.get(p, "")}
    given = {field.name for field, _ in declared.ListFields()}
    named = _FOLLOWING if paths is None else _FOLLOWING & {path.split(".")[0] for path in paths}
    state.given_settings = sorted({*state.given_settings} - named | named & given)
    following = _FOLLOWING - named - {*state.given_settings}
    if paths is not None:
        wanted = _amended(old, declared, paths, following)
    else:
        wanted = _with_newer_settings(old, declared) if change.keeps_newer else declared
    if wanted.ByteSize() > limits.MONITOR_BYTES:
        raise OverLimit("a monitor's settings are limited to 1 MiB")
    check(new := _applied(monitor, wanted))
    if (expires := _what_expires(monitor, new, time)) and not may_expire:
        raise Conflict(
            f"{expires}, and that cannot be undone; to go ahead, confirm the change"
            " (`--confirm`, or `confirm=True`)"
        )
    change_settings(monitor, new)
    sets_classes = paths is None or not {"classes", "positive"}.isdisjoint(paths)
    kept = state.classes_named and (state.predictions > 0 or not sets_classes)
    state.classes_named = kept or (sets_classes and names_classes(declared))
    if state.classes_named or (declared.kind and (paths is None or "kind" in paths)):
        state.spellings = None
    state.declared = True
    monitors.save(transaction, monitor)
    return pb.ApplyMonitorResponse(
        monitor=new, created=created, changes=_differences(old, new), expires=expires
    )


def _changed_in_file(state: State, digests: dict[str, str]) -> list[str]:
    """Record the server's file. Returns the paths of its values that have yet to be applied."""
    was, state.from_file = state.from_file, digests
    changed = [path for path in was | digests if was.get(path) != digests.get(path)]
    return [path for path in changed if state.from_request.pop(path, None) != digests.get(path, "")]


def _with_newer_settings(old: pb.Monitor, declared: pb.Monitor) -> pb.Monitor:
    """The declared settings, and of those left out, the old ones that release 0.1.0 lacked."""
    new = copied(declared)
    dropped = (
        TASKS[old.kind].own_settings - TASKS.get(new.kind or old.kind, TASKS[old.kind]).own_settings
    )
    for part, last in _LAST_RELEASED_FIELD.items():
        if part in dropped or (
            part == "reference" and new.reference.monitor != old.reference.monitor
        ):
            continue
        source, target = (getattr(each, part) if part else each for each in (old, new))
        given = {field.name for field, _ in target.ListFields()}
        for field, _ in source.ListFields():
            if field.number > last and field.name not in given | dropped:
                _copy_setting(source, target, [field.name], adding=False)
    return new


def _amended(
    old: pb.Monitor, declared: pb.Monitor, paths: Sequence[str], following: Collection[str]
) -> pb.Monitor:
    """The settings with those at `paths` taken from others, and all the rest as they are.

    Those of `following` were only filled in from another setting, and go on following that.
    """
    new = copied(old)
    for path in paths:
        plain = path.removesuffix(ADDING)
        if not FieldMask(paths=[plain]).IsValidForDescriptor(pb.Monitor.DESCRIPTOR):
            raise Invalid(f"a monitor has no setting {quoted(path)}")
        _copy_setting(declared, new, plain.split("."), adding=plain != path)
    if "cost_matrix.entries" + ADDING in paths:
        _keep_last_costs(new)
    if new.HasField("reference") and not new.reference.monitor:
        new.reference.monitor = declared.reference.monitor
    if (
        "label_delay" in following
        and old.HasField("silence")
        and old.label_delay == old.silence.after
    ):
        new.ClearField("label_delay")
    if "id_retention" in following and old.id_retention.seconds == default_id_retention(old):
        new.id_retention.seconds = max(old.id_retention.seconds, default_id_retention(new))
    if "max_bins" in following and old.max_bins and old.max_bins == _default_bins(old):
        new.ClearField("max_bins")
    if new.kind != old.kind and new.kind in TASKS and new.kind:
        for name in TASKS[old.kind].own_settings - TASKS[new.kind].own_settings - set(paths):
            new.ClearField(name)  # type: ignore[arg-type]
    is_among = class_finder(new.classes, any_yes_or_no=True)(new.positive) is not None
    for named, other in (("positive", "classes"), ("classes", "positive")):
        if named in paths and other not in paths and not (is_among and all(new.classes)):
            new.ClearField(other)  # type: ignore[arg-type]
    return new


def _keep_last_costs(settings: pb.Monitor) -> None:
    """Of the cost matrix's entries for one cell, leave only the last."""
    cells = {(each.actual, each.predicted): each.cost for each in settings.cost_matrix.entries}
    del settings.cost_matrix.entries[:]
    for (actual, predicted), cost in cells.items():
        settings.cost_matrix.entries.add(actual=actual, predicted=predicted, cost=cost)


def _default_bins(settings: pb.Monitor) -> int:
    (without := copied(settings)).ClearField("max_bins")
    return completed(without).max_bins


def _copy_setting(source: Any, target: Any, path: Sequence[str], adding: bool) -> None:
    """Unlike `FieldMask.MergeMessage`, this clears an optional field that the source lacks."""
    name, *within = path
    if within:
        if source.HasField(name) or target.HasField(name):
            _copy_setting(getattr(source, name), getattr(target, name), within, adding)
        return
    if not adding:
        target.ClearField(name)
    if any(field.name == name for field, _ in source.ListFields()):
        target.MergeFrom(type(source)(**{name: getattr(source, name)}))


def _applied(monitor: StoredMonitor, declared: pb.Monitor) -> pb.Monitor:
    """The settings, completed. What the counts already depend on cannot change."""
    old, state, new = monitor.settings, monitor.state, copied(declared)
    task, fixed = task_of(old), dict[str, tuple[object, object]]()
    is_bound = task.is_bound(state)
    if is_bound and new.kind in (0, old.kind):
        new.kind = old.kind
        task.pass_on(new)
    new = completed(new)
    if is_bound or (state.ids.unmatched_labels and task.label_name != task_of(new).label_name):
        fixed["kind"] = kind_name(old), kind_name(new)
    if state.predictions:
        fixed |= task.fixed_settings(new, state)
    for name, (was, wanted) in fixed.items():
        if was != wanted:
            raise Conflict(
                f"monitor {quoted(old.name)} already has rows, so its {name} cannot change from"
                f" {str(was)[:_SHOWN_CHARACTERS]}; use a new monitor, or delete this one first"
            )
    return new


def _what_expires(monitor: StoredMonitor, new: pb.Monitor, time: Time) -> str:
    """What is held now, and the new settings would no longer keep. Empty if nothing."""
    old, state, losses = monitor.settings, monitor.state, []
    before = time.latest - new.id_retention.seconds
    is_shorter = new.id_retention.seconds < old.id_retention.seconds
    if is_shorter and state.ids.ledger and state.ids.ledger[0][0] < before:
        losses.append(f"`id_retention` expires the ids received before {written(before)}")
    was, first = (kept_from(each.history_retention.seconds, time.latest) for each in (old, new))
    if first > was and state.first_bucket is not None and state.first_bucket < first:
        losses.append(f"`history_retention` expires the counts before {written(60 * first)}")
    return " and ".join(f"the new {loss}" for loss in losses)


def _as_json(settings: pb.Monitor) -> dict[str, str]:
    try:
        values = MessageToDict(settings, preserving_proto_field_name=True)
    except (SerializeToJsonError, ValueError) as error:
        raise Invalid(f"a time or a duration in the settings is out of range: {error}") from None
    del values["name"]
    return {k: json.dumps(v, ensure_ascii=False, sort_keys=True) for k, v in values.items()}


def _digests(settings: pb.Monitor) -> dict[str, str]:
    """By path. Each part of one of `SETTINGS_WITH_PARTS` is a setting of its own."""
    values: dict[str, str] = {}
    for name, text in _as_json(settings).items():
        parts = json.loads(text) if name in SETTINGS_WITH_PARTS else {}
        values |= {f"{name}.{part}": repr(value) for part, value in parts.items()} or {name: text}
    return {path: xxh3_64_hexdigest(text.encode()) for path, text in values.items()}


def _differences(old: pb.Monitor, new: pb.Monitor) -> list[pb.SettingChange]:
    before, after = _as_json(old), _as_json(new)
    return [
        pb.SettingChange(setting=name, before=before.get(name, ""), after=after.get(name, ""))
        for name in pb.Monitor.DESCRIPTOR.fields_by_name
        if before.get(name) != after.get(name)
    ]
