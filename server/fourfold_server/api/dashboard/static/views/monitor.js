// One monitor: asks for its report, and hands that to the panels that the report names.

import * as address from "../address.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { hasDelay, judge } from "../gates.js";
import { allOf, keepLive } from "../live.js";
import { leading, split } from "../metrics.js";
import { classesPanel } from "../panels/classes.js";
import { confusionPanel } from "../panels/confusion.js";
import { curvePanels } from "../panels/curves.js";
import { explorerPanel } from "../panels/explorer.js";
import { cutoffsPanel, positionsPanel } from "../panels/ranking.js";
import { predictedAgainstActualPanel } from "../panels/regression.js";
import { segmentsPanel } from "../panels/segments.js";
import { allMetricsPanel, statusPanel } from "../panels/status.js";
import { findingsPanel, headlinePanel } from "../panels/summary.js";
import { trendPanel } from "../panels/trend.js";
import { verdictBadge } from "../widgets.js";
import { frame } from "./frame.js";

// A panel is made from (signal, monitor), and has an `element` and an `update(view, signal)`.
const PANELS = {
  all: allMetricsPanel,
  class_choice: classChoice,
  classes: classesPanel,
  confusion: confusionPanel,
  curves: curvePanels,
  cutoffs: cutoffsPanel,
  explorer: explorerPanel,
  positions: positionsPanel,
  predicted_against_actual: predictedAgainstActualPanel,
  segments: segmentsPanel,
  status: statusPanel,
  trend: trendPanel,
};
const UNDER_THE_GATES = ["trend", "segments"]; // A click on a gate leads to these.
const INTERVALS = [
  ["formula", "By formula"],
  ["bootstrap", "By bootstrap"],
];

export function monitorView(name, viewSignal) {
  const grid = h("div.grid");
  const intervals = select("Intervals", (intervals) => ({ intervals }));
  const page = frame(name, { content: grid, controls: intervals.element }, viewSignal);
  let panels = [];
  let shape;
  let layoutLife = new AbortController();

  // A monitor gets its kind with its first rows, and may be deleted and declared anew.
  function layOut(monitor, names) {
    const wanted = JSON.stringify([monitor, names]);
    if (wanted === shape) return;
    shape = wanted;
    layoutLife.abort();
    layoutLife = new AbortController();
    const signal = AbortSignal.any([viewSignal, layoutLife.signal]);
    const ordered = new Set([...UNDER_THE_GATES.filter((name) => names.includes(name)), ...names]);
    const makers = [headlinePanel, findingsPanel, ...[...ordered].map((name) => PANELS[name])];
    panels = makers.map((make) => make(signal, monitor));
    grid.replaceChildren(...panels.map(({ element }) => element));
  }

  async function fill({ monitor, segments }, signal) {
    intervals.update(INTERVALS, address.get("intervals") ?? INTERVALS[0][0]);
    const selection = address.selection(name);
    const bootstrap = address.oneOf("intervals", INTERVALS) === "bootstrap" ? {} : undefined;
    const judged = await judge(monitor, { selection, bootstrap }, signal);
    const { report } = judged;
    const view = {
      ...judged,
      selection,
      segments,
      range: rangeOf(selection, monitor, report.total),
      metric: address.get("metric") ?? leading(report)[0],
      segmentKey: address.get("by") ?? firstKey(segments, selection),
      className: classAgainstTheRest(monitor, report),
    };
    layOut(monitor, report.panels);
    show(page.badge, verdictBadge(judged.verdict));
    show(page.subtitle, describe(view));
    await allOf(panels.map((panel) => panel.update(view, signal)));
  }

  grid.addEventListener("click", ({ target }) => {
    if (!target.closest("a.to-trend")) return;
    grid.querySelector(".trend")?.scrollIntoView({ block: "nearest" });
  });
  keepLive({
    element: grid,
    question: () => address.question("metric", "by", "segment", "class", "intervals"),
    load: (signal) => page.load((known) => fill(known, signal), signal),
    signal: viewSignal,
  });
  return page.element;
}

/** A report's open range ends with the last row, which would hide that traffic has stopped. */
function rangeOf({ last, since, until, mature }, monitor, { start, end }) {
  const endsNow = (last || since) && !until && !(mature && hasDelay(monitor));
  if (!endsNow) return { start, end };
  return { start, end: new Date(Math.max(Date.now(), Date.parse(end) || 0)).toJSON() };
}

/** The first segment key that is not filtered by, if there is one. */
function firstKey(segments, { where }) {
  const keys = segments.map(({ name }) => name);
  return keys.find((key) => !Object.hasOwn(where, key)) ?? keys[0];
}

/** A monitor with no choice of class has its positive class, which needs no name. */
function classAgainstTheRest(monitor, report) {
  if (!report.panels.includes("class_choice")) return undefined;
  const leadingClass = report.lead_metrics.map((name) => split(name).className).find(Boolean);
  return address.get("class") ?? leadingClass ?? monitor.classes[0];
}

function describe({ report: { kind, total }, range }) {
  const rows = `${format.count(total.predictions)} ${format.rowName(kind)}`;
  const period = format.period(range);
  return [`${format.kind(kind)} · ${rows}`, period && [" · ", h("span.range", period)]];
}

function classChoice(_signal, monitor) {
  const choice = select("Class", (name) => ({ class: name, threshold: null }));
  return {
    element: h("div.title.full", h("h2", "One class against the rest"), choice.element),
    update: ({ className }) => choice.update(plainOptions(monitor.classes), className),
  };
}
