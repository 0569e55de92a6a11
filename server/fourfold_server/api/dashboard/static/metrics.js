// Finding a metric in a slice, and what the server's catalogue says about it.

import catalogue from "./catalogue.js";
import * as format from "./format.js";

const entries = new Map(Object.entries(catalogue.metrics));

/** {description, direction, is_count, needs_labels, of_segments}. A composite has no entry. */
export const about = (name) => entries.get(name.split(/[@[]/)[0]) ?? {};

/** The parts of a name such as "recall[fraud]". Other names have no class. */
export function split(name) {
  const [, metric, className] = name.match(/^([^[]+)\[(.*)\]$/s) ?? [null, name];
  return { metric, className };
}

/** The Value of a name such as "f1", "ndcg@10" or "recall[fraud]". */
export function valueOf(slice, name) {
  const { metric, className } = split(name);
  const ofClass = slice.classes?.find((c) => c.name === className)?.metrics[metric];
  // A slice that was asked for by `slice_metrics` has a class's metric under its whole name.
  return ofClass ?? slice.metrics?.[name] ?? { undefined: "these rows have no such metric" };
}

/** The metric that one such as "recall_ratio[fraud]" sets side by side, or else the same name. */
export const inOneSegment = (name) =>
  about(name).of_segments ? name.replace(/_(ratio|stratified)\b/, "") : name;

export const formatter = (name) => (about(name).is_count ? format.count : format.number);

/** The report's own leading metrics, then the usual ones for its kind. */
export const leading = (report) => [
  ...new Set([...(report.lead_metrics ?? []), ...(report.usual_metrics ?? []), "coverage"]),
];

export function namesIn(slice) {
  const order = [...entries.keys()];
  const position = (name) => order.indexOf(name.split("@")[0]);
  return Object.keys(slice.metrics ?? {}).sort(
    (a, b) => position(a) - position(b) || format.byNumber(a, b),
  );
}

/** How far a value is inside a gate's limits. It is negative outside them. */
export const margin = ({ at_least = -Infinity, at_most = Infinity }, value) =>
  Math.min(value - at_least, at_most - value);

/** Sorts by a metric, with the undefined last. Its gates, if it has any, say what is worst. */
export function worstFirst(items, name, valueIn, gates = []) {
  function goodness(value) {
    if (value === undefined) return Number.MAX_VALUE;
    if (gates.length) return Math.min(...gates.map((gate) => margin(gate, value)));
    const { direction = "higher" } = about(name);
    // Where neither way is better, as with a bias, the largest comes first.
    return { higher: value, lower: -value }[direction] ?? -Math.abs(value);
  }
  return items.toSorted((a, b) => goodness(valueIn(a).value) - goodness(valueIn(b).value));
}
