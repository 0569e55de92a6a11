"""`fourfold monitor apply|list|show|delete`."""

import sys
from typing import Any, BinaryIO

import click

from fourfold import Client, messages
from fourfold.settings import ADDING, change_request, named_paths
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import options
from fourfold_cli.monitor_files import read_monitors, write_monitor
from fourfold_cli.options import given, option
from fourfold_cli.output import print_json, printable
from fourfold_cli.terminal import console
from fourfold_cli.views.monitors import describe_change, render_list, render_monitor

# An option gives one entry of these, and leaves the others as they are.
_GIVEN_ONE_BY_ONE = {"cost_matrix.entries", "ranking.gains", "reference.where"}


@click.group()
def monitor() -> None:
    """Declare, list, show and delete monitors."""


def _gains(gain: dict[str, str], **others: Any) -> dict[str, Any]:
    return given(gains={e: click.FLOAT(grade) for e, grade in gain.items()}, **others)


ranking = options.group(
    "ranking",
    _gains,
    [
        option("--cutoff", "cutoffs", type=int, multiple=True, help="A list depth. Repeatable."),
        option("--gain", **options.pairs("EVENT=GRADE"), help="As click=1. Repeatable."),
        option("--exponential-gain", is_flag=True, help="NDCG uses 2^grade - 1."),
        option("--min-relevance", type=float, help="The least grade that is relevant."),
        option("--judged-only", is_flag=True, help="Leave out lists with no judgement."),
    ],
)
gauges = options.group(
    "gauges",
    given,
    [
        option("--gauge-window", "windows", multiple=True, metavar="SPAN", help="As 1h or all."),
        option("--gauge-segment", "segments", multiple=True, metavar="KEY", help="Repeatable."),
        option("--max-series", type=int, help="The most series to export."),
    ],
)


@monitor.command()
@click.argument("name", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="YAML or JSON, in place of the rest.")
@click.option(
    "--kind", type=click.Choice([name.partition("_")[2].lower() for name in pb.Kind.keys()[1:]])
)
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Once for each class.")
@click.option("--positive", metavar="CLASS", help="The positive class.")
@click.option("--threshold", type=float, help="Decides rows that have no predicted class.")
@click.option(
    "--class-threshold",
    "class_thresholds",
    **options.pairs("CLASS=SCORE"),
    help="Multi-label: one class's own threshold. Repeatable.",
)
@click.option("--top-k", type=int, multiple=True, metavar="K", help="For accuracy@K. Repeatable.")
@click.option("--lower-is-positive", is_flag=True, help="Positive means score <= threshold.")
@click.option(
    "--unobserved",
    type=click.Choice(["flagged", "passed", "none"]),
    help="Which decision hides a row's outcome.",
)
@click.option("--abstain", multiple=True, metavar="NAME", help="A decision that is no class.")
@options.costs
@options.cost_matrix
@options.conditions
@click.option("--label-delay", metavar="SPAN", help="How long labels take to arrive.")
@click.option(
    "--silence",
    type=(str, str),
    metavar="SPAN CLASS",
    help="Unlabelled rows take CLASS at this age.",
)
@click.option("--id-retention", metavar="SPAN", help="How long ids are kept. [default: 90d]")
@click.option(
    "--history-retention", metavar="SPAN", help="How long counts are kept. [default: for ever]"
)
@click.option(
    "--version-key",
    metavar="KEY",
    help='The segment key that names the model, or "" for none. [default: version]',
)
@click.option("--reference", metavar="MONITOR", help="Measure drift against this monitor.")
@options.rows("reference")
@ranking
@gauges
@click.option("--max-bins", type=int, help="Bins in a score histogram. [default: 16384]")
@click.option("--max-segments", type=int, help="Segment combinations kept apart. [default: 2000]")
@click.option(
    "--reset", multiple=True, metavar="SETTING", help="Back to its default, as costs or costs.fp."
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--confirm", is_flag=True, help="Go ahead even if ids or counts expire.")
@options.as_json
@options.connection
def apply(
    client: Client,
    name: str | None,
    file: BinaryIO | None,
    conditions: dict[str, Any],
    silence: tuple[str, str] | None,
    reference: str | None,
    reference_rows: dict[str, Any],
    reset: tuple[str, ...],
    dry_run: bool,
    confirm: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Create monitors, or change their settings.

    NAME and options change only the settings given. A file replaces them all, for all of its
    monitors or for none.
    """
    fields = given(silence=silence and {"after": silence[0], "label": silence[1]}, **fields)
    if file and (name or fields or conditions or reference or reference_rows or reset):
        raise click.UsageError("give --file, or a name and settings, but not both")
    if file:
        monitors, faults = read_monitors(file)
        if faults:
            raise click.ClickException("{}: monitor {!r}: {}".format(file.name, *faults[0]))
        request = pb.ApplyMonitorsRequest(monitors=monitors, dry_run=dry_run, confirm=confirm)
        responses = client.call("ApplyMonitors", request).applied
    elif not name:
        raise click.UsageError("give the monitor's name, or --file")
    elif name.endswith((".yaml", ".yml", ".json")):
        raise click.UsageError(f"{name} looks like a file; read it with --file {name}")
    else:
        declared = messages.to_message(pb.Monitor, fields)
        declared.MergeFrom(pb.Monitor(name=name, **conditions))
        paths = [*named_paths(fields), *conditions]
        if reference or reference_rows:
            declared.reference.CopyFrom(options.select(reference or name, reference_rows))
            parts = {field.name for field, _ in declared.reference.ListFields()}
            parts -= set() if reference else {"monitor"}
            parts |= {"since", "last"} if "since" in reference_rows else set()
            paths += [f"reference.{part}" for part in sorted(parts)]
        paths = [path + ADDING * (path in _GIVEN_ONE_BY_ONE) for path in paths]
        paths += [path.replace("-", "_") for path in reset]
        responses = [client.call("ApplyMonitor", change_request(declared, paths, dry_run, confirm))]
    for response in responses:
        if as_json:
            print_json(response, one_line=len(responses) > 1)
        else:
            click.echo("\n".join(map(printable, describe_change(response, dry_run))))


@monitor.command("list")
@options.as_json
@options.connection
def list_monitors(client: Client, as_json: bool) -> None:
    """List every monitor."""
    response = client.call("ListMonitors", pb.ListMonitorsRequest())
    if as_json:
        print_json(response)
    else:
        out = console()
        out.print(render_list(response, out.width))


@monitor.command()
@click.argument("name")
@click.option("--yaml", "as_yaml", is_flag=True, help="Print the settings, for `apply --file`.")
@options.as_json
@options.connection
def show(client: Client, name: str, as_yaml: bool, as_json: bool) -> None:
    """Show a monitor's settings, status and segments."""
    response = client.call("GetMonitor", pb.GetMonitorRequest(name=name))
    if as_json:
        print_json(response)
    elif as_yaml:
        click.echo(write_monitor(response.monitor), nl=False)
    else:
        console().print(render_monitor(response))


@monitor.command()
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.connection
def delete(client: Client, name: str, yes: bool) -> None:
    """Remove a monitor and all that it has counted."""
    if not yes and sys.stdin.isatty():
        status = client.call("GetMonitor", pb.GetMonitorRequest(name=name)).status
        question = f"Delete {name} and its {status.predictions:,.0f} predictions?"
        click.confirm(printable(question), abort=True)
    client.call("DeleteMonitor", pb.DeleteMonitorRequest(name=name))
    click.echo(printable(f"Deleted {name}."))
