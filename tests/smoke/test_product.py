"""Each part of the installed product, once, through its real programs. The rows are simulated."""

import json
import math
import random
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import fourfold
import support

HERE = Path(__file__).parent
STATIC = HERE.parents[1] / "server/fourfold_server/api/dashboard/static"

RANDOM = random.Random(0)
SCORES = [RANDOM.randrange(100) / 100 for _ in range(400)]
LABELS = [int(RANDOM.random() < score) for score in SCORES]
COUNTRIES = [RANDOM.choice(["DE", "FR"]) for _ in SCORES]
IDS = [UUID(int=row + 1) for row in range(len(SCORES))]
POSITIVES = [score for score, label in zip(SCORES, LABELS, strict=True) if label]
NEGATIVES = [score for score, label in zip(SCORES, LABELS, strict=True) if not label]
PAIRS = [(high > low) + (high == low) / 2 for high in POSITIVES for low in NEGATIVES]
AUC = pytest.approx(sum(PAIRS) / len(PAIRS))


def run(*arguments):
    done = subprocess.run([support.FOURFOLD, *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def fetch(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request, timeout=30) as response:
        return response.read()


@pytest.fixture(scope="module")
def client(server):
    with fourfold.Client(server.address) as connected:
        yield connected


@pytest.fixture(scope="module")
def fraud(client):
    """Predictions logged one by one, whose labels came later."""
    client.apply_monitor("fraud", gates=["roc_auc>=0.6"])
    monitor = client.monitor("fraud")
    for id_, score, country in zip(IDS, SCORES, COUNTRIES, strict=True):
        monitor.log(score, id=id_, segments={"country": country})
    assert client.flush()
    assert monitor.send_labels(IDS, LABELS).accepted == len(IDS)
    return monitor


def test_late_labels_find_their_predictions(fraud):
    report = fraud.report(since="1d", by="country", bootstrap=True)
    assert report["roc_auc"] == AUC
    assert {one.segments["country"]: one.labelled for one in report.slices} == {
        country: COUNTRIES.count(country) for country in ("DE", "FR")
    }


def test_late_judgements_find_their_list(client):
    search = client.monitor("search")
    client.apply_monitor("search", ranking={"cutoffs": [2]})
    search.log_list(["a", "b", "c"], id="query")
    assert client.flush()
    search.judge("query", "b", 1)
    assert client.flush()
    assert search.report()["ndcg@2"] == pytest.approx(1 / math.log2(3))


def test_many_classes(client):
    tickets = client.monitor("tickets")
    scores = {"a": [0.8, 0.1, 0.5], "b": [0.1, 0.7, 0.2], "c": [0.1, 0.2, 0.3]}
    tickets.send(class_scores=scores, labels=["a", "b", "c"])
    assert tickets.report()["accuracy"] == pytest.approx(2 / 3)


def test_report_and_threshold_commands(server, fraud):
    def cost(threshold):
        return sum(s >= threshold for s in NEGATIVES) + 5 * sum(s < threshold for s in POSITIVES)

    at = ["fraud", "--server", server.address]
    report = json.loads(run("report", *at, "--json"))
    assert report["total"]["metrics"]["roc_auc"]["value"] == AUC
    assert "roc_auc" in run("report", *at, "--by", "country")
    advice = json.loads(run("threshold", *at, "--cost-fp", 1, "--cost-fn", 5, "--json"))
    assert cost(advice["best"]["threshold"]) == min(map(cost, SCORES))


def test_parquet_predictions_and_csv_labels(server, client, tmp_path):
    ids = pa.array([id_.bytes for id_ in IDS], pa.uuid())
    pq.write_table(pa.table({"id": ids, "score": SCORES}), tmp_path / "scores.parquet")
    lines = [f"{id_},{label}" for id_, label in zip(IDS, LABELS, strict=True)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *lines]))
    run("send", "parquet", tmp_path / "scores.parquet", "--id", "id", "--server", server.address)
    run("label", "parquet", tmp_path / "labels.csv", "--server", server.address)
    assert client.monitor("parquet").report()["roc_auc"] == AUC


def test_uuids_in_parquet_without_arrows_metadata(server, client):
    """As databases write them. The file has the first four IDS, scored 0.1, 0.4, 0.35 and 0.8."""
    run("send", "uuids", HERE / "uuid-ids.parquet", "--id", "id", "--server", server.address)
    client.monitor("uuids").send_labels(IDS[:4], [0, 0, 1, 1])
    assert client.monitor("uuids").report()["roc_auc"] == 0.75


def test_csv_predictions(server, client, tmp_path):
    lines = [f"{score},{label},2 Jan 2024" for score, label in zip(SCORES, LABELS, strict=True)]
    (tmp_path / "scores.csv").write_text("\n".join(["score,label,at", *lines]))
    run("send", "csv", tmp_path / "scores.csv", "--time", "at", "--server", server.address)
    assert client.monitor("csv").report(until="2024-03-01T00:00:00Z")["roc_auc"] == AUC


def test_json_over_http(server, fraud):
    url = f"{server.http_url}/fourfold.v1.MetricsService/GetReport"
    report = json.loads(fetch(url, {"selection": {"monitor": "fraud"}}))
    assert report["total"]["metrics"]["roc_auc"]["value"] == AUC
    assert report["status"]["rejected"] == 0


def test_gauges(server, fraud):
    def exported():
        families = text_string_to_metric_families(fetch(f"{server.http_url}/metrics").decode())
        samples = (sample for family in families for sample in family.samples)
        return [
            sample.value
            for sample in samples
            if sample.name == "fourfold_roc_auc" and sample.labels["monitor"] == "fraud"
        ]

    assert AUC in support.wait_until(exported)


def test_health_and_reflection(server):
    with support.channel_to(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        request = reflection_pb2.ServerReflectionRequest(
            file_containing_symbol="fourfold.v1.MetricsService"
        )
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        (answer,) = stub.ServerReflectionInfo(iter([request]))
        assert b"GetReport" in answer.file_descriptor_response.file_descriptor_proto[0]


def test_the_dashboards_files_are_installed(server):
    assert fetch(server.http_url) == (STATIC / "index.html").read_bytes()
    for path in (*STATIC.rglob("*.js"), *STATIC.rglob("*.css")):
        assert fetch(f"{server.http_url}/static/{path.relative_to(STATIC)}") == path.read_bytes()


def test_ids_expire_and_a_monitor_is_deleted(server, client):
    client.apply_monitor("brief", id_retention="1s")
    brief = client.monitor("brief")
    brief.send(SCORES, ids=IDS)
    brief.send_labels(["never predicted"], [1])
    support.wait_until(lambda: brief.report().status.expired_labels == 1, seconds=60)
    status = brief.report().status
    assert (status.predictions, status.waiting) == (len(IDS), 0)
    run("monitor", "delete", "brief", "--yes", "--server", server.address)
    with pytest.raises(fourfold.NotFound):
        brief.report()


def test_backup_and_restore(store, fraud, tmp_path):
    run("backup", tmp_path / "backup", "--store", store)
    copy = support.ServerProcess(tmp_path)
    run("restore", tmp_path / "backup", "--store", copy.store)
    with copy, fourfold.Client(copy.address) as client:
        assert client.monitor("fraud").report()["roc_auc"] == AUC
        assert client.monitor("fraud").send(SCORES, ids=IDS).duplicates == len(IDS)
