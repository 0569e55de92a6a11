"""The RPCs as JSON, and who may call them from a browser."""

import gzip
import json

import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer, limits
from operations.rig import RPC, fetch

ROWS = {"scores": [0.3, 0.8, 0.3, 0.1], "labels": {"values": ["1", "1", "0", "0"]}}
SEND = {"batch": {"monitor": "m", "producer": "p", "sequence": 1, "predictions": ROWS}}
SELECTION = {"monitor": "m"}


def post(server, method, body, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return fetch(f"{server.http_url}{RPC}{method}", body, named)


def test_every_unary_rpc_answers_as_over_grpc(server, stub):
    requests = {
        "Send": SEND,
        "ApplyMonitor": {
            "monitor": {"name": "m", "costs": {"fp": 1, "fn": 5}},
            "update_mask": "costs",
        },
        "ApplyMonitors": {"monitors": [{"name": "m"}], "dry_run": True},
        "GetPositions": {"monitor": "m"},
        "Lookup": {"monitor": "m", "id": "a"},
        "Remove": {"selection": SELECTION | {"until": "2020-01-01T00:00:00Z"}},
        "GetReport": {"selection": SELECTION},
        "GetCurves": {"selection": SELECTION},
        "GetThreshold": {"selection": SELECTION},
        "Compare": {"baseline": SELECTION, "candidate": SELECTION},
        "GetMonitor": {"name": "m"},
        "ListMonitors": {},
    }
    methods = pb.DESCRIPTOR.services_by_name["MetricsService"].methods_by_name
    assert {*requests, "DeleteMonitor"} == {n for n, m in methods.items() if not m.server_streaming}
    for name in ("Send", "ApplyMonitor"):  # From the second time on, they change nothing.
        post(server, name, requests[name])
    for name, body in requests.items():
        expected = getattr(stub, name)(ParseDict(body, GetMessageClass(methods[name].input_type)()))
        assert ParseDict(post(server, name, body).json, type(expected)()) == expected, name
    assert post(server, "DeleteMonitor", {"name": "m"}).json == {}
    assert post(server, "ListMonitors", b"").json == {"monitors": []}


def test_json_has_the_protos_names_and_its_zeros(server):
    assert post(server, "Send", SEND).json["ack"]["rejected"] == 0
    report = post(server, "GetReport", {"selection": SELECTION}).json
    assert report["total"]["metrics"]["roc_auc"]["value"] == 0.875
    assert report["total"]["metrics"]["fp"] == {"value": 0}
    assert report["status"]["unmatched_labels"] == 0


@pytest.mark.parametrize(
    ("method", "body", "status", "code", "cause"),
    [
        ("GetMonitor", {"name": "absent"}, 404, "NOT_FOUND", "no monitor named"),
        ("GetMonitor", {"nmae": "m"}, 400, "INVALID_ARGUMENT", "nmae"),
        ("GetMonitor", {"name": 7}, 400, "INVALID_ARGUMENT", "name"),
        ("GetMonitor", {"name": "\ud800"}, 400, "INVALID_ARGUMENT", "surrogate"),
        ("GetMonitor", b'{"name": ', 400, "INVALID_ARGUMENT", "JSON"),
        ("GetMonitor", b'{"name": "\xff"}', 400, "INVALID_ARGUMENT", "utf-8"),
        ("GetMonitor", b"[]", 400, "INVALID_ARGUMENT", "not a JSON object"),
        ("GetMonitor", b'{"a":' * 200_000, 400, "INVALID_ARGUMENT", "JSON"),
        (
            "GetMonitor",
            b'{"name":%b}' % (b"[" * 20_000 + b"]" * 20_000),
            400,
            "INVALID_ARGUMENT",
            "name",
        ),
        ("Send", {"batch": {"predictions": ROWS}}, 400, "INVALID_ARGUMENT", "name is empty"),
        ("Nonsense", {}, 404, "NOT_FOUND", "no page or unary RPC"),
        ("ListMonitors", None, 405, "UNIMPLEMENTED", "use POST"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_are_json_and_name_their_cause(shared_server, method, body, status, code, cause):
    answer = post(shared_server, method, body)
    assert (answer.status, answer.json["code"]) == (status, code)
    assert cause in answer.json["message"]


def test_a_body_is_limited_however_it_is_sent(server):
    body = json.dumps(SEND).encode().ljust(limits.HTTP_BODY_BYTES)
    assert post(server, "Send", body + b" ").status == 413
    assert post(server, "Send", iter([body, b" "])).status == 413
    assert post(server, "Send", gzip.compress(body + b" "), Content_Encoding="gzip").status == 413
    for _ in range(limits.BYTES_IN_FLIGHT // len(body) + 1):  # Each gives its room back.
        assert post(server, "Send", body).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {
            "Host": "other.example",
            "Origin": "http://other.example",
            "Sec-Fetch-Site": "same-origin",
        },
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example:9464"},
    ],
    ids=str,
)
def test_a_page_from_another_origin_can_neither_read_nor_change(server, headers):
    post(server, "Send", SEND)
    for answer in (
        post(server, "DeleteMonitor", {"name": "m"}, **headers),
        post(server, "ListMonitors", {}, **headers),
        fetch(f"{server.http_url}/metrics", headers=headers),
    ):
        assert (answer.status, answer.json["code"]) == (403, "PERMISSION_DENIED")
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert post(server, "GetMonitor", {"name": "m"}).status == 200


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", ""])
def test_what_a_form_can_send_is_refused(shared_server, kind):
    assert post(shared_server, "ListMonitors", {}, Content_Type=kind).status == 415


def test_the_server_answers_to_addresses_and_to_its_own_names():
    with LocalServer(http_hosts=("Metrics.example",)) as server:
        for host in ("localhost:1", "127.0.0.1", "[::1]:9464", "metrics.example:8443"):
            assert (
                post(server, "ListMonitors", {}, Host=host, Origin=f"http://{host}").status == 200
            )
        assert "--http-hosts" in post(server, "ListMonitors", {}, Host="other.example").text
