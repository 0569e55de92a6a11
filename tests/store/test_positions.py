"""A source's position moves in the transaction that counts its rows."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pytest

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.store.backup import backup


def test_racing_readers_with_other_boundaries_count_each_row_once(client):
    scores, monitor = np.random.default_rng(0).random(300), client.monitor("m")

    def read(step):
        while (start := monitor.positions().get("log", 0)) < len(scores):
            rows = scores[start : start + step]
            with suppress(fourfold.PositionMoved):
                monitor.commit({"log": (start, start + len(rows))}).send(rows, rows > 2)

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, [7, 11, 13]))
    report = monitor.report()
    assert (report.predictions, report.status.rejected) == (len(scores), 0)
    assert report["brier"] == pytest.approx(np.mean(scores**2))


def test_a_batch_moves_all_its_sources_or_none(client, stub):
    def request(**spans):
        positions = [pb.Span(source=name, start=a, end=b) for name, (a, b) in spans.items()]
        rows = pb.Predictions(scores=[0.5, float("nan")])
        return pb.IngestRequest(batch=pb.Batch(monitor="m", positions=positions, predictions=rows))

    sent = [request(a=(0, 2)), request(a=(0, 2)), request(b=(0, 1), a=(3, 4)), request(a=(2, 9))]
    acks = [response.ack for response in stub.Ingest(iter([*sent, request(a=(9, 9))]))]
    assert [ack.position_moved for ack in acks] == [False, True, True, False, False]
    assert [list(ack.rejected_rows) for ack in acks[:2]] == [[1], []]
    assert "must end above its start" in acks[-1].refused
    monitor = client.monitor("m")
    with pytest.raises(fourfold.Refused):
        monitor.commit({"a": (9, 10)}).send_lists([["x"]])
    with pytest.raises(fourfold.TooLarge):
        monitor.commit({"a": (9, 10)}).send(np.zeros(200_000))
    assert (monitor.positions(), monitor.report().predictions) == ({"a": 9}, 2)


def test_positions_outlast_producers_and_a_backup_but_not_their_monitor(
    client, server, store, clock, tmp_path
):
    monitor = client.monitor("m")
    monitor.commit({"é/0": (0, 2**63 - 1), "é0": (0, 1)}, dropped=2).skip()
    clock.advance(400 * 86_400)
    server.run_upkeep()
    backup(store, tmp_path / "copy.db")
    with LocalServer(tmp_path / "copy.db") as copy, fourfold.Client(copy.address) as other:
        assert other.monitor("m").positions("é/") == {"é/0": 2**63 - 1}
        assert other.get_monitor("m").status.dropped == 2
    client.delete_monitor("m")
    assert monitor.positions() == {}


def test_over_http(server):
    def post(method, body):
        url = f"{server.http_url}/fourfold.v1.MetricsService/{method}"
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as response:
            return json.load(response)

    span = {"source": "log", "start": 0, "end": 5}
    batch = {"monitor": "m", "positions": [span], "predictions": {"scores": [0.5]}}
    assert post("Send", {"batch": batch})["ack"]["accepted"] == 1
    with pytest.raises(HTTPError, match="409") as refusal:
        post("Send", {"batch": batch})
    assert json.load(refusal.value)["code"] == "ABORTED"
    assert post("GetPositions", {"monitor": "m"}) == {"positions": {"log": "5"}}
