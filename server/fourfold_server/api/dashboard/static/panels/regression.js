// Regression: what the true values were, for each band of predictions.

import { call } from "../api.js";
import { chart, color, line } from "../chart.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { basis, panel, versionNote } from "../widgets.js";

export function predictedAgainstActualPanel(signal, monitor) {
  const plot = chart("The mean true value against the mean prediction", signal);
  const notes = h("div");
  const card = panel("Predicted against actual", { size: "full" }, plot.element, notes);

  async function update({ selection, segments }, signal) {
    const answer = await card.answer(call("GetCurves", { selection }, signal));
    if (!answer) return;
    const { predicted_against_actual: all, undefined: reasons } = answer.total;
    const bands = all.filter(({ mean_actual }) => mean_actual !== undefined);
    if (!bands.length) {
      return card.explain(reasons.predicted_against_actual ?? "No row here has a label");
    }
    const version = versionNote(answer, { monitor, segments });
    show(
      notes,
      h(
        "p.note",
        version && [h("span.version", version), " "],
        "Each point is a band of predictions. Above the dotted line, they were too low.",
      ),
      basis(answer.total),
    );
    plot.draw(() => figure(bands));
  }

  return { element: card.element, update };
}

function figure(bands) {
  const x = bands.map(({ mean_predicted }) => mean_predicted);
  const ends = [x[0], x.at(-1)];
  const perfect = {
    x: ends,
    y: ends,
    mode: "lines",
    line: line("muted", { width: 1, dash: "dot" }),
    hoverinfo: "skip",
  };
  const observed = {
    x,
    y: bands.map(({ mean_actual }) => mean_actual),
    text: bands.map((b) => `${format.count(b.labelled)} rows, MAE ${format.number(b.mae)}`),
    hovertemplate: "predicted %{x}<br>actual %{y}<br>%{text}<extra></extra>",
    mode: "markers",
    marker: { size: 7, color: color("accent") },
  };
  return {
    traces: [perfect, observed],
    x: { title: "mean prediction" },
    y: { title: "mean true value" },
  };
}
