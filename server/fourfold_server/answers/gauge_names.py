"""What the gauges are called and what they mean. Each catalogue metric has its own, by rule."""

from collections import defaultdict

from fourfold_server.tasks.registry import all_metrics

# Of a monitor as a whole: the field of MonitorStatus, and its meaning.
STATUS = {
    "rows_accepted_total": ("accepted", "Valid rows of every sort, labels included."),
    "rows_rejected_total": ("rejected", "Rows that were rejected, or were in a refused batch."),
    "rows_dropped_total": ("dropped", "Rows that producers say they dropped."),
    "rows_duplicate_total": (
        "duplicates",
        "Predictions or lists whose id had been counted before.",
    ),
    "rows_conflicting_total": ("conflicts", "Rejected for differing from the prediction held."),
    "rows_overflowed_total": ("overflowed", "Predictions or lists in the overflow segment."),
    "rows_removed_total": ("removed", "Predictions or lists that were removed, or have expired."),
    "expired_labels_total": ("expired_labels", "Ids that expired with a label and no prediction."),
    "waiting_ids": ("waiting", "Ids that have a prediction and no label."),
    "unmatched_labels": ("unmatched_labels", "Ids that have a label and no prediction."),
    "segment_combinations": ("segment_combinations", "Combinations of segment values kept apart."),
    "label_lag_median_seconds": (
        "label_lag_median_seconds",
        "The median time from an event to its first label.",
    ),
    "label_lag_p95_seconds": (
        "label_lag_p95_seconds",
        "The 95th percentile of the time from an event to its first label.",
    ),
    "last_prediction_timestamp_seconds": (
        "last_prediction_time",
        "When the last prediction or list was received.",
    ),
    "last_label_timestamp_seconds": (
        "last_label_time",
        "When the last label or judgement was received.",
    ),
}
OF_MONITOR = {
    "monitor_up": "1 if the monitor's gauges could be computed; if 0, the log says why.",
    "gauges_cut": "1 if series were left out to keep within the monitor's gauges.max_series.",
    "gauges_age_seconds": "The age of a monitor's gauges, if too slow to compute for this scrape.",
    "label_delay_seconds": "How long ago the windows of the metrics of labels end.",
    **{name: meaning for name, (_, meaning) in STATUS.items()},
}
OF_REPLICA = {
    "store_up": "1 if this replica can read and write its store.",
    "store_synchronous": "1 if a commit waits for a synchronous standby of PostgreSQL.",
    "clock_jump_seconds": "How far this replica's clock is ahead of the time that it trusts.",
    "monitor_failing": "1 if this replica lately could not count a batch for the monitor.",
    "monitor_unapplied": "1 if this replica could not apply the monitor's entry in its file.",
}
OF_SLICE = {
    "verdict": "1 for the verdict of all gates together, and 0 for the other two.",
    "gate": "1 for the gate's verdict, and 0 for the other two.",
    "gate_breached": "1 if the gate fails with its whole interval, and so not by chance.",
    "predictions": "Predictions or lists, unweighted.",
    "mature_predictions": "Predictions or lists in the window that ends a label delay ago.",
    "labelled": "Mature predictions or lists that have a label, unweighted.",
    "drift_predictions": "Predictions behind the drift gauges.",
    "outcomes_hidden": "1 if hidden outcomes leave most metrics of labels undefined.",
    "composite": "A weighted sum of metrics that the monitor declares.",
    "best_threshold": "The threshold of least cost.",
    "best_review_threshold": "With a cost of review, the threshold from which rows are reviewed.",
    "best_cost": "The total cost at the best threshold.",
    "current_threshold": "The threshold in use.",
    "current_cost": "The total cost at the threshold in use.",
    "class_best_threshold": "A multi-label class's threshold of least cost.",
    "class_best_cost": "The class's total cost at its best threshold.",
    "class_current_threshold": "A multi-label class's threshold in use.",
    "class_current_cost": "The class's total cost at its threshold in use.",
    "threshold_version": "1 for the version that the best and the current threshold are for.",
    "confusion": "Labelled rows by their actual and their predicted class.",
}


def _of_catalogue() -> dict[str, str]:
    meanings = defaultdict(list)  # Classifiers and ranked lists each have a precision.
    for metric in all_metrics():
        if metric.per_class:
            meanings[f"class_{metric.name}"].append(metric.description)
        if metric.of_positive_class:
            meanings[metric.name].append(f"For the positive class. {metric.description}")
        elif not metric.per_class:
            of_lists = metric.at_cutoffs and not metric.only_at_cutoffs
            cutoffs = "For ranked lists, by cutoff. " if of_lists else ""
            meanings[metric.gauge].append(cutoffs + metric.description)
    return {name: " ".join(texts) for name, texts in meanings.items()}


_OF_ROWS = OF_SLICE | _of_catalogue()
MEANINGS = {
    **OF_REPLICA,
    **OF_MONITOR,
    **_OF_ROWS,
    **{f"segment_{name}": f"Within one segment. {text}" for name, text in _OF_ROWS.items()},
}
