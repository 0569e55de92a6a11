"""The recipes of docs/architecture.md that reach into the store, carried out on a real server."""

from typing import ClassVar

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.errors import Invalid
from fourfold_server.metrics.estimate import Estimate
from fourfold_server.metrics.metric import NOT_NEGATIVE, Direction, Metric
from fourfold_server.rows import schema
from fourfold_server.rows.records import WORD, Records
from fourfold_server.rows.schema import RECEIVED, REPLACE, ROLE, SEGMENT, TIME, Column
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Table
from fourfold_server.tasks import registry
from fourfold_server.tasks.ranking import metrics as ranking
from fourfold_server.tasks.ranking.statistics import ADDED
from fourfold_server.tasks.task import IdRecords, Labelling, Predictions, Task

ITEMS = ["u", "v", "w"]


def r_precision(lists):
    found = lists.over_hits(lists.hit_rank <= lists.relevant[lists.hit_owner])
    return found / np.maximum(lists.relevant, 1)


@pytest.fixture
def add_r_precision(monkeypatch):
    def add():
        mean = ranking.mean_of("added", "has_added", "the lists are too old")
        monkeypatch.setitem(ADDED, "added", r_precision)
        monkeypatch.setitem(ranking.SECTIONS, "New", [Metric("added", "", mean)])
        ranking.metrics_at.cache_clear()

    yield add
    ranking.metrics_at.cache_clear()


def test_a_new_list_statistic_leaves_out_the_lists_that_came_before(store, clock, add_r_precision):
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        client.monitor("m").send_lists([ITEMS] * 2, [[0, 1, 0], [1, 0, 0]], ids=["old", "older"])
        client.monitor("m").send_judgements(["early"], ["u"], [1])
    add_r_precision()
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        monitor = client.monitor("m")
        monitor.send_judgements(["old"], ["u"], [1])
        monitor.send_judgements(["older"], ["u"], retract=True)
        report = monitor.report()
        assert (report["added"], report["mrr"]) == (None, (1 + 0) / 2)

        monitor.send_lists([ITEMS] * 3, [[0, 0, 0], [0, 0, 1], [0, 0, 1]], ids=["early", "new", ""])
        monitor.send_judgements(["new", "older"], ["v", "u"], [1, 1])
        for _ in range(2):  # From the journal, and then from blocks.
            report = monitor.report(since="30d")
            assert report["added"] == pytest.approx((1 + 1 / 2 + 0) / 3)
            assert report["mrr"] == pytest.approx((1 + 1 + 1 + 1 / 2 + 1 / 3) / 5)
            clock.advance(9 * 86_400)
            server.run_upkeep()


def _mean_error(sample):
    labelled, error = np.pad(sample.tally.lists.vector, (0, 2))[:2]
    return Estimate(error / labelled, "no row has a label")


