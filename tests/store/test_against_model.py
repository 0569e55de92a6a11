"""Random histories, on a controlled clock, against plain dictionaries."""

import math
from collections import Counter, defaultdict
from contextlib import ExitStack
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import pytrec_eval
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sklearn.metrics import confusion_matrix, roc_auc_score

import fourfold
import support
from fourfold_server import LocalServer
from fourfold_server.ingest import upkeep
from fourfold_server.ingest.merger import Merger
from fourfold_server.store import compaction
from store import wire
from store.small_steps import is_merging, merge_in_small_steps

MINUTE, HOUR, DAY = 60, 3_600, 86_400
RETENTION = 20 * DAY
LEDGER_SPAN = RETENTION // 64  # Ids received within this time of each other expire together.

ids = st.sampled_from("abcdef")
ages = st.sampled_from([0, 90, 2 * HOUR, 5 * HOUR, 3 * DAY, 9 * DAY])
weights = st.sampled_from([1.0, 1.0, 0.1, 3.0])
START = 1_800_000_000
label_times = st.sampled_from([None, None, START - DAY, START - DAY, START - 1, START])
flags = st.sampled_from([False, False, True])


def rows_of(**fields):
    common = {
        "id": st.sampled_from(["a", "a", "b", "b", "c", "d", ""]),
        "age": ages,
        "country": st.sampled_from(["", "DE", "FR"]),
        "version": st.sampled_from(["v1", "v1", "v2", ""]),
    }
    return st.lists(st.builds(SimpleNamespace, **common, **fields), min_size=1, max_size=6)


class Id:
    """What is known of one id. Its rows go on pointing here after it has expired."""

    def __init__(self):
        self.rows, self.received = {}, None  # The rows are by version.
        self.label, self.label_order = None, ()
        self.grades, self.retracted = defaultdict(list), {}  # By item.

    @property
    def is_labelled(self):
        return self.label is not None or any(self.grades.values())

    def grade_of(self, item):
        return max((grade for _, grade in self.grades[item]), default=0)


