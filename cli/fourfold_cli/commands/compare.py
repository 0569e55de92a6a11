"""`fourfold compare`."""

from typing import Any

import click

from fourfold import Client, tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import options
from fourfold_cli.output import print_csv, print_json


@click.command()
@click.argument("baseline")
@click.argument("candidate", required=False)
@click.option("--versions", nargs=2, metavar="BASELINE CANDIDATE", help="Compare two versions.")
@options.rows("baseline")
@options.rows("candidate")
@options.rows()
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Compare only these.")
@options.bootstrap
@options.as_json
@options.as_csv
@options.connection
def compare(
    client: Client,
    baseline: str,
    candidate: str | None,
    versions: tuple[str, str] | None,
    rows: dict[str, Any],
    baseline_rows: dict[str, Any],
    candidate_rows: dict[str, Any],
    metrics: tuple[str, ...],
    bootstrap: pb.Bootstrap | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show how two monitors differ, or two parts of one.

    Options without a side, such as --since, apply to both. Versions that scored the same ids are
    compared in pairs.

    \b
      fourfold compare offline-test live
      fourfold compare fraud --versions 1 2
      fourfold compare fraud --baseline-since 14d --baseline-until 7d --candidate-since 7d
    """
    if versions:
        if "version" in rows | baseline_rows | candidate_rows:
            raise click.UsageError("--versions already names both sides' versions")
        baseline_rows["version"], candidate_rows["version"] = versions

    def side(monitor: str, own: dict[str, Any]) -> dict[str, Any]:
        where = rows.get("where", {}) | own.get("where", {})
        shared, added = (each.get("where_not", {}) for each in (rows, own))
        where_not = {key: shared.get(key, []) + added.get(key, []) for key in shared | added}
        return {"monitor": monitor, "rows": rows | own | {"where": where, "where_not": where_not}}

    sides = side(baseline, baseline_rows), side(candidate or baseline, candidate_rows)
    if sides[0] == sides[1]:
        raise click.UsageError(
            "both sides are the same rows; name a second monitor, "
            "or add options such as --versions, or --baseline-where and --candidate-where"
        )
    request = pb.CompareRequest(
        baseline=options.select(**sides[0]),
        candidate=options.select(**sides[1]),
        metrics=metrics,
        bootstrap=bootstrap,
    )
    response = client.call("Compare", request)
    if as_json:
        print_json(response)
    elif as_csv:
        print_csv(tables.differences(response))
    else:
        from fourfold_cli.terminal import console
        from fourfold_cli.views.compare import render_comparison

        out = console()
        out.print(render_comparison(request, response, out.width))
