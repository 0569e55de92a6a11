"""Servers, clocks and stores for tests."""

import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import grpc
import psycopg
import pytest

from fourfold.v1.metrics_pb2_grpc import MetricsServiceStub

FOURFOLD = str(Path(sys.executable).with_name("fourfold"))

_CONDA = "micromamba create --prefix ./.tools/conda --channel conda-forge buf grpcurl kustomize"
# How to get each program that Debian has no package of the same name for.
_WAYS_TO_INSTALL = {
    **dict.fromkeys(["buf", "grpcurl", "kustomize"], _CONDA),
    **dict.fromkeys(["gunicorn", "uvicorn", "uwsgi"], "pip install '.[test]'"),
    "go": "apt install golang-go",
    "initdb": "apt install postgresql",
    "node": "apt install nodejs",
    "prlimit": "apt install util-linux",
    "promtool": "apt install prometheus",
    "protoc": "apt install protobuf-compiler libprotobuf-dev",
}


def unique_name():
    return f"m{uuid.uuid4().hex[:12]}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name, *folders):
    """A program's path. Without it the test is skipped, or in CI fails."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    if path is None:
        command = _WAYS_TO_INSTALL.get(Path(name).name, f"apt install {name}")
        reason = f"{name} is not installed; get it with `{command}`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


def channel_to(address):
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address, options)


def stub_for(address):
    return MetricsServiceStub(channel_to(address))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Clock:
    """Real time, plus whatever has been skipped."""

    def __init__(self):
        self._skipped = 0.0

    def __call__(self):
        return time.time() + self._skipped

    def advance(self, seconds):
        self._skipped += seconds


def environment_running(folder, code):
    """The environment in which a child Python runs this code first. It is kept in the folder."""
    Path(folder, "sitecustomize.py").write_text(code)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


class SystemClock:
    """`time.time` as a child process sees it, which can be set wrong while the child runs."""

    _PATCH = """
import pathlib, time
error, right = pathlib.Path(__file__).with_name("error"), time.time
time.time = lambda: right() + int(error.read_text())
"""

    def __init__(self, folder):
        self._file = Path(tempfile.mkdtemp(dir=folder), "error")
        self.environment = environment_running(self._file.parent, self._PATCH)
        self.set_wrong_by(0)

    def set_wrong_by(self, seconds):
        (new := self._file.with_suffix(".new")).write_text(f"{seconds:+}")
        new.replace(self._file)


class ServerProcess:
    """`fourfold serve` as a child process, which keeps its ports and its store over restarts."""

    def __init__(self, folder, *arguments, environment=None):
        self.environment = {**os.environ, **(environment or {})}
        self.address = f"127.0.0.1:{free_port()}"
        http = f"127.0.0.1:{free_port()}"
        self.http_url = f"http://{http}"
        self.store = Path(folder, "fourfold.db")
        self.log = Path(folder, f"serve-{unique_name()}.log")
        places = ["--store", self.store, "--listen", self.address, "--http", http]
        self.command = [FOURFOLD, "serve", *map(str, places), *map(str, arguments)]
        self.process = None

    def launch(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=self.environment
            )

    def start(self):
        self.launch()
        wait_until(self._is_ready)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        host, port = self.address.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def run_sql(url, sql):
    """Run statements on PostgreSQL as its administrator would, and return the last one's rows."""
    with psycopg.connect(url, autocommit=True, client_encoding="utf8") as connection:
        connection.execute("SET default_transaction_read_only = off")
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


class Postgres:
    """A PostgreSQL cluster of its own, in a temporary folder and on a loopback port."""

    def __init__(self):
        initdb = program("initdb", *glob.glob("/usr/lib/postgresql/*/bin"))  # noqa: PTH207
        self._programs = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="fourfold-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._run("initdb", "--username=fourfold", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def _run(self, name, *arguments):
        command = [self._programs / name, "-D", self._folder / "data", *arguments]
        # Not subprocess's `user=`: that forks, and gRPC's threads can then crash the child.
        prefix = ["setpriv", "--reuid", self._user] if self._user else []
        subprocess.run(prefix + command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "--log", self._folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, options=""):
        """The URL of a new, empty database."""
        name, server = unique_name(), f"postgresql://fourfold@127.0.0.1:{self.port}"
        run_sql(f"{server}/postgres", f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def configure(self, name, value):
        """Change a setting of the whole cluster, for open connections too."""
        url = f"postgresql://fourfold@127.0.0.1:{self.port}/postgres"
        run_sql(url, f"ALTER SYSTEM SET {name} = '{value}'")
        run_sql(url, "SELECT pg_reload_conf()")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)
