"""What is remembered about rows that have not changed must follow all else that has."""

import gc
import weakref

import numpy as np
from pytest import approx

from fourfold_server.query.queries import Queries


def test_the_same_rows_under_other_settings(monitor):
    monitor.send([0.2, 0.7, 0.1, 0.4, 0.5], [1, 1, 0, 0, 0])
    assert [monitor.report(cost_fp=1, cost_fn=fn)["cost"] for fn in (5, 5, 7)] == [6, 6, 8]
    assert [monitor.report(threshold=cut)["tp"] for cut in (0.5, 0.15)] == [1, 2]
    plain = monitor.report().message
    monitor.report(bootstrap=True)
    assert monitor.report().message == plain


def test_the_same_rows_against_a_reference_that_grows(new_monitor):
    reference, scores = new_monitor(), np.linspace(0, 1, 200)
    monitor = new_monitor(reference={"monitor": reference.name})
    for each in (reference, monitor):
        each.send(scores)
    assert monitor.report()["flag_rate_shift"] == 0
    reference.send(np.zeros(200))
    assert monitor.report()["flag_rate_shift"] == approx(0.25)


def test_nothing_that_is_remembered_keeps_a_tally_alive(client, monkeypatch):
    tallies, select = [], Queries.select

    def recording(*arguments):
        result = select(*arguments)
        tallies.append(weakref.ref(result.total.tally))
        return result

    monkeypatch.setattr(Queries, "select", recording)
    client.apply_monitor("m", reference={"monitor": "m"})
    for _ in range(2):
        client.monitor("m").send([0.1, 0.9], [0, 1], groups=["a", "a"])
        client.monitor("m").report()
    gc.collect()
    assert tallies[0]() is None
