"""Starting, refusing to start, logging and stopping."""

import itertools
import json
import socket
import sqlite3
import subprocess
import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.errors import StartupError
from operations.rig import RPC, Authority, fetch

SECRET = "s3cret-0123456789abcdef"
ROW = pb.Batch(monitor="m", predictions={"scores": [0.9]})


def refusal(tmp_path, store=None, **settings):
    """Why the server does not start. It must not have made a store."""
    with (
        pytest.raises(StartupError) as refused,
        LocalServer(store or tmp_path / "s.db", **settings),
    ):
        pass
    assert not list(tmp_path.glob("s.db*"))
    assert "\n" not in str(refused.value)
    return str(refused.value)


def test_a_second_server_on_the_same_port_or_file_is_refused(tmp_path, server, store):
    def second(*arguments):
        command = [support.FOURFOLD, "serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0"]
        ended = subprocess.run(
            [*command, *arguments], cwd=folder, capture_output=True, text=True, timeout=60
        )
        assert ended.returncode and not list(folder.iterdir())
        (line,) = (ended.stdout + ended.stderr).splitlines()
        return line

    (folder := tmp_path / "second").mkdir()
    assert f"{server.address}: the port is in use" in second("--listen", server.address)
    assert "another fourfold server is using" in second("--store", store)
    assert "the port is in use" in refusal(tmp_path, http=server.http_url.removeprefix("http://"))
    assert support.stub_for(server.address).Send(pb.SendRequest(batch=ROW)).ack.accepted == 1


def test_an_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    assert "needs 3.34 or later" in refusal(tmp_path)


def test_one_port_cannot_serve_both(tmp_path):
    address = f"127.0.0.1:{support.free_port()}"
    assert "the port is in use" in refusal(tmp_path, listen=address, http=address)


