"""`fourfold report` and `check`."""

from collections.abc import Iterator
from typing import Any

import click

from fourfold import Client, Report, messages, tables
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import options
from fourfold_cli.output import Exit, print_csv, print_json

EXITS = {
    pb.VERDICT_PASS: Exit.OK,
    pb.VERDICT_FAIL: Exit.FAILED,
    pb.VERDICT_TOO_LITTLE_DATA: Exit.TOO_LITTLE_DATA,
}


def question(command: options.Command) -> options.Command:
    """The options that make a GetReportRequest."""
    decorators = [
        options.monitor,
        options.rows(),
        options.by,
        click.option("--every", metavar="SPAN", help="Also for each period, as 1h, 1d or 1mo."),
        click.option("--threshold", type=float, help="Decide every row by this threshold."),
        options.beta,
        click.option(
            "--group-weighting",
            type=click.Choice(["rows", "positives", "equal"]),
            help="How gauc averages over groups. [default: rows]",
        ),
        options.conditions,
        options.costs,
        options.cost_matrix,
        click.option("--reference", metavar="MONITOR", help="Measure drift against this monitor."),
        options.rows("reference"),
        options.bootstrap,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _check_metric(response: pb.GetReportResponse, name: str) -> None:
    try:
        Report(response).value(name)
    except KeyError as error:
        raise click.UsageError(error.args[0]) from None


def _request(
    monitor: str,
    rows: dict[str, Any],
    reference: str | None,
    reference_rows: dict[str, Any],
    conditions: dict[str, Any],
    bootstrap: pb.Bootstrap | None,
    **fields: Any,
) -> pb.GetReportRequest:
    request = pb.GetReportRequest(
        selection=options.select(monitor, rows), bootstrap=bootstrap, **conditions
    )
    request.MergeFrom(messages.to_message(pb.GetReportRequest, options.given(**fields)))
    if reference or reference_rows:
        request.reference.CopyFrom(options.select(reference or monitor, reference_rows))
    return request


@click.command()
@question
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Show only these.")
@options.show_all
@click.option("--watch", is_flag=True, help="Show each change until Ctrl-C.")
@click.option("--interval", metavar="SPAN", help="The least time between changes. [default: 1s]")
@options.as_json
@options.as_csv
@options.connection
def report(
    client: Client,
    metrics: tuple[str, ...],
    show_all: bool,
    watch: bool,
    interval: str | None,
    as_json: bool,
    as_csv: bool,
    **fields: Any,
) -> None:
    """Show how MONITOR's model is doing."""
    request = _request(**fields)
    if watch and as_csv:
        raise click.UsageError("--watch takes no --csv; use --json")
    if watch:
        watching = messages.to_message(pb.WatchReportRequest, options.given(interval=interval))
        watching.report.CopyFrom(request)
        reports: Iterator[pb.GetReportResponse] = (m.report for m in client.watch(watching))
    else:
        reports = iter([client.call("GetReport", request)])
    if as_json:
        for response in reports:
            print_json(response, one_line=watch)
        return
    if as_csv:
        response = next(reports)
        for name in metrics:
            _check_metric(response, name)
        print_csv(tables.metrics(response.slices or [response.total], metrics))
        return

    from rich.live import Live

    from fourfold_cli.terminal import console
    from fourfold_cli.views.report import ReportView

    out = console()
    own = client.get_monitor(request.selection.monitor).monitor.composites
    views = (ReportView(request, r, out.width, metrics, show_all, own).render() for r in reports)
    if watch and out.is_terminal:
        with Live(console=out, auto_refresh=False) as live:
            for view in views:
                live.update(view, refresh=True)
    else:
        for view in views:
            out.print(view)


@click.command()
@question
@options.as_json
@options.as_csv
@options.connection
def check(client: Client, as_json: bool, as_csv: bool, **fields: Any) -> None:
    """Judge MONITOR by its gates, or by each --gate.

    Exits with 0 for pass, 1 for fail and 3 for too little data. No served version or gauge
    segment may fail. With --by or --every, each slice must pass too.
    """
    request = _request(**fields)
    response: pb.GetReportResponse = client.call("GetReport", request)
    if not response.total.gates:
        raise click.UsageError(f'{response.monitor} has no gates; add one, as --gate "f1>=0.6"')
    verdicts = {part.verdict for part in (response.total, *response.slices)}
    worst = next(
        v for v in (pb.VERDICT_FAIL, pb.VERDICT_TOO_LITTLE_DATA, pb.VERDICT_PASS) if v in verdicts
    )
    if as_json:
        print_json(response)
    elif as_csv:
        print_csv(tables.gates([response.total, *response.slices]))
    else:
        from fourfold_cli.terminal import console
        from fourfold_cli.views.gates import render_check

        console().print(render_check(request, response, worst))
    click.get_current_context().exit(EXITS[worst])
