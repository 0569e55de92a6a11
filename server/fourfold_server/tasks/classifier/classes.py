"""Monitors with a score for each class. They can gain classes, and each keeps its number."""

from collections.abc import Iterable

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.tasks.classifier.task import default_bins
from fourfold_server.tasks.settings import copied
from fourfold_server.tasks.task import Task


def with_classes(settings: pb.Monitor, names: Iterable[str]) -> pb.Monitor:
    """The settings with those of these classes that they lack, or the same object if none."""
    known = set(settings.classes[:])
    if not (unknown := [name for name in names if name not in known]):
        return settings
    find = class_finder(settings.classes)
    if not (new := [name for name in unknown if find(name) is None]):
        return settings
    grown = copied(settings)
    grown.classes.extend(new)
    # Fewer bins are always safe, since every histogram is fitted to them as it is read.
    is_default = settings.max_bins == default_bins(len(settings.classes))
    most = default_bins(len(grown.classes)) if is_default else limits.BINS // len(grown.classes)
    grown.max_bins = min(settings.max_bins, most)
    return grown


def with_scored_classes(settings: pb.Monitor, batch: Batch) -> pb.Monitor:
    """As `with_classes`, for a batch's score columns. Raises if they seem to be another model's."""
    grown = with_classes(settings, batch.scored_classes)
    may_be_another_model = grown is not settings and len(settings.classes) > 1
    if may_be_another_model and _knows_none_of(settings, batch.scored_classes):
        raise Invalid(
            f"class_scores has {listed(batch.scored_classes)}, and none of the classes"
            f" {listed(settings.classes)}; if the model is this monitor's, add its"
            " classes to the settings first"
        )
    return grown


def pass_on_classes(old: pb.Monitor, new: pb.Monitor) -> None:
    """Keep in new settings the classes that they leave out, since the history has rows of them."""
    if len(new.classes) > 1 and _knows_none_of(old, new.classes):
        raise Conflict(
            f"monitor {quoted(old.name)} already has rows, so its classes cannot change from"
            f" {listed(old.classes)}; to add others, list them beside those"
        )
    grown = with_classes(old, new.classes)
    new.classes[:] = grown.classes
    new.max_bins = grown.max_bins if new.max_bins in (0, old.max_bins) else new.max_bins


def _knows_none_of(settings: pb.Monitor, names: Iterable[str]) -> bool:
    find = class_finder(settings.classes)
    return all(find(name) is None for name in names)


def chosen_class(task: Task, class_name: str) -> int:
    """The number of the class that a curve or a threshold is asked for."""
    if not class_name:
        raise Invalid(
            f"{quoted(task.settings.name)} is a {task.name} monitor; name the class to set "
            f"against the rest (`class_name` or --class), one of {listed(task.settings.classes)}"
        )
    return task.class_number(class_name)
