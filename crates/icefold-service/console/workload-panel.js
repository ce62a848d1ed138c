// The filters that a table has learned, and how much of it they read.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { grid } from "./grid.js";
import { bar, card, errorBanner, loading, muted } from "./widgets.js";

const COLUMNS = [
  { title: "Share", cell: ({ share }) => percent(share), class: "number snug" },
  { title: "Filter", cell: ({ filter }) => h("code", {}, filter) },
];

export function workloadPanel(name, signal) {
  const body = h("div", { class: "stack" }, loading());
  let latestRequest = 0;

  async function load() {
    const request = ++latestRequest;
    const answer = await api.get("workload", { name }, signal).catch((error) => error);
    if (request !== latestRequest) return;
    show(body, answer instanceof Error ? errorBanner(answer) : describe(answer.workload));
  }

  return { element: card("Workload", body), load };
}

function describe(workload) {
  if (!workload) {
    return h(
      "p",
      { class: "muted" },
      "None yet. A table learns one from a log of queries, with ",
      h("code", {}, "CALL system.learn_workload"),
      ". With CLUSTER BY AUTO, it also learns from the queries that come through this server.",
    );
  }
  const { queries, rows_read_share, filter_count, filters } = workload;
  return [
    h(
      "div",
      { class: "share" },
      muted(`Rows that its ${plural(queries, "query reads", "queries read")}, by file bounds`),
      h("b", {}, percent(rows_read_share)),
      bar(rows_read_share ?? 0),
    ),
    filter_count > filters.length &&
      muted(`The ${filters.length} most used of ${count(filter_count)} filters`),
    grid("Learned filters", COLUMNS, filters),
  ];
}
