"""Starts a server, fills it, and shows what it can tell."""

import signal
import time
from contextlib import ExitStack, suppress
from typing import Any

from rich.console import Console, Group
from rich.padding import Padding

from fourfold import Client
from fourfold.messages import to_message
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.demo.traffic import BROKEN_COUNTRY, CHALLENGER, CHAMPION, Traffic
from fourfold_cli.terminal import Cell, console, table, text
from fourfold_cli.views.compare import render_differences
from fourfold_cli.views.layout import sections
from fourfold_cli.views.report import ReportView
from fourfold_cli.views.threshold import advice, best_and_current
from fourfold_server import LocalServer
from fourfold_server.errors import StartupError
from fourfold_server.settings import Settings

INDENT = 2
COMPARED = ("roc_auc", "accuracy")


def run(stay: bool | None) -> None:
    out = console()
    stay = out.is_terminal if stay is None else stay
    out.print(
        text(
            "Simulating a week of card payments, scored by a fraud model and labelled later. "
            "A review costs 5; a missed fraud costs the payment plus 15. All data is made up."
        )
    )
    with ExitStack() as stack:
        try:
            server = stack.enter_context(LocalServer(listen=Settings.listen, http=Settings.http))
        except StartupError:  # A usual port is taken.
            server = stack.enter_context(LocalServer())
        client = stack.enter_context(Client(server.address, token=""))
        traffic = Traffic(client, time.time())
        with out.status("Streaming predictions, then labels"):
            traffic.declare()
            traffic.send_history()
        _show_answers(out, client)
        _show_addresses(out, server.address, server.http_url, stay)
        if stay:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                while True:
                    traffic.send_second(time.time())
                    time.sleep(1)


def _step(out: Console, question: str, command: str, answer: Any) -> None:
    out.print()
    out.print(text(question, "bold cyan"))
    out.print(text(f"$ fourfold {command}", "dim"))
    out.print(Padding(answer, (1, 0, 0, INDENT), expand=False))


def _show_answers(out: Console, client: Client) -> None:
    width = out.width - INDENT

    def report(metrics: tuple[str, ...] = (), where: Any = None, **fields: Any) -> ReportView:
        selection = {"monitor": "fraud", "where": where}
        request = to_message(pb.GetReportRequest, {"selection": selection, **fields})
        return ReportView(request, client.call("GetReport", request), width, metrics)

    _step(
        out, "How is the model doing?", "report fraud --by country", report(by="country").render()
    )
    _step(
        out,
        f"When did {BROKEN_COUNTRY} go wrong?",
        f"report fraud --where country={BROKEN_COUNTRY} --every 1d --metric roc_auc",
        report(("roc_auc",), {"country": BROKEN_COUNTRY}, every="1d").slices(),
    )
    best = client.monitor("fraud").threshold().message
    answer = sections([best_and_current(best, width), advice(best)])
    _step(out, "Where should the threshold be?", "threshold fraud", answer)
    champion, challenger = (client.monitor("fraud", version=v) for v in (CHAMPION, CHALLENGER))
    comparison = client.compare(champion, challenger, COMPARED)
    _step(
        out,
        f"Version {CHALLENGER} scored the same payments in shadow. Is it better?",
        f"compare fraud --versions {CHAMPION} {CHALLENGER} --metric {' --metric '.join(COMPARED)}",
        sections([render_differences(comparison.message, width), _verdict(comparison["roc_auc"])]),
    )


def _verdict(auc: pb.Difference) -> Cell:
    if auc.difference.ci_low > 0:
        return text(f"Yes: version {CHALLENGER} ranks fraud better, beyond chance.", "bold green")
    if auc.difference.ci_high < 0:
        return text(f"No: version {CHALLENGER} ranks fraud worse, beyond chance.", "bold red")
    return text("These payments cannot tell the two apart.", "bold")


def _show_addresses(out: Console, address: str, http_url: str, stay: bool) -> None:
    server = "" if address == Settings.listen else f" --server {address}"
    rows: list[list[Cell]] = [
        ["Dashboard", text(f"{http_url}/", "bold")],
        ["Prometheus", f"{http_url}/metrics"],
        ["Also running", f"fourfold report tickets{server}"],
        ["", f"fourfold report search --by version{server}"],
    ]
    ending = (
        "Traffic keeps flowing. Ctrl-C stops the server and discards its data."
        if stay
        else "The server stops now. To keep it running, use a terminal or add --stay."
    )
    out.print(Group(text(""), table(["", ""], rows, left=(0, 1)), text(""), text(ending)))
