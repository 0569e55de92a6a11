// The headline metrics, gates and findings.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { leading, valueOf } from "../metrics.js";
import { metricName, metricValue, panel, reasons, tile, verdictBadge } from "../widgets.js";

const TILES = 5;

export function headlinePanel() {
  const element = h("section.panel.full", { "aria-label": "Headline metrics" });

  function update({ report }) {
    const names = leading(report)
      .filter((name) => name !== "coverage")
      .slice(0, TILES);
    const values = names.map((name) => [name, valueOf(report.total, name)]);
    const tiles = values.map(([name, value]) => tile(name, value));
    show(
      element,
      h("div.tiles", tiles, !report.panels.includes("positions") && coverage(report.total)),
      reasons(values),
    );
  }

  return { element, update };
}

const coverage = (total) =>
  h(
    "div.tile",
    h("span", "label coverage"),
    h("strong", format.percent(valueOf(total, "coverage").value)),
    h("span.detail", `${format.count(total.labelled)} ${total.mature ? "labelled" : "so far"}`),
  );

export function findingsPanel() {
  const [gates, findings] = [
    panel("Gates", { size: "third" }),
    panel("Findings", { size: "two-thirds" }),
  ];

  function update({ report }) {
    gates.explain(report.total.gates?.length ? null : "This monitor declares no gates");
    const notes = report.total.gates
      ?.filter(({ reason }) => reason)
      .map(({ gate, reason }) => h("p.note", `No verdict on ${gate.metric}: ${reason}.`));
    show(gates.body, h("ul.gates", report.total.gates?.map(gate)), notes);
    findings.explain(report.findings?.length ? null : "Nothing in these rows calls for attention");
    show(
      findings.body,
      h(
        "ul.findings",
        report.findings?.map(({ text }) => h("li.finding", text)),
      ),
    );
  }

  return { element: h("div.contents", gates.element, findings.element), update };
}

function gate({ gate: { metric, at_least, at_most }, verdict, segments = {}, value = {} }) {
  const limits = [
    at_least !== undefined && ` ≥ ${at_least}`,
    at_most !== undefined && ` ≤ ${at_most}`,
  ];
  const places = Object.entries(segments).map(
    ([key, name]) => ` for ${key} ${format.segmentValue(name)}`,
  );
  return h(
    "li",
    h("span", metricName(metric), limits, places),
    metricValue(metric, value),
    verdictBadge(verdict),
  );
}