class History(RuleBasedStateMachine):
    """The clock, restarts, upkeep, merges, expiry and versions."""

    CLASSES = ()

    def __init__(self, store, seen):
        super().__init__()
        self.store, self.name, self.seen = store, support.unique_name(), seen
        self.now = START
        self.everyone, self.held, self.spans, self.versions = [], {}, [], [""]
        self.totals, self.sent = Counter(), []
        self.resources = ExitStack()
        self.start()

    def teardown(self):
        self.client.delete_monitor(self.name)
        self.resources.close()
        self.seen.update(self.totals)

    def start(self):
        self.server = self.resources.enter_context(LocalServer(self.store, clock=lambda: self.now))
        self.client = self.resources.enter_context(fourfold.Client(self.server.address))
        self.monitor = self.client.monitor(self.name)
        self.stub = support.stub_for(self.server.address)

    @rule()
    def restart(self):
        self.resources.close()
        self.seen["restarts in a merge"] += is_merging(self.store, self.name)
        self.start()

    @rule(seconds=st.sampled_from([1, MINUTE, 11 * MINUTE, HOUR, 4 * HOUR, DAY, 8 * DAY, 15 * DAY]))
    def wait(self, seconds):
        self.now += seconds

    @rule(seconds=st.sampled_from([0, 0, 12 * DAY, RETENTION]))
    def roll_up_and_expire(self, seconds):
        self.now += seconds
        merging = is_merging(self.store, self.name)
        self.server.run_upkeep()
        self.spans = [span for span in self.spans if span[-1] >= self.now - RETENTION]
        for id_, known in list(self.held.items()):
            if not any(known.received in span for span in self.spans):
                self.totals["expired_labels"] += not known.rows and known.is_labelled
                self.seen["expiries in a merge"] += merging
                del self.held[id_]

    def find(self, id_):
        if (known := self.held.get(id_)) is None:
            self.everyone.append(known := Id())
        if id_:
            self.held[id_] = known
        return known

    def renew(self, known):
        if not self.spans or self.now > self.spans[-1][0] + LEDGER_SPAN:
            self.spans.append([])
        self.spans[-1].append(self.now)
        known.received = self.now

    def send_rows(self, content, rows, shadow, replace, **columns):
        """Each row's `content` is what a repeat must share with it, to be a duplicate."""
        self.sent.append(partial(self.send_rows, content, deepcopy(rows), shadow, **columns))
        for row in rows:
            row.time, row.shadow = self.now - row.age, shadow
            row.version = row.version or ("v3" if shadow else "")
        columns |= {
            "ids": [row.id for row in rows],
            "times": [row.time for row in rows],
            "segments": wire.segments(
                country=[row.country for row in rows], version=[row.version for row in rows]
            ),
            "replace": replace,
        }
        declaration = {"shadow": shadow, "classes": self.CLASSES}
        ack = wire.send(self.stub, self.name, declaration, **{content: columns})
        fates = Counter(self.arrive(row, replace) for row in rows)
        for row in self.served():
            for other in row.of.rows.values() if hasattr(row, "weight") else ():
                other.weight = row.weight
        assert (ack.duplicates, ack.conflicts) == (fates["duplicates"], fates["conflicts"])
        assert (ack.accepted, ack.rejected) == (len(rows) - ack.conflicts, ack.conflicts)
        self.totals.update(fates)

    @precondition(lambda self: self.sent)
    @rule(number=st.integers(0, 30))
    def replay(self, number):
        self.sent.pop(number % len(self.sent))(replace=False)

    def arrive(self, row, replace):
        row.of = known = self.find(row.id)
        if row.version not in self.versions:
            self.versions.append(row.version)
        if row.id and not known.rows:
            self.renew(known)
        first = known.rows.get(row.version)
        if first and not replace and first.content != row.content:
            return "conflicts"
        self.take_inline_label(row)
        if first and not replace:
            return "duplicates"
        known.rows[row.version] = row
        return "replaced" if first else "new"

    def send_late(self, content, rows, retract, **columns):
        """Rows begin with an id and a time. `take_label` says which change an earlier label."""
        columns |= {"ids": [row[0] for row in rows], "times": wire.times(row[1] for row in rows)}
        ack = wire.send(self.stub, self.name, **{content: columns | {"retract": retract}})
        changed = 0
        for id_, time, *label in rows:
            known = self.find(id_)
            was_blank = not known.rows and not known.is_labelled
            has_effect, changes = self.take_label(known, time, retract, *label)
            changed += changes
            if was_blank and has_effect:
                self.renew(known)
        assert (ack.accepted, ack.labels_changed) == (len(rows), changed)
        self.totals["labels_changed"] += changed

    def served(self):
        for known in self.everyone:
            rows = [row for row in known.rows.values() if not row.shadow]
            yield from sorted(rows, key=lambda row: self.versions.index(row.version))[:1]

    @invariant()
    def every_slice_equals_the_model(self):
        report, served = self.monitor.report(), list(self.served())
        self.compare(report, served)
        held, status = self.held.values(), report.status
        for name in ("duplicates", "conflicts", "expired_labels"):
            assert getattr(status, name) == self.totals[name], name
        assert status.waiting == sum(bool(i.rows) and not i.is_labelled for i in held)
        assert status.unmatched_labels == sum(not i.rows and i.is_labelled for i in held)

        recent = self.monitor.report(since="4h")
        assert recent.start <= datetime.fromtimestamp(self.now - 4 * HOUR, UTC)
        self.compare(recent, [r for r in served if r.time >= recent.start.timestamp()])
        rows = [row for known in self.everyone for row in known.rows.values()]
        by = ["country"] if any(row.country for row in rows) else []
        slices = self.monitor.report(by=by, every="1h").slices
        assert sum(part.predictions for part in slices) == len(served)
        for part in slices:
            start, end = part.start.timestamp(), part.end.timestamp()
            country = part.segments.get("country", "")
            self.compare(
                part, [r for r in served if start <= r.time < end and r.country == country]
            )
        if len(self.versions) > 1:
            slices = self.monitor.report(by="version").slices
            assert sum(part.predictions for part in slices) == len(rows)
            for part in slices:
                self.compare(part, [r for r in rows if r.version == part.segments["version"]])


def share_a_version(rows):
    """Only then is their AUC sure to be defined."""
    return len({row.version for row in rows}) == 1


