"""Replays the Dockerfile's steps without Docker: in an empty folder, and not as root.

The machine's own Python stands in for the base image.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import support
from operations.rig import RPC, fetch

REPOSITORY = Path(__file__).parents[2]
NOBODY = 65_534


class Replay:
    """Each stage is built at `root`, since a virtual environment knows its own path."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "stage"
        as_root = os.geteuid() == 0
        drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        self._as_user = drop if as_root else []
        (base := folder / "base").mkdir()
        (base / "python").symlink_to(Path(sys.executable).resolve())
        self._base = os.environ | {"PATH": f"{base}:/usr/bin:/bin", "HOME": str(folder)}
        self._base.pop("PYTHONPATH", None)
        self._stage, self.declared = None, {}
        for line in (REPOSITORY / ".dockerignore").read_text().splitlines():
            if line.startswith("!"):
                _copy(REPOSITORY / line[1:], folder / "context" / line[1:])
        text = (REPOSITORY / "Dockerfile").read_text().replace("\\\n", " ")
        for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
            if word in ("USER", "VOLUME", "EXPOSE", "ENTRYPOINT", "CMD"):
                self.declared[word] = rest
            else:
                getattr(self, f"_{word.lower()}")(re.sub(r"(?<![^ =])/", f"{self.root}/", rest))
                self._hand_over()

    def _hand_over(self):
        if self._as_user:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.folder], check=True)

    def _from(self, rest):
        if self._stage:
            self.root.rename(self.folder / self._stage)
        self._stage, self.environment = rest.split()[-1], dict(self._base)
        self._workdir(self.root)

    def _workdir(self, path):
        self.workdir = Path(path)
        self.workdir.mkdir(parents=True, exist_ok=True)

    def _copy(self, rest):
        stage = re.search(r"--from=(\w+)", rest)
        *sources, target = (word for word in rest.split() if not word.startswith("--"))
        origin = self.folder / (stage[1] if stage else "context")
        for source in (origin / name.removeprefix(f"{self.root}/") for name in sources):
            _copy(source, self.workdir / target / (source.name if target.endswith("/") else ""))

    def _run(self, command):
        subprocess.run(**self.running(["sh", "-c", command]), check=True)

    def _env(self, rest):
        for name, value in (pair.split("=", 1) for pair in rest.split()):
            self.environment[name] = value.replace("$PATH", self.environment["PATH"])

    def running(self, command, **variables):
        """What subprocess needs, to run a command in the present stage."""
        environment = self.environment | variables
        return {"args": self._as_user + command, "cwd": self.workdir, "env": environment}


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


@pytest.mark.install
@pytest.mark.timeout(600)
def test_the_dockerfiles_steps_give_a_server():
    with TemporaryDirectory() as folder:
        image = Replay(Path(folder))
        shutil.rmtree(image.folder / "build")
        assert int(image.declared["USER"].partition(":")[0]) > 0
        command = json.loads(image.declared["ENTRYPOINT"]) + json.loads(image.declared["CMD"])

        refused = subprocess.run(**image.running(command), capture_output=True, timeout=60)
        assert b"--allow-unauthenticated" in refused.stderr

        subprocess.run(**image.running(["python", "-c", "import psycopg_pool"]), check=True)

        http = f"127.0.0.1:{support.free_port()}"
        options = image.running(command, FOURFOLD_LISTEN="127.0.0.1:0", FOURFOLD_HTTP=http)

        def is_ready():
            assert server.poll() is None
            with suppress(ConnectionRefusedError):
                return fetch(f"http://{http}/readyz").status == 200

        with subprocess.Popen(**options) as server:
            try:
                support.wait_until(is_ready)
                batch = {"monitor": "m", "predictions": {"scores": [0.9]}}
                assert fetch(f"http://{http}{RPC}Send", {"batch": batch}).json["ack"]["accepted"]
                assert fetch(f"http://{http}/").status == 200
            finally:
                server.terminate()
        assert server.returncode == 0
        assert Path(f"{image.root}{image.declared['VOLUME']}", "fourfold.db").exists()
