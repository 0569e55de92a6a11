"""A monitor that the server cannot count for, beside others that it can."""

from contextlib import closing, contextmanager

import pytest

import fourfold
import support
from fourfold_server import LocalServer
from fourfold_server.store import connect

TOKEN = "a-token-of-enough-length"


@pytest.fixture
def store(postgres):
    return postgres.new_database()


@contextmanager
def damaged(store, name):
    """Spoils a monitor's stored row, and mends it afterwards."""

    def set_state(state):
        with closing(connect(store)) as database, database.write() as transaction:
            (before,) = transaction.one("SELECT state FROM monitors WHERE name = ?", name)
            transaction.run("UPDATE monitors SET state = ? WHERE name = ?", state, name)
        return before

    sound = set_state("{")
    yield
    set_state(sound)


def monitors(client, *names):
    for name in names:
        client.apply_monitor(name)
    return map(client.monitor, names)


def wait_for_failure(client, cause):
    support.wait_until(lambda: cause in str(client.flush(timeout=0.05).error))


def test_its_rows_wait_in_order_while_others_flow(store, client, caplog):
    bad, good = monitors(client, "bad", "good")
    with damaged(store, "bad"):
        bad.log(0.9, id="a")
        for turn in range(1, 6):
            bad.label("a", turn % 2)
            good.log(0.5)
            support.wait_until(lambda: good.report().predictions == turn)  # noqa: B023
        good.log(0.9, id="b")
        assert good.send_labels(["b"], [1]).accepted == 1
        delivery = client.flush(timeout=0.3)
        assert (delivery.accepted, delivery.pending) == (6, 6)
        assert "damaged" in str(delivery.error)
        assert "monitor 'bad': cannot deliver logged rows" in caplog.text
    assert client.flush().accepted == 12
    report = bad.report()
    assert (report.predictions, report.labelled, report["precision"]) == (1, 1, 1)
    bad.log(0.5)
    assert client.flush()


def test_it_cannot_crowd_others_out_of_the_buffer(store, server):
    with fourfold.Client(server.address, buffer_rows=100) as client:
        bad, good = monitors(client, "bad", "good")
        with damaged(store, "bad"):
            for _ in range(100):
                bad.log(0.5)
            wait_for_failure(client, "damaged")
            for turn in range(1, 4):
                client.flush(timeout=0.05)
                for _ in range(90):
                    good.log(0.5)
                    for _ in range(10):
                        bad.log(0.5)
                support.wait_until(lambda: client.flush(0.05).accepted == 90 * turn)  # noqa: B023
        delivery = client.flush()
        assert (delivery.accepted, delivery.dropped, delivery.pending) == (370, 2700, 0)
        statuses = [monitor.report().status for monitor in (bad, good)]
    assert [(one.predictions, one.dropped) for one in statuses] == [(100, 2700), (270, 0)]


def test_one_that_is_mended_does_not_wait_for_another(store, client):
    first, second = monitors(client, "first", "second")
    with damaged(store, "first"):
        with damaged(store, "second"):
            for monitor in (first, second, first, second):
                monitor.log(0.5)
                client.flush(timeout=0.1)
        support.wait_until(lambda: second.report().predictions == 2)
    assert client.flush().accepted == 4


def test_a_bulk_send_to_it_says_why_it_gave_up(store, server):
    with fourfold.Client(server.address, timeout=2) as client:
        (bad,) = monitors(client, "bad")
        with damaged(store, "bad"), pytest.raises(fourfold.Unavailable, match="damaged"):
            bad.send([0.5])
        assert bad.send([0.5]).accepted == bad.report().predictions == 1


def test_rows_wait_for_a_token_to_be_widened(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{TOKEN} read,write monitors=fraud-*")
    with (
        LocalServer(tokens_file=tokens) as server,
        fourfold.Client(server.address, token=TOKEN) as client,
    ):
        covered, other = client.monitor("fraud-eu"), client.monitor("crédit")
        for turn in (1, 2):
            other.log(0.5)
            covered.log(0.5)
            delivery = client.flush()
            assert (delivery.accepted, delivery.pending) == (turn, turn)
            assert isinstance(delivery.error, fourfold.AccessDenied)
        assert covered.send([0.5], ids=["a"]).accepted == 1
        with pytest.raises(fourfold.AccessDenied):
            other.send([0.5])
        tokens.write_text(f"{TOKEN} read,write")
        support.wait_until(lambda: client.flush(timeout=1))
        assert other.report().predictions == 2
