"""The scrape and the alert rules, against a real Prometheus."""

import json
import random
import re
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
EVERY_RULE = [rule for group in RULES["groups"] for rule in group["rules"]]
CASES = yaml.safe_load(Path(__file__).with_name("alerts_test.yaml").read_text())["tests"]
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
            except OSError, AssertionError:
                return False

        support.wait_until(scraped_twice, 60)
        yield ask


def test_replicas_export_the_same_figures(ask):
    assert ask('fourfold_predictions{monitor="fraud",window="all"}') == [ROWS, ROWS]
    first, second = ask('fourfold_roc_auc{monitor="fraud",window="all"}')
    assert first == second > 0.5


def test_every_series_in_the_rules_is_exported(ask):
    names = set(re.findall(r"fourfold_\w+", " ".join(rule["expr"] for rule in EVERY_RULE)))
    # A healthy monitor with no label delay has no such series. tests/advice/ has most of them.
    absent = (
        "monitor_failing",
        "monitor_unapplied",
        "outcomes_hidden",
        "segment_gate_breached",
        "mature_predictions",
    )
    names = {name for name in names if "_consumer_" not in name}  # tests/consume/ has these.
    for name in names - {f"fourfold_{name}" for name in absent}:
        assert ask(name), name


def test_promtool_passes_the_metrics(server, client):
    declare_and_send(client)
    promtool("check", "metrics", input=fetch(f"{server.http_url}/metrics").text)


def check_rules(folder, case, rules=RULES):
    """Has promtool evaluate the rules once for each sample of a test case."""
    tests = {"rule_files": ["rules.yaml"], "evaluation_interval": case["interval"], "tests": [case]}
    (folder / "rules.yaml").write_text(json.dumps(rules))
    (folder / "tests.yaml").write_text(json.dumps(tests))
    promtool("test", "rules", folder / "tests.yaml")


def test_every_alert_is_seen_to_fire():
    checks = [check for case in CASES for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in EVERY_RULE if "alert" in rule}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_alerts_without_kubernetes(case, tmp_path):
    check_rules(tmp_path, case)


def healthy(series, interval):
    """The series as it is in an installation where nothing is wrong."""
    values = "1x700" if re.search(r"up\b|predictions|synchronous", series) else "0x700"
    if "timestamp" in series:
        values = f"0+{60 * int(interval.removesuffix('m'))}x700"
    return {"series": re.sub(r"^up", "fourfold_store_up", series), "values": values}


def in_namespace(namespace, series):
    return series | {"series": series["series"].replace("{", f'{{namespace="{namespace}",')}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_installation_alerts_for_itself(case, tmp_path):
    faulty, inputs, checks = ["a", "b"], [], []
    for each in case["input_series"]:
        inputs += [in_namespace(namespace, each) for namespace in faulty]
        inputs.append(in_namespace("well", healthy(each["series"], case["interval"])))
    for check in case["alert_rule_test"]:
        alerts = [
            alert | {"exp_labels": alert["exp_labels"] | {"namespace": namespace}}
            for alert in check.get("exp_alerts", [])
            for namespace in faulty
        ]
        checks.append(check | {"exp_alerts": alerts})
    check_rules(tmp_path, case | {"input_series": inputs, "alert_rule_test": checks})


def test_a_prometheus_that_finds_no_fourfold_says_so(tmp_path):
    firing = {"labels": '{severity="critical"}', "value": 1}
    query = 'count by (severity) (ALERTS{alertname="FourfoldDown",alertstate="firing"})'
    check = {"expr": query, "eval_time": "6m", "exp_samples": [firing]}
    check_rules(tmp_path, {"interval": "1m", "input_series": [], "promql_expr_test": [check]})


def test_rules_that_are_new_to_a_prometheus_raise_no_alarm_for_old_counts(tmp_path):
    """Offsets stand in for the install: no recorded series has any history."""
    text = re.sub(r"(:max\[7d\] offset) 15m", r"\1 7d", json.dumps(RULES))
    names = ("dropped", "rejected")
    inputs = [{"series": f"fourfold_rows_{name}_total", "values": "7x20"} for name in names]
    checks = [{"eval_time": "20m", "alertname": f"FourfoldRows{name.title()}"} for name in names]
    case = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
    assert text != json.dumps(RULES)
    check_rules(tmp_path, case, json.loads(text))


def test_no_rule_looks_back_further_than_a_default_retention():
    seconds = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
    text = " ".join(rule["expr"] for rule in EVERY_RULE)
    reaches = [
        sum(int(count) * seconds[unit] for count, unit in re.findall(r"(\d+)(\w)", "".join(spans)))
        for spans in re.findall(r"(?:\[(\w+)[:\w]*\])?(?: offset (\w+))?", text)
    ]
    assert 7 * 86_400 < max(reaches) < 10 * 86_400


# Simulated rhythms. Times are hours from a Monday's midnight.
STEP, DAY, WEEK = 0.5, 24, 168
HOURS = [STEP * step for step in range(int(25 * DAY / STEP))]


