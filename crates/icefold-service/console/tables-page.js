// Every table, the least healthy first.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { liveGrid } from "./grid.js";
import { dueList, failure, healthScore, rowCount } from "./health.js";
import { poll } from "./poll.js";
import { tableAddress } from "./routes.js";
import { badge, banner, empty, errorBanner, figures, muted, pageHead, when } from "./widgets.js";

const COLUMNS = [
  { title: "Health", cell: healthScore, class: "snug" },
  { title: "Table", cell: nameCell, class: "name" },
  { title: "Due", cell: dueCell },
  { title: "Files", cell: (t) => count(t.figures?.data_files), class: "number optional" },
  { title: "Rows", cell: (t) => rowCount(t.figures), class: "number optional" },
  { title: "Size", cell: (t) => bytes(t.figures?.bytes), class: "number optional" },
  { title: "Upkeep", cell: careCell, class: "snug optional" },
];

export function tablesPage({ readOnly, signal }) {
  const schedule = h("p", { class: "muted" }, "Least healthy first");
  const problems = h("div", { class: "stack" });
  const totals = h("div", {});
  const list = liveGrid("Tables", COLUMNS, (table) => table.name);
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    oninput: draw,
  });
  let tables = null;
  let status = null;

  function draw() {
    if (!tables) return;
    const words = filter.value.toLowerCase().split(/\s+/);
    const matches = tables.filter(({ name }) => words.every((w) => name.toLowerCase().includes(w)));
    list.update(matches, tables.length ? empty("No table has such a name") : noTables(status));
  }

  poll(signal, async () => {
    try {
      status = await api.get("status", {}, signal);
      ({ tables } = await api.get("tables", {}, signal));
    } catch (error) {
      show(problems, errorBanner(error));
      list.stopLoading();
      return 5000;
    }
    show(schedule, describeSchedule(status, readOnly));
    show(
      problems,
      status.catalog_errors.map((text) => banner("bad", text)),
    );
    show(totals, tables.length > 0 && summary(tables));
    draw();
    return status.rounds === 0 ? 1000 : 3000;
  });

  return h(
    "div",
    { class: "page" },
    pageHead("Tables", schedule, filter),
    problems,
    totals,
    h("div", { class: "card" }, list.element),
  );
}

function describeSchedule({ interval_ms, last_round_at, window, in_window }, readOnly) {
  return [
    `Least healthy first · checked every ${duration(interval_ms)}`,
    last_round_at && [" · last check ", when(last_round_at)],
    readOnly && " · nothing is optimized on a read-only server",
    !readOnly && window && ` · runs start within ${window} (${in_window ? "open" : "closed"} now)`,
  ];
}

function summary(tables) {
  const total = (value) => tables.reduce((sum, table) => sum + Number(value(table) ?? 0), 0);
  const sum = (figure) => total((table) => table.figures?.[figure]);
  const isBound = tables.some((table) => table.figures?.rows_at_most);
  return figures(
    ["Tables", count(tables.length), `${count(total((t) => t.auto_optimize))} automatic`],
    ["With work due", count(total((t) => t.due.length > 0)), `${total((t) => t.running)} running`],
    ["Failing", count(total((t) => t.error !== null))],
    ["Data files", count(sum("data_files")), `${count(sum("small_files"))} small`],
    ["Size", bytes(sum("bytes")), `${isBound ? "≤ " : ""}${plural(sum("rows"), "row")}`],
  );
}

function noTables({ rounds }) {
  if (rounds === 0) return empty("Reading the catalogs…", "Tables appear after the first check.");
  const editor = h("a", { href: "#/sql" }, "SQL editor");
  return empty(
    "No tables yet",
    "A table made in the ",
    editor,
    " or elsewhere appears at the next check.",
  );
}

function nameCell({ name, figures }) {
  return [h("a", { href: tableAddress(name) }, name), figures && h("small", {}, figures.layout)];
}

function dueCell(table) {
  if (table.error !== null) {
    return h("ul", { class: "due" }, h("li", {}, badge("failing", "bad"), failure(table)));
  }
  return dueList(table) || muted("Nothing due");
}

function careCell({ running, auto_optimize }) {
  if (running) return badge("running", "info");
  return auto_optimize ? badge("automatic", "good") : badge("manual");
}
