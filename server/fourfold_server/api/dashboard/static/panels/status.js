// The monitor's traffic, and the full list of its metrics.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { gatesOn } from "../gates.js";
import { namesIn, valueOf } from "../metrics.js";
import { metricDetail, metricName, metricValue, panel, table } from "../widgets.js";

export function statusPanel() {
  const { element, body } = panel("Traffic", {});

  function update({ report: { status = {} } }) {
    const lag = (seconds) => (seconds === undefined ? format.NOTHING : format.duration(seconds));
    const rows = [
      ["Last prediction", format.ago(status.last_prediction_time)],
      ["Last label", format.ago(status.last_label_time)],
      ["Label lag, median", lag(status.label_lag_median_seconds)],
      ["Label lag, 95th percentile", lag(status.label_lag_p95_seconds)],
      ["Predictions waiting for a label", format.count(status.waiting)],
      ["Labels waiting for a prediction", format.count(status.unmatched_labels)],
      ["Duplicates", format.count(status.duplicates)],
      ["Rows rejected", format.count(status.rejected)],
      ["Rows dropped by clients", format.count(status.dropped)],
    ];
    const errors = status.recent_errors?.map((reason) => h("p.problem", `Rejected: ${reason}`));
    show(body, table(["Whole monitor, all time", ""], rows), errors);
  }

  return { element, update };
}

export function allMetricsPanel(_signal, monitor) {
  const { element, body } = panel("All metrics", {});

  function update({ report: { total } }) {
    const rows = namesIn(total).map((name) => {
      const value = valueOf(total, name);
      const text = metricValue(name, value, gatesOn(monitor, name));
      return [metricName(name), text, metricDetail(name, value)];
    });
    show(body, table(["Metric", "Value", "95% interval"], rows));
  }

  return { element, update };
}
