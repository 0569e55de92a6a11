"""The forms that labels come in, and what to tell a sender whose labels suit another task."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import to_name
from fourfold_server.classes import class_finder, truth
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics.findings import Finding
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch, TextColumn
from fourfold_server.tasks.task import Task

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_BETWEEN_CLASSES = re.compile(r"""[,;|\[\]{}"']+""")
# Reviewers correct a few labels in a hundred. Rows that have several classes change far more.
_MANY_CHANGES, _FEWEST_CHANGES = 0.1, 20


def read_label_columns(task: Task, batch: Batch) -> None:
    """Put a batch's labels in a form that the task reads. Raises if there is none."""
    forms = {"labels", "label_values", "label_counts"} & {*batch.texts, *batch.numbers}
    if len(forms) > 1:
        raise Invalid(f"give only one of {' and '.join(sorted(forms))}")
    if forms <= {"labels", task.label_column}:
        return
    if "label_counts" in forms:
        raise Conflict(
            f"the labels are sets of classes, and {quoted(batch.monitor)} takes one"
            f" {task.label_name} for each row; before any rows are sent, declare a monitor with"
            " `kind: multilabel`"
        )
    values, indices = np.unique(batch.numbers["label_values"], return_inverse=True)
    batch.texts["labels"] = TextColumn(list(map(to_name, values.tolist())), indices)
    del batch.numbers["label_values"]


def kind_hint(label: str, classes: Sequence[str]) -> str:
    """For a label that is no class: the end of a sentence, if it looks like another task's.

    >>> kind_hint("12.5", ["0", "1"])
    '; if the labels are amounts, declare a new monitor with `kind: regression`'
    """
    is_yes_or_no = all(truth(name) is not None for name in classes)
    if _NUMBER.fullmatch(label) and (is_yes_or_no or not float(label).is_integer()):
        return "; if the labels are amounts, declare a new monitor with `kind: regression`"
    parts, find = _BETWEEN_CLASSES.split(label), class_finder(classes)
    if len(parts) > 1 and any(find(part) is not None for part in parts):
        return "; if a row has several classes, declare a new monitor with `kind: multilabel`"
    return ""


def changing_labels(status: pb.MonitorStatus, advice: str) -> Iterator[Finding]:
    """A finding if ids keep getting different labels, as when each class is sent on its own."""
    if status.labels_changed >= max(_MANY_CHANGES * status.predictions, _FEWEST_CHANGES):
        yield Finding(
            "labels_keep_changing",
            f"{status.labels_changed:,.0f} labels have replaced another of the same id, among "
            f"{status.predictions:,.0f} predictions, and only an id's latest label counts. "
            + advice,
        )
