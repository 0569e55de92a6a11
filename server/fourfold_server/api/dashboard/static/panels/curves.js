// ROC, precision-recall, calibration and the score distribution.

import { call } from "../api.js";
import { chart, color, line } from "../chart.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { allOf } from "../live.js";
import { panel, versionNote } from "../widgets.js";

const UNIT = { range: [-0.02, 1.02] };

// By their field in the Curves message.
const CURVES = {
  roc: ["ROC", roc],
  precision_recall: ["Precision and recall", precisionRecall],
  reliability: ["Calibration", reliability],
  distribution: ["Scores", distribution],
};

export function curvePanels(signal, monitor) {
  const parts = Object.entries(CURVES).map(([field, [title, figure]]) => {
    const plot = chart(`${title} chart`, signal);
    const note = h("p.note.version");
    const card = panel(title, { size: "quarter" }, plot.element);
    card.element.append(note); // Outside the body, so that it also stands under a reason.
    return { field, figure, plot, note, card };
  });

  async function update({ selection, segments, className }, signal) {
    const request = call("GetCurves", { selection, class_name: className }, signal);
    await allOf(
      parts.map(async ({ field, figure, plot, note, card }) => {
        const answer = await card.answer(request);
        const curves = answer?.total;
        show(note, answer && versionNote(answer, { monitor, segments }));
        if (curves?.[field]?.length) plot.draw(() => figure(curves[field]));
        else if (curves)
          card.explain(curves.undefined?.[field] ?? "There are no rows in this selection");
      }),
    );
  }

  return {
    element: h(
      "div.contents",
      parts.map(({ card }) => card.element),
    ),
    update,
  };
}

const diagonal = () => ({
  x: [0, 1],
  y: [0, 1],
  mode: "lines",
  line: line("muted", { width: 1, dash: "dot" }),
  hoverinfo: "skip",
});

const sweep = (points, x, y, shape) => ({
  x: points.map((point) => point[x] ?? null),
  y: points.map((point) => point[y] ?? null),
  text: points.map((point) => format.threshold(point.threshold)),
  hovertemplate: `threshold %{text}<br>${x} %{x:.3f}<br>${y} %{y:.3f}<extra></extra>`,
  mode: points.length > 2 ? "lines" : "lines+markers",
  line: line("accent", { shape }),
});

function roc(points) {
  return {
    traces: [diagonal(), sweep(points, "false_positive_rate", "recall", "linear")],
    x: { title: "false positive rate", ...UNIT },
    y: { title: "recall", ...UNIT },
  };
}

function precisionRecall(points) {
  // The first step reaches back to the axis, as it does in average precision.
  const first = { ...points.find(({ precision }) => precision !== undefined), recall: 0 };
  return {
    traces: [sweep([first, ...points], "recall", "precision", "vh")],
    x: { title: "recall", ...UNIT },
    y: { title: "precision", ...UNIT },
  };
}

function reliability(allBands) {
  const bands = allBands.filter((band) => band.mean_score !== undefined);
  const observed = {
    x: bands.map((band) => band.mean_score),
    y: bands.map((band) => band.positive_rate),
    text: bands.map(
      (b) => `${format.count(b.positives)} positive, ${format.count(b.negatives)} negative`,
    ),
    hovertemplate: "mean score %{x:.3f}<br>%{text}<extra></extra>",
    mode: "lines+markers",
    line: line("accent"),
  };
  return {
    traces: [diagonal(), observed],
    x: { title: "mean score", ...UNIT },
    y: { title: "share positive", ...UNIT },
  };
}

function distribution(bands) {
  const colors = { negatives: "accent", positives: "warm", unlabelled: "muted" };
  const traces = Object.entries(colors)
    .filter(([field]) => bands.some((band) => band[field]))
    .map(([field, colorName]) => ({
      name: field,
      x: bands.map(({ low = 0, high = 0 }) => low / 2 + high / 2),
      y: bands.map((band) => band[field] || null),
      hovertemplate: `%{y:,} ${field} near %{x:.3~g}<extra></extra>`,
      mode: "lines+markers",
      marker: { size: 3, color: color(colorName) },
      line: line(colorName, { width: 1.5, shape: "hvh" }),
    }));
  // On an even scale, a rare class would not be seen.
  const y = { title: "rows", type: "log", dtick: 1 };
  return { traces, x: { title: "score" }, y, layout: { showlegend: true } };
}
