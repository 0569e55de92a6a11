"""A fault of the server's own refuses nothing for good, and stops no other monitor."""

import sys
import time

import grpc
import psycopg
import pytest

import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.rows import batch as parsing
from fourfold_server.store import counts
from fourfold_server.store import postgres as store
from operations.rig import RPC, Scrape, fetch


def batch(monitor, score=0.9):
    return pb.Batch(monitor=monitor, predictions={"scores": [score]})


def stream(stub, *batches):
    """The acks, and how the stream ended."""
    acks, call = [], stub.Ingest(iter([pb.IngestRequest(batch=each) for each in batches]))
    try:
        acks.extend(response.ack for response in call)
    except grpc.RpcError:
        assert call.code() == grpc.StatusCode.UNAVAILABLE
    return acks, dict(call.trailing_metadata() or ()).get("fourfold-failed-monitor-bin")


def counted(stub):
    summaries = stub.ListMonitors(pb.ListMonitorsRequest()).monitors
    return {
        each.monitor.name: (each.status.predictions, each.status.rejected) for each in summaries
    }


@pytest.mark.parametrize("fault", [MemoryError, ZeroDivisionError])
@pytest.mark.parametrize(
    ("module", "step", "name_of"),
    [
        (parsing, "_check_lengths", lambda _, read: read.monitor),
        (counts, "append", lambda _, monitor, *rest: monitor.settings.name),
    ],
    ids=["reading", "counting"],
)
def test_a_batch_that_the_server_fails_on_can_be_sent_again(
    server, stub, monkeypatch, fault, module, step, name_of
):
    def failing(*arguments):
        if name_of(*arguments) == "bäd":
            raise fault
        return working(*arguments)

    working = getattr(module, step)
    monkeypatch.setattr(module, step, failing)
    acks, failed = stream(stub, *[batch("zebra")] * 20, batch("bäd"), *[batch("aardvark")] * 20)
    # What has no ack is not counted, so even a batch without a producer can be sent again.
    assert ([ack.accepted for ack in acks], failed) == ([1] * 20, "bäd".encode())
    assert counted(stub) == {"zebra": (20, 0)}
    over_http = {"batch": {"monitor": "bäd", "predictions": {"scores": [0.9]}}}
    assert fetch(f"{server.http_url}{RPC}Send", over_http).status == 503
    scrape = Scrape(server)
    assert [sample.labels for sample in scrape.find("monitor_failing")] == [{"monitor": "bäd"}]
    assert scrape.value("store_up") == 1

    monkeypatch.undo()
    stream(stub, batch("bäd"), *[batch("aardvark")] * 20)
    assert counted(stub) == {"aardvark": (20, 0), "bäd": (1, 0), "zebra": (20, 0)}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_writer_that_has_died_fails_both_probes(server, stub, monkeypatch):
    monkeypatch.setattr(counts, "append", lambda *_: sys.exit())
    call = stub.Send.future(pb.SendRequest(batch=batch("m")))
    support.wait_until(lambda: fetch(f"{server.http_url}/healthz").status == 503)
    assert fetch(f"{server.http_url}/readyz").status == 503
    call.cancel()


def test_tables_that_are_missing_for_a_while_lose_no_row(postgres):
    url = postgres.new_database()
    with LocalServer(url) as server:
        stub = support.stub_for(server.address)
        support.run_sql(url, "ALTER TABLE journal RENAME TO away")
        assert stream(stub, batch("m")) == ([], None)
        assert Scrape(server).value("store_up") == 0
        support.run_sql(url, "ALTER TABLE away RENAME TO journal")
        stream(stub, batch("m"))
        assert counted(stub) == {"m": (1, 0)}


def test_a_monitor_that_stays_locked_is_waited_for_only_once(postgres, monkeypatch):
    monkeypatch.setattr(store, "_SESSION", store._SESSION.replace("'30s'", "'2s'"))
    url = postgres.new_database()
    with LocalServer(url) as server, psycopg.connect(url) as blocker:
        stub = support.stub_for(server.address)
        stream(stub, batch("locked"))
        blocker.execute("SELECT FROM monitors FOR UPDATE")
        assert stream(stub, batch("free"), batch("locked"))[1] == b"locked"
        started = time.monotonic()
        assert stream(stub, batch("locked"))[1] == b"locked"
        assert time.monotonic() - started < 2  # The whole timeout was not waited out again.
        blocker.rollback()
        stream(stub, batch("locked"))
        assert counted(stub) == {"free": (1, 0), "locked": (2, 0)}


def test_a_locked_table_is_an_outage_that_shows(postgres):
    url = postgres.new_database()
    with LocalServer(url) as server, psycopg.connect(url) as blocker:
        blocker.execute("LOCK TABLE monitors")
        assert Scrape(server).value("store_up") == 0
