"""Every RPC and route, for callers with and without the right to it."""

import itertools
import re
import ssl
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.api import dashboard
from operations.rig import RPC, Authority, Scrape, fetch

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


TEAM = "team-0123456789abcdef"
AS_TEAM = {"authorization": f"Bearer {TEAM}"}
ROW = {"predictions": {"scores": [0.9]}}


def naming(name):
    """For each RPC that names a monitor, requests that name this one in each place that can."""
    ours, rows = {"monitor": "team-a"}, {"monitor": name}
    return {
        "Ingest": [{"batch": {**rows, **ROW}}],
        "Send": [{"batch": {**rows, **ROW}}, {"batch": {**rows, "sequence": 1}}],
        "GetReport": [{"selection": rows}, {"selection": ours, "reference": rows}],
        "WatchReport": [
            {"report": {"selection": rows}},
            {"report": {"selection": ours, "reference": rows}},
        ],
        "GetCurves": [{"selection": rows}],
        "GetThreshold": [{"selection": rows}],
        "Compare": [{"baseline": rows, "candidate": ours}, {"baseline": ours, "candidate": rows}],
        "ApplyMonitor": [
            {"monitor": {"name": name}},
            {"monitor": {"name": "team-a", "reference": rows}},
        ],
        "ApplyMonitors": [
            {"monitors": [{"name": "team-a"}, {"name": name}]},
            {"monitors": [{"name": "team-a", "reference": rows}]},
        ],
        "GetPositions": [{"monitor": name}],
        "Lookup": [{"monitor": name, "id": "a"}],
        "Remove": [{"selection": rows, "ids": ["a"]}],
        "GetMonitor": [{"name": name}],
        "ListMonitors": [],
        "DeleteMonitor": [{"name": name}],
    }


@pytest.fixture
def teams(tmp_path):
    path = tmp_path / "tokens"
    path.write_text(
        f"{TOKENS['admin']} admin\n{TEAM} admin monitors=team-*, shared?one [s]ecret-a # Ours."
    )
    with (
        LocalServer(tokens_file=path) as server,
        fourfold.Client(server.address, token=TOKENS["admin"]) as admin,
    ):
        for name in ("team-a", "shared one", "secret-a"):
            admin.monitor(name).send([0.9])
        server.tokens_file, server.admin = path, admin
        yield server


def test_a_limited_token_reaches_no_other_monitor(teams):
    before, channel = teams.admin.list_monitors(), support.channel_to(teams.address)
    for name, method in itertools.product(("secret-a", "absent", "Team-a"), METHODS):
        for fields in naming(name)[method.name]:
            request = getattr(pb, method.input_type.name)(**fields).SerializeToString()
            call = channel.stream_stream(RPC + method.name)(iter([request]), 10, AS_TEAM.items())
            assert call.code().name == "PERMISSION_DENIED", fields
            assert call.details() == f"the token does not cover monitor {name!r}"
            if not (method.client_streaming or method.server_streaming):
                assert fetch(f"{teams.http_url}{RPC}{method.name}", fields, AS_TEAM).status == 403
    assert teams.admin.list_monitors() == before


def test_a_limited_token_sees_only_its_own_names(teams):
    with fourfold.Client(teams.address, token=TEAM) as team:
        assert [each.monitor.name for each in team.list_monitors()] == ["shared one", "team-a"]
        assert team.monitor("team-new").send([0.9]).accepted == 1
        with pytest.raises(fourfold.NotFound, match="did you mean 'team-a'"):
            team.get_monitor("team-b")
        teams.admin.monitor("steam-secret").send([0.9])
        with pytest.raises(fourfold.NotFound, match=r"'team-secret'$"):
            team.get_monitor("team-secret")
    scrape = Scrape(teams, AS_TEAM)
    assert "secret" not in scrape.text
    assert scrape.value("predictions", monitor="team-a", window="all") == 1


def test_tokens_follow_their_file_even_on_open_streams(teams):
    def status(token):
        headers = {"authorization": f"Bearer {token}"}
        return fetch(f"{teams.http_url}{RPC}ListMonitors", {}, headers).status

    stub, batches, metadata = support.stub_for(teams.address), SimpleQueue(), tuple(AS_TEAM.items())
    request = pb.WatchReportRequest(report={"selection": {"monitor": "team-a"}})
    watch = stub.WatchReport(request, 30, metadata)
    ingest = stub.Ingest(iter(batches.get, None), 30, metadata)
    batches.put(batch := pb.IngestRequest(batch={"monitor": "team-b", **ROW}))
    assert next(watch).report.total.predictions == next(ingest).ack.accepted == 1

    teams.tokens_file.write_text(f"{TOKENS['read']} read")
    support.wait_until(lambda: status(TOKENS["read"]) == 200)
    assert status(TEAM) == 401
    batches.put(batch)
    batches.put(None)
    for stream in (watch, ingest):
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            list(stream)


def test_removing_the_last_token_shuts_it_out(teams):
    teams.tokens_file.write_text("# Nobody.")
    support.wait_until(lambda: fetch(f"{teams.http_url}/metrics", headers=AS_TEAM).status == 401)


def test_a_spoilt_tokens_file_leaves_the_last_good_one_in_force(teams, caplog):
    teams.tokens_file.write_text(f"{TEAM} admin monitors=")
    support.wait_until(lambda: teams.admin.list_monitors() and "last good" in caplog.text)
    assert "0123456789" not in caplog.text
    assert "secret" not in Scrape(teams, AS_TEAM).text


def test_certificates_follow_their_files(tmp_path):
    def accepts(authority, identity):
        files = {
            "tls_ca": authority.path,
            "tls_client_cert": identity[0],
            "tls_client_key": identity[1],
        }
        context = ssl.create_default_context(cafile=authority.path)
        context.load_cert_chain(*identity)
        ports = set()
        with fourfold.Client(server.address, **files) as client, suppress(fourfold.Unavailable):
            client.list_monitors()
            ports.add("grpc")
        with suppress(OSError):
            if fetch(f"{server.http_url}/metrics", context=context).status == 200:
                ports.add("http")
        return ports

    def install(authority):
        issued = [*authority.issue("server", "127.0.0.1"), authority.path]
        for source, target in zip(issued, installed, strict=True):
            target.write_bytes(source.read_bytes())

    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    old_client, new_client = (authority.issue("client", "client") for authority in (old, new))
    installed = cert, key, ca = [tmp_path / name for name in ("tls.crt", "tls.key", "ca.crt")]
    install(old)
    with LocalServer(tls_cert=cert, tls_key=key, tls_client_ca=ca) as server:
        assert accepts(old, old_client) == {"grpc", "http"}
        install(new)
        support.wait_until(lambda: accepts(new, new_client) == {"grpc", "http"})
        assert accepts(old, old_client) == accepts(new, old_client) == set()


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
