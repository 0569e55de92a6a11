// One metric over time, above the number of rows behind it.

import { call } from "../api.js";
import { axis, chart, color, intervalBars, line } from "../chart.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { leading, namesIn, valueOf } from "../metrics.js";
import { panel, reasons } from "../widgets.js";

const MOST_PERIODS = 48;
const MOST_PERIODS_TIMES_CLASSES = 8000; // The server works through every class of every period.
const PERIOD_MINUTES = [1, 5, 15, 60, 180, 360, 720, 1440, 7 * 1440, 28 * 1440];

export function trendPanel(signal) {
  const choice = select("Metric", (metric) => ({ metric }));
  const plot = chart("The metric over time", signal);
  const notes = h("div");
  const card = panel("Over time", { controls: choice.element }, plot.element, notes);

  async function update({ selection, report, metric }, signal) {
    choice.update(
      plainOptions([...new Set([...leading(report), ...namesIn(report.total)])]),
      metric,
    );
    if (!report.total.predictions) return card.explain("There are no rows in this selection");
    const seconds = periodSeconds(report.total);
    const request = { selection, every: `${seconds}s`, slice_metrics: [metric] };
    const series = await card.answer(call("GetReport", request, signal));
    if (!series) return;
    const { slices = [] } = series;
    const values = slices.map((slice) => valueOf(slice, metric));
    const bars = values.some((value) => "ci_low" in value) ? " Bars are 95% intervals." : "";
    const young = slices.some(({ mature }) => !mature) ? " Hollow points still await labels." : "";
    show(
      notes,
      h("p.note", `Times are UTC.${bars}${young}`),
      reasons(values.map((value) => [`${metric} in some periods`, value])).slice(0, 1),
    );
    plot.draw(() => figure(slices, values));
  }

  return { element: card.element, update };
}

function periodSeconds({ start, end, classes }) {
  const periods = Math.min(MOST_PERIODS, MOST_PERIODS_TIMES_CLASSES / classes.length);
  const least = (Date.parse(end) - Date.parse(start)) / 60_000 / periods;
  return (
    60 * (PERIOD_MINUTES.find((minutes) => minutes >= least) ?? 1440 * Math.ceil(least / 1440))
  );
}

function figure(slices, values) {
  const spans = slices.map(({ start, end }) => [Date.parse(start), Date.parse(end)]);
  const x = spans.map(([start, end]) => new Date((start + end) / 2).toISOString());
  const text = slices.map(({ start, end }) => `${format.time(start)} to ${format.time(end)}`);
  const metric = {
    x,
    y: values.map(({ value }) => value ?? null),
    text,
    hovertemplate: "%{y:.4~g}<br>%{text}<extra></extra>",
    mode: "lines+markers",
    line: line("accent"),
    marker: {
      size: 6,
      color: slices.map(({ mature }) => color(mature ? "accent" : "card")),
      line: line("accent", { width: 1.5 }),
    },
    error_y: intervalBars(values),
  };
  const rows = {
    type: "bar",
    x,
    y: slices.map(({ predictions = 0 }) => predictions),
    width: spans.map(([start, end]) => 0.85 * (end - start)),
    hovertext: text,
    hovertemplate: "%{y:,} rows<br>%{hovertext}<extra></extra>",
    marker: { color: color("border") },
    yaxis: "y2",
  };
  return {
    traces: [metric, rows],
    x: { type: "date", anchor: "y2", tickangle: 0, showgrid: false },
    y: { domain: [0.24, 1] },
    layout: { yaxis2: axis({ title: "rows", domain: [0, 0.16], nticks: 2, showgrid: false }) },
  };
}
