"""The confusion matrix, and each class against the rest."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import Cell, count, figure, fitted, table, text
from fourfold_cli.views.layout import ROW_LIMIT, left_out

RATES = ["precision", "recall", "f1", "roc_auc", "average_precision", "specificity"]
LARGEST_MATRIX = 12


def class_tables(
    total: pb.Slice, kind: int, width: int, show_all: bool
) -> Iterator[RenderableType]:
    if not total.labelled:
        return
    if total.classes and (kind != pb.KIND_BINARY or show_all):
        yield _per_class(total, width, show_all)
    confusion = total.confusion
    if (matrix := _matrix(confusion, width)) is not None:
        yield matrix
    elif confusion.mistakes:
        rows = [[m.actual, m.predicted, count(m.count)] for m in confusion.mistakes]
        yield table(["commonest mistakes: actual", "predicted", "rows"], rows, left=(0, 1))


def _per_class(total: pb.Slice, width: int, show_all: bool) -> RenderableType:
    def weakness(one: pb.ClassMetrics) -> tuple[bool, float, float]:
        f1, support = one.metrics["f1"], one.metrics["support"].value
        return not support, f1.value, -support

    shown = list(total.classes)
    if len(shown) > ROW_LIMIT and not show_all:
        shown = sorted(shown, key=weakness)[:ROW_LIMIT]
    rates = [
        name
        for name in RATES
        if any(name in one.metrics and one.metrics[name].HasField("value") for one in shown)
    ]
    counts = ["support", "scored"] if "scored" in total.classes[0].metrics else ["support"]
    rows = [
        [
            one.name,
            *(count(one.metrics[name].value) for name in counts),
            *(figure(one.metrics.get(name)) for name in rates),
        ]
        for one in shown
    ]
    return Group(
        fitted(["class", *counts, *rates], rows, width),
        *left_out(shown, len(total.classes), "weakest by F1"),
    )


def _matrix(confusion: pb.Confusion, width: int) -> RenderableType | None:
    """The confusion matrix as a table, or None unless all of it fits."""
    if not 0 < len(confusion.rows) <= LARGEST_MATRIX:
        return None
    headers = ["actual \\ predicted", *confusion.classes]
    rows: list[list[Cell]] = [
        [name, *(text(count(n), "bold" if at == actual else "") for at, n in enumerate(row.counts))]
        for actual, (name, row) in enumerate(zip(confusion.classes, confusion.rows, strict=True))
    ]
    matrix = fitted(headers, rows, width)
    return matrix if len(matrix.columns) == len(headers) else None
