"""`fourfold remove` and `lookup`."""

import sys
from typing import Any, TextIO

import click

from fourfold import Client
from fourfold.removal import Removal
from fourfold_cli import options
from fourfold_cli.output import Exit, print_json, printable
from fourfold_cli.terminal import console
from fourfold_cli.views.mending import describe_removal, render_lookup


@click.command()
@options.monitor
@options.rows(of_answer=False)
@click.option(
    "--ids",
    "file",
    type=click.File(encoding="utf-8-sig"),
    help="In place of a range: a file with an id on each line, or - for standard input.",
)
@click.option(
    "--despite-expiry", is_flag=True, help="Go ahead even if the range's ids have expired."
)
@click.option("--yes", "-y", is_flag=True, help="Remove what is shown without asking.")
@options.connection
def remove(
    client: Client,
    monitor: str,
    rows: dict[str, Any],
    file: TextIO | None,
    despite_expiry: bool,
    yes: bool,
) -> None:
    """Remove rows by time range and segment, or erase ids.

    It shows what would go, and asks before it removes that. With no terminal to ask on and no
    --yes, it removes nothing and exits with 1.
    """
    if bool(rows) == bool(file):
        raise click.UsageError("give --since, --until, --where or --version, or else --ids")
    ids = [line.strip() for line in file or () if line.strip()]
    if file and not ids:
        raise click.UsageError(f"{file.name} has no ids")
    removal = Removal(client.call, options.select(monitor, rows), ids, despite_expiry)
    click.echo(printable(describe_removal(monitor, removal)))
    if not yes and not (sys.stdin.isatty() and click.confirm("Remove them for good?")):
        click.echo("Nothing was removed. To go ahead without being asked, add --yes.", err=True)
        click.get_current_context().exit(Exit.FAILED)
    click.echo(printable(describe_removal(monitor, removal.confirm())))


@click.command()
@options.monitor
@click.argument("id")
@options.as_json
@options.connection
def lookup(client: Client, monitor: str, id: str, as_json: bool) -> None:
    """Show what is held for an id, or why nothing is."""
    response = client.monitor(monitor).lookup(id)
    if as_json:
        print_json(response)
    else:
        console().print(render_lookup(response))
