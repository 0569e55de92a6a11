"""The metrics that several tasks share. Each task lists them beside its own."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fourfold_server.metrics import calibration, confusion, costs, drift, estimate, scores
from fourfold_server.metrics.confusion import ROWS, WEIGHT, Confusion
from fourfold_server.metrics.estimate import Estimate, NotApplicable, Span, Undefined
from fourfold_server.metrics.metric import (
    NOT_NEGATIVE,
    SIGNED_UNIT,
    Among,
    Compute,
    Direction,
    Metric,
    cost_metric,
    count_metric,
    stackable,
)
from fourfold_server.metrics.sample import Sample
from fourfold_server.store_format import NEGATIVE, POSITIVE

LOWER, NEITHER = Direction.LOWER, Direction.NEITHER
DECIDED, EACH_CLASS = Among.DECIDED, Among.EACH_CLASS

_class_rate = partial(Metric, per_class=True, of_positive_class=True)
_class_count = partial(count_metric, per_class=True, of_positive_class=True)


def _of_decisions(compute: Callable[[Confusion], Estimate]) -> Compute:
    return lambda s: compute(s.confusion)


def _each_class(metric: Callable[[scores.Scores], Estimate]) -> Compute:
    return lambda s: metric(s.class_scores)


def _accuracy(s: Sample) -> Estimate:
    return confusion.accuracy(s.confusion)


def _averages(name: str, mean: Callable[[Confusion, bool], Estimate]) -> Iterator[Metric]:
    """A per-class metric's macro, micro and weighted averages."""
    yield Metric(
        f"{name}_macro",
        f"The plain mean of the classes' {name}.",
        lambda s: mean(s.confusion, False),
        keeps_interval=True,
    )
    yield Metric(
        f"{name}_micro",
        f"The {name} of all classes' counts added up, which equals accuracy.",
        _accuracy,
    )
    yield Metric(
        f"{name}_weighted",
        f"The mean of the classes' {name}, weighted by support.",
        lambda s: mean(s.confusion, True),
    )


def _prevalence(s: Sample) -> Estimate:
    return confusion.prevalence(s.scored_confusion if s.options.has_label_sets else s.truth)


def _coverage(s: Sample) -> Estimate:
    rows = np.float64(s.tally.predictions)
    share = s.tally.labelled / rows
    return Estimate(
        share, "there are no rows", lambda: estimate.wilson(share, rows), rows=lambda: rows
    )


def _abstain_rate(s: Sample) -> Estimate:
    if not (s.options.abstains or s.tally.decisions.abstained.any()):
        raise NotApplicable("the monitor declares no `abstain`")
    return confusion.abstain_rate(s.confusion)


def require_scored_positives(s: Sample) -> None:
    """Raises `Undefined` where leaving a class unscored would raise an average over the classes."""
    if s.is_evenly_scored:
        return
    positives, scored = s.truth.support[ROWS], s.tally.scored_rows[:, POSITIVE]
    for number in np.flatnonzero(positives > 2 * scored):
        raise Undefined(
            f"{positives[number] - scored[number]:,.0f} of the {positives[number]:,.0f} rows of "
            f"{s.options.classes[number]!r} have no score for it; read each class's own value, or "
            "select a range or a version in which the model scores every class that occurs"
        )


def _scored(s: Sample) -> Estimate:
    if s.is_evenly_scored:
        raise NotApplicable("every row that has scores has one for each class")
    return Estimate(s.tally.scored_rows[:, [NEGATIVE, POSITIVE]].sum(axis=1))


def _of_whole_rows(s: Sample) -> calibration.Probabilities:
    """The probabilities, if each row has one for its true class. A class left out has none."""
    classes = s.probabilities
    if not s.is_evenly_scored:
        rows = s.tally.scored_rows
        labelled, own = rows[:, NEGATIVE] + rows[:, POSITIVE], rows[:, POSITIVE].sum()
        have_same_rows = set(labelled.tolist()) <= {0, own}
        if not (have_same_rows or own == s.tally.labelled):
            raise Undefined(
                "some rows have no score for their true class; select a range or a version in "
                "which the model scores every class that occurs"
            )
    return classes


def _class_psi(s: Sample) -> Estimate:
    """The population stability index of each class's scores."""
    each = [drift.psi(bands) if bands else None for bands in s.decile_bands]
    lacking = Estimate(next(filter(None, each)).value * np.nan)
    stacked = estimate.stacked([one or lacking for one in each])
    return stacked if all(each) else stacked._replace(undefined=drift.TOO_FEW_FOR_PSI)


def _largest_psi(s: Sample) -> Estimate:
    each = _class_psi(s)
    return each._replace(value=np.fmax.reduce(each.value, axis=-1))


def _flag_rate_shift(s: Sample) -> Estimate:
    reference = s.reference
    now = confusion.flag_rate(s.confusion)
    try:
        then = confusion.flag_rate(reference.all_rows.confusion)
    except Undefined as error:
        raise Undefined(f"in the reference, {error}") from None

    def interval() -> Span:
        assert now.interval and then.interval
        return estimate.difference_interval(now.value, now.interval(), then.value, then.interval())

    return Estimate(now.value - then.value, "there are no rows here or in the reference", interval)


