"""`fourfold send` and `label`."""

from collections.abc import Sequence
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
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a zone such as Europe/Berlin") from None


def _encoding(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1252") from None
    return name


def _named(segment: Sequence[str], class_score: dict[str, str], **roles: Any) -> dict[str, str]:
    return (
        given(**roles)
        | {f"class-score:{name}": column for name, column in class_score.items()}
        | {f"segment:{key}": key for key in segment}
    )


prediction_columns = options.group(
    "columns",
    _named,
    [
        column("score", "Higher means more likely positive, or ranked first. [default: score]"),
        column("label", "The true class. Empty means not yet known. [default: label]"),
        column("predicted", "The class that was decided. [default: predicted]"),
        option("--class-score", **options.pairs("CLASS=COLUMN"), help="Once for each class."),
        column("id", "Counts a row once for its version, and lets `fourfold label` find it."),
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
    given,
    [
        column("id", "The prediction's id. [default: id]"),
        column("label", "The true class. [default: label]"),
        column("list", "Ranking: the list's id."),
        column("item", "Ranking: the item's id."),
        column("relevance", "Ranking: the item's grade. [default: relevance]"),
        column("event", "Ranking: an event that the monitor has a gain for."),
        column("time", "When it became known. The latest counts. [default: the time of receipt]"),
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
again = click.option("--again", is_flag=True, help="Count a file that has been sent before.")
file = click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))


@click.command()
@options.monitor
@file
@prediction_columns
@click.option(
    "--tag", "tags", **options.pairs(), help="A segment value for every row, as version=2."
)
@click.option("--shadow", is_flag=True, help="The tagged version was not acted on.")
@click.option("--replace", is_flag=True, help="Correct the rows held for these ids and version.")
@click.option("--positive", metavar="CLASS", help="A new monitor's positive class.")
@click.option("--threshold", type=float, help="Decides this file's rows. [default: the monitor's]")
@click.option("--class", "classes", multiple=True, metavar="NAME", help="A new monitor's classes.")
@encoding
@decimal
@date_order
@timezone
@again
@options.connection
def send(client: Client, **job: Any) -> None:
    """Send predictions or ranked lists from a file.

    FILE is CSV, TSV, JSON Lines or Parquet, or - for standard input. Text may be gzipped. Running
    the same command again counts nothing twice. Exits with 1 if any row is rejected.
    """
    from fourfold_cli.sending import SendJob, send_file

    click.get_current_context().exit(send_file(client, SendJob(labels_only=False, **job)))


@click.command()
@options.monitor
@file
@label_columns
@click.option("--retract", is_flag=True, help="Take these labels or grades back.")
@encoding
@decimal
@date_order
@timezone
@again
@options.connection
def label(client: Client, **job: Any) -> None:
    """Send labels by id, or grades by list and item.

    They may come before or after their predictions. FILE is read as by `fourfold send`.
    """
    from fourfold_cli.sending import SendJob, send_file

    click.get_current_context().exit(send_file(client, SendJob(labels_only=True, **job)))
