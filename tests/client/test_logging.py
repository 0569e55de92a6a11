"""`log()` and its kin, through a real server."""

import asyncio
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import fourfold
import support
from fourfold import buffer


@pytest.fixture
def client(shared_server):
    with fourfold.Client(shared_server.address) as connected:
        yield connected


@pytest.fixture
def monitor(client):
    return client.monitor(support.unique_name())


def test_threads_and_asyncio(client, monitor):
    async def handle(request):
        await asyncio.sleep(0)
        monitor.log(0.9, label=1, id=uuid.uuid4(), segments={"odd": request % 2})

    async def serve():
        await asyncio.gather(*map(handle, range(500)))
        assert await asyncio.to_thread(client.flush)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: asyncio.run(serve()), range(8)))
    assert [one.labelled for one in monitor.report(by="odd").slices] == [2000, 2000]


def test_rows_arrive_without_a_flush_and_after_an_idle_spell(client, monitor, monkeypatch):
    monkeypatch.setattr(buffer, "_IDLE_SECONDS", 0)
    client.apply_monitor(monitor.name)
    for count in (1, 2):
        others = set(threading.enumerate())
        monitor.log(0.5)
        (sender,) = (t for t in set(threading.enumerate()) - others if t.name == "fourfold")
        sender.join(30)
        assert not sender.is_alive()
        assert monitor.report().predictions == count


def test_the_caller_may_change_its_arguments_afterwards(client):
    monitor = client.monitor(support.unique_name(), classes=[*"abc"])
    segments, scores = {}, np.zeros(3)
    for place, name in enumerate("abc"):
        segments["name"], scores[:] = name, np.eye(3)[place]
        monitor.log(class_scores=scores, label=name, segments=segments)
    monitor.log(class_scores={"c": 0.1, "b": 0.2, "a": 0.7}, label="a", segments={"name": "a"})
    assert client.flush()
    report = monitor.report(by="name")
    assert report["accuracy"] == 1
    assert [one.predictions for one in report.slices] == [2, 1, 1]


class Tensor:
    """Behaves as a 0-d tensor of PyTorch does: mutable, and hashed by its identity."""

    ndim = 0

    def __setitem__(self, _, value):
        self._value = value

    def item(self):
        return self._value

    def __float__(self):
        return float(self._value)


@pytest.fixture(params=[Tensor, lambda: np.zeros(()), lambda: np.zeros(1)], ids=["t", "0-d", "1-d"])
def reused(request):
    """Puts a number into the same mutable object each time that it is given the same name."""
    cells = defaultdict(request.param)

    def reused(name, number):
        cells[name][...] = number
        return cells[name]

    return reused


