"""Predictions and labels joined by random UUID, beside RocksDB in process.

Every clock of ours runs until the merges that its rows set off have finished.
"""

import statistics
import tempfile
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np
import psutil
import rocksdict
from tests import support

import fourfold
from benchmarks import data
from benchmarks.harness import (
    Row,
    duration,
    faster,
    memory,
    peak_megabytes,
    rate,
    serving,
    serving_released,
    timed,
    verdict,
)
from fourfold_server.store import connect, monitors
from fourfold_server.store.ids import merging

HELD = 20_000_000
STEP = 5_000_000  # Ids are made so many at a time, off the clock and with no merge under way.
RELEASED_HELD = 5_000_000


class Rates(NamedTuple):
    predictions: float  # Over the second half of the ids.
    labels: float  # For a fifth of the ids, drawn from all that are held.


def measure(predict, label, held, already=0, between=lambda: None):
    """Send ids up to `held`, and then labels. The functions return when their work is all done."""
    seconds = 0
    for start in range(already, held, STEP):
        ids = data.uuids_at(np.arange(start, start + STEP))
        spent = timed(lambda: predict(ids))  # noqa: B023
        seconds += spent if start >= held // 2 else 0
    between()
    # In proportion to the ids held, as are the merges that they set off.
    drawn, label_seconds = np.random.default_rng(held).choice(held, held // 5, replace=False), 0
    for start in range(0, len(drawn), STEP):
        ids = data.uuids_at(drawn[start : start + STEP])
        label_seconds += timed(lambda: label(ids))  # noqa: B023
    return Rates(held / 2 / seconds, len(drawn) / label_seconds)


class Joined:
    """A binary monitor on a server of ours."""

    def __init__(self, client, store):
        self.monitor, self._store = client.monitor("joined"), str(store)
        self._scores, self._labels = data.fraud(STEP)

    def predict(self, ids):
        result = self.monitor.send(self._scores[: len(ids)], ids=ids)
        assert (result.accepted, result.duplicates) == (len(ids), 0)
        self._wait_for_merges()

    def label(self, ids):
        self.monitor.send_labels(ids, self._labels[: len(ids)])
        self._wait_for_merges()
        assert self.monitor.report().status.unmatched_labels == 0

    def _wait_for_merges(self):
        with closing(connect(self._store, read_only=True)) as database:
            while True:
                with database.read() as transaction:
                    if not merging.due(monitors.load(transaction, "joined")):
                        return
                time.sleep(0.05)


def small_commits(client, held, fresh_from, commits=300):
    """The mean seconds to a durable ack for 200 new predictions, and for 200 scattered labels."""
    monitor, (scores, labels), random = (
        client.monitor("joined"),
        data.fraud(200),
        np.random.default_rng(fresh_from),
    )
    new = [data.uuids_at(fresh_from + 200 * commit + np.arange(200)) for commit in range(commits)]
    old = [data.uuids_at(random.integers(held, size=200)) for _ in range(commits)]
    return (
        statistics.mean(timed(lambda: monitor.send(scores, ids=ids)) for ids in new),  # noqa: B023
        statistics.mean(timed(lambda: monitor.send_labels(ids, labels)) for ids in old),  # noqa: B023
    )


def rocksdb_rates():
    """Get and then put, 50,000 sorted ids to a synced batch, with the fastest options we found."""
    options, table, durable = (
        rocksdict.Options(raw_mode=True),
        rocksdict.BlockBasedOptions(),
        rocksdict.WriteOptions(),
    )
    table.set_bloom_filter(10, False)
    table.set_block_cache(rocksdict.Cache(256 << 20))
    options.set_block_based_table_factory(table)
    options.set_memtable_prefix_bloom_ratio(0.1)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.increase_parallelism(2)
    durable.sync = True
    records = [row.tobytes() for row in np.random.default_rng(0).random((50_000, 3))]

    def get_then_put(ids, are_held):
        for start in range(0, len(ids), len(records)):
            keys, batch = (
                sorted(map(str.encode, ids[start : start + len(records)])),
                rocksdict.WriteBatch(raw_mode=True),
            )
            assert database[keys].count(None) == (0 if are_held else len(keys))
            for key, record in zip(keys, records, strict=True):
                batch.put(key, record)
            database.write(batch, durable)

    with (
        tempfile.TemporaryDirectory() as folder,
        closing(rocksdict.Rdict(folder, options)) as database,
    ):
        return measure(
            lambda ids: get_then_put(ids, False), lambda ids: get_then_put(ids, True), HELD
        )


def footprint(name, written, size):
    yield Row(
        f"{name}: written for an id",
        f"{written / HELD:.0f} B",
        "",
        "1 kB",
        verdict(written < 1_000 * HELD),
    )
    yield Row(
        f"{name}: on disk for an id", f"{size / HELD:.1f} B", "", "45 B", verdict(size < 45 * HELD)
    )


def on_sqlite():
    with serving() as (server, client):
        joined, process, sizes = (
            Joined(client, server.store),
            psutil.Process(server.process.pid),
            [],
        )

        def note_sizes():
            files = server.store.parent.glob(f"{server.store.name}*")
            sizes[:] = process.io_counters().write_bytes, sum(file.stat().st_size for file in files)

        rates = measure(joined.predict, joined.label, HELD, between=note_sizes)
        peak, small = peak_megabytes(server), [small_commits(client, HELD, HELD)]
        server.stop()
        server.command += ["--id-filter-memory", str(2 * HELD // 20 >> 20)]
        server.start()
        with fourfold.Client(server.address) as again:
            small.append(small_commits(again, HELD, 2 * HELD))
    return rates, sizes, peak, small


def on_postgres():
    with (
        support.Postgres() as cluster,
        serving("--store", url := cluster.new_database()) as (_, client),
    ):
        joined, sizes = Joined(client, url), []

        def note_sizes():
            support.run_sql(url, "CHECKPOINT")
            (size,) = support.run_sql(url, "SELECT pg_database_size(current_database())")[0]
            ((backend,),) = support.run_sql(url, "SELECT min(pid) FROM pg_stat_activity")
            postmaster = psutil.Process(backend).parent()
            writers = [postmaster, *postmaster.children()]
            sizes[:] = sum(process.io_counters().write_bytes for process in writers), size

        rates = measure(joined.predict, joined.label, HELD, between=note_sizes)
    return rates, sizes


def run():
    held = f"{HELD // 1_000_000} M ids held"
    (ours, sizes, peak, small), theirs = on_sqlite(), rocksdb_rates()
    for name, our_rate, their_rate in zip(("Predictions", "Labels"), ours, theirs, strict=True):
        yield faster(f"{name}, {held}", our_rate, "RocksDB", their_rate, 1)
        yield faster("The same, against the further goal", our_rate, "RocksDB", their_rate, 2)
    yield memory(f"Server memory, {held}", peak, 700)
    yield from footprint("SQLite", *sizes)

    shared, sizes = on_postgres()
    for name, our_rate, their_rate in zip(("predictions", "labels"), shared, ours, strict=True):
        yield faster(f"PostgreSQL: {name}, {held}", our_rate, "SQLite", their_rate, 0.5)
    yield from footprint("PostgreSQL", *sizes)

    with serving_released() as (_, client):
        ids = data.uuids_at(np.arange(RELEASED_HELD))
        client.monitor("joined").send(data.fraud(RELEASED_HELD)[0], ids=ids)
        before = small_commits(client, RELEASED_HELD, RELEASED_HELD)
    peer = f"release 0.1.0 with {RELEASED_HELD // 1_000_000} M"
    for case, times in zip((held, "a twentieth of the filters kept"), small, strict=True):
        for name, our_time, their_time in zip(
            ("predictions", "labels"), times, before, strict=True
        ):
            yield faster(f"A commit of 200 {name}, {case}", our_time, peer, their_time, 1, duration)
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
