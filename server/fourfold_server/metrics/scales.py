"""Tells whether the scores of several versions lie on scales too different to be pooled.

With labels, the pooled AUC is set against the versions' own. Mapping each version's scores to its
false positive rates would give a pooled AUC equal to the mean of their own, weighted by positives;
mapping them to its recalls, the mean weighted by negatives. If a score means the same chance in
every version, and a higher score a higher chance, no mapping beats the scores as they are. So a
pooled AUC below both means shows a clash of scales, and not a difference in quality or population.
"""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fourfold_server.cancellation import stop_if_abandoned
from fourfold_server.metrics.estimate import Number
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.scores import SHARED_ROWS, Scores, roc_auc
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.tally import Tally

_LEAST_LOSS = 0.02  # Of AUC. As much as often decides between two models.
_RISK = 0.001  # Of seeing a loss where there is none. It is shared among the classes.
_FEWEST_LABELS = 5  # Of each side, in effective rows, for a version to have an AUC of its own.
_FEWEST_SCORES = 20  # On a scale that is half outside [0, 1], all are inside once in a million.
_LEAST_SHARE = 0.001  # Of the scores. A few stray rows do not take away a monitor's metrics.
_NAMED = 5  # The most versions that a reason lists.
_WAY_OUT = "select one version, or group by version"


class _Auc(NamedTuple):
    value: float
    variance: float
    positives: Number
    negatives: Number


class _Loss(NamedTuple):
    """How far one pooled AUC lies below those of its versions."""

    amount: float
    variance: float
    pooled: float
    own: Mapping[str, float]


def clash(pooled: Tally, versions: Mapping[str, Tally], classes: Sequence[str]) -> str:
    """Why the versions' scores cannot be pooled, or "" if nothing shows that.

    `pooled` is the sum of `versions`, and `classes` names their histograms.
    """
    if len(versions) < 2:
        return ""

    def judge() -> str:
        by_size = dict(
            sorted(versions.items(), key=lambda pair: -_count(pair[1].fullest_histogram))
        )
        with np.errstate(all="ignore"):
            sign = _lost_auc(pooled, by_size, classes) or _other_ranges(pooled, by_size)
        return sign and f"the versions score on different scales: {sign}; {_WAY_OUT}"

    return remembered(pooled, clash, [weakref.ref(tally) for tally in versions.values()], judge)


def ranges_differ(one: Histogram, other: Histogram) -> bool:
    """Whether one holds probabilities, while most scores of the other cannot be any."""
    one, other = one.as_sent, other.as_sent
    if min(_count(one), _count(other)) < _FEWEST_SCORES:
        return False
    if one.holds_probabilities == other.holds_probabilities:
        return False
    wide = other if one.holds_probabilities else one
    outside = wide.sums.rows[:, (wide.edges < 0) | (wide.edges > 1)].sum()
    return bool(2 * outside > _count(wide))


def _other_ranges(pooled: Tally, versions: Mapping[str, Tally]) -> str:
    """The sign that needs no labels."""
    least = _LEAST_SHARE * _count(pooled.fullest_histogram)
    scores = {name: tally.fullest_histogram.as_sent for name, tally in versions.items()}
    scores = {name: each for name, each in scores.items() if _count(each) >= least}
    narrow = next((name for name, each in scores.items() if each.holds_probabilities), None)
    for name, each in scores.items():
        if narrow is not None and ranges_differ(scores[narrow], each):
            return (
                f"scores lie in [0, 1] for {_named(narrow)}, and run from {each.edges[0]:.4g} to "
                f"{each.edges[-1]:.4g} for {_named(name)}"
            )
    return ""


def _lost_auc(pooled: Tally, versions: Mapping[str, Tally], classes: Sequence[str]) -> str:
    losses = dict(_losses(pooled, versions))
    tested = {"ROC-AUC": losses[0]} if losses and len(classes) == 1 else {}
    if losses and len(classes) > 1:
        tested["mean ROC-AUC"] = _mean(list(losses.values()))
        tested |= {f"the ROC-AUC of {classes[number]!r}": loss for number, loss in losses.items()}
    for what, loss in tested.items():
        z = NormalDist().inv_cdf(1 - _RISK / len(tested))
        if loss.amount > max(_LEAST_LOSS, z * np.sqrt(loss.variance)):
            own = [f"{loss.own[name]:.3f} for {_named(name)}" for name in loss.own]
            more = f" (and {len(own) - _NAMED:,} more)" if len(own) > _NAMED else ""
            return f"{what} is {', '.join(own[:_NAMED])}{more}, but {loss.pooled:.3f} pooled"
    return ""


def _losses(pooled: Tally, versions: Mapping[str, Tally]) -> Iterator[tuple[int, _Loss]]:
    """The loss of each class in which two or more versions have an AUC, among those versions."""
    aucs = {name: _own_aucs(tally) for name, tally in versions.items()}
    for number, histogram in enumerate(pooled.histograms):
        stop_if_abandoned()
        own = {name: auc for name, each in aucs.items() if (auc := each[number])}
        if len(own) < 2:
            continue
        if len(own) < len(versions):
            parts = [versions[name].histograms[number] for name in own]
            bins = sum(len(part.edges) for part in parts)
            histogram = reduce(lambda a, b: a.plus(b, bins), parts)
        scores = Scores.of(histogram)
        bounds = roc_auc(scores).bounds
        assert bounds
        values, variances, *weights = np.array(list(own.values())).T
        shares = min((weight / weight.sum() for weight in weights), key=values.dot)
        # Both err towards pooling: binning may be what lowers the pooled AUC, and the two AUCs
        # move together, so their difference varies less than this.
        amount = shares @ values - bounds()[1]
        variance = shares**2 @ variances + sum(scores.auc_variances)
        yield number, _Loss(amount, variance, scores.auc, dict(zip(own, values, strict=True)))


def _own_aucs(tally: Tally) -> list[_Auc | None]:
    def auc(histogram: Histogram) -> _Auc | None:
        if not len(histogram.edges):
            return None
        s = Scores.of(histogram)
        if not (s.effective_rows >= _FEWEST_LABELS).all():
            return None
        return _Auc(s.auc, sum(s.auc_variances), s.positive_weight, s.negative_weight)

    return remembered(tally, _own_aucs, None, lambda: list(map(auc, tally.histograms)))


def _mean(losses: Sequence[_Loss]) -> _Loss:
    amount, variance, pooled = np.mean([loss[:3] for loss in losses], axis=0)
    names = dict.fromkeys(name for loss in losses for name in loss.own)
    own = {n: float(np.mean([loss.own[n] for loss in losses if n in loss.own])) for n in names}
    return _Loss(amount, SHARED_ROWS * variance / len(losses), pooled, own)


def _count(histogram: Histogram) -> float:
    return float(histogram.sums.rows.sum())


def _named(version: str) -> str:
    return f"version {version!r}" if version else "the rows with no version"
