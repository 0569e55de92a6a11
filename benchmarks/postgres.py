"""The same work on PostgreSQL, which runs on this machine too."""

import psycopg
from tests import support

from benchmarks import data
from benchmarks.bulk import ROWS, send_and_report
from benchmarks.harness import faster, serving
from benchmarks.ids import join_rates


def run():
    scores, labels = data.fraud(ROWS)
    with support.Postgres() as cluster:
        rates = []
        for arguments in (["--store", cluster.new_database()], []):
            with serving(*arguments) as (_, client):
                rates.append(
                    ROWS / send_and_report(client, "bulk", scores=scores, labels=labels)[0]
                )
        yield faster("PostgreSQL: 16 M rows and a report", rates[0], "SQLite", rates[1], 0.5)

        with (
            psycopg.connect(cluster.new_database(), autocommit=True) as bare,
            serving("--store", cluster.new_database()) as (_, client),
        ):
            bare.execute("CREATE TABLE ids (id BYTEA PRIMARY KEY)")
            bare.execute("CREATE TEMPORARY TABLE staged (id BYTEA) ON COMMIT DELETE ROWS")

            def upsert(keys):
                with bare.transaction():
                    with bare.cursor().copy("COPY staged FROM STDIN (FORMAT BINARY)") as copy:
                        copy.set_types(["bytea"])
                        for key in keys:
                            copy.write_row((key,))
                    bare.execute(
                        "INSERT INTO ids SELECT id FROM staged"
                        " ON CONFLICT (id) DO UPDATE SET id = excluded.id"
                    )

            for _, predictions, labels, floor in join_rates(client, upsert, [1_000_000]):
                peer = "bare COPY and upsert"
                yield faster("PostgreSQL: predictions, 1 M ids held", predictions, peer, floor, 0.5)
                yield faster("PostgreSQL: labels, 1 M ids held", labels, peer, floor, 0.5)
