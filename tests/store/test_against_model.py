"""Random histories, on a controlled clock, against plain dictionaries."""

import math
import os
from collections import Counter, defaultdict
from contextlib import ExitStack
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import grpc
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
from sklearn import metrics
from sklearn.metrics import confusion_matrix, roc_auc_score

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.api import service
from fourfold_server.ingest import sweeping, upkeep
from fourfold_server.ingest.merger import Merger
from fourfold_server.store import compaction
from store import wire
from store.small_steps import die_after, is_merging, merge_in_small_steps, state_of

MINUTE, HOUR, DAY = 60, 3_600, 86_400
RETENTION = 20 * DAY
LEDGER_SPAN = RETENTION // 64  # Ids received within this time of each other expire together.
ROUNDS = int(os.environ.get("FOURFOLD_MODEL_ROUNDS", 0))  # For a longer run than is needed.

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


def label_rule(labels):
    """A rule that sends some of these labels on their own."""

    @rule(rows=st.lists(st.tuples(ids, label_times, labels), min_size=1, max_size=6))
    def label(self, rows):
        self.send_labels(rows)

    return label


class Id:
    """What is known of one id. Its rows go on pointing here after it has expired."""

    def __init__(self):
        self.rows, self.received = {}, None  # The rows are by version.
        self.label, self.label_order, self.inline = None, (), {}  # The last is by version.
        self.grades, self.retracted = defaultdict(list), {}  # By item.

    @property
    def is_labelled(self):
        return self.label is not None or any(self.grades.values())

    def grade_of(self, item):
        return max((grade for _, grade, _ in self.grades[item]), default=0)


