"""A report: the metrics to read first, the verdicts and findings, and then the detail."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import click
from rich.console import Group, RenderableType
from rich.text import Text

from fourfold.results import Slice
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli import terminal
from fourfold_cli.terminal import Cell, bullets, count, figure, fitted, interval, table, text
from fourfold_cli.views.classes import class_tables
from fourfold_cli.views.gates import gate_table, reasons, verdict
from fourfold_cli.views.layout import (
    ROW_LIMIT,
    basis,
    coverage,
    has_periods,
    left_out,
    sections,
    slice_name,
    title,
)

MOST_LEADS = 6  # Leading metrics to show first. More would leave no room for the usual ones.


def lookup(part: pb.Slice, metric: str) -> pb.Value | None:
    try:
        return Slice(part).value(metric)
    except KeyError:
        return None


@dataclass(frozen=True)
class ReportView:
    request: pb.GetReportRequest
    response: pb.GetReportResponse
    width: int
    chosen: Sequence[str] = ()
    show_all: bool = False
    composites: Sequence[pb.Composite] = ()
    """The monitor's own."""

    def render(self) -> RenderableType:
        total = self.response.total
        if not total.predictions:
            return sections([self.heading(), self.findings()])
        if self.chosen:
            return sections([self.heading(), self.metrics(), self.slices()])
        return sections(
            [
                self.heading(),
                self.metrics(),
                self.cutoffs(),
                gate_table([("", result) for result in total.gates]) if total.gates else None,
                self.findings(),
                *class_tables(total, self.response.kind, self.width, self.show_all),
                self.positions() if self.show_all else None,
                self.slices(),
            ]
        )

    def heading(self) -> RenderableType:
        total = self.response.total
        threshold = f"threshold {total.threshold!r}" if total.HasField("threshold") else ""
        return Group(
            title(self.request.selection, terminal.period(total.start, total.end), threshold),
            text(coverage(total, self.response.kind)),
            *basis(total),
        )

    @cached_property
    def names(self) -> list[str]:
        """The metrics for the first table and for the slices' columns, in order of interest."""
        total = self.response.total
        for name in self.chosen:
            try:
                Slice(total).value(name)
            except KeyError as error:
                raise click.UsageError(error.args[0]) from None
        if self.chosen:
            return list(self.chosen)
        composites = (*self.composites, *self.request.composites)
        own = [c.name for c in composites if c.name in total.metrics]
        leads = [n for n in self.response.lead_metrics if lookup(total, n) is not None]
        return list(dict.fromkeys([*leads[:MOST_LEADS], *own, *self.response.usual_metrics]))

    def metrics(self) -> RenderableType:
        total = self.response.total
        names = self.names
        if self.show_all and not self.chosen:
            names = list(dict.fromkeys([*names, *sorted(total.metrics, key=_natural)]))
        rows: list[list[Cell]] = []
        lacking: dict[str, list[str]] = {}
        for name in names:
            value = Slice(total).value(name)
            if value.undefined:
                lacking.setdefault(value.undefined, []).append(name)
                continue
            style = "bold" if name in self.response.lead_metrics else ""
            rows.append([text(name, style), text(figure(value), style), interval(value)])
        undefined = [f"No {', '.join(which)}: {reason}" for reason, which in lacking.items()]
        return Group(
            *([table(["metric", "value", "95% interval"], rows)] if rows else []),
            *([bullets(undefined)] if undefined else []),
        )

    def cutoffs(self) -> RenderableType | None:
        """Metrics such as ndcg@10, with a row for each cut-off."""
        metrics = self.response.total.metrics
        split = [name.partition("@") for name in metrics if re.fullmatch(r"\w+@\d+", name)]
        if not split:
            return None
        families = sorted({family for family, _, _ in split}, key=lambda f: (f != "ndcg", f))
        rows = [
            [str(cutoff), *(figure(metrics.get(f"{family}@{cutoff}")) for family in families)]
            for cutoff in sorted({int(cutoff) for _, _, cutoff in split})
        ]
        return fitted(["cut-off", *families], rows, self.width)

    def positions(self) -> RenderableType | None:
        rows = [
            [str(at.rank), count(at.served), figure(at.relevance_rate), interval(at.relevance_rate)]
            for at in self.response.total.positions
        ]
        return table(["position", "served", "relevant", "95% interval"], rows) if rows else None

    def slices(self) -> RenderableType | None:
        shown, which = list(self.response.slices), "latest"
        if not shown:
            return None
        most = 2 * ROW_LIMIT if self.chosen else ROW_LIMIT  # Otherwise each takes two lines.
        if len(shown) > most and not self.show_all:
            if has_periods(self.request):
                shown = shown[-most:]
            else:
                shown = sorted(shown, key=lambda part: -part.predictions)[:most]
                which = "largest"
        by_time = has_periods(self.request)
        young = by_time and not all(part.mature for part in shown)
        columns: dict[str, Callable[[pb.Slice], Cell]] = {}
        is_ranking = self.response.kind == pb.KIND_RANKING
        unit, known = ("lists", "judged") if is_ranking else ("rows", "labelled")
        columns[unit] = lambda part: count(part.predictions)
        columns[known] = lambda part: terminal.percent(part.labelled, part.predictions)
        if self.response.total.gates and not self.chosen:
            columns["gates"] = lambda part: verdict(part.verdict)
        for name in self.names:
            if any(lookup(part, name) is not None for part in shown):
                columns[name] = partial(_slice_figure, name, " " if self.chosen else "\n")
        rows: list[list[Cell]] = [
            [
                slice_name(self.request, part) + (" *" if young and not part.mature else ""),
                *(cell(part) for cell in columns.values()),
            ]
            for part in shown
        ]
        keys = ", ".join(["from (UTC)", *self.request.by] if by_time else self.request.by)
        return Group(
            fitted([keys, *columns], rows, self.width),
            *([text("* Labels are still due.", "dim")] if young else []),
            *left_out(shown, len(self.response.slices), which),
        )

    def findings(self) -> RenderableType | None:
        total = self.response.total
        shown = {Slice(total).value(name).undefined for name in self.names if total.predictions}
        sentences = [
            finding.text
            for finding in self.response.findings
            if finding.code != "outcomes_hidden"
            or not any(reason and reason in finding.text for reason in shown)
        ]
        sentences += reasons([gate for gate in total.gates if not gate.value.undefined])
        if unmatched := self.response.status.unmatched_labels:
            sentences.append(
                f"The monitor holds {terminal.plural(unmatched, 'label')} with no prediction."
            )
        return bullets(sentences, "yellow") if sentences else None


def _slice_figure(metric: str, separator: str, part: pb.Slice) -> Cell:
    """The value and its 95% interval."""
    value = lookup(part, metric)
    if value is None or not value.HasField("ci_low"):
        return figure(value)
    low, high = (
        f"{end:.3f}" if abs(end) < 10 else count(end) for end in (value.ci_low, value.ci_high)
    )
    return Text.assemble(figure(value), separator, (f"[{low}, {high}]", "dim"))


def _natural(name: str) -> tuple[str, str]:
    family, _, cutoff = name.partition("@")
    return family, cutoff.zfill(9)
