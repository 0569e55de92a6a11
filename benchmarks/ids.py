"""Predictions and labels joined by random UUID, beside the bare cost of storing the ids."""

import sqlite3
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.harness import Row, faster, memory, peak_megabytes, rate, serving, timed, verdict

STEP = 500_000
PER_COMMIT = 50_000


def sorted_commits(ids):
    keys = [uuid.UUID(id_).bytes for id_ in ids]
    return [sorted(keys[n : n + PER_COMMIT]) for n in range(0, len(keys), PER_COMMIT)]


def join_rates(client, bare_insert, sizes):
    """For each number of ids held: the rates of predictions, labels and `bare_insert`.

    The predictions are the last half million to arrive. The labels are for half a million ids
    drawn from all that are held.
    """
    monitor, (scores, labels) = client.monitor("joined"), data.fraud(STEP)
    random, unlabelled = np.random.default_rng(0), []
    for held in range(STEP, max(sizes) + 1, STEP):
        ids = data.uuids(STEP, seed=held)
        unlabelled += ids
        commits = sorted_commits(ids)
        bare = timed(lambda: [bare_insert(keys) for keys in commits])  # noqa: B023
        predicted = timed(lambda: monitor.send(scores, ids=ids))  # noqa: B023
        if held in sizes:
            random.shuffle(unlabelled)
            late, unlabelled = unlabelled[:STEP], unlabelled[STEP:]
            labelled = timed(lambda: monitor.send_labels(late, labels))  # noqa: B023
            assert monitor.report().status.waiting == len(unlabelled)
            yield held, STEP / predicted, STEP / labelled, STEP / bare


def run():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(Path(folder, "bare.db"))) as bare,
        serving() as (server, client),
    ):
        bare.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -64000;"
            "CREATE TABLE ids (id BLOB PRIMARY KEY) WITHOUT ROWID"
        )

        def insert(keys):
            with bare:
                bare.executemany("INSERT INTO ids VALUES (?)", zip(keys))

        for held, predictions, labels, floor in join_rates(client, insert, [1_000_000, 10_000_000]):
            size = f"{held // 1_000_000} M ids held"
            yield faster(f"Predictions, {size}", predictions, "bare sqlite3", floor, 0.5)
            yield faster(f"Labels, {size}", labels, "bare sqlite3", floor, 0.5)
            yield memory(f"Server memory, {size}", peak_megabytes(server), 500)
    slowest = min(predictions, labels)
    yield Row(
        "The same, against the long-run goal", rate(slowest), "", "1 M/s", verdict(slowest >= 1e6)
    )
    yield _sustained_logging()


def _sustained_logging(rows=3_000_000, pace=110_000):
    """Offer rows at a steady pace, three times what the buffer holds. The clock runs to durable."""
    ids, scores = data.uuids(rows), data.fraud(rows)[0].tolist()
    places = [{"country": f"c{n % 20}", "channel": f"h{n // 20}"} for n in range(100)]
    with serving() as (_, client):
        monitor, started = client.monitor("logged"), time.perf_counter()
        for row, (id_, score) in enumerate(zip(ids, scores, strict=True)):
            monitor.log(score, id=id_, segments=places[row % 100])
            if row % 1_000 == 0:
                time.sleep(max(started + row / pace - time.perf_counter(), 0))
        client.flush()
        achieved, report = rows / (time.perf_counter() - started), monitor.report()
    dropped = rows - report.predictions
    return Row(
        "log() with an id and two segments, 3 M rows",
        rate(achieved),
        f"{dropped:,.0f} dropped; offered {rate(pace)}",
        "100 k/s, no drop",
        verdict(achieved >= 100_000 and not dropped),
    )
