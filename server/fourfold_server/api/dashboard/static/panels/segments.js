// The values of one segment key, worst first, with the verdicts of the gates on their metric.

import * as address from "../address.js";
import { call } from "../api.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { gatesOn } from "../gates.js";
import { inOneSegment, valueOf, worstFirst } from "../metrics.js";
import { metricDetail, metricName, metricValue, panel, table, verdictBadge } from "../widgets.js";

const MOST_ROWS = 100;
const MOST_ROWS_TIMES_CLASSES = 2000; // A slice comes with its verdict only if it comes whole.

export function segmentsPanel(_signal, monitor) {
  const choice = select("By", (by) => ({ by, segment: null }));
  const card = panel("Segments, worst first", { controls: choice.element });

  async function update(view, signal) {
    const { selection, segments, segmentKey: key } = view;
    const metric = inOneSegment(view.metric);
    const keys = segments.map(({ name }) => name);
    card.element.hidden = !keys.length;
    if (!keys.length) return;
    choice.update(plainOptions(keys), key);

    const gates = gatesOn(monitor, metric);
    const answer = await card.answer(worstSlices({ selection, key, metric, gates }, signal));
    if (!answer) return;
    const { slices, count, findings } = answer;
    if (!count) return card.explain("There are no rows in this selection");
    const rows = slices.map((slice) => row(slice, key, metric, gates));
    show(
      card.body,
      findings
        .filter(({ code }) => ["weak_segment", "shadows_left_out"].includes(code))
        .map(({ text }) => h("p.finding", text)),
      table([key, metricName(metric), gates.length > 0 && "Gate", "Labelled"], rows),
      count > slices.length && h("p.note", `The worst ${slices.length} of ${format.count(count)}.`),
    );
  }

  return { element: card.element, update };
}

const nameOf = (slice, key) => slice.segments[key] ?? "";

async function worstSlices({ selection, key, metric, gates }, signal) {
  const sorted = ({ slices }) => worstFirst(slices, metric, (one) => valueOf(one, metric), gates);
  const brief = await call("GetReport", { selection, by: [key], slice_metrics: [metric] }, signal);
  const all = sorted(brief);
  const answer = { slices: all.slice(0, MOST_ROWS), count: all.length, findings: brief.findings };
  if (!gates.length || !all.length) return answer;

  const most = Math.min(MOST_ROWS, Math.ceil(MOST_ROWS_TIMES_CLASSES / brief.total.classes.length));
  const values = all.slice(most).map((slice) => nameOf(slice, key));
  const worst = { ...selection, where_not: values.length ? [{ name: key, values }] : [] };
  const whole = await call("GetReport", { selection: worst, by: [key], gates }, signal);
  return { ...answer, slices: sorted(whole) };
}

function row(slice, key, metric, gates) {
  const [name, value] = [nameOf(slice, key), valueOf(slice, metric)];
  const href = address.linkTo({ [address.whereKey(key)]: name, segment: null });
  const reason = value.value !== undefined && slice.gates.find(({ reason }) => reason)?.reason;
  return [
    h("a", { href }, format.segmentValue(name)),
    [metricValue(metric, value, gates), h("span.below", metricDetail(metric, value))],
    slice.gates.length > 0 && [verdictBadge(slice.verdict), h("span.detail.below", reason)],
    format.count((value.mature_only ? slice.mature_rows : slice).labelled),
  ];
}
