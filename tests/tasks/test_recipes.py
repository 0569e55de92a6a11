"""The recipes of docs/architecture.md that reach into the store, carried out on a real server."""

import numpy as np
import pytest

import fourfold
from fourfold_server import LocalServer
from fourfold_server.metrics.metric import Metric
from fourfold_server.tasks.ranking import metrics as ranking
from fourfold_server.tasks.ranking.statistics import ADDED

ITEMS = ["u", "v", "w"]


def r_precision(lists):
    found = lists.over_hits(lists.hit_rank <= lists.relevant[lists.hit_owner])
    return found / np.maximum(lists.relevant, 1)


@pytest.fixture
def add_r_precision(monkeypatch):
    def add():
        mean = ranking.mean_of("added", "has_added", "the lists are too old")
        monkeypatch.setitem(ADDED, "added", r_precision)
        monkeypatch.setitem(ranking.SECTIONS, "New", [Metric("added", "", mean)])
        ranking.metrics_at.cache_clear()

    yield add
    ranking.metrics_at.cache_clear()


def test_a_new_list_statistic_leaves_out_the_lists_that_came_before(store, clock, add_r_precision):
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        client.monitor("m").send_lists([ITEMS] * 2, [[0, 1, 0], [1, 0, 0]], ids=["old", "older"])
        client.monitor("m").send_judgements(["early"], ["u"], [1])
    add_r_precision()
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        monitor = client.monitor("m")
        monitor.send_judgements(["old"], ["u"], [1])
        monitor.send_judgements(["older"], ["u"], retract=True)
        report = monitor.report()
        assert (report["added"], report["mrr"]) == (None, (1 + 0) / 2)

        monitor.send_lists([ITEMS] * 3, [[0, 0, 0], [0, 0, 1], [0, 0, 1]], ids=["early", "new", ""])
        monitor.send_judgements(["new", "older"], ["v", "u"], [1, 1])
        for _ in range(2):  # From the journal, and then from blocks.
            report = monitor.report(since="30d")
            assert report["added"] == pytest.approx((1 + 1 / 2 + 0) / 3)
            assert report["mrr"] == pytest.approx((1 + 1 + 1 + 1 / 2 + 1 / 3) / 5)
            clock.advance(9 * 86_400)
            server.run_upkeep()
