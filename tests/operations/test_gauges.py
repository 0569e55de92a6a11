"""What a scrape shows."""

import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers import gauge_names, gauges
from fourfold_server.api.monitor_gauges import MonitorGauges
from fourfold_server.tasks.registry import all_metrics
from operations.rig import RPC, Scrape, fetch
from operations.traffic import declare_and_send


def test_gauges_equal_the_reports_and_cover_the_catalogue(server, client, stub):
    declare_and_send(client)
    scrape = Scrape(server)

    def check(prefix, rows, **labels):
        for written, value in rows.metrics.items():
            name, _, cutoff = written.partition("@")
            name = "top_k_accuracy" if (name, bool(cutoff)) == ("accuracy", True) else name
            found = scrape.find(prefix + name, **labels, **({"cutoff": cutoff} if cutoff else {}))
            found = [s for s in found if s.labels.get("cutoff", "all") == (cutoff or "all")]
            if name == "blend":
                found = scrape.find(f"{prefix}composite", name=name, **labels)
            expected = [pytest.approx(value.value)] if value.HasField("value") else []
            assert [sample.value for sample in found] == expected, (written, labels)
        for each in getattr(rows, "classes", ()):
            check(f"{prefix}class_", each, **labels, **{"class": each.name})

    for monitor in ("fraud", "animals", "tags", "eta", "search"):
        report = stub.GetReport(pb.GetReportRequest(selection={"monitor": monitor}, by=["country"]))
        check("", report.total, monitor=monitor, window="all")
        for part in report.slices:
            segment = {"segment_key": "country", "segment": part.segments["country"]}
            check("segment_", part, monitor=monitor, window="all", **segment)
    names = {sample.name.removeprefix("fourfold_") for sample in scrape.samples}
    assert {f"class_{m.name}" if m.per_class else m.gauge for m in all_metrics()} - names == {
        "abstain_rate",
        "class_scored",
    }
    assert gauge_names.OF_MONITOR.keys() | gauge_names.OF_SLICE.keys() <= names | {
        "gauges_age_seconds",
        "threshold_version",
        # tests/advice/ has these.
        *("best_review_threshold", "mature_predictions", "outcomes_hidden"),
    }


def test_each_multi_label_class_has_the_gauge_of_its_best_threshold(server, client):
    declare_and_send(client)
    scrape, best = Scrape(server), client.monitor("tags").threshold(class_name="spam").best
    for field in ("threshold", "cost"):
        found = scrape.value(f"class_best_{field}", window="all", **{"class": "spam"})
        assert found == getattr(best, field)
    assert not scrape.find("best_threshold", monitor="tags") + scrape.find(
        "confusion", monitor="tags"
    )


def test_the_reference_lists_every_series_outside_the_catalogue(server, client):
    client.list_monitors()
    page = (Path(__file__).parents[2] / "docs/gauges.md").read_text()
    of_process = re.findall(r"^# TYPE fourfold_(\w+)", Scrape(server).text, re.MULTILINE)
    names = {*gauge_names.OF_REPLICA, *gauge_names.OF_MONITOR, *gauge_names.OF_SLICE, *of_process}
    assert names - set(re.findall(r"`fourfold_(\w+)", page)) == set()


def test_windows_and_segments_equal_scikit_learn(server, client, clock):
    random = np.random.default_rng(0)
    scores, country = random.random(900), random.choice(["DE", "FR"], 900)
    labels, age = (random.random(900) < scores).astype(int), random.choice([0, 7_200, 9e5], 900)
    client.apply_monitor("m", gauges={"segments": ["country", "not seen yet"]})
    client.monitor("m").send(scores, labels, times=clock() - age, segments={"country": country})
    scrape = Scrape(server)
    for window, rows in (("1h", age < 3_600), ("24h", age < 86_400), ("all", age >= 0)):
        auc = roc_auc_score(labels[rows], scores[rows])
        assert scrape.value("roc_auc", window=window) == pytest.approx(auc, abs=1e-12)
        rows = rows & (country == "DE")
        recall = recall_score(labels[rows], scores[rows] >= 0.5)
        assert scrape.value("segment_recall", window=window, segment="DE") == pytest.approx(recall)
    assert sum(s.value for s in scrape.find("predictions", window="all")) == 900
    assert sum(s.value for s in scrape.find("segment_predictions", window="all")) == 900

    clock.advance(2 * 3_600)
    scrape = Scrape(server)
    assert scrape.value("predictions", window="1h") == 0
    assert {sample.labels["window"] for sample in scrape.find("roc_auc")} == {"24h", "all"}


