"""The first scrape after a restart, when nothing is cached, beside release 0.1.0.

Each side fills a store of its own with the same rows. They are then restarted in turn.
"""

import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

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
def _filled(monitors, fill_one):
    """Our server and the peer's, both stopped."""
    with serving() as ours, serving_released() as theirs:
        for server, client in (ours, theirs):
            for number in range(monitors):
                fill_one(client.monitor(f"shop-{number}"), number)
            wait_until_idle(server)
            server.stop()
        yield ours[0], theirs[0]


def _side_by_side(case, servers, monitors):
    rounds = [[_restart(server, monitors) for server in servers] for _ in range(RESTARTS)]
    ours, theirs = (Times(*side) for side in np.median(rounds, axis=0))
    yield faster(f"The first scrape of {case}", ours.cold, PEER, theirs.cold, 4, duration)
    yield faster("The next scrape", ours.warm, PEER, theirs.warm, None, duration)
    yield faster("From the launch to ready", ours.ready, PEER, theirs.ready, None, duration)


def run():
    small = f"{SMALL_MONITORS:,} small monitors"
    with _filled(SMALL_MONITORS, _fill_small) as of_small:
        filed_by = time.monotonic() + FILED_AFTER_SECONDS
        yield from _side_by_side(f"{small}, just filled", of_small, SMALL_MONITORS)
        with _filled(MONITORS, _fill_busy) as of_busy:
            yield from _side_by_side(f"{MONITORS} busy monitors", of_busy, MONITORS)
        time.sleep(max(filed_by - time.monotonic(), 0))
        for server in of_small:
            server.start()
            wait_until_idle(server)
            server.stop()
        yield from _side_by_side(f"{small}, filed away", of_small, SMALL_MONITORS)
