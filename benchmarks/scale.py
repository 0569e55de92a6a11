"""Each feature through each interface, on both stores, at a usual size and at ten times that.

There are no targets here. A figure that grows more than tenfold with its input is a fault.
"""

import json
import shutil
import subprocess
import time
import urllib.request

import numpy as np
from playwright.sync_api import sync_playwright
from tests import support

from benchmarks import data
from benchmarks.harness import Row, duration, median_time, peak_megabytes, rate, serving, timed
from benchmarks.history import DAY, scrape
from benchmarks.messages import requests, stream_time


def _binary(rows):
    return dict(zip(("scores", "labels"), data.fraud(rows, seed=rows), strict=True))


def _weighted(rows):
    random = np.random.default_rng(rows)
    return {
        **_binary(rows),
        "weights": random.random(rows),
        "amounts": random.lognormal(3, 1, rows),
    }


def _credit_scores(rows):
    columns = _binary(rows)
    return {**columns, "scores": np.round(300 + 550 * columns["scores"])}


def _classes(count):
    def columns(rows):
        scores, labels = data.multiclass(rows, count, seed=rows)
        return {"class_scores": {str(n): c for n, c in enumerate(scores.T)}, "labels": labels}

    return columns


def _segmented(rows):
    return {**_binary(rows), "segments": data.segments(rows, 100, 10)}


def _a_year(rows):
    times = np.linspace(time.time() - 365 * DAY, time.time(), rows)
    return {**_binary(rows), "times": times, "segments": data.segments(rows)}


# For each: its columns, the usual number of rows, and the options of its heaviest usual report.
SCENARIOS = {
    "weights and amounts": (_weighted, 1_000_000, {"bootstrap": {"resamples": 1_000}}),
    "whole-number scores": (_credit_scores, 1_000_000, {"threshold": 600}),
    "10 classes": (_classes(10), 200_000, {"bootstrap": {"resamples": 1_000}}),
    "1,000 classes": (_classes(1_000), 5_000, {"gates": ["f1_macro>=0.5"]}),
    "1,000 segments": (_segmented, 1_000_000, {"by": ["country", "channel"]}),
    "a year, 100 segments": (_a_year, 1_000_000, {"every": "1d"}),
}


def over_http(server, name):
    request = urllib.request.Request(
        f"{server.http_url}/fourfold.v1.MetricsService/GetReport",
        json.dumps({"selection": {"monitor": name}}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return response.read()


def dashboard_time(server, chromium):
    """From opening a monitor's page in a new browser to its headline metrics and a first chart."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"]
        ).new_page()

        def load():
            page.goto(f"{server.http_url}/#monitor=m")
            page.locator(".tile").first.wait_for()
            page.locator(".main-svg").first.wait_for()

        return timed(load)


def run():
    with support.Postgres() as cluster:
        stores = {"SQLite": list, "PostgreSQL": lambda: ["--store", cluster.new_database()]}
        for scenario, (columns, usual, heavy) in SCENARIOS.items():
            for rows in (usual, 10 * usual):
                arrays = columns(rows)
                for store, arguments in stores.items():
                    with serving(*arguments()) as (server, client):
                        figures = _scenario(server, client, rows, arrays, heavy)
                    yield Row(f"{store}: {scenario}, {rows:,} rows", *figures)
        for store, arguments in stores.items():
            for monitors, sharing in {1: "one monitor", 200: "a monitor each"}.items():
                with serving(*arguments()) as (server, client):
                    figures = _crowd(server, client, monitors)
                yield Row(f"{store}: 200 producers, {sharing}", *figures)


def _scenario(server, client, rows, columns, heavy):
    monitor = client.monitor("m")
    sending = timed(lambda: monitor.send(**columns))
    command = [support.FOURFOLD, "report", "m", "--server", server.address]
    times = {
        "first report": timed(monitor.report),
        "next": median_time(monitor.report, 3),
        "HTTP": median_time(lambda: over_http(server, "m"), 3),
        "command": timed(lambda: subprocess.run(command, check=True, capture_output=True)),
        f"with {next(iter(heavy))}": timed(lambda: monitor.report(**heavy)),
        "scrape": median_time(lambda: scrape(server), 3),
    }
    if chromium := shutil.which("chromium"):
        times["dashboard"] = dashboard_time(server, chromium)
    beside = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
    return rate(rows / sending), f"{beside}; {peak_megabytes(server):.0f} MB"


def _crowd(server, client, monitors, producers=200, messages=50, rows=1_000):
    streams = [
        list(requests(f"m{n % monitors}", messages, rows, f"p{n}")) for n in range(producers)
    ]
    seconds = stream_time(server.address, *streams)
    total = producers * messages * rows
    assert sum(summary.status.predictions for summary in client.list_monitors()) == total
    scraping = duration(median_time(lambda: scrape(server), 3))
    return rate(total / seconds), f"scrape {scraping}; {peak_megabytes(server):.0f} MB"
