"""A quick look at the AUC of every segment, to tell which few are worth an exact one."""

import numpy as np

from fourfold_server.metrics.estimate import dot
from fourfold_server.metrics.scores import running_sum
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.table import Table


def shortfalls(scores: Table, rank: Array, segment: Array, gap: float, fewest_rows: int) -> Floats:
    """By how many standard errors each segment's AUC is more than `gap` below that of all rows.

    `scores` counts rows by `of_class` and `outcome`. Each entry has the `rank` of its bin and its
    `segment`. The AUC is the mean over classes, and the error is about its least plausible size.
    """
    classes, of_class = np.unique(scores.full("of_class"), return_inverse=True)
    shape = segment.max() + 1, len(classes), 2, rank.max() + 1
    slots = np.ravel_multi_index((segment, of_class, scores.full("outcome"), rank), shape)
    counts = np.bincount(slots, scores.full("rows"), np.prod(shape)).reshape(shape)
    pooled, _ = _mean_aucs(counts.sum(axis=0, keepdims=True))
    own, rarer_rows = _mean_aucs(counts)
    error = np.sqrt(np.maximum(own * (1 - own), 0.01) / rarer_rows) / 3
    return np.where(rarer_rows >= fewest_rows, (pooled - gap - own) / error, -np.inf)


def _mean_aucs(counts: Floats) -> tuple[Floats, Floats]:
    """From counts as [segment, class, outcome, bin]: the AUCs, and the rows that limit them."""
    negatives, positives = counts[:, :, 0], counts[:, :, 1]
    below = running_sum(negatives)
    sizes = np.array([positives.sum(axis=-1), below[..., -1]])
    aucs = dot(positives, below[..., :-1] + negatives / 2) / sizes.prod(axis=0)
    return np.nansum(aucs, axis=1) / np.isfinite(aucs).sum(axis=1), sizes.min(axis=0).sum(axis=1)
