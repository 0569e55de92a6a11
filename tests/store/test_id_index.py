"""The sorted runs of ids against a dictionary, and through the server where that shows more."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.rows.records import WORD, Keys, Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, open_store, sqlite
from fourfold_server.store.backup import backup, restore
from fourfold_server.store.database import Raced
from fourfold_server.store.ids import index, merging
from fourfold_server.store.ids.filters import FILTERS
from fourfold_server.store.ids.runs import Entries
from fourfold_server.tasks.registry import completed
from store.small_steps import is_merging, merge_in_small_steps, runs_of, small_steps_in


class Index:
    """One monitor's index, and in `expected` the records of each key, as lists of words."""

    def __init__(self, database, name, keys=600, high_halves=600):
        self.database, self.name, self.random = database, name, np.random.default_rng(ord(name))
        highs = self.random.integers(2**64, size=high_halves, dtype=WORD)
        highs[:2] = 0, 2**64 - 1
        lows = self.random.integers(2**32, size=keys).tolist()
        self.keys = sorted(zip(np.resize(highs, keys).tolist(), lows, strict=True))
        self.expected, self.now = {}, 1
        with database.write() as transaction:
            monitors.save(transaction, StoredMonitor(completed(pb.Monitor(name=name))))

    @contextmanager
    def locked(self):
        with self.database.write() as transaction:
            yield transaction, (monitor := monitors.lock(transaction, self.name))
            monitors.save(transaction, monitor)

    def some_keys(self, count):
        return [self.keys[n] for n in np.sort(self.random.choice(len(self.keys), count, False))]

    def put(self, count, longest=1):
        self.now += 1
        new = {}
        for key in self.some_keys(count):
            lengths = self.random.integers(longest, size=self.random.integers(1, 3))
            words = (self.random.integers(1, 2**63, length).tolist() for length in lengths)
            new[key] = [[self.now, *rest] for rest in words]
        rows = [(key, record) for key, records in new.items() for record in records]
        words = np.zeros((len(rows), longest), WORD)
        for row, (_, record) in zip(words, rows, strict=True):
            row[: len(record)] = record
        entries = Entries(as_keys([key for key, _ in rows]), Records.of_matrix(words))
        with self.locked() as (transaction, monitor):
            index.put(transaction, monitor, entries, self.now)
        self.expected |= new

    def expire(self, until):
        with self.locked() as (_, monitor):
            monitor.state.ids.expired_until = until
        self.expected = {key: held for key, held in self.expected.items() if held[0][0] > until}

    def work_out(self):
        with self.database.read() as transaction:
            return merging.work_out(transaction, monitors.load(transaction, self.name))

    def merge(self, step=None):
        if step := step or self.work_out():
            with self.locked() as (transaction, monitor):
                merging.apply(transaction, monitor, step)
        return step

    def check(self, count=None):
        keys, found = self.some_keys(count or len(self.keys)), {}
        with self.database.read() as transaction:
            monitor = monitors.load(transaction, self.name)
            records, owners = index.get(transaction, monitor, as_keys(keys))
        for owner, words in zip(owners, records.matrix(40).tolist(), strict=True):
            found.setdefault(keys[owner], []).append([word for word in words if word])
        assert found == {key: self.expected[key] for key in keys if key in self.expected}


def as_keys(keys):
    return Keys(*np.array(keys, WORD).T.copy())


def count_pages(database):
    with database.read() as transaction:
        return transaction.one("SELECT count(*) FROM id_pages")[0]


@pytest.fixture
def database(store, monkeypatch):
    monkeypatch.setattr(FILTERS, "budget", 1 << 20)
    forget_filters()
    with closing(open_store(store)) as opened:
        yield opened


def forget_filters():
    """As in a process that has just started."""
    for monitor in list(FILTERS._tokens):
        FILTERS.keep_only(monitor, [])


def play(indexes, rounds):
    """Random puts, steps of merges and expiry. Returns how many steps left a merge unfinished."""
    random, unfinished = np.random.default_rng(0), 0
    for _ in range(rounds):
        for each in indexes:
            each.put(random.choice([1, 20, 150]), longest=random.choice([1, 3, 8, 9, 40]))
            for _ in range(random.integers(6)):
                unfinished += bool((step := each.merge()) and step.target.stop < 2**32)
            if random.random() < 0.2:
                each.expire(max(each.now - 9, 0))
            if random.random() < 0.2:
                forget_filters()
            each.check(random.choice([3, 600]))
            assert FILTERS._size <= FILTERS.budget
    return unfinished


