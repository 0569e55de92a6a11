"""Scores against those of a reference. None of this needs labels on the selected rows."""

from dataclasses import dataclass

import numpy as np

from fourfold_server.metrics.calibration import TENTHS
from fourfold_server.metrics.estimate import Estimate, Number, Undefined, dot
from fourfold_server.metrics.resampling import Draw
from fourfold_server.metrics.scores import Scores, joined, running_sum
from fourfold_server.store_format import NEGATIVE, POSITIVE
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.histogram import Histogram
from fourfold_server.tally.table import Sums

PSI_MIN_ROWS = 100  # With fewer, chance alone passes the usual warning level of 0.1.
TOO_FEW_FOR_PSI = f"it needs {PSI_MIN_ROWS} rows with scores, here and in the reference"
MIN_REFERENCE_LABELS = 10  # Of each class.

_EMPTY_SHARE = 1e-4  # Stands in for the share of an empty band, whose logarithm is infinite.
# Quantiles of each class at which calibration bands are cut: finest at the top, where flags are.
_STEPS = np.concatenate([np.arange(1, 40) / 40, [0.99, 0.995, 0.998, 0.999]])
_NO_WEIGHT = "the rows have no weight"


@dataclass(frozen=True)
class Bands:
    """The selected rows and the reference's in the same bands of score, as [outcome, band]."""

    current: Sums
    reference: Sums

    @classmethod
    def of(cls, current: Histogram, reference: Histogram, cuts: Floats) -> Bands:
        # Cuts on edges of the coarser bins split no bin of either histogram.
        coarseness = max(current.coarseness, reference.coarseness)
        cuts = np.unique(reference.snapped(cuts, coarseness))
        return cls(_banded(current, cuts), _banded(reference, cuts))

    def resampled(self, draw: Draw) -> Bands:
        return Bands(draw.of(self.current), draw.of(self.reference))


def _banded(histogram: Histogram, cuts: Floats) -> Sums:
    limits = np.concatenate([[0], np.searchsorted(histogram.edges, cuts), [len(histogram.edges)]])
    occupied = limits[1:] > limits[:-1]
    sums = {}
    for name, array in joined(histogram.sums, limits[:-1][occupied]).arrays.items():
        sums[name] = np.zeros((3, len(occupied)))
        sums[name][:, occupied] = array
    return Sums(sums)


def decile_bands(current: Histogram, reference: Histogram) -> Bands | None:
    """Both sets of rows in the bands that hold a tenth of the reference each, if enough."""
    if min(current.sums.rows.sum(), reference.sums.rows.sum()) < PSI_MIN_ROWS:
        return None
    weight = reference.sums.weight.sum(axis=0)
    running = np.cumsum(weight)
    bins = np.minimum(np.searchsorted(running, running[-1] * TENTHS, "right"), len(weight) - 1)
    # A score that fills a decile by itself gets a band to itself.
    heavy = bins[weight[bins] > running[-1] / 10]
    above = np.nextafter(reference.upper_limits[heavy], np.finfo(float).max)
    return Bands.of(current, reference, np.concatenate([reference.edges[bins], above]))


def psi(bands: Bands) -> Estimate:
    """The population stability index: the sum over bands of (p - q) ln(p / q).

    Here p and q are a band's shares of the selected rows and of the reference.

    >>> now, then = Sums({"rows": np.array([[80.0, 20.0]])}), Sums({"rows": np.ones((1, 2))})
    >>> round(float(psi(Bands(now, then)).value), 3)
    0.416
    """

    def shares(sums: Sums) -> Floats:
        weight = sums.weight.sum(axis=0)
        return np.maximum(weight / weight.sum(axis=-1, keepdims=True), _EMPTY_SHARE)

    now, then = shares(bands.current), shares(bands.reference)
    return Estimate(dot(now - then, np.log(now / then)), _NO_WEIGHT)


def calibration_bands(current: Histogram, histogram: Histogram) -> Bands:
    """Narrow bands that each hold some of the reference's labelled rows."""
    reference = Scores(histogram.sums, exact=False)
    if not (reference.effective_rows >= MIN_REFERENCE_LABELS).all():
        raise Undefined(
            f"the reference needs {MIN_REFERENCE_LABELS} positive and {MIN_REFERENCE_LABELS} "
            "negative labels on rows with scores"
        )
    falling = histogram.edges[::-1]
    rates = reference.recall, reference.false_positive_rate
    bins = np.concatenate([np.searchsorted(rate, 1 - _STEPS) - 1 for rate in rates])
    lowest = np.flatnonzero(reference.positives + reference.negatives)[-1]
    return Bands.of(current, histogram, falling[bins[bins < lowest]])


def _expected(bands: Bands) -> tuple[Floats, Floats]:
    """By falling score, the positives and negatives that the reference's rates lead one to expect.

    Labels on the selected rows are ignored, because the first to arrive are no fair sample.
    """
    positives, negatives = bands.reference.weight[POSITIVE], bands.reference.weight[NEGATIVE]
    labelled = positives + negatives
    # A band that has no labels, as may happen in a resample, takes the rate of the next below.
    source = np.maximum.accumulate(np.arange(labelled.shape[-1]) * (labelled > 0), axis=-1)
    rate = np.nan_to_num(np.take_along_axis(positives / labelled, source, axis=-1))
    weight = bands.current.weight.sum(axis=0)
    return (weight * rate)[..., ::-1], (weight * (1 - rate))[..., ::-1]


def estimated_roc_auc(bands: Bands) -> Estimate:
    """The AUC to expect, if each score means what it meant in the reference."""
    positives, negatives = _expected(bands)
    wins = dot(negatives, np.cumsum(positives, axis=-1) - positives / 2)
    return Estimate(
        wins / positives.sum(axis=-1) / negatives.sum(axis=-1),
        "the reference has only one class at these scores",
    )


def _expected_outcomes(bands: Bands, flag_rate: Number) -> tuple[Number, Number, Number]:
    """True positives, flagged rows and positives, if the flagged rows are the highest scored."""
    positives, negatives = _expected(bands)
    above = running_sum(weight := positives + negatives)
    flagged = np.asarray(flag_rate * above[..., -1])
    share = np.nan_to_num((flagged[..., None] - above[..., :-1]) / weight).clip(0, 1)
    return dot(positives, share), flagged, positives.sum(axis=-1)


def estimated_precision(bands: Bands, flag_rate: Number) -> Estimate:
    tp, flagged, _ = _expected_outcomes(bands, flag_rate)
    return Estimate(tp / flagged, "no row is flagged")


def estimated_recall(bands: Bands, flag_rate: Number) -> Estimate:
    tp, _, positives = _expected_outcomes(bands, flag_rate)
    return Estimate(tp / positives, "the reference has no positives at these scores")
