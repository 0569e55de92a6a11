"""How the page's files are served, and the short slices that the page asks for."""

import gzip
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import grpc
import pytest

from fourfold.v1 import metrics_pb2 as pb


def test_the_policy_allows_only_the_servers_own_scripts(shared_server):
    with urlopen(shared_server.http_url) as response:
        policy = response.headers["Content-Security-Policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "connect-src 'self'"} <= set(policy)
    assert not any("unsafe" in directive for directive in policy)


def test_the_chart_library_is_compressed_and_sent_once(shared_server):
    url = f"{shared_server.http_url}/static/vendor/plotly-cartesian.min.js"
    with urlopen(Request(url, headers={"Accept-Encoding": "gzip"})) as response:
        assert b"plotly.js (cartesian" in gzip.decompress(response.read())[:100]
    with pytest.raises(HTTPError, match="304"):
        urlopen(Request(url, headers={"If-None-Match": response.headers["ETag"]}))


def test_slices_carry_only_the_metrics_asked_for(shared_stub, fraud):
    def report(*names):
        selection = pb.Selection(monitor=fraud.name)
        request = pb.GetReportRequest(selection=selection, by=["country"], slice_metrics=names)
        return shared_stub.GetReport(request)

    whole, brief = report(), report("roc_auc", "recall[0]")
    assert brief.total == whole.total
    for full, short in zip(whole.slices, brief.slices, strict=True):
        assert dict(short.metrics) == {
            "roc_auc": full.metrics["roc_auc"],
            "recall[0]": full.classes[0].metrics["recall"],
        }
        assert (short.labelled, len(short.classes)) == (full.labelled, 0)
    with pytest.raises(grpc.RpcError, match="unknown metric"):
        report("nonsense")
