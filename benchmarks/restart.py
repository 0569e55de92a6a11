"""The first scrape after a restart, when nothing is cached, beside release 0.1.0.

Each side fills a store of its own with the same rows. They are then restarted in turn.
"""

import statistics
import time
from typing import NamedTuple

import numpy as np

from benchmarks import data
from benchmarks.harness import duration, faster, serving, serving_released, timed
from benchmarks.history import DAY, MONITORS, ROWS, fill, scrape, wait_until_idle

PEER = "release 0.1.0"
RESTARTS = 3
SMALL_MONITORS, SMALL_ROWS = 1_000, 300
WINDOWS = 3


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
    def whole_scrape():
        text = scrape(server)
        for gauge in (b"predictions", b"accuracy", b"log_loss"):
            assert text.count(b"\nfourfold_%b{" % gauge) == WINDOWS * monitors
        assert b"\nfourfold_gauges_age_seconds{" not in text

    times = Times(timed(server.start), timed(whole_scrape), timed(whole_scrape))
    server.stop()
    return times


def _side_by_side(case, monitors, fill_one):
    with serving() as ours, serving_released() as theirs:
        for server, client in (ours, theirs):
            for number in range(monitors):
                fill_one(client.monitor(f"shop-{number}"), number)
            wait_until_idle(server)
            server.stop()
        rounds = [[_restart(side, monitors) for side, _ in (ours, theirs)] for _ in range(RESTARTS)]
    our, their = (
        Times(*map(statistics.median, zip(*side, strict=True)))
        for side in zip(*rounds, strict=True)
    )
    yield faster(f"The first scrape of {case}", our.cold, PEER, their.cold, 4, duration)
    yield faster("The next scrape", our.warm, PEER, their.warm, None, duration)
    yield faster("From the launch to ready", our.ready, PEER, their.ready, None, duration)


def run():
    yield from _side_by_side(f"{MONITORS} busy monitors", MONITORS, _fill_busy)
    yield from _side_by_side(f"{SMALL_MONITORS:,} small monitors", SMALL_MONITORS, _fill_small)
