"""Metrics of decisions. All come from the matrix's diagonal and margins, so none is K x K."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fourfold_server.metrics.estimate import (
    Estimate,
    Number,
    Span,
    dot,
    matched_wilson,
    proportion,
    wilson,
)
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.decisions import Decisions
from fourfold_server.tally.label_sets import OUTCOMES

WEIGHT, WEIGHT_SQUARED, ROWS = range(3)

# A class's F1 runs low by about F1 * (1 - F1) / n, where n = 2 tp + fp + fn. That product is at
# most a quarter and a sixth on average, so a fifth stands for it.
_F1_BIAS_DIVISOR = 5

_UNSEEN = "the class is in neither the labels nor the decisions on labelled rows"


def sum_by_class(classes: Array, values: Floats, count: int) -> Floats:
    """Add up the last axis of `values` by each entry's class, of `count` classes.

    >>> sum_by_class(np.array([0, 2, 0]), np.array([1.0, 5.0, 2.0]), 3).tolist()
    [3.0, 0.0, 5.0]
    """
    leading = values.shape[:-1]
    lines = math.prod(leading)
    slots = np.arange(lines)[:, None] * count + classes
    sums = np.bincount(slots.ravel(), values.ravel(), lines * count)
    return sums.astype(float, copy=False).reshape(*leading, count)


@dataclass(frozen=True, eq=False)
class Confusion:
    """The true and false positives and negatives of each class against the rest.

    Arrays are indexed [WEIGHT | WEIGHT_SQUARED | ROWS, class]. Rows that abstained are in none.
    """

    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats
    flagged: Floats  # Labelled or not, as are the next two.
    passed: Floats
    abstained: Floats
    # Where a row has one class: the actual class, decided class and measures of each mistake.
    mistakes: tuple[Array, Array, Floats] | None = None

    @cached_property
    def support(self) -> Floats:
        return self.tp + self.fn

    @classmethod
    def of_each_class(cls, decisions: Decisions) -> Self:
        """From what `label_sets.class_decisions` gives."""
        sums = decisions.sums
        measures = np.array([sums.weight, sums.weight_squared, sums.rows])
        by_outcome = np.moveaxis(measures.reshape(*measures.shape[:-1], -1, len(OUTCOMES)), -1, 0)
        tn, fn, unlabelled_passed, fp, tp, unlabelled_flagged = by_outcome
        flagged, passed = tp + fp + unlabelled_flagged, tn + fn + unlabelled_passed
        return cls(tp, fp, fn, tn, flagged, passed, np.zeros_like(tp[..., :1]))

    @classmethod
    def of(cls, decisions: Decisions, classes: int) -> Self:
        """From decisions of one class for each row."""
        sums, actual, decided = decisions.sums, decisions.actual, decisions.decided
        measures, labelled = (
            np.array([sums.weight, sums.weight_squared, sums.rows]),
            decisions.labelled,
        )
        abstained = decisions.abstained
        set_aside = measures[..., abstained].sum(axis=-1, keepdims=True)
        if abstained.any():
            actual, decided, labelled = (
                actual[~abstained],
                decided[~abstained],
                labelled[~abstained],
            )
            measures = measures[..., ~abstained]
        right = actual == decided
        wrong = labelled & ~right
        mistakes = measures[..., wrong]
        tp = sum_by_class(actual[right], measures[..., right], classes)
        fn = sum_by_class(actual[wrong], mistakes, classes)
        fp = sum_by_class(decided[wrong], mistakes, classes)
        tn = tp[..., ::-1] if classes == 2 else _rest(tp + fn, fp)
        flagged = sum_by_class(decided, measures, classes)
        cells = actual[wrong], decided[wrong], mistakes
        return cls(tp, fp, fn, tn, flagged, _rest(flagged), set_aside, cells)


def _rest(parts: Floats, without: Number = 0) -> Floats:
    """For each class, the sum over the others, free of the residue of subtracting weights."""
    rest = parts.sum(axis=-1, keepdims=True) - parts - without
    return np.maximum(rest, 0) * (rest[ROWS] > 0)  # type: ignore[no-any-return]


def precision(c: Confusion) -> Estimate:
    return proportion(c.tp, c.fp, "no labelled row was predicted as the class")


def recall(c: Confusion) -> Estimate:
    return proportion(c.tp, c.fn, "no row is labelled as the class")


def specificity(c: Confusion) -> Estimate:
    return proportion(c.tn, c.fp, "no row is labelled as another class")


def false_positive_rate(c: Confusion) -> Estimate:
    return proportion(c.fp, c.tn, "no row is labelled as another class")


def class_accuracy(c: Confusion) -> Estimate:
    return proportion(c.tp + c.tn, c.fp + c.fn)


def f1(c: Confusion) -> Estimate:
    """Each class's F1. It rises with the proportion tp / (tp + fp + fn), and takes its interval."""
    overlap = proportion(c.tp, c.fp + c.fn, _UNSEEN)._replace(rows=None)
    return overlap.mapped(lambda share: 2 * share / (1 + share))


