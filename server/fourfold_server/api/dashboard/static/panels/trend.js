// One metric over time, with its gates' limits, above the number of rows behind it.

import * as address from "../address.js";
import { call } from "../api.js";
import { axis, chart, color, intervalBars, line, literal } from "../chart.js";
import { plainOptions, select } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { gatesOn, limits } from "../gates.js";
import { about, leading, namesIn, split, valueOf } from "../metrics.js";
import { panel, reasons } from "../widgets.js";

const MOST_PERIODS = 48;
const MOST_PERIODS_ACROSS_SEGMENTS = 12; // Each of these takes a request of its own.
const MOST_PERIODS_TIMES_CLASSES = 8000; // The server works through every class of every period.
const PERIOD_MINUTES = [1, 5, 15, 60, 180, 360, 720, 1440, 7 * 1440, 28 * 1440];

export function trendPanel(signal, monitor) {
  const choice = metricChoice();
  const plot = chart("The metric over time", signal);
  const notes = h("div");
  const card = panel("Over time", { controls: choice.element }, plot.element, notes);
  card.element.classList.add("trend");

  async function update(view, signal) {
    const { report, metric, range } = view;
    choice.update(view);
    if (!report.total.predictions) return card.explain("There are no rows in this selection");
    const isAcross = about(metric).of_segments && view.segmentKey !== undefined;
    const series = await card.answer((isAcross ? seriesAcross : seriesOf)(view, signal));
    if (!series) return;
    const slices = series.flatMap(({ slices }) => slices);
    const values = slices.map((slice) => valueOf(slice, metric));
    const bars = values.some((value) => "ci_low" in value) ? " Bars are 95% intervals." : "";
    const young = slices.some(({ mature }) => !mature) ? " Hollow points still await labels." : "";
    show(
      notes,
      h("p.note", `Times are UTC.${bars}${young}`),
      reasons(values.map((value) => [`${metric} in some periods`, value])).slice(0, 1),
    );
    plot.draw(() => figure(series, metric, gatesOn(monitor, metric), range));
  }

  return { element: card.element, update };
}

/** A list of every metric of every class could be too long, so the class is chosen apart. */
function metricChoice() {
  let chosen;
  const names = select("Metric", (metric) => ({ metric }));
  const classes = select("Of class", (name) => ({ metric: `${chosen.metric}[${name}]` }));
  return {
    element: h("div.controls", names.element, classes.element),
    update({ report, metric, className }) {
      chosen = split(metric);
      const all = report.total.classes;
      const one = chosen.className ?? className ?? all.at(-1)?.name;
      const ofClass = all.length ? namesIn(all[0]).map((name) => `${name}[${one}]`) : [];
      const offered = new Set([...leading(report), ...namesIn(report.total), ...ofClass]);
      names.update(plainOptions([...offered]), metric);
      classes.element.hidden = chosen.className === undefined;
      if (!classes.element.hidden) classes.update(plainOptions(all.map(({ name }) => name)), one);
    },
  };
}

/** The periods of all the rows, and then those of the segment that the address singles out. */
async function seriesOf({ selection, report, metric, range }, signal) {
  const classes = report.total.classes.length;
  const every = periodOf(range, Math.min(MOST_PERIODS, MOST_PERIODS_TIMES_CLASSES / classes));
  async function ask(name, colorName, where) {
    const request = { selection: { ...selection, where }, every, slice_metrics: [metric] };
    return { name, colorName, slices: (await call("GetReport", request, signal)).slices };
  }
  const series = [await ask("all rows", "accent", selection.where)];
  const [key, value] = ["by", "segment"].map(address.get);
  if (key !== null && value !== null && !Object.hasOwn(selection.where, key)) {
    const name = `${key} ${format.segmentValue(value)}`;
    series.push(await ask(name, "warm", { ...selection.where, [key]: value }));
  }
  return series;
}

