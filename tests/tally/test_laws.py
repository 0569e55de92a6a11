"""Counts add, and rows can be taken back, however they are batched, ordered, stored or compacted.

The rows are simulated, and every part of a tally is compared with sums in plain dictionaries.
"""

from collections import defaultdict
from itertools import count

import numpy as np
import pytest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import (
    CELL,
    GROUP_BITS,
    NO_CLASS,
    NOT_SERVED,
    PAIR_BITS,
    PARTS,
    UNLABELLED,
    UNLABELLED_PASSED,
)
from fourfold_server.tally import codec, groups, pairs
from fourfold_server.tally.bins import bin_numbers, lower_edges
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Table
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.task import Predictions

MEASURES = ("rows", "weight", "weight_squared", "amount", "amount_squared")
DEFAULTS = {"weight": 1.0, "amount": 0.0}
VECTOR = 4
ROOMY = 1_000

pytestmark = pytest.mark.parametrize("seed", range(20))
classifiers = pytest.mark.parametrize("classes", [2, 3])


class Classified:
    """Rows of a binary or multi-class monitor, as dictionaries."""

    def __init__(self, seed, classes, max_bins):
        self.random, self.classes, self.max_bins = np.random.default_rng(seed), classes, max_bins
        kind = pb.KIND_BINARY if classes == 2 else pb.KIND_MULTICLASS
        settings = pb.Monitor(kind=kind, classes="abc"[:classes], max_bins=max_bins)
        self.monitor, self.task = StoredMonitor(settings), task_of(settings)
        self._spread = 1 + seed % 2  # With one cell, compaction alone decides the sample.
        self._scores = [0.0, 0.5, 1.0, *self.random.random(40)]
        self._groups = [0, *self.random.integers(1, 1 << GROUP_BITS, 30)]

    def row(self):
        pick, classes = self.random.choice, self.classes
        row = {
            "rows": 1,
            "time": pick([60, 120][: self._spread]),
            "segment": pick([2, 0][: self._spread]),
            "role": pick([0, NOT_SERVED][: self._spread]),
            "actual": self.label(),
            "decided": pick(classes),
            "decided_by": pick(2),
            "unscored": pick(8) == 0,
            "weight": pick([1, 1, 1, 0, 0.1, 7.5]),
            "amount": pick([0, 0, 0, 19.99, 1e3]),
        }
        if classes == 2:
            return {**row, "score": pick(self._scores), "group": pick(self._groups)}
        return {**row, "score": pick(self._scores, classes), "cheapest": self.label()}

    def label(self):
        return self.random.integers(NO_CLASS, self.classes)

    def counted(self, rows):
        """As in ingest, a batch lacks the columns in which all its rows have the default."""
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        given = {n: c for n, c in columns.items() if not (c == DEFAULTS.get(n, np.nan)).all()}
        return total([*self.task.count(self.monitor, Predictions(Table(len(rows), **given)))])

    def entries(self, rows):
        """Each part's keys and measures, row by row."""
        parts = defaultdict(list)
        for row in rows:
            cell = row["time"] // 60, row["segment"], int(row["role"] == NOT_SERVED)
            actual, weight = row["actual"], row["weight"]
            amount = weight * row["amount"]
            sums = [1, weight, weight**2, amount, amount**2]
            parts["decisions"].append(((*cell, actual, row["decided"], row["decided_by"]), sums))
            if row.get("cheapest", NO_CLASS) != NO_CLASS:
                parts["cheapest"].append(((*cell, actual, row["cheapest"]), sums))
            scores = [(1, row["score"])] if self.classes == 2 else enumerate(row["score"])
            for of_class, score in () if row["unscored"] else scores:
                outcome = stored = UNLABELLED if actual == NO_CLASS else int(actual == of_class)
                if actual == NO_CLASS and self.classes == 2:
                    stored = UNLABELLED_PASSED + row["decided"]
                parts["scores"].append(((*cell, of_class, stored, score), sums))
                if row.get("group"):
                    key = (*cell, row["group"], outcome, score)
                    parts["groups"].append((key, [*sums[:3], 0, 0]))
        return parts

    def check(self, counts, rows):
        expected = self.entries(rows)
        for part in ("decisions", "cheapest"):
            assert_same(entries_of(counts[part], PARTS[part]), expected[part])
        assert_same(self._histograms(counts["scores"]), self._binned(expected["scores"]))

        def sampled(halvings):
            return [(k, s) for k, s in expected["groups"] if k[3] < 2 ** (GROUP_BITS - halvings)]

        halvings = next(h for h in count() if len(sampled(h)) <= groups.MAX_ROWS)
        sample = groups.thinned(counts["groups"]) if counts["groups"] else Table(0)
        assert sample["halvings"].max(initial=0) == halvings
        found = entries_of(sample, (*CELL, "group", "outcome", "score"))
        assert_same([(key, sums) for key, sums in found if key[3]], sampled(halvings))

    def _histograms(self, scores):
        for place, entries in scores.split(*CELL, "of_class"):
            binned = Histogram.of(entries, self.max_bins).entries()
            for key, sums in entries_of(binned, ("outcome", "score")):
                yield (*place, *key), sums

    def _binned(self, entries):
        """Each score at the lower edge of the finest bins that fit its histogram."""
        for place in {key[:4] for key, _ in entries}:
            own = [(key, sums) for key, sums in entries if key[:4] == place]
            scores = np.array([key[-1] for key, _ in own])
            fitting = (d for d in range(52) if len(set(bin_numbers(scores, d))) <= self.max_bins)
            coarseness = next(fitting, 52)
            edges = lower_edges(bin_numbers(scores, coarseness), coarseness)
            yield from (((*k[:-1], edge), s) for (k, s), edge in zip(own, edges, strict=True))


