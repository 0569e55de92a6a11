// The explorer's costs and limits. Their keys in the address are their proto field names.

import * as address from "../address.js";
import { numberField } from "../controls.js";
import { h } from "../dom.js";
import * as parse from "../parse.js";

const MAIN_COSTS = { fp: "Cost of a false positive", fn: "Cost of a false negative" };
const OTHER_COSTS = { tp: "Cost of a true positive", tn: "Cost of a true negative" };
const SHARES = {
  fp_share: "Share of amount, FP",
  fn_share: "Share of amount, FN",
  tp_share: "Share of amount, TP",
  tn_share: "Share of amount, TN",
};
export const LIMITS = {
  min_recall: "Least recall",
  min_precision: "Least precision",
  max_false_positive_rate: "Most false positive rate",
  max_flag_rate: "Most flag rate",
};

/** All that is in force is in view. `declared()` gives the costs that hold until typed over. */
export function costForm(declared) {
  const fields = (labels, reader) =>
    Object.entries(labels).map(([key, label]) => ({ key, ...numberField(label, key, reader) }));
  const main = fields(MAIN_COSTS, parse.number);
  const other = [...fields(OTHER_COSTS, parse.number), ...fields(SHARES, parse.share)];
  const review = fields({ review: "Cost of a review" }, parse.number);
  const limits = fields({ ...LIMITS, max_review_rate: "Most review rate" }, parse.rate);
  const all = [...main, ...other, ...review, ...limits];
  const [more, onlyMain] = [h("button"), h("button", "Keep only the first two costs")];
  let isOpen = false;

  // Two thresholds take no other limit, so one of those sets a declared review aside.
  const otherwise = (key) =>
    key === "review" && Object.keys(LIMITS).some(address.get) ? undefined : declared()[key];
  const isZero = (key) => Number(address.get(key) ?? otherwise(key) ?? 0) === 0;

  function update() {
    for (const field of all) {
      const { key, element } = field;
      const isOptional = review.includes(field) || limits.includes(field);
      const isInForce = isOptional ? (address.get(key) ?? otherwise(key)) >= 0 : !isZero(key);
      const isInUse = address.get(key) !== null || element.contains(document.activeElement);
      element.hidden = !(isOpen || main.includes(field) || isInForce || isInUse);
      field.update(otherwise(key) ?? (isOptional ? "" : 0));
    }
    more.textContent = isOpen ? "Fewer fields" : "More costs and limits";
    more.ariaExpanded = String(isOpen);
    onlyMain.hidden = other.every(({ key }) => isZero(key));
  }

  more.addEventListener("click", () => {
    isOpen = !isOpen;
    update();
  });
  onlyMain.addEventListener("click", () => {
    const zeros = other.map(({ key }) => [key, otherwise(key) ? 0 : null]);
    address.adjust(Object.fromEntries(zeros));
  });
  const read = (group) =>
    Object.fromEntries(group.map(({ key, value }) => [key, value() ?? otherwise(key)]));
  return {
    element: h(
      "div.costs.controls",
      all.map(({ element }) => element),
      more,
      onlyMain,
    ),
    keys: all.map(({ key }) => key),
    update,
    request: () => ({ costs: read([...main, ...other, ...review]), constraints: read(limits) }),
  };
}
