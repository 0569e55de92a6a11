"""For each feature: how its rows are sent, and its heaviest usual question."""

import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv
from tests.support import FOURFOLD

from benchmarks import data
from benchmarks.history import DAY

MONITOR = "m"
_ALL = {"monitor": MONITOR}


class Feature(NamedTuple):
    # From a number of rows, a function of a server and a client that sends them.
    prepare: Callable
    usual_rows: int
    command: str  # The question, as the arguments of `fourfold` after its monitor.
    method: str  # The same, as a method of the service
    request: dict  # and its request.


def _report(prepare, usual_rows, options, **request):
    request = {"selection": _ALL, **request}
    return Feature(prepare, usual_rows, f"report {options}", "GetReport", request)


def _sent(settings=None, **columns):
    def send(_, client):
        if settings:
            client.apply_monitor(MONITOR, **settings)
        client.monitor(MONITOR).send(**columns)

    return send


def _binary(rows):
    return dict(zip(("scores", "labels"), data.fraud(rows, seed=rows), strict=True))


def _days(rows, count):
    return np.linspace(time.time() - count * DAY, time.time(), rows)


def _weighted(rows):
    random = np.random.default_rng(rows)
    return _sent(**_binary(rows), weights=random.random(rows), amounts=random.lognormal(3, 1, rows))


def _scorecard(rows):
    scores, labels = data.fraud(rows, seed=rows)
    settings = {"lower_is_positive": True, "threshold": 600}
    return _sent(settings, scores=np.round(850 - 550 * scores), labels=labels)


def _classes(count):
    def prepare(rows):
        scores, labels = data.multiclass(rows, count, seed=rows)
        return _sent(class_scores=data.by_class(scores), labels=labels)

    return prepare


def _segmented(rows):
    return _sent(**_binary(rows), segments=data.segments(rows, 100, 10))


def _a_year(rows):
    return _sent(**_binary(rows), times=_days(rows, 365), segments=data.segments(rows))


def _multilabel(rows):
    scores, truth = data.tags(rows, 30)
    return _sent({"kind": "multilabel"}, class_scores=data.by_class(scores), labels=truth)


def _regression(rows):
    predicted, truth = data.arrival_times(rows)
    return _sent({"kind": "regression"}, scores=predicted, labels=truth, times=_days(rows, 30))


def _lists(count):
    (items, grades, scores), ids = data.lists(count, 20), data.uuids(count)
    return lambda _, client: client.monitor(MONITOR).send_lists(
        items, grades, scores=scores, ids=ids
    )


def _blocking(rows):
    """Blocked payments have no outcome, but for a hold-out. Chargebacks come apart, by id."""
    (scores, labels), ids = data.fraud(rows, seed=rows), np.array(data.uuids(rows), object)
    blocked = (scores >= 0.1) & (np.random.default_rng(0).random(rows) > 0.05)
    settings = {"threshold": 0.1, "unobserved": "flagged", "silence": {"after": "30d", "label": 0}}
    columns = {"predicted": blocked, "ids": ids.tolist(), "times": _days(rows, 90)}
    chargebacks = ids[labels & ~blocked].tolist()

    def send(server, client):
        _sent(settings, scores=scores, **columns)(server, client)
        client.monitor(MONITOR).send_labels(chargebacks, [1] * len(chargebacks))

    return send


def _shadowed(rows):
    """Each id is scored by two versions, and then labelled."""
    (scores, labels), ids = data.fraud(rows, seed=rows), data.uuids(rows)
    rival = scores ** np.random.default_rng(0).uniform(0.8, 1.2, rows)

    def send(_, client):
        client.monitor(MONITOR, version="1").send(scores, ids=ids)
        client.monitor(MONITOR, version="2", shadow=True).send(rival, ids=ids)
        client.monitor(MONITOR).send_labels(ids, labels)

    return send


def _with_ids(rows):
    ids = [f"tx-{number}" for number in range(rows)]
    return _sent(**_binary(rows), ids=ids, times=_days(rows, 30), segments=data.segments(rows))


def _csv_file(rows):
    scores, labels = data.fraud(rows, seed=rows)
    table = pa.table({"score": scores, "label": labels.astype("int8"), **data.segments(rows)})
    csv.write_csv(table, text := pa.BufferOutputStream())

    def send(server, _, text=text.getvalue()):  # noqa: B008
        (path := server.store.with_name("rows.csv")).write_bytes(text)
        options = ["--segment", "country", "--segment", "channel", "--server", server.address]
        subprocess.run([FOURFOLD, "send", MONITOR, path, *options], check=True, capture_output=True)

    return send


FEATURES = {
    "weights and amounts": _report(_weighted, 1_000_000, "--bootstrap", bootstrap={}),
    "a scorecard": Feature(
        _scorecard,
        1_000_000,
        "curves --bands 500,600,700",
        "GetCurves",
        {"selection": _ALL, "band_cuts": [500, 600, 700]},
    ),
    "10 classes": _report(_classes(10), 200_000, "--bootstrap", bootstrap={}),
    "1,000 classes": Feature(
        _classes(1_000),
        5_000,
        "threshold --class 7 --rule youden",
        "GetThreshold",
        {"selection": _ALL, "class_name": "7", "rule": "RULE_YOUDEN"},
    ),
    "1,000 segments": _report(
        _segmented, 1_000_000, "--by country --by channel", by=["country", "channel"]
    ),
    "a year, 100 segments": _report(_a_year, 1_000_000, "--every 1d", every="86400s"),
    "30 labels": _report(_multilabel, 100_000, "--bootstrap", bootstrap={}),
    "regression, 30 days": _report(_regression, 1_000_000, "--every 1d", every="86400s"),
    "lists by id": _report(_lists, 20_000, "--bootstrap", bootstrap={}),
    "a blocking model": Feature(
        _blocking,
        200_000,
        "threshold --cost-fp 10 --cost-fn 100 --cost-review 2 --max-review-rate 0.02",
        "GetThreshold",
        {
            "selection": _ALL,
            "costs": {"fp": 10, "fn": 100, "review": 2},
            "constraints": {"max_review_rate": 0.02},
        },
    ),
    "a shadow version": Feature(
        _shadowed,
        200_000,
        "compare --versions 1 2",
        "Compare",
        {"baseline": {**_ALL, "version": "1"}, "candidate": {**_ALL, "version": "2"}},
    ),
    # The service is asked what would be removed, and then the command removes it.
    "ids, and a removal": Feature(
        _with_ids,
        200_000,
        "remove --where country=3 --yes",
        "Remove",
        {"selection": {**_ALL, "where": {"country": "3"}}},
    ),
    "a CSV file": _report(_csv_file, 500_000, "--by country", by=["country"]),
}
