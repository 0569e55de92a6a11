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

/**
 * A number kept under `key`, and read by `reader`. While it is empty, its placeholder shows what
 * holds instead. It is a text field, since a browser's number field drops what it cannot read.
 */
export function numberField(label, key, reader) {
  const input = h("input.number", { type: "text", autocomplete: "off" });
  const value = () => address.parsed(key, reader, label);
  let fallback = "";
  const refresh = () => (input.value = address.get(key) ?? fallback);
  input.addEventListener("input", () => address.adjust({ [key]: unambiguous(input.value) }));
  input.addEventListener("blur", refresh);
  return {
    element: h("label.field", h("span", label), input),
    value,
    update(otherwise = "") {
      input.placeholder = fallback = otherwise;
      if (document.activeElement !== input) refresh();
      try {
        value();
        input.ariaInvalid = "false";
      } catch {
        input.ariaInvalid = "true";
      }
    },
  };
}

// Where the comma is the decimal sign, 1.000 is as doubtful as 1,000, and is refused like it.
const HAS_DECIMAL_COMMA = (0.5).toLocaleString(navigator.language).includes(",");
const unambiguous = (text) =>
  (HAS_DECIMAL_COMMA ? text.replace(/^(\s*-?[1-9]\d{0,2})\.(\d{3}\s*)$/, "$1,$2") : text) || null;

const RANGES = [
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["all", "All time"],
  ["custom", "From … to …"],
];

/** `offerRows` says whether there is a label delay, without which all rows are mature. */
export function timeRange(signal) {
  const range = select("Time range", (value) => ({
    last: value === "custom" ? null : value,
    since: value === "custom" ? "" : null,
    until: null,
  }));
  const rows = select("Rows", (rows) => ({ rows }));
  // A browser's own field gives nothing for a date with no time.
  const ends = Object.entries({ since: "From (UTC)", until: "To (UTC)" }).map(([key, label]) => {
    const input = h("input.number", { type: "text", placeholder: "YYYY-MM-DD hh:mm" });
    input.addEventListener("change", () => address.adjust({ [key]: input.value }));
    return { key, input, element: h("label.field", h("span", label), input) };
  });

  function update() {
    range.update(RANGES, address.hasEnds() && !address.get("last") ? "custom" : address.last());
    rows.update(address.ROWS, address.get("rows") ?? address.ROWS[0][0]);
    for (const { key, input, element } of ends) {
      element.hidden = !address.hasEnds();
      if (document.activeElement !== input) input.value = address.get(key) ?? "";
    }
  }

  const offerRows = (offered) => (rows.element.hidden = !offered && !address.get("rows"));
  address.onChange(update, signal);
  update();
  offerRows(false);
  return { element: [range, ...ends, rows].map((control) => control.element), offerRows };
}

/** One choice for each segment key. Values get a prefix, since the empty value is one too. */
export function segmentFilters() {
  const element = h("div.contents");
  const controls = new Map();
  return {
    element,
    update(segments, isOffered) {
      const chosen = new Map(address.filters());
      const known = new Map(segments.map(({ name, values = [] }) => [name, values]));
      for (const key of new Set([...known.keys(), ...chosen.keys(), ...controls.keys()])) {
        if (!isOffered(key)) continue;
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
