// Reading what users type. Text that is not understood is refused, and never guessed at.

import { Refused } from "./api.js";

const SECONDS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };
const LONGEST_SPAN = 5000 * SECONDS.w;
const DECIMAL = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i;
const MAYBE_THOUSANDS = /^[-+]?[1-9]\d{0,2},\d{3}$/;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?$/;

/** A number with a decimal point or comma. */
export function number(text, label) {
  if (MAYBE_THOUSANDS.test(text)) {
    const [whole, decimal] = [text.replace(",", ""), `${text.replace(",", ".")}0`];
    throw new Refused(`${label} can be read in two ways: write ${whole} or ${decimal}`);
  }
  const value = DECIMAL.test(text) ? Number(text.replace(",", ".")) : NaN;
  if (!Number.isFinite(value)) throw new Refused(`${label} must be a number, not "${text}"`);
  return value;
}

/** A number, or a percentage. */
export function share(text, label) {
  if (!text.endsWith("%")) return number(text, label);
  return Number((number(text.slice(0, -1).trim(), label) / 100).toPrecision(15));
}

/** A share from 0 to 1. */
export function rate(text, label) {
  const value = share(text, label);
  if (value >= 0 && value <= 1) return value;
  throw new Refused(`${label} must be from 0 to 1, or a percentage such as 10%, not ${text}`);
}

/** A length of time such as "90m" or "2w", in seconds. */
export function span(text, label) {
  const [, count, unit] = text.match(/^(\d+(?:\.\d+)?)([smhdw])$/) ?? [];
  const seconds = Math.round(count * SECONDS[unit]);
  if (seconds > 0 && seconds <= LONGEST_SPAN) return seconds;
  throw new Refused(`${label} must be a length such as 90m, 6h, 7d or 2w, not "${text}"`);
}

/** A date, which means its first moment, or a time. It is UTC unless it has an offset. */
export function timestamp(text, label) {
  const [, day, minute = "00:00", second = ":00", zone = "Z"] = text.match(TIME) ?? [];
  const time = new Date(`${day}T${minute}${second}${zone}`).toJSON();
  // Browsers take 30 February for a day in March.
  if (time && day >= "1970" && new Date(day).toJSON().startsWith(day)) return time;
  throw new Refused(`${label} must be like 2025-03-01 or 2025-03-01 12:00, not "${text}"`);
}
