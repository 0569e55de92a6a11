"""Shows a class that is decided on its own as a binary monitor, for curves and thresholds."""

from dataclasses import replace

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.answers.options import declared_options
from fourfold_server.answers.samples import sample_of
from fourfold_server.metrics.label_bias import Blind
from fourfold_server.metrics.memo import remembered
from fourfold_server.metrics.sample import MetricOptions
from fourfold_server.query.result import Result, SlicedTally
from fourfold_server.tally.label_sets import as_binary, class_decisions
from fourfold_server.tasks.registry import task_of


def of_named_class[R: (pb.GetCurvesRequest, pb.GetThresholdRequest)](
    result: Result, request: R
) -> tuple[Result, R]:
    """The rows of the class that a request names, and the request to put to them.

    Unless the monitor's classes are decided on their own, both stay as they are.
    """
    task = task_of(result.monitor)
    if not (monitors := task.class_monitors()):
        return result, request
    number = task.class_against_rest(request.class_name, "scores") or 0
    unnamed = type(request)()
    unnamed.CopyFrom(request)
    unnamed.class_name = ""
    return of_one_class(result, number, monitors[number], declared_options(task)), unnamed


def of_one_class(
    result: Result, number: int, settings: pb.Monitor, options: MetricOptions
) -> Result:
    """The result as the binary monitor with these settings would give it.

    `options` are those of the whole, whose verdict on the labels holds for each class.
    """
    classes = len(result.monitor.classes)

    def view(rows: SlicedTally) -> SlicedTally:
        whole = rows.tally
        decisions = remembered(
            whole, class_decisions, None, lambda: class_decisions(whole, classes)
        )
        tally = remembered(
            whole, (as_binary, number), None, lambda: as_binary(whole, decisions, number)
        )
        mature = rows.mature_rows and view(rows.mature_rows)
        blind = sample_of(result, rows, options).blind
        blind = blind and Blind(blind.reason)  # Its classes are not those of the view.
        return replace(rows, tally=tally, mature_rows=mature, by_version={}, blind=blind)

    total, slices = view(result.total), [*map(view, result.slices)]
    return replace(result, monitor=settings, total=total, served=total, slices=slices)
