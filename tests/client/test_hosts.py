"""The client inside real web servers."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest

import fourfold
import support
from fourfold_server import LocalServer

GUNICORN = "gunicorn web_app:wsgi --bind 127.0.0.1:{port} --workers 2 --no-control-socket"
UWSGI = "uwsgi --module web_app:wsgi --http-socket 127.0.0.1:{port} --need-app"
UVICORN = "uvicorn web_app:asgi --port {port} --lifespan off"
# Each host's command, and how many of its processes import the application.
HOSTS = {
    "gevent": (f"{GUNICORN} -k gevent", 2),
    "gevent preloaded": (f"{GUNICORN} -k gevent --preload", 1),
    "gevent patched first": (f"PATCH_FIRST=1 QUERY_FIRST=1 {GUNICORN} -k gevent --preload", 1),
    "gthread": (f"{GUNICORN} --threads 4", 2),
    "gthread preloaded": (f"QUERY_FIRST=1 {GUNICORN} --threads 4 --preload", 1),
    "uwsgi": (f"{UWSGI} --master --processes 2", 1),
    "uwsgi without a master": (f"{UWSGI} --threads 4 --die-on-term", 1),
    "uwsgi threads": (f"QUERY_FIRST=1 {UWSGI} --master --processes 2 --threads 4", 1),
    "uwsgi hooks": (f"{UWSGI} --master --processes 2 --py-call-uwsgi-fork-hooks", 1),
    "uvicorn": (UVICORN, 1),
    "uvicorn workers": (f"{UVICORN} --workers 2", 2),
}


@contextlib.contextmanager
def hosting(command, address, folder):
    """Runs a host, and gives a function that makes a request. Ends with a graceful stop."""
    port = support.free_port()
    words = command.format(port=port).split()
    settings = dict(word.split("=") for word in words if "=" in word)
    name, *arguments = words[len(settings) :]
    master_fifo = folder / "master"
    if name == "uwsgi":
        arguments += ["--virtualenv", sys.prefix]
    if "--master" in arguments:
        arguments += ["--master-fifo", master_fifo]
    if name == "gunicorn":
        arguments += ["--config", "gunicorn_hooks.py", "--env", f"BOOTED_FOLDER={folder}"]
    host = subprocess.Popen(
        [support.program(name, str(Path(sys.executable).parent)), *arguments],
        cwd=Path(__file__).parent,
        env=os.environ | settings | {"FOURFOLD_SERVER": address},
        start_new_session=True,
    )

    def is_listening():
        assert host.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def get(path):
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return int(response.read())

    try:
        support.wait_until(is_listening)
        yield get
        if name == "gunicorn":  # A worker that is still booting misses SIGTERM, and never stops.
            support.wait_until(lambda: len(list(folder.glob("worker-*"))) == 2)
        if "--master" in arguments:
            master_fifo.write_text("q")  # uWSGI takes SIGTERM as an order to stop at once.
        else:
            host.terminate()
        host.wait(25)  # Less than gunicorn gives a worker that hangs.
    finally:
        if host.poll() is None:
            os.killpg(host.pid, signal.SIGKILL)
            host.wait()


@contextlib.contextmanager
def counting(address):
    """Gives a function that returns the rows counted so far, by where they came from."""

    def counts():
        with contextlib.suppress(fourfold.NotFound, fourfold.InvalidInput):
            slices = client.monitor("m").report(by="from").slices
            return {one.segments["from"]: one.predictions for one in slices}

    with fourfold.Client(address) as client:
        yield counts


@pytest.mark.parametrize("host", HOSTS)
def test_every_row_arrives_and_no_request_waits_for_the_server(host, store, tmp_path):
    command, imports = HOSTS[host]
    address = f"127.0.0.1:{support.free_port()}"
    with contextlib.ExitStack() as running, ThreadPoolExecutor(4) as pool:
        counts = running.enter_context(counting(address))
        with contextlib.ExitStack() as hosted:
            with LocalServer(store, listen=address):
                get = hosted.enter_context(hosting(command, address, tmp_path))
                list(pool.map(get, ["/log"] * 40 + ["/send"] * 4))
                expected = {"import": imports, "log": 40, "send": 4}
                support.wait_until(lambda: counts() == expected)

            # This request waits for the server, and no other may.
            waiting = pool.submit(get, "/send")
            list(pool.map(get, ["/log"] * 100))
            assert not waiting.done()

            running.enter_context(LocalServer(store, listen=address))
            waiting.result()
            support.wait_until(lambda: counts() == expected | {"log": 140, "send": 5})
            list(pool.map(get, ["/log"] * 20))  # Left to the flush at exit.
        assert counts() == expected | {"log": 160, "send": 5}


def test_uvicorn_delivers_the_last_row_of_its_shutdown(server, tmp_path):
    with counting(server.address) as counts:
        with hosting(f"{UVICORN} --lifespan on", server.address, tmp_path) as get:
            get("/")
        assert counts() == {"import": 1, "startup": 1, "shutdown": 1}


def test_logging_from_the_thread_pool_of_gevent(server, tmp_path):
    command = f"{GUNICORN} -k gevent --preload"
    with counting(server.address) as counts, hosting(command, server.address, tmp_path) as get:
        for _ in range(10):
            get("/log-in-pool")
        support.wait_until(lambda: counts() == {"import": 1, "log": 10})


def test_rows_logged_in_the_master_of_uwsgi_count_once_however_many_workers_follow(
    server, tmp_path
):
    command = f"{UWSGI} --master --max-requests 2 --min-worker-lifetime 0"
    with counting(server.address) as counts:
        with hosting(command, server.address, tmp_path) as get:
            assert len({get("/log") for _ in range(3)}) > 1
        assert counts() == {"import": 1, "log": 3}


def test_the_master_of_uwsgi_sends_its_rows_at_exit_if_no_worker_has(server, tmp_path):
    with counting(server.address) as counts:
        with hosting(f"{UWSGI} --master", server.address, tmp_path) as get:
            get("/")
        assert counts() == {"import": 1}