class History(RuleBasedStateMachine):
    """The clock, restarts, kills, upkeep, merges, expiry, versions and removals."""

    CLASSES = ()

    def __init__(self, store, seen):
        super().__init__()
        self.store, self.name, self.seen = store, support.unique_name(), seen
        self.now = START
        self.everyone, self.held, self.spans, self.versions = [], {}, [], [""]
        self.totals, self.sent, self.removed = Counter(), [], []
        self.sweeping = self.promoting = False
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
        if any(span[-1] < self.now - RETENTION for span in self.spans):
            self.finish_sweep()  # It takes seconds, where an id lasts days.
        merging = is_merging(self.store, self.name)
        self.seen["roll-ups in a sweep"] += self.sweeping
        self.server.run_upkeep()
        self.spans = [span for span in self.spans if span[-1] >= self.now - RETENTION]
        for id_, known in list(self.held.items()):
            if not any(known.received in span for span in self.spans):
                self.totals["expired_labels"] += not known.rows and known.is_labelled
                self.seen["expiries in a merge"] += merging
                del self.held[id_]

    def step_sweep(self):
        self.server._running.service.upkeep._merger._sweep(self.name)
        self.sweeping = state_of(self.store, self.name).sweeping
        self.promoting &= self.sweeping

    def finish_sweep(self):
        while self.sweeping:
            self.step_sweep()

    @precondition(lambda self: self.sweeping)
    @rule(steps=st.sampled_from([1, 2, 30]), commits=st.sampled_from([None, 0, 1]))
    def sweep(self, steps, commits):
        """Take some steps, in which the server may die after so many commits."""
        with ExitStack() as stack:
            if commits is not None:
                stack.callback(self.restart)
                stack.enter_context(die_after(self.server, commits))
            for _ in range(steps):
                self.step_sweep()
        self.seen["kills in a sweep"] += self.sweeping and commits is not None

    @precondition(lambda self: any(known.rows for known in self.everyone))
    @rule(
        number=st.integers(0, 30),
        key=st.sampled_from([None, "country", "version", "version"]),
        others=flags,
        killed=st.sampled_from([False] * 5 + [True]),
        races=st.lists(st.integers(0, 5), max_size=4, unique=True),
    )
    def remove_range(self, number, key, others, killed, races):
        """Remove the bucket of some row: whole, or its segment, or all the other segments.

        Some `races` follow at once, since a sweep seldom lasts until other rules come by.
        """
        self.finish_sweep()
        rows = [row for known in self.everyone for row in known.rows.values()]
        example = rows[number % len(rows)]
        selection = {"since": {"seconds": example.time}, "until": {"seconds": example.time + 1}}
        if value := key and getattr(example, key):
            but_for = {"where_not": [{"name": key, "values": [value]}]}
            selection |= but_for if others else {"where": {key: value}}
        request = pb.RemoveRequest(
            selection={"monitor": self.name, **selection}, despite_expiry=True
        )
        shown = self.stub.Remove(request)
        rows = [row for row in rows if shown.start.seconds <= row.time < shown.end.seconds]
        rows = [row for row in rows if not value or (getattr(row, key) == value) != others]
        served = set(map(id, self.served()))
        assert shown.predictions == sum(id(row) in served for row in rows)
        assert shown.predictions + shown.shadows == len(rows)
        request.confirmation = shown.confirmation
        if killed:
            with die_after(self.server, commits=0), pytest.raises(grpc.RpcError):
                self.stub.Remove(request)
            self.restart()
            return
        self.seen["removals in a merge"] += is_merging(self.store, self.name)
        assert self.stub.Remove(request).removed
        self.sweeping = state_of(self.store, self.name).sweeping
        for row in rows:
            self.remove_row(row, id(row) in served)
        self.share_weights()
        for known in {
            id(row.of): row.of for row in rows if self.held.get(row.id) is row.of
        }.values():
            self.fall_back(known)
        actions = [
            partial(self.label_late, example.id or "a"),
            partial(self.roll_up_and_expire, 4 * HOUR),
            partial(self.sweep, 30, commits=number % 2),
            partial(example.send_again, replace=False),
            partial(self.erase, {"a", "b"}),
            partial(self.roll_up_and_expire, RETENTION + DAY),
        ]
        for race in races:
            self.every_slice_equals_the_model()
            actions[race]()

    def remove_row(self, row, was_served):
        known = row.of
        del known.rows[row.version]
        known.inline.pop(row.version, None)
        self.removed.append(row)
        if self.held.get(row.id) is not known:  # Nothing is left to say which rows share its id.
            for other in known.rows.values() if was_served else ():
                other.shadow = True
        elif known.rows:
            self.promoting = True
        else:
            known.label = known.label if known.label_order else None

    def fall_back(self, known):
        """An inline label goes with the last version that came with it."""
        for grades in known.grades.values():
            grades[:] = [each for each in grades if each[0] or each[2] in known.rows]
        if not known.label_order and known.label not in known.inline.values():
            last = max(known.inline, key=self.versions.index, default=None)
            known.label = known.inline.get(last)

    @rule(erased=st.sets(ids, min_size=1, max_size=2))
    def erase(self, erased):
        held = [self.held.pop(id_) for id_ in erased if id_ in self.held]
        removal = self.monitor.remove(ids=sorted(erased), confirm=True)
        assert removal.predictions + removal.shadows == sum(len(known.rows) for known in held)
        assert removal.labels == sum(known.is_labelled for known in held)
        self.everyone = [known for known in self.everyone if known not in held]
        self.seen["erased"] += removal.predictions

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

    def send_copies(self, content, rows, shadow, replace, **columns):
        self.send_rows(content, deepcopy(rows), shadow, replace, **columns)

    def send_rows(self, content, rows, shadow, replace, **columns):
        """Each row's `content` is what a repeat must share with it, to be a duplicate."""
        self.sent.append(partial(self.send_copies, content, deepcopy(rows), shadow, **columns))
        for row in rows:
            row.send_again = self.sent[-1]
            row.time, row.shadow = self.now - row.age, shadow
            row.own_weight = getattr(row, "weight", 1.0)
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
        gone = {(row.id, row.version) for row in self.removed if row.id}
        self.seen["sent after removal"] += any((row.id, row.version) in gone for row in rows)
        fates = Counter(self.arrive(row, replace) for row in rows)
        self.share_weights()
        assert (ack.duplicates, ack.conflicts) == (fates["duplicates"], fates["conflicts"])
        assert (ack.accepted, ack.rejected) == (len(rows) - ack.conflicts, ack.conflicts)
        self.totals.update(fates)

    def share_weights(self):
        """A held id's rows have the weight of its served one, or else their own."""
        served = {id(row.of): row for row in self.served()}
        for known in self.held.values():
            for row in known.rows.values():
                row.weight = served.get(id(known), row).own_weight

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
        self.seen["labels in a sweep"] += self.sweeping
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
        rows = [row for known in self.everyone for row in known.rows.values()]
        if len(self.versions) > 1 and not self.promoting:
            slices = self.monitor.report(by="version", early=True).slices
            assert sum(part.predictions for part in slices) == len(rows)
            for part in slices:
                self.compare(part, [r for r in rows if r.version == part.segments["version"]])
        known = self.held.get("a", Id())
        found = self.monitor.lookup("a")
        times = {p.segments.get("version", ""): p.time.seconds for p in found.predictions}
        assert times == {version: row.time for version, row in known.rows.items()}
        assert found.HasField("label") == known.is_labelled
        if self.promoting:  # Until the sweep reaches it, an id's other versions are as they were.
            return

        report, served = self.monitor.report(early=True), list(self.served())
        self.compare(report, served)
        held, status = self.held.values(), report.status
        for name in ("duplicates", "conflicts", "expired_labels"):
            assert getattr(status, name) == self.totals[name], name
        if not self.sweeping:
            assert status.waiting == sum(bool(i.rows) and not i.is_labelled for i in held)
            assert status.unmatched_labels == sum(not i.rows and i.is_labelled for i in held)

        recent = self.monitor.report(since="4h", early=True)
        assert recent.start <= datetime.fromtimestamp(self.now - 4 * HOUR, UTC)
        self.compare(recent, [r for r in served if r.time >= recent.start.timestamp()])
        by = ["country"] if any(row.country for row in rows) else []
        slices = self.monitor.report(by=by, every="1h", early=True).slices
        assert sum(part.predictions for part in slices) == len(served)
        for part in slices:
            start, end = part.start.timestamp(), part.end.timestamp()
            country = part.segments.get("country", "")
            self.compare(
                part, [r for r in served if start <= r.time < end and r.country == country]
            )


