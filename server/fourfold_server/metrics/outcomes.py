"""What a tally's labels can show: all that they say, that and estimates, or less than they say."""

from dataclasses import dataclass
from typing import NamedTuple

from fourfold_server.metrics import decided, hidden
from fourfold_server.metrics.hidden import Gap
from fourfold_server.metrics.label_bias import (
    Blind,
    only_flagged_rows,
    only_positives,
    sign_in_numbers,
    sign_in_sets,
    sign_of_bias,
    unfair_sample,
)
from fourfold_server.metrics.memo import remembered
from fourfold_server.store_format import UNLABELLED
from fourfold_server.tally.tally import Tally

_UNRECORDED = Blind(
    "silence cannot tell which of these rows had their outcome hidden, as some were counted "
    "without the decision that was acted on; log each row with its `threshold` or `predicted`, and "
    "select the rows from then on"
)
_OF_SHADOWS = Blind(
    "the served version's decisions hid some outcomes, which a shadow's scores cannot estimate; "
    "tag a random hold-out that is never acted on as a segment, and select that"
)


@dataclass(frozen=True)
class Observation:
    """What a monitor declares about how its outcomes come to be known."""

    is_trusted: bool = True  # Its labels are taken as they come.
    hiding_decision: int | None = None
    silent_class: int | None = None
    label_sets: tuple[str, ...] = ()  # The classes, if each is decided on its own.
    has_classes: bool = True  # Otherwise a label is a number.


class Outcomes(NamedTuple):
    estimates: hidden.Estimated | None = None
    blind: Blind | None = None

    @property
    def gap(self) -> Gap | None:
        return self.estimates.gap if self.estimates else None


def outcomes_of(
    tally: Tally, observation: Observation, served: Tally | None, clash: str
) -> Outcomes:
    """`served` are the served rows that these are part of or shadows of, unless they are those."""
    if observation.is_trusted or not tally.labelled:
        return Outcomes()
    if observation.has_classes and not observation.label_sets:
        sent = served or tally
        if queue := remembered(sent, only_flagged_rows, (), lambda: only_flagged_rows(sent)):
            return Outcomes(blind=Blind(queue.reason) if tally.shadows else queue)
    is_complete = tally.labelled == tally.predictions and observation.silent_class is None
    # Complete labels show no bias, but sets of classes may still show that rows were never sent.
    if is_complete and observation.hiding_decision is None and not observation.label_sets:
        return Outcomes()
    own = remembered(
        tally, outcomes_of, (observation, clash), lambda: _judged(tally, observation, clash)
    )
    if served is None:
        return own
    if observation.hiding_decision is not None:
        hides = tally.shadows and served.labelled < served.predictions
        return Outcomes(blind=_OF_SHADOWS) if hides else own
    # A part may be too small to show the sign that the whole does.
    if own.blind or is_complete:
        return own
    whole = outcomes_of(served, observation, None, clash).blind
    return Outcomes(blind=Blind(whole.reason) if whole and tally.shadows else whole)


def _judged(tally: Tally, observation: Observation, clash: str) -> Outcomes:
    if classes := observation.label_sets:
        return Outcomes(blind=sign_in_sets(tally, classes))
    if not observation.has_classes:
        return Outcomes(blind=sign_in_numbers(tally.histograms[0]))
    histogram, stand = tally.histograms[0], decided.stand_as_made(tally)
    unlabelled = tally.predictions - tally.labelled
    if blind := only_positives(tally.decisions):
        return Outcomes(blind=blind)
    if observation.hiding_decision is None:
        scores = histogram if len(histogram.edges) and not clash else None
        decisions = tally.decisions if stand else None
        return Outcomes(blind=sign_of_bias(decisions, scores, observation.silent_class))
    is_recorded = stand and histogram.sums.rows[UNLABELLED].sum() <= unlabelled
    if observation.silent_class is not None and not (is_recorded or tally.shadows):
        return Outcomes(blind=_UNRECORDED)
    if not unlabelled:
        return Outcomes()
    if clash:
        return Outcomes(blind=Blind(f"hidden outcomes cannot be estimated, as {clash}"))
    if blind := unfair_sample(tally.decisions, histogram, observation.hiding_decision):
        return Outcomes(blind=blind)
    estimates = hidden.estimated(tally, observation.hiding_decision)
    if not (estimates.gap or estimates.unknown_decisions):
        return Outcomes(estimates)
    rows = "one side of the decision"
    if gap := estimates.gap:
        low, high = sorted(histogram.sign * score for score in (gap.low, gap.high))
        rows = f"the {gap.rows:,.0f} rows that score from {low:.4g} to {high:.4g}"
    sample = "let a random hold-out of them through, and log it with that decision"
    if not observation.hiding_decision:
        sample = "label a random audit sample of them"
    observed = frozenset({0, 1} - estimates.unknown_decisions)
    return Outcomes(estimates, Blind(f"no outcome was observed for {rows}; {sample}", observed))
