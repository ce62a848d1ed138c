// How a table is doing: its score, what is due, and why it is failing.

import { h } from "./dom.js";
import { bytes } from "./format.js";
import { badge, bar, muted, when } from "./widgets.js";

export function healthScore({ health }) {
  if (health == null) return muted("–");
  // One rule at its threshold brings the score to 50.
  const tone = health > 50 ? "good" : health > 25 ? "warn" : "bad";
  return h("span", { class: "health" }, h("b", {}, Math.round(health)), bar(health / 100, tone));
}

export function dueList({ due }) {
  const item = ({ work, reason, bytes: size }) =>
    h(
      "li",
      {},
      badge(work, "warn"),
      h("span", {}, reason, size > 0 && muted(` · rewrites ${bytes(size)}`)),
    );
  return due.length > 0 && h("ul", { class: "due" }, due.map(item));
}

export function failure({ error, retry_at }) {
  return h("span", {}, error, retry_at && muted(" · next try ", when(retry_at)));
}
