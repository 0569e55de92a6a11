// The explorer's costs and constraints. Their keys in the address are their proto field names.

import * as address from "../address.js";
import { numberField } from "../controls.js";
import { h } from "../dom.js";

const MAIN_COSTS = { fp: "Cost of a false positive", fn: "Cost of a false negative" };
const OTHER_COSTS = {
  tp: "Cost of a true positive",
  tn: "Cost of a true negative",
  fp_share: "Share of amount, FP",
  fn_share: "Share of amount, FN",
  tp_share: "Share of amount, TP",
  tn_share: "Share of amount, TN",
};
const CONSTRAINTS = {
  min_recall: "Least recall",
  min_precision: "Least precision",
  max_false_positive_rate: "Most false positive rate",
  max_flag_rate: "Most flag rate",
};

export function costForm(monitor) {
  const declared = monitor.costs ?? { fp: 1, fn: 1 };
  const fields = (labels, limits) =>
    Object.entries(labels).map(([key, label]) => ({
      key,
      label,
      ...numberField(label, key, limits),
    }));
  const [main, other] = [fields(MAIN_COSTS), fields(OTHER_COSTS)];
  const constraints = fields(CONSTRAINTS, { min: 0, max: 1 });
  const row = (group) =>
    h(
      "div.controls",
      group.map(({ element }) => element),
    );
  const summary = h("summary");

  const cost = (key) => address.getNumber(key) ?? declared[key] ?? 0;
  const read = (group, valueOf) => Object.fromEntries(group.map(({ key }) => [key, valueOf(key)]));

  function update() {
    for (const field of [...main, ...other]) field.update(declared[field.key] ?? 0);
    for (const field of constraints) field.update();
    // What is folded away still counts, so the summary names it.
    const inForce = [
      ...other.filter(({ key }) => cost(key)),
      ...constraints.filter(({ key }) => address.getNumber(key) !== undefined),
    ].map(({ key }) => `${key} ${cost(key)}`);
    summary.textContent = `More costs and limits${inForce.length ? `: ${inForce.join(", ")}` : ""}`;
  }

  return {
    element: h("div.costs", row(main), h("details", summary, row(other), row(constraints))),
    update,
    request: () => ({
      costs: read([...main, ...other], cost),
      constraints: read(constraints, address.getNumber),
    }),
  };
}
