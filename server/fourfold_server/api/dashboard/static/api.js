// Calls to the public HTTP/JSON API.

import { follow } from "./freshness.js";

const TOKEN = "fourfold-token";
const LATE_MS = 4000;
const PROBE_MS = 3000;
const TIMEOUT_MS = 60_000;
const REFUSALS = [400, 404, 409];

/** Emits "denied". */
export const connection = new EventTarget();

/** The request has no answer, and the message says why. Asking again would not help. */
export class Refused extends Error {}

/** There is no answer for now. */
export class Interrupted extends Error {}

/** The server has too much to do, or this request is too much work. */
export class OverLimit extends Interrupted {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

export async function call(method, request, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const options = { method: "POST", headers, body: JSON.stringify(request) };
  return getJson(`fourfold.v1.MetricsService/${method}`, signal, options);
}

export async function getJson(url, signal, options) {
  const waiting = new AbortController();
  watch(waiting);
  let status, body;
  try {
    const ends = AbortSignal.any([signal, waiting.signal, AbortSignal.timeout(TIMEOUT_MS)]);
    const response = await fetch(url, { ...options, signal: ends });
    status = response.status;
    // A proxy's error page is not JSON.
    body = await (response.ok ? response.json() : response.json().catch(() => null));
  } catch {
    signal.throwIfAborted();
    throw new Interrupted("Cannot reach the server");
  } finally {
    waiting.abort();
  }
  signal.throwIfAborted();
  if (status === 200) return body;
  throw failure(status, body?.message);
}

function failure(status, message) {
  if (status === 401 || (status === 403 && hasToken())) {
    connection.dispatchEvent(new CustomEvent("denied", { detail: message }));
  }
  if (message && REFUSALS.includes(status)) return new Refused(message);
  const text = `No answer: ${message ?? `HTTP status ${status}`}`;
  return status === 429 ? new OverLimit(text) : new Interrupted(text);
}

/** Says when an answer is late. It is still awaited, unless the server fails a probe too. */
function watch(waiting) {
  const tell = follow(waiting.signal);
  const timer = setInterval(() => {
    tell({ trouble: "The server is slow to answer." });
    fetch("healthz", { signal: AbortSignal.timeout(PROBE_MS) }).catch(() => waiting.abort());
  }, LATE_MS);
  waiting.signal.addEventListener("abort", () => clearInterval(timer));
}
