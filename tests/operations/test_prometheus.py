"""The scrape, the alert rules and the Grafana dashboard, against a real Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

import fourfold
import support
from fourfold_server import LocalServer
from operations.rig import Authority, fetch
from operations.traffic import ROWS, declare_and_send

MONITORING = Path(__file__).parents[2] / "k8s/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule["expr"] for group in RULES["groups"] for rule in group["rules"]}
GRAFANA = json.loads((MONITORING / "grafana.json").read_text())
TOKEN = "prometheus-0123456789"


def promtool(*arguments, **options):
    command = [support.program("promtool"), *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr


@pytest.fixture(scope="module")
def ask(tmp_path_factory, postgres):
    """Queries a Prometheus that scrapes two replicas, over TLS and with a token."""
    folder, program = tmp_path_factory.mktemp("prometheus"), support.program("prometheus")
    url, authority = postgres.new_database(), Authority(folder)
    cert, key = authority.issue("server", "127.0.0.1")
    (folder / "tokens").write_text(f"{TOKEN} read")
    with LocalServer(url) as server, fourfold.Client(server.address) as client:
        declare_and_send(client)
    with ExitStack() as stack:
        settings = {"tokens_file": folder / "tokens", "tls_cert": cert, "tls_key": key}
        replicas = [stack.enter_context(LocalServer(url, **settings)) for _ in range(2)]
        job = {
            "job_name": "fourfold",
            "scrape_interval": "1s",
            "scheme": "https",
            "tls_config": {"ca_file": str(authority.path)},
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [r.http_url.partition("//")[2] for r in replicas]}],
        }
        (folder / "config.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
        address = f"127.0.0.1:{support.free_port()}"
        options = ["--config.file=config.yaml", "--storage.tsdb.path=data"]
        command = [program, *options, f"--web.listen-address={address}", "--log.level=warn"]
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder)).kill)

        def ask(query):
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            answer = fetch(f"http://{address}/api/v1/query", urlencode({"query": query}), form)
            assert answer.status == 200, answer.text
            return [float(each["value"][1]) for each in answer.json["data"]["result"]]

        def scraped_twice():
            try:
                return len(ask("sum_over_time(up[1m]) >= 2")) == 2
            except (OSError, AssertionError):
                return False

        support.wait_until(scraped_twice, 60)
        yield ask


def test_replicas_export_the_same_figures(ask):
    assert ask('fourfold_predictions{monitor="fraud",window="all"}') == [ROWS, ROWS]
    first, second = ask('fourfold_roc_auc{monitor="fraud",window="all"}')
    assert first == second > 0.5


def test_every_query_of_the_dashboard_returns_data(ask):
    rows = [panel["title"] for panel in GRAFANA["panels"] if panel["type"] == "row"]
    assert rows == ["Overall health", "Class balance", "Per-class detail", "Cost"]

    def filled(query, monitor):
        values = {"monitor": monitor, "window": "24h", "__rate_interval": "1m"}
        return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)

    for panel in (panel for panel in GRAFANA["panels"] if panel["type"] != "row"):
        for query in (target["expr"] for target in panel["targets"]):
            # One line for the monitor or for each class, however many replicas there are.
            assert len(ask(filled(query, "fraud"))) == 1 + ("_class_" in query), query
            if not re.search("verdict|threshold|current_cost", query):
                assert len(ask(filled(query, "animals"))) == 1 + 2 * ("_class_" in query), query
    for variable in GRAFANA["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert len(ask(f"count by ({label}) ({filled(series, 'fraud')})")) > 1


def test_every_series_in_the_rules_is_exported(ask):
    for name in set(re.findall(r"fourfold_\w+", " ".join(ALERTS.values()))):
        assert ask(name), name


def test_promtool_passes_the_metrics(server, client):
    declare_and_send(client)
    promtool("check", "metrics", input=fetch(f"{server.http_url}/metrics").text)


def test_promtool_passes_the_rules_unit_tests(tmp_path):
    tests = Path(shutil.copy(Path(__file__).with_name("alerts_test.yaml"), tmp_path))
    (tmp_path / "alerts.yaml").write_text(yaml.safe_dump(RULES))
    assert set(re.findall(r"alertname: (\w+)", tests.read_text())) == ALERTS.keys()
    promtool("test", "rules", tests)
