"""Ranked lists, scored one by one as trec_eval scores them, and then only summed.

A cell's sums are one vector, and part of the store's format: the sum of each statistic, then of its
square, then two counts for each position, and then three numbers for each of `ADDED`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.store_format import PARTS
from fourfold_server.tally.arrays import Array, Floats, widened
from fourfold_server.tally.table import Table, concatenate

POSITIONS = 100  # How deep the relevance rate by position goes.
# A list's `actual`, which is `NO_CLASS` if it has no judgement. Format 1 did not record that.
MAYBE_JUDGED, JUDGED = range(2)
_HEAD = 3  # The positions that make a list's head; the rest is its tail.
_WHOLE_LIST = 2**31 - 1  # As a depth.


class Totals(NamedTuple):
    """Some lists, and the weighted sum of their vectors."""

    rows: float
    weight: float
    weight_squared: float
    vector: Floats

    @classmethod
    def of(cls, entries: Table) -> Self:
        sums = (float(entries.full(name).sum()) for name in ("rows", "weight", "weight_squared"))
        rows, weight, squared = sums
        return cls(rows, weight, squared, entries["totals"].sum(axis=0) if entries else np.zeros(0))


class JudgedLists:
    """Some lists, by their items that have a grade above zero. The other items add nothing.

    Those come by list and then by rank: from 1, or 0 if the item was not served.
    """

    def __init__(
        self, ranking: pb.Ranking, served: Array, owner: Array, rank: Array, grade: Floats
    ) -> None:
        self.served, self.head = served, np.minimum(served, _HEAD)
        gain = grade
        if ranking.exponential_gain:
            # A grade may have been waiting since before the monitor had this limit.
            gain = np.expm1(np.minimum(grade, limits.EXPONENTIAL_GRADE) * np.log(2))
        self._owner, self._rank, self._ideal_rank = owner, rank, ranks_within(owner)
        self._discounted = np.where(rank > 0, gain, 0) / np.log2(np.maximum(rank, 1) + 1)
        self._ideal = gain[np.lexsort((-gain, owner))] / np.log2(self._ideal_rank + 1)
        is_relevant = grade >= ranking.min_relevance
        self.relevant = np.bincount(owner[is_relevant], minlength=len(served))
        # A hit is a relevant item that was served.
        is_hit = is_relevant & (rank > 0)
        self.hit_owner, self.hit_rank = owner[is_hit], rank[is_hit]
        self.hits_so_far = ranks_within(self.hit_owner)
        self.hits = cache(lambda depth: self.over_hits(self.hit_rank <= depth))

    def over_hits(self, values: Array) -> Floats:
        """For each list, the sum of a value that each of its hits has."""
        return np.bincount(self.hit_owner, values, len(self.served)).astype(float, copy=False)

    def ndcg(self, depth: int) -> Floats:
        gained = np.bincount(
            self._owner, self._discounted * (self._rank <= depth), len(self.served)
        )
        best = np.bincount(self._owner, self._ideal * (self._ideal_rank <= depth), len(self.served))
        return _ratio(gained, best)

    def precision(self, depth: int) -> Floats:
        hits: Floats = self.hits(depth)
        return _ratio(hits, self.served) if depth == _WHOLE_LIST else hits / depth

    def average_precision(self, depth: int) -> Floats:
        precisions = self.hits_so_far / self.hit_rank * (self.hit_rank <= depth)
        return _ratio(self.over_hits(precisions), self.relevant)


# Each statistic gives a number from 0 to 1 for each list. Their order is frozen.
_AT_EACH_DEPTH: dict[str, Callable[[JudgedLists, int], Array]] = {
    "ndcg": JudgedLists.ndcg,
    "precision": JudgedLists.precision,
    "recall": lambda lists, depth: _ratio(lists.hits(depth), lists.relevant),
    "hit_rate": lambda lists, depth: np.minimum(lists.hits(depth), 1),
    "map": JudgedLists.average_precision,
}
_OF_WHOLE_LIST: dict[str, Callable[[JudgedLists], Array]] = {
    "mrr": lambda lists: lists.over_hits((lists.hits_so_far == 1) / lists.hit_rank),
    "has_relevant": lambda lists: lists.relevant > 0,
    "head_precision": lambda lists: _ratio(lists.hits(_HEAD), lists.head),
    "has_head": lambda lists: lists.head > 0,
    "tail_precision": lambda x: _ratio(x.over_hits(x.hit_rank > _HEAD), x.served - x.head),
    "has_tail": lambda lists: lists.served > lists.head,
}
# A new statistic goes at the end of these, and needs no migration. It is taken only of the lists
# that arrive from then on, which are counted as "has_NAME".
ADDED: dict[str, Callable[[JudgedLists], Array]] = {}


@dataclass(frozen=True)
class ListSums:
    """Sums over lists. Weights come from time decay, and are otherwise 1."""

    lists: Totals
    totals: dict[str, float]  # The weighted sum of each statistic, such as "mrr" or "ndcg@10".
    squares: dict[str, float]  # The weighted sum of its square.
    served: Floats  # For each position, the weight of the lists that reach it.
    relevant: Floats  # The weight of those whose item there is relevant.

    @classmethod
    def of(cls, lists: Totals, cutoffs: Sequence[int]) -> Self:
        depths = [f"@{cutoff}" for cutoff in cutoffs] + [""]
        names = [name + depth for depth in depths for name in _AT_EACH_DEPTH] + [*_OF_WHOLE_LIST]
        ends = np.cumsum([len(names), len(names), POSITIONS, POSITIONS, 3 * len(ADDED)])
        vector = np.pad(np.maximum(lists.vector, 0), (0, ends[-1]))
        sums, squared, served, relevant, added, _ = np.split(vector, ends)
        totals, squares = (dict(zip(names, v.tolist(), strict=True)) for v in (sums, squared))
        for name, numbers in zip(ADDED, added.reshape(-1, 3).tolist(), strict=True):
            totals[f"has_{name}"], totals[name], squares[name] = numbers
        return cls(lists, totals, squares, served, relevant)


def list_entries(cells: Table, lists: JudgedLists, cutoffs: Sequence[int]) -> Table:
    """Sum lists into their cells. `cells` has each one's keys and its `generation`."""
    numbers = cells.numbered(PARTS["lists"]).index
    _, examples, cell = np.unique(numbers, return_index=True, return_inverse=True)
    statistics, added = _statistics(lists, cutoffs), []
    for place, of in enumerate(ADDED.values()):
        has, values = cells["generation"] > place + 1, of(lists)
        added += [has, has * values, has * values * values]

    def by_position(cell: Array, position: Array) -> Array:
        slots = len(examples) * (POSITIONS + 1)
        counts = np.bincount(cell * (POSITIONS + 1) + position, minlength=slots)
        return counts.reshape(len(examples), -1)[:, 1:]

    lengths = by_position(cell, np.minimum(lists.served, POSITIONS))
    shown = lists.hit_rank <= POSITIONS
    totals = [
        *(np.bincount(cell, values) for values in statistics),
        *(np.bincount(cell, values * values) for values in statistics),
        np.cumsum(lengths[:, ::-1], axis=1)[:, ::-1],
        by_position(cell[lists.hit_owner[shown]], lists.hit_rank[shown]),
        *(np.bincount(cell, values) for values in added),
    ]
    rows, totals_of_cell = np.bincount(cell).astype(float), np.column_stack(totals)
    return cells.take(examples).replace(generation=None, rows=rows, totals=totals_of_cell)