def test_every_value_of_a_prediction_may_be_reused(client, monitor, reused):
    rows = [
        {"score": 0.1, "label": 0, "predicted": 0, "id": 1, "time": 1.70e9, "weight": 1},
        {"score": 0.9, "label": 1, "predicted": 1, "id": 2, "time": 1.71e9, "weight": 3},
        {"score": 0.4, "label": 0, "predicted": 1, "id": 3, "time": 1.72e9, "weight": 2},
        {"score": 0.6, "label": 1, "predicted": 0, "id": 4, "time": 1.73e9, "weight": 5},
    ]
    plain = client.monitor(support.unique_name())
    for target, wrap in ((monitor, reused), (plain, lambda name, number: number)):
        for place, row in enumerate(rows):
            row = row | {"amount": 10 * place, "group": place // 2}
            segments = {"half": wrap("half", place // 2)}
            target.log(**{name: wrap(name, row[name]) for name in row}, segments=segments)
        assert client.flush()
        for id in (5, 6, 7, 8):
            target.log(id / 10, id=id, time=1.74e9)
            target.label(wrap("id", id), wrap("label", id % 2))
        for id in (5, 6):
            target.retract(wrap("id", id))
        assert client.flush()
    for query in ({"by": "half", "cost_fp_share": 1}, {"until": 1.715e9}):
        ours, expected = (one.report(**query) for one in (monitor, plain))
        assert (ours.message, ours.response.slices) == (expected.message, expected.response.slices)
    assert monitor.report().labelled == 6


def test_class_scores_may_be_reused(client, reused):
    monitor = client.monitor(support.unique_name(), classes=[*"abc"])
    for label, scores in zip("abc", np.eye(3), strict=True):
        cells = {name: reused(name, score) for name, score in zip("abc", scores, strict=True)}
        monitor.log(class_scores=cells, label=label)
        monitor.log(class_scores=list(cells.values()), label=label)
    assert client.flush()
    assert monitor.report()["accuracy"] == 1


def test_the_values_of_lists_and_judgements_may_be_reused(client, monitor, reused):
    client.apply_monitor(monitor.name, ranking={"cutoffs": [1]})
    for id, best in enumerate([0, 1, 0]):
        items = [reused(f"item {place}", 2 * id + place) for place in (0, 1)]
        scores = [reused(f"score {place}", place == best) for place in (0, 1)]
        monitor.log_list(items, scores=scores, id=reused("id", id))
        monitor.judge(reused("id", id), items[best], reused("grade", 1))
        monitor.log_list(items, scores=scores, relevance=scores)
        monitor.log_list(items, scores=scores, relevance={2 * id + best: reused("grade", 1)})
    reused("grade", 0)
    assert client.flush()
    report = monitor.report()
    assert (report.labelled, report["ndcg@1"]) == (9, 1)


def test_a_reused_time_or_a_masked_value_keeps_its_meaning(client, monitor):
    moment = np.array("2026-03-01", "datetime64[ns]")
    monitor.log(0.5, time=moment, label=np.ma.array(1, mask=True))
    moment[...] = "2026-04-01"
    assert client.flush()
    report = monitor.report(since="2026-03-01", until="2026-03-02")
    assert (report.predictions, report.labelled) == (1, 0)


def test_a_tensor_is_named_afresh_in_each_bulk_call(monitor):
    label = Tensor()
    for score in (0, 1):
        label[...] = score
        monitor.send([score], [label])
    assert monitor.report()["roc_auc"] == 1


def test_rows_of_different_shapes(client, monitor):
    monitor.log(0.9, label=1, weight=3)
    monitor.log(0.9, label=False, segments={"a": "b"}, amount=2, group=7)
    monitor.log(0.1, predicted=1, label=1.0, time=datetime(2026, 3, 1, tzinfo=UTC))
    monitor.log(np.float32(0.2))
    assert client.flush()
    report = monitor.report()
    assert (report.predictions, report.labelled, report["precision"]) == (4, 3, 0.8)
    assert monitor.report(until="2026-03-02").predictions == 1


@pytest.mark.parametrize(
    "bad",
    [
        {"score": "high"},
        {"score": None},
        {"score": 10**400},
        {"score": float("nan")},
        {"score": [0.1, 0.9]},
        {"id": "\ud800"},
        {"id": "x" * (5 << 20)},
        {"label": "cat"},
        {"label": [1]},
        {"time": "yesterday"},
        {"time": time.time() * 1000},
        {"weight": -1},
        {"segments": "DE"},
        {"segments": {"country": object()}},
        {"segments": {"nul\0": "DE"}},
        {"segments": {f"key{n}": "x" for n in range(500)}},
        {"class_scores": 3},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_row_is_counted_and_logged_and_harms_no_other(client, monitor, caplog, bad):
    good = {"score": 0.9, "label": 1, "segments": {"country": "DE"}}
    for row in (good, good | bad, good):
        monitor.log(**row)
    delivery = client.flush()
    assert (bool(delivery), delivery.accepted, delivery.dropped + delivery.rejected) == (0, 2, 1)
    client.flush()  # A batch that the server could not read is reported in the next one.
    report = monitor.report()
    assert (report.predictions, report.status.dropped + report.status.rejected) == (2, 1)
    assert monitor.name in caplog.text


def test_the_last_word_on_each_id_holds(client, monitor):
    random = np.random.default_rng(0)
    truth = {}
    for id in range(50):
        monitor.log(0.9, id=id)
    for id, label in random.integers(0, [50, 3], (400, 2)).tolist():
        truth[id] = label
        if label == 2:
            monitor.retract(str(id))
        else:
            monitor.label(id, label)
    monitor.label(0, 0)
    monitor.send_labels(ids=[0], labels=[1])
    labels = list((truth | {0: 1}).values())
    report = monitor.report()
    assert report.labelled == labels.count(0) + labels.count(1)
    assert report["precision"] == pytest.approx(labels.count(1) / report.labelled)


def test_lists_and_judgements(client, monitor):
    client.apply_monitor(monitor.name, ranking={"cutoffs": [2], "gains": {"click": 1}})
    monitor.judge("early", "a", event="click")
    monitor.log_list(["a", "x"], id="early")
    monitor.judge("early", "b", 1)
    monitor.log_list(np.array([9, 1]), scores=[0.1, 0.9], relevance={1: 1, 2: 1})
    monitor.log_list(("a", "x"), relevance=[1, 0])
    assert client.flush()
    assert monitor.report()["ndcg@2"] == pytest.approx((2 * 0.6131 + 1) / 3, abs=1e-4)


def test_a_small_buffer_has_room_again_after_a_flush(shared_server):
    with fourfold.Client(shared_server.address, buffer_rows=10) as client:
        monitor = client.monitor(support.unique_name())
        for _ in range(5):
            for _ in range(10):
                monitor.log(0.5)
            assert client.flush()


def test_after_close(client, monitor, caplog):
    monitor.log(0.5)
    assert client.close().accepted == 1
    monitor.log(0.5)
    assert "the client is closed" in caplog.text
    assert client.close().dropped == 1
    for call in (monitor.report, lambda: monitor.send([0.5])):
        with pytest.raises(fourfold.Error, match="the client is closed"):
            call()