def test_a_label_delay_shifts_the_windows_of_labels_back(server, client, clock):
    client.apply_monitor("m", label_delay="3h")
    client.monitor("m").send([0.9] * 3, times=[clock(), clock(), clock() - 3.6 * 3_600])
    scrape = Scrape(server)
    assert [sample.value for sample in scrape.find("mature_predictions")] == [1, 1, 1]
    assert [sample.value for sample in scrape.find("predictions")] == [2, 3, 3]


def test_drift_does_not_wait_for_the_label_delay(server, client):
    scores = np.linspace(0, 1, 200)
    client.monitor("test set").send(scores, scores > 0.5)
    client.apply_monitor(
        "m",
        label_delay="30d",
        reference={"monitor": "test set"},
        gates=["psi<=0.25", "accuracy>=0"],
        gauges={"segments": ["k"]},
    )
    client.monitor("m").send(scores**4, scores > 0.5, segments={"k": ["a"] * 200})
    scrape, labels = Scrape(server), {"monitor": "m", "window": "1h"}
    assert scrape.value("mature_predictions", **labels) == 0
    assert scrape.value("drift_predictions", **labels) == 200
    assert scrape.value("psi", **labels) == pytest.approx(client.monitor("m").report()["psi"])
    for prefix in ("", "segment_"):
        gates = [s.labels for s in scrape.find(f"{prefix}gate", **labels) if s.value]
        assert [each["verdict"] for each in gates] == ["fail", "too_little_data"]
        assert scrape.value(f"{prefix}verdict", verdict="fail", **labels) == 1


def test_one_class_has_no_auc_gauge(server, client):
    client.monitor("m").send([0.1, 0.2], [0, 0])
    scrape = Scrape(server)
    assert scrape.value("tn", window="all") == 2
    assert not scrape.find("roc_auc")


def test_a_deleted_monitor_is_gone_at_the_next_scrape(server, client):
    client.monitor("m").send([0.1, 0.9], [0, 1])
    assert 'fourfold_roc_auc{monitor="m",window="all"} 1.0\n' in Scrape(server).text
    client.delete_monitor("m")
    assert not Scrape(server).find(monitor="m")


def test_costs_and_gates(server, client):
    gates = [{"metric": "recall", "at_least": 0.6, "min_support": rows} for rows in (1, 1, 99)]
    client.apply_monitor("m", costs={"fp": 1, "fn": 5}, gates=gates, gauges={"windows": ["all"]})
    client.monitor("m").send([0.2, 0.7, 0.1, 0.4, 0.5], [1, 1, 0, 0, 0])
    scrape = Scrape(server)
    assert (scrape.value("best_threshold"), scrape.value("best_cost")) == (0.2, 2)
    assert (scrape.value("current_threshold"), scrape.value("current_cost")) == (0.5, 6)
    assert {s.labels["gate"]: s.labels["verdict"] for s in scrape.find("gate") if s.value} == {
        "recall>=0.6,min_support=1": "fail",
        "recall>=0.6,min_support=99": "too_little_data",
    }
    assert [s.labels["verdict"] for s in scrape.find("verdict") if s.value] == ["fail"]


@pytest.mark.parametrize("budget", [2, 200, 500])
def test_the_budget_keeps_gates_then_totals_then_the_largest_segments(server, client, budget):
    settings = {"segments": ["shop"], "max_series": budget}
    client.apply_monitor("m", gates=[{"metric": "f1", "at_least": 0.5}], gauges=settings)
    shops = [str(size) for size in range(2, 30) for _ in range(size)]
    labels = np.arange(len(shops)) % 2
    client.monitor("m").send(labels * 0.8, labels, segments={"shop": shops})
    scrape = Scrape(server)
    assert len(scrape.find(monitor="m")) <= budget
    assert scrape.value("gauges_cut") == 1
    assert (
        len(scrape.find("gate", verdict="pass")) == len(scrape.find("roc_auc")) == 3 * (budget > 2)
    )
    kept = {sample.labels["segment"] for sample in scrape.find("segment_roc_auc")}
    assert kept == {str(29 - rank) for rank in range(len(kept))}
    assert bool(kept) == (budget == 500)


