"""Two selections, metric by metric."""

from rich.console import Group, RenderableType

from fourfold.results import describe_pairing
from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import ABSENT, Cell, bullets, figure, interval, period, table, text
from fourfold_cli.views.layout import coverage, sections, title

ROOMY = 90  # The terminal width from which the table fits with its usual padding.
TESTS = {
    "delong": "DeLong's test",
    "mcnemar": "McNemar's test",
    "jackknife": "Jackknife",
    "independent": "Not in pairs",
}


def render_comparison(
    request: pb.CompareRequest, response: pb.CompareResponse, width: int
) -> RenderableType:
    heading = table(["", ""], [], left=(0, 1))
    for side in ("baseline", "candidate"):
        selection, part = getattr(request, side), getattr(response, side)
        rows = title(selection, period(part.start, part.end))
        heading.add_row(side, Group(rows, text(coverage(part))))
    by_reason: dict[str, list[str]] = {}
    for row in response.differences:
        if reason := row.difference.undefined or row.untested:
            by_reason.setdefault(reason, []).append(row.metric)
    undefined = [f"{', '.join(metrics)}: {reason}" for reason, metrics in by_reason.items()]
    return sections(
        [
            heading,
            render_differences(response, width),
            bullets(undefined) if undefined else None,
            text(response.assumption, "dim"),
        ]
    )


def render_differences(response: pb.CompareResponse, width: int) -> RenderableType:
    """The table of differences. For pairs, it comes with what they rest on and with the tests."""
    headers = ["metric", "baseline", "candidate", "change", "95% interval", "p"]
    differences = table(headers, map(_row, response.differences))
    differences.collapse_padding = width < ROOMY
    if not response.HasField("pairing"):
        return differences
    by_test: dict[str, list[str]] = {}
    for row in response.differences:
        if row.test:
            by_test.setdefault(TESTS.get(row.test, row.test), []).append(row.metric)
    tests = [f"{test}: {', '.join(metrics)}" for test, metrics in by_test.items()]
    pairing = Group(*map(text, describe_pairing(response.pairing)))
    return sections([pairing, differences, bullets(tests) if tests else None])


def _row(row: pb.Difference) -> list[Cell]:
    change = row.difference
    clear = change.HasField("ci_low") and not change.ci_low <= 0 <= change.ci_high
    p_value = "<0.001" if row.p_value < 0.001 else f"{row.p_value:.3f}"
    return [
        text(row.metric, "bold" if clear else ""),
        figure(row.baseline),
        figure(row.candidate),
        text(("+" if change.value > 0 else "") + figure(change), "bold" if clear else ""),
        interval(change),
        p_value if row.HasField("p_value") else ABSENT,
    ]
