// The confusion matrix: a table for a few classes, a picture for many, a list for very many.

import { chart, color, literal } from "../chart.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { valueOf } from "../metrics.js";
import { panel, table } from "../widgets.js";

const MOST_IN_A_TABLE = 10;
const MOST_IN_HALF_A_ROW = 5;
const WORST_LISTED = 5;

export function confusionPanel(signal) {
  const plot = chart("Confusion heat map", signal);
  const text = h("div");
  const card = panel("Confusion matrix", {}, plot.element, text);

  function update({ report: { total } }) {
    // Where outcomes are hidden or still due, the matrix has zeros that would pass for no mistakes.
    card.explain(valueOf(total, "accuracy").undefined);
    const { classes = [], rows = [], mistakes = [] } = total.confusion ?? {};
    const counts = rows.map((row) => row.counts);
    const isSmall = classes.length <= MOST_IN_A_TABLE;
    plot.element.hidden = isSmall || !rows.length;
    if (!plot.element.hidden) plot.draw(() => heatMap(classes, counts));
    card.element.classList.toggle("wide", isSmall && classes.length > MOST_IN_HALF_A_ROW);
    if (isSmall) show(text, matrix(classes, counts));
    else show(text, worstClasses(classes, counts), mistakeList(mistakes));
  }

  return { element: card.element, update };
}

// Each row is shaded by itself, or a common class would hide a rare one.
function shades(row) {
  const sum = row.reduce((a, b) => a + b, 0);
  return row.map((count) => (sum ? count / sum : 0));
}

/** `counts` is [actual][predicted]. `captions` may name the cells. */
export function matrix(classes, counts, captions) {
  const line = (row, actual) =>
    h(
      "tr",
      h("th", { scope: "row" }, classes[actual]),
      shades(row).map((shade, predicted) =>
        h(
          actual === predicted ? "td.right" : "td.wrong",
          { style: `--shade: ${shade.toFixed(3)}` },
          h("span", format.count(row[predicted])),
          captions && h("small", captions[actual][predicted]),
        ),
      ),
    );
  const digits = Math.max(...counts.flat().map((count) => format.count(count).length));
  const corner = h("td.corner", "predicted →\nactual ↓");
  const head = h(
    "tr",
    corner,
    classes.map((name) => h("th", { scope: "col" }, name)),
  );
  return h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table.matrix",
      { style: `--columns: ${classes.length}; --digits: ${digits}` },
      h("thead", head),
      h("tbody", counts.map(line)),
    ),
  );
}

// The most frequent mistakes are those of common classes, so they do not tell of a rare one.
function worstClasses(classes, counts) {
  const rows = counts
    .map(shades)
    .map((shares, actual) => {
      const others = shares.map((share, predicted) => (predicted === actual ? 0 : share));
      const share = Math.max(...others);
      return { actual, recall: shares[actual], share, predicted: others.indexOf(share) };
    })
    .filter(({ share }) => share > 0)
    .sort((a, b) => a.recall - b.recall)
    .slice(0, WORST_LISTED)
    .map(({ actual, recall, share, predicted }) => [
      classes[actual],
      format.number(recall),
      classes[predicted],
      format.percent(share),
    ]);
  const headings = ["Actual", "Recall", "Most taken for", "Of its rows"];
  return (
    rows.length > 0 && [h("h3", "What the worst classes are taken for"), table(headings, rows)]
  );
}

function mistakeList(mistakes) {
  if (!mistakes.length) return h("p.reason", "There are no mistakes.");
  const rows = mistakes.map(({ actual, predicted, count }) => [
    actual,
    predicted,
    format.count(count),
  ]);
  return [h("h3", "The most frequent mistakes"), table(["Actual", "Predicted", "Rows"], rows)];
}

function heatMap(classes, counts) {
  const names = classes.map(literal);
  const side = {
    type: "category",
    showticklabels: false,
    showgrid: false,
    showline: true,
    mirror: true,
    linecolor: color("border"),
    ticks: "",
  };
  const trace = {
    type: "heatmap",
    x: names,
    y: names,
    z: counts.map(shades),
    customdata: counts,
    zmin: 0,
    zmax: 1,
    colorscale: [
      [0, color("card")],
      [0.1, color("accent-soft")],
      [1, color("accent")],
    ],
    showscale: false,
    zsmooth: "fast", // One pixel for each cell, which panels.css enlarges without blurring.
    hovertemplate: "%{y}, predicted as %{x}: %{customdata:,}<extra></extra>",
  };
  return {
    traces: [trace],
    x: { title: "predicted", ...side },
    y: { title: "actual", autorange: "reversed", ...side },
  };
}