def entries_of(table, keys):
    sums = np.column_stack([table.full(name) for name in MEASURES])
    if "totals" in table:
        totals = table["totals"]
        sums = np.hstack([sums, totals, np.zeros((len(table), VECTOR - totals.shape[1]))])
    return zip(zip(*(table.full(key).tolist() for key in keys), strict=True), sums, strict=True)


def assert_same(found, expected):
    difference = defaultdict(float)
    for sign, entries in ((1, found), (-1, expected)):
        for key, sums in entries:
            difference[key] = difference[key] + sign * np.array(sums, float)
    assert {key: left for key, left in difference.items() if abs(left).max() > 1e-5} == {}


def summed_anyhow(random, changes, counted, max_bins):
    """The changes in any order and batches, added in any tree, stored and compacted on the way."""
    cuts = np.unique(random.integers(1, len(changes), random.choice([1, 5, 25])))
    batches = np.split(random.permutation(len(changes)), cuts)
    terms = [counted([row for index in batch for row in changes[index]]) for batch in batches]
    while len(terms) > 1:
        taken = min(random.integers(2, 5), len(terms))
        merged = total([terms.pop(random.integers(len(terms))) for _ in range(taken)])
        if random.random() < 0.7:
            merged = merged.compacted(max_bins, thorough=random.random() < 0.5)
        if random.random() < 0.7:
            merged = codec.decode(codec.encode(merged, lasting=random.random() < 0.5))
        terms.append(merged)
    return terms[0]


def taken_back(row):
    return {**row, "rows": -1}


@classifiers
@pytest.mark.parametrize("room", [ROOMY, 8], ids=["exact", "binned and sampled"])
def test_rows_and_corrected_labels_add_up_to_the_final_rows(seed, classes, room, monkeypatch):
    monkeypatch.setattr(groups, "MAX_ROWS", 2 * room)
    model = Classified(seed, classes, max_bins=room)
    rows = [model.row() for _ in range(150)]
    changes = [[row] for row in rows]
    for index in model.random.integers(len(rows), size=seed % 3 * 40):
        old = rows[index]
        rows[index] = {**old, "actual": model.label()}
        changes.append([taken_back(old), rows[index]])
    model.check(summed_anyhow(model.random, changes, model.counted, room), rows)


