// The small pieces that panels are made of.

import { OverLimit, Refused } from "./api.js";
import { h, show } from "./dom.js";
import * as format from "./format.js";
import { about, formatter } from "./metrics.js";

/** A titled card. It shows either its content, or the reason why it has none. */
export function panel(title, { size = "half", controls = [] }, ...content) {
  const reason = h("p.reason", { hidden: true });
  const body = h("div.body", content);
  const head = h("div.head", h("h2", title), controls);
  const element = h(`section.panel.${size}`, { "aria-label": title }, head, reason, body);

  function explain(text) {
    show(reason, text && format.sentence(text));
    reason.hidden = !text;
    body.hidden = Boolean(text);
  }

  /** The answer, or nothing if the server refused: then the panel shows why. */
  async function answer(request) {
    try {
      const response = await request;
      explain(null);
      return response;
    } catch (error) {
      if (!(error instanceof Refused || error instanceof OverLimit)) throw error;
      explain(error.message);
    }
  }

  return { element, body, explain, answer };
}

/** The first cell of each row is its header. */
export function table(headings, rows) {
  const line = ([first, ...cells]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      cells.map((cell) => h("td", cell)),
    );
  const head = h(
    "tr",
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  return h("div.scroll", { tabindex: 0 }, h("table", h("thead", head), h("tbody", rows.map(line))));
}

export const metricName = (name) => h("span.metric", { title: about(name).description }, name);

/** It has enough digits to tell on which side of these gates' limits it is. */
export function metricValue(name, value, gates = []) {
  if (value.value === undefined)
    return h("span.undefined", { title: value.undefined }, "undefined");
  const limits = gates.flatMap(({ at_least, at_most }) => [at_least ?? [], at_most ?? []].flat());
  return h("span", { title: value.value }, format.against(limits, value.value, formatter(name)));
}

/** The 95% interval, or why there is no value. */
export function metricDetail(name, value) {
  const text = formatter(name);
  const interval =
    value.ci_low === undefined ? "" : `${text(value.ci_low)} to ${text(value.ci_high)}`;
  return h("span.detail", value.undefined ?? interval);
}

/** A metric in large type. `reasons` says below why one is undefined. */
export const tile = (name, value, gates) =>
  h(
    "div.tile",
    metricName(name),
    h("strong", metricValue(name, value, gates)),
    value.value !== undefined && metricDetail(name, value),
  );

/** Why some of these [name, Value] pairs are undefined, each reason once. */
export function reasons(pairs) {
  const absent = pairs.filter(([, value]) => value.value === undefined);
  return [...Map.groupBy(absent, ([, value]) => value.undefined)].map(([reason, group]) => {
    const names = new Set(group.map(([name]) => name));
    return h("p.note", `No ${[...names].join(", ")}: ${reason}.`);
  });
}

/** What an answer's labels rest on, where that is not simply its labelled rows. */
export const basis = ({ mature_rows: mature, estimated }) => [
  mature &&
    h(
      "p.note",
      `What needs labels uses the ${format.count(mature.predictions)} rows before `,
      `${format.time(mature.end)} UTC. The labels of newer rows are still due.`,
    ),
  estimated > 0 &&
    h("p.note", `The outcomes of ${format.count(estimated)} rows are hidden, and were estimated.`),
];

/** Which version a threshold or a curve is for. Nothing if the monitor has no versions. */
export function versionNote({ version }, { monitor, segments }) {
  if (version !== undefined) return ["For version ", h("strong", version), "."];
  const hasVersions = segments.some(({ name }) => name === (monitor.version_key ?? "version"));
  return hasVersions && "For the rows that have no version.";
}

const VERDICTS = {
  VERDICT_PASS: ["pass", "Pass"],
  VERDICT_FAIL: ["fail", "Fail"],
  VERDICT_TOO_LITTLE_DATA: ["unsure", "Too little data"],
};

export function verdictBadge(verdict) {
  const [style, text] = VERDICTS[verdict] ?? ["none", "No gates"];
  return h(`span.badge.${style}`, text);
}
