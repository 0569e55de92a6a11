// The picture of the cost curve: the thresholds that matter, and where each limit is kept.

import { MARGIN, color, line } from "../chart.js";

const HEADROOM = 1.3;
const ROOM_BELOW = 0.18; // For the name under the best point, clear of the axis even on a phone.

/** The points that are marked, as [point, name, colour, symbol, place of the name]. */
const marksOf = ({ best, current, infeasible }) =>
  [
    [best, infeasible ? "nearest" : "best", infeasible ? "bad" : "good", "circle", "bottom"],
    [current, "in use", "warm", "diamond", "top"],
  ].filter(([point]) => point?.cost !== undefined);

/** The dearer of flagging everything and flagging nothing would flatten the part that matters. */
export function costRange(answer, chosen) {
  const { curve } = answer;
  const marked = [...marksOf(answer).map(([point]) => point), ...(chosen ? [chosen] : [])];
  const costs = [...curve, ...marked].map(({ cost }) => cost);
  const [least, most] = [Math.min(...costs), Math.max(...costs)];
  const cheaperEnd = Math.min(curve[0].cost, curve.at(-1).cost);
  // Where that end is about the best, there is still the price of more recall to show.
  const halfRecall = curve.find(({ recall }) => recall >= 0.5).cost;
  const ofInterest = Math.max(
    cheaperEnd,
    Math.min(halfRecall, cheaperEnd + Math.abs(cheaperEnd)),
    ...marked.map(({ cost }) => cost),
  );
  const span = Math.min(most - least, HEADROOM * (ofInterest - least) || Infinity) || 1;
  return [least - ROOM_BELOW * span, least + 1.12 * span];
}

/** The runs of points that keep a limit such as "min_recall", as [first, last] thresholds. */
export function stretches(points, key, limit) {
  const rate = key.replace(/^(min|max)_/, "");
  const keeps = (point) =>
    key.startsWith("min") ? point?.[rate] >= limit : point?.[rate] <= limit;
  const firsts = points.filter((point, i) => keeps(point) && !keeps(points[i - 1]));
  const lasts = points.filter((point, i) => keeps(point) && !keeps(points[i + 1]));
  return firsts.map((first, i) => [first.threshold, lasts[i].threshold]);
}

/** `allowed` has a {label, runs} for each limit. */
export function costFigure({ answer, points, scale, allowed }, chosen, width) {
  const at = ({ threshold }) => scale.share(threshold);
  const range = costRange(answer, chosen);
  const trace = (some, style) => ({
    x: some.map(at),
    y: some.map(({ cost }) => cost),
    hoverinfo: "skip",
    ...style,
  });
  const named = (name, colorName, side, x) => ({
    text: [name],
    textposition: `${side} ${x < 0.5 ? "right" : "left"}`,
    textfont: { size: 12, color: color(colorName) },
    cliponaxis: false,
  });
  // Decisions that came with the rows have a cost, and no threshold.
  const level = ([{ cost }, name, colorName]) => ({
    x: [0, 1],
    y: [cost, cost],
    hoverinfo: "skip",
    mode: "lines+text",
    line: line(colorName, { width: 1.5, dash: "dot" }),
    ...named(name, colorName, "top", 0),
  });
  const dot = ([point, name, colorName, symbol, side]) =>
    trace([point], {
      mode: "markers+text",
      marker: { size: 12, symbol, color: color(colorName), line: line("card") },
      ...named(name, colorName, side, at(point)),
    });
  const { best } = answer;
  const marks = marksOf(answer);
  if (best.review?.rate > 0) {
    marks.push([{ ...best, threshold: best.review.threshold }, "review", "good", "square", "top"]);
  }
  const shape = answer.lower_is_positive ? "hv" : "vh";
  return {
    traces: [
      trace(points, { mode: "lines", line: line("accent", { shape }) }),
      ...marks.map((mark) => (mark[0].threshold === undefined ? level(mark) : dot(mark))),
    ],
    x: {
      title: "threshold (uneven scale; drag it)",
      tickangle: 0,
      ...scale.layout(width - MARGIN.l - MARGIN.r),
    },
    y: { title: "total cost", range },
    layout: { margin: { ...MARGIN, autoexpand: false }, ...shading(allowed, scale) },
  };
}

/** Each limit shades the stretch that keeps it, and has its name there on a line of its own. */
function shading(allowed, { share }) {
  const shapes = allowed.flatMap(({ runs }) =>
    runs.map(([first, last]) => ({
      type: "rect",
      layer: "below",
      yref: "paper",
      x0: share(first) - 0.003,
      x1: share(last) + 0.003,
      y0: 0,
      y1: 1,
      fillcolor: color("good"),
      opacity: 0.13,
      line: { width: 0 },
    })),
  );
  const annotations = allowed
    .filter(({ runs }) => runs.length)
    .map(({ label, runs }, place) => {
      const [left, right] = [share(runs[0][0]), share(runs.at(-1)[1])];
      const onLeft = left < 1 - right;
      return {
        text: label,
        x: onLeft ? left : right,
        xanchor: onLeft ? "left" : "right",
        yref: "paper",
        y: 1 - 0.07 * place,
        yanchor: "top",
        showarrow: false,
        font: { color: color("good") },
      };
    });
  return { shapes, annotations };
}
