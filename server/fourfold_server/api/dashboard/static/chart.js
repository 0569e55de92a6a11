// The one place that knows how Plotly is loaded and themed.

import { h } from "./dom.js";

const CONFIG = { displayModeBar: false, scrollZoom: false, showTips: false };
export const MARGIN = { l: 56, r: 16, t: 28, b: 44 };

// The library is large, so the numbers never wait for it.
let loading;
const plotly = () =>
  (loading ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "static/vendor/plotly-cartesian.min.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      loading = undefined;
      reject(new Error("cannot load the chart library"));
    };
    document.head.append(script);
  }));

const theme = () => getComputedStyle(document.documentElement);
export const color = (name) => theme().getPropertyValue(`--${name}`);

/** Plotly reads tags and entities in labels. Users' text must pass through here. */
export const literal = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const line = (colorName, options) => ({ color: color(colorName), width: 2, ...options });

/** The 95% intervals of some Values, as error bars. */
export const intervalBars = (values, colorName) => ({
  array: values.map(({ value, ci_high }) => ci_high - value || 0),
  arrayminus: values.map(({ value, ci_low }) => value - ci_low || 0),
  color: `${color(colorName)}55`, // Translucent.
  thickness: 3,
  width: 0,
});

/** `draw` takes a function from a width to {traces, x, y, layout}. A new theme calls it again. */
export function chart(label, signal) {
  const element = h("div.chart", { role: "img", "aria-label": label });
  let describe, drawn;

  async function render() {
    if (!describe) return;
    const library = await plotly();
    const { clientWidth: width, clientHeight: height } = element;
    if (!width || signal.aborted) return;
    const figure = describe(width);
    const layout = { ...themed(figure), width, height };
    const wanted = JSON.stringify([figure.traces, layout]);
    if (wanted === drawn) return;
    drawn = wanted;
    await library.react(element, figure.traces, layout, CONFIG);
  }

  const resizes = new ResizeObserver(render);
  resizes.observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render, { signal });
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    if (drawn) window.Plotly.purge(element);
  });
  return {
    element,
    draw(figure) {
      describe = figure;
      render();
    },
  };
}

export const axis = ({ title, ...options }) => ({
  title: { text: title, standoff: 8 },
  fixedrange: true,
  zeroline: false,
  gridcolor: color("grid"),
  ...options,
});

const themed = ({ x, y, layout }) => ({
  margin: { ...MARGIN },
  font: { family: theme().fontFamily, size: 11, color: color("muted") },
  paper_bgcolor: color("card"),
  plot_bgcolor: color("card"),
  hoverlabel: {
    bgcolor: color("card"),
    bordercolor: color("border"),
    font: { color: color("text") },
  },
  legend: { orientation: "h", x: 0, yref: "container", y: 1, yanchor: "top", itemclick: false },
  showlegend: false,
  dragmode: false,
  xaxis: axis(x),
  yaxis: axis(y),
  ...layout,
});
