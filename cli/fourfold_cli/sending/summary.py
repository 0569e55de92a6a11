"""Tells the user what became of a file."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

import click

from fourfold.upload import SendResult
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.files.reader import Reader, family
from fourfold_cli.files.rejections import ROWS_PER_FILE, Rejections
from fourfold_cli.output import printable
from fourfold_cli.sending.classes import ClassNames
from fourfold_cli.sending.confidence import CONFIDENCE_ADVICE, looks_like_confidence
from fourfold_cli.sending.job import SendJob
from fourfold_cli.terminal import plural
from fourfold_server.names import listed


def notes(
    job: SendJob, reader: Reader, names: ClassNames, described: pb.GetMonitorResponse | None
) -> Iterator[str]:
    """Whatever was decided for the user, or may not be what they meant."""
    file = reader.source.format
    used, columns = set(reader.positions.values()), [] if job.format else reader.source.names
    read = reader.converter.names.values()
    if unused := [
        name for at, name in enumerate(columns) if at not in used and _is_own(name, read)
    ]:
        yield f"Columns not used: {listed(unused)}."
    if file.title_rows:
        yield f"Skipped {plural(file.title_rows, 'line')} above the header."
    if file.total_row:
        yield f"Left out row {file.total_row} of {reader.source.part}, which is a total."
    if file.is_headless:
        yield "No column is named id, so every line was taken for an id, the first included."
    if "time" in reader.positions and "time" not in job.columns:
        yield "Dated the labels by the column time; an id's latest label counts."
    if "score" in job.columns and looks_like_confidence(reader):
        yield f"{CONFIDENCE_ADVICE[0].upper()}{CONFIDENCE_ADVICE[1:]}."
    if (order := reader.converter.spelling.date_order) and not job.date_order:
        yield f"Read dates in the order {order}, the only one that fits."
    if names.seen_missing:
        yield f"Read {listed(sorted(names.seen_missing))} as empty, since no class has that name."
    if not (
        job.labels_only
        or job.ranked
        or {"label", "class-label", "id"} & set(map(family, reader.positions))
    ):
        yield "With neither --label nor --id, these rows can never be labelled."
    if job.shadow and not {"id", "list"} & set(reader.positions):
        yield "With no --id, this version cannot be compared with another in pairs."
    if job.ranked and not job.labels_only and "relevance" not in reader.positions:
        yield "With no --relevance, these lists are not judged until `fourfold label` grades them."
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


def _is_own(name: str, read: Iterable[str]) -> bool:
    """Whether a column has a name, and neither holds one that was read nor is part of one."""
    return bool(name) and not any(
        name.startswith(f"{r}.") or r.startswith(f"{name}.") for r in read
    )


def print_summary(
    job: SendJob, result: SendResult, unread: Rejections, notes: Iterable[str], files: Sequence[str]
) -> None:
    if job.labels_only:
        noun = "retraction" if job.retract else "judgement" if job.ranked else "label"
    else:
        noun = "list" if job.ranked else "prediction"
    if result.resent and result.resent == result.accepted + result.rejected:
        these, them = ("These files have", "them") if len(files) > 1 else ("This file has", "it")
        outcome = (
            f"{these} already been sent to {job.monitor}, and nothing was counted again. "
            f"To count {them} twice, add --again."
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

    lines = list(dict.fromkeys(notes))
    if noun == "list":
        counts = [(unread.count, "row"), (result.rejected, "list")]
    else:
        counts = [(unread.count + result.rejected, "row")]
    if rejected := " and ".join(plural(*count) for count in counts if count[0]):
        how = ", a whole list at a time" if noun == "list" else ""
        lines.append(f"Rejected {rejected}{how}:")
        for number, reason in unread.first:
            file, row = divmod(number, ROWS_PER_FILE)
            lines.append(f"  {f'{files[file]}, ' * (len(files) > 1)}row {row}: {reason}")
    if result.conflicts:
        lines.append(
            f"{plural(result.conflicts, 'conflict')}: the monitor keeps the {noun} that it first "
            "got for an id and version. If this file corrects those, add --replace. If it comes "
            "from another model, name that with a tag such as --tag version=2."
        )
    for line in lines:
        click.echo(printable(line), err=True)
