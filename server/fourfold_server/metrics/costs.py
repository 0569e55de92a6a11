"""What decisions cost."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.metrics.confusion import sum_by_class
from fourfold_server.metrics.estimate import Z95, Estimate, Number, Span, Undefined, dot, wilson
from fourfold_server.metrics.resampling import amount_spread
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.table import Sums

# How skewed the amounts in a cell are taken to be, for the lower and the upper end of an interval.
# They lie around 2, which is exact for amounts that follow a gamma distribution.
_TAIL = (1, 3)
# Of rows without an amount. Some are truly worth nothing, such as card checks. With this many
# missing by mistake, a chosen threshold still costs within about 2% of the least.
_MOST_LACKING = 0.25


@dataclass(frozen=True, eq=False)
class Costs:
    """What each outcome costs, as matrices indexed [actual, decided]."""

    fixed: Floats
    share: Floats | None = None  # Of the row's amount, on top.
    review: float | None = None  # Of a row that abstained, on top of the right decision's.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Costs) and all(
            map(np.array_equal, vars(self).values(), vars(other).values(), strict=True)
        )

    def of_entries(self, decisions: Decisions) -> tuple[Floats, Floats | None]:
        """The fixed cost and the share, for each entry of labelled decisions."""
        actual, abstained = decisions.actual, decisions.abstained
        cell = actual, np.where(abstained, actual, decisions.decided)
        fixed = self.fixed[cell] + abstained * (self.review or 0)
        return fixed, None if self.share is None else self.share[cell]

    def of_two_thresholds(self) -> tuple[Costs, Costs]:
        """Costs for the threshold that flags and the one that reviews, which add up to the whole.

        The second reviews every row that reaches it, and the first adds what flagging changes.
        """

        def split(matrix: Floats, extra: float) -> tuple[Floats, Floats]:
            (passed, flagged), reviewed = matrix.T, matrix.diagonal() + extra
            return np.c_[[0, 0], flagged - reviewed], np.c_[passed, reviewed]

        fixed = split(self.fixed, np.nan if self.review is None else self.review)
        share = (None, None) if self.share is None else split(self.share, 0)
        return Costs(fixed[0], share[0]), Costs(fixed[1], share[1])


def _priced(decisions: Decisions, costs: Costs) -> Decisions:
    """The labelled rows. Those that abstained have a cost only if a review has."""
    return decisions.take(decisions.labelled & (~decisions.abstained | (costs.review is not None)))


def require_amounts(decisions: Decisions, costs: Costs) -> None:
    """Raises `Undefined` if the costs are a share of amounts that too many labelled rows lack."""
    if costs.share is None:
        return
    kept = decisions.take(decisions.labelled)
    measures = np.array([kept.sums.rows, kept.sums["without_amount"], kept.sums.amount])
    if decisions.classes == len(costs.share):
        rows, lacking, amount = sum_by_class(kept.actual, measures, decisions.classes)
        needed = costs.share.any(axis=1) & (rows > 0)
    else:  # One class is set against the rest.
        rows, lacking, amount = measures.sum(axis=1, keepdims=True)
        needed = rows > 0
    if (share := np.where(amount > 0, lacking / rows, 1)[needed].max(initial=0)) > _MOST_LACKING:
        raise Undefined(
            f"the costs are a share of the amount, and {share:.0%} of the rows that need one have "
            "none; log `amount`, select the rows that have it, or give fixed costs"
        )


def by_class(decisions: Decisions, costs: Costs) -> Floats:
    """The cost of the labelled rows of each actual class."""
    priced = _priced(decisions, costs)
    fixed, share = costs.of_entries(priced)
    spent = priced.sums.weight * fixed
    if share is not None:
        spent += priced.sums.amount * share
    return sum_by_class(priced.actual, spent, len(costs.fixed))


def total(decisions: Decisions, costs: Costs) -> Estimate:
    """The total cost of the decisions on labelled rows."""
    any_labels = _priced(decisions, costs).sums.rows.any()
    spent: Number = by_class(decisions, costs).sum(axis=-1) * (1 if any_labels else np.nan)
    return Estimate(spent, interval=lambda: _interval(_priced(decisions, costs), costs, spent))


def expected(decisions: Decisions, costs: Costs) -> Estimate:
    """The mean cost of a labelled row."""
    weight = _priced(decisions, costs).sums.weight.sum(axis=-1)
    return total(decisions, costs).mapped(lambda spent: spent / weight)


def _interval(decisions: Decisions, costs: Costs, spent: float) -> Span:
    """The 95% interval for the total cost of as many rows as these.

    A few dear mistakes make most of a cost, so it can be further above its value than below. As in
    Wilson's interval, the variance is taken to move with the total, by the typical such step.
    """
    kept = decisions.take(decisions.sums.weight > 0)
    sums = kept.sums
    weight, squares = sums.weight, sums.weight_squared
    mean = spent / weight.sum()
    (prices, share), spread = costs.of_entries(kept), np.zeros(len(weight))
    if share is not None:
        prices = prices + share * sums.amount / weight
        spread = share**2 * amount_spread(sums)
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
