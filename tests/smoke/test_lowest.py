"""The lowest environment is what pyproject.toml and the docs declare, and nothing newer."""

import os
import platform
import subprocess
import sysconfig
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import fourfold
import support

ROOT = Path(__file__).parents[2]
CLIENT_ALONE = Path(os.environ["CLIENT_ENVIRONMENT"])


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("folder", "packages"),
    [
        (ROOT, sysconfig.get_path("purelib")),
        (ROOT / "client", sysconfig.get_path("purelib", vars={"base": CLIENT_ALONE})),
    ],
    ids=["fourfold", "fourfold-client"],
)
def test_each_dependency_is_at_its_floor(folder, packages):
    declared = project(folder)
    extra = declared.get("optional-dependencies", {}).get("postgres", [])
    floors = {
        canonicalize_name(requirement.name): Version(bound.version)
        for requirement in map(Requirement, declared["dependencies"] + extra)
        for bound in requirement.specifier
        if bound.operator == ">="
    }
    assert len(floors) == len(declared["dependencies"] + extra), "a dependency has no floor"
    installed = {canonicalize_name(d.name): d.version for d in distributions(path=[packages])}
    assert {name: Version(installed[name]) for name in floors} == floors


def test_python_is_at_its_floor():
    floor = project(ROOT)["requires-python"].removeprefix(">=")
    assert Version(platform.python_version()) == Version(floor)


def test_the_server_runs_on_sqlite_3_34(tmp_path):
    with support.ServerProcess(tmp_path) as server:
        assert server.stop() == 0
    # A database's header records the version of the library that wrote it.
    assert int.from_bytes(server.store.read_bytes()[96:100]) == 3_034_000


def test_the_client_alone(server):
    script = """if True:
        import sys, fourfold
        with fourfold.Client(sys.argv[1]) as client:
            monitor = client.monitor("alone")
            monitor.send([0.1, 0.4, 0.35], [0, 0, 1])
            monitor.log(0.8, id="late")
            monitor.label("late", 1)
            assert client.flush()
            print(monitor.report())
    """
    python = CLIENT_ALONE / "bin" / "python"
    assert "0.75" in subprocess.check_output([python, "-c", script, server.address], text=True)
    with fourfold.Client(server.address) as client:
        assert client.monitor("alone").report()["roc_auc"] == 0.75
