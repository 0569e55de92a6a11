"""Sends a file so that running the command again counts nothing twice."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from rich.progress import Progress

from fourfold import AccessDenied, Client, Error, NotFound, Refused, Unavailable
from fourfold.upload import Upload
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.lists import gather
from fourfold_cli.files.reader import ParsedRows, Reader, Spelling, family
from fourfold_cli.files.rejections import Rejections, RowNumbers
from fourfold_cli.files.source import open_source
from fourfold_cli.output import Exit
from fourfold_cli.sending.classes import ClassNames, classes_to_declare
from fourfold_cli.sending.job import SendJob
from fourfold_cli.sending.summary import notes, print_summary
from fourfold_cli.terminal import console, text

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


def send_file(client: Client, job: SendJob) -> Exit:
    before = _describe(client, job.monitor)
    existing = before.monitor if before else pb.Monitor()
    names, rejections, numbers = ClassNames(job, existing), Rejections(), RowNumbers()
    with open_source(job.file, [*job.columns.values(), *job.defaults()], job.encoding) as source:
        spelling = Spelling(job.decimal, job.date_order, job.timezone)
        reader = Reader(source, job.locate(source), spelling, job.labels_only)
        classes = classes_to_declare(job, reader, names, is_new=not existing.kind)
        monitor = client.monitor(
            job.monitor,
            classes=classes,
            positive=job.positive,
            threshold=job.threshold,
            version=job.shadow_version(existing),
            shadow=job.shadow,
            more_classes=bool(classes) and not job.classes,
        )
        with (
            _advice_on_failure(job),
            _progress(source.rows) as advance,
            monitor.upload(_key(job, reader)) as upload,
        ):
            chunks = reader.read(rejections, names)
            if job.ranked and not job.labels_only:
                for lists in gather(chunks, source.rows, rejections, advance):
                    numbers.extend(lists.numbers)
                    _send_lists(upload, job, lists.lengths, lists.items, lists.heads)
            else:
                for rows in chunks:
                    if len((wanted := _wanted(job, rows, rejections)).numbers):
                        numbers.extend(wanted.numbers)
                        _send_rows(upload, job, wanted.columns)
                    advance(len(rows.numbers))
    result = upload.result
    rejections.explain((numbers[error.row], error.reason) for error in result.errors)
    after = _describe(client, job.monitor) if job.labels_only else before
    print_summary(job, result, rejections, notes(job, reader, names, after))
    return Exit.FAILED if rejections.count or result.rejected else Exit.OK


def _describe(client: Client, monitor: str) -> pb.GetMonitorResponse | None:
    """The monitor as it is, or None if the token cannot read: sending needs only to write."""
    try:
        return client.get_monitor(monitor)
    except NotFound:
        return pb.GetMonitorResponse()
    except AccessDenied:
        return None


def _key(job: SendJob, reader: Reader) -> str:
    """The upload's key, from the file's content and how it is read, but not from its name."""
    if job.again or job.replace:  # Replacing counts nothing twice, and may undo a later file.
        return uuid.uuid4().hex
    how = [job.labels_only, job.retract, job.tags, job.timezone]
    how += [reader.positions, reader.marks, reader.date_order]
    identity = json.dumps([reader.source.digest, how], sort_keys=True)
    return "file-" + xxhash.xxh3_128_hexdigest(identity.encode())


def _wanted(job: SendJob, rows: ParsedRows, rejections: Rejections) -> ParsedRows:
    """The readable rows, less judgements that have no grade yet and replacements with no id."""
    if job.replace:
        nameless = rows.readable & np.asarray(pc.equal(rows.columns["id"], ""))
        reasons = ["--replace needs an id, and this row has none"] * Rejections.NAMED
        rejections.add_many(rows.numbers[nameless], reasons[: nameless.sum()])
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
    if job.class_scores:
        arguments["class_scores"] = {c: columns[f"class-score:{c}"] for c in job.class_scores}
    return arguments


def _send_rows(upload: Upload, job: SendJob, columns: pa.RecordBatch) -> None:
    arguments = _arguments(columns, job)
    if not job.labels_only:
        upload.send(**arguments, replace=job.replace)
    elif job.ranked:
        upload.send_judgements(**arguments, retract=job.retract)
    elif job.retract:
        upload.retract_labels(**arguments)
    else:
        upload.send_labels(**arguments)


def _send_lists(
    upload: Upload, job: SendJob, lengths: Any, items: pa.RecordBatch, heads: pa.RecordBatch
) -> None:
    of_items = [role for role in ("item", "score", "relevance") if role in items.column_names]
    arguments = _arguments(heads, job) | {KEYWORDS[role]: items[role] for role in of_items}
    if "relevance" in arguments:
        arguments["relevance"] = np.nan_to_num(arguments["relevance"].to_numpy())
    upload.send_lists(lengths=lengths, **arguments, replace=job.replace)


@contextmanager
def _progress(rows: int) -> Iterator[Callable[[int], None]]:
    stderr = console(stderr=True)
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("Sending", total=rows)
        yield lambda done: progress.advance(task, done)


@contextmanager
def _advice_on_failure(job: SendJob) -> Iterator[None]:
    advice = "" if job.again else "Run the same command again to send the rest."
    try:
        yield
    except KeyboardInterrupt:
        console(stderr=True).print(text(f"Interrupted. {advice}"))
        raise
    except Unavailable as error:
        raise Error(f"{error}. {advice}") from error
    except Refused as error:
        if "already used sequence" not in str(error):
            raise
        raise Error(
            f"this file has already been sent to {job.monitor}, with another --class, --positive, "
            "--shadow or --threshold; repeat those to finish it, or add --again to count it twice. "
            "To see its rows at another threshold, use `fourfold report --threshold`"
        ) from error
