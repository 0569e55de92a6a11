"""Time, segments, and what upkeep does to a large store."""

from datetime import UTC, datetime

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fourfold
from fourfold_server import LocalServer
from fourfold_server.store import connect, counts

HOUR, DAY = 3_600, 86_400


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def stored(store, sql):
    database = connect(store, read_only=True)
    with database.read() as transaction:
        (value,) = transaction.one(sql)
    database.close()
    return value


def test_batching_labelling_and_roll_ups_leave_binned_results_identical(store, clock, monkeypatch):
    monkeypatch.setattr(counts, "_ENTRIES_PER_SHARD", 200)
    random = np.random.default_rng(2)
    truth = random.random(30_000) < 0.2
    scores = 1 / (1 + np.exp(-random.normal(3 * truth - 4, 2)))
    shop = random.integers(0, 40, len(truth))
    times = clock() - random.random(len(truth)) ** 4 * 12 * DAY
    ids = np.arange(len(truth))

    def answers(client, name):
        report = client.monitor(name).report(by="shop")
        one_shop = client.monitor(name).report(where={"shop": 7})
        return [part.message.metrics for part in (report, one_shop, *report.slices)]

    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        for name in ("whole", "pieces"):
            client.apply_monitor(name, kind="binary", max_bins=128)
        client.monitor("whole").send(scores, truth, segments={"shop": shop})
        expected = answers(client, "whole")
        pieces = client.monitor("pieces")
        for rows in np.array_split(random.permutation(ids), 4):
            pieces.send(scores[rows], ids=rows, times=times[rows], segments={"shop": shop[rows]})
            pieces.send_labels(rows[::3], ~truth[rows[::3]])
            answers(client, "pieces")
            clock.advance(2 * HOUR)
            server.run_upkeep()
        pieces.send_labels(ids, truth)
        assert answers(client, "pieces") == expected
        clock.advance(9 * DAY)
        server.run_upkeep()
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        assert answers(client, "pieces") == expected
    auc = expected[0]["roc_auc"]
    assert auc.bound_low < roc_auc_score(truth, scores) < auc.bound_high
    assert stored(store, "SELECT count(*) FROM journal") == 0
    assert (
        stored(store, "SELECT count(DISTINCT shard) FROM blocks") == 5
    )  # Pooled, mixed and three.
    assert stored(store, "SELECT count(DISTINCT bucket) FROM blocks") <= 14


def test_expiry_and_deletion_give_the_room_back(store, server, client, clock):
    for name in ("kept", "deleted"):
        client.monitor(name).send(np.full(30_000, 0.5), ids=np.arange(30_000))
    pages = stored(store, "SELECT count(*) FROM id_pages")
    client.delete_monitor("deleted")
    server.run_upkeep()
    assert stored(store, "SELECT count(*) FROM id_pages") == pages / 2 > 0
    assert stored(store, "SELECT count(*) FROM id_spaces") == 1
    clock.advance(91 * DAY)
    server.run_upkeep()
    for table in ("id_pages", "producers", "deleted"):
        assert stored(store, f"SELECT count(*) FROM {table}") == 0
    assert client.monitor("kept").report().predictions == 30_000


def test_a_range_snaps_outward_to_buckets_and_says_so(client, clock):
    today = int(clock()) // DAY * DAY
    old, recent = today - 20 * DAY, today - 2 * DAY
    shop = client.monitor("shop")
    shop.send([0.5] * 4, times=[old + 5, old + 20 * HOUR, recent + 10, recent + HOUR])
    report = shop.report(since=moment(old + HOUR), until=moment(recent + 60))
    assert (report.start, report.end) == (moment(old), moment(recent + HOUR))
    assert report.predictions == 3
    weeks = shop.report(every="7d").slices
    assert {week.start.weekday() for week in weeks} == {0}
    assert [week.predictions for week in weeks] == [2, 2]


def test_a_slice_is_mature_once_its_labels_have_had_time(client, clock):
    client.apply_monitor("fraud", label_delay="3d")
    fraud = client.monitor("fraud")
    fraud.send([0.5, 0.5], times=[clock() - 5 * DAY, clock() - DAY])
    report = fraud.report(every="1d")
    assert [part.mature for part in (*report.slices, report)] == [True, False, False]


def test_mature_rows_are_added_to_a_selection_as_time_passes(client, server, clock):
    clock.advance(HOUR + 30 - clock() % HOUR)
    client.apply_monitor(
        "fraud", kind="binary", label_delay="10m", silence={"after": "20m", "label": "0"}
    )
    fraud = client.monitor("fraud")
    fraud.send([0.5] * 60, times=clock() - 60 * np.arange(60))
    for minutes, mature, silent in [(0, 49, 39), (5, 54, 44), (12, 60, 56), (300, 60, 60)]:
        clock.advance(60 * minutes)
        server.run_upkeep()
        report = fraud.report(mature=True)
        assert (report.predictions, report.labelled, report.mature) == (mature, silent, True)


