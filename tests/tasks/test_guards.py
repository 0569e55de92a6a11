"""The checks that keep kinds inside `tasks/`, and every column declared."""

import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.tally import codec
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Sums, Table
from fourfold_server.tasks.binary.task import Binary

ROOT = Path(__file__).parents[2]
SERVER = "server/fourfold_server"


def check_kinds(root):
    command = [sys.executable, ROOT / ".ci/check_kinds.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def write(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"\n{line}\n")


def test_nothing_outside_the_tasks_branches_on_a_kind():
    result = check_kinds(ROOT)
    assert result.returncode == 0, result.stderr


def test_each_way_to_branch_on_a_kind_is_found(tmp_path):
    branches = {
        f"{SERVER}/store/a.py": "if settings.kind == pb.KIND_RANKING:",
        f"{SERVER}/store/b.py": "if settings.kind != 3:",
        f"{SERVER}/query/c.py": "if settings.kind in (1, 2):",
        f"{SERVER}/answers/d.py": "from fourfold_server.tasks.binary.task import Binary",
        f"{SERVER}/answers/e.py": "if task.name in ('ranking',):",
        f"{SERVER}/ingest/f.py": 'if kind_name(settings) == "ranking":',
        f"{SERVER}/api/dashboard/static/views/g.js": 'if (report.kind === "KIND_BINARY") {',
        "cli/fourfold_cli/commands/h.py": 'if kind == "multi-class":',
        "client/fourfold/i.py": "USUAL = {'binary': []}",
    }
    for place, line in branches.items():
        write(tmp_path / place, line)
    result = check_kinds(tmp_path)
    assert result.returncode == 1
    assert set(result.stderr.splitlines()[1:]) == {f"{p}:2: {x}" for p, x in branches.items()}


def test_tasks_and_the_commands_views_may_branch(tmp_path):
    for place in (f"{SERVER}/tasks/a.py", "cli/fourfold_cli/views/b.py"):
        write(tmp_path / place, "if settings.kind == pb.KIND_RANKING:")
    write(tmp_path / SERVER / "tally/c.py", 'if column.dtype.kind == "f" and settings.kind:')
    assert check_kinds(tmp_path).returncode == 0


@pytest.mark.parametrize("columns", [Table(2, amount=[3, 4]), Sums({"rows": np.ones(2)})])
def test_a_misspelt_column_is_an_error_and_an_absent_weight_is_one(columns):
    assert (columns["weight"] == 1).all()
    with pytest.raises(KeyError, match="wieght"):
        columns["wieght"]


@pytest.mark.parametrize("name", ["wieght", "score"])
def test_counts_with_a_column_that_their_part_lacks_are_not_stored(name):
    with pytest.raises(KeyError, match=name):
        codec.encode(Counts(decisions=Table(2, actual=[0, 1], **{name: [0.5, 2.0]})))


def test_a_column_that_the_id_record_would_lose_fails_the_batch(client, stub, monkeypatch, caplog):
    read, monitor = Binary.read_scores, client.monitor("m")
    monitor.send([0.1], ids=["x"])
    batch = {"monitor": "m", "predictions": {"scores": [0.9], "ids": ["y"]}}
    monkeypatch.setattr(Binary, "read_scores", lambda *given: read(*given).replace(stray=1.0))
    with pytest.raises(grpc.RpcError):
        stub.Send(pb.SendRequest(batch=batch))
    assert "does not declare the columns ['stray']" in caplog.text
    assert monitor.report().predictions == 1
