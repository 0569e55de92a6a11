"""Removing a day from a year of ids while others send, and adding a segment combination.

FOURFOLD_BENCH_IDS sets the number of ids, and FOURFOLD_BENCH_STORE=postgres the store.
"""

import itertools
import os
import time
from contextlib import ExitStack

import numpy as np
from tests import support

import fourfold
from benchmarks import data
from benchmarks.harness import (
    Row,
    duration,
    median_time,
    repeating,
    serving,
    timed,
    verdict,
    within,
)
from benchmarks.history import DAY, wait_until_idle

IDS = int(os.environ.get("FOURFOLD_BENCH_IDS", 20_000_000))
PART = 500_000


def fill(monitor, first):
    """A year of labelled rows with ids, in 100 segments and in the order of their times."""
    for start in range(0, IDS, PART):
        rows = np.arange(start, min(start + PART, IDS))
        monitor.send(
            *data.fraud(len(rows), start),
            ids=[f"tx-{row}" for row in rows.tolist()],
            times=first + rows * (365 * DAY / IDS),
            segments=data.segments(len(rows)),
        )


def slowest_ack(server, action):
    """How long the action took, and the longest that another producer of its monitor waited."""
    waits, numbers = [], itertools.count()
    with fourfold.Client(server.address) as client:

        def send():
            ids = [f"live-{time.time()}-{next(numbers)}" for _ in range(100)]
            waits.append(timed(lambda: client.monitor("year").send([0.5] * 100, ids=ids)))

        send()
        waits.clear()
        with repeating(send, pause=0.01):
            time.sleep(0.1)
            seconds = timed(action)
    return seconds, max(waits)


def removals(server, client):
    monitor, first = client.monitor("year"), (time.time() // DAY - 365) * DAY
    fill(monitor, first)
    wait_until_idle(server)
    country = client.get_monitor("year").segments[-1]
    cases = {
        "a day": {"since": first + 100 * DAY, "until": first + 101 * DAY},
        "a day of one segment value": {
            "since": first + 200 * DAY,
            "until": first + 201 * DAY,
            "where": {country.name: country.values[0]},
        },
        "10,000 ids": {"ids": [f"tx-{row}" for row in range(10_000)]},
    }
    for what, rows in cases.items():

        def remove(rows=rows):
            removal = monitor.remove(**rows, confirm=True)
            assert removal.predictions
            while removal.sweeping and client.get_monitor("year").status.sweeping:
                time.sleep(0.1)

        seconds, waited = slowest_ack(server, remove)
        row = within(f"The slowest ack while removing {what} from {IDS / 1e6:g} M ids", waited, 1)
        yield row._replace(beside=f"the removal took {duration(seconds)}")


def new_combinations(client):
    seconds, numbers = {}, itertools.count()
    for held in (20, 19_000):
        client.apply_monitor(name := f"shops-{held}", max_segments=20_000)
        monitor = client.monitor(name)
        monitor.send(np.zeros(held), segments={"shop": np.arange(held), "country": "DE"})

        def add(monitor=monitor):
            segments = {"shop": f"new-{next(numbers)}", "country": "DE"}
            monitor.send([0.5], ids=[segments["shop"]], segments=segments)

        seconds[held] = median_time(add, repeats=101)
    ratio = seconds[19_000] / seconds[20]
    beside = f"{ratio:.2f}x the time at 20 ({duration(seconds[20])})"
    measure = "Adding a segment combination to 19,000"
    return Row(measure, duration(seconds[19_000]), beside, "1.5x", verdict(ratio <= 1.5))


def run():
    with ExitStack() as stack:
        store = []
        if os.environ.get("FOURFOLD_BENCH_STORE") == "postgres":
            store = ["--store", stack.enter_context(support.Postgres()).new_database()]
        server, client = stack.enter_context(serving(*store))
        yield new_combinations(client)
        yield from removals(server, client)
