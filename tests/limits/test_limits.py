"""Each limit, at its value and just past it, in a server whose memory and time are capped."""

import asyncio
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import grpc
import numpy as np
import pytest

import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold.v1.metrics_pb2_grpc import MetricsServiceStub

MIB = 1 << 20
SECONDS = 60


@contextmanager
def capped(folder):
    server = support.ServerProcess(folder)
    caps = [f"--data={1024 * MIB}", f"--cpu={SECONDS}"]
    server.command = [support.program("prlimit"), *caps, *server.command]
    with server:
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("limits")) as running:
        yield running


class Caller:
    """Each call returns why it was turned down, or the empty text."""

    def __init__(self, server):
        self.stub, self.name = support.stub_for(server.address), support.unique_name()

    def call(self, method, request):
        try:
            self.response = getattr(self.stub, method)(request, timeout=SECONDS)
        except grpc.RpcError as error:
            return error.details()
        return ""

    def apply(self, **settings):
        monitor = {"name": self.name, **settings}
        return self.call("ApplyMonitor", pb.ApplyMonitorRequest(monitor=monitor))

    def send(self, **batch):
        refusal = self.call("Send", pb.SendRequest(batch={"monitor": self.name, **batch}))
        return refusal or "".join(error.reason for error in self.response.ack.errors)

    def predict(self, **columns):
        return self.send(predictions={"scores": [0.5], **columns})

    def ingest(self, batches):
        requests = (pb.IngestRequest(batch={"monitor": self.name, **batch}) for batch in batches)
        return [response.ack.refused for response in self.stub.Ingest(requests, timeout=SECONDS)]

    def report(self, **options):
        return self.call("GetReport", pb.GetReportRequest(selection=self.rows, **options))

    def curves(self, **options):
        return self.call("GetCurves", pb.GetCurvesRequest(selection=self.rows, **options))

    def compare(self, **options):
        request = pb.CompareRequest(baseline=self.rows, candidate=self.rows, **options)
        return self.call("Compare", request)

    @property
    def rows(self):
        return {"monitor": self.name}


@pytest.fixture
def caller(server):
    caller = Caller(server)
    yield caller
    caller.call("DeleteMonitor", pb.DeleteMonitorRequest(name=caller.name))


def names(count):
    return [str(number) for number in range(count)]


def same(value, rows):
    return {"values": [value], "byte_indices": bytes(rows)}


def segment(values, key="k"):
    return {"name": key, "column": {"values": values}}


def composites(count):
    return [{"name": f"c{name}", "weights": {"f1": 1}} for name in names(count)]


def recalls(count):
    terms = {f"recall[{name}]": 1 for name in names(count)}
    return {"classes": names(101), "composites": [{"name": "c", "weights": terms}]}


# The limit, words of the refusal, and the settings for a value.
SETTINGS = {
    "name": (128, "128 characters", lambda n: {"positive": "x" * n}),
    "classes": (2_000, "2,000", lambda n: {"classes": names(n)}),
    "bins": (262_144, "262,144", lambda n: {"positive": "1", "max_bins": n}),
    "bins of all classes": (1_024, "1,024", lambda n: {"classes": names(1_024), "max_bins": n}),
    "segments": (20_000, "20,000", lambda n: {"max_segments": n}),
    "cut-offs": (20, "cutoffs", lambda n: {"ranking": {"cutoffs": range(1, n + 1)}}),
    "events": (100, "gains", lambda n: {"ranking": {"gains": dict.fromkeys(names(n), 1)}}),
    "composites": (20, "composites", lambda n: {"composites": composites(n)}),
    "terms": (100, "number of metrics", recalls),
    "gates": (100, "gates", lambda n: {"gates": [{"metric": "f1", "at_least": 0}] * n}),
    "cost": (10**15, "cost", lambda n: {"costs": {"fp": -n, "fn": 1}}),
    "windows": (8, "windows", lambda n: {"gauges": {"windows": [f"1{m}m" for m in names(n)]}}),
    "gauge keys": (16, "gauge segments", lambda n: {"gauges": {"segments": names(n)}}),
    "series": (100_000, "100,000", lambda n: {"gauges": {"max_series": n}}),
}


