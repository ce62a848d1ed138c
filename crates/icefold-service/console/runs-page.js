// The runs of all tables.

import { h } from "./dom.js";
import { runsList } from "./runs-list.js";
import { pageHead } from "./widgets.js";

export function runsPage({ readOnly, signal }) {
  const subtitle = h(
    "p",
    { class: "muted" },
    ["What is running, then the latest. For the whole history, query "],
    [h("code", {}, "icefold_runs()"), "."],
  );
  return h(
    "div",
    { class: "page" },
    pageHead("Runs", subtitle),
    h("div", { class: "card" }, runsList({ readOnly, signal }).element),
  );
}
