"""The data for a chart of predicted against actual."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.calibration import middles
from fourfold_server.metrics.estimate import Undefined
from fourfold_server.metrics.sample import Sample
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tasks.regression.counts import OVER, PREDICTIONS, SCALE, UNDER

_MOST_BANDS = 50


def prediction_bands(sample: Sample, count: int) -> list[pb.PredictionBand]:
    """The mature rows in bands of about equal weight. Rows of one prediction stay together."""
    histogram = sample.tally.histograms[PREDICTIONS]
    sums = histogram.sums
    if not len(used := np.flatnonzero(sums.weight.sum(axis=0))):
        raise Undefined(sample.due or "there are no rows")
    if sample.blind:
        raise Undefined(sample.blind.reason)
    weight, count = sums.weight[:, used], min(count, _MOST_BANDS)
    running = np.cumsum(weight.sum(axis=0))
    cuts = np.searchsorted(running, running[-1] * np.arange(count) / count, "right")
    bands = []
    for bins in np.split(used, np.unique(cuts)[1:]):
        of_bins = sums.weight[:UNLABELLED, bins].sum(axis=0)
        band = pb.PredictionBand(
            low=histogram.edges[bins[0]] / SCALE,
            high=histogram.upper_limits[bins[-1]] / SCALE,
            labelled=of_bins.sum(),
            unlabelled=sums.weight[UNLABELLED, bins].sum(),
        )
        if band.labelled:
            over, under = sums["error"][[OVER, UNDER]][:, bins].sum(axis=1) / SCALE / band.labelled
            band.mean_predicted = np.average(middles(histogram)[bins], weights=of_bins) / SCALE
            band.mean_actual, band.mae = band.mean_predicted - (over - under), over + under
        bands.append(band)
    return bands
