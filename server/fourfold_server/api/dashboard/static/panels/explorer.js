// The threshold explorer. Every count and cost here is a Point from GetThreshold.

import * as address from "../address.js";
import { call } from "../api.js";
import { numberField } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { keepLive } from "../live.js";
import { panel, table, versionNote } from "../widgets.js";
import { matrix } from "./confusion.js";
import { costCurve } from "./cost-curve.js";
import { costForm } from "./cost-form.js";

const CAPTIONS = [
  ["true negatives", "false positives"],
  ["false negatives", "true positives"],
];

export function explorerPanel(signal, monitor) {
  const form = costForm(monitor);
  const field = numberField("Threshold", "threshold");
  const reset = h("button", "Back to the best");
  const [advice, outcome] = [h("p.advice"), h("div.outcome")];
  const curve = costCurve(signal, {
    onMove: render,
    onRelease: (point) => address.adjust({ threshold: point.threshold }),
  });
  const side = h("div", h("div.controls", field.element, reset), outcome);
  const card = panel(
    "Threshold explorer",
    { size: "full" },
    advice,
    h("div.explorer", curve.element, side),
  );
  // The form stays outside the body, so that a refused cost can be corrected.
  card.element.firstChild.after(form.element);
  let answer;
  let segments = [];

  const question = () => ({
    selection: address.selection(monitor.name),
    class_name: address.className(monitor),
    ...form.request(),
    threshold: address.getNumber("threshold"),
  });

  async function load(signal) {
    const { threshold, ...request } = question();
    const ask = (more) => call("GetThreshold", { ...request, ...more }, signal);
    const answers = await card.answer(
      Promise.all([
        ask({ points: 400 }),
        threshold !== undefined && ask({ threshold, points: 10 }),
      ]),
    );
    if (!answers || curve.isHeld()) return;
    answer = answers[0];
    const chosen = answers[1] ? answers[1].current : undefined;
    showAdvice();
    curve.element.hidden = Boolean(answer.unobserved);
    if (!answer.unobserved) curve.update(answer, chosen ?? answer.best);
    field.update(answer.best.threshold);
    render(chosen);
  }

  function showAdvice() {
    const note = versionNote(answer, { monitor, segments });
    show(advice, note && [h("span.version", note), " "], advise(answer));
  }

  function update(view) {
    segments = view.segments;
    if (answer) showAdvice();
  }

  function render(chosen) {
    const { tp = 0, fp = 0, fn = 0, tn = 0, threshold } = chosen ?? answer.best;
    const className = address.className(monitor);
    const classes = className === undefined ? monitor.classes : ["the rest", className];
    const [negative = "negative", positive = "positive"] = classes ?? [];
    const columns = Object.entries({ Chosen: chosen, Best: answer.best, "In use": answer.current });
    show(
      outcome,
      h("h3", `At ${chosen ? "the chosen" : "the best"} threshold, ${format.threshold(threshold)}`),
      matrix(
        [negative || "negative", positive],
        [
          [tn, fp],
          [fn, tp],
        ],
        CAPTIONS,
      ),
      comparison(columns.filter(([, point]) => point)),
    );
  }

  function showAddress() {
    form.update();
    field.update(answer?.best.threshold);
    reset.disabled = address.getNumber("threshold") === undefined;
  }

  reset.addEventListener("click", () => address.adjust({ threshold: null }));
  address.onChange(showAddress, signal);
  showAddress();
  keepLive({ element: card.element, question, load, signal });
  return { element: card.element, update };
}

function advise(answer) {
  const { best, saving, apparent_saving, infeasible, near_best, mature, unobserved } = answer;
  const strong = (value) => h("strong", { title: value }, format.threshold(value));
  const amount = (value) => h("strong", format.count(Math.abs(value)));
  const [low, high] = [near_best?.low ?? 0, near_best?.high ?? 0].map(format.threshold);
  return [
    infeasible
      ? [
          h("span.problem", format.sentence(infeasible)),
          " The nearest threshold is ",
          strong(best.threshold),
          ". ",
        ]
      : ["The best threshold is ", strong(best.threshold), ". "],
    best.review?.rate > 0 && ["Rows are reviewed from ", strong(best.review.threshold), ". "],
    saving > 0 && ["It should save ", amount(saving), " on as many new rows. "],
    apparent_saving < 0 && [
      "On these rows it costs ",
      amount(apparent_saving),
      " more than the decisions made. ",
    ],
    apparent_saving >= 0 && saving <= 0 && "The decisions made are as good. ",
    unobserved && `There is no total cost, as ${unobserved}. `,
    h(
      "span.detail",
      low !== high && `From ${low} to ${high}, the cost is within 1% of it. `,
      !mature && "Labels are still arriving for the newest rows.",
    ),
  ];
}

function comparison(columns) {
  const row = (label, field, text) => [label, ...columns.map(([, point]) => text(point[field]))];
  return table(
    ["", ...columns.map(([heading]) => heading)],
    [
      row("Threshold", "threshold", format.threshold),
      row("Cost", "cost", (cost) => (cost === undefined ? format.NOTHING : format.count(cost))),
      row("Precision", "precision", format.number),
      row("Recall", "recall", format.number),
      row("Flag rate", "flag_rate", format.number),
    ],
  );
}
