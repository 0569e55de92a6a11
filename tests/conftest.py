import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fourfold
import support
from fourfold_server import LocalServer

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

SYSTEM_TESTS = ("tests/consume/", "tests/dashboard/", "tests/operations/test_prometheus.py")


@pytest.fixture(scope="session")
def postgres():
    with support.Postgres() as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path):
    """An empty store. tests/store/ overrides this, to run each of its tests on both databases."""
    return str(tmp_path / "fourfold.db")


@pytest.fixture
def clock():
    return support.Clock()


@pytest.fixture
def server(store, clock):
    with LocalServer(store, clock=clock) as running:
        yield running


@pytest.fixture
def stub(server):
    return support.stub_for(server.address)


@pytest.fixture
def client(server):
    with fourfold.Client(server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def shared_server():
    with LocalServer() as running:
        yield running


@pytest.fixture(scope="session")
def shared_stub(shared_server):
    return support.stub_for(shared_server.address)


@pytest.fixture(scope="session")
def shared_client(shared_server):
    with fourfold.Client(shared_server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def reference_data():
    """Public predictions with published results, which are not part of the repository."""
    if "FOURFOLD_REFERENCE_DATA" not in os.environ:
        pytest.skip(
            "set FOURFOLD_REFERENCE_DATA to a folder of published predictions;"
            " the end of docs/architecture.md names them"
        )
    return Path(os.environ["FOURFOLD_REFERENCE_DATA"])


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Marks the tests of `make test-systems`, which would take `make test` past five minutes."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        on_postgres = "postgres" in item.fixturenames or parameters.get("store") == "postgres"
        if on_postgres or item.nodeid.startswith(SYSTEM_TESTS):
            item.add_marker("systems")
