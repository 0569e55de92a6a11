"""Random histories, on a controlled clock, against plain dictionaries."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pytest
import pytrec_eval
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from sklearn.metrics import confusion_matrix, roc_auc_score

import fourfold
import support
from fourfold_server import LocalServer
from fourfold_server.ingest import upkeep
from fourfold_server.store import compaction

MINUTE, HOUR, DAY = 60, 3_600, 86_400
RETENTION = 20 * DAY

ids = st.sampled_from("abcdefgh")
ages = st.sampled_from([0, 90, 2 * HOUR, 5 * HOUR, 3 * DAY, 9 * DAY])
countries = st.sampled_from(["", "DE", "FR"])


class History(RuleBasedStateMachine):
    """The clock, restarts, upkeep and expiry. `held` has a record for each id."""

    def __init__(self, store):
        super().__init__()
        self.store, self.name = store, support.unique_name()
        self.now = 1_800_000_000
        self.counted, self.held = [], {}
        self.duplicates = self.expired_labels = 0
        self.resources = ExitStack()
        self.restart()

    def teardown(self):
        self.client.delete_monitor(self.name)
        self.resources.close()

    @rule()
    def restart(self):
        self.resources.close()
        self.server = self.resources.enter_context(LocalServer(self.store, clock=lambda: self.now))
        self.client = self.resources.enter_context(fourfold.Client(self.server.address))
        self.monitor = self.client.monitor(self.name)

    @rule(seconds=st.sampled_from([1, MINUTE, 11 * MINUTE, HOUR, 4 * HOUR, DAY, 8 * DAY, 15 * DAY]))
    def wait(self, seconds):
        self.now += seconds

    @rule()
    def roll_up_and_expire(self):
        self.server.run_upkeep()
        for id_, record in list(self.held.items()):
            if record.received < self.now - RETENTION:
                self.expired_labels += record.time is None and record.is_labelled
                del self.held[id_]

    def record(self, id_):
        return self.held.setdefault(id_, self.Record(self.now))

    def arrive(self, id_, **fields):
        record = self.record(id_) if id_ else self.Record(self.now)
        if record.time is None:
            vars(record).update(fields, received=self.now)
            self.counted.append(record)
        else:
            self.duplicates += 1
        return record

    @invariant()
    def every_slice_equals_the_model(self):
        report = self.monitor.report()
        self.compare(report, self.counted)
        held, status = self.held.values(), report.status
        assert status.duplicates == self.duplicates
        assert status.waiting == sum(r.time is not None and not r.is_labelled for r in held)
        assert status.unmatched_labels == sum(r.time is None and r.is_labelled for r in held)
        assert status.expired_labels == self.expired_labels

        recent = self.monitor.report(since="4h")
        assert recent.start <= datetime.fromtimestamp(self.now - 4 * HOUR, UTC)
        self.compare(recent, [r for r in self.counted if r.time >= recent.start.timestamp()])
        by = ["country"] if any(record.country for record in self.counted) else []
        slices = self.monitor.report(by=by, every="1h").slices
        assert sum(part.predictions for part in slices) == len(self.counted)
        for part in slices:
            start, end = part.start.timestamp(), part.end.timestamp()
            country = part.segments.get("country", "")
            self.compare(
                part, [r for r in self.counted if start <= r.time < end and r.country == country]
            )


class Classifier(History):
    @dataclass
    class Record:
        received: int
        time: int | None = None
        label: int | str | None = None

        @property
        def is_labelled(self):
            return self.label is not None

    def send_labels(self, rows):
        self.monitor.send_labels(*map(list, zip(*rows, strict=True)))
        for id_, label in rows:
            self.record(id_).label = label

    @rule(id_=ids)
    def retract(self, id_):
        self.monitor.retract_labels([id_])
        if id_ in self.held:
            self.held[id_].label = None


class Binary(Classifier):
    @initialize(silence=st.sampled_from([None, 10 * MINUTE, 6 * HOUR, 10 * DAY]))
    def declare(self, silence):
        self.silence = silence
        rule = silence and {"after": silence, "label": "0"}
        self.client.apply_monitor(self.name, kind="binary", id_retention=RETENTION, silence=rule)

    @rule(
        rows=st.lists(
            st.tuples(
                ids | st.just(""),
                st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9]),
                st.sampled_from([None, None, 0, 1]),
                st.sampled_from([1.0, 1.0, 0.1, 3.0]),
                ages,
                countries,
            ),
            min_size=1,
            max_size=5,
        )
    )
    def predict(self, rows):
        names, scores, labels, weights, ages, countries = map(list, zip(*rows, strict=True))
        times = [self.now - age for age in ages]
        self.monitor.send(
            scores, labels, ids=names, weights=weights, times=times, segments={"country": countries}
        )
        for id_, score, label, weight, age, country in rows:
            record = self.arrive(
                id_, score=score, weight=weight, time=self.now - age, country=country
            )
            if label is not None:
                record.label = label

    @rule(rows=st.lists(st.tuples(ids, st.integers(0, 1)), min_size=1, max_size=4))
    def label(self, rows):
        self.send_labels(rows)

    def label_of(self, record):
        if record.label is None and self.silence:
            bucket = {10 * MINUTE: MINUTE, 6 * HOUR: HOUR, 10 * DAY: DAY}[self.silence]
            if (record.time // bucket + 1) * bucket + self.silence <= self.now:
                return 0
        return record.label

    def compare(self, part, records):
        rows = [(self.label_of(r), r.score, r.weight) for r in records]
        rows = [row for row in rows if row[0] is not None]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        for name, cell in {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}.items():
            expected = sum(w for label, score, w in rows if (label, score >= 0.5) == cell)
            assert (part[name] or 0) == pytest.approx(expected)
        if {label for label, *_ in rows} == {0, 1}:
            labels, scores, weights = zip(*rows, strict=True)
            expected = roc_auc_score(labels, scores, sample_weight=weights)
            assert part["roc_auc"] == pytest.approx(expected, abs=1e-12)


class Multiclass(Classifier):
    CLASSES = ("ant", "bee", "cat")
    COSTS = np.array([[0, 1, 1], [1, 0, 1], [11, 3, 0]])  # By actual and predicted class.
    names = st.sampled_from(CLASSES)
    labels = st.lists(st.tuples(ids, names), min_size=1, max_size=4)
    # No two classes tie, in score or in expected cost.
    probabilities = st.permutations([0.1, 0.3, 0.6]) | st.permutations([0.05, 0.15, 0.8])

    @initialize(early=labels)
    def declare(self, early):
        """The classes are left open, for the first predictions to name."""
        entries = [
            {"actual": "cat", "predicted": name, "cost": cost}
            for name, cost in zip(self.CLASSES, self.COSTS[2].tolist(), strict=True)
        ]
        costs = {"entries": entries}
        self.client.apply_monitor(self.name, cost_matrix=costs, id_retention=RETENTION)
        self.send_labels(early)

    @rule(
        rows=st.lists(
            st.tuples(
                ids | st.just(""),
                probabilities,
                names,
                st.none() | names,
                st.sampled_from([1.0, 1.0, 0.1, 3.0]),
                ages,
                countries,
            ),
            min_size=1,
            max_size=5,
        ),
        given=st.sampled_from([("class_scores",), ("predicted",), ("class_scores", "predicted")]),
    )
    def predict(self, rows, given):
        names, scores, decided, labels, weights, ages, where = map(list, zip(*rows, strict=True))
        by_class = dict(zip(self.CLASSES, np.transpose(scores), strict=True))
        columns = {"class_scores": by_class, "predicted": decided}
        self.client.monitor(self.name, classes=self.CLASSES).send(
            labels=labels,
            ids=names,
            weights=weights,
            times=[self.now - age for age in ages],
            segments={"country": where},
            **{name: columns[name] for name in given},
        )
        for id_, scores, decided, label, weight, age, country in rows:
            record = self.arrive(
                id_,
                scores=scores if "class_scores" in given else None,
                decided=decided if "predicted" in given else self.CLASSES[np.argmax(scores)],
                weight=weight,
                time=self.now - age,
                country=country,
            )
            record.label = label or record.label

    @rule(rows=labels)
    def label(self, rows):
        self.send_labels(rows)

    def compare(self, part, records):
        rows = [record for record in records if record.is_labelled]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        if not rows:
            return
        decisions = [r.label for r in rows], [r.decided for r in rows]
        weights = [r.weight for r in rows]
        matrix = confusion_matrix(*decisions, labels=self.CLASSES, sample_weight=weights)
        for name, tp, column in zip(self.CLASSES, matrix.diagonal(), matrix.T, strict=True):
            assert (part[f"tp[{name}]"], part[f"fp[{name}]"]) == pytest.approx(
                (tp, sum(column) - tp)
            )
        assert part["cost"] == pytest.approx((matrix * self.COSTS).sum())
        if scored := [r for r in rows if r.scores]:
            self.compare_scores(part, scored)

    def compare_scores(self, part, rows):
        actual = np.array([self.CLASSES.index(r.label) for r in rows])
        scores, weights = np.array([r.scores for r in rows]), [r.weight for r in rows]
        cheapest = self.COSTS[actual, (scores @ self.COSTS).argmin(axis=1)]
        expected = np.average(cheapest, weights=weights)
        assert part["cheapest_expected_cost"] == pytest.approx(expected, abs=1e-12)
        for number in set(actual) if len(set(actual)) > 1 else ():
            expected = roc_auc_score(actual == number, scores[:, number], sample_weight=weights)
            assert part[f"roc_auc[{self.CLASSES[number]}]"] == pytest.approx(expected, abs=1e-12)


class Lists(History):
    items = st.sampled_from("uvwxyz")

    class Record:
        def __init__(self, received):
            self.received, self.time, self.grades = received, None, {}

        @property
        def is_labelled(self):
            return bool(self.grades)

        def grade(self, item, grade):
            if grade > 0:
                self.grades[item] = max(grade, self.grades.get(item, 0))

    @initialize()
    def declare(self):
        self.client.apply_monitor(self.name, ranking={"cutoffs": [2]}, id_retention=RETENTION)

    @rule(
        rows=st.lists(
            st.tuples(
                ids | st.just(""),
                st.dictionaries(items, st.sampled_from([0, 0, 0, 2]), min_size=1),
                ages,
                countries,
            ),
            min_size=1,
            max_size=4,
        )
    )
    def serve(self, rows):
        names, lists, ages, countries = map(list, zip(*rows, strict=True))
        self.monitor.send_lists(
            [list(graded) for graded in lists],
            [list(graded.values()) for graded in lists],
            ids=names,
            times=[self.now - age for age in ages],
            segments={"country": countries},
        )
        for id_, graded, age, country in rows:
            record = self.arrive(id_, items=list(graded), time=self.now - age, country=country)
            for item, grade in graded.items():
                record.grade(item, grade)

    @rule(rows=st.lists(st.tuples(ids, items, st.integers(1, 3)), min_size=1, max_size=4))
    def judge(self, rows):
        self.monitor.send_judgements(*map(list, zip(*rows, strict=True)))
        for id_, item, grade in rows:
            self.record(id_).grade(item, grade)

    @rule(id_=ids, item=items)
    def retract(self, id_, item):
        self.monitor.send_judgements([id_], [item], retract=True)
        if id_ in self.held:
            self.held[id_].grades.pop(item, None)

    def compare(self, part, records):
        assert part.predictions == len(records)
        if not records:
            return
        names = {"ndcg_cut_2": "ndcg@2", "map": "map", "recip_rank": "mrr", "recall_2": "recall@2"}
        judged = {str(n): {"none": 0, **r.grades} for n, r in enumerate(records)}
        run = {str(n): {x: -float(i) for i, x in enumerate(r.items)} for n, r in enumerate(records)}
        results = pytrec_eval.RelevanceEvaluator(judged, names).evaluate(run).values()
        for theirs, ours in names.items():
            expected = sum(result[theirs] for result in results) / len(records)
            assert part[ours] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("machine", "histories"), [(Binary, 10), (Multiclass, 5), (Lists, 10)])
def test_any_history_gives_the_models_numbers(machine, histories, store, monkeypatch):
    # Upkeep runs only when the history says so, and then has work to do.
    monkeypatch.setattr(upkeep, "_PERIOD_SECONDS", 3_600)
    monkeypatch.setattr(compaction, "_FOLD_COMMITS", 3)
    monkeypatch.setattr(compaction, "_KEPT_COMMITS", 4)
    quick = settings(max_examples=histories, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: machine(store), settings=quick)
