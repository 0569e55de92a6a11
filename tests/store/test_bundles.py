"""Bundles make a cold query quick, and never change its answer."""

from contextlib import closing

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import recall_score, roc_auc_score

import fourfold
from fourfold_server import LocalServer
from fourfold_server.store import bundles, connect, counts, monitors

HOUR, DAY = 3_600, 86_400
ROWS = 3_000


class History:
    """Rows over seventy days, most of them recent, and some without a segment."""

    def __init__(self, store, clock):
        random = np.random.default_rng(0)
        self.store, self.clock = store, clock
        self.labels = random.random(ROWS) < 0.3
        self.scores = 1 / (1 + np.exp(1 - 2 * self.labels - random.normal(size=ROWS)))
        self.weights = random.uniform(0.5, 2, ROWS)
        self.times = clock() - 1 - random.random(ROWS) ** 4 * 70 * DAY
        self.ids, self.kept = np.arange(ROWS), np.ones(ROWS, bool)

    def send(self, labelled=slice(None), **settings):
        def send(client):
            client.apply_monitor("m", kind="binary", **settings)
            for rows, segments in ((self.ids[::2], None), (self.ids[1::2], {"shop": "a"})):
                columns = {"times": self.times[rows], "weights": self.weights[rows]}
                client.monitor("m").send(self.scores[rows], ids=rows, segments=segments, **columns)
            client.monitor("m").send_labels(self.ids[labelled], self.labels[labelled])

        self.run(send, then_upkeep=True)

    def run(self, action, then_upkeep=False):
        """On a server that has just started, and so has no cached sums."""
        with (
            LocalServer(self.store, clock=self.clock) as server,
            fourfold.Client(server.address) as client,
        ):
            result = action(client)
            if then_upkeep:
                self.clock.advance(HOUR)
                server.run_upkeep()
        return result

    def report(self, **options):
        return self.run(lambda client: client.monitor("m").report(**options))

    def check(self):
        midnight = self.clock() // DAY * DAY
        for since in (None, midnight - 40 * DAY, midnight - 2 * DAY, midnight):
            rows, report = self.kept & (self.times >= (since or 0)), self.report(since=since)
            assert report.predictions == rows.sum()
            if rows.any():
                truth, scores, weights = self.labels[rows], self.scores[rows], self.weights[rows]
                assert report["roc_auc"] == approx(
                    roc_auc_score(truth, scores, sample_weight=weights)
                )
                assert report["recall"] == approx(
                    recall_score(truth, scores >= 0.5, sample_weight=weights)
                )

    def current(self):
        with closing(connect(self.store, read_only=True)) as database, database.read() as reading:
            return bundles.current(reading, monitors.load(reading, "m").id)

    def execute(self, sql, *parameters):
        with closing(connect(self.store)) as database, database.write() as transaction:
            return transaction.run(sql, *parameters)


@pytest.fixture
def history(store, clock):
    return History(store, clock)


def test_a_cold_report_reads_bundles_in_place_of_blocks(history, monkeypatch):
    history.send()
    assert {bundle.is_summed for bundle in history.current()} == {True, False}
    history.check()
    read, read_shard = [], counts.read_shard

    def recording(*arguments):
        read.extend(blocks := list(read_shard(*arguments)))
        return iter(blocks)

    monkeypatch.setattr(counts, "read_shard", recording)
    assert history.report()["coverage"] == 1
    assert len([block for block in read if "segment" not in block["decisions"]]) < 8


def test_bundles_follow_the_hours_and_days(history):
    history.send()
    for hours in (1, 1, 30):
        earlier = history.current()
        history.clock.advance(hours * HOUR)
        history.run(lambda _: None, then_upkeep=True)
        assert history.current() != earlier
        history.check()


def test_a_bundle_is_passed_over_once_its_blocks_have_changed(history, monkeypatch):
    history.send()
    monkeypatch.setattr(bundles, "renew", lambda *_: False)
    history.labels[::3] ^= True
    history.run(lambda c: c.monitor("m").send_labels(history.ids, history.labels), then_upkeep=True)
    assert not history.current()
    history.check()


def test_a_removal_takes_its_rows_out_of_the_bundles_at_once(history):
    history.send()
    until = (history.clock() // DAY - 20) * DAY
    history.run(
        lambda client: client.monitor("m").remove(until=until, where={"shop": "a"}, confirm=True)
    )
    history.kept[1::2] = history.times[1::2] >= until
    assert not history.execute("DELETE FROM bundles WHERE start < ?", int(until // 60))
    history.check()


def test_silence_that_begins_within_a_sum_is_told_from_its_blocks(history):
    history.send(labelled=history.labels, silence={"label": "0", "after": "10d"})
    report = history.report(early=True)
    is_silent = history.times < (history.clock() // DAY - 10) * DAY
    assert report.labelled == (history.labels | is_silent).sum()


def test_decay_and_periods_go_by_the_blocks(history):
    history.send()
    options = [{"half_life": "3d"}, {"every": "7d"}]
    with_bundles = [history.report(**each) for each in options]
    history.execute("DELETE FROM bundles")
    for each, report in zip(options, with_bundles, strict=True):
        plain = history.report(**each)
        assert report["roc_auc"] == approx(plain["roc_auc"])
        assert [s.predictions for s in report.slices] == [s.predictions for s in plain.slices]


def test_a_damaged_bundle_costs_nothing(history):
    history.send()
    assert history.execute("UPDATE bundles SET counts = ?", b"damaged")
    history.check()
