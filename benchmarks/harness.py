"""A server to measure, ways to time it, and rows for the table."""

import io
import re
import statistics
import subprocess
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests import support

import fourfold

RELEASED = "e037263"  # The commit of release 0.1.0.


class Row(NamedTuple):
    measure: str
    ours: str
    beside: str = ""
    target: str = ""
    met: str = ""


def rate(per_second):
    return f"{per_second / 1e6:.3g} M/s" if per_second >= 1e6 else f"{per_second / 1e3:.3g} k/s"


def duration(seconds):
    unit, scale = next(
        p for p in [("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)] if seconds * p[1] >= 1
    )
    return f"{seconds * scale:.3g} {unit}"


def verdict(met):
    return "yes" if met else "NO"


def faster(measure, ours, peer, theirs, times, show=rate):
    """A row for a target of so many times a peer's speed. `show` says what the figures are."""
    ratio = ours / theirs if show is rate else theirs / ours
    beside = f"{ratio:,.2f}x {peer} ({show(theirs)})"
    if times is None:
        return Row(measure, show(ours), beside)
    return Row(measure, show(ours), beside, f"{times}x", verdict(ratio >= times))


def within(measure, seconds, limit):
    return Row(measure, duration(seconds), "", duration(limit), verdict(seconds <= limit))


def memory(measure, megabytes, limit):
    return Row(measure, f"{megabytes:.0f} MB", "", f"{limit} MB", verdict(megabytes < limit))


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_time(action, repeats=5):
    return statistics.median(timed(action) for _ in range(repeats))


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


@contextmanager
def serving(*arguments, environment=None):
    """A fresh server in its own process, with default settings, and a client of it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        support.ServerProcess(folder, *arguments, environment=environment) as server,
        fourfold.Client(server.address, timeout=300) as client,
    ):
        yield server, client


@contextmanager
def serving_released():
    """The same, of release 0.1.0."""
    archive = subprocess.run(["git", "archive", RELEASED], capture_output=True, check=True).stdout
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(fileobj=io.BytesIO(archive)) as files,
    ):
        files.extractall(folder)
        with serving(environment={"PYTHONPATH": f"{folder}/client:{folder}/server"}) as both:
            yield both


@contextmanager
def repeating(action, pause=0.0):
    """Keep calling `action` in a thread for as long as the block runs."""
    stop = threading.Event()

    def loop():
        while not stop.wait(pause):
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(loop)
        try:
            yield
        finally:
            stop.set()
        running.result()
