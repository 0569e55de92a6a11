// Two versions of one monitor, metric by metric.

import * as address from "../address.js";
import { Refused, call } from "../api.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { keepLive } from "../live.js";
import { about, formatter, leading } from "../metrics.js";
import { basis, metricName, metricValue, panel, reasons, table } from "../widgets.js";
import { frame, versionKey, versionsOf } from "./frame.js";

const SIDES = { baseline: "Baseline", candidate: "Candidate" };
const METRICS = [
  ["leading", "Leading and gated"],
  ["all", "All"],
];

export function compareView(name, viewSignal) {
  const sides = Object.entries(SIDES).map(([key, label]) => ({
    key,
    ...select(label, (version) => ({ [key]: version })),
  }));
  const which = select("Metrics", (metrics) => ({ metrics }));
  const card = panel("Candidate against baseline", { size: "full", controls: which.element });
  card.element.classList.add("comparison");
  const page = frame(
    name,
    {
      content: card.element,
      controls: sides.map(({ element }) => element),
      filtersBy: (key, monitor) => key !== versionKey(monitor),
    },
    viewSignal,
  );

  async function fill(known, signal) {
    const versions = versionsOf(known).toSorted(format.byNumber);
    if (versions.length < 2) throw new Refused("this monitor does not have two versions");
    const chosen = sides.map(({ key }, side) => address.get(key) ?? versions.at(side - 2));
    sides.forEach((control, side) => control.update(plainOptions(versions), chosen[side]));
    which.update(METRICS, address.get("metrics") ?? METRICS[0][0]);
    if (chosen[0] === chosen[1]) throw new Refused("choose two different versions");

    const selection = address.selection(name);
    delete selection.where[versionKey(known.monitor)];
    const [baseline, candidate] = chosen.map((version) => ({ ...selection, version }));
    const metrics = [];
    if (address.oneOf("metrics", METRICS) === "leading") {
      const report = await call("GetReport", { selection: baseline }, signal);
      metrics.push(...leading(report), ...known.monitor.gates.map(({ metric }) => metric));
    }
    const answer = await call("Compare", { baseline, candidate, metrics }, signal);
    show(page.subtitle, describe(answer, chosen, known.monitor));
    show(card.body, comparison(answer, chosen));
  }

  keepLive({
    element: card.element,
    question: () => address.question("baseline", "candidate", "metrics"),
    load: (signal) => page.load((known) => fill(known, signal), signal),
    signal: viewSignal,
  });
  return page.element;
}

function describe({ baseline, candidate }, versions, { kind }) {
  const sizes = [baseline, candidate].map(
    ({ predictions }, side) =>
      `${format.count(predictions)} ${format.rowName(kind)} of version ${versions[side]}`,
  );
  return [...sizes, format.period(baseline)].filter(Boolean).join(" · ");
}

function comparison({ candidate, differences, assumption, pairing }, versions) {
  const headings = ["Metric", "Difference", "Candidate is", ...versions.map((v) => `Version ${v}`)];
  return [
    table([...headings, "p"], differences.map(row)),
    reasons(differences.map(({ metric, difference }) => [metric, difference])),
    pairing?.only_baseline_right !== undefined &&
      h(
        "p.note",
        `Only the baseline is right on ${format.count(pairing.only_baseline_right)} ids, and only `,
        `the candidate on ${format.count(pairing.only_candidate_right)}.`,
      ),
    basis(candidate),
    h("p.note", "Under each difference is its 95% interval. ", assumption),
  ];
}

function row({ metric, baseline, candidate, difference, p_value, untested }) {
  const signed = (value) => (value > 0 ? "+" : "") + formatter(metric)(value);
  const { value, ci_low, ci_high } = difference;
  return [
    metricName(metric),
    [
      value === undefined ? metricValue(metric, difference) : h("span", signed(value)),
      ci_low !== undefined && h("span.detail.below", `${signed(ci_low)} to ${signed(ci_high)}`),
    ],
    judgement(metric, difference, untested),
    metricValue(metric, baseline),
    metricValue(metric, candidate),
    p_value < 0.001 ? "<0.001" : format.number(p_value),
  ];
}

/** Only an interval that leaves out zero makes one version the better. */
function judgement(metric, { ci_low, ci_high }, untested) {
  if (untested || ci_low === undefined) return h("span.detail", { title: untested }, "not tested");
  if (ci_low <= 0 && ci_high >= 0) return h("span.detail", "within chance");
  const moved = ci_low > 0 ? "higher" : "lower";
  const { direction } = about(metric);
  if (!direction) return h("span.badge", moved);
  return moved === direction ? h("span.badge.pass", "better") : h("span.badge.fail", "worse");
}
