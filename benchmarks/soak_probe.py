"""Runs inside the soak's server, and notes once a second what that holds.

Resident memory cannot show a slow leak, which first fills what malloc has freed and keeps for
reuse. So this asks the allocators what is in use.
"""

import _sqlite3
import ctypes
import json
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from tests import heap


def start(folder):
    threading.Thread(target=_record, args=[Path(folder)], daemon=True).start()


def _store_bytes(folder):
    """Without the blocks of counts, which are history: each minute adds some."""
    size = sum(path.stat().st_size for path in folder.glob("fourfold.db*"))
    uri = f"{folder.as_uri()}/fourfold.db?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as store:
        size -= store.execute("SELECT total(length(counts)) FROM blocks").fetchone()[0]
    return size


def _record(folder):
    sqlite_bytes = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
    sqlite_bytes.restype = ctypes.c_int64
    process = psutil.Process()
    with (folder / "samples").open("w", buffering=1) as samples:
        while True:
            time.sleep(1)
            sample = {
                "heap MB": (heap.bytes_in_use() - sqlite_bytes()) / 1e6,
                "Python blocks": sys.getallocatedblocks(),
                "descriptors": process.num_fds(),
                "threads": process.num_threads(),
                "store MB": _store_bytes(folder) / 1e6,
                "SQLite MB": sqlite_bytes() / 1e6,
                "resident MB": process.memory_info().rss / 1e6,
            }
            print(json.dumps(sample), file=samples)