class Regression(Task):
    """Scores are estimates of a number, and labels spell out the true one."""

    name, contents = "regression", ("predictions", "labels")
    prediction_name = "estimate"
    columns = (
        RECEIVED,
        TIME,
        SEGMENT,
        ROLE,
        REPLACE,
        Column("label_time", "<i8"),
        Column("estimate", "<f8", np.nan),
        Column("truth", "<f8", np.nan),
    )
    sections: ClassVar = {
        "Errors": [
            Metric("mae", "Mean absolute error.", _mean_error, Direction.LOWER, NOT_NEGATIVE)
        ]
    }
    usual_metrics, panels = "mae", "trend segments status all"

    def check_batch(self, monitor, batch):
        if batch.content == "predictions" and "scores" not in batch.numbers:
            raise Invalid("predictions need scores")

    def read_predictions(self, monitor, batches):
        truth = self.read_labels(monitor, batches)["truth"]
        return Predictions(Table(batches.size, estimate=batches.numbers("scores", 0), truth=truth))

    def read_labels(self, monitor, batches):
        truth = batches.converted("labels", lambda text: float(text or "nan"), float)
        return Table(batches.size, truth=np.nan if truth is None else truth, effective=True)

    def inline_labels(self, predictions):
        rows = predictions.rows
        labels = Table(len(rows), **{name: rows[name] for name in ("owner", "place", "truth")})
        return labels.take(~np.isnan(rows.full("truth")))

    def records(self, monitor, stored):
        records = stored.matrix(_RECORD.itemsize // 8).view(_RECORD).ravel()
        for name in ("estimate", "truth"):
            records[name][records["received"] == 0] = np.nan
        return Estimates(monitor, records)

    def records_of(self, monitor, predictions):
        new = self.records(monitor, Records.absent(len(predictions.rows)))
        for name in ("time", "segment", "role", "estimate"):
            new.records[name] = predictions.rows.full(name)
        return new

    def count(self, monitor, predictions):
        yield _errors(monitor, predictions.rows.full)

    def lead_metrics(self, evaluation):
        return ["mae"]


_RECORD = schema.record_type(Regression.columns)


def _errors(monitor, column):
    error = abs(column("estimate") - column("truth"))
    totals = np.column_stack([~np.isnan(error), np.nan_to_num(error)])
    cells = {"bucket": monitor.bucket(column("time")), "segment": column("segment")}
    table = Table(len(error), totals=totals, **cells)
    return Counts(lists=table.replace(shadow=schema.is_shadow(column("role"))))


class Estimates(IdRecords):
    def __init__(self, monitor, records):
        self._monitor, self.records = monitor, records
        self.received, self.time = records["received"], records["time"]
        self.segment, self.role = records["segment"], records["role"]

    @property
    def predicted(self):
        return ~np.isnan(self.records["estimate"])

    @property
    def labelled(self):
        return ~np.isnan(self.records["truth"])

    @property
    def label_time(self):
        return np.zeros(len(self.time), np.int64)

    def take(self, index):
        return Estimates(self._monitor, self.records[index])

    def plus(self, *others):
        parts = [each.records for each in (self, *others)]
        return Estimates(self._monitor, np.concatenate(parts, dtype=_RECORD))

    def fingerprints(self):
        return self.records["estimate"]

    def labelled_by(self, labels, predicted):
        new, touched = self.take(np.arange(len(predicted))), np.zeros(len(predicted), bool)
        changing = np.zeros(len(labels), bool)
        columns = (labels.full(name) for name in ("owner", "truth", "label_time"))
        for row, (owner, truth, time) in enumerate(zip(*columns, strict=True)):
            if time >= (record := new.records[owner])["label_time"]:
                changing[row] = abs(record["truth"] - truth) > 0
                record["truth"], record["label_time"], touched[owner] = truth, time, True
        return Labelling(new, touched, touched, changing)

    def with_labels(self, source, index):
        for name in ("truth", "label_time"):
            self.records[name] = source.records[name][index]
        return self

    def change_from(self, old, taken_back, counted):
        before = _errors(self._monitor, old.records[taken_back].__getitem__).map(Table.negated)
        return total([before, _errors(self._monitor, self.records[counted].__getitem__)])

    def without_inline_labels(self):
        self.records["truth"][self.records["label_time"] == 0] = np.nan
        return self

    def put_prediction(self, out, place):
        out.score = self.records["estimate"][place]

    def put_label(self, out, place):
        out.grades.append(self.records["truth"][place])

    def encoded(self):
        return Records.of_matrix(self.records.view(WORD).reshape(-1, _RECORD.itemsize // 8))


def test_a_new_task_needs_only_its_entry_in_the_registry(server, client, stub, clock, monkeypatch):
    monkeypatch.setitem(registry.TASKS, kind := max(registry.TASKS) + 1, Regression)
    stub.ApplyMonitor(pb.ApplyMonitorRequest(monitor={"name": "m", "kind": kind}))
    monitor = client.monitor("m")
    monitor.send_labels(["early"], [7])
    shops = {"shop": ["north", "north", "south", "south", "south"]}
    ids = ["early", "wrong", "late", "", "never"]
    monitor.send([1, 2, 3, 4, 5], [None, 90, None, 4.5, None], ids=ids, segments=shops)
    monitor.send_labels(["wrong", "late"], [9, 1])
    for waiting in (1, 0):  # Until the ids expire.
        report = monitor.report(by=["shop"])
        assert (report.predictions, report.status.waiting) == (5, waiting)
        assert report["mae"] == mean_absolute_error([7, 9, 1, 4.5], [1, 2, 3, 4])
        assert {s.segments["shop"]: s["mae"] for s in report.slices} == {
            "north": 6.5,
            "south": 1.25,
        }
        clock.advance(100 * 86_400)
        server.run_upkeep()
