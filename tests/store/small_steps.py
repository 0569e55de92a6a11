"""Merges that a few ids set off and that take many steps, so that a test can act in between."""

from contextlib import closing, contextmanager
from copy import copy
from fractions import Fraction
from unittest import mock

import support
from fourfold_server.store import connect, monitors
from fourfold_server.store.database import StoreFailed
from fourfold_server.store.ids import merging, runs


def merge_in_small_steps(monkeypatch, page_records=Fraction(1, 4)):
    """A step is eight pages, and so by default about two records."""
    monkeypatch.setattr(runs, "_PAGE_RECORDS", page_records)
    monkeypatch.setattr(merging, "_STEP_BYTES", 1)
    monkeypatch.setattr(merging, "FANOUT", 2)
    monkeypatch.setattr(merging, "_LEAST_GROWTH", 1)
    monkeypatch.setattr(merging, "_SPANS_IN_RETENTION", 1)


def state_of(store, name):
    with closing(connect(str(store), read_only=True)) as database, database.read() as transaction:
        return monitors.load(transaction, name).state


def runs_of(store, name):
    return state_of(store, name).ids.runs


@contextmanager
def die_after(server, commits):
    """To its store, the server is dead after so many more commits: no later one takes effect."""
    database, left = server._running.service.database, iter(range(commits))
    write = database.write

    @contextmanager
    def dying():
        with write() as transaction:
            yield transaction
            if next(left, None) is None:
                raise StoreFailed("the server has died")

    # PostgreSQL's reads go through its `write`.
    unpatched = copy(database)
    with mock.patch.multiple(database, write=dying, read=unpatched.read):
        yield


def is_merging(store, name):
    return any(run.merges_into for run in runs_of(store, name))


def small_steps_in(folder, pause=0.0):
    """The environment of a server process whose merges and migrations go in small, slow steps."""
    return support.environment_running(
        folder,
        f"""
import time
from fourfold_server.ingest import sweeping
from fourfold_server.store.ids import merging
from fourfold_server.store.migrations import from_format_1
merging._STEP_BYTES = merging._LEAST_GROWTH = from_format_1._IDS_AT_A_TIME = 1
merging.FANOUT, work_out = 2, merging.work_out
sweeping._SWEPT_IDS = 20
merging.work_out = lambda *given: time.sleep({pause}) or work_out(*given)
""",
    )
