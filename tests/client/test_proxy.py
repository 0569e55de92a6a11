"""A real nginx, with its default limit of 1 MiB on a whole stream, and keyed uploads."""

import contextlib
import hashlib
import subprocess

import numpy as np
import pytest

import fourfold
import support
from fourfold import column_sets, producer, upload
from fourfold.v1 import metrics_pb2 as pb

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {address} http2; location / {{ grpc_pass grpc://{server}; }} }}
}}
"""
SCORES = np.arange(700_000) % 1000 / 1000
COLUMNS = {"scores": SCORES, "labels": SCORES > 0.7, "weights": np.ones(len(SCORES))}


@pytest.fixture
def proxied(server, tmp_path):
    address = f"127.0.0.1:{support.free_port()}"
    (tmp_path / "nginx.conf").write_text(NGINX.format(address=address, server=server.address))
    command = [support.program("nginx", "/usr/sbin"), "-p", tmp_path, "-c", "nginx.conf"]

    def answers():
        with contextlib.suppress(fourfold.Unavailable):
            return client.list_monitors() == []

    with subprocess.Popen(command) as nginx:
        try:
            with fourfold.Client(address) as client:
                support.wait_until(answers)
                yield client
        finally:
            nginx.terminate()


def send_keyed(client, **columns):
    with client.monitor("m").upload(key="backfill") as keyed:
        keyed.send(**columns or COLUMNS)
    return keyed.result


def large_batches(**columns):
    """The requests that version 0.1 makes for `send_keyed`."""
    numbering = producer.Producer("m", "backfill")
    table = column_sets.predictions((), **columns or COLUMNS)
    pieces = producer.cut(table, pb.Declaration(), producer.LARGE)
    return [numbering.request(piece.parts) for piece in pieces]


def ingest(server, requests):
    with support.channel_to(server.address) as channel:
        path = "/fourfold.v1.MetricsService/Ingest"
        call = channel.stream_stream(path, None, pb.IngestResponse.FromString)
        return [response.ack for response in call(iter(requests))]


def test_a_bulk_send_gets_through(proxied):
    for _ in range(2):
        with proxied.monitor("m").upload() as unkeyed:
            unkeyed.send([0.5])
            unkeyed.send(**COLUMNS)
        assert unkeyed.result.accepted == 1 + len(SCORES)
    assert proxied.monitor("m").report().predictions == 2 + 2 * len(SCORES)


def test_a_long_stream_of_logged_rows_gets_through(proxied):
    monitor = proxied.monitor("m")
    for turn in range(4):
        for row in range(8000):
            monitor.log(0.5, id=f"{turn}-{row:0200}")
        assert proxied.flush()
    report = monitor.report()
    assert (report.predictions, report.status.duplicates) == (32_000, 0)


def test_a_row_that_the_proxy_cannot_take_holds_up_no_other(proxied, caplog):
    monitor = proxied.monitor("m")
    for id in ("a", "b" * (2 << 20), "c"):
        monitor.log(0.5, id=id)
    delivery = proxied.flush()
    assert (delivery.accepted, delivery.rejected, delivery.pending) == (2, 1, 0)
    assert "a proxy takes no request" in caplog.text


def test_a_keyed_upload_counts_once_with_and_without_the_proxy(proxied, client):
    assert send_keyed(proxied).accepted == len(SCORES)
    for again in (client, proxied):
        assert send_keyed(again).resent == len(SCORES)
    assert client.monitor("m").report().predictions == len(SCORES)


def test_large_batches_are_those_of_the_first_release():
    rows = np.arange(100_000)
    columns = dict.fromkeys(("scores", "times", "weights", "amounts"), rows / 7)
    columns |= dict.fromkeys(("labels", "predicted", "ids", "groups"), rows % 300)
    columns |= {"segments": {"a": rows % 3, "b": "x"}, "class_scores": {"c": rows / 3}}
    digest = hashlib.sha256(b"".join(large_batches(**columns))).hexdigest()
    assert digest[:16] == "885860f912e8461e"


def test_an_upload_begun_in_large_batches_is_finished_in_them(server, client):
    begun = sum(ack.accepted for ack in ingest(server, large_batches()[:3]))
    for resent in (begun, len(SCORES)):
        assert send_keyed(client) == fourfold.SendResult(accepted=len(SCORES), resent=resent)
    assert client.monitor("m").report().predictions == len(SCORES)


@pytest.mark.parametrize("begun", ["first", "first, and its digest is forgotten", "second"])
def test_it_is_refused_through_the_proxy_and_counts_nothing_twice(server, proxied, begun):
    requests = [large_batches()[begun == "second"]]
    if "forgotten" in begun:
        requests += [producer.Producer("m", "backfill").numbered(n, []) for n in range(500, 630)]
    counted = sum(ack.accepted for ack in ingest(server, requests))
    for _ in range(2):
        with pytest.raises(fourfold.Refused, match="raise its limit"):
            send_keyed(proxied)
    assert proxied.monitor("m").report().predictions == counted > 0


def test_other_data_under_a_key_is_refused_however_many_the_small_batches(proxied, monkeypatch):
    monkeypatch.setattr(upload, "SMALL", producer.BatchSize(60_000, 64_000))
    send_keyed(proxied)
    with pytest.raises(fourfold.Refused, match="already used"):
        send_keyed(proxied, **COLUMNS | {"scores": np.r_[0.5, SCORES[1:]]})
    assert proxied.monitor("m").report().predictions == len(SCORES)


def test_large_batches_are_refused_under_a_key_begun_in_small_ones(server, proxied):
    send_keyed(proxied)
    assert all(ack.refused for ack in ingest(server, large_batches()))
    assert proxied.monitor("m").report().predictions == len(SCORES)
