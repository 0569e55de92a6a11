"""The client in processes of its own: forked, ending, and installed alone."""

import json
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

import support

PRELUDE = """
import os, signal, sys, fourfold
client = fourfold.Client(sys.argv[1])
monitor = client.monitor(sys.argv[2])
"""


@pytest.fixture
def run(shared_server, shared_client):
    """Runs a script with a client, and returns the report of what it sent."""

    def run(script, python=sys.executable, first=""):
        name = support.unique_name()
        isolated = [] if python == sys.executable else ["-I"]
        script = first + PRELUDE + textwrap.dedent(script)
        command = [python, *isolated, "-c", script, shared_server.address]
        finished = subprocess.run([*command, name], capture_output=True, text=True, timeout=120)
        assert finished.returncode == 0, finished.stderr
        return shared_client.monitor(name).report(by="from")

    return run


def counts(report):
    return {one.segments["from"]: one.predictions for one in report.slices}


def test_exit_flushes_and_plain_use_imports_no_array_library(run):
    report = run("""
        monitor.send(scores=[0.1], labels=[0], segments={"from": "send"})
        print(report := monitor.report())
        import inspect
        assert "DataFrame" in str(inspect.signature(report.to_pandas))
        assert not {"numpy", "pandas", "pyarrow"} & set(sys.modules)
        monitor.log(0.9, label=1, segments={"from": "log"})
    """)
    assert counts(report) == {"send": 1, "log": 1}


@pytest.mark.parametrize("used", [False, True], ids=["before first use", "after use"])
def test_fork(run, used):
    report = run(f"""
        if {used}:
            monitor.log(0.5, segments={{"from": "parent"}})
            monitor.send([0.5], segments={{"from": "parent"}})
            assert client.flush()
        children = []
        for child in "abc":
            monitor.log(0.5, segments={{"from": "parent"}})
            if not (pid := os.fork()):
                signal.alarm(60)
                monitor.log(0.5, segments={{"from": child}})
                assert client.flush().accepted == 1
                monitor.send([0.5], segments={{"from": child}})
                assert monitor.report(where={{"from": child}}).predictions == 2
                monitor.log(0.5, segments={{"from": child}})
                sys.exit()
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
        monitor.send([0.5], segments={{"from": "parent"}})
    """)
    assert counts(report) == {"a": 3, "b": 3, "c": 3, "parent": 4 + 2 * used}


def test_multiprocessing_while_other_threads_use_the_client(run):
    report = run("""
        import concurrent.futures, multiprocessing

        def work():
            for _ in range(20):
                monitor.send([0.5], segments={"from": "thread"})
                monitor.report()

        def in_child():
            monitor.log(0.5, segments={"from": "child"})

        monitor.send([0.5], segments={"from": "thread"})
        busy = concurrent.futures.ThreadPoolExecutor().submit(work)
        for _ in range(4):
            child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
            child.start()
            child.join(60)
        busy.result()
    """)
    assert counts(report) == {"child": 4, "thread": 21}


def test_a_pool_that_terminates_its_workers_loses_nothing(run):
    report = run("""
        import multiprocessing

        def work(_):
            monitor.log(0.5, segments={"from": "pool"})

        for _ in range(3):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, range(10))
    """)
    assert counts(report) == {"pool": 30}


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_workers_that_import_the_script_anew_lose_nothing(
    shared_server, shared_client, tmp_path, method
):
    script, monitor = tmp_path / "scoring.py", shared_client.monitor(support.unique_name())
    script.write_text(
        PRELUDE
        + textwrap.dedent(f"""
            import multiprocessing

            def work(_):
                monitor.log(0.5)

            if __name__ == "__main__":
                with multiprocessing.get_context({method!r}).Pool(2) as pool:
                    pool.map(work, range(10))
        """)
    )
    command = [sys.executable, script, shared_server.address, monitor.name]
    subprocess.run(command, check=True, timeout=120)
    assert monitor.report().predictions == 10


