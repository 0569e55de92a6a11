"""The Grafana dashboard's queries, against a real Prometheus. Grafana itself is not run."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest

import fourfold
import support
from fourfold_server import LocalServer
from operations.rig import fetch

GRAFANA = json.loads((Path(__file__).parents[2] / "k8s/monitoring/grafana.json").read_text("utf8"))
SIZE = 400
CLASSES = ["a", "b", "c"]
MONITORS = ["binary", "multiclass", "multilabel", "ranking", "regression"]
# For each row, the monitors for which every one of its queries must have data.
ROWS = {
    "All monitors": MONITORS[:1],
    "$monitor: health": MONITORS,
    "$monitor: segments": MONITORS,
    "$monitor: versions": MONITORS,
    "Binary and multi-class": MONITORS[:2],
    "Each class": MONITORS[:3],
    "Cost of decisions": MONITORS[:2],
    "Binary: threshold": ["binary"],
    "Multi-class: top K": ["multiclass"],
    "Multi-label": ["multilabel"],
    "Ranking": ["ranking"],
    "Regression": ["regression"],
}


def panels_by_row():
    rows = {}
    for panel in GRAFANA["panels"]:
        if panel["type"] == "row":
            panels = rows[panel["title"]] = list(panel.get("panels", []))
        else:
            panels.append(panel)
    return rows


def send_simulated_rows(client):
    """Each monitor's gate passes, but for the binary one's in FR."""
    random = np.random.default_rng(0)
    country, version = random.choice(["DE", "FR"], SIZE), random.choice(["1", "2"], SIZE)
    scores, shares = random.random(SIZE), random.dirichlet([1, 1, 1], SIZE)
    by_class = dict(zip(CLASSES, shares.T, strict=True))
    segments = {"country": country, "version": version}

    def monitor(name, gate, **settings):
        gauges = {"segments": ["country"], "windows": ["24h", "all"], "max_series": 5_000}
        if name != "ranking":
            settings["reference"] = {"where": {"country": "DE"}}
        client.apply_monitor(name, kind=name, gates=[gate], gauges=gauges, **settings)
        return client.monitor(name)

    labels = np.where(country == "DE", scores, random.random(SIZE)) > 0.5
    binary = monitor("binary", "roc_auc>=0.62", costs={"fp": 1, "fn": 5})
    binary.send(scores, labels, segments=segments)
    teams = monitor("multiclass", "accuracy>=0", classes=CLASSES, cost_matrix={"a": {"b": 2}})
    teams.send(class_scores=by_class, labels=random.choice(CLASSES, SIZE), segments=segments)
    sets = [random.choice(CLASSES, row % 3, replace=False).tolist() for row in range(SIZE)]
    tags = monitor("multilabel", "f1_micro>=0", classes=CLASSES, costs={"fp": 1, "fn": 2})
    tags.send(class_scores=by_class, labels=sets, segments=segments)
    search = monitor("ranking", "mrr>=0")
    search.send_lists(relevance=random.integers(2, size=(SIZE, 8)), segments=segments)
    minutes = monitor("regression", "mae<=9", costs={"over": 1, "under": 2})
    minutes.send(scores, 1 + scores + random.random(SIZE), segments=segments)


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Gives the labels of a query's series. One server is scraped twice, as two replicas."""
    folder, address = tmp_path_factory.mktemp("grafana"), f"127.0.0.1:{support.free_port()}"
    with ExitStack() as stack:
        server = stack.enter_context(LocalServer())
        send_simulated_rows(stack.enter_context(fourfold.Client(server.address)))
        target = server.http_url.removeprefix("http://")
        replicas = [{"targets": [target], "labels": {"pod": pod}} for pod in "ab"]
        job = {"job_name": "fourfold", "scrape_interval": "2s", "static_configs": replicas}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        options = [f"--web.listen-address={address}", "--storage.tsdb.path=data"]
        command = [support.program("prometheus"), "--config.file=prometheus.yml", *options]
        process = subprocess.Popen([*command, "--log.level=warn"], cwd=folder)
        stack.callback(stack.enter_context(process).kill)

        def ask(query, monitor=""):
            values = {"monitor": monitor, "window": "24h", "version_key": "version"}
            values["__rate_interval"] = "1m"
            query = re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], query)
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            answer = fetch(f"http://{address}/api/v1/query", urlencode({"query": query}), form)
            assert answer.status == 200, answer.text
            return [each["metric"] for each in answer.json["data"]["result"]]

        def has_every_monitor_twice():
            try:
                query = 'count_over_time(fourfold_verdict{window="all",verdict="pass"}[1m]) >= 2'
                return len(ask(query)) == 2 * len(MONITORS)
            except OSError, AssertionError:
                return False

        support.wait_until(has_every_monitor_twice, 60)
        yield ask


def test_the_queries_have_data_for_each_task_and_lead_to_the_failing_segment(ask):
    rows = panels_by_row()
    assert list(rows) == list(ROWS)
    for title, panels in rows.items():
        for target in (target for panel in panels for target in panel["targets"]):
            for monitor in ROWS[title]:
                series = ask(target["expr"], monitor)
                assert series, (monitor, target)
                assert not any("pod" in labels for labels in series), target
                if legend := target.get("legendFormat"):
                    keys = re.findall(r"{{(\w+)}}", legend)
                    names = {tuple(labels[key] for key in keys) for labels in series}
                    assert len(names) == len(series), f"{monitor} has lines of one name: {target}"

    verdicts, failures, *_ = (ask(panel["targets"][0]["expr"]) for panel in rows["All monitors"])
    expected = {(name, "fail" if name == "binary" else "pass") for name in MONITORS}
    assert {(each["monitor"], each["verdict"]) for each in verdicts} == expected
    assert {(each["monitor"], each["segment"]) for each in failures} == {("binary", "FR")}

    for variable in (each for each in GRAFANA["templating"]["list"] if each["type"] == "query"):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert len(ask(f"count by ({label}) ({series})", "ranking")) > 1
