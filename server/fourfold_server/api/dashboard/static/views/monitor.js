// One monitor: asks for its report, and hands that to the panels that the report names.

import * as address from "../address.js";
import { call } from "../api.js";
import { plainOptions, segmentFilters, select, timeRange } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { keepLive } from "../live.js";
import { leading } from "../metrics.js";
import { classesPanel } from "../panels/classes.js";
import { confusionPanel } from "../panels/confusion.js";
import { curvePanels } from "../panels/curves.js";
import { explorerPanel } from "../panels/explorer.js";
import { cutoffsPanel, positionsPanel } from "../panels/ranking.js";
import { segmentsPanel } from "../panels/segments.js";
import { allMetricsPanel, statusPanel } from "../panels/status.js";
import { findingsPanel, headlinePanel } from "../panels/summary.js";
import { trendPanel } from "../panels/trend.js";
import { panel, verdictBadge } from "../widgets.js";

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
  segments: segmentsPanel,
  status: statusPanel,
  trend: trendPanel,
};
const INTERVALS = [
  ["formula", "By formula"],
  ["bootstrap", "By bootstrap"],
];

export function monitorView(name, viewSignal) {
  const [verdict, subtitle, grid] = [h("span"), h("p.note"), h("div.grid")];
  const refusal = panel("No report", { size: "full" });
  refusal.element.hidden = true;
  const filters = segmentFilters();
  const intervals = select("Intervals", (intervals) => ({ intervals }));
  let panels = [];
  let segments = [];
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
    const makers = [headlinePanel, findingsPanel, ...names.map((name) => PANELS[name])];
    panels = makers.map((make) => make(signal, { ...monitor, panels: names }));
    grid.replaceChildren(...panels.map(({ element }) => element));
  }

  async function load(signal) {
    const selection = address.selection(name);
    const method = address.get("intervals") ?? "formula";
    intervals.update(INTERVALS, method);
    const request = { selection, bootstrap: method === "bootstrap" ? {} : undefined };
    const answers = await refusal.answer(
      Promise.all([call("GetMonitor", { name }, signal), call("GetReport", request, signal)]),
    );
    refusal.element.hidden = Boolean(answers);
    grid.hidden = verdict.hidden = subtitle.hidden = !answers;
    segments = answers?.[0].segments ?? segments;
    filters.update(segments); // Also when refused, since a filter may be the cause.
    if (!answers) return;

    const [{ monitor }, report] = answers;
    layOut(monitor, report.panels);
    show(verdict, verdictBadge(report.total.verdict));
    show(subtitle, describe(report));
    const metric = address.get("metric") ?? leading(report)[0];
    const view = { selection, report, segments, metric };
    await Promise.all(panels.map((panel) => panel.update?.(view, signal)));
  }

  const question = () => [
    address.selection(name),
    ...["metric", "by", "class", "intervals"].map(address.get),
  ];
  keepLive({ element: grid, question, load, signal: viewSignal });
  const heading = h("div", h("div.name", h("h1", name), verdict), subtitle);
  const controls = h("div.controls", timeRange(viewSignal), filters.element, intervals.element);
  return h("div", h("div.title", heading, controls), refusal.element, grid);
}

function describe({ kind, total: { start, end, predictions } }) {
  const rows = `${format.count(predictions)} ${format.rowName(kind)}`;
  const range = start && end ? `${format.time(start)} to ${format.time(end)} UTC` : null;
  return [`${format.kind(kind)} · ${rows}`, range && [" · ", h("span.range", range)]];
}

function classChoice(_signal, monitor) {
  const choice = select("Class", (name) => ({ class: name, threshold: null }));
  return {
    element: h("div.title.full", h("h2", "One class against the rest"), choice.element),
    update: () => choice.update(plainOptions(monitor.classes), address.className(monitor)),
  };
}
