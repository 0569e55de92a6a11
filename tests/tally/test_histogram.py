import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fourfold_server.errors import DamagedData
from fourfold_server.tally import codec
from fourfold_server.tally.arrays import factorize
from fourfold_server.tally.bins import COARSEST, bin_numbers, lower_edges, upper_limits
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Table, concatenate

finite = st.floats(allow_nan=False, allow_infinity=False)
any_score = finite | st.floats(0, 1) | st.floats(0.999, 1.001) | st.sampled_from([-0.0, 0.5, 1.0])
rows = st.lists(st.tuples(any_score, st.integers(0, 2)), min_size=1, max_size=80)


def table(pairs):
    scores, outcomes = zip(*pairs, strict=True)
    return Table(len(pairs), score=np.array(scores), outcome=np.array(outcomes, np.int8))


def state(histogram):
    return histogram.coarseness, histogram.edges.tolist(), histogram.sums.rows.tolist()


@given(st.lists(any_score, min_size=1), st.integers(0, COARSEST))
def test_every_score_lies_in_its_bin_and_below_the_next(scores, coarseness):
    scores = np.sort(scores)
    numbers = bin_numbers(scores, coarseness)
    edges = lower_edges(numbers, coarseness)
    assert (edges <= scores).all()
    assert (scores <= upper_limits(edges, coarseness)).all()
    assert (bin_numbers(edges, coarseness) == numbers).all()
    new_bin = numbers[1:] != numbers[:-1]
    assert (scores[:-1][new_bin] < edges[1:][new_bin]).all()
    assert ((edges >= 0) & (edges <= 1)).tolist() == ((scores >= 0) & (scores <= 1)).tolist()


@given(rows, st.integers(2, 30))
def test_the_bins_are_the_finest_that_fit(pairs, max_bins):
    histogram = Histogram.of(table(pairs), max_bins)
    scores = table(pairs)["score"]
    fits = (d for d in range(COARSEST) if len(set(bin_numbers(scores, d))) <= max_bins)
    assert histogram.coarseness == next(fits, COARSEST)
    assert histogram.sums.rows.sum() == len(pairs)


@given(st.lists(rows, min_size=2, max_size=5), st.integers(2, 30), st.randoms())
def test_order_batching_and_merging_change_nothing(batches, max_bins, random):
    everything = [pair for batch in batches for pair in batch]
    random.shuffle(everything)
    expected = state(Histogram.of(table(everything), max_bins))
    parts = [Histogram.of(table(batch), max_bins) for batch in batches]
    assert (
        state(Histogram.of(concatenate([part.entries() for part in parts]), max_bins)) == expected
    )
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop().plus(parts.pop(), max_bins))
    assert state(parts[0]) == expected


SHAPES = {
    "probabilities": lambda random, n: random.beta(0.3, 0.6, n),
    "logits": lambda random, n: random.normal(0, 4, n),
    "clipped": lambda random, n: random.normal(0.3, 0.4, n).clip(0, 1),
    "whole numbers": lambda random, n: random.integers(300, 850, n).astype(float),
    "a narrow spike": lambda random, n: 0.25 + random.random(n) * 1e-11,
    "every scale": lambda random, n: random.normal(size=n) * 10 ** random.uniform(-300, 300, n),
}


@pytest.mark.parametrize("seed", range(40))
def test_cells_counted_together_equal_each_counted_by_brute_force(seed):
    """Cells differ in size and shape, and some are partly binned already."""
    random = np.random.default_rng(seed)
    max_bins, weighted = int(random.choice([16, 300, 2_000])), seed % 2
    shapes = random.choice(list(SHAPES), random.choice([1, 6]))
    cells, parts = {}, []
    for segment in random.choice(30_000, random.choice([1, 3, 25]), replace=False).tolist():
        size = int(10 ** random.uniform(0, 4.7))
        rows = cells[segment] = Table(
            size,
            score=SHAPES[random.choice(shapes)](random, size),
            outcome=random.choice([[0, 1], [5, 6], [0, 2, 6]][seed % 3], size).astype(np.int8),
            weight=random.integers(1, 9, size).astype(float) if weighted else None,
        )
        is_binned = random.random(size) < random.choice([0, 0.5]) * (seed % 4 > 1)
        already = Histogram.of(rows.take(is_binned), max_bins).entries()
        parts += [each.replace(segment=segment) for each in (already, rows.take(~is_binned))]
    entries = concatenate(parts)
    entries = entries.take(random.permutation(len(entries)))
    numbering = entries.numbered(["segment"])
    found = {numbering.used()[c][0]: h for c, h in Histogram.of_cells(entries, numbering, max_bins)}
    stored = dict(Counts(scores=entries).compacted(max_bins, True)["scores"].split("segment"))

    assert found.keys() == cells.keys()
    for segment, rows in cells.items():
        fits = (d for d in range(COARSEST) if len(set(bin_numbers(rows["score"], d))) <= max_bins)
        coarseness = next(fits, COARSEST)
        edges, bins = np.unique(bin_numbers(rows["score"], coarseness), return_inverse=True)
        for histogram in (found[segment], Histogram.of(stored[segment,], max_bins)):
            assert histogram.coarseness == coarseness
            assert histogram.edges.tolist() == lower_edges(edges, coarseness).tolist()
            for measure in ("rows", "weight"):
                expected = np.zeros(histogram.sums.rows.shape)
                np.add.at(expected, (rows["outcome"], bins), rows[measure])
                assert (histogram.sums[measure] == expected).all()


@pytest.mark.parametrize("distinct", [3, 500, 40_000, 400_000])
def test_factorize_finds_each_distinct_number_once(distinct):
    random = np.random.default_rng(distinct)
    numbers = random.choice(random.integers(-(2**63), 2**63 - 1, distinct), 300_000)
    values, index = factorize(numbers)
    assert (values[index] == numbers).all()
    assert len(set(values.tolist())) == len(values)


def test_damaged_bytes_are_never_read_as_counts():
    random = np.random.default_rng(0)
    scores = Table(500, score=random.random(500), outcome=random.integers(0, 3, 500))
    stored = codec.encode(Counts(scores=scores))
    assert codec.decode(stored)["scores"]["score"].tolist() == scores["score"].tolist()
    for _ in range(2_000):
        start = random.integers(len(stored))
        damaged = stored[:start] + random.bytes(random.integers(9))
        damaged += stored[start + random.integers(1, 9) :] if random.random() < 0.8 else b""
        if damaged != stored:
            with pytest.raises(DamagedData):
                codec.decode(damaged)
