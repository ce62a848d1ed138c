// How a table is doing: its score, what is due, and why it is failing.

import { h } from "./dom.js";
import { bytes, roughCount } from "./format.js";
import { badge, bar, muted, when } from "./widgets.js";

export function healthScore({ health }) {
  if (health == null) return muted("–");
  // One rule at its threshold brings the score to 50.
  const tone = health > 50 ? "good" : health > 25 ? "warn" : "bad";
  return h("span", { class: "health" }, h("b", {}, Math.round(health)), bar(health / 100, tone));
}

/** `action` may add to each item. Advice is work that the server leaves to a statement. */
export function dueList({ due, advice }, action = () => null) {
  const item = ({ work, reason, bytes: size, statement }) =>
    h(
      "li",
      {},
      badge(work, "warn"),
      h(
        "span",
        {},
        reason,
        size > 0 && muted(` · rewrites ${bytes(size)}`),
        action(statement),
      ),
    );
  const all = [...due, ...advice];
  return all.length > 0 && h("ul", { class: "due" }, all.map(item));
}

/** Deletes that only a scan could count may leave fewer. */
export function rowCount(figures) {
  return `${figures?.rows_at_most ? "≤ " : ""}${roughCount(figures?.rows)}`;
}

export function failure({ error, retry_at }) {
  return h("span", {}, error, retry_at && muted(" · next try ", when(retry_at)));
}
