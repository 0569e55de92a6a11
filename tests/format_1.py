"""The history in store/format-1.db.gz, which every later version must open. Never remake the file.

It has blocks, a journal, waiting ids and unmatched labels for each kind of monitor.
"""

import gzip
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer

STORE = Path(__file__).with_name("store") / "format-1.db.gz"
START, DAY = 1_800_000_000, 86_400

ROW = np.arange(120)
IDS = [f"row-{row}" for row in ROW]
SCORES = (ROW * 37 % 120 + 0.5) / 120
TRUTH = (ROW * 11 % 120 / 120 < SCORES).astype(int)
WEIGHTS = 1 + ROW % 3 / 2
SHOPS = np.where(ROW % 2, "north", "south")
GROUPS = ROW // 40
CLASS_SCORES = np.column_stack([SCORES, (1 - SCORES) * 0.6, (1 - SCORES) * 0.4])
CLASSES, CLASS_TRUTH = np.array(["a", "b", "c"]), ROW % 3
CLICKED_RANK = ROW % 4 + 1

FOLDED, IN_JOURNAL, UNSENT = slice(0, 50), slice(50, 100), slice(100, 120)
LABELLED, UNLABELLED = ROW % 5 > 0, ROW % 5 == 0


class Clock:
    now = START

    def __call__(self):
        return self.now


def unpacked(fixture, folder):
    path = folder / fixture.stem
    path.write_bytes(gzip.decompress(fixture.read_bytes()))
    return path


def _predict(client, rows):
    common = {
        "ids": IDS[rows],
        "times": START - ROW[rows] * DAY / 10,
        "segments": {"shop": SHOPS[rows]},
    }
    measures = {"weights": WEIGHTS[rows], "amounts": ROW[rows], "groups": GROUPS[rows]}
    client.monitor("binary").send(SCORES[rows], **measures, **common)
    scores = dict(zip(CLASSES, CLASS_SCORES[rows].T, strict=True))
    client.monitor("multi").send(class_scores=scores, **common)
    client.monitor("lists").send_lists([["i1", "i2", "i3", "i4"]] * len(IDS[rows]), **common)


def _label(client, rows):
    ids = np.array(IDS)[rows]
    client.monitor("binary").send_labels(ids, TRUTH[rows])
    client.monitor("multi").send_labels(ids, CLASSES[CLASS_TRUTH[rows]])
    items = [f"i{rank}" for rank in CLICKED_RANK[rows]]
    client.monitor("lists").send_judgements(ids, items, events=["click"] * len(ids))


def _send_numbered_batch(client):
    batch = {"monitor": "raw", "producer": "p", "sequence": 1, "predictions": {"scores": [0.5]}}
    return client.call("Send", pb.SendRequest(batch=batch)).ack


def fill(server, clock):
    with fourfold.Client(server.address) as client:
        client.apply_monitor("binary", threshold=0.4, costs={"fp": 1, "fn_share": 1})
        client.apply_monitor("multi", classes=CLASSES.tolist(), cost_matrix={"a": {"b": 5}})
        client.apply_monitor("lists", ranking={"gains": {"click": 1}})
        client.monitor("binned", positive="fraud").send_labels(["early"], ["fraud"])
        client.apply_monitor("binned", positive="fraud", max_bins=16)
        client.monitor("binned").send(SCORES, np.where(TRUTH, "fraud", "fine"))
        _label(client, LABELLED)
        _predict(client, FOLDED)
        _send_numbered_batch(client)
        clock.now += 3_600
        server.run_upkeep()
        _predict(client, IN_JOURNAL)


def finish_and_check(store):
    """Resend a batch, send what the history left out, and check every total."""
    with (
        LocalServer(store, clock=lambda: START + DAY) as server,
        fourfold.Client(server.address) as client,
    ):
        _predict(client, IN_JOURNAL)
        assert _send_numbered_batch(client).resent
        _predict(client, UNSENT)
        _label(client, UNLABELLED)
        client.monitor("binned").send([1.0], ids=["early"])
        binary, multi, lists, binned = (
            client.monitor(name).report(by=by)
            for name, by in [("binary", "shop"), ("multi", None), ("lists", None), ("binned", None)]
        )

    def auc(rows):
        return metrics.roc_auc_score(TRUTH[rows], SCORES[rows], sample_weight=WEIGHTS[rows])

    assert [report.labelled for report in (binary, multi, lists, binned)] == [120, 120, 120, 121]
    assert [report.status.duplicates for report in (binary, multi, lists)] == [50, 50, 50]
    assert [part["roc_auc"] for part in (binary, *binary.slices)] == pytest.approx(
        [auc(ROW), auc(SHOPS == "north"), auc(SHOPS == "south")]
    )
    by_group = [(auc(g == GROUPS), WEIGHTS[g == GROUPS].sum()) for g in range(3)]
    assert binary["gauc"] == pytest.approx(sum(a * w for a, w in by_group) / WEIGHTS.sum())
    flagged = SCORES >= 0.4
    cost = WEIGHTS @ (flagged * (1 - TRUTH) + ~flagged * TRUTH * ROW)
    assert binary["cost"] == pytest.approx(cost)
    expected = metrics.roc_auc_score(CLASS_TRUTH, CLASS_SCORES, multi_class="ovr")
    assert multi["roc_auc_macro"] == pytest.approx(expected)
    assert lists["mrr"] == pytest.approx(np.mean(1 / CLICKED_RANK))
    assert lists["ndcg@3"] == pytest.approx(
        np.mean((CLICKED_RANK <= 3) / np.log2(CLICKED_RANK + 1))
    )
    bounded = binned.value("roc_auc")
    assert bounded.bound_low < metrics.roc_auc_score([*TRUTH, 1], [*SCORES, 1]) < bounded.bound_high