@pytest.mark.parametrize("option", ["listen", "http"])
def test_localhost_is_served_on_both_families_or_not_at_all(tmp_path, monkeypatch, option):
    try:
        other = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine cannot listen on ::1; turn on IPv6 for its loopback interface")
    resolve, port = socket.getaddrinfo, other.getsockname()[1]

    def both(host, *arguments, **options):
        hosts = ["127.0.0.1", "::1"] if host == "localhost" else [host]
        return [found for each in hosts for found in resolve(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", both)
    with other:
        assert "the port is in use" in refusal(tmp_path, **{option: f"localhost:{port}"})
    with LocalServer(**{option: f"localhost:{port}"}):
        for host in ("127.0.0.1", "::1"):
            socket.create_connection((host, port)).close()


@pytest.mark.parametrize("address", ["50051", ":50051", "localhost", "localhost:70000", "::1:80"])
def test_a_bad_address_is_named(tmp_path, address):
    assert refusal(tmp_path, listen=address).startswith("--listen must be like")
    assert refusal(tmp_path, http=address).startswith("--http must be like")


@pytest.mark.parametrize("option", ["listen", "http"])
def test_listening_beyond_loopback_takes_authentication_or_consent(tmp_path, option):
    cert, key = Authority(tmp_path).issue("server", "localhost")
    for settings in ({}, {"tls_cert": cert, "tls_key": key}):
        for address in ("0.0.0.0:0", "[::]:0"):
            assert "--allow-unauthenticated" in refusal(tmp_path, **{option: address}, **settings)
    with LocalServer(**{option: "0.0.0.0:0"}, allow_unauthenticated=True) as server:
        assert fetch(f"{server.http_url.replace('0.0.0.0', '127.0.0.1')}/readyz").status == 200


def test_bad_certificates_are_named(tmp_path):
    authority = Authority(tmp_path)
    (cert, key), (_, other_key) = (authority.issue(stem, "localhost") for stem in "ab")
    (junk := tmp_path / "junk").write_text("not PEM")
    assert "both --tls-cert and --tls-key" in refusal(tmp_path, tls_cert=cert)
    assert "both --tls-cert and --tls-key" in refusal(tmp_path, tls_client_ca=authority.path)
    assert "not a certificate and its key" in refusal(tmp_path, tls_cert=cert, tls_key=other_key)
    assert "not a certificate and its key" in refusal(tmp_path, tls_cert=junk, tls_key=key)
    assert "cannot read" in refusal(tmp_path, tls_cert=tmp_path / "absent", tls_key=key)
    assert "no certificate" in refusal(tmp_path, tls_cert=cert, tls_key=key, tls_client_ca=junk)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "has no tokens"),
        (SECRET, "line 1: give a token, then"),
        (f"\nread {SECRET}", "line 2: give a token, then"),
        ("s3cret read", "16 or more"),
        (f"{SECRET} monitors=a", "line 1: give a token, then"),
        (f"{SECRET} read monitors=", "needs a name or a pattern"),
        (f"{SECRET} read monitors=a write", "`monitors=` comes last"),
        (f"{SECRET} read\n{SECRET} write", "line 2: this token is on an earlier line"),
    ],
)
def test_a_bad_tokens_file_is_refused_without_quoting_it(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    message = refusal(tmp_path, tokens_file=tmp_path / "tokens")
    assert cause in message
    assert "s3cret" not in message.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "store",
    [
        "postgresql://me:s3cret@127.0.0.1:{port}/db",
        "postgresql://me:s3cret%zz@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?password=s3cret&nonsense",
        "postgresql:/me:s3cret@127.0.0.1:{port}/db",
        "mysql://me:s3cret@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=s3cret",
    ],
)
def test_no_error_shows_a_database_password(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    assert "s3cret" not in refusal(tmp_path, store.format(port=support.free_port()))


def test_json_logs_hold_no_token_or_password(tmp_path, postgres):
    (tmp_path / "tokens").write_text(f"{SECRET} read")
    url = postgres.new_database().replace("@", f":{SECRET}@")
    arguments = ["--store", url, "--tokens-file", tmp_path / "tokens", "--log-format", "json"]
    with support.ServerProcess(tmp_path, *arguments) as server:
        for token, status in ((SECRET, 403), (f"{SECRET}x", 401), (f"{SECRET}\x01", 400)):
            headers = {"Authorization": f"Bearer {token}"}
            assert fetch(f"{server.http_url}{RPC}Send", {}, headers).status == status
        assert server.stop() == 0
    log = server.log.read_text()
    entries = [json.loads(line) for line in log.splitlines()]
    assert [entry["level"] for entry in entries] == ["info", "info"]
    assert server.address in entries[0]["message"]
    assert "s3cret" not in log


def test_the_first_queries_wait_for_no_import(tmp_path):
    logging_imports = {"PYTHONPROFILEIMPORTTIME": "1"}
    with (
        support.ServerProcess(tmp_path, environment=logging_imports) as server,
        fourfold.Client(server.address) as client,
    ):
        client.apply_monitor("m")
        at_start, monitor = server.log.read_text(), client.monitor("m")
        scores = [row / 1000 for row in range(1000)]
        monitor.send(scores, [0, 1] * 500, segments={"k": [*"abcde"] * 200})
        monitor.report(by="k")
        monitor.threshold(cost_fp=1, cost_fn=3)
        assert "import time:" in at_start
        assert "import time:" not in server.log.read_text().removeprefix(at_start)


def test_sigterm_acknowledges_what_was_read_and_waits_for_no_idle_stream(tmp_path):
    finished = threading.Event()

    def one_then_idle():
        yield pb.IngestRequest(batch=ROW)
        finished.wait()

    with support.ServerProcess(tmp_path) as server:
        channel = support.channel_to(server.address)
        stub = support.MetricsServiceStub(channel)
        try:
            idle = stub.Ingest(one_then_idle())
            next(idle)
            watch = stub.WatchReport(pb.WatchReportRequest(report={"selection": {"monitor": "m"}}))
            health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            busy = stub.Ingest(itertools.repeat(pb.IngestRequest(batch=ROW), 1_000_000))
            for stream in (watch, health, busy):
                next(stream)

            server.process.terminate()
            acks = 2
            with pytest.raises(grpc.RpcError, match="shutting down"):
                for _ in busy:
                    acks += 1
            for stream in (idle, watch):
                with pytest.raises(grpc.RpcError, match="shutting down"):
                    list(stream)
            assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
            assert server.process.wait(10) == 0  # Half of the grace that an open call is given.
        finally:
            finished.set()
        assert "ERROR" not in server.log.read_text()
    with LocalServer(server.store) as again:
        monitor = support.stub_for(again.address).GetMonitor(pb.GetMonitorRequest(name="m"))
    assert monitor.status.predictions == acks