def test_names_stay_text(server, client):
    name = 'a"} 1 \\n {\\ é'
    client.apply_monitor(name, classes=[name, "b", "c"], gauges={"segments": [name]})
    client.monitor(name).send(predicted=[name], labels=[name], segments={name: [name]})
    labels = {"monitor": name, "segment_key": name, "segment": name, "class": name}
    assert Scrape(server).value("segment_class_recall", window="all", **labels) == 1


def test_one_monitor_cannot_spoil_the_scrape(server, client, monkeypatch):
    def broken_for_one(result, rows):
        if result.monitor.name == "broken":
            raise ZeroDivisionError

    monkeypatch.setattr(gauges, "best_threshold", broken_for_one)
    client.apply_monitor("empty", gates=[{"metric": "f1", "at_least": 0.5}])
    client.apply_monitor("orphan", reference={"monitor": "absent"})
    for name in ("broken", "orphan"):
        client.monitor(name).send([0.1, 0.9], [0, 1])
    scrape = Scrape(server)
    up = {sample.labels["monitor"]: sample.value for sample in scrape.find("monitor_up")}
    assert up == {"broken": 0, "empty": 1, "orphan": 1}
    assert scrape.value("rows_accepted_total", monitor="broken") == 2
    assert scrape.value("roc_auc", window="all") == 1
    assert not scrape.find("psi")


def test_a_monitor_that_was_taken_over_is_left_to_its_new_thread(server, client, monkeypatch):
    go_on, finished, computed = threading.Event(), threading.Semaphore(0), []
    compute_now = MonitorGauges._compute_now

    def slow_for_one(result, rows):
        computed.append(result.monitor.name)
        if result.monitor.name == "a slow one":
            go_on.wait(60)

    def counted(*arguments):
        compute_now(*arguments)
        finished.release()

    monkeypatch.setattr(gauges, "best_threshold", slow_for_one)
    monkeypatch.setattr(MonitorGauges, "_compute_now", counted)
    for name in ("a slow one", "quick"):
        client.monitor(name).send([0.1, 0.9], [0, 1])
    try:
        Scrape(server, {"X-Prometheus-Scrape-Timeout-Seconds": "3"})
    finally:
        go_on.set()
    assert all(finished.acquire(timeout=30) for _ in range(2))
    assert computed.count("quick") == computed.count("a slow one")


def test_a_slow_monitor_costs_only_itself(server, client, monkeypatch):
    go_on = threading.Event()

    def slow_for_one(result, rows):
        if result.monitor.name == "a slow one":
            go_on.wait(60)

    def scrape():
        return Scrape(server, {"X-Prometheus-Scrape-Timeout-Seconds": "3"})

    monkeypatch.setattr(gauges, "best_threshold", slow_for_one)
    for name in ("a quick one", "a slow one", "quick"):  # They share a turn, in this order.
        client.monitor(name).send([0.1, 0.9], [0, 1])
    try:
        for rows in (2, 3):  # It has no gauges to fall back on, and says so.
            found = scrape()
            for name in ("a quick one", "quick"):
                assert found.value("predictions", monitor=name, window="all") == rows
                client.monitor(name).send([0.5])
            assert found.value("monitor_up", monitor="a slow one") == 0
            assert found.value("rows_accepted_total", monitor="a slow one") == 2
    finally:
        go_on.set()
    support.wait_until(lambda: scrape().value("monitor_up", monitor="a slow one"))


def test_a_scrape_takes_the_previous_gauges_of_a_costly_monitor(server, client, monkeypatch):
    go_on = threading.Event()

    def costly(result, rows):
        while time.thread_time() < 0.6:
            pass
        if rows.tally.predictions > 2:
            go_on.wait(60)

    monkeypatch.setattr(gauges, "best_threshold", costly)
    client.monitor("m").send([0.1, 0.9], [0, 1])
    assert not Scrape(server).find("gauges_age_seconds")
    client.monitor("m").send([0.5])
    try:
        scrape = Scrape(server, {"X-Prometheus-Scrape-Timeout-Seconds": "600"})
    finally:
        go_on.set()
    assert scrape.value("predictions", window="all") == 2
    assert (scrape.value("monitor_up"), scrape.value("rows_accepted_total")) == (1, 3)
    assert scrape.value("gauges_age_seconds") > 0
    support.wait_until(lambda: Scrape(server).value("predictions", window="all") == 3)


