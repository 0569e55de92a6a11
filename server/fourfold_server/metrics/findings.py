"""What deserves attention in a slice. A finding needs its whole interval past the mark."""

from collections.abc import Callable, Iterable, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.confusion import ROWS, WEIGHT
from fourfold_server.metrics.estimate import ROUNDING, Z95, weighted_wilson, widening
from fourfold_server.metrics.evaluation import Evaluation, MetricValue
from fourfold_server.metrics.sample import Sample
from fourfold_server.metrics.scores import Scores, running_sum
from fourfold_server.store_format import NEGATIVE, POSITIVE

FEW = 30  # Rows of a class. With fewer, a rate near a half is uncertain by 0.17 or more.
AUCS = ("roc_auc", "roc_auc_macro")  # All that is needed of a segment: whichever it has.

# The marks are judgements of what is large enough to act on. With many rows, any gap is
# significant, so significance alone would bury a report in findings.
_CHANCE_AUC = 0.5
_USEFUL_ACCURACY_GAIN = 0.05  # Over the baseline. While it is possible, nothing is said.
_USEFUL_LIFT = 2  # Of a rarer class's precision over its prevalence.
_HIDING_F1_GAP = 0.1  # Of weighted over macro F1, from which the first misleads.
_WEAK_F1_GAP = 0.4  # Of weighted F1 over a class's own, from which the class is named.
_GOOD_AUC = 0.8  # Reads as a good model,
_POOR_AVERAGE_PRECISION = 0.35  # although about two flags in three are false.
WEAK_AUC_GAP = 0.05  # Of the pooled AUC over a segment's.
FEWEST_FOR_DELONG = 10  # Rows of the rarer class. With fewer, the interval is too narrow.
_PRECISION_RISE = 0.02  # From the top of the ranking to the rows below it.
_UNSTABLE_AUC_MOVE = 0.02  # As much as often decides between two models.
# The chance of a false finding from one tail, which is shared among all the comparisons.
_DEPTH_RISK = 0.005

_DEPTHS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])  # Shares of rows.
_NAMED = 5  # The most classes or segments that one sentence lists.


class Finding(NamedTuple):
    code: str
    text: str


class Segment(NamedTuple):
    """The little that findings need to know of a segment."""

    auc: MetricValue
    rarer_rows: float  # Of its second commonest class.


class Figures(NamedTuple):
    """What a check is given."""

    evaluation: Evaluation
    sample: Sample
    metrics: Mapping[str, MetricValue]
    auc: MetricValue
    segments: Mapping[str, Segment]  # Some of the same rows, under a name for each segment.
    segments_seen: int  # How many segments those were picked from.


# Gives a sentence if there is something to say. Its name is the finding's code.
type FindingCheck = Callable[[Figures], str | None]


def find(
    checks: Iterable[FindingCheck],
    evaluation: Evaluation,
    segments: Mapping[str, Segment],
    segments_seen: int,
) -> list[Finding]:
    """Run the checks on a slice's metrics, and return what they have to say."""
    figures = Figures(
        evaluation,
        evaluation.sample,
        evaluation.of_slice(),
        auc_of(evaluation),
        segments,
        segments_seen,
    )
    return [Finding(check.__name__, text) for check in checks if (text := check(figures))]


def auc_of(evaluation: Evaluation) -> MetricValue:
    metrics = evaluation.of_slice()
    return next((metrics[name] for name in AUCS if name in metrics), MetricValue(None))


def auc_below_half(figures: Figures) -> str | None:
    auc = figures.auc
    if not auc.interval or auc.interval[1] >= _CHANCE_AUC:
        return None
    hint = figures.sample.options.positive_class and figures.sample.histograms[0].sign > 0
    return (
        f"ROC-AUC is {auc.value:.3f}, which is worse than chance. "
        "Check whether the scores are for another class, or the labels are swapped."
        + (" If lower scores mean positive, declare `lower_is_positive`." if hint else "")
    )


def no_better_than_baseline(figures: Figures) -> str | None:
    metrics, sample = figures.metrics, figures.sample
    accuracy, baseline = metrics["accuracy"], metrics["majority_baseline"].value
    if accuracy.value is None or not accuracy.interval or baseline is None or baseline == 1:
        return None
    if (
        accuracy.value > baseline + ROUNDING
        or accuracy.interval[1] > baseline + _USEFUL_ACCURACY_GAIN
    ):
        return None
    if sample.tally.labelled < FEW:
        return None
    # Finding a rare class is worth many false alarms, each of which lowers the accuracy.
    of_classes = figures.evaluation.of_classes()
    for precision, prevalence in zip(
        of_classes["precision"], of_classes["prevalence"], strict=True
    ):
        if precision.interval and precision.interval[0] > _USEFUL_LIFT * (prevalence.value or 1):
            return None
    commonest = sample.options.classes[sample.truth.support[WEIGHT].argmax()]
    return (
        f"Accuracy is {accuracy.value:.4f}, no better than the {baseline:.4f} of always "
        f"predicting {commonest!r}. Judge the model by recall, precision or cost instead."
    )


def weak_classes(figures: Figures) -> str | None:
    metrics, evaluation = figures.metrics, figures.evaluation
    weighted, macro = metrics["f1_weighted"].value, metrics["f1_macro"].value
    if weighted is None or macro is None or weighted - macro <= _HIDING_F1_GAP:
        return None
    mark = weighted - _WEAK_F1_GAP
    classes = zip(evaluation.sample.options.classes, evaluation.of_classes()["f1"], strict=True)
    weak = [(f1.value, name) for name, f1 in classes if f1.interval and f1.interval[1] < mark]
    if not weak:
        return None
    return (
        f"Weighted F1 is {weighted:.3f} but macro F1 is {macro:.3f}, so the common classes hide "
        f"weak ones: {some([f'{name!r} (F1 {f1:.3f})' for f1, name in sorted(weak)])}."
    )


