"""Tells the user what became of a file."""

import shlex
from collections.abc import Iterable, Iterator

import click

from fourfold.upload import SendResult
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.reader import Reader
from fourfold_cli.files.rejections import Rejections
from fourfold_cli.output import printable
from fourfold_cli.sending.classes import ClassNames
from fourfold_cli.sending.job import SendJob
from fourfold_cli.terminal import plural
from fourfold_server.names import listed


def notes(
    job: SendJob, reader: Reader, names: ClassNames, described: pb.GetMonitorResponse | None
) -> Iterator[str]:
    """Whatever was decided for the user, or may not be what they meant."""
    file = reader.source.format
    used = set(reader.positions.values())
    if unused := [name for at, name in enumerate(file.names) if name and at not in used]:
        yield f"Columns not used: {listed(unused)}."
    if file.title_rows:
        yield f"Skipped {plural(file.title_rows, 'line')} above the header."
    if reader.date_order and not job.date_order:
        yield f"Read dates in the order {reader.date_order}, the only one that fits."
    if names.seen_missing:
        yield f"Read {listed(sorted(names.seen_missing))} as empty, since no class has that name."
    if not (job.labels_only or job.ranked or {"label", "id"} & set(reader.positions)):
        yield "With neither --label nor --id, these rows can never be labelled."
    if job.shadow and not {"id", "list"} & set(reader.positions):
        yield "With no --id, this version cannot be compared with another in pairs."
    if job.ranked and not job.labels_only and "relevance" not in reader.positions:
        yield "With no --relevance, these lists score 0 until `fourfold label` grades their items."
    if job.threshold is not None and "predicted" in reader.positions:
        yield "The predicted column decides these rows, whatever the threshold."
    elif described and described.monitor.kind and job.threshold is not None:
        monitor = described.monitor
        if not monitor.HasField("threshold") or monitor.threshold != job.threshold:
            yield (
                "--threshold decides this file's rows alone. To change the monitor's: "
                f"fourfold monitor apply {shlex.quote(job.monitor)} --threshold {job.threshold}"
            )
    if described and job.labels_only and (waiting := described.status.unmatched_labels):
        if described.status.predictions:
            yield f"{plural(waiting, 'id')} labelled so far had no prediction yet."
        else:
            yield (
                f"{job.monitor} has no predictions, so these labels count for nothing yet. If the "
                "name is wrong, see `fourfold monitor list`, and send them again."
            )


def print_summary(
    job: SendJob, result: SendResult, unread: Rejections, notes: Iterable[str]
) -> None:
    if job.labels_only:
        noun = "retraction" if job.retract else "judgement" if job.ranked else "label"
    else:
        noun = "list" if job.ranked else "prediction"
    if result.resent and result.resent == result.accepted + result.rejected:
        outcome = (
            f"This file has already been sent to {job.monitor}, and nothing was counted again. "
            "To count it twice, add --again."
        )
    else:
        outcome = f"Sent {plural(result.accepted, noun)} to {job.monitor}."
        if result.resent:
            outcome += f" An earlier run had sent {result.resent:,}; those count once."
        if result.restored:
            outcome += f" {result.restored:,} had been removed or rejected, and count now."
        if result.duplicates:
            outcome += f" {result.duplicates:,} had an id seen before, and count once."
        if result.labels_changed:
            held = "grade" if job.ranked else "label"
            outcome += f" That changed {plural(result.labels_changed, f'earlier {held}')}."
    click.echo(printable(outcome))

    lines = list(notes)
    if noun == "list":
        counts = [(unread.count, "row"), (result.rejected, "list")]
    else:
        counts = [(unread.count + result.rejected, "row")]
    if rejected := " and ".join(plural(*count) for count in counts if count[0]):
        how = ", a whole list at a time" if noun == "list" else ""
        lines.append(f"Rejected {rejected}{how}:")
        lines += [f"  row {row}: {reason}" for row, reason in unread.first]
    if result.conflicts:
        lines.append(
            f"{plural(result.conflicts, 'conflict')}: the monitor keeps the {noun} that it first "
            "got for an id and version. If this file corrects those, add --replace. If it comes "
            "from another model, name that with a tag such as --tag version=2."
        )
    for line in lines:
        click.echo(printable(line), err=True)
