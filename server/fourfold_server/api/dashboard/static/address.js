// What the page shows is all in the address's fragment, so that a view can be shared.

const WHERE = "where.";
const read = () => new URLSearchParams(location.hash.slice(1));

export const get = (key) => read().get(key);

export function getNumber(key) {
  const number = Number(get(key) || NaN);
  return Number.isFinite(number) ? number : undefined;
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

const SECONDS = { m: 60, h: 3600, d: 86400 };

/** The rows that the address selects, as a Selection message. */
export function selection(monitor) {
  // The server refuses, with its reason, a length that is not understood here.
  const last = get("last")?.replace(/^(\d+)([mhd])$/, (_, n, unit) => `${n * SECONDS[unit]}s`);
  const time = (key) => get(key)?.replace(/T\d\d:\d\d$/, "$&:00Z");
  return {
    monitor,
    last,
    since: time("since") || undefined,
    until: time("until") || undefined,
    where: Object.fromEntries(filters()),
  };
}

/** The class to set against the rest. A binary monitor has its positive class. */
export const className = (monitor) =>
  monitor.panels.includes("class_choice") ? (get("class") ?? monitor.classes[0]) : undefined;
