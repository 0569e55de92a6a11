"""How a monitor gets its settings from the batches that it is sent."""

import math

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import Conflict
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch, TextColumn
from fourfold_server.state import StoredMonitor
from fourfold_server.store.counts import width_of_shards
from fourfold_server.tasks.labels import read_label_columns
from fourfold_server.tasks.registry import first_settings, kind_name, task_of
from fourfold_server.tasks.settings import version_key
from fourfold_server.tasks.undeclared import with_third_class


def change_settings(monitor: StoredMonitor, settings: pb.Monitor) -> None:
    if settings is not monitor.settings:
        # Only retractions can still be held, and another task could not read their records.
        if task_of(settings).label_name != task_of(monitor.settings).label_name:
            monitor.state.ids.expire(before=math.inf)
        if monitor.state.predictions and settings.classes != monitor.settings.classes:
            monitor.state.shard_width = width_of_shards(monitor)
            monitor.state.first_classes = monitor.state.first_classes or len(
                monitor.settings.classes
            )
        monitor.change(settings)


def adopted(monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
    """The settings under which a batch is counted. Raises if it does not fit."""
    read_label_columns(task_of(monitor.settings), batch)
    settings = (with_third_class if monitor.state.predictions else first_settings)(monitor, batch)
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
