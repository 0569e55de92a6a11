"""`fourfold curves`."""

from typing import Any

import click

from fourfold import Client, tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import options
from fourfold_cli.output import print_csv, print_json

TABLE_POINTS = 15
CURVES = ["deciles", "reliability", "distribution", "roc", "precision-recall"]


def _as_scores(ctx: click.Context, param: click.Parameter, value: str | None) -> list[float]:
    return [click.FLOAT(score, param, ctx) for score in value.split(",")] if value else []


@click.command()
@options.monitor
@click.option(
    "--curve",
    "names",
    type=click.Choice(CURVES),
    multiple=True,
    help="Show these. [default: deciles, reliability]",
)
@click.option(
    "--bands",
    "band_cuts",
    metavar="SCORE,...",
    callback=_as_scores,
    help="Show approval and bad rates in the bands between these scores.",
)
@options.class_name
@options.points
@options.rows()
@options.pool_versions
@options.by
@options.as_json
@options.as_csv
@options.connection
def curves(
    client: Client,
    monitor: str,
    names: tuple[str, ...],
    rows: dict[str, Any],
    points: int | None,
    as_json: bool,
    as_csv: bool,
    **fields: Any,
) -> None:
    """Show MONITOR's lift, calibration, score bands, ROC or PR curve."""
    request = pb.GetCurvesRequest(
        selection=options.select(monitor, rows),
        points=points or (0 if as_json or as_csv else TABLE_POINTS),
        **fields,
    )
    response = client.call("GetCurves", request)
    asked = [*["bands"] * bool(request.band_cuts), *names] or CURVES[:2]
    fields_shown = [name.replace("-", "_") for name in asked]
    if as_json:
        print_json(response)
    elif as_csv:
        print_csv(tables.curves(response, fields_shown))
    else:
        from fourfold_cli.terminal import console
        from fourfold_cli.views.curves import render_curves

        out = console()
        out.print(render_curves(request, response, fields_shown, out.width))
