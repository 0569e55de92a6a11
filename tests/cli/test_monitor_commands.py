"""Declaring monitors, and keeping a store."""

import os

from fourfold_server import LocalServer


def test_options_and_yaml_declare_the_same(fourfold, name):
    options = "--class ok --class bad --positive bad --threshold 0.7 --cost-fp 1 --cost-fn-share 1"
    options += " --gate recall>=0.8 --min-support 5 --silence 30d ok --gauge-window 7d"
    options += " --unobserved flagged --lower-is-positive --abstain review --history-retention 700d"
    fourfold("monitor", "apply", name, *options.split())
    yaml = f"""
name: {name}-yaml
classes: [ok, bad]
positive: bad
threshold: 0.7
costs: {{fp: 1, fn_share: 1}}
gates: [{{metric: recall, at_least: 0.8, min_support: 5}}]
silence: {{after: 30d, label: ok}}
gauges: {{windows: [7d]}}
unobserved: flagged
lower_is_positive: true
abstain: [review]
history_retention: 700d
---
- name: {name}-third
"""
    assert fourfold("monitor", "apply", "-f", "-", input=yaml).stdout.count("Applied") == 2
    settings = fourfold.json("monitor", "show", name)["monitor"]
    assert settings["silence"] == {"after": "2592000s", "label": "ok"}
    assert fourfold.json("monitor", "show", f"{name}-yaml")["monitor"] | {"name": name} == settings


def test_shown_settings_can_be_applied_again(fourfold, name):
    classes = ["--class", "no", "--class", "007", "--class", "1.50"]
    fourfold(
        "monitor", "apply", name, *classes, "--cost", "no", "007", 9, "--reference-since", "7d"
    )
    before = fourfold.json("monitor", "show", name)
    shown = fourfold.file(fourfold("monitor", "show", name, "--yaml").stdout)
    fourfold("monitor", "delete", name, "--yes")
    assert name not in fourfold("monitor", "list", COLUMNS="400").stdout.split()
    fourfold("monitor", "apply", "--file", shown)
    assert fourfold.json("monitor", "show", name) == before
    assert name in fourfold("monitor", "list", COLUMNS="400").stdout.split()


def test_class_names_in_yaml_stay_text(fourfold, name):
    yaml = f"name: {name}\nclasses: [NO, 007, 1.50, off]\nranking:\n"
    applied = fourfold.json("monitor", "apply", "-f", fourfold.file(yaml))
    assert applied["monitor"]["classes"] == ["NO", "007", "1.50", "off"]


def test_a_bad_file_is_one_line(fourfold):
    def apply(content):
        return fourfold.error("monitor", "apply", "-f", fourfold.file(content))

    assert "did you mean 'threshold'" in apply("name: a\ntreshold: 1\n")
    assert "line 1" in apply("name: [a\n")
    assert "with a name" in apply("- a\n")


def test_backup_and_restore(fourfold, tmp_path):
    old, new, backup = (os.fspath(tmp_path / name) for name in ("old.db", "new.db", "backup"))
    with LocalServer(store=old) as server:
        fourfold("send", "m", fourfold.file("score,label\n0.9,1\n"), "--server", server.address)
        fourfold("backup", backup, FOURFOLD_STORE=old)
    fourfold("restore", backup, "--store", new)
    fourfold.error("restore", backup, "--store", new)
    with LocalServer(store=new) as server:
        assert fourfold.total("m", "--server", server.address)["labelled"] == 1


def test_options_change_only_what_they_name(fourfold, name):
    def apply(*options):
        return fourfold.json("monitor", "apply", name, *options)["monitor"]

    costs = ("--cost-fp", 4, "--cost-fn", 50, "--cost-tp", 1)
    first = apply(*costs, "--gate", "f1>=0.5", "--silence", "30d", 0, "--gauge-window", "7d")
    assert apply("--threshold", 500) == first | {"threshold": 500}
    last = apply("--cost-tp", 0, "--gate", "mcc>=0.1", "--silence", "100d", 0)
    assert [last["costs"][cost] for cost in ("fp", "fn", "tp")] == [4, 50, 0]
    assert [gate["metric"] for gate in last["gates"]] == ["mcc"]
    assert (last["label_delay"], last["id_retention"]) == (f"{100 * 86400}s", f"{200 * 86400}s")
