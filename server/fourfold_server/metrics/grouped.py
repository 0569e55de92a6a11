"""Grouped AUC: the AUC within each user or query, averaged over those that have both classes."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from fourfold_server.metrics.estimate import Estimate, dot, normal_interval
from fourfold_server.store_format import POSITIVE, UNLABELLED
from fourfold_server.tally.arrays import Array, Floats, factorize
from fourfold_server.tally.groups import GroupSample


class Weighting(Enum):
    ROWS = auto()
    POSITIVES = auto()
    EQUAL = auto()
    RECENCY = auto()  # Equal but for time decay: by the mean weight of the group's rows.


@dataclass(frozen=True)
class GroupedAuc:
    """The mean AUC within groups under each weighting, and how many groups it rests on."""

    used: int
    skipped: int
    rows: float  # Of the groups that are used.
    rate: float
    means: dict[Weighting, tuple[float, float]]  # Each with its variance.

    def estimate(self, weighting: Weighting) -> Estimate:
        value, variance = self.means.get(weighting, (np.nan, np.nan))
        return Estimate(
            np.float64(value),
            "no group has both a positive and a negative label",
            lambda: normal_interval(value, variance or np.nan),
            rows=lambda: self.rows,
        )


def grouped_auc(sample: GroupSample) -> GroupedAuc:
    """Each group's AUC by the Mann-Whitney count of ordered pairs, from one sort of all rows."""
    labelled = np.flatnonzero((sample.outcome != UNLABELLED) & (sample.sums.weight > 0))
    if not len(labelled):
        return GroupedAuc(0, 0, 0, sample.rate, {})
    _, group = factorize(sample.group[labelled])
    distinct, rank = np.unique(sample.score[labelled], return_inverse=True)
    keys = group.astype(np.int64) * len(distinct) + rank
    order = np.argsort(keys)
    keys, entries = keys[order], labelled[order]

    # Entries of one group and score become a tie, and ties ascend within each group.
    ties = _run_starts(keys)
    weight, is_positive = sample.sums.weight[entries], sample.outcome[entries] == POSITIVE
    positives = np.add.reduceat(weight * is_positive, ties)
    negatives = np.add.reduceat(weight * ~is_positive, ties)
    starts = _run_starts(keys[ties] // len(distinct))
    group_positives = np.add.reduceat(positives, starts)
    group_negatives = np.add.reduceat(negatives, starts)
    wins = np.add.reduceat(positives * _share_below(negatives, group_negatives, starts), starts)

    used = (group_positives > 0) & (group_negatives > 0)
    aucs, size = wins[used] / group_positives[used], (group_positives + group_negatives)[used]
    rows = np.add.reduceat(sample.sums.rows[entries], ties[starts])[used]
    weights = {
        Weighting.ROWS: size,
        Weighting.POSITIVES: group_positives[used],
        Weighting.EQUAL: np.ones(len(aucs)),
        Weighting.RECENCY: size / rows,
    }
    means = {name: _mean(aucs, weight) for name, weight in weights.items()} if len(aucs) else {}
    return GroupedAuc(len(aucs), len(used) - len(aucs), rows.sum(), sample.rate, means)


def _run_starts(values: Array) -> Array:
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1]])


def _share_below(negatives: Floats, totals: Floats, starts: Array) -> Floats:
    """For each tie, the share of its group's negatives below it, and half of those in it."""
    sizes = np.diff(starts, append=len(negatives))
    shares = negatives / np.where(totals > 0, totals, 1).repeat(sizes)
    # Take each group's whole off again, so that the running sum stays small and precise.
    steps = shares.copy()
    steps[starts[1:]] -= totals[:-1] > 0
    running = np.cumsum(steps)
    return running - (running - shares)[starts].repeat(sizes) - shares / 2


def _mean(aucs: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean of the groups' AUCs, and its variance.

    Groups are the independent units, whether or not they are a sample of those sent.
    """
    shares, count = weights / weights.sum(), len(aucs)
    mean = float((shares * aucs).sum())
    deviations = shares * (aucs - mean)
    return mean, dot(deviations, deviations) * count / (count - 1) if count > 1 else np.nan
