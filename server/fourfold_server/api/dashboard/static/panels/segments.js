// The values of one segment key, worst first.

import * as address from "../address.js";
import { call } from "../api.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { valueOf, worstFirst } from "../metrics.js";
import { metricDetail, metricName, metricValue, panel, table } from "../widgets.js";

const MOST_ROWS = 100;

export function segmentsPanel() {
  const choice = select("By", (by) => ({ by }));
  const card = panel("Segments, worst first", { controls: choice.element });

  async function update({ selection, segments, metric }, signal) {
    const keys = segments.map(({ name }) => name);
    card.element.hidden = !keys.length;
    if (!keys.length) return;
    const key =
      address.get("by") ?? keys.find((k) => !Object.hasOwn(selection.where, k)) ?? keys[0];
    choice.update(plainOptions(keys), key);

    const request = { selection, by: [key], slice_metrics: [metric] };
    const report = await card.answer(call("GetReport", request, signal));
    if (!report) return;
    if (!report.slices?.length) return card.explain("There are no rows in this selection");
    const slices = worstFirst(report.slices, metric, (slice) => valueOf(slice, metric));
    const rows = slices.slice(0, MOST_ROWS).map((slice) => row(slice, key, metric));
    const hasIntervals = slices.some((slice) => "ci_low" in valueOf(slice, metric));
    show(
      card.body,
      report.findings
        .filter(({ code }) => ["weak_segment", "shadows_left_out"].includes(code))
        .map(({ text }) => h("p.finding", text)),
      table([key, metricName(metric), hasIntervals && "95% interval", "Labelled"], rows),
      slices.length > MOST_ROWS &&
        h("p.note", `The worst ${MOST_ROWS} of ${format.count(slices.length)}.`),
    );
  }

  return { element: card.element, update };
}

function row(slice, key, metric) {
  const [name, value] = [slice.segments?.[key] ?? "", valueOf(slice, metric)];
  const href = address.linkTo({ [address.whereKey(key)]: name });
  return [
    h("a", { href }, format.segmentValue(name)),
    metricValue(metric, value),
    metricDetail(metric, value),
    format.count(slice.labelled),
  ];
}
