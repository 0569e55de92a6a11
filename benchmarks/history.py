"""Queries and scrapes over 30 days of history in 100 segments, while rows keep arriving."""

import itertools
import statistics
import time
import urllib.request

import numpy as np
import psutil

import fourfold
from benchmarks import data
from benchmarks.harness import Row, duration, repeating, serving, timed, within

DAY = 86_400
MONITORS = 50
ROWS = 1_000_000


def fill(monitor, rows, days, **segment_counts):
    scores, labels = data.fraud(rows)
    times = np.linspace(time.time() - days * DAY, time.time(), rows)
    monitor.send(scores, labels, times=times, segments=data.segments(rows, **segment_counts))


def live_traffic(server, names, rows=1_000):
    """An action that sends the next monitor in turn some rows."""
    client, seeds = fourfold.Client(server.address), itertools.count()
    monitors = itertools.cycle([client.monitor(name) for name in names])
    return lambda: next(monitors).send(*data.fraud(rows, next(seeds)), segments=data.segments(rows))


def wait_until_idle(server):
    """Until the backfill has been filed away, as history that came day by day would be."""
    process = psutil.Process(server.process.pid)
    while process.cpu_percent(interval=6) > 10:
        pass


def scrape(server):
    """All the gauges, however long they take."""
    patient = {"X-Prometheus-Scrape-Timeout-Seconds": "600"}
    request = urllib.request.Request(f"{server.http_url}/metrics", headers=patient)
    with urllib.request.urlopen(request) as response:
        return response.read()


def first_and_median(measure, query, limit, pause=0.1, repeats=21):
    times = []
    for _ in range(repeats):
        times.append(timed(query))
        time.sleep(pause)
    median = statistics.median(times)
    row = within(measure, median, limit) if limit else Row(measure, duration(median))
    return row._replace(beside=f"the first, uncached: {duration(times[0])}")


def run():
    with serving() as (server, client):
        names = [f"shop-{number}" for number in range(MONITORS)]
        for name in names:
            fill(client.monitor(name), ROWS, days=30)
        wait_until_idle(server)
        shop = client.monitor(names[0])
        with repeating(live_traffic(server, names[:1]), pause=0.02):
            yield first_and_median("A report on 30 days, under ingest", shop.report, 0.05)
            by_segment = lambda: shop.report(by=["country", "channel"])  # noqa: E731
            yield first_and_median("The same by 100 segments", by_segment, 0.5)
            yield first_and_median("The same by day", lambda: shop.report(every="1d"), 0.5)
        with repeating(live_traffic(server, names), pause=0.02):
            measure = "A scrape of 50 such monitors, all under ingest"
            yield first_and_median(measure, lambda: scrape(server), 1, pause=2, repeats=9)
        assert scrape(server).count(b"\nfourfold_roc_auc{") == 3 * MONITORS
