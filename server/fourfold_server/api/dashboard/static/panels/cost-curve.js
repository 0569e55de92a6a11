// The cost curve, under a slider that stops only at the curve's own points.

import { MARGIN, chart } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { thresholdText } from "./advice.js";
import { costFigure, costRange, stretches } from "./cost-chart.js";
import { LIMITS } from "./cost-form.js";
import { thresholdAxis } from "./threshold-axis.js";

const SWIPE_PIXELS = 10;
const STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

/** `onMove` gets each Point that the slider passes, and `onRelease` the one where it is left. */
export function costCurve(signal, { onMove, onRelease }) {
  const plot = chart("Cost against threshold", signal);
  const handle = h("div.handle");
  const inset = `inset: ${MARGIN.t}px ${MARGIN.r}px ${MARGIN.b}px ${MARGIN.l}px`;
  const slider = h(
    "div.slider",
    { role: "slider", tabindex: 0, "aria-label": "Threshold on the cost curve", style: inset },
    handle,
  );
  let points = []; // By rising threshold.
  let answer, scale, allowed, shown, press;
  let isHeld = false;

  function place(point) {
    shown = point;
    handle.style.left = `${100 * scale.share(point.threshold)}%`;
    handle.style.setProperty("--share", scale.share(point.threshold));
    handle.dataset.label = thresholdText(point, answer);
    slider.ariaValueNow = point.threshold;
    slider.ariaValueText = `${handle.dataset.label}, cost ${format.count(point.cost)}`;
    const drawn = { answer, points, scale, allowed };
    plot.draw((width) => costFigure(drawn, point, width));
  }

  function moveTo(index) {
    isHeld = true;
    place(points[Math.min(Math.max(index, 0), points.length - 1)]);
    onMove(shown);
  }

  function nearest(share) {
    const distances = points.map(({ threshold }) => Math.abs(scale.share(threshold) - share));
    return distances.indexOf(Math.min(...distances));
  }

  function drag(event) {
    if (event.pointerId !== press?.pointerId) return;
    // A finger may mean to scroll, until it has gone sideways.
    if (event.pointerType === "touch" && !isHeld) {
      const [across, down] = [event.clientX - press.clientX, event.clientY - press.clientY];
      if (Math.abs(across) < Math.max(SWIPE_PIXELS, Math.abs(down))) return;
    }
    const { left, width } = slider.getBoundingClientRect();
    moveTo(nearest((event.clientX - left) / width));
  }

  function release() {
    if (isHeld) onRelease(shown);
    isHeld = false;
    press = undefined;
  }

  slider.addEventListener("pointerdown", (event) => {
    if (!points.length || event.button) return;
    press = event;
    if (event.pointerType !== "touch") slider.setPointerCapture(event.pointerId);
    drag(event);
  });
  slider.addEventListener("pointermove", drag);
  slider.addEventListener("keydown", (event) => {
    const step = STEPS[event.key];
    if (!step || !points.length) return;
    event.preventDefault();
    const below = points.findLastIndex(({ threshold }) => threshold < shown.threshold);
    const notAbove = points.findLastIndex(({ threshold }) => threshold <= shown.threshold);
    moveTo(step > 0 ? notAbove + step : below + 1 + step);
  });
  for (const type of ["pointerup", "pointercancel", "keyup", "blur"])
    slider.addEventListener(type, release);

  return {
    element: h("div.cost-curve", plot.element, slider),
    isHeld: () => isHeld,
    update(latest, chosen, limits) {
      answer = latest;
      points = answer.lower_is_positive ? answer.curve : answer.curve.toReversed();
      scale = thresholdAxis(points, costRange(answer)[1]);
      allowed = Object.entries(LIMITS)
        .filter(([key]) => limits[key] !== undefined)
        .map(([key, label]) => ({
          label: `keeps ${label.toLowerCase()} ${limits[key]}`,
          runs: stretches(points, key, limits[key]),
        }));
      slider.ariaValueMin = points[0].threshold;
      slider.ariaValueMax = points.at(-1).threshold;
      place(chosen);
    },
  };
}
