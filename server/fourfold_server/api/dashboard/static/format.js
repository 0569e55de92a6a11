// Numbers and times as text. JSON leaves zeros out, so an absent count is 0.

import catalogue from "./catalogue.js";

const style = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = style({ maximumFractionDigits: 0 });
const twoPlaces = style({ maximumFractionDigits: 2 });
const threePlaces = style({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
const hundredths = style({ style: "percent", maximumFractionDigits: 1, roundingMode: "trunc" });

const ROUNDING = 1e-12; // The share by which the server lets a value miss a gate's limit.

export const NOTHING = "–";
export const byNumber = new Intl.Collator("en", { numeric: true }).compare;

export function count(value = 0) {
  if (Math.abs(value) >= 1000) return whole(value);
  return Math.abs(value) >= 1 || value === 0 ? twoPlaces(value) : number(value);
}

export function number(value) {
  if (value === undefined) return NOTHING;
  if (value !== 0 && Math.abs(value) < 0.001) return value.toExponential(1);
  return Math.abs(value) >= 1000 ? whole(value) : threePlaces(value);
}

export const percent = (share) => (share === undefined ? NOTHING : hundredths(share));

/** The text of `plain`, or more digits if that would seem to be on the wrong side of a limit. */
export function against(limits, value, plain) {
  const side = (number, limit) =>
    Math.abs(number - limit) <= ROUNDING * Math.abs(number) ? 0 : Math.sign(number - limit);
  const isTrue = (text) =>
    limits.every((limit) => side(Number(text.replaceAll(",", "")), limit) === side(value, limit));
  let text = plain(value);
  const shown = text.replace(/^[-0.]+|e.*|\D/g, "").length;
  for (let digits = Math.max(4, shown); !isTrue(text); digits++) {
    text = style({ maximumSignificantDigits: digits })(value);
  }
  return text;
}

/** A rounded threshold decides some rows differently, so rounding is marked. */
export function threshold(value) {
  if (value === undefined) return NOTHING;
  // Near 1, the digits that matter come after the nines.
  const nines = value > 0 && value < 1 ? Math.floor(-Math.log10(1 - value)) : 0;
  const rounded = Number(value.toPrecision(Math.max(5, nines + 3)));
  return rounded === value ? `${value}` : `≈${rounded}`;
}

export const time = (timestamp) => timestamp.slice(0, 16).replace("T", " ");

export const period = ({ start, end }) => start && end && `${time(start)} to ${time(end)} UTC`;

export function duration(seconds) {
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${Math.round(seconds / size)} ${unit}`;
}

export const ago = (timestamp) =>
  timestamp ? `${duration(Math.max(0, Date.now() - Date.parse(timestamp)) / 1000)} ago` : "never";

export const sentence = (text) => text.replace(/^./, (c) => c.toUpperCase()).replace(/\.?$/, ".");

export const segmentValue = (value) => value || "(none)";

const kindNames = (kind) => catalogue.kinds[kind] ?? ["no predictions yet", "predictions"];
export const kind = (kind) => sentence(kindNames(kind)[0]).slice(0, -1);
export const rowName = (kind) => kindNames(kind)[1];
