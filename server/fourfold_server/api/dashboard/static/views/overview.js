// Every monitor, with its verdict.

import * as address from "../address.js";
import { Refused, call, hasToken } from "../api.js";
import { timeRange } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { keepLive } from "../live.js";
import { leading, valueOf } from "../metrics.js";
import { reasons, tile, verdictBadge } from "../widgets.js";
import { welcome } from "./welcome.js";

const AT_ONCE = 4;

export function overview(signal) {
  const list = h("div.monitors");
  const filters = h("div.controls", timeRange(signal));
  let summaries = new Map();
  let selected;

  async function load(signal) {
    const { monitors = [] } = await call("ListMonitors", {}, signal);
    filters.hidden = !monitors.length;
    if (!monitors.length) return show(list, h("div.panel.full", welcome(hasToken())));
    if (selected !== JSON.stringify(address.selection())) summaries = new Map();
    selected = JSON.stringify(address.selection());

    const render = () =>
      show(
        list,
        monitors.map((m) => card(m, summaries.get(m.monitor.name))),
      );
    render();
    list.ariaBusy = "false";
    for (let i = 0; i < monitors.length; i += AT_ONCE) {
      const names = monitors.slice(i, i + AT_ONCE).map(({ monitor }) => monitor.name);
      await Promise.all(
        names.map(async (name) => summaries.set(name, await summary(name, signal))),
      );
      render();
    }
  }

  keepLive({ element: list, question: address.selection, load, signal });
  return h("div", h("div.title", h("h1", "Monitors"), filters), list);
}

async function summary(name, signal) {
  try {
    const report = await call("GetReport", { selection: address.selection(name) }, signal);
    const [metric] = leading(report);
    const { verdict, predictions } = report.total;
    const findings = report.findings?.length ?? 0;
    return { verdict, predictions, findings, metric, value: valueOf(report.total, metric) };
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    return { refusal: error.message };
  }
}

function card({ monitor, status = {} }, summary) {
  const last = status.last_prediction_time;
  return h(
    "a.panel.monitor",
    { href: address.linkTo({ monitor: monitor.name }) },
    h("div.head", h("h2", monitor.name), summary?.metric && verdictBadge(summary.verdict)),
    summary?.metric
      ? [figures(summary), reasons([[summary.metric, summary.value]])]
      : h("p.reason", summary?.refusal ?? "Loading…"),
    h("p.note.foot", format.kind(monitor.kind), last && ` · last prediction ${format.ago(last)}`),
  );
}

const figures = ({ metric, value, predictions, findings }) =>
  h(
    "div.tiles",
    tile(metric, value),
    h(
      "div.tile",
      h("span", "predictions"),
      h("strong", format.count(predictions)),
      h("span.detail", findings > 0 && `${findings} ${findings === 1 ? "finding" : "findings"}`),
    ),
  );
