// Calls to the public HTTP/JSON API.

const TOKEN = "fourfold-token";
const TIMEOUT_MS = 60_000;

/** Emits "answered", "lost" and "denied". */
export const connection = new EventTarget();

/** The server understood the request, and its message says why there is no answer. */
export class Refused extends Error {}

/** There is no answer for now, and `connection` has said why. */
export class Interrupted extends Error {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

export async function call(method, request, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  let response, body;
  try {
    response = await fetch(`fourfold.v1.MetricsService/${method}`, {
      method: "POST",
      headers,
      body: JSON.stringify(request),
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    throw interruption("lost", "Cannot reach the server.");
  }
  signal.throwIfAborted();
  const { status } = response;
  if (status === 401 || (status === 403 && hasToken())) throw interruption("denied", body.message);
  if (status === 403 || status === 503) throw interruption("lost", `No answer: ${body.message}.`);
  connection.dispatchEvent(new Event("answered"));
  if (!response.ok) throw new Refused(body.message);
  return body;
}

function interruption(type, detail) {
  connection.dispatchEvent(new CustomEvent(type, { detail }));
  return new Interrupted(detail);
}