@pytest.mark.parametrize(("limit", "cause", "settings"), SETTINGS.values(), ids=SETTINGS)
def test_settings(caller, limit, cause, settings):
    assert cause in caller.apply(**settings(limit + 1))
    assert not caller.apply(**settings(limit))


def test_the_size_of_settings(caller):
    def costs(size):
        entry = {"actual": "0", "predicted": "1", "cost": 2}  # 17 bytes.
        return {"classes": names(3), "cost_matrix": {"entries": [entry] * (size // 17)}}

    assert "1 MiB" in caller.apply(**costs(MIB + 17))
    assert not caller.apply(**costs(MIB - 100))


def keyed(count):
    return {"predictions": {"scores": [0], "segments": [segment(["v"], k) for k in names(count)]}}


def class_scores(count):
    columns = [{"name": name, "scores": np.arange(20.0)} for name in names(count)]
    return {"predictions": {"class_scores": columns}}


def one_row(**columns):
    return {"predictions": {"scores": [0.5], **columns}}


BATCHES = {
    "bytes": (4 * MIB, "4 MiB", lambda n: {"predictions": {"scores": np.zeros(n // 8 - 3)}}),
    "one-byte rows": (10**6, "1,000,000", lambda n: {"predictions": {"predicted": same("1", n)}}),
    "empty lists": (10**6, "1,000,000", lambda n: {"lists": {"lengths": [0] * n}}),
    "items": (10**6, "1,000,000", lambda n: {"lists": {"lengths": [10**4] * 100 + [n % 2]}}),
    "items of a list": (10_000, "10,000", lambda n: {"lists": {"lengths": [n]}}),
    "classes": (2_000, "2,000", class_scores),
    "producer": (128, "128 characters", lambda n: {"producer": "p" * n, "sequence": 1}),
    "segment keys": (16, "limit is 16", keyed),
    "segment value": (128, "128 characters", lambda n: one_row(segments=[segment(["v" * n])])),
    "weight": (10**15, "above 1e15", lambda n: one_row(weights=[n])),
    "amount": (10**15, "above 1e15", lambda n: one_row(amounts=[n])),
    "past": (0, "before 1970", lambda n: one_row(times=[-n])),
    "future": (59, "in the future", lambda n: one_row(times=[time.time() + 60 * n + 50])),
    "grade": (10**15, "above 1e+15", lambda n: {"lists": {"lengths": [1], "relevance": [n]}}),
}


@pytest.mark.parametrize(("limit", "cause", "batch"), BATCHES.values(), ids=BATCHES)
def test_batches(caller, limit, cause, batch):
    past = limit + (8 if cause == "4 MiB" else 1)
    assert cause in caller.send(**batch(past))
    assert not caller.send(**batch(limit - (8 if cause == "4 MiB" else 0)))
    assert not caller.report()


def test_exponential_grades(caller):
    caller.apply(ranking={"exponential_gain": True})
    assert "above 100" in caller.send(lists={"lengths": [1], "relevance": [101]})
    assert not caller.send(lists={"lengths": [1], "relevance": [100]})


def test_graded_items_of_one_list(caller):
    for items in (names(100_000), ["one more"]):
        count = len(items)
        caller.send(
            judgements={"ids": ["a"] * count, "items": {"values": items}, "relevance": [1] * count}
        )
    caller.report()
    status = caller.response.status
    assert (status.accepted, status.rejected) == (100_000, 1)
    assert "100,000" in status.recent_errors[0]


def test_gaps_in_sequence_numbers(caller):
    *within, past = caller.ingest({"producer": "p", "sequence": 2 * n + 1} for n in range(1_002))
    assert not any(within)
    assert "1,000 gaps" in past


def test_a_batch_of_distinct_segments_overflows(caller):
    caller.apply(max_segments=20_000)
    assert not caller.predict(scores=np.zeros(100_000), segments=[segment(names(100_000))])
    caller.report()
    status = caller.response.status
    assert (status.segment_combinations, status.overflowed) == (20_000, 80_000)
    assert "5,000 slices" in caller.report(by=["k"])


def test_memory_does_not_grow_with_each_new_segment(tmp_path):
    def megabytes():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    def predict(values):
        long = [value.ljust(128, "x") for value in values]
        columns = [segment(long, key) for key in names(16)]
        assert not caller.predict(scores=[0.5] * len(values), segments=columns)

    with capped(tmp_path) as server:
        caller = Caller(server)
        predict(names(1_500))
        before = megabytes()
        for name in names(30):
            predict([f"new {name}"])
        assert megabytes() - before < 200


def test_every_row_in_its_own_day(caller):
    days = int(time.time() // 86_400) - 365  # From 1971.
    assert not caller.predict(scores=np.arange(days), times=86_400 * (365 + np.arange(days)))
    assert not caller.report()
    assert caller.response.total.predictions == days


@pytest.mark.parametrize(
    ("limit", "classes"), [(5_000, names(2)), (500, names(100))], ids=["slices", "times classes"]
)
def test_slices(caller, limit, classes):
    caller.apply(classes=classes, max_segments=20_000)
    for values, refused in ((names(limit), False), (["one more"], True)):
        rows = {"predicted": same("1", len(values)), "segments": [segment(values)]}
        assert not caller.send(predictions=rows)
        refusal = caller.report(by=["k"], slice_metrics=["accuracy"])
        assert f"more than {limit:,} slices" in refusal if refused else not refusal


QUERIES = {
    "points": (20_000, "20,000", lambda c, n: c.curves(points=n)),
    "points of all slices": (10_000, "10,000 points", lambda c, n: c.curves(points=n, by=["k"])),
    "resamples": (10_000, "10,000", lambda c, n: c.report(bootstrap={"resamples": n})),
    "compared metrics": (500, "500", lambda c, n: c.compare(metrics=["f1"] * n)),
}


@pytest.mark.parametrize(("limit", "cause", "ask"), QUERIES.values(), ids=QUERIES)
def test_queries(caller, limit, cause, ask):
    labels = {"values": names(2) * 9}
    caller.predict(scores=np.arange(18) / 18, labels=labels, segments=[segment(names(9) * 2)])
    assert cause in ask(caller, limit + 1)
    assert not ask(caller, limit)


def test_resamples_times_bins(caller):
    caller.send(**class_scores(500))
    assert "resamples" in caller.report(bootstrap={"resamples": 10_000})


def test_slice_metrics(caller):
    caller.send(**class_scores(101))
    metrics = [f"recall[{name}]" for name in names(101)]
    assert "at most 100" in caller.report(slice_metrics=metrics)
    assert not caller.report(slice_metrics=metrics[:100])


def test_open_streams(tmp_path):
    async def opened(stub):
        stream = stub.Ingest(timeout=SECONDS)
        await stream.write(pb.IngestRequest(batch={"monitor": "m"}))
        await stream.read()
        return stream

    async def fill():
        async with grpc.aio.insecure_channel(server.address) as channel:
            stub, streams = MetricsServiceStub(channel), []
            for _ in range(10):
                streams += await asyncio.gather(*(opened(stub) for _ in range(200)))
            assert "2,000 streams" in await stub.Ingest(timeout=SECONDS).details()

    with capped(tmp_path) as server:
        asyncio.run(fill())


def test_an_http_body(server):
    def status(size):
        connection = HTTPConnection(server.http_url.removeprefix("http://"), timeout=SECONDS)
        path, headers = (
            "/fourfold.v1.MetricsService/ListMonitors",
            {"Content-Type": "application/json"},
        )
        connection.request("POST", path, b"{}".ljust(size), headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    assert status(8 * MIB)[0] == 200
    assert b"8 MiB" in status(8 * MIB + 1)[1]


def test_monitors(tmp_path):
    with capped(tmp_path) as server:
        caller = Caller(server)
        refusals = caller.ingest({"monitor": name, **one_row()} for name in names(1_001))
        (refusal,) = filter(None, refusals)
        assert "1,000 monitors" in refusal
        assert "1,000 monitors" in caller.apply()
