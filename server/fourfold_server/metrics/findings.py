"""What deserves attention in a slice. A finding needs its whole interval past the mark."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fourfold_server.metrics.confusion import ROWS, WEIGHT
from fourfold_server.metrics.estimate import Z95, weighted_wilson
from fourfold_server.metrics.evidence import Evidence, Kind
from fourfold_server.metrics.readings import Reading, Readings
from fourfold_server.metrics.scores import Scores, running_sum

FEW = 30  # Rows of a class.
UNEVEN = 10  # The commonest class over the rarest.
AUCS = ("roc_auc", "roc_auc_macro")  # All that is needed of a segment: whichever it has.

_DEPTHS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])
_NAMED = 5


class Finding(NamedTuple):
    code: str
    text: str


class Segment(NamedTuple):
    """The little that findings need to know of a segment."""

    auc: Reading
    rarer_rows: float  # Of its second commonest class.

    @classmethod
    def of(cls, readings: Readings) -> "Segment":
        auc = _auc(readings)
        return cls(auc, np.sort(readings.evidence.truth.support[ROWS])[-2] if auc.interval else 0)


def findings(readings: Readings, segments: Mapping[str, Segment]) -> Iterator[Finding]:
    """Most serious first. `segments` has the same rows, under a name for each segment."""
    evidence, metrics = readings.evidence, readings.of_slice()
    if evidence.settings.kind not in (Kind.BINARY, Kind.MULTICLASS):
        return
    auc = _auc(readings)
    ranked = evidence.settings.kind is Kind.BINARY and auc.value is not None
    checks = {
        "auc_below_half": _auc_below_half(auc),
        "no_better_than_baseline": _no_better_than_baseline(metrics, evidence),
        "precision_not_monotone": ranked and _precision_rises_then_falls(evidence),
        "weak_segment": _weak_segment(auc, segments),
        "weak_classes": _weak_classes(metrics, readings),
        "poor_precision_recall": ranked and _poor_precision_recall(metrics, evidence.scores),
        "unstable_auc": ranked and _unstable_auc(evidence.scores),
        "low_coverage": _low_coverage(evidence),
        "few_positives": _few_positives(evidence),
    }
    yield from (Finding(code, text) for code, text in checks.items() if text)


def lead_metrics(readings: Readings) -> list[str]:
    evidence, metrics = readings.evidence, readings.of_slice()
    settings = evidence.settings
    if settings.kind is Kind.RANKING:
        depth = min(settings.cutoffs, key=lambda cutoff: abs(cutoff - 10))
        return [f"ndcg@{depth}", "mrr", "map", f"recall@{depth}"]
    if settings.kind is None:
        return []
    support = evidence.truth.support[WEIGHT]
    seen = np.flatnonzero(support)
    names = ["expected_cost"] if settings.costs else []
    if len(seen) and support.max() > UNEVEN * support[rarest := seen[support[seen].argmin()]]:
        is_positive = settings.kind is Kind.BINARY and rarest == 1
        names += ["recall" if is_positive else f"recall[{settings.classes[rarest]}]", "f1_macro"]
    else:
        names.append("f1_weighted")
    others = ["gauc", "roc_auc", "roc_auc_macro", "average_precision", "precision", "recall"]
    return list(dict.fromkeys(names + [name for name in others if name in metrics]))


def _auc(readings: Readings) -> Reading:
    metrics = readings.of_slice()
    return next((metrics[name] for name in AUCS if name in metrics), Reading(None))


def _auc_below_half(auc: Reading) -> str | None:
    if not auc.interval or auc.interval[1] >= 0.5:
        return None
    return (
        f"ROC-AUC is {auc.value:.3f}, which is worse than chance. "
        "Check whether the scores are for another class, or the labels are swapped."
    )


def _no_better_than_baseline(metrics: Mapping[str, Reading], evidence: Evidence) -> str | None:
    accuracy, baseline = metrics["accuracy"], metrics["majority_baseline"].value
    if accuracy.value is None or not accuracy.interval or baseline is None or baseline == 1:
        return None
    if accuracy.value > baseline + 1e-12 or accuracy.interval[1] > baseline + 0.05:
        return None
    if evidence.tally.labelled < FEW:
        return None
    commonest = evidence.settings.classes[evidence.truth.support[WEIGHT].argmax()]
    return (
        f"Accuracy is {accuracy.value:.4f}, no better than the {baseline:.4f} of always "
        f"predicting {commonest!r}. Judge the model by recall, precision or cost instead."
    )


def _weak_classes(metrics: Mapping[str, Reading], readings: Readings) -> str | None:
    weighted, macro = metrics["f1_weighted"].value, metrics["f1_macro"].value
    if weighted is None or macro is None or weighted - macro <= 0.1:
        return None
    mark = weighted - 0.4
    classes = zip(readings.evidence.settings.classes, readings.of_classes()["f1"], strict=True)
    weak = [(f1.value, name) for name, f1 in classes if f1.interval and f1.interval[1] < mark]
    if not weak:
        return None
    return (
        f"Weighted F1 is {weighted:.3f} but macro F1 is {macro:.3f}, so the common classes hide "
        f"weak ones: {_some([f'{name!r} (F1 {f1:.3f})' for f1, name in sorted(weak)])}."
    )


def _poor_precision_recall(metrics: Mapping[str, Reading], scores: Scores) -> str | None:
    auc, precision = metrics["roc_auc"], metrics["average_precision"]
    if not auc.interval or auc.interval[0] < 0.8:
        return None
    if not precision.interval or precision.interval[1] >= 0.35:
        return None
    prevalence = scores.positive_weight / (scores.positive_weight + scores.negative_weight)
    return (
        f"ROC-AUC is {auc.value:.3f}, but average precision is only {precision.value:.3f}. With "
        f"{prevalence:.2%} of rows positive, expect most flags to be false at any useful recall."
    )


def _weak_segment(pooled: Reading, segments: Mapping[str, Segment]) -> str | None:
    if pooled.value is None or len(segments) < 2:
        return None
    # The more segments there are, the further one must fall before it is more than chance.
    widening = NormalDist().inv_cdf(1 - 0.025 / len(segments)) / Z95
    weak = []
    for name, (auc, rarer_rows) in segments.items():
        if auc.value is not None and auc.interval and rarer_rows >= 10:
            at_most = auc.value + widening * (auc.interval[1] - auc.value)
            weak += [(auc.value, name)] if at_most < pooled.value - 0.05 else []
    if not weak:
        return None
    listed = _some([f"{name} ({value:.3f})" for value, name in sorted(weak)])
    return f"The pooled ROC-AUC of {pooled.value:.3f} hides a lower one in {listed}."


def _precision_rises_then_falls(evidence: Evidence) -> str | None:
    """Sets the top of the ranking against the rows just below it, at every pair of depths."""
    scores = Scores(evidence.histograms[0].sums, exact=False)
    flagged = scores.tp + scores.fp
    cuts = np.unique(np.searchsorted(flagged, flagged[-1] * _DEPTHS))
    squares = running_sum(scores.sums.weight_squared[:2, ::-1])[:, cuts]
    yes, no = np.array([scores.tp[cuts], squares[1]]), np.array([scores.fp[cuts], squares[0]])
    top, deeper = np.triu_indices(len(cuts), 1)
    z = NormalDist().inv_cdf(1 - 0.005 / max(len(top), 1))
    top_at_most = weighted_wilson(yes[:, top], no[:, top], z)[1]
    next_at_least = weighted_wilson(yes[:, deeper] - yes[:, top], no[:, deeper] - no[:, top], z)[0]
    precision = yes[0] / flagged[cuts]
    overall = scores.positive_weight / flagged[-1]
    shown = (next_at_least > top_at_most + 0.02) & (precision[deeper] > overall)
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


def _unstable_auc(scores: Scores) -> str | None:
    # Dropping a random half of the negatives adds as much variance as they already bring.
    move = Z95 * np.sqrt(scores.auc_variances[1])
    if not move > 0.02:
        return None
    return (
        f"ROC-AUC of {scores.auc:.3f} moves by up to {move:.3f} when half of the negatives are "
        "dropped at random. It rests on too few of them."
    )


def _low_coverage(evidence: Evidence) -> str | None:
    labelled, predictions = evidence.tally.labelled, evidence.tally.predictions
    if 2 * labelled >= predictions:
        return None
    return (
        f"Only {labelled:,.0f} of {predictions:,.0f} predictions ({labelled / predictions:.1%}) "
        "have a label, and they may not be typical of the rest."
    )


def _few_positives(evidence: Evidence) -> str | None:
    rows, names = evidence.truth.support[ROWS], evidence.settings.classes
    if evidence.settings.kind is Kind.BINARY:
        few = [1] if rows.any() and rows[1] < FEW else []
    else:
        few = sorted(np.flatnonzero((rows > 0) & (rows < FEW)).tolist(), key=rows.__getitem__)
    if not few:
        return None
    listed = _some([f"{names[i]!r} ({rows[i]:,.0f})" for i in few])
    return f"Fewer than {FEW} rows are labelled {listed}, so metrics that rest on them are rough."


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
