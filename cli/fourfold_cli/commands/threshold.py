"""`fourfold threshold`."""

from typing import Any

import click

from fourfold import Client, messages, tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import options
from fourfold_cli.options import SHARE, option
from fourfold_cli.output import Exit, print_csv, print_json, printable

constraints = options.group(
    "constraints",
    options.given,
    [
        option("--min-recall", type=SHARE),
        option("--min-precision", type=SHARE),
        option("--max-false-positive-rate", type=SHARE),
        option("--max-flag-rate", type=SHARE, help="The share of rows that may be flagged."),
        option("--max-review-rate", type=SHARE, help="With --cost-review: that may be reviewed."),
    ],
)


@click.command()
@options.monitor
@options.costs
@click.option(
    "--rule",
    type=click.Choice(["cost", "youden", "f_beta", "bayes", "prevalence"]),
    help="What best means. [default: cost]",
)
@constraints
@options.beta
@click.option("--prevalence", type=SHARE, help="Reweigh so that this share of rows is positive.")
@click.option("--threshold", type=float, help="Take this as the threshold in use.")
@options.class_name
@options.rows()
@options.pool_versions
@options.by
@options.bootstrap
@options.points
@options.show_all
@options.as_json
@options.as_csv
@options.connection
def threshold(
    client: Client,
    monitor: str,
    rows: dict[str, Any],
    bootstrap: pb.Bootstrap | None,
    show_all: bool,
    as_json: bool,
    as_csv: bool,
    **fields: Any,
) -> None:
    """Find MONITOR's best threshold, and what it saves.

    With --cost-review, finds two: rows between them are reviewed.
    Exits with 1 if no threshold keeps the constraints.
    """
    request = pb.GetThresholdRequest(selection=options.select(monitor, rows), bootstrap=bootstrap)
    fields = options.given(**fields)
    request.MergeFrom(messages.to_message(pb.GetThresholdRequest, fields))
    response: pb.GetThresholdResponse = client.call("GetThreshold", request)
    if as_json:
        print_json(response)
    elif as_csv:
        print_csv(tables.cost_curve(response) if show_all else tables.thresholds(response))
        if response.unobserved:
            click.echo(printable(response.unobserved), err=True)
    else:
        from fourfold_cli.terminal import console
        from fourfold_cli.views.threshold import render_threshold

        out = console()
        out.print(render_threshold(request, response, out.width, show_all))
    if response.infeasible:
        click.get_current_context().exit(Exit.FAILED)