class Classifier(History):
    def send_labels(self, rows, retract=False):
        labels = None if retract else wire.text(label for *_, label in rows)
        self.send_late("labels", rows, retract, labels=labels)

    def take_inline_label(self, row):
        if row.label is not None and not row.of.label_order:
            row.of.label = row.label

    def take_label(self, known, time, retract, label=None):
        # At one time: the last to arrive without a time, else a retraction, else the last by name.
        order = (self.now, 2) if time is None else (time, retract, str(label))
        if order < known.label_order:
            return False, False
        before = known.label, known.label_order
        known.label, known.label_order = label, order
        return before != (label, order), before[0] not in (None, label)

    @rule(id_=ids, time=label_times)
    def retract(self, id_, time):
        self.send_labels([(id_, time)], retract=True)


class Binary(Classifier):
    @initialize(silence=st.sampled_from([None, 10 * MINUTE, 6 * HOUR, 10 * DAY]))
    def declare(self, silence):
        self.silence = silence
        rule = silence and {"after": silence, "label": "0"}
        self.client.apply_monitor(self.name, kind="binary", id_retention=RETENTION, silence=rule)

    @rule(
        rows=rows_of(
            content=st.sampled_from([0.1, 0.5, 0.5, 0.9]),
            label=st.sampled_from([None, None, 0, 1]),
            weight=weights,
        ),
        shadow=flags,
        replace=flags,
    )
    def predict(self, rows, shadow, replace):
        columns = {
            "scores": [row.content for row in rows],
            "labels": wire.text(row.label for row in rows),
            "weights": [row.weight for row in rows],
        }
        self.send_rows("predictions", rows, shadow, replace, **columns)

    @rule(rows=st.lists(st.tuples(ids, label_times, st.integers(0, 1)), min_size=1, max_size=6))
    def label(self, rows):
        self.send_labels(rows)

    def label_of(self, record):
        if record.of.label is None and self.silence:
            bucket = {10 * MINUTE: MINUTE, 6 * HOUR: HOUR, 10 * DAY: DAY}[self.silence]
            if (record.time // bucket + 1) * bucket + self.silence <= self.now:
                return 0
        return record.of.label

    def compare(self, part, records):
        rows = [(self.label_of(r), r.content, r.weight) for r in records]
        rows = [row for row in rows if row[0] is not None]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        for name, cell in {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}.items():
            expected = sum(w for label, score, w in rows if (label, score >= 0.5) == cell)
            assert (part[name] or 0) == pytest.approx(expected)
        if {label for label, *_ in rows} == {0, 1} and (
            share_a_version(records) or part["roc_auc"] is not None
        ):
            labels, scores, weights = zip(*rows, strict=True)
            expected = roc_auc_score(labels, scores, sample_weight=weights)
            assert part["roc_auc"] == pytest.approx(expected, abs=1e-12)


class Multiclass(Classifier):
    CLASSES = ("ant", "bee", "cat")
    COSTS = np.array([[0, 1, 1], [1, 0, 1], [11, 3, 0]])  # By actual and predicted class.
    names = st.sampled_from(CLASSES)
    labels = st.lists(st.tuples(ids, label_times, names), min_size=1, max_size=6)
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
        rows=rows_of(scores=probabilities, decided=names, label=st.none() | names, weight=weights),
        given=st.sampled_from([("class_scores",), ("predicted",), ("class_scores", "predicted")]),
        shadow=flags,
        replace=flags,
    )
    def predict(self, rows, given, shadow, replace):
        by_class = zip(self.CLASSES, np.transpose([row.scores for row in rows]), strict=True)
        outputs = {
            "class_scores": [{"name": name, "scores": scores} for name, scores in by_class],
            "predicted": wire.text(row.decided for row in rows),
        }
        columns = {name: outputs[name] for name in given} | {
            "labels": wire.text(row.label for row in rows),
            "weights": [row.weight for row in rows],
        }
        for row in rows:
            if "predicted" not in given:
                row.decided = self.CLASSES[np.argmax(row.scores)]
            if "class_scores" not in given:
                row.scores = None
            row.content = row.scores or row.decided
        self.send_rows("predictions", rows, shadow, replace, **columns)

    @rule(rows=labels)
    def label(self, rows):
        self.send_labels(rows)

    def compare(self, part, records):
        rows = [record for record in records if record.of.is_labelled]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        if not rows:
            return
        decisions = [r.of.label for r in rows], [r.decided for r in rows]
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
        actual = np.array([self.CLASSES.index(r.of.label) for r in rows])
        scores, weights = np.array([r.scores for r in rows]), [r.weight for r in rows]
        cheapest = self.COSTS[actual, (scores @ self.COSTS).argmin(axis=1)]
        expected = np.average(cheapest, weights=weights)
        assert part["cheapest_expected_cost"] == pytest.approx(expected, abs=1e-12)
        for number in set(actual) if len(set(actual)) > 1 else ():
            found = part[f"roc_auc[{self.CLASSES[number]}]"]
            expected = roc_auc_score(actual == number, scores[:, number], sample_weight=weights)
            if found is not None or share_a_version(rows):
                assert found == pytest.approx(expected, abs=1e-12)