def mean_f1(c: Confusion, by_support: bool) -> Estimate:
    """The classes' mean F1: plain (macro), or weighted by each class's labelled rows."""
    each = f1(c)
    weights = class_weights(c, by_support)
    mean = _average(each, weights)

    def interval() -> Span:
        """By the delta method, from how far one more row in each cell would move the mean."""
        assert each.interval and c.mistakes
        total, scores = weights.sum(axis=-1, keepdims=True), np.fmax(each.value, 0)
        size, _, rows = c.support + c.tp + c.fp  # F1's denominator.
        shares = weights / total
        slope = np.divide(shares, size, out=np.zeros(size.shape), where=size > 0)
        as_actual = (scores - mean.value[..., None]) * by_support / total
        actual, decided, mistakes = c.mistakes
        loss = slope * scores
        right = as_actual + 2 * (slope - loss)
        wrong = (as_actual - loss)[..., actual] - loss[..., decided]
        missed = sum_by_class(actual, mistakes[WEIGHT_SQUARED] * wrong**2, size.shape[-1])
        variance = dot(c.tp[WEIGHT_SQUARED], right**2) + missed.sum(axis=-1)
        low, high = matched_wilson(mean.value, variance)
        if not by_support:  # The classes' small biases add up where there are many.
            high += dot(shares, 1 / np.maximum(rows, 1)) / _F1_BIAS_DIVISOR
        # That sees no doubt in a class that is always right or always wrong, however few its rows.
        down, up = np.fmax.reduce(shares * np.abs(np.array(each.interval()) - scores), axis=-1)
        # Nor in a sample without a mistake.
        counts = c.support.sum(axis=-1)
        low = np.fmin(low, wilson(1.0, counts[WEIGHT] ** 2 / counts[WEIGHT_SQUARED])[0])
        return np.fmin(low, mean.value - down), np.fmax(high, mean.value + up)

    return mean._replace(interval=interval)


def f_score(tp: Floats, fp: Floats, fn: Floats, beta: float) -> Floats:
    """The harmonic mean of precision and recall, with recall mattering `beta` times as much.

    >>> f_score(tp=np.array([6.0]), fp=np.array([4.0]), fn=np.array([0.0]), beta=1).tolist()
    [0.75]
    """
    return (1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp)


def f_beta(c: Confusion, beta: float) -> Estimate:
    return Estimate(f_score(c.tp[WEIGHT], c.fp[WEIGHT], c.fn[WEIGHT], beta), _UNSEEN)


def prevalence(c: Confusion) -> Estimate:
    return proportion(c.support, c.fp + c.tn)


def flag_rate(c: Confusion) -> Estimate:
    return proportion(c.flagged, c.passed + c.abstained, "there are no rows")


def abstain_rate(c: Confusion) -> Estimate:
    return proportion(c.abstained[..., 0], c.flagged.sum(axis=-1), "there are no rows")


def accuracy(c: Confusion) -> Estimate:
    return proportion(c.tp.sum(axis=-1), c.fn.sum(axis=-1))


def error_rate(c: Confusion) -> Estimate:
    return proportion(c.fn.sum(axis=-1), c.tp.sum(axis=-1))


def majority_baseline(c: Confusion) -> Estimate:
    support = c.support[WEIGHT]
    return Estimate(support.max(axis=-1) / support.sum(axis=-1))


def balanced_accuracy(c: Confusion) -> Estimate:
    return _average(recall(c), c.support[WEIGHT] > 0)


def mean_of(metric: Callable[[Confusion], Estimate], c: Confusion, by_support: bool) -> Estimate:
    return _average(metric(c), class_weights(c, by_support))


def class_weights(c: Confusion, by_support: bool) -> Array:
    """Each class's part in an average. One that is in no label and no decision has none."""
    return c.support[WEIGHT] if by_support else c.support[ROWS] + c.fp[ROWS] > 0  # type: ignore[no-any-return]


def _average(per_class: Estimate, weights: Array) -> Estimate:
    terms = np.fmax(per_class.value, 0)  # An undefined term counts 0.
    return Estimate((terms * weights).sum(axis=-1) / weights.sum(axis=-1))


def mcc(c: Confusion) -> Estimate:
    """Matthews correlation, in its form for any number of classes (Gorodkin, 2004)."""
    tp, fp, fn, tn = _shares(c)
    spread = np.sqrt(dot(tp + fp, fn + tn)) * np.sqrt(dot(tp + fn, fp + tn))
    undefined = "it needs two classes among the labels, and two among their decisions"
    return Estimate((dot(tp, tn) - dot(fp, fn)) / spread, undefined)


def kappa(c: Confusion) -> Estimate:
    """The agreement of labels and decisions beyond what chance would give (Cohen, 1960)."""
    tp, fp, fn, tn = _shares(c)
    undefined = "it needs two classes among the labels and their decisions"
    return Estimate((dot(tp, tn) - dot(fp, fn)) / dot(tp + fn, fn + tn), undefined)


def _shares(c: Confusion) -> Floats:
    counts = np.array([c.tp[WEIGHT], c.fp[WEIGHT], c.fn[WEIGHT], c.tn[WEIGHT]])
    return counts / c.support[WEIGHT].sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def cells(decisions: Decisions, classes: int) -> tuple[Array, Array, Floats]:
    """The actual class, decided class and weight of each occupied cell, listed once."""
    labelled = decisions.labelled & ~decisions.abstained
    numbers = decisions.actual[labelled] * classes + decisions.decided[labelled]
    distinct, index = np.unique(numbers, return_inverse=True)
    weights = np.bincount(index, decisions.sums.weight[labelled]).astype(float, copy=False)
    return distinct // classes, distinct % classes, weights