def jobs(starts, lasting=STEP):
    """The times at which rows come, from jobs that each start up to two hours late."""
    delays = random.Random(0)
    late = [start + STEP * delays.randrange(5) for start in starts]
    return [hour for hour in HOURS if any(start <= hour < start + lasting for start in late)]


def without(hours, *outages):
    return [hour for hour in hours if not any(start <= hour < end for start, end in outages)]


def on_weekdays(hours):
    return [hour for hour in hours if hour % WEEK < 5 * DAY]


DAILY, WEEKLY = jobs(range(2, 600, DAY), lasting=1.5), jobs(range(2, 600, WEEK))
OFFICE = [hour for hour in HOURS if 9 <= hour % DAY < 17]
# Nothing tells these from an outage yet.
FIRST_NIGHT, FIRST_WEEKEND = (17, DAY + 9), (5 * DAY, WEEK + 10)

# For each monitor: when its rows come, and the outages among them, as the start of each, the hour
# by which it must have been noticed, and its end.
RHYTHMS = {
    "steady": (HOURS, []),
    "every 5 hours": (jobs(range(0, 600, 5)), []),
    "daily": (DAILY, []),
    "every 3 days": (jobs(range(2, 600, 3 * DAY)), []),
    "weekly": (WEEKLY, []),
    "daily on weekdays": (on_weekdays(DAILY), []),
    "steady on weekdays": (on_weekdays(HOURS), []),
    "office hours on weekdays": (on_weekdays(OFFICE), []),
    "steady, out again a day after 3 days out": (HOURS, [(200, 201, 272), (296, 297, 310)]),
    "steady, out at the same time two weeks running": (HOURS, [(250, 251, 280), (418, 419, 440)]),
    "daily, missing two days and then one": (DAILY, [(240, 254, 288), (336, 350, 360)]),
    "daily, stopping for good": (DAILY, [(360, 374, 600)]),
    "daily on weekdays, missing a Wednesday": (on_weekdays(DAILY), [(384, 398, 408)]),
    "daily on weekdays, missing a Monday": (on_weekdays(DAILY), [(336, 350, 360)]),
    "weekly, missing a week": (WEEKLY, [(504, 516, 600)]),
}


@pytest.mark.parametrize(
    ("alert", "rows"), [("FourfoldNoTraffic", "prediction"), ("FourfoldLabelsStalled", "label")]
)
def test_a_silence_is_judged_against_the_monitors_own_rhythm(alert, rows, tmp_path):
    inputs, checks = [], []

    def expect(monitor, start, end, firing):
        """The alert fires at every evaluation after `start` and up to `end`, or at none."""
        series = f'ALERTS{{alertname="{alert}",alertstate="firing",monitor="{monitor}"}}'
        window = f"[{int((end - start) * 60) - 1}m]"
        count = {"labels": "{}", "value": (end - start) / STEP}
        check = {"expr": f"sum(count_over_time({series}{window}))", "eval_time": f"{end * 60:.0f}m"}
        checks.append(check | {"exp_samples": [count] if firing else []})

    for monitor, (usual, outages) in RHYTHMS.items():
        arrivals = without(usual, *((start, end) for start, _, end in outages))
        latest = [max((a for a in arrivals if a <= hour), default=None) for hour in HOURS]
        values = {
            "waiting_ids": [5] * len(HOURS),
            "predictions": [9] * len(HOURS),
            "last_prediction_timestamp_seconds": [hour * 3_600 for hour in HOURS],
        }
        values[f"last_{rows}_timestamp_seconds"] = ["_" if a is None else a * 3_600 for a in latest]
        for name, samples in values.items():
            series = f'fourfold_{name}{{monitor="{monitor}"}}'
            inputs.append({"series": series, "values": " ".join(map(str, samples))})

        quiet_from = 0
        if "weekdays" in monitor:
            start = FIRST_NIGHT[1] if "office" in monitor else 0
            expect(monitor, start, FIRST_WEEKEND[0], firing=False)
            quiet_from = FIRST_WEEKEND[1]
        elif rows == "label" and re.match("weekly|every 3 days", monitor):
            quiet_from = min(a for a in arrivals if a > DAY)  # The first gap is over 30 hours.
        for start, noticed, end in outages:
            expect(monitor, quiet_from, start, firing=False)
            least_wait = 6 if rows == "label" else 0
            expect(monitor, max(noticed, start + least_wait), end - STEP, firing=True)
            quiet_from = min((a for a in arrivals if a >= end), default=HOURS[-1])
        if quiet_from < HOURS[-1]:
            expect(monitor, quiet_from, HOURS[-1], firing=False)

    case = {"interval": "30m", "input_series": inputs, "promql_expr_test": checks}
    groups = [group for group in RULES["groups"] if group["name"] == "fourfold-rhythm"]
    check_rules(tmp_path, case, {"groups": groups})
