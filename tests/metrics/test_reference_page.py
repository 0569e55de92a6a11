"""The tables in docs/metrics.md come from the catalogue. Run this file to rewrite them."""

from pathlib import Path

from fourfold_server.metrics import catalogue
from fourfold_server.metrics.evidence import Kind

PAGE = Path(__file__).parents[2] / "docs" / "metrics.md"
MARKER = "<!-- Generated from the catalogue by: python tests/metrics/test_reference_page.py -->\n"


def row(metric):
    names = [metric.name] if metric.of_positive_class or not metric.per_class else []
    names += [f"{metric.name}[CLASS]"] if metric.per_class else []
    names += [f"{metric.name}@K"] if metric.at_cutoffs else []
    low, high = metric.range
    cells = [
        ", ".join(f"`{name}`" for name in names),
        metric.description,
        ", ".join(kind.value for kind in Kind if kind in metric.kinds),
        "any" if low < -1 else f"{low:g} and up" if high > 1 else f"{low:g} to {high:g}",
        metric.direction.value,
    ]
    return f"| {' | '.join(cells)} |\n"


def current_page():
    head = "| Name | Meaning | Monitors | Range | Better |\n|---|---|---|---|---|\n"
    tables = [
        f"\n## {title}\n\n{head}{''.join(map(row, metrics))}"
        for title, metrics in catalogue.SECTIONS.items()
    ]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(tables)


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), "run: python tests/metrics/test_reference_page.py"


def test_no_monitor_has_two_metrics_of_one_name():
    for kind in Kind:
        metrics = catalogue.metrics_of(kind, (1, 10))
        of_slice = [m.name for m in metrics if not m.per_class or m.of_positive_class]
        of_class = [m.name for m in metrics if m.per_class]
        assert len(set(of_slice)) == len(of_slice) and len(set(of_class)) == len(of_class)


def test_names_in_reports_can_be_looked_up():
    assert catalogue.lookup("ndcg@10").description.endswith("In the top 10.")
    assert "positions" in catalogue.lookup("precision", Kind.RANKING).description
    assert [catalogue.lookup(name) for name in ("mrr@10", "ndcg@x", "mine")] == [None] * 3


if __name__ == "__main__":
    PAGE.write_text(current_page())
