// The explorer's answer in words, and the table of the thresholds that it sets side by side.

import { h } from "../dom.js";
import * as format from "../format.js";
import { table } from "../widgets.js";

export const bestName = ({ infeasible }) => (infeasible ? "nearest" : "best");

/** "flag nothing" or "flag everything", where a point's threshold only stands for that. */
function extreme(point, { curve, unobserved }) {
  // Rows that are not yet mature may score above all the others.
  const isTop = !unobserved && point.threshold === curve[0].threshold && !point.tp && !point.fp;
  if (point.flag_rate === 0 || isTop) return "flag nothing";
  return point.flag_rate === 1 ? "flag everything" : undefined;
}

export const thresholdText = (point, answer) =>
  (point.threshold !== undefined && extreme(point, answer)) || format.threshold(point.threshold);

const strong = (value) => h("strong", { title: value }, format.threshold(value));
const amount = (value) => h("strong", format.count(Math.abs(value)));

/** `noSaving` is the reason to give none, if there is one. */
export function advise(answer, noSaving) {
  const { best, infeasible, near_best, mature, unobserved } = answer;
  const [name, action] = [bestName(answer), extreme(best, answer)];
  const isNear = !infeasible && !action && near_best?.low < near_best?.high;
  return [
    infeasible && [h("span.problem", format.sentence(infeasible)), " "],
    action
      ? [`The ${name} is to `, h("strong", action), ". "]
      : [`The ${name} threshold is `, strong(best.threshold), ". "],
    best.review?.rate > 0 && ["Review the other rows from ", strong(best.review.threshold), ". "],
    best.review?.rate === 0 && "Review nothing. ",
    !infeasible && !noSaving && worth(answer),
    unobserved && `There is no total cost, as ${unobserved}. `,
    h(
      "span.detail",
      isNear && [
        `From ${format.threshold(near_best.low)} to ${format.threshold(near_best.high)}, `,
        "the cost is within 1% of it. ",
      ],
      answer.lower_is_positive && "Scores at or below a threshold are flagged. ",
      best.review && !unobserved && "The curve is that of one threshold, with no review. ",
      noSaving && `No saving is given, as ${noSaving}. `,
      !mature && "Labels are still due, so the counts lean to the early ones.",
    ),
  ];
}

const worth = ({ saving, apparent_saving }) => [
  saving > 0 && ["It should save ", amount(saving), " on as many new rows. "],
  apparent_saving < 0 && [
    "On these rows it costs ",
    amount(apparent_saving),
    " more than the decisions made. ",
  ],
  apparent_saving >= 0 && saving <= 0 && "The decisions made are as good. ",
];

export function comparison(answer, chosen) {
  const columns = [
    ["Chosen", chosen],
    [answer.infeasible ? "Nearest" : "Best", answer.best],
    ["In use", answer.current],
  ].filter(([, point]) => point);
  const row = (label, text) => [label, ...columns.map(([, point]) => text(point))];
  const reviews = [
    row("Review from", ({ review }) =>
      format.threshold(review?.rate ? review.threshold : undefined),
    ),
    row("Review rate", ({ review }) => format.number(review?.rate)),
  ];
  return table(
    ["", ...columns.map(([heading]) => heading)],
    [
      row("Threshold", (point) => thresholdText(point, answer)),
      ...(columns.some(([, point]) => point.review) ? reviews : []),
      row("Cost", ({ cost }) => (cost === undefined ? format.NOTHING : format.count(cost))),
      row("Precision", ({ precision }) => format.number(precision)),
      row("Recall", ({ recall }) => format.number(recall)),
      row("Flag rate", ({ flag_rate }) => format.number(flag_rate)),
    ],
  );
}
