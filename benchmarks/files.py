"""Whole commands on files of 10 M rows, beside a script of pandas and scikit-learn."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet
from tests.support import FOURFOLD

from benchmarks import data
from benchmarks.harness import (
    duration,
    faster,
    median_time,
    memory,
    peak_megabytes,
    serving,
    within,
)

ROWS = 10_000_000
SCRIPT = """
import sys
import pandas as pd
from sklearn import metrics
rows = (pd.read_csv if sys.argv[1].endswith("csv") else pd.read_parquet)(sys.argv[1])
metrics.confusion_matrix(rows.label, rows.score >= 0.5)
metrics.average_precision_score(rows.label, rows.score)
print(metrics.roc_auc_score(rows.label, rows.score))
"""
# A child's peak memory starts from its parent's, so a small process stands in between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run():
    scores, labels = data.fraud(ROWS)
    table = pa.table({"score": scores, "label": labels.astype("int8")})
    with tempfile.TemporaryDirectory() as folder, serving() as (server, _):
        os.environ["FOURFOLD_SERVER"] = server.address
        for kind, write in {"csv": csv.write_csv, "parquet": parquet.write_table}.items():
            path = Path(folder, f"predictions.{kind}")
            write(table, path)
            yield from _send_and_report(kind, path)
        yield memory("Server memory for both", peak_megabytes(server), 500)
        seconds = median_time(lambda: output(FOURFOLD, "report", "csv-0"), 9)
        yield within("fourfold report, start to finish", seconds, 0.5)


def _send_and_report(kind, path):
    ours, theirs = [], []

    def commands():
        name = f"{kind}-{len(ours)}"
        output(FOURFOLD, "send", name, path)
        report = json.loads(output(FOURFOLD, "report", name, "--json"))
        ours.append(report["total"]["metrics"]["roc_auc"]["value"])

    seconds = median_time(commands, 3)
    peer = median_time(lambda: theirs.append(float(output(sys.executable, "-c", SCRIPT, path))), 3)
    assert abs(ours[0] - theirs[0]) < 1e-6
    measure = f"send and report, {kind} of 10 M rows"
    yield faster(measure, seconds, "pandas and scikit-learn", peer, 2, duration)
    megabytes = float(output(sys.executable, "-c", MEASURED, FOURFOLD, "send", kind, path))
    yield memory(f"Memory of send, {kind}", megabytes, 500)
