// The headline metrics, gates and findings.

import * as address from "../address.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { fails, gateItem, gatesOn, keysToShow, limits } from "../gates.js";
import { leading, valueOf } from "../metrics.js";
import { basis, panel, reasons, tile } from "../widgets.js";

const TILES = 5;

export function headlinePanel(_signal, monitor) {
  const element = h("section.panel.full", { "aria-label": "Headline metrics" });

  function update({ report, due }) {
    const names = leading(report)
      .filter((name) => name !== "coverage")
      .slice(0, TILES);
    const values = names.map((name) => [name, valueOf(report.total, name)]);
    const tiles = values.map(([name, value]) => tile(name, value, gatesOn(monitor, name)));
    show(
      element,
      h("div.tiles", tiles, coverage(report.total)),
      reasons(values),
      basis(report.total),
      due > 0 &&
        h(
          "p.note",
          `The labels of ${format.count(due)} newer rows are still due, so the range ends before `,
          "them. ",
          h("a", { href: address.linkTo({ rows: "latest" }) }, "Show the latest rows"),
        ),
    );
  }

  return { element, update };
}

function coverage(total) {
  const { labelled } = total.mature_rows ?? total;
  const isFinal = total.mature || total.mature_rows;
  return h(
    "div.tile",
    h("span", "label coverage"),
    h("strong", format.percent(valueOf(total, "coverage").value)),
    h("span.detail", `${format.count(labelled)} ${isFinal ? "labelled" : "so far"}`),
  );
}

export function findingsPanel() {
  const [gates, findings] = [panel("Gates", {}), panel("Findings", {})];

  function update(view) {
    gates.explain(view.gates.length ? null : "This monitor declares no gates");
    const items = view.gates.map((result) => gateItem(result, address.linkTo(keysToShow(result))));
    show(gates.body, h("div.scroll", h("ul.gates", items)));
    const found = [...doubts(view), ...view.findings.map(({ text }) => text)];
    findings.explain(found.length ? null : "Nothing in these rows calls for attention");
    show(
      findings.body,
      h(
        "ul.findings",
        found.map((text) => h("li.finding", text)),
      ),
    );
  }

  return { element: h("div.contents", gates.element, findings.element), update };
}

/** A report has no finding about what it could not look at, which is no reason for calm. */
function doubts({ report, gates, selection }) {
  const { total } = report;
  const named = (results) => [
    ...new Set(results.map(({ gate }) => `${gate.metric} ${limits(gate)}`)),
  ];
  const latest = named(gates.filter((result) => fails(result) && result.isLatest)).map(
    (gate) => `The gate ${gate} fails in the latest rows.`,
  );
  if (!total.predictions) {
    const href = address.linkTo({ last: "all", since: null, until: null });
    const isNarrowed = selection.last || selection.since || selection.until;
    const wider = isNarrowed && h("a", { href }, "Show all time");
    return [...latest, ["There are no rows in this range, so nothing was checked. ", wider]];
  }
  const [metric] = leading(report);
  const lead = valueOf(total, metric);
  return [
    ...latest,
    ...named(gates.filter(({ reason }) => reason)).map(
      (gate) => `The gate ${gate} has no verdict.`,
    ),
    ...(lead.value === undefined ? [`The leading metric, ${metric}, is undefined.`] : []),
  ];
}
