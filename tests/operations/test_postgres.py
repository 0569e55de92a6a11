"""PostgreSQL as administrators really set it up."""

import pytest

import fourfold
import support
from fourfold_server import LocalServer
from fourfold_server.errors import StartupError
from fourfold_server.store.backup import backup, restore
from operations.rig import Scrape, fetch

IN = "ENCODING '{}' LOCALE 'C' TEMPLATE template0"


def alter(url, setting):
    support.run_sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def test_a_database_in_sql_ascii_keeps_every_name(postgres):
    url = postgres.new_database(IN.format("SQL_ASCII"))
    for rows in (1, 2):
        with LocalServer(url) as server, fourfold.Client(server.address) as client:
            client.monitor("詐欺").send([0.9], ids=[rows], segments={"città": "Zürich"})
            (part,) = client.monitor("詐欺").report(by="città").slices
            assert (part.segments, part.predictions) == ({"città": "Zürich"}, rows)


def test_a_new_database_that_cannot_hold_every_name_is_refused(postgres):
    url = postgres.new_database(IN.format("LATIN1"))
    with pytest.raises(StartupError, match="is in LATIN1; create it with"), LocalServer(url):
        pass


@pytest.mark.parametrize(
    ("set_to", "used"), [("remote_apply",) * 2, ("off", "on"), ("local", "on")]
)
def test_synchronous_commit_is_raised_and_never_lowered(postgres, set_to, used):
    url = postgres.new_database()
    alter(url, f"synchronous_commit = {set_to}")
    with LocalServer(url) as server, fourfold.Client(server.address) as client:
        column = "used TEXT DEFAULT current_setting('synchronous_commit')"
        support.run_sql(url, f"ALTER TABLE journal ADD {column}")
        client.monitor("m").send([0.9])
        assert support.run_sql(url, "SELECT used FROM journal") == [(used,)]


def test_a_replica_leaves_a_primary_that_has_become_read_only(postgres, tmp_path):
    """Two hosts in one URL, as in a failover. The second holds a copy of the first."""
    with support.Postgres() as old:
        name = support.unique_name()
        urls = [f"postgresql://fourfold@127.0.0.1:{each.port}" for each in (old, postgres)]
        support.run_sql(f"{urls[0]}/postgres", f"CREATE DATABASE {name}")
        both = f"{urls[0]},127.0.0.1:{postgres.port}/{name}"
        with LocalServer(both) as server, fourfold.Client(server.address) as client:
            client.monitor("m").send([0.9])
            assert Scrape(server).value("store_synchronous") == 0
            old.configure("default_transaction_read_only", "on")
            backup(f"{urls[0]}/{name}", tmp_path / "copy")
            support.wait_until(lambda: fetch(f"{server.http_url}/readyz").status == 503)
            for _ in range(10):  # Until a host takes writes, queries are still answered.
                fetch(f"{server.http_url}/readyz")
            assert client.monitor("m").report().predictions == 1
            support.run_sql(f"{urls[1]}/postgres", f"CREATE DATABASE {name}_new")
            restore(tmp_path / "copy", f"{urls[1]}/{name}_new")
            support.run_sql(f"{urls[1]}/postgres", f"ALTER DATABASE {name}_new RENAME TO {name}")
            client.monitor("m").send([0.9])
            support.wait_until(lambda: client.monitor("m").report().predictions == 2)
            support.wait_until(lambda: Scrape(server).value("store_up") == 1)


def test_a_gauge_says_whether_commits_wait_for_a_standby(server):
    assert not Scrape(server).find("store_synchronous")
    with support.Postgres() as postgres, LocalServer(postgres.new_database()) as replica:
        postgres.configure("synchronous_standby_names", "standby")
        try:
            support.wait_until(lambda: Scrape(replica).value("store_synchronous") == 1)
        finally:
            postgres.configure("synchronous_standby_names", "")
        support.wait_until(lambda: Scrape(replica).value("store_synchronous") == 0)
