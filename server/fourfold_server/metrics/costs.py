"""What decisions cost."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.metrics.confusion import sum_by_class
from fourfold_server.metrics.estimate import Estimate
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.table import Floats


@dataclass(frozen=True)
class Costs:
    """Matrices indexed [actual, decided]."""

    fixed: Floats
    share: Floats | None = None  # Of the row's amount, on top.


def by_class(decisions: Decisions, costs: Costs) -> Floats:
    """The cost of the labelled rows of each actual class."""
    labelled = decisions.labelled
    cell = decisions.actual[labelled], decisions.decided[labelled]
    spent = decisions.sums.weight[..., labelled] * costs.fixed[cell]
    if costs.share is not None:
        spent += decisions.sums.amount[..., labelled] * costs.share[cell]
    return sum_by_class(cell[0], spent, len(costs.fixed))


def total(decisions: Decisions, costs: Costs) -> Estimate:
    any_labels = decisions.sums.rows[..., decisions.labelled].any()
    return Estimate(by_class(decisions, costs).sum(axis=-1) * (1 if any_labels else np.nan))


def expected(decisions: Decisions, costs: Costs) -> Estimate:
    weight = decisions.sums.weight[..., decisions.labelled].sum(axis=-1)
    return Estimate(total(decisions, costs).value / weight)
