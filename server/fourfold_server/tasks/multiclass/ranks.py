"""Top-k accuracy. Each labelled row is counted by its true class's rank, so any k can be read."""

from collections.abc import Sequence

import numpy as np

from fourfold_server.metrics.decided import NO_SCORES
from fourfold_server.metrics.estimate import Estimate, NotApplicable, Undefined, proportion
from fourfold_server.metrics.sample import Sample
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.table import Sums

DEFAULT_TOP_K = (2, 3, 5, 10)
_UNSCORED = 0  # The rank of a class that a row has no score for. It is in no top k.


def ranks_of_labels(scores: Floats, actual: Array, classes: Sequence[str]) -> Array:
    """The place of each row's true class among its scores, from 1.

    As in scikit-learn, a tie goes to the class that sorts last.

    >>> scores = np.array([[0.2, 0.5, 0.3], [0.4, 0.4, 0.2]])
    >>> ranks_of_labels(scores, np.array([0, 0]), "abc").tolist()
    [3, 2]
    """
    places = actual.astype(np.intp) * len(scores) + np.arange(len(scores))
    own = scores.ravel(order="F").take(places)[:, None]
    ranks = (scores >= own).sum(axis=1, dtype=np.int16)  # 0 where `own` is NaN.
    if np.count_nonzero(equal := scores == own) > np.count_nonzero(ranks):
        in_order = sorted(range(len(classes)), key=lambda number: _sort_key(classes[number]))
        place = np.argsort(in_order)
        ranks -= (equal & (place < place[actual][:, None])).sum(axis=1, dtype=np.int16)
    return ranks


def _sort_key(name: str) -> tuple[int, str]:
    """Whole numbers sort as numbers, before all other names."""
    return (len(name) if name.isdecimal() else 1 << 31), name


def top_k_accuracy(k: int, s: Sample) -> Estimate:
    """The share of labelled rows whose true class has one of the `k` highest scores."""
    tally, entries = s.tally, s.tally.parts["ranks"]
    if k >= len(s.options.classes) and k not in s.options.cutoffs:
        raise NotApplicable(f"the monitor has no more than {k} classes")
    if tally.predictions and not any(len(histogram.edges) for histogram in tally.histograms):
        raise NotApplicable(NO_SCORES)
    sums, rank = Sums.of(entries), entries.full("rank")
    if entries.full("rows").sum() != tally.labelled:
        raise Undefined(
            "some labelled rows have no scores, were labelled by silence, or were counted by "
            "release 0.1.0; select rows that have scores and labels of their own"
        )
    measures = np.array([sums.weight, sums.weight_squared, sums.rows])
    is_hit = (rank != _UNSCORED) & (rank <= k)
    return proportion(measures[:, is_hit].sum(axis=1), measures[:, ~is_hit].sum(axis=1))
