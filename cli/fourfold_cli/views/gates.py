"""Gates and their verdicts."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import Cell, bullets, count, figure, period, plural, table, text, word
from fourfold_cli.views.layout import (
    ROW_LIMIT,
    basis,
    coverage,
    has_periods,
    sections,
    slice_name,
    title,
)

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
    rows: list[list[Cell]] = []
    for name, result in results:
        where = name or " ".join(f"{key}={value}" for key, value in result.segments.items())
        gate = f"{where}: {condition(result.gate)}" if where else condition(result.gate)
        rows.append([gate, figure(result.value), count(result.support), verdict(result.verdict)])
    return table(["gate", "value", "support", "verdict"], rows, left=(0, 3))


def reasons(results: Sequence[pb.GateResult]) -> list[str]:
    """Why some gates have too little data."""
    return [f"{result.gate.metric}: {result.reason}" for result in results if result.reason]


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
    notes, by = reasons(total.gates), [] if has_periods(request) else request.by
    own = [("", r) for r in total.gates if not (r.segments and [*r.segments] == by)]
    if len(unmet) > ROW_LIMIT:
        notes.append(f"{len(unmet) - ROW_LIMIT:,} more gates of slices do not pass; see --json")
    if any(part.gates for part in response.slices) and not unmet and worst == pb.VERDICT_PASS:
        notes.append(f"Every gate also passes in {plural(len(response.slices), 'slice')}.")
    return sections(
        [
            Group(
                title(request.selection, period(total.start, total.end)),
                text(coverage(total, response.kind)),
                *basis(total),
            ),
            gate_table(own + unmet[:ROW_LIMIT]),
            bullets(notes) if notes else None,
            Text.assemble("Verdict: ", verdict(worst)),
        ]
    )