def test_the_services_own_health(server, client, clock):
    ids = {
        "ids": ["a", "a", "b", "c"],
        "scores": [0.9, 0.9, 0.1, "NaN"],
        "times": [clock() - 600] * 4,
    }
    labels = {"ids": ["a", "y", "z"], "labels": {"values": ["1"] * 3}}
    for rows in ({"predictions": ids, "dropped": 7}, {"labels": labels}):
        fetch(f"{server.http_url}{RPC}Send", {"batch": {"monitor": "m", **rows}})
    fetch(f"{server.http_url}{RPC}GetMonitor", {"name": "absent"})
    client.get_monitor("m")
    scrape = Scrape(server)
    counts = {"accepted": 6, "rejected": 1, "dropped": 7, "duplicate": 1}
    assert {name: scrape.value(f"rows_{name}_total") for name in counts} == counts
    assert (scrape.value("waiting_ids"), scrape.value("unmatched_labels")) == (1, 2)
    assert scrape.value("label_lag_median_seconds") == pytest.approx(600, rel=0.2)
    assert scrape.value("last_label_timestamp_seconds") == pytest.approx(clock(), abs=60)
    assert scrape.value("commit_duration_seconds_count") == 2
    assert scrape.value("request_duration_seconds_count", method="GetMonitor") == 2
    assert scrape.value("requests_total", method="GetMonitor", code="NOT_FOUND") == 1
    assert (scrape.value("in_flight_bytes"), scrape.value("store_up")) == (0, 1)


def test_versions_get_gauges_and_thresholds_are_for_the_one_in_service(server, client, clock):
    client.apply_monitor("m", costs={"fp": 1, "fn": 5}, gauges={"segments": ["shop"]})
    scores = np.linspace(0, 1, 301)
    labels, ids = scores >= 0.25, [str(i) for i in range(301)]

    def send(version, scale, age, **columns):
        segments, times = {"version": version, "shop": "a"}, [clock() - age] * 301
        client.monitor("m").send(scale * scores, labels, segments=segments, times=times, **columns)

    send("1", 1, 7_200)
    assert not Scrape(server).find(segment_key="version")
    send("2", 1_000, 0, ids=ids)
    send("shadow", -1, 0, ids=ids)
    scrape = Scrape(server)

    def by_version(name):
        found = scrape.find(name, window="all", segment_key="version")
        return {sample.labels["segment"]: sample.value for sample in found}

    assert by_version("segment_roc_auc") == {"1": 1, "2": 1, "shadow": 0}
    assert [by_version("segment_best_threshold")[version] for version in "12"] == [0.25, 250]
    assert scrape.value("roc_auc_stratified", window="all", segment_key="version") == 1
    for found in (scrape.find("roc_auc"), scrape.find("segment_roc_auc", segment="a")):
        assert [sample.labels["window"] for sample in found] == ["1h"]
    assert scrape.value("best_threshold", window="all") == 250
    assert scrape.value("segment_best_threshold", window="all", segment="a") == 250
    assert scrape.value("threshold_version", window="all", version="2") == 1


@pytest.mark.parametrize(("budget", "idle"), [(2_000, {"0", "38", "39"}), (150, set())])
def test_dead_versions_do_not_spend_the_budget(server, client, clock, budget, idle):
    client.apply_monitor("m", gauges={"windows": ["all"], "max_series": budget})
    ages = {"0": 7_200} | {str(i): 400 * 86_400 for i in range(1, 40)} | {"live": 0}
    versions, times = np.repeat([*ages], 2), clock() - np.repeat([*ages.values()], 2)
    client.monitor("m").send(
        [0.1, 0.9] * 41, [0, 1] * 41, segments={"version": versions}, times=times
    )
    scrape = Scrape(server)
    assert {s.labels["segment"] for s in scrape.find("segment_roc_auc")} == {"live", *idle}
    assert scrape.value("gauges_cut") == 0
