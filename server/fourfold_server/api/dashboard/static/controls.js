// Form controls that write to the address. A live update leaves alone the one in use.

import * as address from "./address.js";
import { h, show } from "./dom.js";
import { segmentValue } from "./format.js";

/** `choose(value)` gives the changes to the address. Options are [value, text] pairs. */
export function select(label, choose) {
  const input = h("select", { "aria-label": label });
  input.addEventListener("change", () => address.go(choose(input.value)));
  let shown;
  return {
    element: h("label.field", h("span", label), input),
    update(options, value) {
      // A shared address may name something that this server has not seen.
      if (!options.some(([known]) => known === value)) options = [...options, [value, value]];
      const wanted = JSON.stringify([options, value]);
      if (wanted === shown) return;
      shown = wanted;
      show(
        input,
        options.map(([value, text]) => h("option", { value }, text)),
      );
      input.value = value;
    },
  };
}

export const plainOptions = (names) => names.map((name) => [name, name]);

/** A number kept under `key`. While it is empty, its placeholder shows what holds instead. */
export function numberField(label, key, limits = {}) {
  const input = h("input", { type: "number", step: "any", ...limits });
  let fallback = "";
  const refresh = () => (input.value = address.getNumber(key) ?? fallback);
  input.addEventListener("input", () => {
    if (input.validity.valid) address.adjust({ [key]: input.value || null });
  });
  input.addEventListener("blur", refresh);
  return {
    element: h("label.field", h("span", label), input),
    update(otherwise = "") {
      input.placeholder = fallback = otherwise;
      if (document.activeElement !== input) refresh();
    },
  };
}

const RANGES = [
  ["all", "All time"],
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["custom", "From … to …"],
];

export function timeRange(signal) {
  const range = select("Time range", (value) => ({
    last: ["all", "custom"].includes(value) ? null : value,
    since: value === "custom" ? "" : null,
    until: null,
  }));
  const ends = Object.entries({ since: "From (UTC)", until: "To (UTC)" }).map(([key, label]) => {
    const input = h("input", { type: "datetime-local" });
    input.addEventListener("change", () => address.adjust({ [key]: input.value }));
    return { key, input, element: h("label.field", h("span", label), input) };
  });

  function update() {
    const isCustom = ends.some(({ key }) => address.get(key) !== null);
    range.update(RANGES, isCustom ? "custom" : (address.get("last") ?? "all"));
    for (const { key, input, element } of ends) {
      element.hidden = !isCustom;
      if (document.activeElement !== input) input.value = address.get(key)?.slice(0, 16) ?? "";
    }
  }

  address.onChange(update, signal);
  update();
  return [range, ...ends].map((control) => control.element);
}

/** One choice for each segment key. Values get a prefix, since the empty value is one too. */
export function segmentFilters() {
  const element = h("div.contents");
  const controls = new Map();
  return {
    element,
    update(segments) {
      const chosen = new Map(address.filters());
      const known = new Map(segments.map(({ name, values = [] }) => [name, values]));
      for (const key of new Set([...known.keys(), ...chosen.keys(), ...controls.keys()])) {
        if (!controls.has(key)) {
          const choose = (value) => ({ [address.whereKey(key)]: value ? value.slice(1) : null });
          controls.set(key, select(key, choose));
          element.append(controls.get(key).element);
        }
        const values = new Set([...(known.get(key) ?? []), chosen.get(key) ?? "", ""]);
        const options = [...values].map((value) => [`=${value}`, segmentValue(value)]);
        controls
          .get(key)
          .update([["", "All"], ...options], chosen.has(key) ? `=${chosen.get(key)}` : "");
      }
    },
  };
}