def poor_precision_recall(figures: Figures) -> str | None:
    if not (auc := figures.auc).interval or auc.interval[0] < _GOOD_AUC:
        return None
    precision, scores = figures.metrics["average_precision"], figures.sample.scores
    if not precision.interval or precision.interval[1] >= _POOR_AVERAGE_PRECISION:
        return None
    prevalence = scores.positive_weight / (scores.positive_weight + scores.negative_weight)
    return (
        f"ROC-AUC is {auc.value:.3f}, but average precision is only {precision.value:.3f}. With "
        f"{prevalence:.2%} of rows positive, expect most flags to be false at any useful recall."
    )


def weak_segment(figures: Figures) -> str | None:
    pooled, segments = figures.auc, figures.segments
    if pooled.value is None or figures.segments_seen < 2:
        return None
    # The more segments there are, the further one must fall to be more than chance (Bonferroni).
    wider, weak = widening(figures.segments_seen), []
    for name, (auc, rarer_rows) in segments.items():
        if auc.value is not None and auc.interval and rarer_rows >= FEWEST_FOR_DELONG:
            at_most = auc.value + wider * (auc.interval[1] - auc.value)
            if at_most < pooled.value - WEAK_AUC_GAP:
                weak.append((auc.value, name))
    if not weak:
        return None
    listed = some([f"{name} ({value:.3f})" for value, name in sorted(weak)])
    return f"The pooled ROC-AUC of {pooled.value:.3f} hides a lower one in {listed}."


def precision_not_monotone(figures: Figures) -> str | None:
    """Finds a top of the ranking that is less precise than the rows below, at any two depths."""
    if figures.auc.value is None:
        return None
    scores = Scores(figures.sample.histograms[0].sums, exact=False)
    flagged = scores.tp + scores.fp
    cuts = np.unique(np.searchsorted(flagged, flagged[-1] * _DEPTHS))
    squares = running_sum(scores.sums.weight_squared[:2, ::-1])[:, cuts]
    yes = np.array([scores.tp[cuts], squares[POSITIVE]])
    no = np.array([scores.fp[cuts], squares[NEGATIVE]])
    top, deeper = np.triu_indices(len(cuts), 1)
    z = NormalDist().inv_cdf(1 - _DEPTH_RISK / max(len(top), 1))
    top_at_most = weighted_wilson(yes[:, top], no[:, top], z)[1]
    next_at_least = weighted_wilson(yes[:, deeper] - yes[:, top], no[:, deeper] - no[:, top], z)[0]
    precision = scores.tp[cuts] / flagged[cuts]
    overall = scores.positive_weight / flagged[-1]
    shown = (next_at_least > top_at_most + _PRECISION_RISE) & (precision[deeper] > overall)
    if not shown.any():
        return None
    pair = np.where(shown, precision[deeper] - precision[top], -1).argmax()
    first, peak = (
        f"{precision[i]:.3f} in the top {flagged[cuts[i]] / flagged[-1]:.1%}"
        for i in (top[pair], deeper[pair])
    )
    return (
        f"Precision rises from {first} of scores to {peak}, and then falls. The highest scores "
        "are not the surest: look for leakage in training, or a feature that is broken in serving."
    )


def unstable_auc(figures: Figures) -> str | None:
    if figures.auc.value is None:
        return None
    scores = figures.sample.scores
    # Dropping a random half of the negatives adds as much variance as they already bring.
    _, from_negatives = scores.auc_variances
    move = Z95 * np.sqrt(from_negatives)
    if not move > _UNSTABLE_AUC_MOVE:
        return None
    return (
        f"ROC-AUC of {scores.auc:.3f} moves by up to {move:.3f} when half of the negatives are "
        "dropped at random. It rests on too few of them."
    )


def low_coverage(figures: Figures) -> str | None:
    labelled, predictions = figures.sample.tally.labelled, figures.sample.tally.predictions
    if 2 * labelled >= predictions or any(figures.sample.outcomes):
        return None
    return (
        f"Only {labelled:,.0f} of {predictions:,.0f} predictions ({labelled / predictions:.1%}) "
        "have a label, and they may not be typical of the rest."
    )


def partly_scored(figures: Figures) -> str | None:
    tally, names = figures.sample.tally, figures.sample.options.classes
    rows = tally.scored_rows[:, [NEGATIVE, POSITIVE]].sum(axis=1)
    if not len(short := np.flatnonzero(rows < rows.max(initial=0))):
        return None
    named = [f"{rows[number]:,.0f} for {names[number]!r}" for number in short[:_NAMED]]
    more = f" (and {len(short) - _NAMED:,} more classes)" if len(short) > _NAMED else ""
    return (
        "A class's score metrics rest only on the rows that have a score for it. Of "
        f"{tally.labelled:,.0f} labelled rows, that is {', '.join(named)}{more}."
    )


def few_positives(figures: Figures) -> str | None:
    sample = figures.sample
    rows, names = sample.truth.support[ROWS], sample.options.classes
    if sample.options.positive_class:
        few = [1] if rows.any() and rows[1] < FEW else []
    else:
        few = sorted(np.flatnonzero((rows > 0) & (rows < FEW)).tolist(), key=rows.__getitem__)
    if not few:
        return None
    listed = some([f"{names[i]!r} ({rows[i]:,.0f})" for i in few])
    return f"Fewer than {FEW} rows are labelled {listed}, so metrics that rest on them are rough."


def some(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
