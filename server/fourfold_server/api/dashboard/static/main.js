// Shows the view that the address names.

import * as address from "./address.js";
import { connection, hasToken, setToken } from "./api.js";
import { compareView } from "./views/compare.js";
import { monitorView } from "./views/monitor.js";
import { overview } from "./views/overview.js";
import { signIn } from "./views/sign-in.js";

const [main, home, signOut] = ["main", ".brand", "#sign-out"].map((selector) =>
  document.querySelector(selector),
);

let shown = null; // Stands for the open view. It is null for the sign-in form.
let leaving = new AbortController();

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
  home.href = address.linkToPage({});
  const name = address.get("monitor");
  const view = address.get("view") === "compare" ? compareView : monitorView;
  const wanted = name ? `${view.name} ${name}` : "";
  if (wanted === shown) return;
  shown = wanted;
  document.title = name ? `${name} · fourfold` : "fourfold";
  open(name ? (signal) => view(name, signal) : overview);
}

connection.addEventListener("denied", (event) => {
  const reason = hasToken() ? event.detail : "";
  setToken(null);
  shown = null;
  open(() => signIn(reason, route));
});
signOut.addEventListener("click", () => {
  setToken(null);
  location.reload();
});

address.onChange(route);
route();
