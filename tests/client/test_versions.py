"""Versions, replacements and label times, through a real server."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import fourfold
import support
from fourfold import label_clock

MONDAY, TUESDAY, WEDNESDAY = "2026-03-02", "2026-03-03", "2026-03-04"


@pytest.fixture
def name():
    return support.unique_name()


@pytest.fixture
def set_clock(monkeypatch):
    """Stops the clock that dates logged labels at a given time."""
    monkeypatch.setattr(label_clock.LABEL_CLOCK, "_last", 0)
    return lambda at: monkeypatch.setattr(label_clock, "time", SimpleNamespace(time=lambda: at))


def test_one_label_serves_a_champion_and_its_shadow(client, name):
    champion = client.monitor(name, version=1)
    challenger = client.monitor(name, version=2, shadow=True)
    challenger.send([0.2, 0.7], ids=["a", "b"])
    for id, score, label in (("a", 0.9, 1), ("b", 0.1, 0)):
        champion.log(score, id=id)
        challenger.label(id, label)
    assert client.flush()
    total = client.monitor(name).report()
    assert (total.predictions, total["roc_auc"]) == (2, 1)
    assert (champion.report()["roc_auc"], challenger.report()["roc_auc"]) == (1, 0)
    assert champion.report(version=2)["roc_auc"] == 0
    assert client.compare(champion, challenger)["roc_auc"].difference.value == -1


@pytest.mark.parametrize("version", [None, ""])
def test_a_shadow_needs_a_version(client, name, version):
    with pytest.raises(fourfold.InvalidInput, match="a shadow needs a version"):
        client.monitor(name, version=version, shadow=True)


def test_the_version_key_can_be_renamed_or_switched_off(client, name):
    assert client.apply_monitor(name, version_key="model").version_key == "model"
    client.monitor(name, version="2").send([0.5])
    assert client.monitor(name).report(where={"model": "2"}).predictions == 1
    assert client.apply_monitor(f"{name}-off", version_key="").version_key == ""
    plain = client.monitor(f"{name}-off")
    assert plain.send([0.5, 0.5], ids=["a", "a"], segments={"version": [1, 2]}).duplicates == 1


def test_a_conflict_is_reported_until_the_sender_says_replace(client, name, caplog):
    monitor = client.monitor(name)
    monitor.send([0.9], [1], ids=["a"])
    result = monitor.send([0.1], ids=["a"])
    assert (result.accepted, result.rejected, result.conflicts) == (0, 1, 1)
    assert "1 rejected, 1 of them conflicts" in str(result)
    monitor.log(0.1, id="a")
    delivery = client.flush()
    assert (bool(delivery), delivery.rejected, monitor.report()["recall"]) == (False, 1, 1)
    assert "the server rejected 1 rows" in caplog.text
    assert monitor.send([0.1], ids=["a"], replace=True).rejected == 0
    assert (monitor.report().predictions, monitor.report()["recall"]) == (1, 0)


def test_the_last_logged_replacement_holds_whatever_its_shape(client, name):
    random, monitor, last = np.random.default_rng(0), client.monitor(name), {}
    for id, is_high, has_weight in random.integers(0, [40, 2, 2], (300, 3)).tolist():
        monitor.log(is_high, label=1, id=id, weight=has_weight or None, replace=id in last)
        last[id] = is_high
    assert client.flush()
    assert monitor.report()["recall"] == pytest.approx(np.mean(list(last.values())))


def test_lists_can_be_replaced_and_judgements_have_times(client, name):
    client.apply_monitor(name, ranking={"cutoffs": [1]})
    monitor = client.monitor(name)
    monitor.log_list(["x", "a"], id="q")
    monitor.log_list(["a", "x"], id="q", replace=True)
    monitor.judge("q", "a", 1, time=TUESDAY)
    monitor.send_judgements(["q"], ["a"], times=[MONDAY], retract=True)
    assert monitor.report()["ndcg@1"] == 1
    assert monitor.send_lists([["x", "a"]], ids=["q"]).conflicts == 1
    monitor.send_lists([["x", "a"]], ids=["q"], replace=True)
    assert monitor.report()["ndcg@1"] == 0
    assert monitor.send_judgements(["q"], ["a"], times=[WEDNESDAY], retract=True).labels_changed


def test_the_latest_label_wins_in_any_order(client, name):
    monitor = client.monitor(name)
    monitor.send([0.9], ids=["a"])
    monitor.label("a", 0, time=TUESDAY)
    monitor.label("a", 1, time=MONDAY)
    monitor.retract("a", time=MONDAY)
    assert monitor.send_labels(["a"], [1], times=[MONDAY]).labels_changed == 0
    assert monitor.retract_labels(["a"], times=[MONDAY]).labels_changed == 0
    assert monitor.report()["precision"] == 0
    assert monitor.send_labels(["a"], [1], times=[WEDNESDAY]).labels_changed == 1
    assert monitor.report()["precision"] == 1


@pytest.mark.parametrize("step", [0, -1, -86400])
def test_the_later_call_wins_on_a_clock_that_stands_or_steps_back(client, name, set_clock, step):
    monitor, start = client.monitor(name), time.time()
    monitor.send([0.9] * 100, ids=range(100))
    for id in range(100):
        set_clock(start)
        monitor.retract(id)
        monitor.label(id, 1)
        set_clock(start + step)
        monitor.label(id, 0)  # At an equal time, this one would lose to either.
    assert client.flush()
    assert (monitor.report().labelled, monitor.report()["precision"]) == (100, 0)


def test_labels_count_again_once_a_clock_far_ahead_is_put_right(client, name, set_clock):
    monitor = client.monitor(name)
    monitor.send([0.9], ids=["a"])
    set_clock(time.time() + 365 * 86400)
    monitor.label("a", 0)
    set_clock(time.time())
    assert client.flush().rejected == 1
    monitor.label("a", 1)
    assert client.flush().rejected == 1
    assert monitor.report()["precision"] == 1


def test_logged_and_bulk_labels_count_in_the_order_of_the_calls(client, name):
    monitor = client.monitor(name)
    monitor.send([0.9] * 20, ids=range(20))
    for id in range(0, 20, 2):
        monitor.label(id, 0)
        monitor.send_labels([id, id + 1], [1, 0])
        monitor.label(id + 1, 1)
    assert client.flush()
    assert monitor.report()["precision"] == 1
