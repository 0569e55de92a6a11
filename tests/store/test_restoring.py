"""Sending an upload again, after removals and new classes: each row counts once, or is rejected."""

import random
from functools import partial

import numpy as np
import pytest

DAY = 86_400
GATE = "accuracy>=0.5"


@pytest.fixture
def day(clock):
    """The start of a day that has been rolled up."""
    return (clock() // DAY - 20) * DAY


def upload(monitor, *columns, key="file", parts=1, method="send", **named):
    with monitor.upload(key) as sending:
        for _ in range(parts):
            getattr(sending, method)(*columns, **named)
    return sending.result


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_overflowed_come_back_once(client, clock, day, seed):
    rng, files = random.Random(seed), []
    client.apply_monitor("m", max_segments=2)
    monitor = client.monitor("m")
    for step in range(4):
        rows = {"times": [day + DAY * rng.randrange(2) for _ in range(12)]}
        rows["segments"] = {"shop": rng.choices("abcdefgh", k=12)}
        rows["ids"] = [f"{step}-{row}" if row % 3 == 0 else "" for row in range(12)]
        tagged = client.monitor("m", version=rng.choice("12")) if seed % 2 else monitor
        files.append(partial(upload, tagged, [0.5] * 12, key=str(step), **rows))
        files[-1]()
        client.apply_monitor("m", max_segments=4 + 3 * step)
        monitor.send([0.5], times=[day - DAY], segments={"shop": rng.choice("abcdefgh")})
        clock.advance(rng.choice([0, 600]))
        shop = {rng.choice(["where", "where_not"]): {"shop": rng.choice(["a", "(overflow)"])}}
        monitor.remove(since=day, until=day + DAY, **shop if step else {}, confirm=True)
        assert not any(send().rejected for send in files)
        assert monitor.report(since=day).predictions == 12 * len(files)


def test_an_upload_without_times_that_was_resumed_comes_back(client, clock):
    monitor = client.monitor("m")
    for parts in (1, 2):
        clock.advance(300)
        upload(monitor, [0.9] * 5, parts=parts)
    assert monitor.remove(since=clock() - 100, confirm=True).predictions == 5
    assert upload(monitor, [0.9] * 5, parts=2).restored == 5
    assert monitor.report().predictions == 10


def test_an_upload_that_replaced_rows_in_their_time_comes_back(client, day):
    monitor, ids = client.monitor("m"), list("abc")
    monitor.send([0.9] * 3, ids=ids, times=[day, day, day + DAY])
    upload(monitor, [0.1] * 3, ids=ids, replace=True)
    monitor.remove(since=day, until=day + DAY, confirm=True)
    assert upload(monitor, [0.1] * 3, ids=ids, replace=True).restored == 2
    assert monitor.report().predictions == 3


def test_rows_whose_removal_is_forgotten_are_rejected_with_the_way_out(client, day, monkeypatch):
    monkeypatch.setattr("fourfold_server.ingest.sweeping.REMEMBERED", 2)
    monitor, times = client.monitor("m"), [day - number * DAY for number in range(4)]
    upload(monitor, [0.9] * 4, times=times)
    for start in times[:3]:
        monitor.remove(since=start, until=start + DAY, confirm=True)
    for restored in (1, 0):
        result = upload(monitor, [0.9] * 4, times=times)
        assert (result.restored, result.rejected, monitor.report().predictions) == (restored, 2, 2)
        assert "`--again`" in result.errors[0].reason


def test_early_labels_of_a_class_that_is_added_later_come_back(client):
    monitor, ids = client.monitor("m"), list("wxyz")
    label = partial(upload, monitor, ids, list("abdd"), method="send_labels")
    label()
    monitor.send(class_scores={name: [0.3] * 4 for name in "abc"}, ids=ids)
    monitor.send_labels(["y"], ["c"])
    client.apply_monitor("m", classes=["d"])
    assert [label().restored, label().restored] == [1, 0]
    assert [monitor.lookup(id_).label.classes[0] for id_ in ids] == list("abcd")


@pytest.mark.parametrize("by_id", [True, False])
def test_a_removal_of_other_rows_lets_no_resent_row_undo_a_correction(client, day, by_id):
    monitor = client.monitor("m")
    send = partial(upload, monitor, [0.9, 0.1, 0.8], [0, 0, 1], ids=list("abc"), times=[day] * 3)
    send()
    monitor.send([0.9, 0.5], [1, 0], ids=list("ab"), times=[day + DAY] * 2, replace=True)
    monitor.remove(**{"ids": ["c"]} if by_id else {"until": day + DAY}, confirm=True)
    result = send()
    assert (result.restored, result.rejected, monitor.report().predictions) == (1, 0, 3)
    assert monitor.lookup("a").label.classes == ["1"]


@pytest.mark.parametrize("apart", [False, True])
def test_a_row_counts_as_lost_for_as_long_as_it_is_rejected(client, day, apart):
    client.apply_monitor("m", classes=list("abc"), silence={"after": "1d", "label": "a"})
    monitor, labels = client.monitor("m"), list("abcd") * 50
    rows = {"predicted": list("abcc") * 50, "times": [day] * 200, "ids": range(200)}

    def send():
        upload(monitor, labels=None if apart else labels, **rows)
        if apart:
            upload(monitor, range(200), labels, key="labels", method="send_labels")
        return monitor.check(GATE).verdict

    assert send() == "too_little_data"
    monitor.remove(since=day, confirm=True)
    assert [send(), send()] == ["too_little_data"] * 2
    client.apply_monitor("m", classes=["d"])
    assert [send(), send()] == ["pass"] * 2
    monitor.send(predicted=["e"] * 20, times=[day] * 20)
    assert monitor.check(GATE).verdict == "too_little_data"


@pytest.mark.parametrize("way", ["replace", "erase", "remove"])
def test_a_conflict_counts_as_lost_until_it_is_settled(client, day, way):
    monitor, labels = client.monitor("m"), np.arange(200) % 2
    rows = {"ids": range(200), "times": [day] * 200, "segments": {"country": "DE"}}
    monitor.send(1 - 0.9 * labels, labels, **rows)
    for _ in range(2):
        assert monitor.send(0.9 * labels, labels, **rows).conflicts == 200
    if way != "replace":
        chosen = {"ids": range(200)} if way == "erase" else {"where": {"country": "DE"}}
        monitor.remove(**chosen, confirm=True)
    monitor.send(0.9 * labels, labels, replace=way == "replace", **rows)
    assert monitor.check(GATE).verdict == "pass"

    # Replacing other rows settles nothing.
    monitor.send([0.5] * 20, ids=range(20), times=[day] * 20)
    monitor.send(0.9 * labels[20:], ids=range(20, 200), times=[day] * 180, replace=True)
    assert monitor.check(GATE).verdict == "too_little_data"