def entry_for_each(cells: Table, lists: JudgedLists, cutoffs: Sequence[int]) -> Table:
    """The lists as pairs' entries, whose values are their statistics.

    Lists that have a relevant item are a stratum of their own, since all others score 0.
    """
    added = [
        np.where(cells["generation"] > place + 1, of(lists), np.nan)
        for place, of in enumerate(ADDED.values())
    ]
    values = np.column_stack([*_statistics(lists, cutoffs), *added])
    return cells.replace(generation=None, stratum=np.minimum(lists.relevant, 1), values=values)


def sum_of_entries(entries: Table, cutoffs: Sequence[int]) -> Table:
    """The sums of the lists that `entry_for_each` gave these entries, with no positions."""
    by_judgement = entries.split("actual")
    return concatenate(
        [_summed(part, cutoffs).replace(actual=key) for (key,), part in by_judgement]
    )


def _summed(entries: Table, cutoffs: Sequence[int]) -> Table:
    count = len(_AT_EACH_DEPTH) * (len(cutoffs) + 1) + len(_OF_WHOLE_LIST)
    values, weight = widened(entries["values"], count + len(ADDED), np.nan), entries.full("weight")
    has, values = ~np.isnan(values), np.nan_to_num(values)
    moments = np.array([np.einsum("i,ij->j", weight, each) for each in (has, values, values**2)])
    totals = [*moments[1:, :count], np.zeros(2 * POSITIONS), moments[:, count:].T.ravel()]
    sums = {name: entries.full(name).sum() for name in entries.measures}
    return Table(1, **sums, totals=np.concatenate(totals)[None])


def _statistics(lists: JudgedLists, cutoffs: Sequence[int]) -> list[Array]:
    depths = (*cutoffs, _WHOLE_LIST)
    at_depths = [of(lists, depth) for depth in depths for of in _AT_EACH_DEPTH.values()]
    return at_depths + [of(lists) for of in _OF_WHOLE_LIST.values()]


def ranks_within(owner: Array) -> Array:
    """1, 2, 3 and so on along each run of equal, ascending owners.

    >>> ranks_within(np.array([0, 0, 0, 2, 2])).tolist()
    [1, 2, 3, 1, 2]
    """
    sizes = np.bincount(owner)
    return np.arange(1, len(owner) + 1) - (np.cumsum(sizes) - sizes)[owner]


def _ratio(part: Array, whole: Array) -> Floats:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
