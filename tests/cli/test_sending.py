"""A file counts once, however often and however far it is sent."""

import gzip
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from fourfold import NotFound
from fourfold_cli.files import lists
from fourfold_server import LocalServer

SMALL = "score,label\n0.9,1\n0.2,0\n0.4,1\n"
RANKED = ("--list", "query", "--item", "doc")


def test_the_same_rows_again_say_so(fourfold, name):
    fourfold("send", name, fourfold.file(SMALL))
    again = fourfold("send", name, fourfold.file(gzip.compress(SMALL.encode())), "--score", "score")
    assert "already been sent" in again.stdout
    assert "already been" in fourfold.error("send", name, fourfold.file(SMALL), "--positive", 1)
    assert fourfold.total(name)["predictions"] == 3
    fourfold("send", name, fourfold.file(SMALL), "--again")
    assert fourfold.total(name)["predictions"] == 6


def test_a_file_that_declared_its_classes_can_be_sent_again(fourfold, name):
    file = fourfold.file("label,predicted\na,b\nc,c\n")
    fourfold("send", name, file)
    assert "already been sent" in fourfold("send", name, file).stdout


def test_standard_input(fourfold, name):
    process = fourfold.start("send", name, "-", stdin=subprocess.PIPE)
    _, errors = process.communicate(SMALL + "oops,1\n")
    assert process.returncode == 1
    assert "row 5" in errors
    assert fourfold.total(name)["predictions"] == 3


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_send_resumes(fourfold, shared_client, name, interruption):
    rows = 6_000_000
    file = fourfold.file(b"score,label\n" + b"0.25,0\n0.75,1\n" * (rows // 2))

    def counted():
        try:
            return shared_client.get_monitor(name).status.predictions
        except NotFound:
            return 0

    process = fourfold.start("send", name, file)
    while not counted() and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate()[1]
    assert 0 < counted() < rows
    assert "An earlier run had sent" in fourfold("send", name, file).stdout
    assert counted() == rows


def test_a_files_threshold_decides_its_own_rows(fourfold, name):
    fourfold("send", name, fourfold.file(SMALL), "--threshold", 0.3)
    assert fourfold.metrics(name)["recall"] == 1
    other = fourfold.file(SMALL.replace("0.2", "0.1"))
    assert "positive" in fourfold.error("send", name, other, "--positive", 0)
    assert "rows alone" in fourfold("send", name, other, "--threshold", 0.6).stderr
    assert fourfold.metrics(name)["recall"] == 3 / 4
    assert fourfold.json("monitor", "show", name)["monitor"]["threshold"] == 0.3


def test_labels_for_a_mistyped_monitor_say_so(fourfold, name):
    assert "has no predictions" in fourfold("label", name, fourfold.file("id,label\na,1\n")).stderr


def test_labels_can_be_retracted(fourfold, name):
    fourfold("send", name, fourfold.file("id,score,label\na,0.9,1\nb,0.1,0\n"), "--id", "id")
    fourfold("label", name, fourfold.file("id\na\n"), "--retract")
    assert fourfold.total(name)["labelled"] == 1


def test_grouped_auc(fourfold, name):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"user": random.integers(5, size=200), "score": random.random(200)})
    frame["label"] = random.random(200) < frame.score
    fourfold("send", name, fourfold.file(frame.to_csv(index=False)), "--group", "user")
    each = [roc_auc_score(rows.label, rows.score) for _, rows in frame.groupby("user")]
    assert fourfold.metrics(name, "--group-weighting", "equal")["gauc"] == pytest.approx(
        np.mean(each)
    )


@pytest.mark.parametrize("order", [("--rank", "position"), ("--score", "merit")])
def test_a_lists_lines_may_be_anywhere(fourfold, name, order, monkeypatch):
    monkeypatch.setattr(lists, "PART_LINES", 100)
    random = np.random.default_rng(2)
    merit, relevance = random.random((50, 12)), random.integers(4, size=(50, 12))
    frame = pd.DataFrame(
        {
            "query": np.repeat(np.arange(50), 12),
            "doc": np.tile(np.arange(12), 50),
            "merit": merit.ravel(),
            "position": (-merit).argsort().argsort().ravel() + 1,
            "relevance": np.where(relevance, relevance, np.nan).ravel(),
        }
    )
    file = fourfold.file(frame.sample(frac=1, random_state=0).to_csv(index=False))
    assert "Sent 50 lists" in fourfold("send", name, file, *RANKED, *order).stdout
    assert fourfold.metrics(name)["ndcg@5"] == pytest.approx(ndcg_score(relevance, merit, k=5))


def test_a_list_with_a_bad_line_is_rejected_whole(fourfold, name):
    lines = "query,doc,score,relevance,app\nq,a,?,0,x\nq,b,1,1,x\nr,a,2,0,x\nr,b,1,1,x\n"
    file = fourfold.file(lines + "s,a,2,1,x\ns,b,1,0,y\n")
    result = fourfold("send", name, file, *RANKED, "--segment", "app", exit=1)
    assert "Rejected 4 rows" in result.stderr
    assert "row 6: the lines of this list differ in app" in result.stderr
    assert fourfold.metrics(name)["mrr"] == 0.5


def test_events_become_grades(fourfold, name):
    fourfold("monitor", "apply", name, "--gain", "click=1", "--gain", "buy=3")
    fourfold("send", name, fourfold.file("query,doc,n\nq,a,1\nq,b,2\n"), *RANKED, "--rank", "n")
    events = fourfold.file("query,doc,what\nq,a,click\nq,b,buy\n")
    fourfold("label", name, events, *RANKED, "--event", "what")
    assert fourfold.metrics(name)["ndcg"] == pytest.approx(ndcg_score([[1, 3]], [[2, 1]]))


def test_sending_needs_only_the_write_scope(fourfold, name, tmp_path):
    writer, reader = "w" * 16, "r" * 16
    (tokens := tmp_path / "tokens").write_text(f"{writer} write\n{reader} read\n")
    with LocalServer(tokens_file=tokens) as server:
        fourfold.env |= {"FOURFOLD_SERVER": server.address, "FOURFOLD_TOKEN": writer}
        fourfold("send", name, fourfold.file("id,score\na,0.9\n"), "--id", "id")
        assert not fourfold("label", name, fourfold.file("id,label\na,1\n")).stderr
        fourfold.env["FOURFOLD_TOKEN"] = reader
        assert "write" in fourfold.error("send", name, fourfold.file(SMALL))
        assert fourfold.total(name)["labelled"] == 1
