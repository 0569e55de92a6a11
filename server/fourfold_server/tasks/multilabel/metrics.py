"""A multi-label monitor's metrics. Those of one class are a binary monitor's."""

from collections.abc import Iterator
from functools import partial

from fourfold_server.metrics import catalogue, confusion, scores
from fourfold_server.metrics.catalogue import CLASS_PSI, COVERAGE, FLAG_RATE_SHIFT, PSI
from fourfold_server.metrics.metric import Among, Direction, Metric, cost_metric
from fourfold_server.tasks.multilabel import averages, overlaps

# A bootstrap of the counts would draw each class on its own, though they share their rows.
_of_rows = partial(Metric, resamples=False)
_cost = partial(cost_metric, resamples=False)


# fmt: off
def _averages(name: str) -> Iterator[Metric]:
    rate, of_class = overlaps.RATES[name], getattr(confusion, name)
    among = Among.DECIDED if name == "precision" else Among.ALL
    yield _of_rows(f"{name}_micro", f"Multi-label: the {name} of all classes' counts added up.",
                   partial(overlaps.micro, rate), among=among)
    yield _of_rows(f"{name}_macro", f"Multi-label: the mean {name} of the classes that occur.",
                   partial(averages.of_decisions, of_class, False), among=among)
    yield _of_rows(f"{name}_weighted", f"Multi-label: the classes' mean {name}, by support.",
                   partial(averages.of_decisions, of_class, True))
    yield _of_rows(f"{name}_samples", f"The mean of each row's own {name}, where it has one.",
                   partial(overlaps.by_row, rate), among=among)


_SETS = (
    _of_rows("accuracy", "Exact match: the share of labelled rows with every class right.",
             overlaps.exact_match),
    _of_rows("hamming_loss", "The share of wrong decisions, over labelled rows and their classes.",
             overlaps.hamming_loss, Direction.LOWER),
    *(metric for name in overlaps.RATES for metric in _averages(name)),
    _of_rows("roc_auc_macro", "Multi-label: the mean ROC-AUC of the classes that have one.",
             partial(averages.of_scores, scores.roc_auc)),
    _of_rows("roc_auc_micro", "The ROC-AUC of all classes' scores as one list.",
             partial(averages.of_pooled_scores, scores.roc_auc)),
    _of_rows("average_precision_macro",
             "Multi-label: the mean average precision of the classes that have positives.",
             partial(averages.of_scores, scores.average_precision)),
    _of_rows("average_precision_micro", "The average precision of all classes' scores as one list.",
             partial(averages.of_pooled_scores, scores.average_precision)),
)

_COSTS = (
    _cost("cost", "Multi-label: the total cost of the decisions of all classes that have costs.",
          averages.total_cost, is_count=True),
    _cost("expected_cost", "Multi-label: that cost for each labelled row.",
          averages.cost_per_row),
    _cost("cost", "Multi-label: the total cost of the class's decisions.",
          averages.class_costs, is_count=True, per_class=True),
    _cost("expected_cost", "Multi-label: the class's cost for each labelled row.",
          averages.class_costs_per_row, per_class=True),
)
# fmt: on

SECTIONS = {
    "Sets of classes": _SETS,
    "Decisions": [metric for metric in catalogue.DECISIONS if metric.per_class],
    "Scores": catalogue.CLASS_SCORES,
    "Costs": _COSTS,
    "Before labels arrive": (COVERAGE, PSI, CLASS_PSI, FLAG_RATE_SHIFT),
}
