"""`fourfold send` and `label`."""

from collections.abc import Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import click

from fourfold import Client
from fourfold_cli import options
from fourfold_cli.options import given, option


def column(role: str, purpose: str) -> click.Option:
    return option(f"--{role}", metavar="COLUMN", help=purpose)


def _timezone(ctx: click.Context, param: click.Parameter, name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        raise click.BadParameter(f"{name!r} is not a zone such as Europe/Berlin") from None


def _encoding(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1252") from None
    return name


def _named(
    segment: Sequence[str] = (),
    class_score: Mapping[str, str] = {},
    class_label: Mapping[str, str] = {},
    **roles: Any,
) -> dict[str, str]:
    return (
        given(**roles)
        | {f"class-score:{name}": column for name, column in class_score.items()}
        | {f"class-label:{name}": column for name, column in class_label.items()}
        | {f"segment:{key}": key for key in segment}
    )


class_label = option(
    "--class-label", **options.pairs("CLASS=COLUMN"), help="Multi-label: 0 or 1, for each class."
)
prediction_columns = options.group(
    "columns",
    _named,
    [
        column(
            "score",
            "Higher is more positive or ranked first; or the predicted number. [default: score]",
        ),
        column(
            "label", "The true class, number or list. Empty means not yet known. [default: label]"
        ),
        column("predicted", "The class that was decided. [default: predicted]"),
        option("--class-score", **options.pairs("CLASS=COLUMN"), help="Once for each class."),
        class_label,
        column("confidence", "In place of a score: the probability of the predicted class."),
        column("id", "Counts a row once, and lets it be labelled. [default: id, if no labels]"),
        column("time", "When the prediction was made. [default: the time of receipt]"),
        option("--segment", multiple=True, metavar="COLUMN", help="To filter and group by."),
        column("weight", "How much the row counts."),
        column("amount", "What is at stake, for costs that depend on it."),
        column("group", "The user or query, for grouped AUC."),
        column("list", "Ranking: the id of the list that the line belongs to."),
        column("item", "Ranking: the item's id."),
        column("rank", "Ranking: the item's position, lowest first; or use --score."),
        column("relevance", "Ranking: the item's grade. [default: relevance]"),
    ],
)
label_columns = options.group(
    "columns",
    _named,
    [
        column("id", "The prediction's id. [default: id]"),
        column("label", "The true class, number or list of classes. [default: label]"),
        class_label,
        column("list", "Ranking: the list's id."),
        column("item", "Ranking: the item's id."),
        column("relevance", "Ranking: the item's grade. [default: relevance]"),
        column("event", "Ranking: an event that the monitor has a gain for."),
        column("time", "When it became known. The latest counts. [default: time]"),
    ],
)
encoding = click.option("--encoding", callback=_encoding, help="As cp1252. [default: UTF-8]")
decimal = click.option(
    "--decimal", type=click.Choice(["point", "comma"]), help="If the file leaves it open."
)
date_order = click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="If the file leaves it open."
)
timezone = click.option(
    "--timezone",
    default="UTC",
    callback=_timezone,
    metavar="ZONE",
    help="Of times that name none. [default: UTC]",
)
label_type = click.option(
    "--label-type",
    type=click.Choice(["class", "number", "list"]),
    help="If the token cannot read the monitor. [default: what that takes]",
)
id_type = click.option(
    "--id-type", type=click.Choice(["number", "text"]), help="Whether the id 1,001 is 1001."
)
empty_label = click.option(
    "--empty-label",
    type=click.Choice(["none", "unknown"]),
    help="Multi-label: an empty cell means no class, or not yet known.",
)
again = click.option("--again", is_flag=True, help="Count a file that has been sent before.")
paths = click.argument(
    "paths",
    nargs=-1,
    required=True,
    metavar="PATH...",
    type=click.Path(exists=True, allow_dash=True),
)
file_format = click.option(
    "--format", type=click.Choice(["trec"]), help="A TREC run or qrels. [default: by content]"
)
retract = click.option("--retract", is_flag=True, help="Take these labels or grades back.")
value = click.option("--value", metavar="CLASS", help="The label of every id.")


def prediction_options(command: options.Command) -> options.Command:
    """What a sender says of all its rows."""
    decorators = [
        click.option(
            "--tag", "tags", **options.pairs(), help="A segment value for every row, as version=2."
        ),
        click.option("--shadow", is_flag=True, help="The tagged version was not acted on."),
        click.option("--replace", is_flag=True, help="Correct the rows held for these ids."),
        click.option("--positive", metavar="CLASS", help="A new monitor's positive class."),
        click.option(
            "--threshold", type=float, help="Decides these rows. [default: the monitor's]"
        ),
        click.option(
            "--class", "classes", multiple=True, metavar="NAME", help="A new monitor's classes."
        ),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command()
@options.monitor
@paths
@prediction_columns
@prediction_options
@file_format
@label_type
@empty_label
@encoding
@id_type
@decimal
@date_order
@timezone
@again
@options.connection
def send(client: Client, paths: Sequence[str], **job: Any) -> None:
    """Send predictions or ranked lists from files.

    A PATH is CSV, TSV, JSON Lines or Parquet, a folder of them, or - for standard input. Text may
    be gzipped. Running the same command again counts nothing twice. Exits with 1 if any row is
    rejected.
    """
    from fourfold_cli.sending import SendJob, send_files

    click.get_current_context().exit(send_files(client, SendJob(labels_only=False, **job), paths))


@click.command()
@options.monitor
@paths
@label_columns
@value
@retract
@file_format
@label_type
@empty_label
@encoding
@id_type
@decimal
@date_order
@timezone
@again
@options.connection
def label(client: Client, paths: Sequence[str], **job: Any) -> None:
    """Send labels by id, or grades by list and item.

    They may come before or after their predictions. A PATH is read as by `fourfold send`.
    """
    from fourfold_cli.sending import SendJob, send_files

    click.get_current_context().exit(send_files(client, SendJob(labels_only=True, **job), paths))
