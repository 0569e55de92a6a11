// Each class against the rest, worst first.

import * as address from "../address.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { gatesOn } from "../gates.js";
import { valueOf, worstFirst } from "../metrics.js";
import { metricName, metricValue, panel, reasons, table } from "../widgets.js";

const COLUMNS = ["precision", "recall", "f1", "roc_auc", "support"];
const MOST_ROWS = 100;

export function classesPanel(_signal, monitor) {
  const search = h("input", { type: "search" });
  const field = h("label.field", { hidden: true }, h("span", "Find a class"), search);
  const { element, body } = panel("Classes, worst first", { controls: field });
  let classes = [];

  function cell(ofClass, name) {
    const metric = `${name}[${ofClass.name}]`;
    const value = metricValue(name, valueOf(ofClass, name), gatesOn(monitor, metric));
    return h("a.to-trend", { href: address.linkTo({ metric }) }, value);
  }

  function render() {
    const wanted = search.value.toLowerCase();
    const found = classes.filter(({ name }) => name.toLowerCase().includes(wanted));
    const listed = found.slice(0, MOST_ROWS);
    const columns = COLUMNS.filter((name) => classes[0]?.metrics?.[name]);
    const rows = listed.map((c) => [c.name, ...columns.map((name) => cell(c, name))]);
    const values = listed.flatMap((c) => columns.map((name) => [name, valueOf(c, name)]));
    show(
      body,
      table(["Class", ...columns.map(metricName)], rows),
      found.length > MOST_ROWS &&
        h("p.note", `The worst ${MOST_ROWS} of ${format.count(found.length)}, by F1.`),
      reasons(values).slice(0, 3),
    );
  }

  search.addEventListener("input", render);
  return {
    element,
    update({ report }) {
      classes = worstFirst(report.total.classes ?? [], "f1", (c) => valueOf(c, "f1"));
      field.hidden = classes.length <= 10;
      render();
    },
  };
}
