"""The tables in docs/metrics.md come from the catalogue. Run this file to rewrite them."""

from itertools import chain
from pathlib import Path

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.tasks import registry

TASKS = [task for kind, task in registry.TASKS.items() if kind]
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
        ", ".join(task.name for task in TASKS if metric in chain(*task.sections.values())),
        "any" if low < -1 else f"{low:g} and up" if high > 1 else f"{low:g} to {high:g}",
        metric.direction.value,
    ]
    return f"| {' | '.join(cells)} |\n"


def current_page():
    head = "| Name | Meaning | Monitors | Range | Better |\n|---|---|---|---|---|\n"
    sections = {}
    for title, metrics in chain(*(task.sections.items() for task in TASKS)):
        sections[title] = dict.fromkeys([*sections.get(title, ()), *metrics])
    tables = [
        f"\n## {title}\n\n{head}{''.join(map(row, metrics))}" for title, metrics in sections.items()
    ]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(tables)


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), "run: python tests/metrics/test_reference_page.py"


def test_no_monitor_has_two_metrics_of_one_name():
    for task in TASKS:
        metrics = task(pb.Monitor(ranking={"cutoffs": [1, 10]})).metrics
        of_slice = [m.name for m in metrics if not m.per_class or m.of_positive_class]
        of_class = [m.name for m in metrics if m.per_class]
        assert len(set(of_slice)) == len(of_slice) and len(set(of_class)) == len(of_class)


def test_names_in_reports_can_be_looked_up():
    assert registry.lookup("ndcg@10").description.endswith("In the top 10.")
    assert "positions" in registry.lookup("precision@5").description
    assert [registry.lookup(name) for name in ("mrr@10", "ndcg@x", "mine")] == [None] * 3


if __name__ == "__main__":
    PAGE.write_text(current_page())
