// Asks for the server's token.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { banner, field } from "./widgets.js";

export function signInPage(message, onSignedIn) {
  const problem = h("div", {}, message && banner("warn", message));
  const token = h("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
    "data-focus": true,
  });

  async function onsubmit(event) {
    event.preventDefault();
    show(problem);
    try {
      await api.signIn(token.value.trim());
      onSignedIn();
    } catch (error) {
      const text = error.status === 401 ? "That is not this server's token." : error.message;
      show(problem, banner("bad", text));
      token.focus();
      token.select();
    }
  }

  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h(
      "p",
      { class: "muted" },
      ["The token is the server's ", h("code", {}, "ICEFOLD_TOKEN"), ", or the one that "],
      [h("code", {}, "icefold serve"), " printed when it started."],
    ),
    // Password managers file a password under a name.
    h("input", { autocomplete: "username", value: "icefold", hidden: true }),
    field("Token", token),
    problem,
    h("button", { class: "primary" }, "Sign in"),
  );
}
