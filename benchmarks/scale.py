"""Each feature through each interface, on both stores, at a usual size and at ten times that.

There are no targets here. A figure that grows more than tenfold with its input is a fault.
"""

import json
import shutil
import subprocess
import urllib.request

from google.protobuf import json_format
from playwright.sync_api import sync_playwright
from tests import support

from benchmarks.features import FEATURES, MONITOR
from benchmarks.harness import Row, duration, median_time, peak_megabytes, rate, serving, timed
from benchmarks.history import scrape
from benchmarks.messages import requests, stream_time
from fourfold.v1 import metrics_pb2 as pb


def over_grpc(server, feature):
    request = json_format.ParseDict(feature.request, getattr(pb, f"{feature.method}Request")())
    with support.channel_to(server.address) as channel:
        channel.unary_unary(f"/fourfold.v1.MetricsService/{feature.method}")(
            request.SerializeToString()
        )


def over_http(server, feature):
    request = urllib.request.Request(
        f"{server.http_url}/fourfold.v1.MetricsService/{feature.method}",
        json.dumps(feature.request).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        response.read()


def as_command(server, feature):
    name, *options = feature.command.split()
    command = [support.FOURFOLD, name, MONITOR, *options, "--server", server.address]
    subprocess.run(command, check=True, capture_output=True)


def dashboard_time(server, chromium):
    """From opening a monitor's page in a new browser to its headline metrics and a first chart."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"]
        ).new_page()

        def load():
            page.goto(f"{server.http_url}/#monitor={MONITOR}")
            page.locator(".tile").first.wait_for()
            page.locator(".main-svg").first.wait_for()

        return timed(load)


def run():
    with support.Postgres() as cluster:
        stores = {"SQLite": list, "PostgreSQL": lambda: ["--store", cluster.new_database()]}
        for name, feature in FEATURES.items():
            for rows in (feature.usual_rows, 10 * feature.usual_rows):
                send = feature.prepare(rows)
                for store, arguments in stores.items():
                    with serving(*arguments()) as (server, client):
                        sending = timed(lambda: send(server, client))  # noqa: B023
                        figures = _questions(server, client, feature)
                    yield Row(f"{store}: {name}, {rows:,} rows", rate(rows / sending), figures)
        for store, arguments in stores.items():
            for monitors, sharing in {1: "one monitor", 200: "a monitor each"}.items():
                with serving(*arguments()) as (server, client):
                    figures = _crowd(server, client, monitors)
                yield Row(f"{store}: 200 producers, {sharing}", *figures)


def _questions(server, client, feature):
    monitor = client.monitor(MONITOR)
    times = {
        "first report": timed(monitor.report),
        "next": median_time(monitor.report, 3),
        "first question": timed(lambda: over_grpc(server, feature)),
        "again over HTTP": timed(lambda: over_http(server, feature)),
        "again as a command": timed(lambda: as_command(server, feature)),
        "first scrape": timed(lambda: scrape(server)),
    }
    if chromium := shutil.which("chromium"):
        times["dashboard"] = dashboard_time(server, chromium)
    beside = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
    return f"{beside}; {peak_megabytes(server):.0f} MB"


def _crowd(server, client, monitors, producers=200, messages=50, rows=1_000):
    streams = [
        list(requests(f"m{n % monitors}", messages, rows, f"p{n}")) for n in range(producers)
    ]
    seconds = stream_time(server.address, *streams)
    total = producers * messages * rows
    assert sum(summary.status.predictions for summary in client.list_monitors()) == total
    scraping = duration(median_time(lambda: scrape(server), 3))
    return rate(total / seconds), f"scrape {scraping}; {peak_megabytes(server):.0f} MB"
