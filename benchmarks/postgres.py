"""The same work on PostgreSQL, which runs on this machine too."""

from tests import support

from benchmarks import data
from benchmarks.bulk import ROWS, send_and_report
from benchmarks.harness import faster, serving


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