# The name and meaning on one line, and how it is computed on the next.
# fmt: off
DECISIONS = stackable(
    Metric("accuracy", "The share of labelled rows that were decided rightly.",
           _accuracy),
    Metric("error_rate", "The share of labelled rows that were decided wrongly.",
           _of_decisions(confusion.error_rate), direction=LOWER),
    Metric("balanced_accuracy", "The mean recall of the classes that have labels.",
           _of_decisions(confusion.balanced_accuracy), among=EACH_CLASS),
    Metric("majority_baseline", "The accuracy of always predicting the commonest class.",
           lambda s: confusion.majority_baseline(s.truth), direction=NEITHER),
    Metric("mcc", "Matthews correlation between labels and decisions.",
           _of_decisions(confusion.mcc), range=SIGNED_UNIT),
    Metric("kappa", "Cohen's kappa: agreement of labels and decisions beyond chance.",
           _of_decisions(confusion.kappa), range=SIGNED_UNIT),
    _class_rate("precision", "Of labelled rows predicted as the class, the share that is right.",
                _of_decisions(confusion.precision), among=DECIDED),
    _class_rate("recall", "Of rows of the class, the share predicted as it.",
                _of_decisions(confusion.recall), among=EACH_CLASS),
    _class_rate("specificity", "Of other classes' rows, the share not predicted as the class.",
                _of_decisions(confusion.specificity), among=EACH_CLASS),
    _class_rate("false_positive_rate", "Of other classes' rows, the share predicted as the class.",
                _of_decisions(confusion.false_positive_rate), direction=LOWER, among=EACH_CLASS),
    _class_rate("f1", "The harmonic mean of precision and recall.",
                _of_decisions(confusion.f1)),
    _class_rate("f_beta", "Like F1, with recall mattering beta times as much (2 by default).",
                lambda s: confusion.f_beta(s.confusion, s.options.beta)),
    _class_rate("prevalence", "The share of labelled rows that belong to the class.",
                _prevalence, direction=NEITHER),
    _class_rate("flag_rate", "The share of all rows, labelled or not, predicted as the class.",
                _of_decisions(confusion.flag_rate), direction=NEITHER, needs_labels=False),
    Metric("accuracy", "The accuracy of the class against the rest.",
           _of_decisions(confusion.class_accuracy), per_class=True),
    *_averages("precision", partial(confusion.mean_of, confusion.precision)),
    *_averages("recall", partial(confusion.mean_of, confusion.recall)),
    *_averages("f1", confusion.mean_f1),
    _class_count("tp", "True positives: rows of the class, predicted as it.",
                 lambda s: Estimate(s.confusion.tp[WEIGHT]), among=DECIDED),
    _class_count("fp", "False positives: rows of other classes, predicted as the class.",
                 lambda s: Estimate(s.confusion.fp[WEIGHT]), among=DECIDED),
    _class_count("fn", "False negatives: rows of the class, predicted as another.",
                 lambda s: Estimate(s.confusion.fn[WEIGHT])),
    _class_count("tn", "True negatives: rows of other classes, not predicted as the class.",
                 lambda s: Estimate(s.confusion.tn[WEIGHT])),
    count_metric("support", "Rows labelled as the class.",
                 lambda s: Estimate(s.truth.support[WEIGHT]), per_class=True, among=Among.NONE),
)

CLASS_SCORES = stackable(
    Metric("roc_auc", "The ROC-AUC of the class against the rest.",
           _each_class(scores.roc_auc), per_class=True),
    Metric("gini", "The Gini coefficient of the class against the rest.",
           _each_class(scores.gini), range=SIGNED_UNIT, per_class=True),
    Metric("average_precision", "The average precision of the class against the rest.",
           _each_class(scores.average_precision), keeps_interval=True, per_class=True),
    Metric("ks", "The Kolmogorov-Smirnov statistic of the class against the rest.",
           _each_class(scores.ks), bias=scores.KS_BIAS, per_class=True),
    count_metric("scored", "Labelled rows with a score for the class, if the classes differ in it.",
                 _scored, per_class=True, among=Among.NONE),
)

CALIBRATION = stackable(
    Metric("log_loss", "The mean negative natural log of the probability given to the true class.",
           lambda s: calibration.log_loss(_of_whole_rows(s)), direction=LOWER, range=NOT_NEGATIVE),
    Metric("brier", "The mean squared error of the probability; multi-class, summed over classes.",
           lambda s: calibration.brier(_of_whole_rows(s), s.is_evenly_scored),
           direction=LOWER, range=NOT_NEGATIVE, joins_classes=True),
    Metric("ece", "Expected calibration error in ten even bands; multi-class, the classes' mean.",
           lambda s: calibration.ece(s.probabilities), direction=LOWER, joins_classes=True),
)

COSTS = stackable(
    cost_metric("cost", "The total cost of the decisions on labelled rows.",
                lambda s: costs.total(costs=s.costs, decisions=s.decisions), is_count=True),
    cost_metric("expected_cost", "The mean cost of a labelled row.",
                lambda s: costs.expected(costs=s.costs, decisions=s.decisions)),
)

COVERAGE = Metric("coverage", "The share of rows with a label, or of lists with a judgement.",
                  _coverage, among=Among.NONE)
ABSTAIN_RATE = Metric("abstain_rate", "The share of all rows whose decision is no class.",
                      _abstain_rate, NEITHER, needs_labels=False)
PSI = Metric("psi", "Population stability index of the scores; with several classes, the largest.",
             _largest_psi, LOWER, NOT_NEGATIVE, needs_labels=False, stacks=True)
CLASS_PSI = Metric("psi", "Population stability index of the class's scores.",
                   _class_psi, LOWER, NOT_NEGATIVE, needs_labels=False, per_class=True, stacks=True)
FLAG_RATE_SHIFT = _class_rate("flag_rate_shift", "The flag rate minus that of the reference.",
                              _flag_rate_shift, NEITHER, SIGNED_UNIT, needs_labels=False,
                              stacks=True)
# fmt: on
