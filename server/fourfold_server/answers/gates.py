"""Judges gates: whether a metric keeps its limits, on enough rows to tell."""

from collections.abc import Iterable, Sequence

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.formulas import Formulas
from fourfold_server.errors import Invalid
from fourfold_server.metrics.estimate import ROUNDING
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.tasks.task import put_value

DEFAULT_MIN_SUPPORT = 30  # Rows. With fewer, one row moves a rate by more than three points.

_WORST_LAST = [pb.VERDICT_PASS, pb.VERDICT_TOO_LITTLE_DATA, pb.VERDICT_FAIL]


def put_gates(
    out: pb.Slice, gates: Sequence[pb.Gate], formulas: Formulas, evaluation: Evaluation
) -> None:
    """Add each gate's result to the slice, and the worst of their verdicts."""
    for gate in gates:
        formula, metric = formulas.find(gate.metric), formulas.value(gate.metric, evaluation)
        support = 0 if isinstance(formula, Invalid) else evaluation.support(formula)
        result = out.gates.add(
            gate=gate, verdict=_verdict(gate, metric.value, support), support=support
        )
        put_value(result.value, metric)
    if gates:
        out.verdict = worst(result.verdict for result in out.gates)


def worst(verdicts: Iterable[pb.Verdict.ValueType]) -> pb.Verdict.ValueType:
    return max(verdicts, key=_WORST_LAST.index)


def _verdict(gate: pb.Gate, value: float | None, support: float) -> pb.Verdict.ValueType:
    least = gate.min_support if gate.HasField("min_support") else DEFAULT_MIN_SUPPORT
    if value is None or support < least:
        return pb.VERDICT_TOO_LITTLE_DATA
    slack = ROUNDING * abs(value)  # So that 3/5, however it was summed, passes a limit of 0.6.
    too_low = gate.HasField("at_least") and value + slack < gate.at_least
    too_high = gate.HasField("at_most") and value - slack > gate.at_most
    return pb.VERDICT_FAIL if too_low or too_high else pb.VERDICT_PASS
