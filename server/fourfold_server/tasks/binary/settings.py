"""How a binary monitor comes by its two classes and its threshold."""

from collections.abc import Sequence
from itertools import islice

from fourfold.classes import plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import abstains, class_finder, names_classes, truth
from fourfold_server.errors import Invalid
from fourfold_server.names import listed, name_problem, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.state import StoredMonitor
from fourfold_server.tasks.settings import copied, named_classes

_NAMES_READ = 1_000  # Two are already too many, so a column of free text need not be read whole.


def are_yes_and_no(classes: Sequence[str]) -> bool:
    return len(classes) == 2 and set(map(truth, classes)) == {True, False}


def negative_and_positive(settings: pb.Monitor) -> list[str]:
    """The two classes in their order. The negative one is "" until it has been seen."""
    classes, positive = named_classes(settings), settings.positive
    if not classes:
        if not positive:
            return ["0", "1"]
        silent = settings.silence.label
        return [silent if silent and _can_be_negative(silent, positive) else "", positive]
    if len(classes) != 2:
        raise Invalid(f"a binary monitor has two classes, not {listed(classes)}")
    if not positive and not are_yes_and_no(classes):
        raise Invalid(f"say which of {listed(classes)} is `positive`")
    number = class_finder(classes, any_yes_or_no=True)(positive or "1")
    if number is None:
        raise Invalid(f"`positive` is {quoted(positive)}, but the classes are {listed(classes)}")
    return [classes[1 - number], classes[number]]


def _can_be_negative(name: str, positive: str) -> bool:
    """Whether it is safe to take `name` for the other class. A stray "yes" is not."""
    known = class_finder(["", positive], any_yes_or_no=True)(name) is not None
    says_yes = truth(name) is True and truth(positive) is None and not positive.isdigit()
    return bool(name.strip()) and not known and not says_yes and not name_problem("", name)


def overlaid(monitor: StoredMonitor, declaration: pb.Declaration) -> pb.Monitor:
    """The settings, with a batch's declaration in place of those that are only defaults."""
    settings = copied(monitor.settings)
    settled = monitor.state.classes_named or monitor.state.classes_used
    if names_classes(declaration) and settings.classes in ([], ["0", "1"]) and not settled:
        if class_finder(settings.classes, any_yes_or_no=True)(declaration.positive) != 1:
            settings.classes[:], settings.positive = declaration.classes, declaration.positive
    elif settings.classes[:1] == [""] and settings.positive in declaration.classes:
        settings.classes[:] = (
            settings.classes[:] if declaration.more_classes else declaration.classes
        )
    if declaration.HasField("threshold") and not settings.HasField("threshold"):
        settings.threshold = declaration.threshold
    return settings


def with_negative(settings: pb.Monitor, batch: Batch, early_labels: list[str]) -> pb.Monitor:
    """Take the one name that is not the positive class for the negative class."""

    def others(names: list[str]) -> list[str]:
        classes = (name for name in sorted(set(names)) if not abstains(settings, name))
        possible = (name for name in classes if _can_be_negative(name, settings.positive))
        return list({plain(name): name.strip() for name in islice(possible, _NAMES_READ)}.values())

    texts = (batch.texts[name] for name in ("labels", "predicted") if name in batch.texts)
    names = others([*batch.scored_classes, *(name for text in texts for name in text.used())])
    if len(names) > 1:
        raise Invalid(
            f"{quoted(settings.positive)} is the positive class, and {listed(names)} cannot all be"
            " the negative one; declare the two `classes`"
        )
    if len(names := names or others(early_labels)) == 1:
        settings = copied(settings)
        settings.classes[0] = names[0]
    return settings
