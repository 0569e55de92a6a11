"""Metrics of ranked lists: means of statistics that were taken list by list on arrival."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from fourfold_server.metrics.catalogue import COVERAGE
from fourfold_server.metrics.estimate import Estimate, Span, Undefined, matched_wilson, wilson
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.metric import Compute, Direction, Metric, count_metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.tasks.ranking.statistics import JUDGED, MAYBE_JUDGED, ListSums, Totals

_NO_LISTS = "there are no lists"
_RESIDUE = 1e-12  # As a share of the weight: no more than rounding leaves after corrections.
_NO_VARIANCE = 1e-9


def list_sums(sample: Sample) -> ListSums:
    """The sums of the lists that count. Raises `Undefined` if there are no judgements to go by.

    Once a monitor has had any, lists with none are taken to have had no click, and score 0.
    """
    entries, cutoffs = sample.tally.parts["lists"], sample.options.cutoffs

    def sums_of(actual: int | None) -> ListSums:
        def compute() -> ListSums:
            kept = entries if actual is None else entries.take(entries["actual"] == actual)
            return ListSums.of(Totals.of(kept), cutoffs)

        return remembered(sample.tally, (ListSums, actual), cutoffs, compute)

    options = sample.options
    if options.judged_only and sums_of(MAYBE_JUDGED).lists.rows:
        raise Undefined(
            "release 0.1.0 did not record which lists were judged; select later lists, or take "
            "back `ranking.judged_only`"
        )
    scores_unjudged = options.has_had_labels and not options.judged_only
    if sample.tally.predictions and not (scores_unjudged or sums_of(JUDGED).lists.rows):
        raise Undefined("no list has been judged; send judgements, or relevance with the lists")
    return sums_of(JUDGED if options.judged_only else None)


def mean_of(statistic: str, among: str | None = None, none: str = _NO_LISTS) -> Compute:
    """A statistic's mean over the lists for which `among` is 1. `none` says why there are none."""

    def compute(sample: Sample) -> Estimate:
        lists = (sums := list_sums(sample)).lists
        weight = np.float64(sums.totals[among] if among else lists.weight)
        if weight <= _RESIDUE * lists.weight:
            return Estimate(np.float64("nan"), none if lists.rows else _NO_LISTS)
        value = min(sums.totals[statistic] / weight, np.float64(1))

        def interval() -> Span:
            rows = weight * lists.weight / lists.weight_squared
            variance = sums.squares[statistic] / weight - value**2
            if variance > _NO_VARIANCE:
                return matched_wilson(value, variance / rows)
            return wilson(value, rows)  # Lists that all score alike still leave doubt.

        return Estimate(value, _NO_LISTS, interval, rows=lambda: lists.rows)

    return compute


def relevance_by_position(sums: ListSums) -> Estimate:
    """With an entry for each position that some list reaches."""
    lists = sums.lists
    served = sums.served[sums.served > _RESIDUE * lists.weight]
    rate = np.minimum(sums.relevant[: len(served)] / served, 1)
    return Estimate(
        rate, _NO_LISTS, lambda: wilson(rate, served * lists.weight / lists.weight_squared)
    )


def _without_relevant(s: Sample) -> Estimate:
    sums = list_sums(s)
    return Estimate(np.float64(max(sums.lists.weight - sums.totals["has_relevant"], 0)))


def _at_each_depth(name: str, description: str) -> Metric:
    return Metric(name, description, mean_of(name), at_cutoffs=lambda k: mean_of(f"{name}@{k}"))


# fmt: off
_LISTS = (
    _at_each_depth("ndcg", "Discounted cumulative gain, as a share of the ideal order's."),
    _at_each_depth("precision", "The share of positions that hold a relevant item."),
    _at_each_depth("recall", "The share of a list's relevant items that were served."),
    _at_each_depth("hit_rate", "The share of lists that serve a relevant item."),
    _at_each_depth("map", "Mean average precision, over all relevant items, served or not."),
    Metric("mrr", "The mean of one over the rank of the first relevant item.",
           mean_of("mrr")),
    Metric("head_precision", "The share of a list's first three items that is relevant.",
           mean_of("head_precision", "has_head", "no list is that long")),
    Metric("tail_precision", "The share of a list's items after the third that is relevant.",
           mean_of("tail_precision", "has_tail", "no list is that long"),
           direction=Direction.NEITHER),
    Metric("has_relevant", "The share of lists that have a relevant item, served or not.",
           mean_of("has_relevant")),
    count_metric("lists_without_relevant", "Lists that have no relevant item, and so score 0.",
                 _without_relevant),
)
# fmt: on

SECTIONS: dict[str, Sequence[Metric]] = {"Before labels arrive": [COVERAGE], "Ranked lists": _LISTS}


@lru_cache(maxsize=256)  # The same objects each time, since results are remembered by metric.
def metrics_at(cutoffs: tuple[int, ...]) -> list[Metric]:
    metrics = []
    for metric in chain.from_iterable(SECTIONS.values()):
        metrics += [metric, *map(metric.at_cutoff, cutoffs if metric.at_cutoffs else ())]
    return metrics
