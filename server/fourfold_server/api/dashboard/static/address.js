// What the page shows is all in the address's fragment, so that a view can be shared.

import { Refused } from "./api.js";
import * as parse from "./parse.js";

const WHERE = "where.";
const RANGE_KEYS = ["last", "since", "until", "rows"];
const DEFAULT_LAST = "24h"; // Over a longer range, good days would hide a bad one.

const read = () => new URLSearchParams(location.hash.slice(1));

export const get = (key) => read().get(key);

/** A key's value as one of the functions of parse.js reads it. Undefined if it has none. */
export function parsed(key, reader, label = key) {
  const text = get(key)?.trim();
  return text ? reader(text, label) : undefined;
}

/** A key's value, which must be among these [value, text] options. The first is the default. */
export function oneOf(key, options) {
  const values = options.map(([value]) => value);
  const value = get(key) ?? values[0];
  if (values.includes(value)) return value;
  throw new Refused(`"${key}" in the address must be ${values.join(" or ")}, not "${value}"`);
}

/** This view's address with some keys changed. A null removes its key. */
export function linkTo(changes) {
  const keys = read();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) keys.delete(key);
    else keys.set(key, value);
  }
  return `#${keys}`;
}

/** The address of another page, which keeps only this one's range. */
export function linkToPage(keys) {
  const dropped = [...read().keys()].filter((key) => !RANGE_KEYS.includes(key));
  return linkTo({ ...Object.fromEntries(dropped.map((key) => [key, null])), ...keys });
}

/** Changes the view as a step that the back button undoes. */
export const go = (changes) => location.assign(linkTo(changes));

/** Changes the view in place, for typing and dragging. */
export function adjust(changes) {
  history.replaceState(null, "", linkTo(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export const onChange = (listener, signal) => addEventListener("hashchange", listener, { signal });

export const whereKey = (segmentKey) => WHERE + segmentKey;

export const filters = () =>
  [...read()]
    .filter(([key]) => key.startsWith(WHERE))
    .map(([key, value]) => [key.slice(WHERE.length), value]);

/** A value that changes whenever the selected rows or one of these keys do. */
export const question = (...keys) => [filters(), [...RANGE_KEYS, ...keys].map(get)];

export const hasEnds = () => get("since") !== null || get("until") !== null;

export const last = () => get("last") || (hasEnds() ? "all" : DEFAULT_LAST);

export const ROWS = [
  ["mature", "Mature"],
  ["latest", "Latest"],
  ["early", "Latest, with early labels"],
];

/** The range that the address selects, as fields of a Selection. Throws if it is not understood. */
export function range() {
  const rows = oneOf("rows", ROWS);
  const seconds = last() === "all" ? undefined : parse.span(last(), "The time range");
  return {
    last: seconds && `${seconds}s`,
    since: parsed("since", parse.timestamp, "The start of the range"),
    until: parsed("until", parse.timestamp, "The end of the range"),
    mature: rows === "mature" && Boolean(seconds) && !hasEnds(),
    early: rows === "early",
  };
}

export const selection = (monitor) => ({
  monitor,
  ...range(),
  where: Object.fromEntries(filters()),
});