def test_a_daemon_in_native_code_can_still_be_terminated(run):
    report = run("""
        import ctypes, multiprocessing, time

        def stuck():
            monitor.log(0.5, segments={"from": "child"})
            ready.set()
            mutex, libc = ctypes.create_string_buffer(128), ctypes.CDLL(None)
            for step in (libc.pthread_mutex_init, libc.pthread_mutex_lock, libc.pthread_mutex_lock):
                step(mutex, None)

        context = multiprocessing.get_context("fork")
        ready, child = context.Event(), context.Process(target=stuck, daemon=True)
        child.start()
        ready.wait(30)
        time.sleep(0.02)
        child.terminate()
        child.join(30)
        ended = child.exitcode is not None
        child.kill()
        assert ended
    """)
    assert counts(report) == {"child": 1}


def test_a_fork_just_as_the_first_channel_opens(run):
    report = run("""
        errors = []
        sys.unraisablehook = errors.append
        os.register_at_fork(before=lambda: monitor.send([0.5], segments={"from": "parent"}))
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        assert not errors, errors[0].exc_value
    """)
    assert counts(report) == {"parent": 1}


@pytest.mark.parametrize("patched", ["before the client is made", "after"])
def test_forks_and_busy_greenlets_under_gevent(run, patched):
    patch = "from gevent import monkey; monkey.patch_all()"
    script = f"""
        {patch if patched == "after" else ""}
        import gevent

        def work():
            for _ in range(2):
                monitor.log(0.5, segments={{"from": "parent"}})
                monitor.send([0.5], segments={{"from": "parent"}})
                os.waitpid(os.fork() or os._exit(0), 0)
                monitor.report()

        gevent.joinall([gevent.spawn(work) for _ in range(15)], raise_error=True)
        for _ in range(3):
            monitor.log(0.5, segments={{"from": "parent"}})
            if not (pid := os.fork()):
                signal.alarm(60)
                monitor.log(0.5, segments={{"from": "child"}})
                assert client.flush().accepted == 1
                monitor.log(0.5, segments={{"from": "child"}})
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
    """
    report = run(script, first="" if patched == "after" else patch)
    assert counts(report) == {"parent": 63, "child": 6}


def test_a_process_that_is_out_of_threads(run):
    report = run("""
        import threading

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        monitor.log(0.5, segments={"from": "log"})
        assert client.flush()
        monitor.send([0.5], segments={"from": "send"})
        assert monitor.report().predictions == 2
        monitor.log(0.5, segments={"from": "log"})
    """)
    assert counts(report) == {"log": 2, "send": 1}


def test_rows_that_are_logged_as_the_process_ends(run):
    log = 'monitor.log(0.5, segments={"from": "log"})'
    scripts = {
        log: 1,
        f"{log}; client.flush(); {log}": 2,
        f"import atexit; atexit.register(lambda: {log})": 1,
        f"import threading; threading.Timer(0.2, lambda: {log}).start()": 1,
    }
    for script, rows in scripts.items():
        assert counts(run(script)) == {"log": rows}, script


@pytest.mark.install
@pytest.mark.parametrize("protobuf", ["protobuf==6.31.1", "protobuf"])
def test_installed_alone(run, tmp_path, protobuf):
    venv.create(tmp_path)
    python = tmp_path / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    source = Path(__file__).parents[2] / "client"
    subprocess.run([*pip, "install", "--quiet", "--no-compile", source, protobuf], check=True)
    listed = json.loads(subprocess.check_output([*pip, "list", "--format=json"]))
    installed = {package["name"].replace("_", "-") for package in listed}
    assert installed - {"typing-extensions"} == {"fourfold-client", "grpcio", "protobuf"}
    assert not list(tmp_path.glob("lib/*/site-packages/fourfold_cli"))

    script = """
        client.apply_monitor(monitor.name, gates=["f1>=0.5"], id_retention="9d", costs={"fn": 5})
        monitor.log(0.9, id="a", segments={"from": "log"})
        monitor.label("a", 1)
        monitor.send(scores=[0.1], labels=[0], segments={"from": "send"})
        assert client.flush()
        assert monitor.threshold(cost_fp=1, cost_fn=5).best.threshold == 0.9
        print(monitor.report(since="1d", by="from", where={}), monitor.threshold())
    """
    assert run(script, python)["roc_auc"] == 1
