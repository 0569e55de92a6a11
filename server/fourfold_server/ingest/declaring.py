"""How a monitor gets its settings: declared outright, or from its first batches."""

import math
from collections.abc import Callable

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import names_classes
from fourfold_server.errors import Conflict, OverLimit
from fourfold_server.names import check_name, quoted
from fourfold_server.rows.batch import Batch, TextColumn
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Raced
from fourfold_server.tasks.registry import completed, first_settings, kind_name, task_of
from fourfold_server.tasks.settings import copied, version_key

_SHOWN_CHARACTERS = 200  # Of a setting in a message. It may be a list of a thousand classes.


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
            change_settings(monitor, _applied(monitor, declared))
            check(monitor.settings)
            state = monitor.state
            state.declared = True
            kept = state.classes_named and state.predictions > 0
            state.classes_named = kept or names_classes(declared)
            monitors.save(transaction, monitor)
    except Raced:
        return apply_monitor(database, declared, check)
    return monitor.settings


def change_settings(monitor: StoredMonitor, settings: pb.Monitor) -> None:
    if settings is not monitor.settings:
        # Only retractions can still be held, and another task could not read their records.
        if task_of(settings).contents != task_of(monitor.settings).contents:
            monitor.state.ids.expire(before=math.inf)
        monitor.change(settings)


def _applied(monitor: StoredMonitor, declared: pb.Monitor) -> pb.Monitor:
    """The settings after ApplyMonitor. What the counts already depend on cannot change."""
    old, state, new = monitor.settings, monitor.state, copied(declared)
    task, fixed = task_of(old), dict[str, tuple[object, object]]()
    if state.predictions and new.kind in (0, old.kind):
        new.kind = old.kind
        task.pass_on(new)
    new = completed(new)
    if state.predictions or (state.ids.unmatched_labels and task.contents != task_of(new).contents):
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


def adopted(monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
    """The settings under which a batch is counted. Raises if it does not fit."""
    settings = monitor.settings if monitor.state.predictions else first_settings(monitor, batch)
    task, name = task_of(settings), batch.monitor
    if batch.content and batch.content not in task.contents:
        kind = kind_name(settings)
        raise Conflict(f"{quoted(name)} is a {kind} monitor, and takes no {batch.content}")
    if (taught := task.adopt(monitor, batch)) is not settings:
        task = task_of(taught)
    if batch.content:
        task.check_batch(monitor, batch)
    positive = batch.declaration.positive if batch.declaration else ""
    if positive and task.class_finder()(positive) != 1:
        raise Conflict(
            f"the batch says that {quoted(positive)} is positive, but monitor"
            f" {quoted(name)} has {quoted(task.settings.positive)}"
        )
    if batch.declaration and batch.declaration.version and batch.content == task.contents[0]:
        if not (key := version_key(task.settings)):
            raise Conflict(f"the batch names a version, but {quoted(name)} has no `version_key`")
        version = TextColumn([batch.declaration.version], np.zeros(batch.rows, np.uint8))
        batch.segments.setdefault(key, version)
    return task.settings
