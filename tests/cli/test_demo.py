"""The demo, from the checkout and as installed elsewhere."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

ROOT = Path(__file__).parents[2]


def assert_tells_its_story(output):
    assert "All data is made up" in " ".join(output.split())
    assert re.search(r"^ *BR .* fail ", output, re.MULTILINE)
    assert re.search(r"That should save [\d,]+ \(", output)
    assert "Paired on" in output
    assert "Yes: version 2 ranks fraud better" in output
    assert "/metrics" in output


def test_traffic_flows_until_ctrl_c(fourfold):
    def counted(url):
        method = f"{url}/fourfold.v1.MetricsService/GetMonitor"
        request = Request(method, b'{"name": "fraud"}', {"Content-Type": "application/json"})
        return json.load(urlopen(request))["status"]["predictions"]

    process = fourfold.start("demo", "--stay")
    try:
        output = ""
        while "Ctrl-C" not in output and (line := process.stdout.readline()):
            output += line
        assert_tells_its_story(output)
        url = re.search(r"(http://\S+)/metrics", output)[1]
        assert b'fourfold_roc_auc{monitor="fraud"' in urlopen(f"{url}/metrics").read()
        first = counted(url)
        while counted(url) == first:
            time.sleep(0.2)
    finally:
        process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == ""
    assert process.returncode == 0


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """An empty environment, and a repository that holds the working tree's product."""
    folder = tmp_path_factory.mktemp("install")
    run(sys.executable, "-m", "venv", folder / "venv")
    source = folder / "source"
    for part in ("client", "cli", "server"):
        ignored = shutil.ignore_patterns("__pycache__", "node_modules")
        shutil.copytree(ROOT / part, source / part, ignore=ignored)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, source)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "commit", "-m", "Snapshot", cwd=source)
    return folder / "venv" / "bin", source


@pytest.mark.install
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_runs_when_installed_outside_the_checkout(installation, tmp_path, origin):
    programs, source = installation
    requirement = f"fourfold @ git+file://localhost{source}"
    if origin == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("fourfold-*.whl")
    run(programs / "pip", "uninstall", "--yes", "fourfold")
    run(programs / "pip", "install", "--no-compile", requirement)
    assert_tells_its_story(run(programs / "fourfold", "demo", cwd=tmp_path))