@pytest.mark.parametrize("budget", [0, 2_000, 1 << 20])
def test_two_monitors_hold_what_dictionaries_hold_and_give_their_pages_back(
    database, budget, monkeypatch
):
    merge_in_small_steps(monkeypatch, page_records=8)
    monkeypatch.setattr(FILTERS, "budget", budget)
    plain, colliding = Index(database, "a"), Index(database, "b", high_halves=40)
    assert play([plain, colliding], rounds=24) > 20
    for each in (plain, colliding):
        each.check()
        assert count_pages(database) > 0
        each.expire(each.now)
        while each.merge():
            pass
    assert count_pages(database) == 0


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_pages_are_read_the_way_that_an_old_sqlite_needs(database, monkeypatch):
    merge_in_small_steps(monkeypatch, page_records=8)
    monkeypatch.setattr(sqlite.sqlite3, "sqlite_version_info", (3, 34, 1))
    assert play([Index(database, "a")], rounds=10)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("commits", "sizes"), [(2_000, [1]), (300, [1, 200]), (300, [1, 4, 16, 64, 256, 16])]
)
def test_many_commits_stay_at_a_few_runs(database, store, commits, sizes):
    with database.write():
        database._writer.executescript("PRAGMA synchronous = OFF")
    held, most = Index(database, "a", keys=20_000, high_halves=20_000), 0
    for number in range(commits):
        held.put(sizes[number % len(sizes)])
        if number % 8 == 0:
            while held.merge():
                pass
            most = max(most, len(runs_of(store, "a")))
    held.check()
    assert most <= 40


def test_a_step_that_another_replica_has_taken_is_refused(database, monkeypatch):
    merge_in_small_steps(monkeypatch, page_records=8)
    held, steps = Index(database, "a"), 0
    for _ in range(2):
        held.put(150)
    while ours := held.work_out():
        held.merge()
        with pytest.raises(Raced):
            held.merge(ours)
        held.check()
        steps += 1
    assert steps > 3


def test_a_filter_loaded_during_a_merge_still_serves_when_the_store_is_put_back(
    database, store, tmp_path, monkeypatch
):
    merge_in_small_steps(monkeypatch, page_records=8)
    held = Index(database, "a")
    for _ in range(2):
        held.put(300)
    backup(store, tmp_path / "backup.db")
    for _ in range(8):
        held.merge()
    assert is_merging(store, "a")
    forget_filters()
    held.check()
    with database.write() as transaction:
        monitors.delete(transaction, "a")
    database.close()
    restore(tmp_path / "backup.db", store)
    with closing(open_store(store)) as held.database:
        held.check()


def send_ids(address, batches, size=300):
    """Returns how many were duplicates."""
    with fourfold.Client(address) as client:
        ranges = (range(batch * size, (batch + 1) * size) for batch in batches)
        return sum(client.monitor("m").send([0.9] * size, ids=ids).duplicates for ids in ranges)


def check_each_id_is_held_once(address, count):
    assert send_ids(address, [0], count) == count
    with fourfold.Client(address) as client:
        client.monitor("m").send_labels(range(count), [1] * count)
        report = client.monitor("m").report()
    assert (report.predictions, report["tp"], report.status.waiting) == (count, count, 0)


def test_two_replicas_write_and_merge_at_once(postgres, monkeypatch):
    merge_in_small_steps(monkeypatch, page_records=32)
    url = postgres.new_database()
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        replicas = [stack.enter_context(LocalServer(url)) for _ in range(2)]

        def work(replica):
            duplicates = 0
            for start in range(0, 12, 3):
                duplicates += send_ids(replica.address, range(start, start + 3))
                replica.run_upkeep()
            return duplicates

        assert sum(pool.map(work, replicas)) == 12 * 300
        assert len(runs_of(url, "m")) < 12
        check_each_id_is_held_once(replicas[0].address, 12 * 300)


def test_a_server_that_is_killed_during_merges_loses_no_id(store, tmp_path):
    environment = small_steps_in(tmp_path, pause=0.1)
    with support.ServerProcess(tmp_path, "--store", store, environment=environment) as server:
        for kills in range(2):
            assert send_ids(server.address, range(3 * kills + 3), 3_000) == kills * 9_000
            support.wait_until(lambda: is_merging(store, "m"))
            server.kill()
            assert is_merging(store, "m")
            server.start()
        check_each_id_is_held_once(server.address, 18_000)


def test_a_clock_that_steps_back_brings_no_outdated_record_to_life(server, client, clock):
    client.apply_monitor("m", id_retention=600)
    monitor = client.monitor("m")
    monitor.send_labels(["a"], [1])
    clock.advance(-60)
    monitor.send([0.9], ids=["a"])
    for seconds in (630, 100):
        clock.advance(seconds)
        server.run_upkeep()
        monitor.send([0.9], ids=["a"])
        assert monitor.report().status.unmatched_labels == 0
    assert monitor.report().labelled == 1
