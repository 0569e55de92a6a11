"""Rows that have segments: taking them in, and the first report by a thousand of them."""

import statistics

import numpy as np
import pandas as pd
import scors

from benchmarks import data
from benchmarks.bulk import ROWS, send_and_report
from benchmarks.harness import duration, faster, median_time, serving, timed
from benchmarks.history import wait_until_idle

KEYS = ["country", "channel"]


def run():
    yield from _taking_in()
    yield from _first_report()


def _taking_in():
    """Segments leave work for the background, so a burst and a steady stream differ."""
    scores, labels = data.fraud(ROWS)
    peer = ROWS / median_time(lambda: scors.roc_auc(labels, scores), 3)
    columns = {"labels": labels, "segments": data.segments(ROWS)}

    def burst():
        with serving() as (_, client):
            seconds, report = send_and_report(client, "burst", 1, scores=scores, **columns)
        assert report.labelled == ROWS
        return ROWS / seconds

    def kept_up(scores):
        with serving() as (_, client):
            monitor = client.monitor("steady")
            seconds = timed(lambda: [monitor.send(scores, **columns) for _ in range(6)])
            seconds += timed(monitor.report)
            assert monitor.report().labelled == 6 * ROWS
        return 6 * ROWS / seconds

    ours = statistics.median(burst() for _ in range(3))
    yield faster("16 M rows in 100 segments, and a report", ours, "scors", peer, 1)
    ours = statistics.median(kept_up(scores) for _ in range(3))
    yield faster("The same, kept up for 96 M rows", ours, "scors", peer, 3)
    ours = kept_up(scores.astype(np.float32).astype(float))
    yield faster("The same, from a model that scores in float32", ours, "scors", peer, None)


def _first_report(rows=10_000_000):
    (scores, labels), segments = data.fraud(rows), data.segments(rows, 100, 10)
    frame, aucs = pd.DataFrame({"score": scores, "label": labels, **segments}), {}

    def by_pandas():
        for (country, channel), group in frame.groupby(KEYS):
            auc = scors.roc_auc(group["label"].to_numpy(), group["score"].to_numpy())
            aucs[str(country), str(channel)] = auc

    peer = median_time(by_pandas, 3)
    variants = {
        "The first AUC by 1,000 segments, on 10 M rows": ["roc_auc"],
        "The same, with every metric": None,
    }
    with serving() as (server, client):
        client.monitor("wide").send(scores, labels, segments=segments)
        wait_until_idle(server)
        for measure, metrics in variants.items():

            def report(metrics=metrics):
                return client.monitor("wide").report(by=KEYS, slice_metrics=metrics)

            def first(report=report):
                server.stop()
                server.start()
                client.get_monitor("wide")
                return timed(report)

            ours = statistics.median(first() for _ in range(3))
            row = faster(measure, ours, "pandas and scors", peer, 2, duration)
            yield row._replace(ours=f"{row.ours}; cached, {duration(median_time(report, 3))}")
            found = {tuple(map(s.segments.get, KEYS)): s["roc_auc"] for s in report().slices}
            assert max(abs(found[key] - auc) for key, auc in aucs.items()) < 1e-4
