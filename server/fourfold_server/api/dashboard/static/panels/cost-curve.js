// The cost curve, under a slider that stops only at the curve's own points.

import { MARGIN, chart, color, line } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";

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
  let scale, shown;
  let isHeld = false;

  function place(point) {
    shown = point;
    handle.style.left = `${100 * Math.min(Math.max(scale.share(point.threshold), 0), 1)}%`;
    handle.dataset.label = format.threshold(point.threshold);
    slider.ariaValueNow = point.threshold;
    slider.ariaValueText = `${format.threshold(point.threshold)}, cost ${format.count(point.cost)}`;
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
    if (!slider.hasPointerCapture(event.pointerId)) return;
    const { left, width } = slider.getBoundingClientRect();
    moveTo(nearest((event.clientX - left) / width));
  }

  function release() {
    if (isHeld) onRelease(shown);
    isHeld = false;
  }

  slider.addEventListener("pointerdown", (event) => {
    if (!points.length || event.button) return;
    slider.setPointerCapture(event.pointerId);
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
  for (const type of ["lostpointercapture", "keyup", "blur"])
    slider.addEventListener(type, release);

  return {
    element: h("div.cost-curve", plot.element, slider),
    isHeld: () => isHeld,
    update(answer, chosen) {
      points = answer.lower_is_positive ? answer.curve : answer.curve.toReversed();
      scale = scaleFor(points.map(({ threshold }) => threshold));
      slider.ariaValueMin = points[0].threshold;
      slider.ariaValueMax = points.at(-1).threshold;
      place(chosen);
      const drawn = [answer, points, scale];
      plot.draw(() => figure(...drawn));
    },
  };
}

/** Logarithmic where most thresholds crowd near zero, as they do when positives are rare. */
function scaleFor(thresholds) {
  const [least, greatest] = [thresholds.find((t) => t !== 0) ?? 0, thresholds.at(-1)];
  const isLog = least > 0 && thresholds[thresholds.length >> 1] < greatest / 20;
  const along = isLog ? (t) => Math.log10(Math.max(t, least)) : (t) => t;
  const [first, last] = [along(thresholds[0]), along(greatest)];
  const padding = 0.02 * (last - first) || 0.5;
  const range = [first - padding, last + padding];
  return {
    axis: {
      range,
      ...(isLog && {
        type: "log",
        dtick: last - first > 2.5 ? Math.ceil((last - first) / 6) : "D2",
        tickformat: "~g",
      }),
    },
    share: (threshold) => (along(threshold) - range[0]) / (range[1] - range[0]),
  };
}

/** The dearer of flagging everything and flagging nothing would flatten the part that matters. */
function costRange(points, marked) {
  const costs = points.map(({ cost }) => cost);
  const [least, most] = [Math.min(...costs), Math.max(...costs)];
  const ofInterest = Math.max(Math.min(costs[0], costs.at(-1)), ...marked.map(({ cost }) => cost));
  const span = Math.min(most - least, 1.3 * (ofInterest - least) || Infinity) || 1;
  return [least - 0.1 * span, least + 1.05 * span];
}

function figure({ best, current }, points, scale) {
  const trace = (some, style) => ({
    x: some.map(({ threshold }) => threshold),
    y: some.map(({ cost }) => cost),
    hoverinfo: "skip",
    ...style,
  });
  const marks = [
    [best, "best", "good", "circle", "bottom right"],
    [current, "in use", "warm", "diamond", "top left"],
  ].filter(([point]) => point?.threshold !== undefined);
  const mark = ([point, name, colorName, symbol, textposition]) =>
    trace([point], {
      mode: "markers+text",
      text: [name],
      textposition,
      textfont: { size: 12, color: color(colorName) },
      cliponaxis: false,
      marker: { size: 12, symbol, color: color(colorName), line: line("card") },
    });
  return {
    traces: [
      trace(points, { mode: "lines", line: line("accent", { shape: "vh" }) }),
      ...marks.map(mark),
    ],
    x: { title: "threshold (drag to move it)", ...scale.axis },
    y: {
      title: "total cost",
      range: costRange(
        points,
        marks.map(([point]) => point),
      ),
    },
    layout: { margin: { ...MARGIN, autoexpand: false } },
  };
}
