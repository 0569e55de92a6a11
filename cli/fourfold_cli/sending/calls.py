"""From rows that have been read, of a file or a topic, to the client's bulk calls."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fourfold import AccessDenied, Client, NotFound
from fourfold.upload import BulkMethods
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.lists import Lists
from fourfold_cli.files.reader import ParsedRows, family
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.files.sets import as_sets
from fourfold_cli.sending.confidence import positive_class, with_scores
from fourfold_cli.sending.job import SendJob

# The client's keyword for each role.
KEYWORDS = {
    "score": "scores",
    "label": "labels",
    "predicted": "predicted",
    "id": "ids",
    "time": "times",
    "weight": "weights",
    "amount": "amounts",
    "group": "groups",
    "list": "ids",
    "item": "items",
    "relevance": "relevance",
    "event": "events",
}


class Call(NamedTuple):
    """One of the client's bulk methods with its arguments, and the number of each row in them."""

    method: str
    arguments: dict[str, Any]
    numbers: NDArray[np.int64]

    def on[Outcome](self, target: BulkMethods[Outcome]) -> Outcome:
        method: Callable[..., Outcome] = getattr(target, self.method)
        return method(**self.arguments)


def describe(client: Client, monitor: str) -> pb.GetMonitorResponse | None:
    """The monitor as it is, or None if the token cannot read: sending needs only to write."""
    try:
        return client.get_monitor(monitor)
    except NotFound:
        return pb.GetMonitorResponse()
    except AccessDenied:
        return None


def of_rows(job: SendJob, existing: pb.Monitor, rows: ParsedRows, rejections: Rejections) -> Call:
    """The call for predictions, labels or judgements."""
    if "confidence" in job.columns:
        rows = with_scores(rows, str(positive_class(job, existing)), existing, rejections)
    rows = _wanted(job, rows, rejections)
    arguments = _arguments(rows.columns, job)
    if not job.labels_only:
        return Call("send", arguments | {"replace": job.replace}, rows.numbers)
    if job.ranked:
        return Call("send_judgements", arguments | {"retract": job.retract}, rows.numbers)
    if job.value:
        value = pa.array([job.value])
        value = as_sets(value, existing.classes, False) if job.label_type == "list" else value
        arguments["labels"] = value.take(np.zeros(len(rows.numbers), int))
    return Call("retract_labels" if job.retract else "send_labels", arguments, rows.numbers)


def of_lists(job: SendJob, lists: Lists) -> Call:
    """The call for ranked lists."""
    items = lists.items
    of_items = [role for role in ("item", "score", "relevance") if role in items.column_names]
    arguments = _arguments(lists.heads, job) | {KEYWORDS[role]: items[role] for role in of_items}
    arguments |= {"lengths": lists.lengths, "replace": job.replace}
    return Call("send_lists", arguments, lists.numbers)


def _wanted(job: SendJob, rows: ParsedRows, rejections: Rejections) -> ParsedRows:
    """The readable rows, less judgements that have no grade yet and replacements with no id."""
    if job.replace:
        nameless = rows.readable & np.asarray(pc.equal(rows.columns["id"], ""))
        reasons = itertools.repeat("--replace needs an id, and this row has none")
        rejections.add_many(rows.numbers[nameless], reasons)
        return rows.only(rows.readable & ~nameless)
    if job.labels_only and "relevance" in rows.columns.column_names:
        return rows.only(rows.readable & ~np.isnan(rows.columns["relevance"].to_numpy()))
    return rows.only(rows.readable)


def _arguments(columns: pa.RecordBatch, job: SendJob) -> dict[str, Any]:
    arguments: dict[str, Any] = {"segments": dict(job.tags)} if job.tags else {}
    for role in columns.column_names:
        if role in KEYWORDS:
            arguments[KEYWORDS[role]] = columns[role]
        elif family(role) == "segment":
            arguments.setdefault("segments", {})[role.partition(":")[2]] = columns[role]
        elif family(role) == "class-label":
            arguments.setdefault("labels", {})[role.partition(":")[2]] = columns[role]
    if job.class_scores:
        arguments["class_scores"] = {c: columns[f"class-score:{c}"] for c in job.class_scores}
    return arguments
