"""Metrics of ranked lists: means of statistics that were taken list by list on arrival."""

import numpy as np

from fourfold_server.metrics.estimate import Estimate, Span, matched_wilson, wilson
from fourfold_server.tally.lists import ListSums

NO_LISTS = "there are no lists"


def mean(lists: ListSums, name: str, among: str | None = None) -> Estimate:
    """The mean of a statistic, over the lists for which the statistic `among` is 1."""
    weight = np.float64(lists.totals[among] if among else lists.weight)
    if weight <= 1e-12 * lists.weight:  # No more than rounding leaves when lists are corrected.
        return Estimate(np.float64("nan"), "no list is that long" if lists.count else NO_LISTS)
    value = min(lists.totals[name] / weight, np.float64(1))

    def interval() -> Span:
        rows = weight * _rows_per_weight(lists)
        variance = lists.squares[name] / weight - value**2
        # Lists that all score alike still leave doubt.
        return matched_wilson(value, variance / rows) if variance > 1e-9 else wilson(value, rows)

    return Estimate(value, NO_LISTS, interval)


def without_relevant(lists: ListSums) -> Estimate:
    return Estimate(np.float64(max(lists.weight - lists.totals["has_relevant"], 0)))


def relevance_by_position(lists: ListSums) -> Estimate:
    """With an entry for each position that some list reaches."""
    served = lists.served[lists.served > 1e-12 * lists.weight]
    rate = np.minimum(lists.relevant[: len(served)] / served, 1)
    return Estimate(rate, NO_LISTS, lambda: wilson(rate, served * _rows_per_weight(lists)))


def _rows_per_weight(lists: ListSums) -> np.float64:
    return np.float64(lists.weight) / lists.weight_squared
