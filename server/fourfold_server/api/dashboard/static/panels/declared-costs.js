// The costs that the explorer starts from, and a note on where they come from.

import * as format from "../format.js";

/** {costs, note} for a class against the rest, or without a class, for the positive one. */
export function declaredCosts(monitor, className, total) {
  const own = new Map(Object.entries(monitor.class_costs ?? {})).get(className);
  if (own ?? monitor.costs) return { costs: own ?? monitor.costs };
  if (monitor.cost_matrix) return fromMatrix(monitor.cost_matrix, className, total);
  return {
    costs: { fp: 1, fn: 1 },
    note: "No costs are declared, so each mistake starts at 1.",
  };
}

function fromMatrix({ entries, default_mistake = 1 }, className, total) {
  const listed = new Map(entries.map((e) => [JSON.stringify([e.actual, e.predicted]), e.cost]));
  const cost = (actual, predicted) =>
    listed.get(JSON.stringify([actual, predicted])) ?? (actual === predicted ? 0 : default_mistake);
  const rest = total.classes.filter(({ name }) => name !== className);
  const sizes = rest.map(({ metrics }) => metrics.support.value || 1);
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const spreads = [];

  function over(what, costOf) {
    const costs = rest.map(({ name }) => costOf(name));
    const [least, most] = [Math.min(...costs), Math.max(...costs)];
    if (least === most) return least;
    spreads.push(`${what} costs from ${format.count(least)} to ${format.count(most)}`);
    return Number((sum(costs.map((cost, i) => cost * sizes[i])) / sum(sizes)).toPrecision(3));
  }

  const costs = {
    fp: over("a false positive", (other) => cost(other, className)),
    fn: over("a false negative", (other) => cost(className, other)),
    tp: cost(className, className),
    tn: over("a true negative", (other) => cost(other, other)),
  };
  const averaged = ` There ${spreads.join(" and ")}, so this is the mean by the classes' sizes.`;
  return {
    costs,
    note: `The costs start from the monitor's matrix.${spreads.length ? averaged : ""}`,
  };
}
