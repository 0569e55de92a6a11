import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fourfold_cli.main import main
from support import unique_name


class Command:
    """The `fourfold` command, aimed at a real server."""

    program = str(Path(sys.executable).with_name("fourfold"))

    def __init__(self, address, folder):
        self.env = {"FOURFOLD_SERVER": address, "COLUMNS": "80"}
        self.folder = folder

    def __call__(self, *arguments, exit=0, input=None, **env):
        """Runs in this process, where an exception that would be a traceback fails the test."""
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input, self.env | env, catch_exceptions=False
        )
        assert result.exit_code == exit, result.output
        return result

    def start(self, *arguments, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [self.program, *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.env, text=True, **streams)

    def error(self, *arguments, **options):
        lines = self(*arguments, exit=2, **options).output.splitlines()
        assert len(lines) == 1, lines
        return lines[0]

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def total(self, monitor, *arguments):
        return self.json("report", monitor, *arguments)["total"]

    def metrics(self, monitor, *arguments):
        return {k: v.get("value") for k, v in self.total(monitor, *arguments)["metrics"].items()}

    def file(self, content):
        path = self.folder / unique_name()
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


@pytest.fixture
def fourfold(shared_server, tmp_path):
    return Command(shared_server.address, tmp_path)


@pytest.fixture
def name():
    return unique_name()
