"""What decisions cost."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.metrics.confusion import sum_by_class
from fourfold_server.metrics.estimate import Z95, Estimate, Span, dot, wilson
from fourfold_server.metrics.resampling import amount_spread
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.table import Array, Floats, Sums

# How skewed the amounts in a cell are taken to be, for the lower and the upper end of an interval.
# They lie around 2, which is exact for amounts that follow a gamma distribution.
_TAIL = (1, 3)


@dataclass(frozen=True, eq=False)
class Costs:
    """What each outcome costs, as matrices indexed [actual, decided]."""

    fixed: Floats
    share: Floats | None = None  # Of the row's amount, on top.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Costs) and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )


def by_class(decisions: Decisions, costs: Costs) -> Floats:
    """The cost of the labelled rows of each actual class."""
    labelled = decisions.labelled
    cell = decisions.actual[labelled], decisions.decided[labelled]
    spent = decisions.sums.weight[..., labelled] * costs.fixed[cell]
    if costs.share is not None:
        spent += decisions.sums.amount[..., labelled] * costs.share[cell]
    return sum_by_class(cell[0], spent, len(costs.fixed))


def total(decisions: Decisions, costs: Costs) -> Estimate:
    """The total cost of the decisions on labelled rows."""
    any_labels = decisions.sums.rows[..., decisions.labelled].any()
    spent = by_class(decisions, costs).sum(axis=-1) * (1 if any_labels else np.nan)
    return Estimate(spent, interval=lambda: _interval(decisions, costs, spent))


def expected(decisions: Decisions, costs: Costs) -> Estimate:
    """The mean cost of a labelled row."""
    weight = decisions.sums.weight[..., decisions.labelled].sum(axis=-1)
    return total(decisions, costs).mapped(lambda spent: spent / weight)


def _interval(decisions: Decisions, costs: Costs, spent: float) -> Span:
    """The 95% interval for the total cost of as many rows as these.

    A few dear mistakes make most of a cost, so it can be further above its value than below. As in
    Wilson's interval, the variance is taken to move with the total, by the typical such step.
    """
    kept = decisions.take(decisions.labelled & (decisions.sums.weight > 0))
    sums, cell = kept.sums, (kept.actual, kept.decided)
    weight, squares = sums.weight, sums.weight_squared
    mean = spent / weight.sum()
    prices, spread = costs.fixed[cell], np.zeros(len(weight))
    if costs.share is not None:
        prices = prices + costs.share[cell] * sums.amount / weight
        spread = costs.share[cell] ** 2 * amount_spread(sums)
    excess = prices - mean
    variances = squares * excess**2 + spread
    variance = variances.sum()
    # The largest amounts are the likeliest to be missing, so their tail counts more going up.
    tails = np.outer(_TAIL, spread / np.where(prices, weight * prices, np.inf))
    steps = squares / weight * excess + tails
    shift = Z95**2 / 2 * dot(variances, steps) / (variance or 1)
    low, high = shift + np.sqrt(Z95**2 * variance + shift**2) * [-1, 1]
    down, up = _unseen(sums, kept.actual, costs, mean)
    gains_by_amount = costs.share is not None and costs.share.min() < 0
    least = -np.inf if gains_by_amount else costs.fixed.min() * weight.sum()
    return max(spent + min(low, down), least), spent + max(high, up)


def _unseen(sums: Sums, actual: Array, costs: Costs, mean: float) -> Span:
    """What Wilson's interval allows an outcome that has not happened yet to take off or add."""
    measures = np.array([sums.weight, sums.weight_squared, sums.amount])
    weight, squares, amount = sum_by_class(actual, measures, len(costs.fixed))
    prices = costs.fixed
    if costs.share is not None:
        prices = prices + costs.share * (amount / weight)[:, None]
    rows = weight**2 / squares
    room = weight * wilson(0.0, rows)[1]
    down, up = room * (np.array([prices.min(axis=1), prices.max(axis=1)]) - mean)
    return np.fmin.reduce(down, initial=0), np.fmax.reduce(up, initial=0)
