// Every monitor, with its verdict and the cause of it.

import * as address from "../address.js";
import { Interrupted, Refused, call, getJson, hasToken } from "../api.js";
import { timeRange } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { acrossKey, fails, gateItem, gatesOn, hasDelay, judge, keysToShow } from "../gates.js";
import { keepLive } from "../live.js";
import { leading, valueOf } from "../metrics.js";
import { reasons, tile, verdictBadge } from "../widgets.js";
import { versionKey, versionsOf } from "./frame.js";
import { welcome } from "./welcome.js";

const AT_ONCE = 4;
const MOST_GATES = 3;

export function overview(signal) {
  const list = h("div.monitors");
  const range = timeRange(signal);
  const filters = h("div.controls", range.element);
  let summaries = new Map();
  let selected;

  async function load(signal) {
    const { monitors } = await call("ListMonitors", {}, signal);
    filters.hidden = !monitors.length;
    if (!monitors.length) {
      const server = await getJson("static/server.json", signal);
      return show(list, h("div.panel.full", welcome(server, hasToken())));
    }
    range.offerRows(monitors.some(({ monitor }) => hasDelay(monitor)));
    if (selected !== JSON.stringify(address.question())) summaries = new Map();
    selected = JSON.stringify(address.question());

    const render = () =>
      show(
        list,
        monitors.map((m) => card(m, summaries.get(m.monitor.name))),
      );
    render();
    list.ariaBusy = "false";
    let interruption;
    for (let i = 0; i < monitors.length; i += AT_ONCE) {
      const some = monitors.slice(i, i + AT_ONCE).map(({ monitor }) => monitor);
      const answers = await Promise.all(some.map((monitor) => summary(monitor, signal)));
      some.forEach(({ name }, place) => summaries.set(name, answers[place]));
      interruption ??= answers.find(({ error }) => error instanceof Interrupted)?.error;
      render();
    }
    if (interruption) throw interruption;
  }

  keepLive({ element: list, question: address.question, load, signal });
  return h("div", h("div.title", h("h1", "Monitors"), filters), list);
}

// One monitor's error is kept for its card, so that the others are still asked for.
async function summary(monitor, signal) {
  try {
    const selection = { monitor: monitor.name, ...address.range() };
    const { report, gates, verdict, findings, due } = await judge(monitor, { selection }, signal);
    const troubled = gates.filter((result) => fails(result) || result.reason);
    const shown = troubled.slice(0, MOST_GATES);
    await addVersions(shown.filter(fails), selection, signal);
    const [metric] = leading(report);
    return {
      verdict,
      due,
      metric,
      value: valueOf(report.total, metric),
      predictions: report.total.predictions,
      findings: findings.filter(({ code }) => code !== "gate_fails"),
      gates: shown,
      moreGates: troubled.length - shown.length,
    };
  } catch (error) {
    if (!(error instanceof Refused || error instanceof Interrupted)) throw error;
    return { error };
  }
}

/** Gives each failure the served versions that fail the same gate in the same segment. */
async function addVersions(failures, selection, signal) {
  if (!failures.length) return;
  const known = await call("GetMonitor", { name: selection.monitor }, signal);
  const key = versionKey(known.monitor);
  for (const failure of versionsOf(known).length ? failures : []) {
    if (Object.hasOwn(failure.segments, key) || acrossKey(failure)) continue;
    const mature = selection.mature && !failure.isLatest;
    const rows = { ...selection, mature, where: failure.segments };
    const results = await inServedVersions(failure.gate, rows, key, signal);
    failure.versions = results.filter(fails);
  }
}

/** A gate's result in the rows that each version served, with the version's `name`. */
async function inServedVersions(gate, selection, key, signal) {
  const ask = (request) => call("GetReport", { ...request, gates: [gate] }, signal);
  const { slices, findings } = await ask({ selection, by: [key] });
  const hasShadows = findings.some(({ code }) => code === "shadows_left_out");
  const names = slices.map(({ segments }) => segments[key]);
  const results = [];
  for (const [place, name] of names.entries()) {
    // Naming a version takes in its shadow rows. Leaving out the others does not.
    const where_not = [{ name: key, values: names.toSpliced(place, 1) }];
    const served = hasShadows && (await ask({ selection: { ...selection, where_not } })).total;
    results.push({ ...(served || slices[place]).gates[0], name });
  }
  return results;
}

function card({ monitor, status }, summary) {
  const last = status.last_prediction_time;
  const failure = summary?.gates?.find(fails);
  return h(
    "a.panel.monitor",
    { href: address.linkToPage({ monitor: monitor.name, ...(failure && keysToShow(failure)) }) },
    h("div.head", h("h2", monitor.name), summary?.metric && verdictBadge(summary.verdict)),
    summary?.metric
      ? [figures(summary, monitor), causes(summary)]
      : h("p.reason", summary ? format.sentence(summary.error.message) : "Loading…"),
    h("p.note.foot", format.kind(monitor.kind), last && ` · last prediction ${format.ago(last)}`),
  );
}

const figures = ({ metric, value, predictions, due }, monitor) =>
  h(
    "div.tiles",
    tile(metric, value, gatesOn(monitor, metric)),
    h(
      "div.tile",
      h("span", format.rowName(monitor.kind)),
      h("strong", format.count(predictions)),
      due > 0 && h("span.detail", `and ${format.count(due)} still due`),
    ),
  );

function causes({ metric, value, predictions, gates, moreGates, findings }) {
  const shown = predictions ? gates : gates.filter(fails);
  const more = (count, what) => count > 0 && h("p.note", `And ${count} more under ${what}.`);
  return [
    predictions ? reasons([[metric, value]]) : h("p.finding", "There are no rows in this range."),
    shown.length > 0 && [
      h(
        "ul.gates",
        shown.map((result) => gateItem(result)),
      ),
      more(moreGates, "Gates"),
    ],
    findings.length > 0 && h("p.finding", findings[0].text),
    more(findings.length - 1, "Findings"),
  ];
}