class Lists(History):
    items = st.sampled_from("uvwx")

    @initialize()
    def declare(self):
        self.client.apply_monitor(self.name, ranking={"cutoffs": [2]}, id_retention=RETENTION)

    @rule(
        rows=rows_of(
            content=st.sampled_from(["uv", "uv", "vu", "w", "xwvuyz"]),
            graded=st.dictionaries(items, st.integers(1, 2), max_size=1),
        ),
        shadow=flags,
        replace=flags,
    )
    def serve(self, rows, shadow, replace):
        columns = {
            "lengths": [len(row.content) for row in rows],
            "items": wire.text(item for row in rows for item in row.content),
            "relevance": [row.graded.get(item, 0) for row in rows for item in row.content],
        }
        self.send_rows("lists", rows, shadow, replace, **columns)

    @rule(
        rows=st.lists(
            st.tuples(ids, label_times, items, st.integers(1, 3)),
            min_size=1,
            max_size=8,
            unique_by=lambda row: row[::2],
        ),
        retract=flags,
    )
    def judge(self, rows, retract):
        grades = None if retract else [grade for *_, grade in rows]
        items = wire.text(item for *_, item, _ in rows)
        self.send_late("judgements", rows, retract, items=items, relevance=grades)

    def take_inline_label(self, row):
        for item, grade in row.graded.items():
            if item in row.content and item not in row.of.retracted:
                row.of.grades[item].append(((), grade))

    def take_label(self, known, time, retract, item, grade):
        order = (self.now, math.inf) if time is None else (time, retract)
        before = known.grade_of(item)
        if order < known.retracted.get(item, ()):
            return False, False
        if retract:
            known.retracted[item] = order
            known.grades[item] = [each for each in known.grades[item] if each[0] > order]
        else:
            known.grades[item].append((order, grade))
        return True, before not in (0, known.grade_of(item))

    def compare(self, part, records):
        assert part.predictions == len(records)
        if not records:
            return
        names = {"ndcg_cut_2": "ndcg@2", "map": "map", "recip_rank": "mrr", "recall_2": "recall@2"}
        grades = [{item: r.of.grade_of(item) for item in "uvwx"} for r in records]
        judged = {str(n): each for n, each in enumerate(grades)}
        ranks = [{item: -float(i) for i, item in enumerate(r.content)} for r in records]
        run = {str(n): each for n, each in enumerate(ranks)}
        results = pytrec_eval.RelevanceEvaluator(judged, names).evaluate(run).values()
        for theirs, ours in names.items():
            expected = sum(result[theirs] for result in results) / len(records)
            assert part[ours] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("machine", "histories"), [(Binary, 6), (Multiclass, 4), (Lists, 6)])
def test_any_history_gives_the_models_numbers(machine, histories, store, monkeypatch):
    # Upkeep runs only when the history says so, and then has work to do.
    monkeypatch.setattr(upkeep, "_PERIOD_SECONDS", 3_600)
    monkeypatch.setattr(compaction, "_FOLD_COMMITS", 3)
    monkeypatch.setattr(compaction, "_KEPT_COMMITS", 4)
    # Each commit and each upkeep takes one step of a merge.
    merge_in_small_steps(monkeypatch)
    monkeypatch.setattr(Merger, "finish", Merger._step)
    monkeypatch.setattr(Merger, "keep_pace", lambda self, m: self._step(m.settings.name))
    quick = settings(max_examples=histories, stateful_step_count=30, phases=[Phase.generate])
    wanted = {"duplicates", "conflicts", "replaced", "labels_changed", "expired_labels"}
    wanted |= {"restarts in a merge", "expiries in a merge"}
    seen = Counter()
    # Hypothesis leaves some rules out of each history, so go on until everything has happened.
    for number in range(12):
        run_state_machine_as_test(seed(number)(lambda: machine(store, seen)), settings=quick)
        if wanted <= set(+seen):
            break
    assert wanted <= set(+seen)
