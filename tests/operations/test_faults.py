"""Whatever fails, an ack means counted once, and no ack means that a resend is safe."""

import resource
import threading
import time
from contextlib import ExitStack, closing

import grpc
import psutil
import psycopg
import pytest

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer, limits
from operations import faults
from operations.rig import RPC, Balancer, Scrape, fetch


def batch(sequence, rows=100):
    predictions = pb.Predictions(scores=[0.9] * rows)
    return pb.Batch(monitor="m", producer="p", sequence=sequence, predictions=predictions)


def counted(stub):
    return stub.GetReport(pb.GetReportRequest(selection={"monitor": "m"})).total.predictions


@pytest.mark.systems
def test_counts_equal_the_ledger_after_faults():
    faults.run(faults=len(faults.KINDS), seed=1)


def test_a_rolling_restart_drops_no_logged_row(postgres):
    with ExitStack() as stack:
        cluster = faults.Cluster(stack, postgres, replicas=2, seed=0)
        with cluster.under_load():
            for replica in cluster.replicas:
                assert replica.stop() == 0
                replica.start()
                cluster.wait_for_acks()
        assert cluster.check_ledger() > 1_000


def test_streams_spread_to_a_new_replica(postgres):
    url = postgres.new_database()
    with (
        LocalServer(url, max_connection_age=0.3) as old,
        LocalServer(url, max_connection_age=0) as new,
        closing(Balancer([old.address])) as balancer,
        fourfold.Client(balancer.address) as client,
    ):
        logged = 0
        while not Scrape(new).value("commit_duration_seconds_count"):
            client.monitor("m").log(0.9)
            logged += 1
            assert client.flush() and logged < 5_000
            balancer.ready = [old.address, new.address]
        assert counted(support.stub_for(old.address)) == logged


def test_a_full_disk_gives_no_ack_until_there_is_room(tmp_path):
    with support.ServerProcess(tmp_path) as server:
        stub, pid = support.stub_for(server.address), server.process.pid
        stub.Send(pb.SendRequest(batch=batch(1)))
        roomy = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        size = (tmp_path / "fourfold.db-wal").stat().st_size
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, roomy[1]))

        with pytest.raises(grpc.RpcError, match="the store failed") as unary:
            stub.Send(pb.SendRequest(batch=batch(2)))
        with pytest.raises(grpc.RpcError, match="the store failed") as streamed:
            next(stub.Ingest(iter([pb.IngestRequest(batch=batch(2))])))
        assert unary.value.code() == streamed.value.code() == grpc.StatusCode.UNAVAILABLE
        assert counted(stub) == 100
        assert fetch(f"{server.http_url}/readyz")[:2] == (503, "the store cannot be written\n")
        scrape = Scrape(server)
        assert (scrape.value("store_up"), scrape.value("predictions", window="all")) == (0, 100)

        resource.prlimit(pid, resource.RLIMIT_FSIZE, roomy)
        assert not stub.Send(pb.SendRequest(batch=batch(2))).ack.resent
        assert fetch(f"{server.http_url}/readyz").status == 200
        server.kill()
        server.start()
        assert counted(support.stub_for(server.address)) == 200


def test_a_full_disk_shows_before_any_batch_fails(tmp_path):
    with support.ServerProcess(tmp_path) as server:
        assert fetch(f"{server.http_url}/readyz").status == 200
        size = (tmp_path / "fourfold.db-wal").stat().st_size
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, -1))
        assert fetch(f"{server.http_url}/readyz").status == 503


def test_a_slow_store_pushes_back(tmp_path, postgres):
    url, rows, batches = postgres.new_database(), 131_072, 300  # Of 1 MiB each.
    request, taken = pb.IngestRequest(batch=batch(1, rows)), []

    def requests():
        for sequence in range(2, batches + 2):
            request.batch.sequence = sequence
            taken.append(sequence)
            yield request

    with support.ServerProcess(tmp_path, "--store", url) as server:
        stub, process = support.stub_for(server.address), psutil.Process(server.process.pid)
        stub.Send(pb.SendRequest(batch=request.batch))
        memory = process.memory_info().rss
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK TABLE monitors IN EXCLUSIVE MODE")
            acks = stub.Ingest(requests())
            support.wait_until(
                lambda: Scrape(server).value("in_flight_bytes") > limits.BYTES_IN_FLIGHT
            )
            time.sleep(0.5)  # For more to be taken, if it could be.
            assert len(taken) * limits.MIB < 1.5 * limits.BYTES_IN_FLIGHT
            assert process.memory_info().rss - memory < 3 * limits.BYTES_IN_FLIGHT
        assert sum(response.ack.accepted for response in acks) == batches * rows
        assert counted(stub) == (batches + 1) * rows


def test_unary_calls_do_not_pile_up_behind_a_slow_store(postgres):
    url, rows = postgres.new_database(), 400_000  # 3 MiB, so 40 are more than can wait.
    request = pb.SendRequest(batch={"monitor": "m", "predictions": {"scores": [0.9] * rows}})
    with LocalServer(url) as server:
        stub = support.stub_for(server.address)
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK TABLE monitors IN EXCLUSIVE MODE")
            calls = [stub.Send.future(request) for _ in range(40)]
            support.wait_until(lambda: any(call.done() for call in calls), 20)
        codes = [call.code().name for call in calls]
        assert set(codes) == {"OK", "UNAVAILABLE"}
        assert counted(stub) == codes.count("OK") * rows


def test_without_its_store_a_replica_is_alive_but_not_ready():
    with support.Postgres() as postgres, LocalServer(postgres.new_database()) as server:
        support.stub_for(server.address).Send(pb.SendRequest(batch=batch(1)))
        postgres.crash()
        try:
            refused = []
            asking = threading.Thread(
                target=lambda: refused.append(fetch(f"{server.http_url}{RPC}ListMonitors", {}))
            )
            asking.start()
            assert fetch(f"{server.http_url}/healthz").status == 200
            assert fetch(f"{server.http_url}/readyz").status == 503
            scrape = Scrape(server)
            assert scrape.value("store_up") == 0
            assert scrape.value("commit_duration_seconds_count") == 1
            assert not scrape.find(monitor="m")
            asking.join()
            assert (refused[0].status, refused[0].json["code"]) == (503, "UNAVAILABLE")
        finally:
            postgres.start()
        support.wait_until(lambda: fetch(f"{server.http_url}/readyz").status == 200)
        assert Scrape(server).value("predictions", window="all") == 100
