"""The code blocks of the README and of the guides run as they are written."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import support

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(script, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (folder / "output").open("w+") as output:
        shell = subprocess.Popen(
            [
                "bash",
                "-euo",
                "pipefail",
                "-c",
                f"trap 'kill $(jobs -p) 2>&- || true' EXIT\n{script}",
            ],
            cwd=folder,
            env={**os.environ, "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(150)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
    printed = (folder / "output").read_text()
    assert shell.returncode == 0, printed
    return printed


def as_shell(language, code):
    assert language in ("sh", "python")
    return code if language == "sh" else f"python - <<'END'\n{code}END\n"


def test_the_readme_sets_up(tmp_path):
    """In this checkout, where the set-up has been done; CI begins with it from nothing."""
    if Path(sys.prefix) != ROOT / ".venv":
        pytest.skip("it needs this checkout's own .venv; run it with `make test`")
    (_, commands), *_ = blocks("README.md")
    one_test = "tests/tally/test_histogram.py -k damaged -p no:cacheprovider"
    printed = run(f"cd {ROOT}\n{commands}", tmp_path, PYTEST_ADDOPTS=one_test)
    assert "Flag a row when" in printed
    assert "1 passed" in printed


def test_the_rest_of_the_readme(tmp_path):
    support.program("curl")
    grpc, http = (f"127.0.0.1:{support.free_port()}" for _ in range(2))
    script = "".join(as_shell(*block) for block in blocks("README.md")[1:])
    printed = run(
        script.replace("127.0.0.1:9464", http),
        tmp_path,
        FOURFOLD_LISTEN=grpc,
        FOURFOLD_SERVER=grpc,
        FOURFOLD_HTTP=http,
    )
    assert "\n".join(re.findall(r"print\(.*# (.*)", script)) == "0.667\n0.2"
    assert "0.667\n0.2\n" in printed
    assert 'fourfold_roc_auc{monitor="fraud",window="all"} 0.75' in printed


@pytest.mark.parametrize(
    ("page", "expected"),
    [("streaming", "1 predictions, 1 labelled"), ("ranking", "0.631\n1.0 0.75")],
)
def test_a_guide(server, tmp_path, page, expected):
    found = blocks(f"docs/{page}.md")
    code = "".join(code for language, code in found if language == "python")
    script = as_shell("python", code.replace("localhost:50051", server.address))
    for declaration in (code for language, code in found if language == "yaml"):
        (tmp_path / "monitor.yaml").write_text(declaration.replace("name: fraud", "name: declared"))
        script += "fourfold monitor apply --file monitor.yaml\n"
    assert expected in run(script, tmp_path, FOURFOLD_SERVER=server.address)


@pytest.mark.parametrize(
    "page",
    [
        *("versions", "fraud", "credit", "mending", "multilabel", "regression", "positions"),
        *("gates", "thresholds"),
    ],
)
def test_a_guide_that_shows_its_output(server, tmp_path, page):
    """Its Python runs as one program, which calls each shell block where it stands."""
    program, shown = "import subprocess\n", []
    for language, code in blocks(f"docs/{page}.md"):
        if language == "text":
            shown += code.splitlines()
        elif language not in ("py", "json", "yaml"):  # Those are part of the reader's own program.
            call = f"subprocess.run(['bash', '-ec', {code!r}], check=True)\n"
            program += code if language == "python" else call
    script = as_shell("python", program.replace("localhost:50051", server.address))
    printed = run(script, tmp_path, FOURFOLD_SERVER=server.address, PYTHONUNBUFFERED="1")
    promised = re.findall(r"print\(.*# (.*)", program)
    assert [line for line in printed.splitlines() if line in promised] == promised
    for line in shown:
        assert " ".join(line.split()) in " ".join(printed.split())


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"
