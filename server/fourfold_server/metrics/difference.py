"""How a metric differs between two independent samples."""

import math

from fourfold_server.metrics.estimate import Z95, difference_interval
from fourfold_server.metrics.evaluation import MetricValue


def difference(baseline: MetricValue, candidate: MetricValue) -> tuple[MetricValue, float | None]:
    """Candidate minus baseline, and a p-value that is under 0.05 if the interval excludes 0."""
    if baseline.value is None:
        return MetricValue(None, undefined=f"in the baseline, {baseline.undefined}"), None
    if candidate.value is None:
        return MetricValue(None, undefined=f"in the candidate, {candidate.undefined}"), None
    value, bounds = candidate.value - baseline.value, None
    if baseline.bounds and candidate.bounds:
        bounds = candidate.bounds[0] - baseline.bounds[1], candidate.bounds[1] - baseline.bounds[0]
    if not (baseline.interval and candidate.interval):
        return MetricValue(value, None, bounds), None
    span = difference_interval(
        candidate.value, candidate.interval, baseline.value, baseline.interval
    )
    low, high = float(span[0]), float(span[1])
    error = (value - low if value > 0 else high - value) / Z95
    p_value = math.erfc(abs(value) / error / math.sqrt(2)) if error else None
    return MetricValue(value, (low, high), bounds), p_value if value else 1.0
