// Asking for gates' verdicts, and putting them into words.

import { call } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { about, margin } from "./metrics.js";
import { metricName, metricValue, verdictBadge } from "./widgets.js";

export const fails = ({ verdict }) => verdict === "VERDICT_FAIL";

export const gatesOn = (monitor, metric) =>
  (monitor.gates ?? []).filter((gate) => gate.metric === metric);

export const hasDelay = (monitor) => parseFloat(monitor.label_delay) > 0;

/**
 * A report with its `gates`, the worst first, and their `verdict`. A mature range ends a label
 * delay ago, so there is also the number of rows that have come since and are still `due`. Gates
 * that need no labels and fail in the latest rows are added, and marked `isLatest`. If there are
 * no latest rows, the `findings` say so.
 */
export async function judge(monitor, request, signal) {
  const report = await call("GetReport", request, signal);
  const { mature, last, ...selection } = request.selection;
  const totalOf = async (range) =>
    (await call("GetReport", { selection: { ...selection, ...range } }, signal)).total;
  const gates = [...report.total.gates];
  const findings = [...report.findings];
  let due = 0;
  if (mature && hasDelay(monitor)) {
    due = (await totalOf({ since: report.total.end })).predictions;
    const latest = await totalOf({ last });
    if (due) gates.push(...newFailures(latest.gates, gates));
    if (report.total.predictions && !latest.predictions) {
      findings.unshift({ text: `There are no rows since ${format.time(latest.start)} UTC.` });
    }
  }
  gates.sort((a, b) => urgency(b) - urgency(a));
  const verdict = gates.find(fails)?.verdict ?? report.total.verdict;
  return { report, gates, verdict, findings, due };
}

function newFailures(latest, mature) {
  const named = ({ gate, segments }) => JSON.stringify([gate, segments]);
  const known = new Set(mature.filter(fails).map(named));
  return latest
    .filter((result) => fails(result) && !result.value.mature_only && !known.has(named(result)))
    .map((result) => ({ ...result, isLatest: true }));
}

// The failure that misses its limit by the largest share of it is the nearest to the cause.
function urgency(result) {
  const { gate, value, reason } = result;
  if (!fails(result)) return reason ? 0 : -1;
  return -margin(gate, value.value) / (Math.abs(gate.at_least ?? gate.at_most) || 1);
}

export const limits = ({ at_least, at_most }) =>
  [at_least !== undefined && `≥ ${at_least}`, at_most !== undefined && `≤ ${at_most}`]
    .filter(Boolean)
    .join(" and ");

/** The key across whose values a gate on a metric such as a ratio was judged, if it was. */
export const acrossKey = ({ gate, segments }) =>
  about(gate.metric).of_segments !== false &&
  Object.keys(segments).find((key) => segments[key] === "*");

/** The changes to the address that show a gate's metric over time and by segment. */
export function keysToShow(result) {
  const { gate, segments, isLatest } = result;
  const [[by, value] = [null, null]] = Object.entries(segments);
  const segment = acrossKey(result) ? null : value;
  return { metric: gate.metric, by, segment, ...(isLatest && { rows: "latest" }) };
}

/** One GateResult as an item of a list. It may have the `versions` in which it fails. */
export function gateItem(result, href) {
  const { gate, verdict, segments, value, reason, isLatest, versions = [] } = result;
  const across = acrossKey(result);
  const within = across ? [] : Object.entries(segments);
  const places = [
    ...within.map(([key, name]) => `${key} ${format.segmentValue(name)}`),
    isLatest && "the latest rows",
  ].filter(Boolean);
  const words = [metricName(gate.metric), ` ${limits(gate)}`];
  if (across) words.push(" across ", h("strong", across));
  if (places.length) words.push(" in ", h("strong", places.join(", ")));
  const versionText = ({ name, value }, place) => [
    place > 0 && ", ",
    `version ${format.segmentValue(name)} (`,
    metricValue(gate.metric, value, [gate]),
    ")",
  ];
  return h(
    "li",
    href ? h("a.to-trend", { href }, words) : h("span", words),
    metricValue(gate.metric, value, [gate]),
    verdictBadge(verdict),
    reason && h("span.detail", format.sentence(reason)),
    versions.length > 0 && h("span.detail", "It fails for ", versions.map(versionText), "."),
  );
}
