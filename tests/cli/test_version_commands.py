"""Versions, replacements and label times, from files."""

import itertools
import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

GOOD = "id,score,label\na,0.9,1\nb,0.1,0\n"
BAD = "id,score,label\na,0.2,1\nb,0.7,0\n"
RANKED = ("--list", "query", "--item", "doc")


@pytest.fixture
def send(fourfold, name):
    return lambda content, *options, **expected: fourfold(
        "send", name, fourfold.file(content), "--id", "id", *options, **expected
    )


def test_a_shadow_stays_out_of_the_total(fourfold, name, send):
    send(BAD, "--tag", "version=2", "--shadow")
    send(GOOD, "--tag", "version=1")
    assert (fourfold.total(name)["predictions"], fourfold.metrics(name)["roc_auc"]) == (2, 1)
    assert fourfold.metrics(name, "--version", 2)["roc_auc"] == 0
    assert "Sent 2 predictions" in send(GOOD, "--tag", "version=3").stdout
    assert fourfold.total(name, "--version", 3)["predictions"] == 2


def test_a_shadow_needs_the_monitors_version_key(fourfold, name, send):
    assert "--tag version=2" in send(GOOD, "--shadow", "--tag", "model=2", exit=2).output
    fourfold("monitor", "apply", name, "--version-key", "")
    assert "no version key" in send(GOOD, "--shadow", "--tag", "version=2", exit=2).output
    fourfold("monitor", "apply", name, "--version-key", "model")
    fourfold("monitor", "apply", name, "--threshold", 0.3)
    send(GOOD, "--shadow", "--tag", "model=2")
    assert fourfold.total(name)["predictions"] == 0
    assert fourfold.total(name, "--version", 2)["predictions"] == 2


def test_conflicts_name_the_way_out(fourfold, name, send):
    send(GOOD)
    assert re.search("2 conflicts: .* add --replace", send(BAD, exit=1).stderr)
    assert re.search(r"conflicts \D+ 2 *\n", fourfold("monitor", "show", name).stdout)
    assert fourfold.metrics(name)["roc_auc"] == 1
    for content, auc in ((BAD, 0), (GOOD, 1), (BAD, 0)):
        send(content, "--replace")
        assert (fourfold.total(name)["predictions"], fourfold.metrics(name)["roc_auc"]) == (2, auc)


def test_replacing_counts_no_row_twice(fourfold, name, send):
    content = GOOD + ",0.5,1\n"
    send(content)
    assert "row 4: --replace needs an id" in send(content, "--replace", exit=1).stderr
    assert "needs --id" in fourfold.error("send", name, fourfold.file(content), "--replace")
    assert fourfold.total(name)["predictions"] == 3


def test_lists_are_replaced_and_judged_by_time(fourfold, name):
    def send(best, *options, exit=0):
        file = fourfold.file(f"query,doc,score\nq,{best},2\nq,z,1\n")
        fourfold("send", name, file, *RANKED, *options, exit=exit)

    send("x")
    send("a", exit=1)
    send("a", "--replace")
    file = fourfold.file("query,doc,relevance,at\nq,a,1,2026-03-03\nq,z,,\n")
    fourfold("label", name, file, *RANKED, "--time", "at")
    for day, ndcg in (("02", 1), ("04", 0)):
        file = fourfold.file(f"query,doc,at\nq,a,2026-03-{day}\n")
        fourfold("label", name, file, *RANKED, "--time", "at", "--retract")
        assert fourfold.metrics(name)["ndcg@1"] == ndcg


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_overlapping_label_files_give_one_result(fourfold, name, send, order):
    files = [
        "a,0,2026-03-02\nb,1,2026-03-02\nc,,\n",
        "a,1,2026-03-03\na,0,2026-03-02\nc,0,2026-03-03\n",
        "b,0,2026-03-04\nb,1,2026-03-02\nc,1,2026-03-03\n",
    ]
    send("id,score\na,0.9\nb,0.1\nc,0.8\n")
    for place in order:
        fourfold("label", name, fourfold.file(f"id,label,at\n{files[place]}"), "--time", "at")
    assert (fourfold.total(name)["labelled"], fourfold.metrics(name)["accuracy"]) == (3, 1)


def test_label_says_how_many_changed_and_reads_local_dates(fourfold, name, send):
    def label(rows, *options, exit=0):
        file = fourfold.file(f"id,label,at\n{rows}")
        return fourfold("label", name, file, "--time", "at", *options, exit=exit).output

    send("id,score\na,0.9\nb,0.1\n")
    assert "changed" not in label("a,0,2026-03-02T12:00Z\nb,0,2026-03-02T12:00Z\n")
    rows = "a,1,02/03/2026 13:30\nb,1,02/03/2026 12:30\n"
    assert "--date-order" in label(rows, exit=2)
    local = ("--date-order", "dmy", "--timezone", "Europe/Berlin")
    assert "That changed 1 earlier label." in label(rows, *local)
    assert "at is empty" in label("a,0,\n", exit=1)
    assert fourfold.metrics(name)["accuracy"] == 1


def test_two_versions_are_compared_in_pairs(fourfold, shared_client, name):
    random = np.random.default_rng(0)
    labels, noise = random.integers(0, 2, 400), random.normal(0, 0.3, 400)
    old, new = (np.round(0.5 + gap * (labels - 0.5) + noise, 3) for gap in (0.3, 0.4))
    champion = shared_client.monitor(name, version=1, threshold=0.5)
    challenger = shared_client.monitor(name, version=2, threshold=0.5, shadow=True)
    champion.send(old, labels, ids=range(400))
    challenger.send(new, ids=range(400))
    only_new = np.sum(((new >= 0.5) == labels) & ((old >= 0.5) != labels))
    gain = roc_auc_score(labels, new) - roc_auc_score(labels, old)

    shown = fourfold("compare", name, "--versions", 1, 2).stdout
    comparison = shared_client.compare(champion, challenger)
    for printed in (shown, repr(comparison)):
        assert "Paired on 400 shared ids; 400 are labelled." in printed
        assert f"got 0 right, and only the candidate {only_new}." in printed
        assert re.search("delong.*roc_auc|roc_auc.*delong", printed, re.IGNORECASE)
    assert f"+{gain:.4f}" in shown
    assert comparison.pairing.used == 400


def test_thresholds_and_curves_name_their_version(fourfold, shared_client, name, send):
    shared_client.apply_monitor(name, costs={"fp": 1, "fn": 1})
    send(GOOD, "--tag", "version=old")
    send("id,score,label\nc,900,1\nd,100,0\ne,200,0\n", "--tag", "version=new")
    for command in ("threshold", "curves"):
        assert "version new" in fourfold(command, name).stdout
        assert "version old" in fourfold(command, name, "--version", "old").stdout
    pooled = fourfold.json("threshold", name, "--pool-versions")["best"]
    assert sum(pooled[cell] for cell in ("tp", "fp", "fn", "tn")) == 5
    monitor = shared_client.monitor(name)
    assert (monitor.threshold().version, monitor.curves().version) == ("new", "new")
    assert "version: new" in repr(monitor.threshold())
    assert monitor.threshold(pool_versions=True).version is None
    assert monitor.curves(pool_versions=True).version is None
