"""A wrong clock destroys nothing, and costs no good row."""

import time

import grpc
import pytest

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.clock import Clock
from operations.rig import Scrape

HOUR, DAY = 3_600, 86_400
NUMBERED = {"producer": "p", "sequence": 1, "predictions": {"scores": [0.5]}}


class Machine:
    """Real time, which can be skipped, and a system clock that can be wrong about it."""

    def __init__(self):
        self.time, self.error = support.Clock(), 0

    def serve(self, store):
        return LocalServer(store, clock=Clock(lambda: self.time() + self.error, self.time))


@pytest.fixture
def machine():
    return Machine()


def send(server, metadata=(), **batch):
    request = pb.SendRequest(batch={"monitor": "m", **batch})
    return support.stub_for(server.address).Send(request, metadata=metadata).ack


def at(moment, id_=""):
    return {"scores": [0.9], "times": [moment], "ids": [id_]}


def report(server, **selection):
    with fourfold.Client(server.address) as client:
        return client.monitor("m").report(**selection)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("days", [9, 400, -9, -400])
def test_a_clock_that_was_wrong_for_an_hour_leaves_no_trace(machine, store, days, restart):
    def while_wrong(server):
        for minutes in (5, 55):
            assert send(server, predictions=at(machine.time(), f"during {minutes}")).accepted
            machine.time.advance(minutes * 60)
            server.run_upkeep()
        assert Scrape(server).value("clock_jump_seconds") == pytest.approx(days * DAY, abs=60)
        machine.error = 0
        machine.time.advance(601)
        for _ in range(2):  # The first reading of the right time starts its ten minutes.
            server.run_upkeep()
            machine.time.advance(601)
        assert report(server, since="2h").predictions == 4
        assert report(server, since="10m").predictions == 0
        assert send(server, **NUMBERED).resent
        send(
            server, labels={"ids": ["before", "during 5", "during 55"], "labels": {"values": "111"}}
        )
        assert report(server).labelled == 3
        assert Scrape(server).value("clock_jump_seconds") == 0

    with machine.serve(store) as server:
        send(server, predictions=at(machine.time(), "before"))
        send(server, **NUMBERED)
        if not restart:
            machine.error = days * DAY
            return while_wrong(server)
    machine.error = days * DAY
    with machine.serve(store) as server:
        return while_wrong(server)


@pytest.mark.parametrize("days", [9, -9])
def test_rows_without_a_time_ride_out_a_brief_jump(machine, store, days):
    with machine.serve(store) as server:
        machine.error = days * DAY
        send(server, predictions={"scores": [0.9]})
        assert report(server, since="5m").predictions == 1
        machine.error = 0
        assert report(server, since="5m", until=time.time() + 60).predictions == 1


def test_a_clock_that_is_corrected_after_a_start_is_followed_at_once(machine, store):
    with machine.serve(store) as server:
        send(server, predictions={"scores": [0.9]})
    machine.time.advance(120)
    machine.error = 9 * DAY
    with machine.serve(store) as server:
        server.run_upkeep()
        machine.error = 0
        send(server, predictions={"scores": [0.9]})
        assert report(server, since="1h", until=machine.time() + 60).predictions == 2


def test_a_new_store_that_began_under_a_wrong_clock_keeps_its_minutes(machine, store):
    machine.error = 9 * DAY
    with machine.serve(store) as server:
        send(server, predictions=at(machine.time() - 2 * HOUR))
        machine.error = 0
        send(server, predictions=at(machine.time()))
        send(server, [("fourfold-clock", str(machine.time()))], predictions={"scores": [0.9]})
        machine.time.advance(700)
        server.run_upkeep()
        assert report(server, since="15m", until=machine.time()).predictions == 2


def test_a_long_downtime_is_believed_within_a_day(machine, store):
    with machine.serve(store) as server:
        send(server, predictions=at(machine.time(), "a"))
    machine.time.advance(100 * DAY)
    with machine.serve(store) as server:
        send(server, predictions={"scores": [0.9]})
        assert report(server, since="1h").predictions == 1
        for hours, waiting in ((23, 1), (2, 0)):
            machine.time.advance(hours * HOUR)
            server.run_upkeep()
            assert report(server).status.waiting == waiting


def test_a_clock_behind_its_store_says_so_and_rejects_nothing(machine, store, caplog):
    with machine.serve(store) as server:
        send(server, predictions=at(machine.time()))
    machine.time.advance(5 * HOUR)
    machine.error = -9 * DAY
    with machine.serve(store) as server:
        assert "s behind the time that it had reached" in caplog.text
        with pytest.raises(grpc.RpcError, match="but its store has seen") as held:
            send(server, predictions=at(machine.time()))
        assert held.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "milliseconds" in send(server, predictions=at(time.time() * 1e3)).errors[0].reason
        machine.error = 0
        assert send(server, predictions=at(machine.time())).accepted == 1
        assert report(server).predictions == 2


def test_where_only_the_senders_clock_disagrees_it_keeps_its_rows(machine, store):
    machine.error = -3 * HOUR
    with machine.serve(store) as server:
        metadata = [("fourfold-clock", str(time.time()))]
        with pytest.raises(grpc.RpcError, match="and the sender's") as held:
            send(server, metadata, predictions=at(time.time()))
        assert held.value.code() == grpc.StatusCode.UNAVAILABLE
        assert Scrape(server).value("monitor_failing", monitor="m") == 1
        (wrong_zone,) = send(server, metadata, predictions=at(time.time() + 2 * HOUR)).errors
        assert "more than an hour in the future" in wrong_zone.reason
        machine.error = 0
        assert send(server, metadata, predictions=at(time.time())).accepted == 1


def test_the_serve_command_notices_a_jump(tmp_path):
    clock = support.SystemClock(tmp_path)
    with support.ServerProcess(tmp_path, environment=clock.environment) as server:
        send(server, predictions=at(time.time(), "a"))
        for days in (400, -9):
            clock.set_wrong_by(days * DAY)
            assert send(server, predictions=at(time.time())).accepted == 1
            assert Scrape(server).value("clock_jump_seconds") == pytest.approx(days * DAY, abs=60)
        clock.set_wrong_by(0)
        assert report(server, since="5m").predictions == 3