@classifiers
def test_rows_that_are_taken_back_leave_the_others(seed, classes):
    model = Classified(seed, classes, max_bins=ROOMY)
    rows = [model.row() for _ in range(40)]
    kept, gone = rows[:seed], rows[seed:]
    changes = [[row] for row in (*rows, *map(taken_back, gone))]
    model.check(summed_anyhow(model.random, changes, model.counted, ROOMY), kept)


@classifiers
def test_counts_and_their_negation_take_no_room(seed, classes):
    model = Classified(seed, classes, max_bins=ROOMY)
    counts = model.counted([model.row() for _ in range(40)]).map(Table.collapse)
    assert len(counts.parts) == (3 if classes == 2 else 4)
    assert not total([counts, counts.map(Table.negated)]).compacted(ROOMY, thorough=True).parts


def test_lists_add_and_are_taken_back_though_older_vectors_are_shorter(seed):
    random = np.random.default_rng(seed)
    rows = [
        {"rows": 1, "cell": tuple(random.integers([3, 3, 2])), "totals": random.random(width)}
        for width in random.integers(VECTOR - 2, VECTOR + 1, 40)
    ]

    def as_counts(row):
        (bucket, segment, shadow), sign = row["cell"], row["rows"]
        entry = Table(1, bucket=bucket, segment=segment, shadow=shadow, totals=[row["totals"]])
        return Counts(lists=entry if sign > 0 else entry.negated())

    changes = [[row] for row in (*rows, *map(taken_back, rows[: 2 * seed]))]
    counts = summed_anyhow(random, changes, lambda some: total([*map(as_counts, some)]), ROOMY)
    expected = [
        (row["cell"], [1, 1, 1, 0, 0, *row["totals"], *[0] * (VECTOR - len(row["totals"]))])
        for row in rows[2 * seed :]
    ]
    assert_same(entries_of(counts["lists"], CELL), expected)


@pytest.mark.parametrize("room", [ROOMY, 30], ids=["exact", "sampled"])
def test_pairs_add_up_to_the_final_entries_of_the_ids_that_their_rates_name(
    seed, room, monkeypatch
):
    monkeypatch.setattr(pairs, "MAX_ENTRIES", room)
    random = np.random.default_rng(seed)
    keys = ("bucket", "id", "stratum", "segment", "score")

    def entry(id, version):
        row = {"rows": 1, "bucket": random.integers(2), "id": id, "segment": version}
        return {**row, "stratum": 0, "score": random.random(), "weight": random.choice([1, 0.1])}

    def as_counts(row):
        columns = {name: row[name] for name in (*keys[:-1], "weight")}
        values = [[row["score"], np.nan][: random.integers(1, 3)]]  # Older vectors are shorter.
        table = Table(1, **columns, values=values)
        return Counts(pairs=table if row["rows"] > 0 else table.negated())

    rows = [entry(id, v) for id in random.integers(1 << PAIR_BITS, size=60) for v in (2, 3)]
    changes = [[row] for row in rows]
    corrections = [{"stratum": 1}] * 4 + [{"stratum": 2}] * 40 + [{"score": 0.5}, {"weight": 7}] * 9
    for index, correction in zip(random.integers(len(rows), size=62), corrections, strict=True):
        old, rows[index] = rows[index], {**rows[index], **correction}
        changes.append([taken_back(old), rows[index]])
    counts = summed_anyhow(random, changes, lambda some: total([*map(as_counts, some)]), ROOMY)
    sample = pairs.PairSample().plus(counts["pairs"], counts["pair_rates"])
    halvings = np.pad(sample.halvings, (0, 3))
    expected = [
        (tuple(row[key] for key in keys), [1, row["weight"], 1, 0, 0])
        for row in rows
        if row["id"] < 2 ** (PAIR_BITS - halvings[row["stratum"]])
    ]
    found = sample.entries.replace(score=sample.entries["values"][:, 0])
    assert_same(entries_of(found, keys), expected)
    assert 4 <= len(expected) <= room
    assert halvings.any() == (room < ROOMY)
    assert halvings[1] == 0  # The rare stratum is whole.
