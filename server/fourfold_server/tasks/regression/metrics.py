"""A regression monitor's metrics. An error is the prediction minus the true value."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from functools import partial

import numpy as np

from fourfold_server.metrics.catalogue import COVERAGE, PSI
from fourfold_server.metrics.estimate import Z95, Estimate, NotApplicable, Number, Undefined
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.metric import ANY_NUMBER, NOT_NEGATIVE, Direction, Metric, cost_metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.tally import exact
from fourfold_server.tasks.regression.counts import ERRORS, PREDICTIONS, RELATIVE_ERRORS
from fourfold_server.tasks.regression.intervals import End, Spread, mean_of, quantile, with_ends
from fourfold_server.tasks.regression.sums import Term

_NO_VARIANCE = Fraction(1, 10**31)  # As a share of the mean square: truths differ by under an ulp.
_QUANTILES = (50, 90, 95, 99)


def _sums(s: Sample) -> Mapping[int, Fraction]:
    sums = remembered(
        s.tally, Term, None, lambda: defaultdict(Fraction, exact.totals(s.tally.parts["exact"]))
    )
    if not (s.tally.labelled and sums[Term.WEIGHT] > 0):
        raise Undefined("no rows have labels")
    return sums


def _mean(s: Sample, term: Term) -> Number:
    sums = _sums(s)
    return np.float64(sums[term] / sums[Term.WEIGHT])


def _errors(s: Sample, under: float = 1, over: float = 1) -> Spread:
    return Spread.of(s.tally.histograms[ERRORS], under, over)


def _mae(s: Sample) -> Estimate:
    return mean_of(_mean(s, Term.ABSOLUTE_ERROR), lambda: _errors(s))


def _bias(s: Sample) -> Estimate:
    return mean_of(_mean(s, Term.ERROR), lambda: _errors(s, under=-1))


def _mse(s: Sample) -> Estimate:
    def squares() -> Spread:
        errors = _errors(s)
        return errors._replace(values=errors.values**2)

    return mean_of(_mean(s, Term.SQUARED_ERROR), squares)


def _rmse(s: Sample) -> Estimate:
    return _mse(s).mapped(lambda square: np.sqrt(np.maximum(square, 0)))


def _mape(s: Sample) -> Estimate:
    value, histogram = _mean(s, Term.RELATIVE_ERROR), s.tally.histograms[RELATIVE_ERRORS]
    if zeros := s.tally.labelled - histogram.sums.rows.sum():
        raise Undefined(
            f"the true value is 0 in {zeros:,.0f} of the rows, so their error is no share of it; "
            "use mae, or tag such rows with a segment and leave it out"
        )
    return mean_of(value, lambda: Spread.of(histogram))


def _r2(s: Sample) -> Estimate:
    sums, mse = _sums(s), _mse(s)
    variation = sums[Term.SQUARED_TRUTH] - sums[Term.TRUTH] ** 2 / sums[Term.WEIGHT]
    if variation <= _NO_VARIANCE * sums[Term.SQUARED_TRUTH]:
        raise Undefined("the true values are all the same, so there is no variance to explain")
    variance = np.float64(variation / sums[Term.WEIGHT])
    unexplained = np.float64(mse.value) / variance

    def ends() -> tuple[End, End]:
        """Of a ratio of two means, on a log scale. They rise together, so this errs wide."""
        assert mse.interval and mse.anchors
        predictions, errors = Spread.of(s.tally.histograms[PREDICTIONS]), _errors(s, under=-1)
        (low, high), doubt = mse.interval(), Z95 * _relative_error_of_variance(predictions, errors)
        up = np.hypot(np.log(high / mse.value), doubt)
        down = np.hypot(1 - low / mse.value, doubt)
        least = End(unexplained * np.exp(-down) * max(1 - down**2, 0), unexplained)
        if (capped := mse.anchors()[0]) < mse.value:
            floor = _least_unexplained(End(low, capped), variance, predictions, errors)
            least = floor if least.limit < floor.limit <= unexplained else least
        return End(1 - unexplained * np.exp(up), value), End(1 - least.limit, 1 - least.anchor)

    return with_ends(value := 1 - unexplained, ends)


def _least_unexplained(mse: End, variance: Number, predictions: Spread, errors: Spread) -> End:
    """A bound on 1 - r2 that wild rows do not loosen, from that on the winsorised squared error.

    A wild label inflates the true values' variance too, but its excess error d adds at most d to
    their deviation. With t the deviation of the predictions plus that of the winsorised errors, the
    ratio is at least (mse + d²) / (t + d)², which is never below mse / (mse + t²).
    """
    tame = errors.winsorised()
    wider = np.exp(Z95 * _relative_error_of_variance(predictions.winsorised(), tame))
    deviation = sum(
        np.sqrt(each.mean((each.values - each.mean(each.values)) ** 2))
        for each in (predictions, tame)
    )

    def ratio(square: Number, factor: Number) -> Number:
        return square / min(factor * variance, square + factor * deviation**2)

    return End(ratio(max(mse.limit, 0), wider), ratio(mse.anchor, 1))


def _relative_error_of_variance(predictions: Spread, errors: Spread) -> Number:
    """That of the true values, each taken as a prediction less an independent error."""
    spreads = predictions, errors
    squares = [(each.values - each.mean(each.values)) ** 2 for each in spreads]
    variances = [each.mean(square) for each, square in zip(spreads, squares, strict=True)]
    of_variance = 4 * variances[0] * variances[1] / spreads[0].rows
    for each, square, variance in zip(spreads, squares, variances, strict=True):
        of_variance += (
            each.weight_squared * (square - variance) ** 2
        ).sum() / each.weight.sum() ** 2
    return np.sqrt(of_variance) / sum(variances)


def _expected_cost(s: Sample) -> Estimate:
    if s.options.unit_costs is None:
        raise NotApplicable("no costs are declared or passed")
    sums, (over, under) = _sums(s), s.options.unit_costs
    above = (sums[Term.ABSOLUTE_ERROR] + sums[Term.ERROR]) / 2
    spent = Fraction(over) * above + Fraction(under) * (sums[Term.ABSOLUTE_ERROR] - above)
    value = np.float64(spent / sums[Term.WEIGHT])
    return mean_of(value, lambda: _errors(s, under, over))


def _cost(s: Sample) -> Estimate:
    return _expected_cost(s).mapped(lambda mean: mean * float(_sums(s)[Term.WEIGHT]))


def _error_quantile(share: float, s: Sample) -> Estimate:
    # The rows beyond it are what it rests on, but the median needs no more rows than a mean does.
    found = quantile(s.tally.histograms[ERRORS], share)
    return found._replace(rows=lambda: np.floor(s.tally.labelled * min(10 * (1 - share), 1) + 1e-9))


_error = partial(Metric, direction=Direction.LOWER, range=NOT_NEGATIVE, resamples=False)

# fmt: off
_ERRORS = (
    _error("mae", "Mean absolute error.", _mae),
    _error("rmse", "The root of the mean squared error.", _rmse),
    _error("r2", "The share of the true values' variance that the predictions explain.",
           _r2, direction=Direction.HIGHER, range=(-np.inf, 1.0)),
    _error("bias", "The mean of the prediction minus the true value.",
           _bias, direction=Direction.NEITHER, range=ANY_NUMBER),
    _error("mape", "The mean absolute error as a share of the true value; 0.1 is 10%.", _mape),
    *(_error(f"absolute_error_p{percent}", f"The error that {percent}% of rows keep within.",
             partial(_error_quantile, percent / 100), is_smooth=False) for percent in _QUANTILES),
)

_COSTS = (
    cost_metric("cost", "Regression: the total cost of the units over and under.",
                _cost, is_count=True, resamples=False),
    cost_metric("expected_cost", "Regression: that cost for each labelled row.",
                _expected_cost, resamples=False),
)
# fmt: on

SECTIONS = {"Errors": _ERRORS, "Costs": _COSTS, "Before labels arrive": (COVERAGE, PSI)}
