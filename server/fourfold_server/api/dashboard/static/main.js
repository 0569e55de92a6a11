// Shows the view that the address names, and the state of the connection.

import * as address from "./address.js";
import { connection, hasToken, setToken } from "./api.js";
import { monitorView } from "./views/monitor.js";
import { overview } from "./views/overview.js";
import { signIn } from "./views/sign-in.js";

const main = document.querySelector("main");
const [updated, outage, signOut] = ["updated", "outage", "sign-out"].map((id) =>
  document.getElementById(id),
);

let shown = null; // The monitor's name, "" for the overview, or null for the sign-in form.
let leaving = new AbortController();
let lastAnswer = null;

// A view is a function of a signal, which ends its polling and its listeners.
function open(view) {
  leaving.abort();
  leaving = new AbortController();
  main.replaceChildren(view(leaving.signal));
  signOut.hidden = !hasToken();
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route() {
  const name = address.get("monitor") ?? "";
  if (name === shown) return;
  shown = name;
  document.title = name ? `${name} · fourfold` : "fourfold";
  open(name ? (signal) => monitorView(name, signal) : overview);
}

function showOutage(reason) {
  const age = lastAnswer ? ` The numbers below are from ${lastAnswer}.` : "";
  outage.textContent = reason ? `${reason}${age} Trying again.` : "";
  outage.hidden = !reason;
  main.classList.toggle("stale", Boolean(reason));
}

connection.addEventListener("answered", () => {
  lastAnswer = `${new Date().toISOString().slice(11, 19)} UTC`;
  updated.textContent = `Updated ${lastAnswer}`;
  showOutage(null);
});
connection.addEventListener("lost", (event) => showOutage(event.detail));
connection.addEventListener("denied", (event) => {
  const reason = hasToken() ? event.detail : "";
  setToken(null);
  showOutage(null);
  shown = lastAnswer = null;
  updated.textContent = "";
  open(() => signIn(reason, route));
});
signOut.addEventListener("click", () => {
  setToken(null);
  location.reload();
});

address.onChange(route);
route();
