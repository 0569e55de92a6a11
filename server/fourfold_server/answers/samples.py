"""From a slice's tallies to the sample that its metrics are taken of."""

from dataclasses import replace

from fourfold_server.metrics.outcomes import Outcomes, outcomes_of
from fourfold_server.metrics.sample import MetricOptions, Sample, Segments
from fourfold_server.query.result import Result, SlicedTally

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def sample_of(
    result: Result,
    rows: SlicedTally,
    options: MetricOptions,
    reference: Sample | str | None = None,
    segments: Segments | None = None,
) -> Sample:
    """The mature rows with what their labels can show, and all rows for what needs no labels."""
    options = with_status(options, result)
    mature, due, all_rows = rows.for_labels, "", None
    served = None if rows is result.served else result.served.for_labels.tally
    outcomes = outcomes_of(mature.tally, options.observation, served, mature.clash)
    outcomes = Outcomes(blind=rows.blind) if rows.blind else outcomes
    if rows.mature_rows or outcomes.estimates:
        all_rows = Sample(rows.tally, options, reference, segments, rows.clash)
    if rows.mature_rows:
        due = (
            f"no row is older than the label delay of {label_delay(result)}, so labels are still "
            "due; select older rows, or pass `early` to use the labels so far"
        )
    return Sample(mature.tally, options, reference, segments, mature.clash, outcomes, all_rows, due)


def with_status(options: MetricOptions, result: Result) -> MetricOptions:
    has_had = result.status.HasField("last_label_time")
    return (
        options if options.has_had_labels == has_had else replace(options, has_had_labels=has_had)
    )


def label_delay(result: Result) -> str:
    """Like "30d"."""
    delay = result.monitor.label_delay.seconds
    return next(f"{delay // size}{unit}" for unit, size in _UNITS.items() if not delay % size)
