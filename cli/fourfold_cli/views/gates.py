"""Gates and their verdicts."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import Cell, bullets, count, figure, period, plural, table, text, word
from fourfold_cli.views.layout import ROW_LIMIT, coverage, sections, slice_name, title

STYLES = {pb.VERDICT_PASS: "green", pb.VERDICT_FAIL: "bold red"}


def verdict(value: pb.Verdict.ValueType) -> Text:
    return text(word(pb.Verdict.Name(value)), STYLES.get(value, "yellow"))


def condition(gate: pb.Gate) -> str:
    if gate.HasField("at_least") and gate.HasField("at_most"):
        return f"{gate.at_least:.15g} <= {gate.metric} <= {gate.at_most:.15g}"
    if gate.HasField("at_least"):
        return f"{gate.metric} >= {gate.at_least:.15g}"
    return f"{gate.metric} <= {gate.at_most:.15g}"


def gate_table(results: Sequence[tuple[str, pb.GateResult]]) -> Table:
    """Each result comes with the name of its slice, which is empty for all the rows."""
    rows: list[list[Cell]] = [
        [
            f"{name}: {condition(result.gate)}" if name else condition(result.gate),
            figure(result.value),
            count(result.support),
            verdict(result.verdict),
        ]
        for name, result in results
    ]
    return table(["gate", "value", "support", "verdict"], rows, left=(0, 3))


def render_check(
    request: pb.GetReportRequest, response: pb.GetReportResponse, worst: pb.Verdict.ValueType
) -> RenderableType:
    total = response.total
    unmet = [
        (slice_name(request, part), result)
        for part in response.slices
        for result in part.gates
        if result.verdict != pb.VERDICT_PASS
    ]
    unmet.sort(key=lambda named: named[1].verdict != pb.VERDICT_FAIL)
    reasons = [f"{r.gate.metric}: {r.value.undefined}" for r in total.gates if r.value.undefined]
    if len(unmet) > ROW_LIMIT:
        reasons.append(f"{len(unmet) - ROW_LIMIT:,} more gates of slices do not pass; see --json")
    if response.slices and not unmet:
        reasons.append(f"Every gate also passes in {plural(len(response.slices), 'slice')}.")
    return sections(
        [
            Group(
                title(request.selection, period(total.start, total.end)),
                text(coverage(total, response.kind)),
            ),
            gate_table([("", result) for result in total.gates] + unmet[:ROW_LIMIT]),
            bullets(reasons) if reasons else None,
            Text.assemble("Verdict: ", verdict(worst)),
        ]
    )
