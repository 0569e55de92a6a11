"""Multi-label and regression rows through `send()` to durable and then a report. All simulated."""

import numpy as np
import torch
from sklearn import metrics
from torchmetrics.functional.classification import multilabel_auroc

from benchmarks import data
from benchmarks.harness import faster, median_time, serving


def run():
    yield _multilabel()
    yield from _regression()


def _send_and_report(kind, **columns):
    """The median time, each run into a new monitor, and the last report."""
    reports = []
    with serving() as (_, client):

        def once():
            client.apply_monitor(name := f"{kind}-{len(reports)}", kind=kind)
            client.monitor(name).send(**columns)
            reports.append(client.monitor(name).report())

        return median_time(once), reports[-1]


def _multilabel(rows=2_000_000, classes=20):
    scores, truth = data.tags(rows, classes)
    tensors, found = (torch.from_numpy(scores), torch.from_numpy(truth).long()), []
    peer = median_time(lambda: found.append(multilabel_auroc(*tensors, classes)), 3)
    columns = {f"tag {number}": column for number, column in enumerate(scores.T)}
    seconds, report = _send_and_report("multilabel", class_scores=columns, labels=truth)
    assert report.labelled == rows
    assert np.isclose(report["roc_auc_macro"], found[0], atol=1e-5)
    measure = "2 M rows of 20 labels, and a report"
    return faster(measure, rows / seconds, "torchmetrics", rows / peer, 4)


def _regression(rows=16_000_000):
    (predicted, truth), expected = data.arrival_times(rows), {}

    def of_scikit_learn():
        expected.update(
            mae=metrics.mean_absolute_error(truth, predicted),
            rmse=metrics.root_mean_squared_error(truth, predicted),
            r2=metrics.r2_score(truth, predicted),
            mape=metrics.mean_absolute_percentage_error(truth, predicted),
            absolute_error_p50=metrics.median_absolute_error(truth, predicted),
        )

    def of_numpy():
        """The metrics that scikit-learn has no function for."""
        errors = predicted - truth
        tail = np.percentile(np.abs(errors), [90, 95, 99])
        expected.update(
            {f"absolute_error_p{p}": q for p, q in zip([90, 95, 99], tail, strict=True)}
        )
        expected.update(bias=errors.mean())

    peer, rest = median_time(of_scikit_learn, 3), median_time(of_numpy, 3)
    seconds, report = _send_and_report("regression", scores=predicted, labels=truth)
    assert report.labelled == rows
    for name, value in expected.items():
        assert np.isclose(report[name], value, rtol=1e-2 if "_p" in name else 1e-9), name
    measure = "16 M regression rows, and a report"
    yield faster(measure, rows / seconds, "scikit-learn and NumPy", rows / (peer + rest), 1)
    measure = "The same, beside only the five metrics that scikit-learn has"
    yield faster(measure, rows / seconds, "scikit-learn", rows / peer, 1)
