"""Ranked lists, scored one by one as trec_eval scores them, and then only summed."""

from dataclasses import dataclass

import numpy as np

from fourfold_server import limits
from fourfold_server.tally.table import Array, Floats, Table

POSITIONS = 100  # How deep the relevance rate by position goes.
HEAD = 3  # The positions that make a list's head; the rest is its tail.

_AT_EACH_DEPTH = ("ndcg", "precision", "recall", "hit_rate", "map")
_PER_LIST = ("mrr", "has_relevant", "head_precision", "has_head", "tail_precision", "has_tail")


@dataclass(frozen=True)
class ListScoring:
    cutoffs: tuple[int, ...]
    exponential_gain: bool = False
    min_relevance: float | None = None  # None: any grade above zero.

    @property
    def names(self) -> list[str]:
        """The statistics of one list, each from 0 to 1, in the order in which they are stored."""
        depths = [f"@{cutoff}" for cutoff in self.cutoffs] + [""]
        return [name + depth for depth in depths for name in _AT_EACH_DEPTH] + list(_PER_LIST)


@dataclass(frozen=True)
class ListSums:
    """Sums over lists. Weights come from time decay, and are otherwise 1."""

    count: float
    weight: float
    weight_squared: float
    totals: dict[str, float]  # The weighted sum of each of `ListScoring.names`.
    squares: dict[str, float]  # The weighted sum of its square.
    served: Floats  # For each position, the weight of the lists that reach it.
    relevant: Floats  # The weight of those whose item there is relevant.

    @classmethod
    def of(cls, entries: Table, scoring: ListScoring) -> "ListSums":
        names = scoring.names
        bounds = np.cumsum([len(names), len(names), POSITIONS])
        vector = entries["totals"].sum(axis=0) if entries else np.zeros(bounds[-1] + POSITIONS)
        totals, squares, served, relevant = np.split(np.maximum(vector, 0), bounds)
        return cls(
            count=float(entries.full("rows").sum()),
            weight=float(entries.full("weight").sum()),
            weight_squared=float(entries.full("weight_squared").sum()),
            totals=dict(zip(names, totals.tolist(), strict=True)),
            squares=dict(zip(names, squares.tolist(), strict=True)),
            served=served,
            relevant=relevant,
        )


@dataclass(frozen=True)
class Graded:
    """The items with a grade above zero, by list and then by rank. The others add nothing."""

    owner: Array  # The position of the item's list.
    rank: Array  # From 1, or 0 if the item was not served.
    grade: Floats


def list_entries(lists: Table, graded: Graded, scoring: ListScoring) -> Table:
    """Sum lists, which have the columns `bucket`, `segment` and `served`, into their cells."""
    if not lists:
        return lists
    numbers, _ = lists.number(("bucket", "segment"))
    _, examples, cell = np.unique(numbers, return_index=True, return_inverse=True)
    cells, served = len(examples), lists.full("served").astype(np.intp)
    least = scoring.min_relevance
    relevant = graded.grade >= least if least else np.ones(len(graded.grade), bool)
    statistics = _statistics(served, graded, relevant, scoring)

    def by_position(cell: Array, position: Array) -> Array:
        counts = np.bincount(cell * (POSITIONS + 1) + position, minlength=cells * (POSITIONS + 1))
        return counts.reshape(cells, -1)[:, 1:]

    lengths = by_position(cell, np.minimum(served, POSITIONS))
    shown = relevant & (graded.rank <= POSITIONS)
    totals = np.column_stack(
        [
            *(np.bincount(cell, values, cells) for values in statistics),
            *(np.bincount(cell, values * values, cells) for values in statistics),
            np.cumsum(lengths[:, ::-1], axis=1)[:, ::-1],
            by_position(cell[graded.owner[shown]], graded.rank[shown]),
        ]
    )
    where = lists.take(examples)
    rows = np.bincount(cell).astype(float)
    return Table(cells, bucket=where["bucket"], segment=where["segment"], rows=rows, totals=totals)


def _statistics(
    served: Array, graded: Graded, relevant: Array, scoring: ListScoring
) -> list[Floats]:
    count, owner, rank = len(served), graded.owner, graded.rank
    gain = graded.grade
    if scoring.exponential_gain:
        # A grade may have been waiting since before the monitor had this limit.
        gain = np.expm1(np.minimum(gain, limits.EXPONENTIAL_GRADE) * np.log(2))
    discounted = np.where(rank > 0, gain, 0) / np.log2(np.maximum(rank, 1) + 1)
    ideal_rank = ranks_within(owner)
    ideal = gain[np.lexsort((-gain, owner))] / np.log2(ideal_rank + 1)
    all_relevant = np.bincount(owner[relevant], minlength=count)
    hit_owner, hit_rank = owner[relevant & (rank > 0)], rank[relevant & (rank > 0)]
    hits_so_far = ranks_within(hit_owner)
    precision_at_hit = hits_so_far / hit_rank

    def per_list(owner: Array, values: Array) -> Floats:
        return np.bincount(owner, values, count).astype(float, copy=False)

    statistics = []
    for cutoff in (*scoring.cutoffs, None):
        depth = cutoff or np.iinfo(np.int32).max
        hits = per_list(hit_owner, hit_rank <= depth)
        best = per_list(owner, ideal * (ideal_rank <= depth))
        statistics += [
            _ratio(per_list(owner, discounted * (rank <= depth)), best),
            hits / cutoff if cutoff else _ratio(hits, served),
            _ratio(hits, all_relevant),
            np.minimum(hits, 1),
            _ratio(per_list(hit_owner, precision_at_hit * (hit_rank <= depth)), all_relevant),
        ]
    head = np.minimum(served, HEAD)
    return [
        *statistics,
        per_list(hit_owner, (hits_so_far == 1) / hit_rank),
        (all_relevant > 0).astype(float),
        _ratio(per_list(hit_owner, hit_rank <= HEAD), head),
        (head > 0).astype(float),
        _ratio(per_list(hit_owner, hit_rank > HEAD), served - head),
        (served > head).astype(float),
    ]


def ranks_within(owner: Array) -> Array:
    """1, 2, 3 and so on along each run of equal, ascending owners."""
    sizes = np.bincount(owner)
    return np.arange(1, len(owner) + 1) - (np.cumsum(sizes) - sizes)[owner]


def _ratio(part: Array, whole: Array) -> Floats:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
