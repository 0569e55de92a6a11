"""Gates in segments and versions, beside lost rows, and as pages."""

import numpy as np
import pytest

from fourfold.v1 import metrics_pb2 as pb
from operations.rig import Scrape

DAY = 86_400


def send_positives(monitor, caught, missed, **columns):
    columns = {k: v if k == "segments" else [v] * (caught + missed) for k, v in columns.items()}
    monitor.send([0.9] * caught + [0.1] * missed, [1] * (caught + missed), **columns)


def breaches(server):
    found = Scrape(server).find("segment_gate_breached", window="all")
    return [(sample.labels["segment_key"], sample.labels["segment"]) for sample in found]


@pytest.mark.parametrize("max_series", [2_000, 40])
def test_a_gate_fails_in_a_gauge_segment_and_names_it(server, client, max_series):
    gauges = {"segments": ["country"], "max_series": max_series}
    client.apply_monitor("m", gates=["recall>=0.8"], gauges=gauges)
    monitor = client.monitor("m")
    for country, counts in {"DE": (950, 10), "BR": (0, 40), "LI": (0, 3)}.items():
        send_positives(monitor, *counts, segments={"country": country})
    report = monitor.report()
    whole, brazil = report.gates
    assert (report.verdict, whole.verdict, brazil.verdict) == (
        "fail",
        pb.VERDICT_PASS,
        pb.VERDICT_FAIL,
    )
    assert report.findings[0].text == "The gate recall>=0.8 fails in country='BR' (0)."
    assert monitor.check(where_not={"country": "BR"})
    assert breaches(server) == [("country", "BR")]
    assert Scrape(server).value("gate_breached", window="all") == 0


def test_a_gate_fails_in_a_served_version_but_not_in_a_shadow(server, client, clock):
    client.apply_monitor("m", gates=["recall>=0.8"])
    send_positives(client.monitor("m", version="1"), 950, 10)
    send_positives(client.monitor("m", version="shadow", shadow=True), 0, 100)
    assert client.monitor("m").check() and not breaches(server)
    send_positives(client.monitor("m", version="canary"), 0, 40)
    assert dict(client.monitor("m").check().gates[1].segments) == {"version": "canary"}
    assert breaches(server) == [("version", "canary")]
    for _ in range(5):  # It is rolled back, and so stops paging.
        clock.advance(DAY / 4)
        send_positives(client.monitor("m", version="1"), 300, 0, times=clock())
    assert not breaches(server)


def test_rejected_labels_keep_a_gate_from_passing_until_they_are_sent_again(client):
    client.apply_monitor("m", classes=["a", "b", "c"])
    monitor, ids = client.monitor("m"), np.arange(1_000)
    monitor.send(predicted=["a"] * 1_000, ids=ids, times=[1e9] * 1_000)
    monitor.send_labels(ids, ["a"] * 680 + ["b"] * 20 + ["aa"] * 300)
    for rows in ({}, {"until": 1e9 + DAY}):
        check = monitor.check("accuracy>=0.9", **rows)
        assert check["accuracy"] == 680 / 700 and check.verdict == "too_little_data"
        assert check.gates[0].reason.startswith("30.0% of the rows")
    assert monitor.check("accuracy>=0.99").verdict == "fail"
    assert monitor.check("flag_rate[a]>=0.9")
    monitor.send_labels(ids[700:], ["a"] * 300)
    assert monitor.check("accuracy>=0.9")


@pytest.mark.parametrize("silence", [None, {"after": "1d", "label": 0}])
@pytest.mark.parametrize("inline", [False, True])
def test_rejected_labels_of_a_rare_class_count_against_that_class(client, silence, inline):
    client.apply_monitor("m", silence=silence, unobserved="none")
    monitor, labels = client.monitor("m"), ["1"] * 100 + ["chargeback"] * 30 + ["0"] * 9_870
    scores, ids = [0.9] * 100 + [0.1] * 9_900, range(10_000)
    monitor.send(scores, labels if inline else None, ids=ids, times=[1e9] * 10_000)
    if not inline:
        monitor.send_labels(ids, labels)
    assert monitor.check("recall>=0.9").verdict == "too_little_data"
    assert monitor.check("specificity>=0.9")


