"""Every RPC and route, for callers with and without the right to it."""

import re
import ssl
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.api import dashboard
from operations.rig import RPC, Authority, fetch

METHODS = list(pb.DESCRIPTOR.services_by_name["MetricsService"].methods)
PROTO = (Path(__file__).parents[2] / "proto/fourfold/v1/metrics.proto").read_text()
SCOPES = {name: scope for scope, name in re.findall(r"Scope:[\s/]+(\w+)\.\s+rpc (\w+)", PROTO)}
TOKENS = {scope: f"{scope}-0123456789abcdef" for scope in ("read", "write", "admin")}
REFUSALS = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    path = tmp_path_factory.mktemp("access") / "tokens"
    lines = [f"{token}  {scope}  # A comment." for scope, token in TOKENS.items()]
    path.write_text("\r\n".join([*lines, "", "both-0123456789abcdef read,write"]))
    with LocalServer(tokens_file=path) as server:
        yield server


def callers(needed):
    """Each caller's headers, and the refusal that it must get, if any."""
    yield {}, "UNAUTHENTICATED"
    admin = TOKENS["admin"]
    for wrong in ("Bearer ", f"Bearer {admin}x", f"Bearer {admin[:-1]}", f"Basic {admin}", admin):
        yield {"authorization": wrong}, "UNAUTHENTICATED"
    for scope, token in TOKENS.items():
        enough = scope in (needed, "admin")
        yield {"authorization": f"Bearer {token}"}, None if enough else "PERMISSION_DENIED"
    both = {"authorization": "bearer both-0123456789abcdef"}
    yield both, "PERMISSION_DENIED" if needed == "admin" else None


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_each_rpc_needs_the_scope_that_the_proto_states(guarded, method):
    rpc = support.channel_to(guarded.address).stream_stream(RPC + method.name)
    for headers, refusal in callers(SCOPES[method.name]):
        call = rpc(iter([b""]), metadata=tuple(headers.items()), timeout=10)
        try:
            list(call)
        except grpc.RpcError as error:
            assert "0123456789" not in error.details()
        assert call.code().name in ([refusal] if refusal else ["OK", "INVALID_ARGUMENT"]), headers

        answer = fetch(f"{guarded.http_url}{RPC}{method.name}", {}, headers)
        assert "0123456789" not in answer.text
        if method.client_streaming or method.server_streaming:
            assert answer.status == 404
        elif refusal:
            assert (answer.status, answer.json["code"]) == (REFUSALS[refusal], refusal)
        else:
            assert answer.status in (200, 400)


def test_the_scrape_needs_the_read_scope(guarded):
    for headers, refusal in callers("read"):
        answer = fetch(f"{guarded.http_url}/metrics", headers=headers)
        assert answer.status == REFUSALS.get(refusal, 200)
        assert ("fourfold_store_up" in answer.text) == (refusal is None)


def test_only_probes_and_the_page_are_open(guarded):
    application = guarded._running.http.application
    routes = {(route.method, route.resource.canonical) for route in application.router.routes()}
    opened = {
        path
        for verb, path in routes
        if fetch(guarded.http_url + path, {} if verb == "POST" else None).status != 401
    }
    assert opened == {"/healthz", "/readyz", *(route.path for route in dashboard.routes())}
    assert {path for _, path in routes} > opened | {"/metrics"}


def test_health_is_open_and_reflection_takes_any_token(guarded):
    channel = support.channel_to(guarded.address)
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        next(reflect(iter([request])))
    metadata = [("authorization", f"Bearer {TOKENS['write']}")]
    assert "MetricsService" in str(next(reflect(iter([request]), metadata=metadata)))


def test_a_refused_call_changes_nothing(guarded):
    with fourfold.Client(guarded.address, token=TOKENS["write"]) as writer:
        writer.monitor("m").send(scores=[0.9])
        with pytest.raises(fourfold.AccessDenied, match="admin scope"):
            writer.delete_monitor("m")
    with fourfold.Client(guarded.address, token=TOKENS["read"]) as reader:
        with pytest.raises(fourfold.AccessDenied, match="write scope"):
            reader.monitor("m").send(scores=[0.9])
        assert reader.get_monitor("m").status.predictions == 1


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(tmp_path, mutual):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    cert, key = ours.issue("server", "127.0.0.1")
    friend, stranger = (authority.issue("client", "client") for authority in (ours, theirs))

    def grpc_answers(identity=(None, None), ca=ours.path):
        files = {"tls_ca": ca, "tls_client_cert": identity[0], "tls_client_key": identity[1]}
        with fourfold.Client(server.address, **files) as client:
            try:
                return client.list_monitors() == []
            except fourfold.Unavailable:
                return False

    def http_status(path, identity=None, body=None):
        context = ssl.create_default_context(cafile=ours.path)
        if identity:
            context.load_cert_chain(*identity)
        try:
            return fetch(server.http_url + path, body, context=context).status
        except OSError:
            return None

    client_ca = ours.path if mutual else None
    with LocalServer(tls_cert=cert, tls_key=key, tls_client_ca=client_ca) as server:
        assert not grpc_answers(ca=None)
        with pytest.raises(OSError):
            fetch(f"{server.http_url.replace('https', 'http')}/healthz")
        assert grpc_answers(friend)
        assert grpc_answers() == grpc_answers(stranger) == (not mutual)
        assert http_status("/healthz") == http_status("/readyz") == 200
        for path, body in (("/metrics", None), (f"{RPC}ListMonitors", {})):
            assert http_status(path, friend, body) == 200
            assert http_status(path, None, body) == (401 if mutual else 200)
            assert http_status(path, stranger, body) == (None if mutual else 200)
