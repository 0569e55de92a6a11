"""Curves as tables."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import Group, RenderableType

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import count, fitted, optional, period, rate, score, segment_name, text
from fourfold_cli.views.layout import basis, chosen_version, sections, title

CHART = "predicted_against_actual"  # A regression has this in place of all other curves.
HEADINGS = {
    "roc": "ROC",
    "precision_recall": "Precision and recall",
    CHART: "Predicted against actual",
}
COUNTS = ["positives", "negatives"]
COLUMNS = {
    "deciles": ["low", "high", *COUNTS, "positive_rate", "lift", "gain"],
    "bands": ["low", "high", "share", "positive_rate", "approval_rate", "bad_rate", *COUNTS],
    "reliability": ["low", "high", *COUNTS, "mean_score", "positive_rate"],
    "distribution": ["low", "high", *COUNTS, "unlabelled"],
    "roc": ["threshold", "false_positive_rate", "recall", "tp", "fp", "fn", "tn"],
    "precision_recall": ["threshold", "recall", "precision", "tp", "fp", "fn", "tn"],
    CHART: ["low", "high", "labelled", "mean_predicted", "mean_actual", "mae", "unlabelled"],
}
FORMATS: dict[str, Callable[[float], str]] = {
    "threshold": score,
    **dict.fromkeys(["low", "high"], "{:.6g}".format),
    **dict.fromkeys([*COUNTS, "labelled", "unlabelled", "tp", "fp", "fn", "tn"], count),
}


def render_curves(
    request: pb.GetCurvesRequest, response: pb.GetCurvesResponse, names: Sequence[str], width: int
) -> RenderableType:
    def parts() -> Iterator[RenderableType]:
        total = response.total
        version = chosen_version(request, response)
        range_ = period(total.start, total.end)
        yield Group(title(request.selection, version, request.class_name, range_), *basis(total))
        for curves in (total, *response.slices):
            whose = "" if curves is total else f" of {segment_name(curves.segments, request.by)}"
            for name in (
                [CHART] if total.predicted_against_actual or CHART in total.undefined else names
            ):
                heading = text(HEADINGS.get(name, name.capitalize()) + whose, "bold")
                if name in curves.undefined:
                    yield Group(heading, text(curves.undefined[name]))
                else:
                    rows = [[_cell(row, f) for f in COLUMNS[name]] for row in getattr(curves, name)]
                    yield Group(heading, fitted(COLUMNS[name], rows, width))

    return sections(parts())


def _cell(row: pb.Band | pb.Point | pb.PredictionBand, field: str) -> str:
    return optional(row, field, FORMATS.get(field, rate))