def share_a_version(rows):
    """Only then is their AUC sure to be defined."""
    return len({row.version for row in rows}) == 1


class Classifier(History):
    def send_labels(self, rows, retract=False):
        labels = None if retract else wire.text(label for *_, label in rows)
        self.send_late("labels", rows, retract, labels=labels)

    def label_late(self, id_):
        self.send_labels([(id_, None, self.CLASSES[0] if self.CLASSES else 1)])

    def take_inline_label(self, row):
        if row.label is not None and not row.of.label_order:
            row.of.label = row.of.inline[row.version] = row.label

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
        self.client.apply_monitor(
            self.name, kind="binary", id_retention=RETENTION, silence=rule, unobserved="none"
        )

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

    label = label_rule(st.integers(0, 1))

    def is_mature(self, record):
        bucket = {10 * MINUTE: MINUTE, 6 * HOUR: HOUR, 10 * DAY: DAY}[self.silence]
        return (record.time // bucket + 1) * bucket + self.silence <= self.now

    def label_of(self, record):
        is_silent = record.of.label is None and self.silence and self.is_mature(record)
        return 0 if is_silent else record.of.label

    @invariant()
    def metrics_of_labels_rest_on_mature_rows_unless_early(self):
        if self.silence and not self.promoting:
            report, served = self.monitor.report(), list(self.served())
            assert report.predictions == len(served)
            self.compare_metrics(report, [record for record in served if self.is_mature(record)])

    def compare(self, part, records):
        labelled = sum(self.label_of(record) is not None for record in records)
        assert (part.predictions, part.labelled) == (len(records), labelled)
        self.compare_metrics(part, records)

    def compare_metrics(self, part, records):
        rows = [(self.label_of(r), r.content, r.weight) for r in records]
        rows = [row for row in rows if row[0] is not None]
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
    EVERY_CLASS = (*CLASSES, "dog")  # The last comes later, by a score column or by the settings.
    # By actual and predicted class.
    COSTS = np.array([[0, 1, 1, 1], [1, 0, 1, 1], [11, 3, 0, 1], [1, 1, 1, 0]])
    names = st.sampled_from(EVERY_CLASS)
    labels = st.lists(st.tuples(ids, label_times, names), min_size=1, max_size=6)
    # No two classes tie, in score or in expected cost.
    probabilities = st.permutations([0.07, 0.11, 0.29, 0.53])
    probabilities |= st.permutations([0.02, 0.05, 0.17, 0.76])
    has_dog = False

    def known(self, name):
        return "cat" if name == "dog" and not self.has_dog else name

    @initialize(early=labels)
    def declare(self, early):
        """The classes are left open, for the first predictions to name."""
        entries = [
            {"actual": "cat", "predicted": name, "cost": cost}
            for name, cost in zip(self.CLASSES, self.COSTS[2, :3].tolist(), strict=True)
        ]
        costs = {"entries": entries}
        self.client.apply_monitor(self.name, cost_matrix=costs, id_retention=RETENTION)
        self.label(early)

    @precondition(lambda self: len(self.versions) > 1 and not self.has_dog)
    @rule()
    def add_class(self):
        self.client.apply_monitor(self.name, classes=["dog"])
        self.has_dog = True
        self.seen["classes added"] += 1

    @rule(
        rows=rows_of(scores=probabilities, decided=names, label=st.none() | names, weight=weights),
        given=st.sampled_from([("class_scores",), ("predicted",), ("class_scores", "predicted")]),
        scored=st.sampled_from([CLASSES, CLASSES, EVERY_CLASS, EVERY_CLASS[1:]]),
        shadow=flags,
        replace=flags,
    )
    def predict(self, rows, given, scored, shadow, replace):
        if "class_scores" in given:
            self.seen["classes added"] += bool(self.sent) and "dog" in scored and not self.has_dog
            self.has_dog |= "dog" in scored
            self.seen["classes left out"] += self.has_dog and len(scored) == 3
        for row in rows:
            row.scores = dict(zip(scored, row.scores, strict=False))
            row.decided, row.label = self.known(row.decided), self.known(row.label)
        outputs = {
            "class_scores": [{"name": n, "scores": [r.scores[n] for r in rows]} for n in scored],
            "predicted": wire.text(row.decided for row in rows),
        }
        columns = {name: outputs[name] for name in given} | {
            "labels": wire.text(row.label for row in rows),
            "weights": [row.weight for row in rows],
        }
        for row in rows:
            if "predicted" not in given:
                row.decided = max(row.scores, key=row.scores.get)
            if "class_scores" not in given:
                row.scores = {}
            row.content = row.scores or row.decided
        self.send_rows("predictions", rows, shadow, replace, **columns)

    @rule(rows=labels)
    def label(self, rows):
        self.send_labels([(id_, time, self.known(name)) for id_, time, name in rows])

    def compare(self, part, records):
        rows = [record for record in records if record.of.is_labelled]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        if not rows:
            return
        decisions = [r.of.label for r in rows], [r.decided for r in rows]
        weights, classes = [r.weight for r in rows], self.EVERY_CLASS[: 3 + self.has_dog]
        matrix = confusion_matrix(*decisions, labels=self.EVERY_CLASS, sample_weight=weights)
        for name, tp, column in zip(classes, matrix.diagonal(), matrix.T, strict=False):
            assert (part[f"tp[{name}]"], part[f"fp[{name}]"]) == pytest.approx(
                (tp, sum(column) - tp)
            )
        assert part["cost"] == pytest.approx((matrix * self.COSTS).sum())
        if scored := [r for r in rows if r.scores]:
            expected = np.average([*map(self.cheapest, scored)], weights=[r.weight for r in scored])
            assert part["cheapest_expected_cost"] == pytest.approx(expected, abs=1e-12)
            for name in classes:
                self.compare_auc(part, name, [r for r in rows if name in r.scores])

    def cheapest(self, row):
        """The cost of the decision of least expected cost, among the classes that a row scores."""
        number = self.EVERY_CLASS.index
        expected = {
            decided: sum(p * self.COSTS[number(n), number(decided)] for n, p in row.scores.items())
            for decided in row.scores
        }
        return self.COSTS[number(row.of.label), number(min(expected, key=expected.get))]

    def compare_auc(self, part, name, rows):
        found, actual = part[f"roc_auc[{name}]"], [r.of.label == name for r in rows]
        if len(set(actual)) < 2:
            assert found is None
        elif found is not None or share_a_version(rows):
            scores, weights = [r.scores[name] for r in rows], [r.weight for r in rows]
            expected = roc_auc_score(actual, scores, sample_weight=weights)
            assert found == pytest.approx(expected, abs=1e-12)


class Truths(Classifier):
    """Labels that are no single class."""

    def send_labels(self, rows, retract=False):
        if not retract:  # Which of two labels of one time wins is fixed, but is left unspecified.
            # In steps of two, since two of the times are a second apart.
            rows = [(i, at and at - 2 * self.LABELS.index(label), label) for i, at, label in rows]
        columns = {} if retract else self.label_columns([label for *_, label in rows])
        self.send_late("labels", rows, retract, **columns)

    def label_late(self, id_):
        self.send_labels([(id_, None, self.LABELS[0])])


class Multilabel(Truths):
    CLASSES = ("ant", "bee", "cat")
    LABELS = ((), ("ant",), ("bee",), ("ant", "cat"), CLASSES)
    THRESHOLDS = (0.5, 0.2, 0.5)

    @initialize()
    def declare(self):
        self.client.apply_monitor(
            self.name,
            kind="multilabel",
            classes=self.CLASSES,
            class_thresholds={"bee": 0.2},
            id_retention=RETENTION,
        )

    def label_columns(self, labels):
        return {
            "label_counts": [-1 if label is None else len(label) for label in labels],
            "label_classes": wire.text(name for label in labels for name in label or ()),
        }

    @rule(
        rows=rows_of(
            content=st.sampled_from(
                [(0.1, 0.3, 0.5), (0.1, 0.3, 0.5), (0.9, 0.1, 0.3), (0.2, 0.1, 0.1)]
            ),
            label=st.sampled_from([None, None, *LABELS]),
            weight=weights,
        ),
        shadow=flags,
        replace=flags,
    )
    def predict(self, rows, shadow, replace):
        scores = zip(self.CLASSES, zip(*(row.content for row in rows), strict=True), strict=True)
        columns = self.label_columns([row.label for row in rows]) | {
            "class_scores": [{"name": name, "scores": column} for name, column in scores],
            "weights": [row.weight for row in rows],
        }
        self.send_rows("predictions", rows, shadow, replace, **columns)

    label = label_rule(st.sampled_from(LABELS))

    def compare(self, part, records):
        rows = [record for record in records if record.of.is_labelled]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        if not rows:
            return
        truth = np.array([[name in row.of.label for name in self.CLASSES] for row in rows])
        scores, weight = np.array([r.content for r in rows]), np.array([r.weight for r in rows])
        flagged = scores >= self.THRESHOLDS
        for name, (actual, decided) in {
            "tp": (1, 1),
            "fp": (0, 1),
            "fn": (1, 0),
            "tn": (0, 0),
        }.items():
            expected = weight @ ((truth == actual) & (flagged == decided))
            assert [part[f"{name}[{each}]"] for each in self.CLASSES] == pytest.approx(expected)
        right = np.average((truth == flagged).all(axis=1), weights=weight)
        assert part["accuracy"] == pytest.approx(right)
        if (sizes := truth.sum(axis=1) + flagged.sum(axis=1)).any():
            f1 = 2 * (truth & flagged).sum(axis=1)[sizes > 0] / sizes[sizes > 0]
            assert part["f1_samples"] == pytest.approx(np.average(f1, weights=weight[sizes > 0]))
        if 0 < truth.mean() < 1 and (share_a_version(records) or part["roc_auc_micro"] is not None):
            expected = roc_auc_score(truth.ravel(), scores.ravel(), sample_weight=weight.repeat(3))
            assert part["roc_auc_micro"] == pytest.approx(expected, abs=1e-12)


class Regression(Truths):
    LABELS = (1e9, 1e9 + 1, 1e9 - 0.75, 3e17)  # The last is a mistake that swamps the others.

    @initialize()
    def declare(self):
        self.client.apply_monitor(self.name, kind="regression", id_retention=RETENTION)

    def label_columns(self, labels):
        return {"label_values": [math.nan if label is None else label for label in labels]}

    @rule(
        rows=rows_of(
            content=st.sampled_from([1e9 + 0.1, 1e9 + 0.1, 1e9 - 2]),
            label=st.sampled_from([None, None, *LABELS]),
            weight=weights,
        ),
        shadow=flags,
        replace=flags,
    )
    def predict(self, rows, shadow, replace):
        columns = self.label_columns([row.label for row in rows]) | {
            "scores": [row.content for row in rows],
            "weights": [row.weight for row in rows],
        }
        self.send_rows("predictions", rows, shadow, replace, **columns)

    label = label_rule(st.sampled_from(LABELS))

    def compare(self, part, records):
        rows = [record for record in records if record.of.is_labelled]
        assert (part.predictions, part.labelled) == (len(records), len(rows))
        if not rows:
            assert part["mae"] is None
            return
        truth, scores, weight = np.array(
            [(r.of.label - 1e9, r.content - 1e9, r.weight) for r in rows]
        ).T
        assert part["mae"] == pytest.approx(np.average(abs(scores - truth), weights=weight), 1e-12)
        if len(set(truth)) == 1:
            assert part["r2"] is None
        else:
            expected = metrics.r2_score(truth, scores, sample_weight=weight)
            assert part["r2"] == pytest.approx(expected, 1e-9)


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
            st.tuples(ids, label_times, items, st.integers(0, 3)),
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

    def label_late(self, id_):
        self.judge([(id_, None, "v", 2)], retract=False)

    def take_inline_label(self, row):
        for item in row.content:
            if item not in row.of.retracted:
                row.of.grades[item].append(((), row.graded.get(item, 0), row.version))

    def take_label(self, known, time, retract, item, grade):
        order = (self.now, math.inf) if time is None else (time, retract)
        before = known.grade_of(item)
        if order < known.retracted.get(item, ()):
            return False, False
        if retract:
            known.retracted[item] = order
            known.grades[item] = [each for each in known.grades[item] if each[0] > order]
        else:
            known.grades[item].append((order, grade, None))
        return True, before not in (0, known.grade_of(item))

    def compare(self, part, records):
        judged = sum(record.of.is_labelled for record in records)
        assert (part.predictions, part.labelled) == (len(records), judged)
        if not records:
            assert part["mrr"] is None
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


@pytest.mark.parametrize("machine", [Binary, Multiclass, Multilabel, Regression, Lists])
def test_any_history_gives_the_models_numbers(machine, store, monkeypatch):
    # Upkeep runs only when the history says so, and then has work to do.
    monkeypatch.setattr(upkeep, "_PERIOD_SECONDS", 3_600)
    monkeypatch.setattr(compaction, "_FOLD_COMMITS", 3)
    monkeypatch.setattr(compaction, "_KEPT_COMMITS", 4)
    # Each commit and each upkeep takes one step of a merge.
    merge_in_small_steps(monkeypatch)
    monkeypatch.setattr(Merger, "finish", Merger._step)
    monkeypatch.setattr(Merger, "keep_pace", lambda self, m: self._step(m.settings.name))
    # So does a sweep, of one id at a time.
    monkeypatch.setattr(Merger, "look_at", lambda self, name: None)
    monkeypatch.setattr(service, "_SWEEP_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sweeping, "_SWEPT_IDS", 1)
    monkeypatch.setattr(sweeping, "_SEARCHED_BYTES", 256)
    # PostgreSQL is slower, and two tasks share most of their records' code with the classifiers.
    # Those get a few histories, unless a longer run is asked for.
    is_brief = (store.startswith("postgres") or issubclass(machine, Truths)) and not ROUNDS
    quick = settings(
        max_examples=4 if is_brief else 8, stateful_step_count=30, phases=[Phase.generate]
    )
    wanted = {"duplicates", "conflicts", "replaced", "labels_changed", "expired_labels"}
    wanted |= {"restarts in a merge", "expiries in a merge", "removals in a merge", "erased"}
    wanted |= {"sent after removal", "labels in a sweep", "kills in a sweep", "roll-ups in a sweep"}
    wanted |= {"classes added", "classes left out"} if machine is Multiclass else set()
    seen = Counter()
    # Hypothesis leaves some rules out of each history, so go on until everything has happened.
    for number in range(ROUNDS or 12):
        run_state_machine_as_test(seed(number)(lambda: machine(store, seen)), settings=quick)
        if is_brief or (wanted <= set(+seen) and not ROUNDS):
            break
    assert is_brief or not wanted - set(+seen)
