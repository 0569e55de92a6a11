"""Segments' slots: which count against the cap, and that replicas agree on their numbers."""

import grpc
import pytest

from fourfold_server import limits
from fourfold_server.store import segments
from store import wire
from store.small_steps import die_after

DAY = 86_400


def by(monitor, key):
    return {part.segments[key]: part.predictions for part in monitor.report(by=key).slices}


@pytest.mark.parametrize("batch", [1, 100])
def test_idle_slots_do_not_count_against_the_cap(client, clock, batch):
    client.apply_monitor("m", max_segments=3)
    monitor, now = client.monitor("m"), clock()
    rows = [(400, "a"), (400, "b"), (400, "c"), (400, "too many then"), (20, "a")]
    rows += [(0, "d"), (0, "e"), (0, "too many now"), (0, "b")]
    for start in range(0, len(rows), batch):
        ages, shops = zip(*rows[start : start + batch], strict=True)
        times = [now - age * DAY for age in ages]
        monitor.send([0.5] * len(shops), times=times, segments={"shop": shops})
    assert by(monitor, "shop") == {"a": 2, "b": 2, "c": 1, "d": 1, "e": 1, "(overflow)": 2}


def test_a_new_version_keeps_its_segments_once_old_versions_are_idle(client, clock):
    client.apply_monitor("m", max_segments=20)
    for number in range(20):
        client.monitor("m", version=number).send([0.5], segments={"country": "DE"})
    clock.advance(370 * DAY)
    (new := client.monitor("m", version="new")).send([0.5], segments={"country": "FR"})
    assert (by(new, "country"), new.report().status.overflowed) == ({"FR": 1}, 0)


def test_idle_slots_have_a_limit_of_their_own(client, clock, monkeypatch):
    monkeypatch.setattr(limits, "SEGMENTS_EVER", 2)
    for shop in "abc":
        client.monitor("m").send([0.5], segments={"shop": shop})
        clock.advance(200 * DAY)
    assert by(client.monitor("m"), "shop") == {"a": 1, "b": 1, "(overflow)": 1}


def test_a_combination_whose_commit_failed_is_forgotten(server, client, stub):
    monitor = client.monitor("m")
    monitor.send([0.5], segments={"shop": "a"})
    rows = {"scores": [0.5], "ids": ["x"], "segments": wire.segments(shop=["undone"])}
    with die_after(server, commits=0), pytest.raises(grpc.RpcError):
        wire.send(stub, "m", predictions=rows)
    assert list(client.get_monitor("m").segments[0].values) == ["a"]
    monitor.send([0.5] * 3, segments={"shop": ["b", "b", "undone"]})
    assert by(monitor, "shop") == {"a": 1, "b": 2, "undone": 1}
    segments._LOGS.clear()  # As another replica reads them.
    assert by(monitor, "shop") == {"a": 1, "b": 2, "undone": 1}
