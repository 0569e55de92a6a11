import { setToken } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";

export function signIn(reason, done) {
  const token = h("input", {
    type: "password",
    autocomplete: "current-password",
    autofocus: true,
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A token is ASCII text without spaces.",
  });
  const form = h(
    "form.panel.sign-in",
    h("h1", "Sign in"),
    h(
      "p.note",
      "This server needs a token with the read scope. It is kept until you close the tab.",
    ),
    h("label.field", h("span", "Token"), token),
    reason ? h("p.problem", { role: "alert" }, sentence(reason)) : null,
    h("button.primary", "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(token.value.trim());
    done();
  });
  return form;
}