@pytest.mark.parametrize(
    ("decay", "factor"),
    [
        ({"half_life": "10d"}, lambda days: 0.5 ** (days / 10)),
        ({"log_decay": True}, lambda days: 1 / (1 + np.log1p(days))),
    ],
)
def test_decay_weighs_each_bucket_by_its_age(client, clock, decay, factor):
    until = int(clock()) // DAY * DAY - 10 * DAY
    random = np.random.default_rng(3)
    days = random.integers(0, 60, 500) + 0.5
    truth, scores = random.integers(0, 2, 500), random.random(500)
    shop = client.monitor("shop")
    shop.send(scores, truth, times=until - days * DAY)
    report = shop.report(until=moment(until), **decay)
    expected = roc_auc_score(truth, scores, sample_weight=factor(days))
    assert report["roc_auc"] == pytest.approx(expected, abs=1e-12)
    assert report["tp"] == pytest.approx(factor(days)[(truth == 1) & (scores >= 0.5)].sum())
    assert report.predictions == 500


def test_past_the_cap_segments_share_the_overflow_and_the_total_holds(client):
    client.apply_monitor("shop", max_segments=2)
    shop = client.monitor("shop")
    shop.send([0.5] * 5, segments={"city": ["e", "d", "c", "b", "a"]})
    report = shop.report(by="city")
    by_city = {part.segments["city"]: part.predictions for part in report.slices}
    assert by_city == {"e": 1, "d": 1, "(overflow)": 3}
    assert (report.predictions, report.status.overflowed) == (5, 3)


def test_filters_combine_and_a_missing_key_is_the_empty_value(client):
    shop = client.monitor("shop")
    shop.send([0.5] * 3, segments={"city": ["a", "a", "b"], "app": ["x", "y", "x"]})
    shop.send([0.5] * 4, segments={"city": "a"})
    shop.send([0.5] * 8)
    assert shop.report(where={"city": "a", "app": "x"}).predictions == 1
    assert shop.report(where={"city": "nowhere"}).predictions == 0
    assert shop.report(where={"app": ""}).predictions == 12
    slices = shop.report(where={"city": "a"}, by="app").slices
    assert [(part.segments["app"], part.predictions) for part in slices] == [
        ("", 4),
        ("x", 1),
        ("y", 1),
    ]
    with pytest.raises(fourfold.Error, match="no segment key 'cty'; its keys are 'app', 'city'"):
        shop.report(by="cty")


def test_weights_and_amounts_can_start_after_the_first_report(client):
    shop = client.monitor("shop")
    for columns in ({}, {"amounts": [7, 0] * 9}, {"weights": [3, 1]}, {}):
        pairs = len(columns.get("amounts", [0, 0])) // 2
        shop.send([0.4, 0.6] * pairs, [1, 0] * pairs, **columns)
        report = shop.report(cost_fn=1, cost_fn_share=1)
    assert (report["fn"], report["cost"]) == (14, 14 + 9 * 7)


def test_a_report_includes_rows_that_left_the_journal_since_the_last_one(client, server, clock):
    shop = client.monitor("shop")
    shop.send([0.5])
    assert shop.report().predictions == 1
    shop.send([0.5, 0.5])
    clock.advance(HOUR)
    server.run_upkeep()
    assert shop.report().predictions == 3


def test_silence_reaches_rows_that_were_rolled_up_since_the_last_report(client, server, clock):
    clock.advance(HOUR + 1_800 - clock() % HOUR)
    client.apply_monitor("shop", kind="binary", silence={"after": "10m", "label": "0"})
    shop = client.monitor("shop")
    shop.send([0.5, 0.5], times=[clock() - 1_200, clock()])
    assert shop.report().labelled == 1
    clock.advance(5 * HOUR)
    server.run_upkeep()
    assert shop.report().labelled == 2


def test_a_clock_that_was_far_ahead_does_not_coarsen_time_for_good(client, clock):
    shop = client.monitor("shop")
    clock.advance(30 * DAY)
    shop.send([0.5], times=[clock() - 31 * DAY])
    clock.advance(-30 * DAY)
    shop.send([0.5, 0.5], times=[clock() - 2 * HOUR, clock()])
    assert shop.report(since="1h").predictions == 1


def test_lists_that_each_have_their_own_cell_are_all_counted(client, server, clock):
    rows = np.arange(20_000)
    relevance = np.column_stack([rows % 2, 1 - rows % 2])
    feed = client.monitor("feed")
    feed.send_lists(None, relevance, times=clock() - rows // 200 * HOUR, segments={"k": rows % 200})
    server.run_upkeep()
    report = feed.report(by="k")
    assert (report.predictions, report["mrr"]) == (20_000, 0.75)
    assert {part["mrr"] for part in report.slices} == {0.5, 1}
