"""Every task, and how a monitor that declares none comes by one."""

import re
from collections.abc import Callable
from itertools import chain

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import Invalid
from fourfold_server.metrics.metric import Metric
from fourfold_server.names import check_name, listed
from fourfold_server.rows.batch import Batch
from fourfold_server.state import StoredMonitor
from fourfold_server.tasks.binary.settings import are_yes_and_no, overlaid
from fourfold_server.tasks.binary.task import Binary
from fourfold_server.tasks.classifier.task import Classifier
from fourfold_server.tasks.multiclass.task import Multiclass
from fourfold_server.tasks.multilabel.task import Multilabel
from fourfold_server.tasks.ranking.task import Ranking
from fourfold_server.tasks.regression.task import Regression
from fourfold_server.tasks.settings import copied, named_classes
from fourfold_server.tasks.task import Task
from fourfold_server.tasks.undecided import Undecided
from fourfold_server.tasks.undeclared import with_first_classes

TASKS: dict[pb.Kind.ValueType, type[Task]] = {
    pb.KIND_UNSPECIFIED: Undecided,
    pb.KIND_BINARY: Binary,
    pb.KIND_MULTICLASS: Multiclass,
    pb.KIND_RANKING: Ranking,
    pb.KIND_MULTILABEL: Multilabel,
    pb.KIND_REGRESSION: Regression,
}


def task_of(settings: pb.Monitor) -> Task:
    task = TASKS[settings.kind](settings)
    return task if task.is_settled else Undecided(settings)


def kind_name(settings: pb.Monitor) -> str:
    return TASKS[settings.kind].name


def names_of_tasks(having: Callable[[type[Task]], bool]) -> str:
    """As in "for binary monitors"."""
    names = [task.name for kind, task in TASKS.items() if kind and having(task)]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def all_metrics() -> list[Metric]:
    sections = (section for task in TASKS.values() for section in task.sections.values())
    return list(dict.fromkeys(chain.from_iterable(sections)))


def lookup(name: str) -> Metric | None:
    """A metric of any task by its name in a report, such as "f1" or "ndcg@10"."""
    base, at, depth = name.partition("@")
    matches = [metric for metric in all_metrics() if metric.name == base]
    if at:
        valid = re.fullmatch("[0-9]{1,10}", depth)
        return next((m.at_cutoff(int(depth)) for m in matches if m.at_cutoffs and valid), None)
    return min(matches, key=lambda metric: metric.per_class, default=None)


def completed(declared: pb.Monitor) -> pb.Monitor:
    """The settings with every default filled in that can be known yet. Raises if they are bad."""
    settings = copied(declared)
    settings.DiscardUnknownFields()
    check_name("the monitor's name", settings.name)
    if len(classes := named_classes(settings)) == 1 and not settings.kind:
        raise Invalid(f"classes must be two or more different names, not {listed(classes)}")
    settings.kind = settings.kind or _implied_kind(settings)
    if settings.kind not in TASKS:
        raise Invalid(f"unknown kind {settings.kind}")
    TASKS[settings.kind](settings).complete()
    return settings


def _implied_kind(settings: pb.Monitor) -> pb.Kind.ValueType:
    classes, has = named_classes(settings), settings.HasField
    if has("ranking"):
        return pb.KIND_RANKING
    if len(classes) > 2 or has("cost_matrix") or settings.top_k:
        return pb.KIND_MULTICLASS
    of_one_score = has("threshold") or settings.unobserved or settings.lower_is_positive
    if settings.positive or are_yes_and_no(classes) or has("costs") or of_one_score:
        return pb.KIND_BINARY
    return pb.KIND_MULTICLASS if classes else pb.KIND_UNSPECIFIED


def first_settings(monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
    """The settings of a monitor that has no predictions yet, with all that a batch implies."""
    settings = overlaid(monitor, batch.declaration or pb.Declaration())
    if batch.content in Ranking.contents:
        settings.kind = settings.kind or pb.KIND_RANKING
    elif batch.content == "predictions" and issubclass(TASKS[settings.kind], Classifier):
        settings.classes[:] = settings.classes[:] or list(batch.scored_classes)
        if not (settings.classes or settings.positive or "scores" in batch.numbers):
            settings = with_first_classes(settings, batch, monitor.state.early_labels)
        if not settings.classes and settings.kind == pb.KIND_MULTICLASS:
            raise Invalid("a multi-class monitor needs `classes`, or predictions that name them")
        if "scores" in batch.numbers or not settings.classes:
            settings.kind = settings.kind or pb.KIND_BINARY
    return completed(settings)
