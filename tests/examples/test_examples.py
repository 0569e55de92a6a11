"""The programs in client/examples, built and run against a real server."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold.v1 import metrics_pb2_grpc as pb_grpc

ROOT = Path(__file__).parents[2]
SCORES = [0.93, 0.08, 0.35, 0.61, 0.77, 0.42, 0.15, 0.27]
LABELS = [1, 0, 1, 0, 1, 0, 0, 0]
DISTRIBUTION_GO_LIBRARIES = Path("/usr/share/gocode")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def numbers(output):
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def copy_of(example, folder):
    """The example finds the proto three folders up, as it does in the repository."""
    shutil.copytree(ROOT / "proto", folder / "proto")
    return shutil.copytree(ROOT / "client/examples" / example, folder / "a/src/example")


def build_go(folder):
    go = support.program("go")
    for name in ("protoc", "protoc-gen-go", "protoc-gen-go-grpc"):
        support.program(name)
    source = copy_of("go", folder)
    run(go, "generate", cwd=source, env={**os.environ, "GOPROXY": "off"})
    environment = dict(os.environ)
    if (DISTRIBUTION_GO_LIBRARIES / "src/google.golang.org/grpc").exists():
        environment |= {"GO111MODULE": "off", "GOPATH": f"{folder}/a:{DISTRIBUTION_GO_LIBRARIES}"}
    else:
        run(go, "mod", "tidy", cwd=source)
    run(go, "build", "-o", "main", cwd=source, env=environment)
    return [source / "main"]


def build_node(folder):
    source = copy_of("node", folder)
    run(support.program("npm"), "install", "--no-audit", "--no-fund", cwd=source)
    return [support.program("node"), source / "main.js"]


@pytest.fixture(
    scope="module",
    params=[build_go, pytest.param(build_node, marks=pytest.mark.install)],
    ids=["go", "node"],
)
def program(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("example"))


@pytest.fixture
def from_python(client):
    monitor = client.monitor("python")
    monitor.send(SCORES, LABELS)
    report, best = monitor.report(), monitor.threshold(cost_fp=1, cost_fn=5).best
    metrics = {name: report[name] for name in ("roc_auc", "recall")}
    return {"predictions": len(SCORES), **metrics, "threshold": best.threshold, "cost": best.cost}


class LosesAnAck(pb_grpc.MetricsServiceServicer):
    """Relays to the real server, but breaks the first stream once its second batch has counted."""

    def __init__(self, stub):
        self.stub, self.acks = stub, []

    def Ingest(self, requests, context):  # noqa: N802
        for request in requests:
            self.acks.append(self.stub.Send(pb.SendRequest(batch=request.batch)).ack)
            if len(self.acks) == 2:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the ack was lost")
            yield pb.IngestResponse(ack=self.acks[-1])

    def GetReport(self, request, _):  # noqa: N802
        return self.stub.GetReport(request)

    def GetThreshold(self, request, _):  # noqa: N802
        return self.stub.GetThreshold(request)


@pytest.fixture
def relay(stub):
    relay, grpc_server = LosesAnAck(stub), grpc.server(ThreadPoolExecutor(2))
    pb_grpc.add_MetricsServiceServicer_to_server(relay, grpc_server)
    relay.address = f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}"
    grpc_server.start()
    yield relay
    grpc_server.stop(None).wait()


def test_a_program_gets_the_python_clients_numbers(program, server, from_python):
    assert numbers(run(*program, "--server", server.address)) == from_python


def test_a_program_resends_after_a_lost_ack_and_nothing_counts_twice(program, relay, from_python):
    assert numbers(run(*program, "--server", relay.address)) == from_python
    acks = [(ack.sequence, ack.resent) for ack in relay.acks]
    assert acks[:2] == [(1, False), (2, False)]
    assert acks[-2:] == [(2, True), (3, False)]


def test_a_program_fails_with_the_reason_for_a_refused_batch(program, server):
    command = [*program, "--server", server.address, "--monitor", "x" * 200]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert re.search("batch 1 was refused: .*128", done.stderr)


@pytest.mark.parametrize(("tool", "place"), [("grpcurl", "address"), ("curl", "http_url")])
def test_a_script_gets_the_python_clients_numbers(tool, place, server, stub, from_python):
    support.program(tool)
    support.program("jq")
    output = run(ROOT / f"client/examples/shell/{tool}.sh", getattr(server, place))
    assert numbers(output) == from_python
    status = stub.GetMonitor(pb.GetMonitorRequest(name=f"payments-{tool}")).status
    assert (status.accepted, status.duplicates) == (2 * len(SCORES), 0)


def test_the_commands_in_the_api_reference_run(server, client):
    for name in ("grpcurl", "curl"):
        support.program(name)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    script = "".join(block for block in blocks if "localhost:" in block)
    script = script.replace("localhost:50051", server.address)
    script = script.replace("http://localhost:9464", server.http_url)
    run("bash", "-eo", "pipefail", "-c", script)
    report = client.monitor("fraud").report()
    assert (report["tp"], report["tn"], report["coverage"]) == (2, 1, 1)


def test_the_proto_passes_buf_lint():
    assert run(support.program("buf"), "lint", ROOT / "proto") == ""
