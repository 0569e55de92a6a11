"""The first scrape after a restart, when nothing is cached, beside release 0.1.0.

Each side fills a store of its own with the same rows. They are then restarted in turn.
"""

import os
import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from tests.support import SystemClock

from benchmarks import data
from benchmarks.harness import duration, faster, serving, serving_released, timed
from benchmarks.history import DAY, MONITORS, ROWS, fill, scrape, wait_until_idle

PEER = "release 0.1.0"
RESTARTS = 3
SMALL_MONITORS, SMALL_ROWS = 1_000, 300
WINDOWS = 3
FILED_AFTER_SECONDS = 600  # Until then, a few rows stay in the journal, as the one batch they were.


class Times(NamedTuple):
    ready: float  # From the launch.
    cold: float
    warm: float


def _fill_busy(monitor, _):
    fill(monitor, ROWS, days=30)


def _fill_small(monitor, number):
    """Over a little more than a day, so that no two windows have the same rows."""
    times = np.linspace(time.time() - 1.1 * DAY, time.time(), SMALL_ROWS)
    monitor.send(*data.fraud(SMALL_ROWS, seed=number), times=times)


def _restart(server, monitors):
    ready, seconds = timed(server.start), []
    for _ in ("cold", "warm"):
        started, text = time.perf_counter(), scrape(server)
        seconds.append(time.perf_counter() - started)
        for gauge in (b"predictions", b"accuracy", b"log_loss"):
            assert text.count(b"\nfourfold_%b{" % gauge) == WINDOWS * monitors
        assert b"\nfourfold_gauges_age_seconds{" not in text
    server.stop()
    return Times(ready, *seconds)


@contextmanager
def _filled(monitors, fill_one, seconds_ago=0):
    """Our server and the peer's, both stopped."""
    with serving() as ours, serving_released() as theirs:
        for server, client in (ours, theirs):
            with _clock_behind(server, seconds_ago):
                for number in range(monitors):
                    fill_one(client.monitor(f"shop-{number}"), number)
            server.start()
            wait_until_idle(server)
            server.stop()
        yield ours[0], theirs[0]


@contextmanager
def _clock_behind(server, seconds):
    """Runs a server that has stored nothing yet as if it were earlier, and then stops it."""
    server.stop()
    for path in server.store.parent.glob(f"{server.store.name}*"):
        path.unlink()
    clock, usual = SystemClock(server.store.parent), server.environment
    clock.set_wrong_by(-seconds)
    paths = [clock.environment["PYTHONPATH"], usual.get("PYTHONPATH", "")]
    server.environment = {**usual, "PYTHONPATH": os.pathsep.join(filter(None, reversed(paths)))}
    server.start()
    yield
    server.stop()
    server.environment = usual


def _side_by_side(case, servers, monitors):
    rounds = [[_restart(server, monitors) for server in servers] for _ in range(RESTARTS)]
    ours, theirs = (Times(*side) for side in np.median(rounds, axis=0))
    yield faster(f"The first scrape of {case}", ours.cold, PEER, theirs.cold, 4, duration)
    yield faster("The next scrape", ours.warm, PEER, theirs.warm, None, duration)
    yield faster("From the launch to ready", ours.ready, PEER, theirs.ready, None, duration)


def run():
    small = f"{SMALL_MONITORS:,} small monitors"
    cases = {
        f"{MONITORS} busy monitors": (MONITORS, _fill_busy, 0),
        f"{small}, filed away": (SMALL_MONITORS, _fill_small, FILED_AFTER_SECONDS + 1),
        f"{small}, just filled": (SMALL_MONITORS, _fill_small, 0),
    }
    for case, (monitors, fill_one, seconds_ago) in cases.items():
        with _filled(monitors, fill_one, seconds_ago) as servers:
            yield from _side_by_side(case, servers, monitors)
