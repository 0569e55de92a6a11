// The threshold explorer. Every count and cost here is a Point from GetThreshold.

import * as address from "../address.js";
import { call } from "../api.js";
import { numberField } from "../controls.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { keepLive } from "../live.js";
import * as parse from "../parse.js";
import { basis, panel, versionNote } from "../widgets.js";
import { advise, bestName, comparison, thresholdText } from "./advice.js";
import { matrix } from "./confusion.js";
import { costCurve } from "./cost-curve.js";
import { costForm } from "./cost-form.js";
import { declaredCosts } from "./declared-costs.js";

const CAPTIONS = [
  ["true negatives", "false positives"],
  ["false negatives", "true positives"],
];
const OTHER_CLASSES =
  "a row that is passed still goes to another class, at a cost not counted here";

export function explorerPanel(signal, monitor) {
  const declared = () => declaredCosts(monitor, className(), view.report.total);
  const className = () => view.className && (address.get("class") ?? view.className);
  const form = costForm(() => declared().costs);
  const field = numberField("Threshold", "threshold", parse.number);
  const reset = h("button", "Back to the best");
  const [advice, outcome, notes] = [h("p.advice"), h("div.outcome"), h("div")];
  const curve = costCurve(signal, {
    onMove: render,
    onRelease: (point) => address.adjust({ threshold: point.threshold }),
  });
  const content = [advice, h("div.explorer", curve.element, outcome), notes];
  const card = panel("Threshold explorer", { size: "full" }, content);
  // The fields stay outside the body, so that what is refused can be corrected.
  card.element.firstChild.after(form.element);
  card.element.firstChild.append(h("div.controls", field.element, reset));
  let view, answer;

  async function ask(signal) {
    const selection = address.selection(monitor.name);
    const request = { selection, class_name: className(), ...form.request() };
    const typed = field.value();
    const get = (more) => call("GetThreshold", { ...request, ...more }, signal);
    const whole = await get({ points: 400 });
    const at = typed === undefined ? {} : await get({ threshold: typed, points: 10 });
    return { whole, typed, chosen: at.current, limits: request.constraints };
  }

  async function load(signal) {
    const answers = await card.answer(ask(signal));
    if (!answers) return field.update();
    if (curve.isHeld()) return;
    const { typed, chosen, limits } = answers;
    answer = answers.whole;
    const version = versionNote(answer, { monitor, segments: view.segments });
    // A choice of class beside a confusion matrix: each row goes to one of several classes.
    const noSaving = view.className && view.report.panels.includes("confusion") && OTHER_CLASSES;
    show(advice, version && [h("span.version", version), " "], advise(answer, noSaving));
    show(notes, basis(answer), h("p.note", declared().note));
    curve.element.hidden = answer.best.cost === undefined;
    if (!curve.element.hidden) curve.update(answer, chosen ?? answer.best, limits);
    reset.textContent = `Back to the ${bestName(answer)}`;
    field.update(answer.best.threshold);
    render(chosen, typed);
  }

  function render(chosen, typed) {
    const point = chosen ?? answer.best;
    const { tp, fp, fn, tn, review } = point;
    const classes = className() === undefined ? monitor.classes : ["the rest", className()];
    const [negative, positive = "positive"] = classes;
    const name = chosen ? "chosen" : bestName(answer);
    const counts = [
      [tn, fp],
      [fn, tp],
    ];
    const [negatives, positives] = [review?.negatives, review?.positives].map(format.count);
    show(
      outcome,
      h("h3", `At the ${name} threshold: ${thresholdText(point, answer)}`),
      chosen && typed !== undefined && typed !== chosen.threshold && moved(typed, chosen),
      matrix([negative || "negative", positive], counts, CAPTIONS),
      review && h("p.note", `Reviewed: ${positives} positives and ${negatives} negatives.`),
      comparison(answer, chosen),
    );
  }

  function showAddress() {
    form.update();
    field.update(answer?.best.threshold);
    reset.disabled = address.get("threshold") === null;
  }

  // The costs and the class depend on the report, so nothing is asked before the first one.
  function start() {
    const question = () => address.question("class", "threshold", ...form.keys);
    address.onChange(showAddress, signal);
    keepLive({ element: card.element, question, load, signal });
  }

  function update(latest) {
    if (!view) start();
    view = latest;
    showAddress();
  }

  reset.addEventListener("click", () => address.adjust({ threshold: null }));
  return { element: card.element, update };
}

const moved = (typed, { threshold }) =>
  h(
    "p.finding",
    `${typed} lies inside a bin of scores, so it was moved to that bin's edge, ${threshold}.`,
  );
