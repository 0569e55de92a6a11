"""The kind of a monitor that has declared nothing, and is sent only predicted classes.

It is binary while they all spell yes or no, and multi-class from the first that does not, wherever
the batches happen to end.
"""

from collections.abc import Collection

from fourfold.classes import infer_classes, plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import names_classes, truth
from fourfold_server.rows.batch import Batch
from fourfold_server.state import StoredMonitor
from fourfold_server.tasks.binary.task import Binary
from fourfold_server.tasks.classifier.classes import with_classes
from fourfold_server.tasks.multiclass.settings import named_by_rows, named_by_settings
from fourfold_server.tasks.multiclass.task import Multiclass
from fourfold_server.tasks.settings import copied


def with_first_classes(settings: pb.Monitor, batch: Batch, early: Collection[str]) -> pb.Monitor:
    """Settings that have no classes, with those that a first batch without scores names.

    The `early` labels name classes too. Otherwise, whether one counted would depend on whether the
    first prediction of its class was in the same batch as its own.
    """
    names = named_by_rows(settings, batch, early)
    if not names or not (settings.kind or infer_classes(map(plain, names))):
        return settings
    settings = copied(settings)
    settings.kind, settings.classes[:] = pb.KIND_MULTICLASS, names
    return with_classes(settings, named_by_settings(settings))


def spellings_after(monitor: StoredMonitor, settings: pb.Monitor, batch: Batch) -> list[str] | None:
    """`State.spellings` once a batch has been admitted under these settings."""
    state = monitor.state
    so_far = state.spellings
    if so_far is None and not (state.predictions or monitor.settings.kind):
        so_far = list(state.early_labels)
    if so_far is None or settings.kind != pb.KIND_BINARY or not _has_only_decisions(batch):
        return None
    texts = (batch.texts[field] for field in ("predicted", "labels") if field in batch.texts)
    names = [*so_far, *(name for text in texts for name in set(text.used()))]
    spellings = {plain(name): name.strip() for name in reversed(names) if truth(name) is not None}
    # Two spellings that have been counted as one class can never be told apart again.
    is_clear = len(set(map(truth, spellings))) == len(spellings)
    return list(spellings.values()) if is_clear else None


def with_third_class(monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
    """A monitor's settings, made multi-class if they may be and this batch calls for it."""
    old, spellings = monitor.settings, monitor.state.spellings
    if spellings is None or batch.content != "predictions" or not _has_only_decisions(batch):
        return old
    new = copied(old)
    new.kind, new.positive, new.classes[:] = pb.KIND_MULTICLASS, "", spellings
    names = named_by_rows(new, batch)
    only_binary = Binary.own_settings - Multiclass.own_settings
    if only_binary & {field.name for field, _ in new.ListFields()}:
        return old
    if not infer_classes(map(plain, [*spellings, *names])):
        return old
    # No and yes keep the numbers that they were counted under. A new name takes one that is free.
    new.classes[:] = [*spellings, *names]
    if spellings and truth(spellings[0]):
        new.classes[:2] = new.classes[1], new.classes[0]
    return with_classes(new, named_by_settings(new))


def _has_only_decisions(batch: Batch) -> bool:
    """Whether its id records, if it has any, read the same in both kinds of monitor."""
    numbers, declaration = batch.numbers.keys(), batch.declaration
    has_stakes = "ids" in numbers and numbers & {"weights", "amounts"}
    is_scored = "scores" in numbers or batch.scored_classes or "groups" in batch.texts
    return not (is_scored or has_stakes or names_classes(declaration))
