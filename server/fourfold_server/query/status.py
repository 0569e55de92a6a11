"""What a monitor's running state says about it as a whole."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.state import State
from fourfold_server.store_format import LAG_GROWTH


def status(state: State) -> pb.MonitorStatus:
    """The monitor's counters, its last activity, and its median and 95th percentile label lag."""
    message = pb.MonitorStatus(
        predictions=state.predictions,
        accepted=state.accepted,
        rejected=state.rejected,
        dropped=state.dropped,
        duplicates=state.duplicates,
        conflicts=state.conflicts,
        labels_changed=state.labels_changed,
        waiting=state.ids.waiting,
        unmatched_labels=state.ids.unmatched_labels,
        expired_labels=state.expired_labels,
        segment_combinations=state.segment_combinations,
        overflowed=state.overflowed,
        removed=state.removed,
        sweeping=state.sweeping,
        recent_errors=state.recent_errors,
    )
    if state.label_lags:
        so_far = np.cumsum(state.label_lags)
        bins = np.searchsorted(so_far, np.array([0.5, 0.95]) * so_far[-1])
        # Lags are counted in bins that widen geometrically. Each quantile is its bin's middle.
        median, p95 = np.floor(LAG_GROWTH ** (bins + 0.5) - 0.5)
        message.label_lag_median_seconds, message.label_lag_p95_seconds = median, p95
    if state.last_prediction is not None:
        message.last_prediction_time.FromMilliseconds(int(state.last_prediction * 1000))
    if state.last_label is not None:
        message.last_label_time.FromMilliseconds(int(state.last_label * 1000))
    return message
