"""`make smoke` runs this folder against installed packages, in environments that it builds."""

import pytest

import support


@pytest.fixture(scope="session")
def postgres():
    with support.Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def store(request, tmp_path_factory):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return tmp_path_factory.mktemp("store") / "fourfold.db"


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    with support.ServerProcess(tmp_path_factory.mktemp("server"), "--store", store) as running:
        yield running
        assert running.stop() == 0
        assert "Traceback" not in running.log.read_text()