def test_under_decay_recent_losses_count_for_more(client, clock):
    monitor = client.monitor("m")
    send_positives(monitor, 20_000, 0, times=clock() - 30 * DAY)
    monitor.send([0.9] * 10 + [np.nan] * 90, [1] * 100)
    assert monitor.check("recall>=0.9")
    assert monitor.check("recall>=0.9", half_life="1d").verdict == "too_little_data"


@pytest.mark.parametrize("keys", [["shop", "age"], ["age", "shop"]])
def test_neither_a_tiny_group_nor_another_key_hides_an_unfair_one(server, client, keys):
    client.apply_monitor("m", gates=["recall_ratio>=0.99"], gauges={"segments": keys})
    for age, caught, missed in (("old", 900, 100), ("young", 500, 500), ("unborn", 0, 3)):
        shops = np.arange(caught + missed) % 50 < 24
        send_positives(client.monitor("m"), caught, missed, segments={"age": age, "shop": shops})
    report = client.monitor("m").report()
    assert "age='*' (0.5556)" in report.findings[0].text
    assert Scrape(server).value("gate_breached", window="all") == 1


@pytest.mark.parametrize("trouble", ["rejected", "refused", "dropped", "conflict"])
def test_lost_rows_count_by_time_and_age_out(server, client, stub, clock, trouble):
    client.apply_monitor("m", gates=["recall>=0.8"])
    monitor = client.monitor("m")
    monitor.send([0.9] * 1_000, [1] * 1_000, ids=range(1_000), segments={"k": ["a", "b"] * 500})

    def lose(rows):
        if trouble == "dropped":
            stub.Send(pb.SendRequest(batch={"monitor": "m", "dropped": rows}))
        elif trouble == "refused":
            batch = pb.Batch(monitor="m", predictions={"scores": [0.5] * rows, "weights": [1]})
            assert next(stub.Ingest(iter([pb.IngestRequest(batch=batch)]))).ack.refused
        else:
            monitor.send([np.nan if trouble == "rejected" else 0.2] * rows, ids=range(rows))

    lose(10)
    assert monitor.check() and monitor.check(where={"k": "a"})
    lose(2)
    assert monitor.check().verdict == monitor.check(where={"k": "a"}).verdict == "too_little_data"
    assert Scrape(server).value("verdict", window="24h", verdict="too_little_data") == 1
    clock.advance(2 * DAY)
    send_positives(monitor, 50, 0, times=clock())
    for _ in ("from the journal", "from blocks"):
        verdicts = [part.verdict for part in monitor.report(every="1d").slices]
        assert (verdicts[0], verdicts[-1]) == ("too_little_data", "pass")
        assert Scrape(server).value("verdict", window="24h", verdict="pass") == 1
        clock.advance(1_000)
        server.run_upkeep()


@pytest.mark.parametrize(
    ("recall", "least", "most"), [(0.46, 0, 0), (0.4, 0, 0.03), (0.15, 0.9, 1)]
)
def test_a_steady_model_near_its_gate_seldom_pages_and_a_clear_drop_does(
    server, client, rng, recall, least, most
):
    """Each monitor stands for one day of 60 positives."""
    days = 100
    for day in range(days):
        gauges = {"windows": ["24h"], "max_series": 10}
        client.apply_monitor(f"day {day}", gates=["recall>=0.4"], gauges=gauges)
        caught = rng.binomial(60, recall)
        send_positives(client.monitor(f"day {day}"), caught, 60 - caught)
    scrape = Scrape(server)
    assert least <= sum(sample.value for sample in scrape.find("gate_breached")) / days <= most
    assert sum(sample.value for sample in scrape.find("verdict", verdict="fail")) >= 10


def test_a_metric_with_no_formula_for_its_interval_is_resampled_before_it_pages(
    server, client, calibrated
):
    client.monitor("m").send(*calibrated(300))
    mcc = client.monitor("m").report()["mcc"]
    client.apply_monitor("m", gates=[f"mcc>={mcc + 0.02}", f"mcc>={mcc + 0.3}", "tp>=1000"])
    assert [s.value for s in Scrape(server).find("gate_breached", window="all")] == [0, 1, 1]