/** The periods of a metric such as a ratio of segments, which only a report's total has. */
async function seriesAcross({ selection, metric, range, segmentKey }, signal) {
  const ask = (request) => call("GetReport", { ...request, slice_metrics: ["coverage"] }, signal);
  const { slices } = await ask({ selection, every: periodOf(range, MOST_PERIODS_ACROSS_SEGMENTS) });
  const { mature, last, ...rows } = selection;
  for (const slice of slices) {
    const [since, until] = ends(slice, range).map((time) => new Date(time).toJSON());
    const { total } = await ask({ selection: { ...rows, since, until }, by: [segmentKey] });
    slice.metrics[metric] = valueOf(total, metric);
  }
  return [{ name: `across ${segmentKey}`, colorName: "accent", slices }];
}

/** The shortest usual period of which so many cover the range, as a duration. */
function periodOf({ start, end }, periods) {
  const least = (Date.parse(end) - Date.parse(start)) / 60_000 / periods;
  const minutes = PERIOD_MINUTES.find((each) => each >= least) ?? 1440 * Math.ceil(least / 1440);
  return `${60 * minutes}s`;
}

/** The ends of a period, or of the part of it that is in the range. */
const ends = ({ start, end }, range) => [
  Math.max(Date.parse(start), Date.parse(range.start)),
  Math.min(Date.parse(end), Date.parse(range.end)),
];
const middle = ([start, end]) => new Date((start + end) / 2).toJSON();

/** The slices, with an empty one wherever there were no rows, so that the line breaks there. */
const withGaps = (slices) =>
  slices.flatMap((slice, i) => {
    const start = slices[i - 1]?.end ?? slice.start;
    return start === slice.start ? [slice] : [{ start, end: slice.start }, slice];
  });

function metricTrace({ name, colorName, slices }, metric, range) {
  const periods = withGaps(slices);
  const values = periods.map((slice) => valueOf(slice, metric));
  return {
    name: literal(name),
    x: periods.map((period) => middle(ends(period, range))),
    y: values.map(({ value }) => value ?? null),
    text: periods.map(format.period),
    hovertemplate: "%{y:.6~g}<br>%{text}<extra></extra>",
    mode: "lines+markers",
    line: line(colorName),
    marker: {
      size: 6,
      color: periods.map(({ mature }) => color(mature ? colorName : "card")),
      line: line(colorName, { width: 1.5 }),
    },
    error_y: intervalBars(values, colorName),
  };
}

const limitTraces = (gate, { start, end }) =>
  [gate.at_least, gate.at_most]
    .filter((limit) => limit !== undefined)
    .map((limit, place) => ({
      name: `gate ${limits(gate)}`,
      showlegend: place === 0,
      x: [start, end],
      y: [limit, limit],
      hoverinfo: "skip",
      mode: "lines",
      line: line("bad", { width: 1.5, dash: "dash" }),
    }));

function figure(series, metric, gates, range) {
  const [{ slices }] = series;
  const spans = slices.map((slice) => ends(slice, range));
  const rows = {
    type: "bar",
    x: spans.map(middle),
    y: slices.map(({ predictions }) => predictions),
    width: spans.map(([start, end]) => 0.85 * (end - start)),
    hovertext: slices.map(format.period),
    hovertemplate: "%{y:,} rows<br>%{hovertext}<extra></extra>",
    marker: { color: color("border") },
    showlegend: false,
    yaxis: "y2",
  };
  const lines = [
    ...series.map((one) => metricTrace(one, metric, range)),
    ...gates.flatMap((gate) => limitTraces(gate, range)),
  ];
  return {
    traces: [...lines, rows],
    x: {
      type: "date",
      range: [range.start, range.end],
      tickformatstops: [{ dtickrange: [null, 43_200_000], value: "%H:%M\n%b %-d" }],
      anchor: "y2",
      tickangle: 0,
      ticklabelstandoff: 10, // Clear of the 0 of the rows.
      showgrid: false,
    },
    y: { domain: [0.24, 1] },
    layout: {
      showlegend: lines.length > 1,
      yaxis2: axis({ title: "rows", domain: [0, 0.16], nticks: 2, showgrid: false }),
    },
  };
}
