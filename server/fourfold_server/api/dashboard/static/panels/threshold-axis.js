// The cost curve's axis. An even or a logarithmic one squeezes the trade-off into a sliver if
// positives are rare or one score is far out, so this one gives room to where things change.

const TICKS = 5;
const DIGIT_PIXELS = 7;
// What a step's room depends on. Rank keeps apart the points between which nothing else moves.
const WEIGHTS = { recall: 1, cost: 1, false_positive_rate: 0.25, rank: 0.25 };
const OFF_THE_CHART = 0.25; // The share of that room that a step gets there.

/** `points` are by rising threshold. Costs above `ceiling` are off the chart. */
export function thresholdAxis(points, ceiling) {
  const thresholds = points.map(({ threshold }) => threshold);
  const values = points.map((point, rank) => ({
    ...point,
    rank,
    cost: Math.min(point.cost, ceiling),
  }));
  const step = (name, from, to) =>
    Math.abs(to[name] - from[name]) * (Math.min(from.cost, to.cost) < ceiling ? 1 : OFF_THE_CHART);
  const places = points.map(() => 0);
  for (const [name, weight] of Object.entries(WEIGHTS)) {
    let sum = 0;
    const travelled = values.map((to, i) => (sum += step(name, values[i - 1] ?? to, to)));
    if (sum) travelled.forEach((distance, i) => (places[i] += (weight * distance) / sum));
  }
  const shares = places.map((place) => 0.02 + (0.96 * place) / (places.at(-1) || 1));
  const share = (threshold) => interpolate(thresholds, shares, threshold);
  const near = (at) =>
    roundest(...[-0.2, 0.2].map((side) => interpolate(shares, thresholds, at + side / TICKS)));
  const ticks = [...new Set(Array.from({ length: TICKS }, (_, i) => near((i + 0.5) / TICKS)))];

  /** For an axis of so many pixels. A tick whose label would touch the last one is left out. */
  function layout(pixels) {
    const edge = (tick, side) =>
      pixels * share(tick) + (side * DIGIT_PIXELS * (String(tick).length + 1)) / 2;
    const shown = [];
    for (const tick of ticks) {
      if (!shown.length || edge(shown.at(-1), 1) <= edge(tick, -1)) shown.push(tick);
    }
    return { range: [0, 1], tickvals: shown.map(share), ticktext: shown.map(String) };
  }

  return { share, layout };
}

function interpolate(xs, ys, x) {
  const next = xs.findIndex((known) => known >= x);
  if (next <= 0) return ys.at(next);
  const part = (x - xs[next - 1]) / (xs[next] - xs[next - 1]);
  return ys[next - 1] * (1 - part) + ys[next] * part;
}

/** The number with the fewest digits from `low` to `high`. */
function roundest(low, high) {
  if (low <= 0 && high >= 0) return 0;
  const rounded = (digits) => Number((low / 2 + high / 2).toPrecision(digits));
  const digits = [1, 2, 3, 4, 5, 6].find((n) => rounded(n) >= low && rounded(n) <= high);
  return rounded(digits ?? 7);
}
