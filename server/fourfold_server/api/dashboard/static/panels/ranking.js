// Ranked lists: the metrics at each depth, and relevance by position.

import { chart, color, intervalBars } from "../chart.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { namesIn, valueOf } from "../metrics.js";
import { metricName, metricValue, panel, table } from "../widgets.js";

export function cutoffsPanel(_signal, monitor) {
  const { element, body } = panel("By depth", {});

  function update({ report: { total } }) {
    const atDepths = namesIn(total).filter((name) => name.includes("@"));
    const metrics = [...new Set(["ndcg", ...atDepths.map((name) => name.split("@")[0])])];
    const row = (label, suffix) => [
      label,
      ...metrics.map((name) => metricValue(name, valueOf(total, name + suffix))),
    ];
    const rows = (monitor.ranking?.cutoffs ?? []).map((depth) => row(`Top ${depth}`, `@${depth}`));
    const without = format.count(valueOf(total, "lists_without_relevant").value);
    show(
      body,
      table(["Depth", ...metrics.map(metricName)], [...rows, row("Whole list", "")]),
      h("p.note", `Lists with nothing relevant score 0. There are ${without} of them.`),
    );
  }

  return { element, update };
}

export function positionsPanel(signal) {
  const plot = chart("The share of relevant items at each position", signal);
  const note = h("p.note");
  const card = panel("Relevance by position", {}, plot.element, note);

  function update({ report: { total } }) {
    const { positions = [] } = total;
    card.explain(positions.length ? null : "There are no served items in this selection");
    const [head, tail] = ["head_precision", "tail_precision"].map((n) =>
      metricValue(n, valueOf(total, n)),
    );
    show(note, "The first three positions: ", head, ". The rest: ", tail, ".");
    plot.draw(() => figure(positions));
  }

  return { element: card.element, update };
}

function figure(positions) {
  const rates = positions.map(({ relevance_rate = {} }) => relevance_rate);
  const bars = {
    type: "bar",
    x: positions.map(({ rank }) => rank),
    y: rates.map(({ value }) => value ?? null),
    customdata: positions.map(({ served = 0 }) => served),
    hovertemplate: "position %{x}: %{y:.3f} of %{customdata:,} lists<extra></extra>",
    marker: { color: color("accent") },
    error_y: intervalBars(rates, "text"),
  };
  return {
    traces: [bars],
    x: { title: "position", showgrid: false, dtick: Math.ceil(positions.length / 20) },
    y: { title: "share relevant", rangemode: "tozero" },
  };
}
